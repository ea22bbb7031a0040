// The host's side of one engine call: its device, stream, scratch memory and launches.
#pragma once

#include <cuda_runtime.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "pycrust/cuda.h"

namespace pycrust::cuda {

void check(cudaError_t status);

// Makes the GPU current for as long as it lives.
class Call {
 public:
  Call(const Gpu& gpu, const Limits& limits);
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  template <class... Parameters, class... Arguments>
  void launch(void (*kernel)(Parameters...), int64_t blocks, int threads,
              const Arguments&... arguments) {
    if (blocks == 0) return;
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(static_cast<unsigned>(blocks));
    config.blockDim = dim3(static_cast<unsigned>(threads));
    config.stream = stream();
    check(cudaLaunchKernelEx(&config, kernel, arguments...));
  }

  // Waits for the work so far, then copies.
  template <class T>
  void download(const T* device, int64_t count, T* host) {
    copy(host, device, count * sizeof(T), cudaMemcpyDeviceToHost);
    wait();
  }
  template <class T>
  std::vector<T> download(const T* device, int64_t count) {
    std::vector<T> host(count);
    download(device, count, host.data());
    return host;
  }

  void wait();
  // Waits, and lets the caller report progress or cancel.
  void poll(int64_t done);

  int64_t spare_bytes() const { return limits_.memory - used_; }
  // Throws MemoryShortage unless that many more bytes are within the limit.
  void require(int64_t bytes) const;

 private:
  friend class Scratch;
  cudaStream_t stream() const { return static_cast<cudaStream_t>(gpu_.stream); }
  void copy(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind);

  const Gpu& gpu_;
  const Limits& limits_;
  int callers_device_ = 0;
  int64_t used_ = 0;
  std::chrono::steady_clock::time_point next_poll_;
};

// Device memory, counted against Limits::memory, that lasts to the end of a scope.
class Scratch {
 public:
  explicit Scratch(Call& call) : call_(call) {}
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <class T>
  T* take(int64_t count) {
    return static_cast<T*>(take_bytes(count * sizeof(T)));
  }

  // With every byte set to `byte`.
  template <class T>
  T* filled(int64_t count, int byte) {
    T* device = take<T>(count);
    if (count > 0) check(cudaMemsetAsync(device, byte, count * sizeof(T), call_.stream()));
    return device;
  }

  // Null stays null. CUDA has read pageable host memory by the time that this returns.
  template <class T>
  T* upload(const T* host, int64_t count) {
    if (!host) return nullptr;
    T* device = take<T>(count);
    call_.copy(device, host, count * sizeof(T), cudaMemcpyHostToDevice);
    return device;
  }
  template <class T>
  T* upload(const std::vector<T>& host) {
    return upload(host.data(), host.size());
  }

 private:
  void* take_bytes(int64_t bytes);

  Call& call_;
  std::vector<std::shared_ptr<void>> held_;
  int64_t bytes_ = 0;
};

}  // namespace pycrust::cuda
