// The calls that the library makes to the CUDA runtime, with its errors as exceptions. The build
// links gpu_runtime.cpp or, without CUDA, a stub. `op` names the caller in errors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "hopstore/device.h"

namespace hopstore::gpu {

/// Starts CUDA if need be.
/// @throws GpuError that says why, if this process cannot use `device`.
void require(std::string_view op, Device device);

/// Makes a GPU the thread's current one while it lives.
class DeviceScope {
 public:
  DeviceScope(std::string_view op, Device device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int previous_ = -1;  // Negative if there is nothing to restore.
};

/// Makes a GPU the thread's current one, for good.
void select(std::string_view op, Device device);

/// The same for a thread of the library's own, whose calls then cannot spoil the capture of a CUDA
/// graph on another.
void bind_thread(std::string_view op, Device device);

// Memory. What gives something back never throws, and does nothing in a forked child.

/// @throws OutOfMemory with the bytes wanted and free, as does `allocate_on_stream`.
[[nodiscard]] std::byte* allocate(std::string_view op, Device device, std::int64_t bytes);

/// Throws that. The GPU must be current.
[[noreturn]] void throw_full(std::string_view op, Device device, std::int64_t bytes);

/// Waits for all work on the GPU, which must come before its memory is given back.
void drain(Device device) noexcept;
void release(Device device, std::byte* data) noexcept;

/// From the library's own stream-ordered pool. The GPU must be current.
[[nodiscard]] std::byte* allocate_on_stream(std::string_view op, Device device, std::int64_t bytes,
                                            void* stream);
void release_on_stream(Device device, std::byte* data, void* stream) noexcept;

/// Gives the pool's idle memory back to the GPU, as far as a wait has seen it freed.
void trim_pool(Device device) noexcept;

/// The pool keeps at most 1 GiB idle, but up to a quarter of the GPU while it is retained more
/// often than let go. The GPU must be current to retain it.
void retain_pool(std::string_view op, Device device);
void let_go_of_pool(Device device) noexcept;

/// Pinned host memory. Unlike `pin`, it works on every system. Freeing it may wait for the GPUs.
[[nodiscard]] std::byte* allocate_host(std::string_view op, std::int64_t bytes);
void release_host(std::byte* data) noexcept;

/// Lets every GPU read and write host memory at the same address, until `unpin`.
void pin(std::string_view op, std::byte* data, std::int64_t bytes);
void unpin(std::byte* data) noexcept;

/// Whether a GPU can read this host address directly.
[[nodiscard]] bool is_pinned(std::string_view op, const std::byte* data);

/// The device whose memory holds an address, with managed memory as the current GPU's. It does not
/// start CUDA unless this process has loaded the driver.
[[nodiscard]] Device locate(std::string_view op, const void* data);

// Streams. Their GPU must be current, except to destroy one.

/// A stream that never waits for the default one, and whose small kernels go before the model's.
[[nodiscard]] void* create_stream(std::string_view op);
void destroy_stream(Device device, void* stream) noexcept;

/// Queues a copy in any direction. Both sides must live until the stream has passed it.
void copy(std::string_view op, std::byte* to, const std::byte* from, std::int64_t bytes,
          void* stream);
void fill(std::string_view op, std::byte* data, std::uint8_t value, std::int64_t bytes,
          void* stream);
void wait(std::string_view op, void* stream);

/// Waits without spinning, which leaves the core to others and wakes later.
void sleep_until_done(std::string_view op, void* stream);

/// Marks the present end of a stream. Either call below uses the mark up, also if it throws.
[[nodiscard]] void* mark(std::string_view op, void* stream);
void wait_for_mark(std::string_view op, void* mark);
void drop_mark(void* mark) noexcept;

/// Throws unless `status`, a `cudaError_t` from doing `action`, is success.
void check(std::string_view op, std::string_view action, int status);

}  // namespace hopstore::gpu
