// The CPU's work is random memory access, so its loops keep many cache misses in flight.
//
// GCC drops a call to a function or lambda that does nothing but prefetch, unless it is inlined
// early. So these are forced inline, and callers pass addresses rather than prefetching lambdas.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "core/portable.h"

namespace hopstore::cpu {

/// Asks for what a sequential pass reaches 1 KiB from now. The hardware's own prefetcher stops at
/// each 4 KiB page.
HOPSTORE_KERNEL void prefetch_ahead(const void* address) {
  __builtin_prefetch(static_cast<const char*>(address) + 1024);
}

/// Asks for the first and the last of `bytes` bytes. That covers a short item that straddles two
/// cache lines, and the second page of a long one.
HOPSTORE_KERNEL void prefetch_ends(const void* address, std::int64_t bytes) {
  __builtin_prefetch(address, 0, 2);
  if (bytes > 1) __builtin_prefetch(static_cast<const char*>(address) + bytes - 1, 0, 2);
}

/// Asks for each line of a row, up to where the hardware's prefetcher has caught on.
HOPSTORE_KERNEL void prefetch_row(const void* address, std::int64_t bytes) {
  bytes = std::min<std::int64_t>(bytes, 1024);
  const char* first = static_cast<const char*>(address);
  for (std::int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(first + at, 0, 2);
  if (bytes > 1) __builtin_prefetch(first + bytes - 1, 0, 2);
}

/// Calls `visit(i, keys[i])` in order, having asked for the `bytes` at `address(keys[i])` `kAhead`
/// steps before.
template <std::int64_t kAhead, typename Address, typename Visit>
HOPSTORE_KERNEL void walk_prefetched(std::span<const std::int64_t> keys, Address address,
                                     Visit visit, std::int64_t bytes = 1) {
  const std::int64_t count = std::ssize(keys);
  for (std::int64_t i = 0; i < std::min(kAhead, count); ++i) prefetch_ends(address(keys[i]), bytes);
  std::int64_t i = 0;
  for (; i + kAhead < count; ++i) {
    prefetch_ends(address(keys[i + kAhead]), bytes);
    visit(i, keys[i]);
  }
  for (; i < count; ++i) visit(i, keys[i]);
}

}  // namespace hopstore::cpu
