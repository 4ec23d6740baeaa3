#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "disk/file_reader.h"
#include "disk/row_cache.h"
#include "hopstore/array.h"

namespace hopstore::disk {

/// The rows of a file, gathered through a cache. Thread-safe.
class DiskRows {
 public:
  /// `mapped` is the dense rows in a mapping of the file `fd`, where they start at `offset`. It is
  /// never read: addresses in it only say which rows and columns a view has. `cache_fd` is that of
  /// `RowCache`.
  DiskRows(std::string_view op, const ArrayView& mapped, int fd, std::int64_t offset,
           std::string name, std::int64_t capacity, int cache_fd);

  [[nodiscard]] static std::int64_t row_bytes(const ArrayView& rows);

  [[nodiscard]] const std::string& name() const { return file_.name(); }
  [[nodiscard]] const RowCache& cache() const { return cache_; }

  /// `cpu::gather` from `view`, which is a slice of the mapped rows.
  void gather(const ArrayView& view, std::span<const std::int64_t> ids, const ArrayView& out);

 private:
  void fetch(std::span<const Miss> sorted, const RowSink& sink);

  const std::byte* mapped_;
  std::int64_t num_rows_;
  std::int64_t row_bytes_;
  std::int64_t offset_;
  FileReader file_;
  RowCache cache_;
};

}  // namespace hopstore::disk
