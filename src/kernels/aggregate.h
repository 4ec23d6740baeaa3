// Reducing segments of a table's rows. Both backends fold a segment's values in their order.
#pragma once

#include <cstdint>

#include "core/portable.h"
#include "hopstore/table.h"

namespace hopstore {

/// Dense arrays that are checked, all on one backend.
struct Segments {
  const std::int64_t* ids = nullptr;
  const std::int64_t* offsets = nullptr;  ///< [count + 1] Positions in `ids` and `weights`.
  const std::byte* weights = nullptr;     ///< Of the result's dtype, if there are any.
  std::int64_t count = 0;
  Reduce reduce = Reduce::kSum;
  /// For the CPU: if the rows are sums already, the offsets of what a mean counts.
  const std::int64_t* counted = nullptr;
};

/// A maximum keeps NaN, as NumPy's does.
template <bool kIsMax, typename Real>
HOPSTORE_KERNEL Real fold(Real sofar, Real value) {
  if constexpr (kIsMax) {
    return value > sofar || value != value ? value : sofar;  // NOLINT(misc-redundant-expression)
  } else {
    return sofar + value;
  }
}

}  // namespace hopstore
