#include "memory/gpu_runtime.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <string>

#include "core/message.h"
#include "hopstore/error.h"

namespace hopstore {
namespace gpu {
namespace {

// What the pool keeps at a wait, which by default is nothing: the scratch of several samples.
constexpr std::uint64_t kIdleBytes = std::uint64_t{1} << 30;

std::atomic<bool> started{false};
std::atomic<pid_t> owner{0};  // The process that found a GPU.

bool forked() {
  return owner != 0 && owner != getpid();
}

constexpr const char* kForked =
    "CUDA was started before this process was forked, and cannot be used in the child. Start "
    "processes with spawn or forkserver, or fork before the first use of a GPU.";

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

/// A failure stays in the thread's last error, where CUB would take it for its own.
cudaError_t cleared(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
  return status;
}

std::string text_of(cudaError_t status) {
  return std::string(cudaGetErrorString(status)) + " (" + cudaGetErrorName(status) + ")";
}

std::string explain_absence(cudaError_t status) {
  int driver = 0;
  cleared(cudaDriverGetVersion(&driver));
  if (driver == 0) return "No NVIDIA driver was found (libcuda.so.1).";
  if (status == cudaErrorInsufficientDriver) {
    return "The NVIDIA driver supports CUDA " + version_text(driver) + ", and this build needs " +
           version_text(CUDART_VERSION) + ". Update the driver, or rebuild with an older nvcc.";
  }
  if (status == cudaSuccess || status == cudaErrorNoDevice) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    return visible == nullptr
               ? "The NVIDIA driver sees no GPU."
               : std::string("No GPU is visible: CUDA_VISIBLE_DEVICES is '") + visible + "'.";
  }
  const char* hint = status == cudaErrorInitializationError
                         ? " That happens in a child that was forked after CUDA was started."
                         : "";
  return "CUDA did not start: " + text_of(status) + "." + hint;
}

struct Pool {
  std::mutex mutex;
  std::atomic<cudaMemPool_t> handle{nullptr};
  int retainers = 0;
};

struct Runtime {
  int count = 0;
  std::string absence;
  std::deque<Pool> pools;

  Runtime() {
    const cudaError_t status = cleared(cudaGetDeviceCount(&count));
    started = true;
    if (status != cudaSuccess || count == 0) {
      count = 0;
      absence = explain_absence(status);
      return;
    }
    pools.resize(count);
    owner = getpid();
  }
};

/// Never destroyed, since arrays may outlive static objects.
Runtime& runtime() {
  static auto* const instance = new Runtime;
  return *instance;
}

void require_any(std::string_view op) {
  if (num_gpus() == 0) throw GpuError(message(op, "Expected a GPU, got none. ", why_no_gpu()));
}

/// Runs `action` with `device` current, where a failure can be reported to nobody.
template <typename Action>
void quietly(Device device, const Action& action) noexcept {
  int previous = 0;
  if (forked() || cleared(cudaGetDevice(&previous)) != cudaSuccess) return;
  if (previous != device.index && cleared(cudaSetDevice(device.index)) != cudaSuccess) return;
  action();
  if (previous != device.index) cleared(cudaSetDevice(previous));
}

struct Memory {
  std::size_t free = 0;
  std::size_t total = 0;
};

Memory memory_of_current_gpu(std::string_view op) {
  Memory memory;
  check(op, "query the GPU", cudaMemGetInfo(&memory.free, &memory.total));
  return memory;
}

cudaError_t keep_at_most(cudaMemPool_t pool, std::uint64_t bytes) {
  return cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &bytes);
}

cudaMemPool_t pool_of(std::string_view op, Device device) {
  Pool& pool = runtime().pools[device.index];
  if (cudaMemPool_t handle = pool.handle) return handle;
  const std::scoped_lock lock(pool.mutex);
  if (cudaMemPool_t handle = pool.handle) return handle;
  int supported = 0;
  check(op, "query the GPU",
        cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, device.index));
  if (supported == 0) {
    throw GpuError(message(op, "Expected a GPU with stream-ordered memory pools, got ",
                           name_of(device), ", which has none."));
  }
  // Not the default pool, whose settings belong to the application.
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.handleTypes = cudaMemHandleTypeNone;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device.index;
  cudaMemPool_t handle = nullptr;
  check(op, "create a memory pool", cudaMemPoolCreate(&handle, &properties));
  pool.handle = handle;
  check(op, "create a memory pool", keep_at_most(handle, kIdleBytes));
  return handle;
}

