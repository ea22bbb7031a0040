// The emulated runtime: one stream, its queue and the device's memory.
#include <algorithm>
#include <cstring>
#include <map>
#include <new>
#include <utility>
#include <vector>

#include "cuda_runtime.h"
#include "emulator.h"
#include "threads.h"

struct CUstream_st {
  std::vector<std::function<bool()>> queue;
};

namespace emulator {
namespace {

constexpr int kDevice = 1;
CUstream_st the_stream;
thread_local int current_device = 0;
std::map<const char*, int64_t> allocations;

bool fails_now() { return counters().failure_in >= 0 && counters().failure_in-- == 0; }

cudaError_t admit(cudaStream_t stream) {
  if (stream != &the_stream || current_device != kDevice) return cudaErrorInvalidResourceHandle;
  return fails_now() ? cudaErrorLaunchFailure : cudaSuccess;
}

bool on_device(const void* memory, int64_t bytes) {
  const char* start = static_cast<const char*>(memory);
  auto after = allocations.upper_bound(start);
  if (after == allocations.begin()) return false;
  --after;
  return start + bytes <= after->first + after->second;
}

std::shared_ptr<void> allocate(int64_t bytes) {
  if (fails_now()) throw std::bad_alloc();
  current_device = 0;  // as an allocator with its own idea of the current device may
  char* memory = new char[bytes];
  adopt(memory, bytes);
  return {memory, [](char* freed) {
            forget(freed);
            delete[] freed;
          }};
}

}  // namespace

Counters& counters() {
  static Counters the_counters;
  return the_counters;
}

pycrust::Gpu gpu() { return {kDevice, &the_stream, allocate}; }

void adopt(void* memory, int64_t bytes) {
  std::memset(memory, 0xff, bytes);
  allocations[static_cast<const char*>(memory)] = bytes;
  counters().bytes += bytes;
  counters().peak_bytes = std::max(counters().peak_bytes, counters().bytes);
}

void forget(const void* memory) {
  counters().bytes -= allocations.extract(static_cast<const char*>(memory)).mapped();
}

cudaError_t enqueue(const cudaLaunchConfig_t& config, std::function<void()> kernel) {
  const unsigned blocks = config.gridDim.x, threads = config.blockDim.x;
  if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > 1024 || threads % 32) {
    return cudaErrorInvalidConfiguration;
  }
  if (const cudaError_t status = admit(config.stream)) return status;
  ++counters().launches;
  counters().largest_grid = std::max<int64_t>(counters().largest_grid, blocks);
  config.stream->queue.push_back([=] { return run_grid(blocks, threads, kernel); });
  return cudaSuccess;
}

}  // namespace emulator

cudaError_t cudaGetDevice(int* device) {
  *device = emulator::current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device > emulator::kDevice) return cudaErrorInvalidDevice;
  emulator::current_device = device;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool up = kind == cudaMemcpyHostToDevice;
  if (emulator::on_device(to, bytes) != up || emulator::on_device(from, bytes) == up) {
    return cudaErrorInvalidValue;
  }
  if (const cudaError_t status = emulator::admit(stream)) return status;
  // As CUDA does with pageable memory, this reads the host's bytes before it returns.
  const char* source = static_cast<const char*>(from);
  std::vector<char> staged(source, source + (up ? bytes : 0));
  stream->queue.push_back([=, staged = std::move(staged)] {
    std::memcpy(to, up ? staged.data() : source, bytes);
    return true;
  });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int byte, size_t bytes, cudaStream_t stream) {
  if (!emulator::on_device(memory, bytes)) return cudaErrorInvalidValue;
  if (const cudaError_t status = emulator::admit(stream)) return status;
  stream->queue.push_back([=] {
    std::memset(memory, byte, bytes);
    return true;
  });
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (stream != &emulator::the_stream) return cudaErrorInvalidResourceHandle;
  emulator::counters().waits += !stream->queue.empty();
  for (const auto& work : std::exchange(stream->queue, {})) {
    if (!work()) return cudaErrorLaunchFailure;
  }
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t status) {
  static const char* const kNames[] = {"no error",
                                       "invalid argument",
                                       "invalid configuration argument",
                                       "invalid device ordinal",
                                       "invalid resource handle",
                                       "unspecified launch failure"};
  return kNames[status];
}
