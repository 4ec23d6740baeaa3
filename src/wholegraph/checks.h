#pragma once

#include <stdexcept>
#include <string_view>

#include "core/message.h"
#include "hopstore/error.h"

namespace hopstore::wholegraph {

inline void require_vector(std::string_view op, std::string_view name, const Shape& shape) {
  if (shape.size() != 1) {
    throw std::invalid_argument(
        message(op, "Expected ", name, " to be 1-D, got shape ", describe(shape), "."));
  }
}

/// WholeGraph's code for a wrong dtype differs from call to call, hence `Error`.
template <typename Error = TypeError>
void require_dtype(std::string_view op, std::string_view name, DType dtype, DType one,
                   DType other) {
  if (dtype == one || dtype == other) return;
  const std::string either = one == other ? "" : " or " + std::string(name_of(other));
  throw Error(message(op, "Expected ", name, " to be ", one, either, ", got ", dtype, "."));
}

template <typename Error = TypeError>
void require_ids(std::string_view op, std::string_view name, const ArrayView& ids) {
  require_vector(op, name, ids.shape);
  require_dtype<Error>(op, name, ids.dtype, DType::kInt32, DType::kInt64);
}

/// Positions and offsets are int32 in WholeGraph's interface.
inline void require_int32(std::string_view op, std::string_view what, std::int64_t count) {
  if (count >= std::int64_t{1} << 31) {
    throw std::invalid_argument(
        message(op, "Expected fewer than 2^31 ", what, ", got ", count, "."));
  }
}

}  // namespace hopstore::wholegraph
