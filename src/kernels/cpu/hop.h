// Launches one hop over one edge type on the CPU.
//
// The frontier is cut into blocks. Any thread picks and fetches a block, while the calling thread
// relabels finished blocks in order, which is what makes the result the same on any thread count.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "hopstore/array.h"
#include "hopstore/graph.h"
#include "kernels/cpu/relabel.h"
#include "kernels/holes.h"
#include "kernels/pick.h"
#include "kernels/weighted_pick.h"
#include "kernels/wholegraph_pick.h"

namespace hopstore::cpu {

/// Where a hop writes its edges.
struct HopOutput {
  std::int64_t* src;
  std::int64_t* dst;
  std::int64_t* edge_ids;
};

/// The nodes that a hop expands, which must be in its graph.
struct Frontier {
  std::span<const std::int64_t> nodes;
  std::int64_t first = 0;                    ///< The position of the first in the batch.
  const std::int64_t* trees = nullptr;       ///< In a disjoint batch, the tree of each.
  const std::int64_t* tree_times = nullptr;  ///< If given, each tree's limit on `graph.times`.
  /// If these are only some of a frontier's nodes, the position of each in it.
  const std::int64_t* keys = nullptr;
};

template <typename Picker>
class Hop {
 public:
  /// Finds out how many edges the picker takes.
  Hop(const GraphView& graph, const Picker& picker, const Frontier& frontier);

  [[nodiscard]] std::int64_t num_edges() const { return offsets_.back(); }

  /// Picks, fetches and relabels `num_edges()` edges. `sources` learns the new nodes, and
  /// `targets`, which may be the same, holds the frontier.
  void run(const HopOutput& out, Relabeller& sources, const Relabeller& targets) const;

  /// Picks and fetches, and does not relabel. `counts` [frontier] gets how many edges each node
  /// has.
  void find(std::int64_t* counts, const HopOutput& out) const;

  /// Only picks, so of the graph's `indices` it needs just their number. `offsets` [frontier + 1]
  /// gets where each request's edges start, and each edge its destination and position.
  void pick(std::int64_t* offsets, std::int64_t* dst, std::int64_t* positions) const;

 private:
  using Request = typename Picker::Request;

  [[nodiscard]] Request* requests() const { return reinterpret_cast<Request*>(requests_.data); }

  /// Returns the block's part of `out`.
  HopOutput pick_block(std::int64_t block, const HopOutput& out) const;

  GraphView graph_;
  Picker picker_;
  std::int64_t first_;
  const std::int64_t* keys_;
  std::int64_t size_;
  std::int64_t block_size_;
  Array requests_;
  std::vector<std::int64_t> offsets_;  // [blocks + 1] The first edge of each block.
};

extern template class Hop<UniformPicker>;
extern template class Hop<SkippingPicker>;
extern template class Hop<WeightedPicker>;
extern template class Hop<WholeGraphPicker>;

}  // namespace hopstore::cpu
