// The runtime's calls about devices and errors.
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "machine.h"

using simulator::call;
using simulator::current_device;
using simulator::Machine;

namespace {

struct Wording {
  const char* name;
  const char* text;
};

Wording wording_of(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return {"cudaSuccess", "no error"};
    case cudaErrorInvalidValue:
      return {"cudaErrorInvalidValue", "invalid argument"};
    case cudaErrorMemoryAllocation:
      return {"cudaErrorMemoryAllocation", "out of memory"};
    case cudaErrorInitializationError:
      return {"cudaErrorInitializationError", "initialization error"};
    case cudaErrorInsufficientDriver:
      return {"cudaErrorInsufficientDriver",
              "CUDA driver version is insufficient for CUDA runtime version"};
    case cudaErrorNoDevice:
      return {"cudaErrorNoDevice", "no CUDA-capable device is detected"};
    case cudaErrorInvalidDevice:
      return {"cudaErrorInvalidDevice", "invalid device ordinal"};
    case cudaErrorInvalidResourceHandle:
      return {"cudaErrorInvalidResourceHandle", "invalid resource handle"};
    case cudaErrorHostMemoryAlreadyRegistered:
      return {"cudaErrorHostMemoryAlreadyRegistered",
              "part or all of the requested memory range is already mapped"};
    case cudaErrorHostMemoryNotRegistered:
      return {"cudaErrorHostMemoryNotRegistered",
              "pointer does not correspond to a registered memory region"};
    case cudaErrorNotSupported:
      return {"cudaErrorNotSupported", "operation not supported"};
    default:
      return {"unrecognized error code", "unrecognized error code"};
  }
}

cudaError_t call_on(int device, const std::function<cudaError_t(Machine&)>& body) {
  return call([&](Machine& state) {
    return device >= 0 && device < state.num_devices ? body(state) : cudaErrorInvalidDevice;
  });
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's are camelCase.

cudaError_t cudaGetDeviceCount(int* count) {
  return call([&](Machine& state) {
    *count = state.num_devices;
    return cudaSuccess;
  });
}

cudaError_t cudaDriverGetVersion(int* version) {
  const std::string& failure = simulator::machine().failure;
  *version = failure == "old_driver" ? 11040 : CUDART_VERSION;
  if (failure == "no_driver") *version = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  return call([&](Machine&) {
    *device = current_device();
    return cudaSuccess;
  });
}

cudaError_t cudaSetDevice(int device) {
  return call_on(device, [&](Machine&) {
    current_device() = device;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return call_on(device, [&](Machine& state) {
    *properties = {};
    std::snprintf(properties->name, sizeof(properties->name), "Simulated GPU");
    const char* machine = std::getenv("HOPSTORE_SIMULATOR_MACHINE");
    std::snprintf(properties->uuid.bytes, sizeof(properties->uuid.bytes), "%d %s", device,
                  machine == nullptr ? "" : machine);
    properties->major = 9;
    properties->totalGlobalMem = state.capacity;
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return call_on(device, [&](Machine& state) {
    if (attribute == cudaDevAttrMemoryPoolsSupported) {
      *value = state.failure != "no_pools";
    } else if (attribute == cudaDevAttrCanUseHostPointerForRegisteredMem) {
      *value = state.failure != "no_host_pointers";
    } else {
      return state.misuse("an attribute that is not simulated");
    }
    return cudaSuccess;
  });
}

cudaError_t cudaGetLastError() {
  return std::exchange(simulator::last_error(), cudaSuccess);
}

const char* cudaGetErrorString(cudaError_t error) {
  return wording_of(error).text;
}

const char* cudaGetErrorName(cudaError_t error) {
  return wording_of(error).name;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
