#include <cstring>

#include "support.h"

namespace test {

#ifdef WITH_CUDA

void start_gpu() {
  if (cudaGetDeviceCount(&gpus) != cudaSuccess) gpus = 0;
  if (gpus == 0) return;
  cudaStream_t own = nullptr;
  CHECK(cudaSetDevice(rank % gpus) == cudaSuccess);
  CHECK(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking) == cudaSuccess);
  stream = own;
}

void copy_later(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  if (gpus == 0) {
    std::memcpy(to, from, bytes);
  } else {
    CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)) ==
          cudaSuccess);
  }
}

void copy(void* to, const void* from, size_t bytes) {
  const auto wait = [] {
    CHECK(gpus == 0 || cudaStreamSynchronize(static_cast<cudaStream_t>(stream)) == cudaSuccess);
  };
  wait();
  copy_later(to, from, bytes);
  wait();
}

int kind_of(const void* data) {
  cudaPointerAttributes attributes{};
  CHECK(gpus == 0 || cudaPointerGetAttributes(&attributes, data) == cudaSuccess);
  if (attributes.type == cudaMemoryTypeDevice) return WHOLEMEMORY_MA_DEVICE;
  return attributes.type == cudaMemoryTypeHost ? WHOLEMEMORY_MA_PINNED : WHOLEMEMORY_MA_HOST;
}

const char* gpu_name(int device) {
  const cudaDeviceProp* properties = get_device_prop(device);
  return properties == nullptr ? nullptr : properties->name;
}

#else

void start_gpu() {}

void copy_later(void* to, const void* from, size_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

void copy(void* to, const void* from, size_t bytes) {
  copy_later(to, from, bytes);
}

int kind_of(const void* /*data*/) {
  return WHOLEMEMORY_MA_HOST;
}

const char* gpu_name(int device) {
  return get_device_prop(device) == nullptr ? nullptr : "";
}

#endif

}  // namespace test
