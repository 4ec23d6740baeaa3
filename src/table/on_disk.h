// What joins a table to the file that it stays in.
#pragma once

#include <cstdint>
#include <string_view>

#include "disk/disk_rows.h"
#include "hopstore/disk.h"

namespace hopstore {

/// A table from `keep_on_disk` and its slices share one.
struct OnDisk {
  /// With `cache_fd` it uses the cache of another process, which has that `capacity`.
  OnDisk(std::string_view op, const StoredTable& file, std::int64_t capacity, int cache_fd);

  Table stored;  ///< All rows, as they were mapped.
  disk::DiskRows rows;
};

/// One table of `keep_on_disk`, with the arguments of `OnDisk`.
[[nodiscard]] Table table_on_disk(std::string_view op, const StoredTable& file,
                                  std::int64_t capacity, int cache_fd = -1);

}  // namespace hopstore
