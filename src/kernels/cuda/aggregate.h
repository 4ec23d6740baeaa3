#pragma once

#include "kernels/aggregate.h"
#include "kernels/rows.h"
#include "memory/gpu_queue.h"

namespace hopstore::gpu {

/// Queues filling the dense `out`, of `aggregate_dtype`. A row's values are floats of `dtype`, and
/// lie `stride` bytes apart. Without `segments.ids`, each position is its own id.
void aggregate(const Queue& queue, const RowFinder& rows, DType dtype, std::int64_t stride,
               const Segments& segments, const ArrayView& out);

}  // namespace hopstore::gpu
