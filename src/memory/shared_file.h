// The sealed memfd under a shared region. It holds the region's bytes and then, on a cache line of
// its own, its write count.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/descriptor.h"

namespace hopstore {

[[nodiscard]] std::int64_t write_count_offset(std::int64_t bytes);

[[nodiscard]] std::int64_t shared_file_size(std::int64_t bytes);

/// One for a region of `bytes`, which has no pages yet.
/// @throws OutOfMemory if the machine or the cgroup has too little left for them.
[[nodiscard]] Descriptor create_shared_file(std::string_view op, std::int64_t bytes);

/// Allocates the pages of a range now, so that a shortage is an exception and not a later SIGBUS.
/// They lie near the calling thread's cores. `begin` is a multiple of the huge page.
void commit_shared_file(std::string_view op, int fd, std::int64_t begin, std::int64_t end);

}  // namespace hopstore
