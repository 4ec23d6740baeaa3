// The runtime's calls about streams and events, and the copies that are queued on them.
#include <cstring>
#include <utility>

#include "machine.h"

using simulator::call;
using simulator::current_device;
using simulator::Event;
using simulator::Machine;
using simulator::Range;
using simulator::Stream;
using simulator::StreamPtr;

namespace {

cudaError_t call_on(cudaStream_t handle,
                    const std::function<cudaError_t(Machine&, const StreamPtr&)>& body) {
  return call([&](Machine& state) {
    return state.with_stream(handle, [&](const StreamPtr& stream) { return body(state, stream); });
  });
}

cudaError_t with_event(Machine& state, cudaEvent_t handle,
                       const std::function<cudaError_t(Event&)>& use) {
  const auto entry = state.events.find(reinterpret_cast<std::uintptr_t>(handle));
  if (entry != state.events.end()) return use(entry->second);
  return state.misuse("a destroyed or unknown event", cudaErrorInvalidResourceHandle);
}

/// One side of a copy or fill, as it was when that was queued.
struct Operand {
  Operand(Machine& state, const void* first, std::size_t size)
      : data(first), bytes(static_cast<std::int64_t>(size)) {
    const Range* range = state.memory.find(data, bytes);
    is_known = range != nullptr;
    is_valid = is_known ? range->holds(data, bytes) && !range->is_freed : data != nullptr;
    devices = is_known ? range->devices() : 0;
    is_tracked = is_known && !range->is_foreign;
  }

  void check_still_there(Machine& state) const {
    const Range* range = state.memory.find(data, bytes);
    if (is_tracked && (range == nullptr || !range->is_ready)) {
      simulator::fault("A copy or fill ran on memory that is unpinned or not allocated", data);
    }
  }

  const void* data;
  std::int64_t bytes;
  bool is_known = false;
  bool is_valid = false;
  bool is_tracked = false;
  simulator::DeviceSet devices = 0;
};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's are camelCase.

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  return call([&](Machine& state) {
    const auto kind =
        flags == cudaStreamNonBlocking ? Stream::Kind::kNonBlocking : Stream::Kind::kBlocking;
    *handle = static_cast<cudaStream_t>(state.scheduler.create(current_device(), kind));
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(handle, flags);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  thread_local cudaStreamCaptureMode current = cudaStreamCaptureModeGlobal;
  std::swap(current, *mode);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return call([&](Machine& state) {
    const StreamPtr stream = state.scheduler.find(current_device(), handle);
    if (!stream || stream->kind == Stream::Kind::kDefault) {
      return state.misuse("to destroy what is not a stream", cudaErrorInvalidResourceHandle);
    }
    stream->is_destroyed = true;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return call_on(handle, [](Machine& state, const StreamPtr& stream) {
    ++state.totals.syncs;
    state.scheduler.reach(state.scheduler.mark(stream));
    return cudaSuccess;
  });
}

// Each query runs one step.
cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return call_on(handle, [](Machine& state, const StreamPtr& stream) {
    if (stream->steps.empty()) return cudaSuccess;
    state.scheduler.reach({stream, stream->done + 1});
    return cudaErrorNotReady;
  });
}

cudaError_t cudaDeviceSynchronize() {
  return call([](Machine& state) {
    ++state.totals.syncs;
    ++state.totals.device_syncs;
    state.scheduler.finish_device(current_device());
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t handle) {
  return call_on(handle, [&](Machine& state, const StreamPtr& stream) {
    if (kind != cudaMemcpyDefault) return state.misuse("a direction that is not simulated");
    if (bytes == 0) return cudaSuccess;
    const Operand target(state, to, bytes);
    const Operand source(state, from, bytes);
    if (!target.is_valid || !source.is_valid) {
      return state.misuse("a copy that is not within live allocations");
    }
    const auto distance =
        reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
    if (distance < bytes || -distance < bytes) return state.misuse("a copy whose sides overlap");
    state.queue(stream, target.devices | source.devices, [=, &state] {
      target.check_still_there(state);
      source.check_still_there(state);
      std::memcpy(to, from, bytes);
    });
    return cudaSuccess;
  });
}

cudaError_t cudaMemsetAsync(void* data, int value, std::size_t bytes, cudaStream_t handle) {
  return call_on(handle, [&](Machine& state, const StreamPtr& stream) {
    if (bytes == 0) return cudaSuccess;
    const Operand target(state, data, bytes);
    if (!target.is_known || !target.is_valid || (target.devices & ~(1U << stream->device)) != 0) {
      return state.misuse("a fill of memory that the device cannot reach");
    }
    state.queue(stream, target.devices, [=, &state] {
      target.check_still_there(state);
      std::memset(data, value, bytes);
    });
    return cudaSuccess;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned /*flags*/) {
  return call([&](Machine& state) {
    state.events[++state.last_event].device = current_device();
    *handle = reinterpret_cast<cudaEvent_t>(state.last_event);  // NOLINT(performance-no-int-to-ptr)
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  return call([&](Machine& state) {
    return with_event(state, handle, [&](Event&) {
      state.events.erase(reinterpret_cast<std::uintptr_t>(handle));
      return cudaSuccess;
    });
  });
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream_handle) {
  return call_on(stream_handle, [&](Machine& state, const StreamPtr& stream) {
    return with_event(state, handle, [&](Event& event) {
      if (event.device != stream->device) {
        return state.misuse("another device's event", cudaErrorInvalidResourceHandle);
      }
      event.mark = state.scheduler.mark(stream);
      return cudaSuccess;
    });
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  return call([&](Machine& state) {
    return with_event(state, handle, [&](const Event& event) {
      ++state.totals.syncs;
      state.scheduler.reach(event.mark);
      return cudaSuccess;
    });
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream_handle, cudaEvent_t handle,
                                unsigned /*flags*/) {
  return call_on(stream_handle, [&](Machine& state, const StreamPtr& stream) {
    return with_event(state, handle, [&](const Event& event) {
      state.scheduler.push(stream, {event.mark, 0, nullptr});
      return cudaSuccess;
    });
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
