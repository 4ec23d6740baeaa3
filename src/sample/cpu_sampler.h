#pragma once

#include <cstdint>
#include <vector>

#include "kernels/cpu/hop.h"
#include "sample/types.h"

namespace hopstore {

/// A hop allocates its arrays before it touches one, so each might fit and all of them not.
/// @throws OutOfMemory if those of so many edges do not.
void require_room_for_hop(std::int64_t edges);

/// A batch that grows on the CPU, as the hop driver directs.
class CpuSampler {
 public:
  CpuSampler(std::vector<NodeTypeInput> node_types, std::size_t num_edge_types);

  /// Makes the batch disjoint, before anything else.
  void plant_trees();

  /// Expands the frontier of the type's destinations.
  void expand(const HopStep& step);

  /// Makes the nodes that were found since the last call the frontiers.
  void advance();

  /// `labels` are those of `Trees`.
  [[nodiscard]] TypedSample finish(const std::int64_t* labels) &&;

 private:
  /// Collects the edges of one type. Their number is only known at the last hop, which as a rule
  /// holds most of them, so that hop writes into the result and the earlier ones are copied there.
  class Edges {
   public:
    /// Room for the edges of a hop. With `last` it lies in the result.
    cpu::HopOutput add_hop(std::int64_t count, bool last);
    SampledEdges finish() &&;

   private:
    cpu::HopOutput allocate_result(std::int64_t last_count);

    std::vector<Array> early_;  // Each is [3, count].
    std::int64_t total_ = 0;
    SampledEdges result_;
  };

  /// The nodes of one type, and which of them the current hop expands.
  struct Nodes {
    cpu::Relabeller found;
    std::int64_t frontier_begin = 0;
    std::int64_t frontier_end = 0;
    std::vector<std::int64_t> per_hop = {};
  };

  std::vector<Nodes> nodes_;
  std::vector<Edges> edges_;
};

}  // namespace hopstore
