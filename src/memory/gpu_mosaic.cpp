// The driver's functions are looked up through the runtime, so the library loads without a driver.
#include "memory/gpu_mosaic.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <fcntl.h>

#include "core/message.h"
#include "hopstore/error.h"
#include "memory/gpu_runtime.h"

namespace hopstore::gpu {
namespace {

constexpr auto kHandleType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

template <typename Function>
Function* look_up(const char* name) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  const cudaError_t status =
      cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, nullptr);
#else
  const cudaError_t status = cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, nullptr);
#endif
  check("shard", "look up a function of the driver", status);
  if (address == nullptr) {
    throw GpuError(message("shard", "Expected a driver that has ", name, ", got one without it."));
  }
  return reinterpret_cast<Function*>(address);
}

#define HOPSTORE_DRIVER(function) look_up<decltype(function)>(#function)

struct Driver {
  decltype(cuGetErrorString)* describe = HOPSTORE_DRIVER(cuGetErrorString);
  decltype(cuDeviceGetAttribute)* attribute = HOPSTORE_DRIVER(cuDeviceGetAttribute);
  decltype(cuMemGetAllocationGranularity)* granule = HOPSTORE_DRIVER(cuMemGetAllocationGranularity);
  decltype(cuMemAddressReserve)* reserve = HOPSTORE_DRIVER(cuMemAddressReserve);
  decltype(cuMemAddressFree)* unreserve = HOPSTORE_DRIVER(cuMemAddressFree);
  decltype(cuMemCreate)* create = HOPSTORE_DRIVER(cuMemCreate);
  decltype(cuMemRelease)* release = HOPSTORE_DRIVER(cuMemRelease);
  decltype(cuMemExportToShareableHandle)* to_fd = HOPSTORE_DRIVER(cuMemExportToShareableHandle);
  decltype(cuMemImportFromShareableHandle)* from_fd =
      HOPSTORE_DRIVER(cuMemImportFromShareableHandle);
  decltype(cuMemMap)* map = HOPSTORE_DRIVER(cuMemMap);
  decltype(cuMemUnmap)* unmap = HOPSTORE_DRIVER(cuMemUnmap);
  decltype(cuMemSetAccess)* allow = HOPSTORE_DRIVER(cuMemSetAccess);
};

const Driver& driver() {
  static const Driver functions;
  return functions;
}

const char* text_of(CUresult status) {
  const char* text = nullptr;
  driver().describe(status, &text);
  return text != nullptr ? text : "unknown error";
}

void require_success(std::string_view op, std::string_view action, CUresult status) {
  if (status == CUDA_SUCCESS) return;
  const std::string text = message(op, "Cannot ", action, ": ", text_of(status), ".");
  if (status == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(text);
  throw GpuError(text);
}

/// What a rank meets whose GPU has no way to the one that holds a tile.
void require_reach(std::string_view op, Device device, std::string_view action, CUresult status) {
  if (status != CUDA_ERROR_INVALID_DEVICE && status != CUDA_ERROR_PEER_ACCESS_UNSUPPORTED &&
      status != CUDA_ERROR_NOT_SUPPORTED) {
    return require_success(op, action, status);
  }
  throw Unsupported(message(op, "Expected ", name_of(device), " to see the other ranks' GPUs and ",
                            "have peer access to them, got: ", text_of(status),
                            ". Make all of them visible to each rank, or keep the table pinned."));
}

CUmemAllocationProp properties_of(Device device) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = kHandleType;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device.index;
  return properties;
}

bool can_share(std::string_view op, Device device) {
  require(op, device);
  for (const auto attribute : {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
                               CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED}) {
    int supported = 0;
    require_success(op, "query the GPU", driver().attribute(&supported, attribute, device.index));
    if (supported == 0) return false;
  }
  return true;
}

/// A mapping keeps the memory, so the handle is needed only to make one.
struct Handle {
  CUmemGenericAllocationHandle value = 0;

  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (value != 0) release_(value);
  }

 private:
  decltype(cuMemRelease)* release_ = driver().release;
};

