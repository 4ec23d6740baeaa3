// What the GPU's kernels take by value.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/portable.h"
#include "hopstore/array.h"
#include "kernels/convert.h"
#include "kernels/rows.h"

namespace hopstore::gpu {

/// A number that an earlier kernel may have written. The host knows only a bound, and sizes arrays
/// and launches by that, so that it need not wait.
struct Count {
  std::int64_t bound = 0;
  const std::int64_t* exact = nullptr;  ///< On the GPU. Null if the bound is the number.

  HOPSTORE_KERNEL std::int64_t operator()() const { return exact != nullptr ? *exact : bound; }
};

/// Reads a 1-D array of any integer dtype and stride as int64.
class IdColumn {
 public:
  explicit IdColumn(const ArrayView& ids) : rows_{ids.data, ids.strides[0]}, dtype_(ids.dtype) {}

  HOPSTORE_KERNEL std::int64_t operator()(std::int64_t i) const {
    const Aligned at{rows_(i)};
    return visit_dtype(dtype_, [at](auto type) -> std::int64_t {
      if constexpr (std::is_integral_v<decltype(type)>) {
        return static_cast<std::int64_t>(load<decltype(type)>(at));
      } else {
        return -1;
      }
    });
  }

 private:
  FlatRows rows_;
  DType dtype_;
};

}  // namespace hopstore::gpu
