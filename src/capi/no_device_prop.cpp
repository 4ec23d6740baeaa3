#include "capi/log.h"
#include "wholememory/env_func_ptrs.h"

cudaDeviceProp* get_device_prop(int /*dev_id*/) {
  hopstore::capi::log(LEVEL_ERROR, __func__, "Expected a GPU, got a build without CUDA.");
  return nullptr;
}
