// The steps of the CSC build on a GPU. Ids are checked, and the outputs are dense. If ids change
// after their check the graph is wrong, but nothing outside these arrays is touched.
#pragma once

#include <cstdint>

#include "hopstore/array.h"
#include "memory/gpu_queue.h"

namespace hopstore::gpu {

/// Queues writing `indptr` [nodes + 1] for destinations that never decrease.
void find_offsets(const Queue& queue, const ArrayView& sorted_dst, const ArrayView& indptr);

/// Queues the whole build, by a stable sort. It takes 16 bytes an edge of scratch, or 32 if
/// `indices` or `edge_ids` is int64.
void sort_edges(const Queue& queue, const ArrayView& src, const ArrayView& dst,
                const ArrayView& indptr, const ArrayView& indices, const ArrayView& edge_ids);

/// Queues a copy of a sound graph in which each node's list starts with the node itself. All four
/// arrays are dense and int64.
void add_self_loops(const Queue& queue, const ArrayView& indptr, const ArrayView& indices,
                    const ArrayView& new_indptr, const ArrayView& new_indices);

}  // namespace hopstore::gpu
