#include "table/on_disk.h"

#include <algorithm>
#include <stdexcept>

#include "core/message.h"
#include "core/portable.h"
#include "memory/budget.h"
#include "table/internal.h"

namespace hopstore {
namespace {

const Table::Part& stored_part(std::string_view op, const StoredTable& file) {
  const Table::Part& part = file.table.parts()[0];
  if (!file.table.is_flat() || part.region->kind() != Region::Kind::kFile ||
      !part.rows.is_dense() || part.region->version() != 0) {
    throw std::invalid_argument(
        message(op, "Expected ", file.name, " to be the rows of a mapped ",
                "file, got a table that is in memory, strided or written."));
  }
  return part;
}

std::int64_t most_cached_rows(const ArrayView& rows) {
  return rows.size() == 0 ? 0 : std::min(rows.shape[0], disk::RowCache::kMostRows);
}

}  // namespace

OnDisk::OnDisk(std::string_view op, const StoredTable& file, std::int64_t capacity, int cache_fd)
    : stored(file.table),
      rows(op, stored.parts()[0].rows, stored.parts()[0].region->fd(),
           stored.parts()[0].rows.data - stored.parts()[0].region->data(), file.name, capacity,
           cache_fd) {}

Table table_on_disk(std::string_view op, const StoredTable& file, std::int64_t capacity,
                    int cache_fd) {
  const auto& [region, rows] = stored_part(op, file);
  if (!in_range(capacity, most_cached_rows(rows) + 1)) {
    throw std::invalid_argument(message(op, "Expected a cache of 0 to ", most_cached_rows(rows),
                                        " rows for ", file.name, ", got ", capacity, "."));
  }
  // Read-only, since a write would go to the mapping, which gathers do not read.
  return TableInternals::with_disk(Table::borrow(rows, region, false),
                                   std::make_shared<OnDisk>(op, file, capacity, cache_fd));
}

std::vector<Table> keep_on_disk(const std::vector<StoredTable>& tables, std::int64_t budget) {
  constexpr std::string_view kOp = "open";
  if (budget < 0) {
    throw std::invalid_argument(
        message(kOp, "Expected a cache of 0 bytes or more, got ", budget, "."));
  }
  const auto layout_of = [&](const StoredTable& file, std::int64_t rows_each) {
    const ArrayView& rows = stored_part(kOp, file).rows;
    return disk::RowCache::Layout{std::min(rows_each, most_cached_rows(rows)),
                                  disk::DiskRows::row_bytes(rows)};
  };
  const auto bytes_with = [&](std::int64_t rows_each) {
    std::int64_t bytes = 0;
    for (const StoredTable& file : tables) bytes += layout_of(file, rows_each).bytes();
    return bytes;
  };
  const std::int64_t rows_each = first_index(
      disk::RowCache::kMostRows, [&](std::int64_t rows) { return bytes_with(rows + 1) > budget; });
  require_memory(kOp, bytes_with(rows_each), "It is the cache when full. Give a smaller one.");
  std::vector<Table> kept;
  kept.reserve(tables.size());
  for (const StoredTable& file : tables) {
    kept.push_back(table_on_disk(kOp, file, layout_of(file, rows_each).capacity));
  }
  return kept;
}

std::optional<CacheStats> cache_stats(const Table& table) {
  const auto& disk = TableInternals::disk(table);
  return disk == nullptr ? std::nullopt : std::optional(disk->rows.cache().stats());
}

}  // namespace hopstore