/// Calls `attempt(&data)`, and if the GPU, which is current, is full, once more with the pool
/// emptied.
template <typename Attempt>
std::byte* allocate_by(std::string_view op, Device device, std::int64_t bytes,
                       const Attempt& attempt) {
  void* data = nullptr;
  // No GPU has 2^48 bytes, and CUDA might call such a size invalid rather than too large.
  const bool plausible = bytes < std::int64_t{1} << 48;
  cudaError_t status = plausible ? cleared(attempt(&data)) : cudaErrorMemoryAllocation;
  cudaMemPool_t pool = runtime().pools[device.index].handle;
  if (status == cudaErrorMemoryAllocation && plausible && pool != nullptr) {
    check(op, "wait for the GPU", cudaDeviceSynchronize());
    check(op, "trim the memory pool", cudaMemPoolTrimTo(pool, 0));
    status = cleared(attempt(&data));
  }
  if (status == cudaErrorMemoryAllocation) {
    trim_pool(device);  // It may have grown by part of the request.
    throw_full(op, device, bytes);
  }
  check(op, "allocate memory on the GPU", status);
  return static_cast<std::byte*>(data);
}

/// A failure to pin comes under several names, depending on the limit that was met.
void check_pinning(std::string_view op, std::int64_t bytes, cudaError_t status) {
  if (cleared(status) == cudaErrorMemoryAllocation || status == cudaErrorInvalidValue ||
      status == cudaErrorOperatingSystem) {
    throw OutOfMemory(message(op, "Wanted to pin ", bytes, " bytes of host memory, but CUDA could ",
                              "not: ", text_of(status), ". Keep the data on the host, unpinned."));
  }
  check(op, "pin host memory", status);
}

void* record(std::string_view op, void* stream, unsigned flags) {
  cudaEvent_t event = nullptr;
  check(op, "create an event", cudaEventCreateWithFlags(&event, cudaEventDisableTiming | flags));
  const cudaError_t status = cudaEventRecord(event, static_cast<cudaStream_t>(stream));
  if (status != cudaSuccess) cudaEventDestroy(event);
  check(op, "record an event", status);
  return event;
}

cudaStream_t as_stream(void* stream) {
  return static_cast<cudaStream_t>(stream);
}

}  // namespace

void check(std::string_view op, std::string_view action, int status) {
  const cudaError_t error = cleared(static_cast<cudaError_t>(status));
  if (error == cudaSuccess) return;
  const bool wrong_code =
      error == cudaErrorNoKernelImageForDevice || error == cudaErrorUnsupportedPtxVersion;
  const std::string text =
      message(op, "Cannot ", action, ": ", text_of(error), ".",
              wrong_code ? " Rebuild with CUDAARCHS=native, for this GPU." : "");
  if (error == cudaErrorMemoryAllocation) throw OutOfMemory(text);
  throw GpuError(text);
}

void require(std::string_view op, Device device) {
  require_any(op);
  if (device.index < 0 || device.index >= runtime().count) {
    throw GpuError(message(op, "Expected a GPU's index in [0, ", runtime().count, "), got ",
                           name_of(device), "."));
  }
}

DeviceScope::DeviceScope(std::string_view op, Device device) {
  require(op, device);
  const int current = current_gpu(op).index;
  if (current == device.index) return;
  select(op, device);
  previous_ = current;
}

DeviceScope::~DeviceScope() {
  if (previous_ >= 0) cleared(cudaSetDevice(previous_));
}

void select(std::string_view op, Device device) {
  check(op, "select the GPU", cudaSetDevice(device.index));
}

