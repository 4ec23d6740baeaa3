#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "table/spread.h"

namespace hopstore {

/// One host's copies of some rows of other hosts, in memory that its ranks share. Which rows they
/// are never changes, so it needs no lock.
class RemoteCache {
 public:
  static constexpr std::int64_t kIndexBytesPerRow = 12;

  /// Collective. The `ids` of the host's first rank count, which are sorted and distinct.
  RemoteCache(std::string_view op, const Table& table, std::span<const std::int64_t> ids,
              const Stream& stream);

  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] const Table& rows() const { return rows_; }

  /// Each id's place in `rows()`, or -1.
  [[nodiscard]] Array find(std::string_view op, std::span<const std::int64_t> ids) const;

  /// Whether any host has a copy of this row, which this rank owns.
  [[nodiscard]] bool is_copied(std::int64_t id) const { return copied_[id - first_own_]; }

  /// Collective. Each rank names the copied rows that it has written, and all hosts fetch those.
  void refresh(std::string_view op, const Spread& spread, std::vector<std::int64_t> written,
               const Stream& stream) const;

 private:
  [[nodiscard]] Table on_this_host(std::string_view op, const Table& table, const Shape& shape,
                                   DType dtype, Placement where, const Stream& stream) const;
  void write_index(std::span<const std::int64_t> ids) const;
  void fill(std::string_view op, const Table& table, const Stream& stream);

  std::vector<std::int64_t> shares_;  // [ranks + 1] The rows that each rank fetches.
  std::int64_t size_;
  int shift_ = 0;  // Ids that agree above this many bits are one bucket.
  Table rows_;
  Table ids_;      // Sorted, like the rows.
  Table buckets_;  // Where each starts among them.
  std::int64_t first_own_;
  std::vector<bool> copied_;
};

}  // namespace hopstore
