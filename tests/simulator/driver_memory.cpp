// The driver's virtual memory management. An allocation is a memfd, so processes really share it.
// Its handle is the descriptor plus one, and the byte after its end names its device.
#include <cuda.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <map>

#include "machine.h"

namespace {

using simulator::Machine;

constexpr std::size_t kGranule = 64 << 10;  // Small, so that small tables have several tiles.

struct Tile {
  std::size_t bytes;
  int device;
};

/// By address. The machine's lock covers it.
std::map<CUdeviceptr, Tile>& mapped_tiles() {
  static auto* const tiles = new std::map<CUdeviceptr, Tile>;
  return *tiles;
}

/// The driver's codes equal the runtime's wherever both have one.
CUresult driver_call(const std::function<cudaError_t(Machine&)>& body) {
  const cudaError_t before = simulator::last_error();
  const cudaError_t status = simulator::call(body);
  simulator::last_error() = before;
  return static_cast<CUresult>(status);
}

void* pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void* no_access(CUdeviceptr address, std::size_t bytes) {
  return mmap(pointer(address), bytes, PROT_NONE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address != 0 ? MAP_FIXED : 0), -1, 0);
}

CUresult describe(CUresult error, const char** text) {
  *text = cudaGetErrorString(static_cast<cudaError_t>(error));
  return CUDA_SUCCESS;
}

CUresult attribute(int* value, CUdevice_attribute /*which*/, CUdevice /*device*/) {
  *value = static_cast<int>(simulator::machine().failure != "no_sharing");
  return CUDA_SUCCESS;
}

CUresult granule(std::size_t* bytes, const CUmemAllocationProp* /*properties*/,
                 CUmemAllocationGranularity_flags /*which*/) {
  *bytes = kGranule;
  return CUDA_SUCCESS;
}

CUresult reserve(CUdeviceptr* address, std::size_t bytes, std::size_t /*alignment*/,
                 CUdeviceptr /*hint*/, unsigned long long /*flags*/) {
  return driver_call([&](Machine& state) {
    if (bytes == 0 || bytes % kGranule != 0) return state.misuse("the size of a reservation");
    void* data = no_access(0, bytes);
    if (data == MAP_FAILED) return cudaErrorMemoryAllocation;
    const auto size = static_cast<std::int64_t>(bytes);
    while (const auto* stale = state.memory.find(data, size)) state.memory.remove(*stale);
    state.memory.add({static_cast<std::byte*>(data), size, simulator::current_device(), true});
    *address = reinterpret_cast<CUdeviceptr>(data);
    return cudaSuccess;
  });
}

CUresult unreserve(CUdeviceptr address, std::size_t bytes) {
  return driver_call([&](Machine& state) {
    const simulator::Range* range = state.memory.find(pointer(address));
    if (range == nullptr || static_cast<std::size_t>(range->bytes) != bytes ||
        mapped_tiles().lower_bound(address) != mapped_tiles().lower_bound(address + bytes)) {
      return state.misuse("to free addresses that are mapped, or were not reserved");
    }
    state.memory.remove(*range);
    munmap(pointer(address), bytes);
    return cudaSuccess;
  });
}

CUresult create(CUmemGenericAllocationHandle* handle, std::size_t bytes,
                const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  return driver_call([&](Machine& state) {
    if (bytes == 0 || bytes % kGranule != 0) return state.misuse("the size of an allocation");
    const int device = properties->location.id;
    if (++state.totals.allocations >= state.first_failure ||
        static_cast<std::int64_t>(bytes) > state.capacity - state.memory.taken(device)) {
      return cudaErrorMemoryAllocation;
    }
    const int fd = memfd_create("simulated-gpu", MFD_CLOEXEC);
    const std::string contents =
        std::string(bytes, simulator::kGarbage) + static_cast<char>(device);
    *handle = fd + 1;
    return write(fd, contents.data(), contents.size()) == std::ssize(contents)
               ? cudaSuccess
               : cudaErrorMemoryAllocation;
  });
}

