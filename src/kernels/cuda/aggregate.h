#pragma once

#include "kernels/aggregate.h"
#include "kernels/rows.h"
#include "memory/gpu_queue.h"

namespace hopstore::gpu {

[[nodiscard]] inline bool can_aggregate(DType dtype) {
  return is_float(dtype) || dtype == DType::kInt8 || dtype == DType::kUInt8;
}

/// Queues filling the dense `out`, of `aggregate_dtype`. A row's values are of such a `dtype`, and
/// lie `stride` bytes apart. Without `segments.ids`, each position is its own id.
void aggregate(const Queue& queue, const RowFinder& rows, DType dtype, std::int64_t stride,
               const Segments& segments, const ArrayView& out);

}  // namespace hopstore::gpu
