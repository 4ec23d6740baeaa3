// Reads a graph that is sharded across hosts. Each node's question goes to the host that has its
// edges, which runs the same kernel as one process would. All of it is collective.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cpu/hop.h"
#include "kernels/subgraph.h"
#include "sample/types.h"
#include "table/routing.h"

namespace hopstore {

/// The edges that were found for some nodes.
class Answers {
 public:
  /// What a hop picks for its frontier.
  [[nodiscard]] static Answers picks(const Graph& graph, const HopStep& step,
                                     const cpu::Frontier& frontier);

  /// The induced edges of `in.targets`, with sources that are positions in `in.sources`.
  [[nodiscard]] static Answers induced(const Graph& graph, const InduceInput& in);

  /// All edges of the nodes, with their positions in place of their ids.
  [[nodiscard]] static Answers lists(const Graph& graph, std::span<const std::int64_t> nodes);

  [[nodiscard]] std::int64_t num_edges() const { return offsets_.back(); }

  /// [nodes + 1] Where each node's edges start in what `write` gives.
  [[nodiscard]] const std::vector<std::int64_t>& offsets() const { return offsets_; }

  /// In the order of the nodes, whose destinations count from `first`.
  void write(const cpu::HopOutput& out, std::int64_t first) const;

 private:
  struct Topic;

  /// One node's edges within an answer.
  struct Found {
    const std::int64_t* sources;
    const std::int64_t* ids;
  };

  Answers(const Graph& graph, const Topic& topic);

  std::vector<Array> answers_;
  std::vector<Found> found_;
  std::vector<std::int64_t> offsets_;
};

}  // namespace hopstore
