#include "memory/gpu_query.h"
#include "memory/gpu_runtime.h"

namespace hopstore::gpu {

// `require` throws in a build without CUDA.

bool is_idle(std::string_view op, void* /*stream*/) {
  require(op, Device::gpu());
  return true;
}

std::string uuid_of(std::string_view op, Device device) {
  require(op, device);
  return {};
}

}  // namespace hopstore::gpu
