// What the hop driver takes.
#pragma once

#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "hopstore/array.h"
#include "hopstore/graph.h"
#include "hopstore/sampler.h"
#include "kernels/holes.h"
#include "kernels/weighted_pick.h"

namespace hopstore {

struct NodeTypeInput {
  std::int64_t num_nodes = 0;
  Array seeds;  ///< Dense, int64, checked, and the driver's to keep.
};

struct EdgeTypeInput {
  GraphView graph;
  std::size_t src_type = 0;
  std::size_t dst_type = 0;
  std::span<const std::int64_t> fanouts;  ///< One per hop.
  Holes holes = {};
  const Graph* across_hosts = nullptr;  ///< If set, it stands for `graph`. Only the CPU takes it.
};

/// The trees of a disjoint batch: one for each seed, numbered through the node types in order.
struct Trees {
  const std::int64_t* times = nullptr;   ///< If given, each one's limit.
  const std::int64_t* labels = nullptr;  ///< If given, what `batch` calls each.
};

using AnyPicker = std::variant<UniformPicker, SkippingPicker, WeightedPicker>;

/// How a hop picks, on whichever host has the edges.
struct PickRule {
  UniformPicker uniform;
  bool weighted = false;  ///< If the graph has weights.

  [[nodiscard]] AnyPicker picker(const GraphView& graph, Holes holes) const {
    if (weighted && graph.weights.aliases != nullptr && uniform.fanout > 0)
      return WeightedPicker{uniform.fanout, uniform.replace, uniform.stream, graph.weights, holes};
    if (holes.size > 0) return SkippingPicker{uniform, holes};
    return uniform;
  }
};

/// A hop over one edge type.
struct HopStep {
  std::size_t index = 0;  ///< Of the edge type.
  const EdgeTypeInput& type;
  PickRule rule;
  const std::int64_t* tree_times = nullptr;  ///< Only if the type has times.
  bool is_last_hop = false;
  std::size_t num_hops = 0;

  [[nodiscard]] AnyPicker picker() const { return rule.picker(type.graph, type.holes); }
};

}  // namespace hopstore
