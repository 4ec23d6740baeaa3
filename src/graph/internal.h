#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "hopstore/graph.h"
#include "kernels/rows.h"

namespace hopstore {

/// The view of a graph whose tables' views are `view_of(table)`.
template <typename ViewOf>
GraphView view_by(const Graph& graph, const ViewOf& view_of) {
  const GraphTables& tables = graph.tables();
  const auto data_of = [&](const std::optional<Table>& table) -> const void* {
    return table ? flat_rows(view_of(*table)).data : nullptr;
  };
  return {
      .indptr = view_of(tables.indptr),
      .indices = view_of(tables.indices),
      .edge_ids = tables.edge_ids ? view_of(*tables.edge_ids) : TableView{},
      .wide_indices = tables.indices.dtype() == DType::kInt64,
      .wide_edge_ids = tables.edge_ids && tables.edge_ids->dtype() == DType::kInt64,
      .num_sources = graph.num_sources(),
      .times = static_cast<const std::int64_t*>(data_of(tables.times)),
      .weights = {data_of(tables.weights),
                  tables.weights && tables.weights->dtype() == DType::kFloat64,
                  static_cast<const std::uint64_t*>(data_of(tables.aliases)),
                  static_cast<const std::uint32_t*>(data_of(tables.positives))},
  };
}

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
/// @throws std::invalid_argument unless all arrays are 1-D and of that length, and the counts
/// sound.
std::int64_t count_edges(std::string_view op, const EdgeList& edges);

/// `graph` itself if the CPU can read it, and else a copy on the host without times and weights.
[[nodiscard]] Graph edges_on_host(const Graph& graph, const Stream& stream);

/// @throws std::invalid_argument if it has some, since times would put them out of order.
void require_no_weights(std::string_view op, const Graph& graph);

// `Graph::with_weights` and the like, with errors that call the values `name`.

[[nodiscard]] Graph with_weights(std::string_view op, std::string_view name, const Graph& graph,
                                 const ArrayView& weights, const Stream& stream);

[[nodiscard]] Graph with_times(std::string_view op, std::string_view name, const Graph& graph,
                               const ArrayView& times, bool of_sources, const Stream& stream);

}  // namespace hopstore
