// The backend of a build without CUDA. Every way to a GPU throws, so the rest is never reached.
#include "core/message.h"
#include "hopstore/error.h"
#include "kernels/cuda/launch.h"
#include "memory/gpu_mosaic.h"
#include "memory/gpu_runtime.h"

namespace hopstore {
namespace {

[[noreturn]] void refuse(std::string_view op) {
  throw GpuError(message(op, "Expected a GPU, got none. ", why_no_gpu()));
}

}  // namespace

std::string why_no_gpu() {
  return "This build has no CUDA backend. Build again with nvcc on the PATH.";
}

// clang-format off
std::string cuda_version() { return {}; }
bool cuda_started() { return false; }
int num_gpus() { return 0; }
Device current_gpu(std::string_view op) { refuse(op); }
GpuInfo gpu_info(Device) { refuse("gpu_info"); }
std::int64_t gpu_free_bytes(Device) { refuse("gpu_free_bytes"); }

namespace gpu {

void require(std::string_view op, Device) { refuse(op); }
DeviceScope::DeviceScope(std::string_view op, Device) { refuse(op); }
DeviceScope::~DeviceScope() {}
void select(std::string_view op, Device) { refuse(op); }
void bind_thread(std::string_view op, Device) { refuse(op); }
std::byte* allocate(std::string_view op, Device, std::int64_t) { refuse(op); }
void drain(Device) noexcept {}
void release(Device, std::byte*) noexcept {}
std::byte* allocate_on_stream(std::string_view op, Device, std::int64_t, void*) { refuse(op); }
void release_on_stream(Device, std::byte*, void*) noexcept {}
void trim_pool(Device) noexcept {}
void retain_pool(std::string_view op, Device) { refuse(op); }
void let_go_of_pool(Device) noexcept {}
std::byte* allocate_host(std::string_view op, std::int64_t) { refuse(op); }
void release_host(std::byte*) noexcept {}
void pin(std::string_view op, std::byte*, std::int64_t) { refuse(op); }
void unpin(std::byte*) noexcept {}
bool is_pinned(std::string_view op, const std::byte*) { refuse(op); }
Device locate(std::string_view, const void*) { return Device::cpu(); }
void* create_stream(std::string_view op) { refuse(op); }
void destroy_stream(Device, void*) noexcept {}
void copy(std::string_view op, std::byte*, const std::byte*, std::int64_t, void*) { refuse(op); }
void fill(std::string_view op, std::byte*, std::uint8_t, std::int64_t, void*) { refuse(op); }
void wait(std::string_view op, void*) { refuse(op); }
void sleep_until_done(std::string_view op, void*) { refuse(op); }
void* mark(std::string_view op, void*) { refuse(op); }
void drop_mark(void*) noexcept {}
void wait_for_mark(std::string_view op, void*) { refuse(op); }

std::int64_t Mosaic::granule(std::string_view op, Device) { refuse(op); }
bool Mosaic::is_possible(std::string_view, Device) { return false; }
bool Mosaic::reaches(std::string_view, Device, Device) { return false; }
Mosaic::Mosaic(std::string_view op, Device, std::int64_t bytes) : size_(bytes) { refuse(op); }
Mosaic::~Mosaic() = default;
Descriptor Mosaic::create(std::int64_t, std::int64_t) { refuse(op_); }
void Mosaic::attach(std::int64_t, std::int64_t, int) { refuse(op_); }

void run_on_host(const Queue& queue, std::int64_t, std::function<void(std::int64_t)>) { refuse(queue.op()); }  // NOLINT(performance-*)
void exclusive_sum(const Queue& queue, const std::int64_t*, std::int64_t*, std::int64_t) { refuse(queue.op()); }

template <typename Word>
void sort_pairs(const Queue& queue, Buffers<Word>&, Buffers<Word>&, std::int64_t, int) { refuse(queue.op()); }
template void sort_pairs(const Queue&, Buffers<std::uint32_t>&, Buffers<std::uint32_t>&, std::int64_t, int);
template void sort_pairs(const Queue&, Buffers<std::uint64_t>&, Buffers<std::uint64_t>&, std::int64_t, int);
// clang-format on

}  // namespace gpu
}  // namespace hopstore
