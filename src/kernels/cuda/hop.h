// Launches the pick and fetch of one hop over one edge type on a GPU.
#pragma once

#include <cstdint>

#include "hopstore/array.h"
#include "hopstore/graph.h"
#include "kernels/cuda/views.h"
#include "kernels/damage.h"
#include "kernels/graph_reader.h"
#include "kernels/holes.h"
#include "kernels/pick.h"
#include "kernels/weighted_pick.h"
#include "kernels/wholegraph_pick.h"
#include "memory/gpu_queue.h"

namespace hopstore::gpu {

/// How a batch lists a node: in a disjoint one, with the number of its tree above its id.
struct Keys {
  int id_bits = 63;

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t key(std::int64_t tree, std::int64_t id) const {
    return id < 0 ? -1 : (tree << id_bits) | id;
  }
  [[nodiscard]] HOPSTORE_KERNEL std::int64_t tree(std::int64_t key) const {
    return key < 0 ? 0 : key >> id_bits;
  }
  [[nodiscard]] HOPSTORE_KERNEL std::int64_t id(std::int64_t key) const {
    return key < 0 ? -1 : key - (tree(key) << id_bits);
  }
};

/// The nodes at the positions [begin, end) of a batch. A negative one has no edges.
struct Frontier {
  const std::int64_t* nodes = nullptr;
  Count begin;
  Count end;
  std::int64_t bound = 0;  ///< On their number.
  Keys keys = {};
  const std::int64_t* tree_times = nullptr;  ///< If given, each tree's limit on `graph.times`.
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

  /// Queues the pick and fetch. `edges` [3, at least their number] gets their sources (keys, and
  /// -1 where damaged), destinations (positions) and ids. `*count` gets their number. If the
  /// graph's `indices` have no segments, it only picks, and the sources mean nothing.
  void run(const ArrayView& edges, std::int64_t* count) const;

 private:
  const Queue& queue_;
  GraphReader graph_;
  Picker picker_;
  Frontier frontier_;
  Array requests_;  // [bound] Picker::Request
  Array offsets_;
};

extern template class Hop<UniformPicker>;
extern template class Hop<SkippingPicker>;
extern template class Hop<WeightedPicker>;
extern template class Hop<WholeGraphPicker>;

/// Queues writing the keys of `seeds`, which are the roots of the trees from `first_tree` on.
void plant_trees(const Queue& queue, const ArrayView& seeds, Keys keys, std::int64_t first_tree,
                 const ArrayView& out);

/// Queues splitting the first `ids.size()` keys into `ids` and `trees`. With `labels`, a tree is
/// written as its label.
void split_keys(const Queue& queue, const std::int64_t* listed, Keys keys,
                const std::int64_t* labels, const ArrayView& ids, const ArrayView& trees);

/// Queues copying the first `count` columns of a hop's `edges` to `ends` [2, m] and `ids` [m], from
/// column `at` on.
void append_edges(const Queue& queue, const ArrayView& edges, std::int64_t count,
                  const ArrayView& ends, const ArrayView& ids, std::int64_t at);

}  // namespace hopstore::gpu
