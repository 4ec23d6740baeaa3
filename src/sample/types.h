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
};

/// The trees of a disjoint batch: one for each seed, numbered through the node types in order.
struct Trees {
  const std::int64_t* times = nullptr;   ///< If given, each one's limit.
  const std::int64_t* labels = nullptr;  ///< If given, what `batch` calls each.
};

/// A hop over one edge type.
struct HopStep {
  std::size_t index = 0;  ///< Of the edge type.
  const EdgeTypeInput& type;
  std::variant<UniformPicker, SkippingPicker, WeightedPicker> picker;
  const std::int64_t* tree_times = nullptr;  ///< Only if the type has times.
  bool is_last_hop = false;
};

}  // namespace hopstore
