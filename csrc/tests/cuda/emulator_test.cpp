// Shows that the emulator notices mistakes. With an argument, it makes one for a sanitizer.
#include "emulator.h"

#include <cstdio>
#include <string>

#include "cuda/call.h"
#include "tests/engine_checks.h"

using namespace pycrust;
using namespace pycrust::cuda;

namespace {

using Kernel = void (*)(int*);
constexpr int kThreads = 64;

__global__ void reverse(int* out) {
  __shared__ int values[kThreads];
  values[threadIdx.x] = __popc(__ballot_sync(~0u, threadIdx.x % 4 == 0)) * 1000 +
                        __shfl_sync(~0u, threadIdx.x, (threadIdx.x % 32) ^ 1);
  __syncthreads();
  out[blockIdx.x * kThreads + threadIdx.x] = values[kThreads - 1 - threadIdx.x];
}

__global__ void skip_barrier(int*) {
  if (threadIdx.x < 32) __syncthreads();
}

__global__ void skip_shuffle(int*) {
  if (threadIdx.x != 5) __shfl_sync(~0u, 0, 1);
}

__global__ void race_in_warp(int* out) {
  out += blockIdx.x * kThreads;
  out[threadIdx.x] = 1;
  __ballot_sync(~0u, true);  // waits for the warp, but does not order its memory
  out[threadIdx.x ^ 1] = 2;
}

__global__ void race_in_block(int* out) {
  out += blockIdx.x * kThreads;
  out[threadIdx.x] = 1;
  __syncwarp();
  out[threadIdx.x ^ 32] = 2;
}

__global__ void race_between_blocks(int* out) { out[threadIdx.x] = blockIdx.x; }

__global__ void overrun(int* out) { out[blockIdx.x * kThreads + threadIdx.x + 1] = 1; }

std::vector<int> run(Kernel kernel) {
  const Gpu gpu = emulator::gpu();
  const Limits limits;
  Call call(gpu, limits);
  Scratch scratch(call);
  int* out = scratch.take<int>(2 * kThreads);
  call.launch(kernel, 2, kThreads, out);
  return call.download(out, 2 * kThreads);
}

bool fails(Kernel kernel) {
  try {
    run(kernel);
  } catch (const std::runtime_error&) {
    return true;
  }
  return false;
}

}  // namespace

int main(int count, char** arguments) {
  const std::string fault = count > 1 ? arguments[1] : "";
  if (fault == "race_in_warp") run(race_in_warp);
  if (fault == "race_in_block") run(race_in_block);
  if (fault == "race_between_blocks") run(race_between_blocks);
  if (fault == "overrun") run(overrun);

  const std::vector<int> reversed = run(reverse);
  for (int i = 0; i < 2 * kThreads; ++i) CHECK(reversed[i] == 8000 + (62 ^ i % kThreads));
  CHECK(fails(skip_barrier) && fails(skip_shuffle));
  CHECK(!fails(reverse));
  std::puts("passed");
}