CUdeviceptr address_of(const std::byte* data) {
  return reinterpret_cast<CUdeviceptr>(data);
}

}  // namespace

std::int64_t Mosaic::granule(std::string_view op, Device device) {
  if (!can_share(op, device)) {
    throw Unsupported(message(op, "Expected a GPU whose memory processes can share, got ",
                              name_of(device), ", which cannot. Keep the table on the host."));
  }
  const CUmemAllocationProp properties = properties_of(device);
  std::size_t bytes = 0;
  require_success(op, "query the GPU",
                  driver().granule(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
  return static_cast<std::int64_t>(bytes);
}

bool Mosaic::is_possible(std::string_view op, Device device) {
  bool possible = can_share(op, device);
  for (int other = 0; other < num_gpus() && possible; ++other) {
    possible = reaches(op, device, Device::gpu(other));
  }
  return possible;
}

bool Mosaic::reaches(std::string_view op, Device reader, Device holder) {
  if (reader == holder) return true;
  int can = 0;
  check(op, "query the GPU", cudaDeviceCanAccessPeer(&can, reader.index, holder.index));
  return can != 0;
}

Mosaic::Mosaic(std::string_view op, Device device, std::int64_t bytes)
    : op_(op), device_(device), size_(bytes) {
  const DeviceScope scope(op, device);
  select(op, device);  // The driver's calls start no context by themselves.
  CUdeviceptr address = 0;
  const CUresult status = driver().reserve(&address, bytes, granule(op, device), 0, 0);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) throw_full(op, device, bytes);
  require_success(op, "reserve addresses on the GPU", status);
  data_ = reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

Mosaic::~Mosaic() {
  try {
    const DeviceScope scope("shard", device_);
    for (const auto& [offset, bytes] : tiles_) driver().unmap(address_of(data_ + offset), bytes);
    driver().unreserve(address_of(data_), size_);
  } catch (...) {  // NOLINT(bugprone-empty-catch): a forked child, or CUDA has shut down.
  }
}

Descriptor Mosaic::create(std::int64_t offset, std::int64_t bytes) {
  const DeviceScope scope(op_, device_);
  const CUmemAllocationProp properties = properties_of(device_);
  Handle tile;
  CUresult status = driver().create(&tile.value, bytes, &properties, 0);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) {
    drain(device_);
    trim_pool(device_);
    status = driver().create(&tile.value, bytes, &properties, 0);
  }
  if (status == CUDA_ERROR_OUT_OF_MEMORY) throw_full(op_, device_, bytes);
  require_success(op_, "allocate memory on the GPU", status);
  lay(offset, bytes, tile.value);
  int fd = -1;
  require_success(op_, "share the GPU's memory", driver().to_fd(&fd, tile.value, kHandleType, 0));
  // CUDA does not promise this, and a program that inherited the descriptor would keep the memory.
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  return Descriptor(fd);
}

void Mosaic::attach(std::int64_t offset, std::int64_t bytes, int fd) {
  const DeviceScope scope(op_, device_);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  void* shared = reinterpret_cast<void*>(static_cast<std::intptr_t>(fd));
  Handle tile;
  require_reach(op_, device_, "open another rank's GPU memory",
                driver().from_fd(&tile.value, shared, kHandleType));
  lay(offset, bytes, tile.value);
}

void Mosaic::lay(std::int64_t offset, std::int64_t bytes, unsigned long long handle) {
  const CUdeviceptr address = address_of(data_ + offset);
  require_reach(op_, device_, "map GPU memory", driver().map(address, bytes, 0, handle, 0));
  tiles_.emplace_back(offset, bytes);
  const CUmemAccessDesc access{properties_of(device_).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  require_reach(op_, device_, "map GPU memory", driver().allow(address, bytes, &access, 1));
}

}  // namespace hopstore::gpu
