// Stands in for CUDA's header, so that a C++ compiler builds the kernels to run on the CPU.
// It holds only what the engine uses. emulator.h says what it checks.
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <tuple>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static thread_local  // a system thread runs one thread block at a time

struct dim3 {
  constexpr dim3(unsigned count = 1) : x(count) {}
  unsigned x;
};
inline thread_local dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorInvalidConfiguration,
  cudaErrorInvalidDevice,
  cudaErrorInvalidResourceHandle,
  cudaErrorLaunchFailure,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
using cudaStream_t = struct CUstream_st*;
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

namespace emulator {

enum class Meeting { block, warp, exchange, exit };

// Waits for the thread's block or warp. Returns the `value` of each lane of the warp.
const uint64_t* meet(Meeting meeting, int line, uint64_t value = 0);
cudaError_t enqueue(const cudaLaunchConfig_t& config, std::function<void()> kernel);

}  // namespace emulator

cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* memory, int byte, size_t bytes, cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t status);

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  const std::tuple<Parameters...> copies(arguments...);
  return emulator::enqueue(*config, [kernel, copies] { std::apply(kernel, copies); });
}

inline void __syncthreads(int line = __builtin_LINE()) {
  emulator::meet(emulator::Meeting::block, line);
}
inline void __syncwarp(int line = __builtin_LINE()) {
  emulator::meet(emulator::Meeting::warp, line);
}

// Masks are taken to name the whole warp: if a lane stays away, the launch fails.
uint64_t __shfl_sync(unsigned mask, uint64_t value, int lane, int line = __builtin_LINE());
unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE());

inline double __dmul_rn(double a, double b) { return a * b; }
inline uint32_t __float_as_uint(float x) { return __builtin_bit_cast(uint32_t, x); }
inline int64_t __double_as_longlong(double x) { return __builtin_bit_cast(int64_t, x); }
inline double __longlong_as_double(int64_t x) { return __builtin_bit_cast(double, x); }
inline int __ffsll(uint64_t bits) { return __builtin_ffsll(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

// As on a GPU, these order nothing else.
template <class T>
T atomicAdd(T* at, T value) {
  return __atomic_fetch_add(at, value, __ATOMIC_RELAXED);
}
template <class T>
T atomicExch(T* at, T value) {
  return __atomic_exchange_n(at, value, __ATOMIC_RELAXED);
}
template <class T>
T atomicMax(T* at, T value) {
  T old = __atomic_load_n(at, __ATOMIC_RELAXED);
  while (old < value &&
         !__atomic_compare_exchange_n(at, &old, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
  return old;
}