void bind_thread(std::string_view op, Device device) {
  select(op, device);
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check(op, "set a thread's capture mode", cudaThreadExchangeStreamCaptureMode(&mode));
}

std::byte* allocate(std::string_view op, Device device, std::int64_t bytes) {
  const DeviceScope scope(op, device);
  return allocate_by(op, device, bytes, [&](void** data) {
    return cudaMalloc(data, static_cast<std::size_t>(std::max<std::int64_t>(bytes, 1)));
  });
}

void throw_full(std::string_view op, Device device, std::int64_t bytes) {
  const auto [free, total] = memory_of_current_gpu(op);
  throw OutOfMemory(message(op, "Wanted ", bytes, " bytes on ", name_of(device), ", but only ",
                            free, " of its ", total,
                            " are free. Ask for less at a time, keep tables ",
                            "pinned or tiered, or empty the framework's cache."));
}

void drain(Device device) noexcept {
  quietly(device, [] { cleared(cudaDeviceSynchronize()); });
}

void release(Device device, std::byte* data) noexcept {
  quietly(device, [&] { cleared(cudaFree(data)); });
}

std::byte* allocate_on_stream(std::string_view op, Device device, std::int64_t bytes,
                              void* stream) {
  cudaMemPool_t pool = pool_of(op, device);
  return allocate_by(op, device, bytes, [&](void** data) {
    return cudaMallocFromPoolAsync(data, static_cast<std::size_t>(std::max<std::int64_t>(bytes, 1)),
                                   pool, as_stream(stream));
  });
}

void release_on_stream(Device device, std::byte* data, void* stream) noexcept {
  quietly(device, [&] { cleared(cudaFreeAsync(data, as_stream(stream))); });
}

void trim_pool(Device device) noexcept {
  quietly(device, [&] {
    if (cudaMemPool_t pool = runtime().pools[device.index].handle) {
      cleared(cudaMemPoolTrimTo(pool, 0));
    }
  });
}

void retain_pool(std::string_view op, Device device) {
  cudaMemPool_t handle = pool_of(op, device);
  const std::size_t total = memory_of_current_gpu(op).total;
  Pool& pool = runtime().pools[device.index];
  const std::scoped_lock lock(pool.mutex);
  check(op, "size the memory pool",
        keep_at_most(handle, std::max<std::uint64_t>(total / 4, kIdleBytes)));
  ++pool.retainers;
}

void let_go_of_pool(Device device) noexcept {
  quietly(device, [&] {
    Pool& pool = runtime().pools[device.index];
    const std::scoped_lock lock(pool.mutex);
    if (--pool.retainers > 0) return;
    cleared(keep_at_most(pool.handle, kIdleBytes));
    cleared(cudaMemPoolTrimTo(pool.handle, kIdleBytes));
  });
}

std::byte* allocate_host(std::string_view op, std::int64_t bytes) {
  require_any(op);
  void* data = nullptr;
  check_pinning(op, bytes,
                cudaHostAlloc(&data, static_cast<std::size_t>(bytes),
                              cudaHostAllocPortable | cudaHostAllocMapped));
  return static_cast<std::byte*>(data);
}

void release_host(std::byte* data) noexcept {
  if (!forked()) cleared(cudaFreeHost(data));
}

void pin(std::string_view op, std::byte* data, std::int64_t bytes) {
  require_any(op);
  check_pinning(op, bytes,
                cudaHostRegister(data, static_cast<std::size_t>(bytes),
                                 cudaHostRegisterPortable | cudaHostRegisterMapped));
  if (is_pinned(op, data)) return;
  unpin(data);
  throw GpuError(message(op, "Expected a system on which GPUs see pinned memory at the host's ",
                         "addresses, got one on which they do not."));
}

void unpin(std::byte* data) noexcept {
  if (!forked()) cleared(cudaHostUnregister(data));
}