CUresult release(CUmemGenericAllocationHandle handle) {
  return driver_call([&](Machine& state) {
    return close(static_cast<int>(handle) - 1) == 0 ? cudaSuccess : state.misuse("a stale handle");
  });
}

CUresult to_fd(void* fd, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType /*type*/,
               unsigned long long /*flags*/) {
  *static_cast<int*>(fd) = fcntl(static_cast<int>(handle) - 1, F_DUPFD_CLOEXEC, 0);
  return CUDA_SUCCESS;
}

CUresult from_fd(CUmemGenericAllocationHandle* handle, void* fd,
                 CUmemAllocationHandleType /*type*/) {
  *handle = fcntl(static_cast<int>(reinterpret_cast<std::intptr_t>(fd)), F_DUPFD_CLOEXEC, 0) + 1;
  return *handle != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult map(CUdeviceptr address, std::size_t bytes, std::size_t offset,
             CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
  return driver_call([&](Machine& state) {
    const int fd = static_cast<int>(handle) - 1;
    const simulator::Range* range = state.memory.find(pointer(address));
    std::array<unsigned char, 2> device{};
    if (offset != 0 || pread(fd, device.data(), 2, static_cast<off_t>(bytes)) != 1 ||
        range == nullptr || !range->holds(pointer(address), static_cast<std::int64_t>(bytes))) {
      return state.misuse("to map other than a whole allocation, within a reservation");
    }
    if (mmap(pointer(address), bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
      return cudaErrorMemoryAllocation;
    }
    mapped_tiles()[address] = {bytes, device[0]};
    return cudaSuccess;
  });
}

CUresult with_tile(CUdeviceptr address, std::size_t bytes,
                   const std::function<cudaError_t(Machine&, Tile)>& use) {
  return driver_call([&](Machine& state) {
    const auto tile = mapped_tiles().find(address);
    const bool whole = tile != mapped_tiles().end() && tile->second.bytes == bytes;
    return whole ? use(state, tile->second) : state.misuse("a range that is not one mapping");
  });
}

CUresult unmap(CUdeviceptr address, std::size_t bytes) {
  return with_tile(address, bytes, [&](Machine&, Tile) {
    mapped_tiles().erase(address);
    no_access(address, bytes);
    return cudaSuccess;
  });
}

CUresult allow(CUdeviceptr address, std::size_t bytes, const CUmemAccessDesc* access,
               std::size_t /*count*/) {
  return with_tile(address, bytes, [&](Machine& state, Tile tile) {
    if (state.failure == "no_peers" && tile.device != access->location.id) {
      return cudaErrorInvalidDevice;
    }
    mprotect(pointer(address), bytes, PROT_READ | PROT_WRITE);
    return cudaSuccess;
  });
}

/// The type makes sure that `function` has the driver's signature.
template <typename Real>
void* entry(Real* function) {
  return reinterpret_cast<void*>(function);
}

#define ENTRY(name, function) {#name, entry<decltype(name)>(function)}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's are camelCase.

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/,
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function,
#endif
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*result*/) {
  const std::map<std::string_view, void*> entries{
      ENTRY(cuGetErrorString, describe),
      ENTRY(cuDeviceGetAttribute, attribute),
      ENTRY(cuMemGetAllocationGranularity, granule),
      ENTRY(cuMemAddressReserve, reserve),
      ENTRY(cuMemAddressFree, unreserve),
      ENTRY(cuMemCreate, create),
      ENTRY(cuMemRelease, release),
      ENTRY(cuMemExportToShareableHandle, to_fd),
      ENTRY(cuMemImportFromShareableHandle, from_fd),
      ENTRY(cuMemMap, map),
      ENTRY(cuMemUnmap, unmap),
      ENTRY(cuMemSetAccess, allow),
  };
  *function = entries.contains(name) ? entries.at(name) : nullptr;
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int /*device*/, int /*peer*/) {
  *can = static_cast<int>(simulator::machine().failure != "no_peers");
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
