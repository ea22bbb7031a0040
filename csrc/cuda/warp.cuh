// Reductions in a fixed order, so that results repeat. Whole warps must call them together.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>

namespace pycrust::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffffu;

__host__ __device__ constexpr int64_t divide_up(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

__device__ inline int lane_index() { return threadIdx.x % kWarp; }
__device__ inline int warp_index() { return threadIdx.x / kWarp; }

// The value held by one lane of the warp.
template <class T>
__device__ T from_lane(T value, int lane) {
  static_assert(sizeof(T) % sizeof(uint64_t) == 0);
  unsigned long long words[sizeof(T) / sizeof(uint64_t)];
  memcpy(words, &value, sizeof(T));
  for (auto& word : words) word = __shfl_sync(kWholeWarp, word, lane);
  memcpy(&value, words, sizeof(T));
  return value;
}

// Combines each run of `lanes` lanes, and gives all of them the result. `combine` must commute.
template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine, int lanes = kWarp) {
  for (int bits = lanes / 2; bits > 0; bits /= 2) {
    value = combine(value, from_lane(value, lane_index() ^ bits));
  }
  return value;
}

__device__ inline double warp_sum(double value, int lanes = kWarp) {
  return warp_reduce(value, [](double a, double b) { return a + b; }, lanes);
}

// The same for a whole thread block. `combine` must not mind repeats, as a maximum does not.
template <class T, class Combine>
__device__ T block_reduce(T value, Combine combine) {
  __shared__ T of_warp[kWarp];
  value = warp_reduce(value, combine);
  if (lane_index() == 0) of_warp[warp_index()] = value;
  __syncthreads();
  value = of_warp[lane_index() % (blockDim.x / kWarp)];
  __syncthreads();
  return warp_reduce(value, combine);
}

}  // namespace pycrust::cuda
