#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/host_graph.h"

namespace hopstore {

/// The incoming edges of some nodes, to be read whole on the host.
class Lists {
 public:
  /// `nodes` are sorted and distinct. It borrows from a graph on this host, and then has all nodes.
  /// For one across hosts it is collective, and fetches these.
  Lists(const Graph& graph, std::span<const std::int64_t> nodes);

  /// Calls `visit(position, source)` for each of the node's edges, and returns their number.
  template <typename Visit>
  std::int64_t for_each_edge(std::int64_t node, const Visit& visit) const {
    if (here_) {
      const EdgeRange edges = here_->edges_of(node);
      here_->for_each_source(edges, visit);
      return edges.degree;
    }
    const std::int64_t i = std::ranges::lower_bound(nodes_, node) - nodes_.begin();
    for (std::int64_t at = offsets_[i]; at < offsets_[i + 1]; ++at)
      visit(positions_[at], sources_[at]);
    return offsets_[i + 1] - offsets_[i];
  }

 private:
  std::optional<HostGraph> here_;
  std::vector<std::int64_t> nodes_;
  std::vector<std::int64_t> offsets_;
  std::vector<std::int64_t> sources_;
  std::vector<std::int64_t> positions_;
};

}  // namespace hopstore
