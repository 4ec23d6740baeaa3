// The one function that needs CUDA's types. A build without CUDA has no_device_prop.cpp instead.
#include <cuda_runtime_api.h>

#include <map>
#include <mutex>

#include "capi/guard.h"
#include "memory/gpu_runtime.h"
#include "wholememory/env_func_ptrs.h"

using namespace hopstore;

cudaDeviceProp* get_device_prop(int dev_id) {
  return capi::or_zero(__func__, [&](capi::Op op) {
    const Device device = dev_id == -1 ? current_gpu(op) : Device::gpu(dev_id);
    gpu::require(op, device);
    static std::mutex mutex;
    static auto* const known = new std::map<int, cudaDeviceProp>;
    const std::scoped_lock lock(mutex);
    if (!known->contains(device.index)) {
      cudaDeviceProp properties{};
      gpu::check(op, "query the GPU", cudaGetDeviceProperties(&properties, device.index));
      known->emplace(device.index, properties);
    }
    return &known->at(device.index);
  });
}
