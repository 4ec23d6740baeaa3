// A stand-in for the CUDA runtime that is as unforgiving as a GPU may legally be, and its controls.
//
// Queued work runs only when something waits for it. Fresh memory holds garbage. Under ASan the
// host cannot touch a GPU's memory; with GCC's, kernels cannot touch pageable memory either.
// Not simulated: device code generation and arithmetic, warps, launch limits, streams that run at
// the same time, and a missing wait between two streams whose earlier one was waited for anyway.
//
// These variables are read at first use:
//   HOPSTORE_SIMULATOR_DEVICES  1 to 8. The default is 2.
//   HOPSTORE_SIMULATOR_ORDER    As for `simulator_set_order`. The default is "shuffled".
//   HOPSTORE_SIMULATOR_FAILURE  no_driver, old_driver, no_device, no_pools, no_host_pointers,
//                               no_sharing or no_peers.
//   HOPSTORE_SIMULATOR_MACHINE  A short name. Processes that differ in it have different GPUs.
//
// The controls are thread-safe, plain C for the sake of ctypes, and do not start CUDA. Those that
// return an `int` status give 0 or a `cudaError_t`. A stream is named by its device and its handle,
// where 0 and 1 are the default stream.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

/// How the items of later launches run: "forward", "backward", "shuffled" or "threaded".
int simulator_set_order(const char* order, std::uint64_t seed);

/// The memory of each device, 4 GiB at first. Returns what it was.
std::int64_t simulator_set_capacity(std::int64_t bytes);

/// Makes the `n`-th allocation or pinning from now on fail, and all later ones, since the library
/// tries twice. 0 calls that off.
void simulator_fail_allocation(std::int64_t n);

/// A count over all devices, or -1 for an unknown name. The controls and what they make are left
/// out, except in "queued".
///
/// So far: "calls" to the runtime; "syncs" of the host, and of those "device_syncs"; "launches";
/// "allocations", which include pinnings and failures; "default_stream_work"; and "misuses", which
/// are also printed, since a destructor would swallow the status.
/// Now: "device_bytes", "device_blocks", "pinned_ranges", "streams", "events", and "queued" work.
std::int64_t simulator_counter(const char* name);

/// The calling thread's current device.
int simulator_get_device();
int simulator_set_device(int device);

/// A stream that never waits for the default one, like torch's. Null if there is no such device.
void* simulator_create_stream(int device);

int simulator_synchronize_stream(int device, void* stream);

/// Runs all work of all devices.
void simulator_synchronize();

/// Makes later work of `stream` wait for what `other` holds now.
int simulator_wait_stream(int device, void* stream, int other_device, void* other);

/// Queues setting each byte of a range, which may be any memory.
int simulator_fill(int device, void* stream, void* data, int value, std::int64_t bytes);

/// Queues writing the bytes that `from` holds now.
int simulator_write(int device, void* stream, void* data, const void* from, std::int64_t bytes);

/// What an address is, unless it is a device's and so has that ordinal.
inline constexpr int kSimulatorPinned = -1;
inline constexpr int kSimulatorPageable = -2;

/// Lets the caller's host memory pass for a device's, or for pinned. It is never poisoned, and must
/// outlive the work that is queued on it. Fails if the range is empty or overlaps a known one.
int simulator_declare(void* data, std::int64_t bytes, int where);
int simulator_forget(void* data);
int simulator_locate(const void* address);
}
#pragma GCC visibility pop
