#pragma once

#include <functional>

#include "hopstore/array.h"
#include "hopstore/device.h"

namespace hopstore {

/// Returns a dense array on a GPU, aligned to its elements, that may be used at once on the stream
/// that it belongs with. It is called only on the thread that calls the library.
using Allocator = std::function<Array(const Shape& shape, DType dtype, Device device)>;

/// The caller's side of a call that may use a GPU. A call on host memory alone ignores it.
///
/// Inputs on a GPU must be ready in the stream's order and aligned to their elements. Results on a
/// GPU are ready in that order, and results on the host when the call returns.
struct Stream {
  void* handle = nullptr;  ///< A `cudaStream_t` of the call's GPU. Null is the default stream.

  /// Makes the results on a GPU. Without it each is an allocation of its own, which is safe on any
  /// stream but slow, since freeing it waits for the whole GPU.
  Allocator allocate = nullptr;

  /// If positive, the most thread blocks that a kernel of the library's own may take.
  int max_blocks = 0;
};

/// A dense copy of `array` on `device`, complete when the call returns.
[[nodiscard]] Array copy_to(const ArrayView& array, Device device, const Stream& stream = {});

}  // namespace hopstore
