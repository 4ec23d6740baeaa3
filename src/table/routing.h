#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "core/portable.h"
#include "hopstore/array.h"

namespace hopstore {

/// The last of the ranges that starts at or before `id`, which passes over empty ones. `bounds` has
/// the start of each, and the end.
HOPSTORE_KERNEL std::size_t range_of(std::span<const std::int64_t> bounds, std::int64_t id) {
  std::size_t range = 0;
  for (std::size_t left = bounds.size() - 1; left > 1;) {
    const std::size_t half = left / 2;
    range += bounds[range + half] <= id ? half : 0;
    left -= half;
  }
  return range;
}

/// Sorts ids by the range that holds them, stably, so that each range's can be sent to its owner.
class Routing {
 public:
  /// The ids are within the bounds, or negative, and those are left out.
  Routing(std::string_view op, std::span<const std::int64_t> ids,
          std::span<const std::int64_t> bounds);

  /// Where a range's ids start in the sorted order. That of the range after the last is the end.
  [[nodiscard]] std::int64_t start(std::size_t range) const { return starts_[range]; }
  [[nodiscard]] std::int64_t count(std::size_t range) const {
    return starts_[range + 1] - starts_[range];
  }
  [[nodiscard]] std::int64_t size() const { return starts_.back(); }

  /// [size] The ids in the sorted order.
  [[nodiscard]] const Array& sorted() const { return sorted_; }

  /// Where each id went, or -1.
  [[nodiscard]] std::span<const std::int64_t> places() const {
    return places_.values<const std::int64_t>();
  }

  /// A range's part of an array with `size()` rows.
  [[nodiscard]] Array part(const Array& rows, std::size_t range) const {
    return {rows.rows(starts_[range], starts_[range + 1]), rows.owner};
  }

  /// All of those.
  [[nodiscard]] std::vector<Array> parts(const Array& rows) const;

  /// [size] `value(i)` for each id, in the sorted order.
  template <typename Value>
  [[nodiscard]] Array arranged(const Value& value) const {
    Array values = room();
    const auto out = values.values<std::int64_t>();
    const auto all = places();
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (all[i] >= 0) out[all[i]] = value(static_cast<std::int64_t>(i));
    }
    return values;
  }

 private:
  [[nodiscard]] Array room() const;

  std::string_view op_;
  std::vector<std::int64_t> starts_;
  Array places_;
  Array sorted_;
};

}  // namespace hopstore
