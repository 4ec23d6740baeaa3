#include "memory/gpu_query.h"

#include <cuda_runtime_api.h>

#include "memory/gpu_runtime.h"

namespace hopstore::gpu {

bool is_idle(std::string_view op, void* stream) {
  const cudaError_t status = cudaStreamQuery(static_cast<cudaStream_t>(stream));
  if (status == cudaErrorNotReady) {
    cudaGetLastError();  // Or CUB might take it for a failure of its own.
    return false;
  }
  check(op, "query a stream", status);
  return true;
}

std::string uuid_of(std::string_view op, Device device) {
  require(op, device);
  cudaDeviceProp properties{};
  check(op, "query the GPU", cudaGetDeviceProperties(&properties, device.index));
  return {properties.uuid.bytes, sizeof(properties.uuid.bytes)};
}

}  // namespace hopstore::gpu
