#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "hopstore/graph.h"

namespace hopstore {

/// `Graph::view` for the kernels of a GPU that can read the graph.
[[nodiscard]] GraphView gpu_view(std::string_view op, const Graph& graph);

/// Calls `visit(table, name)` for each table that a graph may lack, as a `std::optional`.
template <typename Tables, typename Visit>
void for_each_optional_table(Tables& tables, const Visit& visit) {
  visit(tables.edge_ids, "edge_ids");
  visit(tables.times, "times");
  visit(tables.weights, "weights");
  visit(tables.aliases, "aliases");
  visit(tables.positives, "positives");
}

/// The number of edges.
/// @throws std::invalid_argument unless all arrays are 1-D and of that length.
std::int64_t count_edges(std::string_view op, const EdgeList& edges);

/// `graph` itself if the CPU can read it, and else a copy on the host without times and weights.
[[nodiscard]] Graph edges_on_host(const Graph& graph, const Stream& stream);

// `Graph::with_weights` and the like, with errors that call the values `name`.

[[nodiscard]] Graph with_weights(std::string_view op, std::string_view name, const Graph& graph,
                                 const ArrayView& weights, const Stream& stream);

[[nodiscard]] Graph with_times(std::string_view op, std::string_view name, const Graph& graph,
                               const ArrayView& times, bool of_sources, const Stream& stream);

}  // namespace hopstore
