#include <cstring>
#include <utility>

#include "machine.h"
#include "simulator.h"

using simulator::Machine;
using simulator::Range;
using simulator::StreamPtr;

namespace {

template <typename Body>
auto locked(const Body& body) {
  Machine& state = simulator::machine();
  const std::scoped_lock lock(state.mutex);
  return body(state);
}

int on_stream(int device, void* handle,
              const std::function<void(Machine&, const StreamPtr&)>& use) {
  return locked([&](Machine& state) {
    const StreamPtr stream = state.scheduler.find(device, handle);
    if (!stream || stream->device != device) return cudaErrorInvalidResourceHandle;
    use(state, stream);
    return cudaSuccess;
  });
}

bool is_device(int device) {
  return device >= 0 && device < simulator::machine().num_devices;
}

std::map<std::string_view, std::int64_t> counters(const Machine& state) {
  const simulator::Totals& totals = state.totals;
  std::int64_t bytes = 0;
  std::int64_t blocks = 0;
  std::int64_t pinned = 0;
  for (const auto& [data, range] : state.memory.ranges()) {
    if (range.is_foreign || range.is_freed) continue;
    bytes += range.is_owned() ? range.bytes : 0;
    ++(range.is_owned() ? blocks : pinned);
  }
  return {{"calls", totals.calls},
          {"syncs", totals.syncs},
          {"device_syncs", totals.device_syncs},
          {"launches", totals.launches},
          {"allocations", totals.allocations},
          {"default_stream_work", totals.default_stream_work},
          {"misuses", totals.misuses},
          {"device_bytes", bytes},
          {"device_blocks", blocks},
          {"pinned_ranges", pinned},
          {"streams", state.scheduler.live_streams()},
          {"events", std::ssize(state.events)},
          {"queued", state.scheduler.queued_work()}};
}

}  // namespace

int simulator_set_order(const char* order, std::uint64_t seed) {
  return locked([&](Machine& state) {
    const auto parsed = simulator::parse_order(order);
    if (!parsed) return cudaErrorInvalidValue;
    state.order = *parsed;
    state.seed = seed;
    return cudaSuccess;
  });
}

std::int64_t simulator_set_capacity(std::int64_t bytes) {
  return locked([&](Machine& state) { return std::exchange(state.capacity, bytes); });
}

void simulator_fail_allocation(std::int64_t n) {
  locked([&](Machine& state) {
    state.first_failure = n > 0 ? state.totals.allocations + n : simulator::kNever;
  });
}

std::int64_t simulator_counter(const char* name) {
  const auto all = locked(counters);
  const auto entry = all.find(name);
  return entry == all.end() ? -1 : entry->second;
}

int simulator_get_device() {
  return simulator::current_device();
}

int simulator_set_device(int device) {
  if (!is_device(device)) return cudaErrorInvalidDevice;
  simulator::current_device() = device;
  return cudaSuccess;
}

void* simulator_create_stream(int device) {
  if (!is_device(device)) return nullptr;
  return locked([&](Machine& state) {
    return state.scheduler.create(device, simulator::Stream::Kind::kNonBlocking, true);
  });
}

int simulator_synchronize_stream(int device, void* stream) {
  return on_stream(device, stream, [](Machine& state, const StreamPtr& found) {
    state.scheduler.reach(state.scheduler.mark(found));
  });
}

void simulator_synchronize() {
  locked([](Machine& state) {
    for (int device = 0; device < state.num_devices; ++device)
      state.scheduler.finish_device(device);
  });
}

int simulator_wait_stream(int device, void* stream, int other_device, void* other) {
  simulator::Mark mark;
  const int status = on_stream(other_device, other, [&](Machine& state, const StreamPtr& found) {
    mark = state.scheduler.mark(found);
  });
  if (status != cudaSuccess) return status;
  return on_stream(device, stream, [&](Machine& state, const StreamPtr& found) {
    state.scheduler.push(found, {mark, 0, nullptr});
  });
}

int simulator_fill(int device, void* stream, void* data, int value, std::int64_t bytes) {
  return on_stream(device, stream, [&](Machine& state, const StreamPtr& found) {
    if (bytes <= 0) return;
    state.scheduler.push(found, {{}, 1U << device, [=] { std::memset(data, value, bytes); }});
  });
}

int simulator_write(int device, void* stream, void* data, const void* from, std::int64_t bytes) {
  return on_stream(device, stream, [&](Machine& state, const StreamPtr& found) {
    const std::string copy(static_cast<const char*>(from), bytes);
    state.scheduler.push(found, {{}, 1U << device, [=] { std::memcpy(data, copy.data(), bytes); }});
  });
}

int simulator_declare(void* data, std::int64_t bytes, int where) {
  if (where != kSimulatorPinned && !is_device(where)) return cudaErrorInvalidDevice;
  return locked([&](Machine& state) {
    if (data == nullptr || bytes <= 0) return cudaErrorInvalidValue;
    if (state.memory.find(data, bytes) != nullptr) return cudaErrorHostMemoryAlreadyRegistered;
    state.memory.add({static_cast<std::byte*>(data), bytes, where, true});
    return cudaSuccess;
  });
}

int simulator_forget(void* data) {
  return locked([&](Machine& state) {
    const Range* range = state.memory.find(data);
    if (range == nullptr || range->data != data || !range->is_foreign) return cudaErrorInvalidValue;
    state.memory.remove(*range);
    return cudaSuccess;
  });
}

int simulator_locate(const void* address) {
  return locked([&](Machine& state) {
    const Range* range = state.memory.find(address);
    return range == nullptr || range->is_freed ? kSimulatorPageable : range->where;
  });
}