bool is_pinned(std::string_view op, const std::byte* data) {
  require_any(op);
  cudaPointerAttributes attributes{};
  check(op, "look up an address", cudaPointerGetAttributes(&attributes, data));
  if (attributes.type != cudaMemoryTypeHost) return false;
  void* seen = nullptr;
  return cleared(cudaHostGetDevicePointer(&seen, const_cast<std::byte*>(data), 0)) == cudaSuccess &&
         seen == data;
}

Device locate(std::string_view op, const void* data) {
  if (!started) {
    void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (driver == nullptr) return Device::cpu();
    dlclose(driver);
  }
  if (num_gpus() == 0) return Device::cpu();
  cudaPointerAttributes attributes{};
  check(op, "look up an address", cudaPointerGetAttributes(&attributes, data));
  if (attributes.type == cudaMemoryTypeManaged) return current_gpu(op);
  return attributes.type == cudaMemoryTypeDevice ? Device::gpu(attributes.device) : Device::cpu();
}

void* create_stream(std::string_view op) {
  cudaStream_t stream = nullptr;
  check(op, "create a stream", cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, -1));
  return stream;
}

void destroy_stream(Device device, void* stream) noexcept {
  quietly(device, [&] {
    // The pool can give back only what a wait has seen freed.
    cleared(cudaStreamSynchronize(as_stream(stream)));
    cleared(cudaStreamDestroy(as_stream(stream)));
  });
}

void copy(std::string_view op, std::byte* to, const std::byte* from, std::int64_t bytes,
          void* stream) {
  if (bytes == 0) return;
  check(op, "copy to or from the GPU",
        cudaMemcpyAsync(to, from, static_cast<std::size_t>(bytes), cudaMemcpyDefault,
                        as_stream(stream)));
}

void fill(std::string_view op, std::byte* data, std::uint8_t value, std::int64_t bytes,
          void* stream) {
  if (bytes == 0) return;
  check(op, "fill memory on the GPU",
        cudaMemsetAsync(data, value, static_cast<std::size_t>(bytes), as_stream(stream)));
}

void wait(std::string_view op, void* stream) {
  check(op, "wait for the GPU", cudaStreamSynchronize(as_stream(stream)));
}

void sleep_until_done(std::string_view op, void* stream) {
  wait_for_mark(op, record(op, stream, cudaEventBlockingSync));
}

void* mark(std::string_view op, void* stream) {
  return record(op, stream, 0);
}

void drop_mark(void* mark) noexcept {
  cleared(cudaEventDestroy(static_cast<cudaEvent_t>(mark)));
}

void wait_for_mark(std::string_view op, void* mark) {
  const cudaError_t status = cudaEventSynchronize(static_cast<cudaEvent_t>(mark));
  drop_mark(mark);
  check(op, "wait for the GPU", status);
}

}  // namespace gpu

std::string cuda_version() {
  return gpu::version_text(CUDART_VERSION);
}

bool cuda_started() {
  return gpu::started;
}

int num_gpus() {
  return gpu::forked() ? 0 : gpu::runtime().count;
}

std::string why_no_gpu() {
  return gpu::forked() ? gpu::kForked : gpu::runtime().absence;
}

Device current_gpu(std::string_view op) {
  gpu::require_any(op);
  int index = 0;
  gpu::check(op, "find the current GPU", cudaGetDevice(&index));
  return Device::gpu(index);
}

GpuInfo gpu_info(Device device) {
  constexpr std::string_view kOp = "gpu_info";
  gpu::require(kOp, device);
  cudaDeviceProp properties{};
  gpu::check(kOp, "query the GPU", cudaGetDeviceProperties(&properties, device.index));
  return {properties.name, (10 * properties.major) + properties.minor,
          static_cast<std::int64_t>(properties.totalGlobalMem)};
}

std::int64_t gpu_free_bytes(Device device) {
  constexpr std::string_view kOp = "gpu_free_bytes";
  const gpu::DeviceScope scope(kOp, device);
  return static_cast<std::int64_t>(gpu::memory_of_current_gpu(kOp).free);
}

}  // namespace hopstore
