// Launches the pick and fetch of one hop over one edge type on a GPU.
#pragma once

#include <cstdint>

#include "hopstore/array.h"
#include "hopstore/graph.h"
#include "kernels/cuda/views.h"
#include "kernels/pick.h"
#include "kernels/wholegraph_pick.h"
#include "memory/gpu_queue.h"

namespace hopstore::gpu {

/// The nodes at the positions [begin, end) of a batch. A negative one has no edges.
struct Frontier {
  const std::int64_t* nodes = nullptr;
  Count begin;
  Count end;
  std::int64_t bound = 0;  ///< On their number.
};

/// One of the faults that kernels have found in a graph. It lies on the GPU, zeroed.
struct Damage {
  enum Kind : std::uint8_t { kNone, kIndptr, kIndices, kEdgeIds };

  unsigned long long kind;
  std::int64_t limit;
  std::int64_t where;
  std::int64_t value;
  std::int64_t next_value;

  /// For a copy on the host. Throws what the CPU would.
  void require_none() const;
};

template <typename Picker>
class Hop {
 public:
  /// Queues counting the edges that the picker takes. The views of `graph` are for a `RowFinder`.
  Hop(const Queue& queue, const GraphView& graph, const Picker& picker, const Frontier& frontier,
      Damage* damage);

  /// [1] Their number, on the GPU.
  [[nodiscard]] ArrayView num_edges() const;

  /// [bound + 1] The first edge of each request.
  [[nodiscard]] const Array& offsets() const { return offsets_; }

  /// Queues the pick and fetch. `edges` [3, at least their number] gets their sources (global, and
  /// -1 where damaged), destinations (positions) and ids. `*count` gets their number. If the
  /// graph's `indices` have no segments, it only picks, and the sources mean nothing.
  void run(const ArrayView& edges, std::int64_t* count) const;

 private:
  const Queue& queue_;
  GraphView graph_;
  Picker picker_;
  Frontier frontier_;
  Damage* damage_;
  Array ranges_;  // [bound] EdgeRange
  Array offsets_;
};

extern template class Hop<UniformPicker>;
extern template class Hop<WholeGraphPicker>;

/// Queues copying the first `count` columns of a hop's `edges` to `ends` [2, m] and `ids` [m], from
/// column `at` on.
void append_edges(const Queue& queue, const ArrayView& edges, std::int64_t count,
                  const ArrayView& ends, const ArrayView& ids, std::int64_t at);

}  // namespace hopstore::gpu
