#include "graph/values.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "core/message.h"
#include "core/parallel.h"
#include "hopstore/error.h"
#include "table/internal.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

/// A graph's are too large and too rare for the buffer pool to keep.
Array dense_copy(std::string_view op, const ArrayView& values, DType dtype, const Stream& stream) {
  constexpr std::int64_t kLarge = 1 << 22;
  if (values.size() < kLarge) return copy_to(op, values, Device::cpu(), stream, dtype);
  Array copy = shared_table(op, values.shape, dtype).whole();
  transfer(op, values, copy, stream);
  return copy;
}

template <typename Real>
void require_usable_weights(const ValuesOf& what, std::span<const Real> weights) {
  parallel_blocks(std::ssize(weights), 1 << 18, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      if (weights[i] >= 0 && std::isfinite(weights[i])) continue;
      throw std::invalid_argument(message(what.op, "Expected ", what.name,
                                          " to be finite and not negative, got ", weights[i],
                                          " for ", what.item, " ", i, "."));
    }
  });
}

}  // namespace

void require_one_each(const ValuesOf& what, const ArrayView& values) {
  if (values.shape == Shape{what.count}) return;
  throw std::invalid_argument(message(what.op, "Expected ", what.name, " to have one value per ",
                                      what.item, " (", what.count, "), got shape ",
                                      describe(values.shape), "."));
}

Array checked_times(const ValuesOf& what, const ArrayView& times, const Stream& stream) {
  if (!is_integer(times.dtype) && times.size() > 0) {
    throw TypeError(message(what.op, "Expected ", what.name, " to hold integer times, got ",
                            times.dtype, ". Scale them to a unit in which they are whole."));
  }
  require_one_each(what, times);
  Array copy = dense_copy(what.op, times, DType::kInt64, stream);
  if (times.dtype != DType::kUInt64) return copy;
  const auto values = copy.values<const std::int64_t>();
  const auto wrapped = std::ranges::find_if(values, [](std::int64_t time) { return time < 0; });
  if (wrapped == values.end()) return copy;
  throw std::invalid_argument(message(what.op, "Expected ", what.name, " to fit int64, got ",
                                      static_cast<std::uint64_t>(*wrapped), " for ", what.item, " ",
                                      wrapped - values.begin(), "."));
}

Array checked_weights(const ValuesOf& what, const ArrayView& weights, const Stream& stream) {
  require_one_each(what, weights);
  const bool narrow = weights.dtype == DType::kFloat32 || size_of(weights.dtype) < 4;
  Array copy = dense_copy(what.op, weights, narrow ? DType::kFloat32 : DType::kFloat64, stream);
  narrow ? require_usable_weights(what, copy.values<const float>())
         : require_usable_weights(what, copy.values<const double>());
  return copy;
}

}  // namespace hopstore
