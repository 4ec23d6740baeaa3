// What an engine between GPUs asks of the CUDA runtime. Without CUDA the build links a stub.
#pragma once

#include <string>
#include <string_view>

#include "hopstore/device.h"

namespace hopstore::gpu {

/// Whether a stream of the current GPU has done all its work. It does not wait.
[[nodiscard]] bool is_idle(std::string_view op, void* stream);

/// Bytes that no other GPU has, on any host.
[[nodiscard]] std::string uuid_of(std::string_view op, Device device);

}  // namespace hopstore::gpu
