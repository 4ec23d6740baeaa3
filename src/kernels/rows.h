// Finds a table's rows. Kernels are templates over one of the two finders.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/portable.h"
#include "hopstore/table_view.h"

namespace hopstore {

/// The fast path: one segment and no row map.
struct FlatRows {
  std::byte* data = nullptr;
  std::int64_t row_stride = 0;

  HOPSTORE_KERNEL std::byte* operator()(std::int64_t row) const {
    return data + (row * row_stride);
  }
};

struct SegmentedRows {
  TableView table;

  HOPSTORE_KERNEL std::byte* operator()(std::int64_t row) const {
    const std::int64_t slot = table.row_map != nullptr ? table.row_map[row] : row;
    // The last segment that starts at or before the slot, which passes over empty ones.
    const Segment* segment = table.segments;
    for (int left = table.num_segments; left > 1;) {
      const int half = left / 2;
      segment += segment[half].first_slot <= slot ? half : 0;
      left -= half;
    }
    return segment->data + ((slot - segment->first_slot) * segment->row_stride);
  }
};

[[nodiscard]] inline bool is_flat(const TableView& table) {
  return table.num_segments <= 1 && table.row_map == nullptr;
}

[[nodiscard]] inline FlatRows flat_rows(const TableView& table) {
  if (table.num_segments == 0) return {};
  return {table.segments->data, table.segments->row_stride};
}

/// Finds rows of either kind. A branch that all threads take alike costs less than twice the code.
class RowFinder {
 public:
  RowFinder() = default;
  explicit RowFinder(FlatRows flat) : flat_(flat) {}

  /// The segment of a flat table is read here, on the host. Those of any other, and its row map,
  /// are read by the kernel.
  explicit RowFinder(const TableView& table) {
    if (is_flat(table)) {
      flat_ = flat_rows(table);
    } else {
      segmented_ = {table};
    }
  }

  /// Null unless the table is flat.
  [[nodiscard]] const FlatRows* flat() const {
    return segmented_.table.num_segments == 0 ? &flat_ : nullptr;
  }

  HOPSTORE_KERNEL Aligned operator()(std::int64_t row) const {
    return {segmented_.table.num_segments == 0 ? flat_(row) : segmented_(row)};
  }

 private:
  FlatRows flat_;
  SegmentedRows segmented_;
};

/// Calls `visit` with the faster finder that suits the table.
template <typename Visit>
void visit_rows(const TableView& table, const Visit& visit) {
  if (is_flat(table)) {
    visit(flat_rows(table));
  } else {
    visit(SegmentedRows{table});
  }
}

}  // namespace hopstore
