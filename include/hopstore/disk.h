// Tables that stay on disk, behind a cache of their hot rows.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hopstore/table.h"

namespace hopstore {

/// A table as `Table::map_file` made it, and what errors call its file.
struct StoredTable {
  Table table;
  std::string name;
};

/// The counts are since the cache was made, over all threads and processes that share it.
struct CacheStats {
  std::int64_t hits = 0;        ///< Ids whose rows came from the cache.
  std::int64_t misses = 0;      ///< Ids whose rows came from the file, repeats included.
  std::int64_t reads = 0;       ///< Ranges of the file that were read for the misses.
  std::int64_t bytes_read = 0;  ///< In those ranges, with the gaps between merged rows.
  std::int64_t rows = 0;        ///< In the cache now.
  std::int64_t capacity = 0;    ///< The most rows that it will hold.
  std::int64_t bytes = 0;       ///< The most memory that it will take, with its index.
};

/// Read-only tables of the same files, whose gathers read what their caches lack with system calls
/// and not through the mapping. Takes constant time; the caches take their memory as they fill.
///
/// The caches hold at most `budget` bytes in all. Each has room for the same number of rows, and a
/// table with fewer leaves the rest to the others. Slices and forked children share a cache.
/// `whole`, and a table that is made of the `parts`, still read through the mapping.
///
/// A gather throws std::system_error if a read fails or falls short, and may have written to `out`.
/// @throws std::invalid_argument if `budget` is negative, or a table is not a file's rows as
/// stored.
/// @throws OutOfMemory if the caches would not fit when full.
[[nodiscard]] std::vector<Table> keep_on_disk(const std::vector<StoredTable>& tables,
                                              std::int64_t budget);

/// Nothing unless the table is from `keep_on_disk`, or a slice of one.
[[nodiscard]] std::optional<CacheStats> cache_stats(const Table& table);

}  // namespace hopstore
