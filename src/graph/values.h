// Reads weights and times that come from the user.
#pragma once

#include <cstdint>
#include <string_view>

#include "hopstore/array.h"
#include "hopstore/stream.h"

namespace hopstore {

/// Whose argument an array is, and what it should have one value for.
struct ValuesOf {
  std::string_view op;
  std::string_view name;
  std::string_view item;  ///< Such as "edge".
  std::int64_t count;
};

/// @throws std::invalid_argument unless the shape is [count].
void require_one_each(const ValuesOf& what, const ArrayView& values);

/// A dense int64 copy on the host.
/// @throws TypeError unless they are integers.
[[nodiscard]] Array checked_times(const ValuesOf& what, const ArrayView& times,
                                  const Stream& stream);

/// A dense copy on the host: float32 if that holds any value of the dtype, and else float64.
/// @throws std::invalid_argument for the first that is negative or not finite.
[[nodiscard]] Array checked_weights(const ValuesOf& what, const ArrayView& weights,
                                    const Stream& stream);

}  // namespace hopstore
