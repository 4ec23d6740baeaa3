// A graph that is sharded across hosts. Its tables are, with each node's edges beside the node, and
// keep the whole graph's node ids and edge positions.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/values.h"
#include "hopstore/comm.h"
#include "hopstore/graph.h"
#include "table/spread.h"

namespace hopstore {

[[nodiscard]] bool spans_hosts(const Graph& graph);

/// What collective calls call a graph across hosts: the numbers of all its tables. Variants that
/// share some, as from `with_weights`, thereby differ.
[[nodiscard]] std::string name_across_hosts(const Graph& graph);

/// @throws Unsupported unless a graph across hosts may lie at `where`.
void require_host_memory(std::string_view op, const Communicator& comm, Placement where);

/// For `Graph::from_tables`, if any table is across hosts.
/// @throws std::invalid_argument unless they are cut like those of one sharded graph.
void require_cut_alike(std::string_view op, const GraphTables& tables);

/// Collective. Checks an `indptr` whose rows all ranks have written, and makes it a graph's whose
/// edges are cut at `edge_offsets`.
[[nodiscard]] Table sealed_indptr(std::string_view op, const Table& indptr,
                                  std::vector<std::int64_t> edge_offsets);

/// One run's part of the graph, as kernels see it. Only the ids and positions of that run's nodes
/// and edges may be read.
class RunView {
 public:
  /// The run is on this host. It borrows from `graph`.
  RunView(const Graph& graph, std::size_t run);
  RunView(const RunView&) = delete;
  RunView& operator=(const RunView&) = delete;
  ~RunView() = default;

  GraphView view;
  std::int64_t first_node;
  std::int64_t end_node;
  std::int64_t first_edge;
  std::int64_t end_edge;

 private:
  std::array<Segment, 7> segments_;  // One for each table.
};

/// This rank's nodes and their edges as a graph of its own, in which both count from 0. It shares
/// `indices`, and has no other table of edges.
[[nodiscard]] Graph own_piece(std::string_view op, const Graph& graph);

/// Collective. The graph with more nodes, which have no edges and are the last rank's, and more
/// sources. It must have no weights, and shares its edges.
[[nodiscard]] Graph enlarged_across_hosts(std::string_view op, const Graph& graph,
                                          std::int64_t num_sources, std::int64_t num_nodes);

/// Borrows `values` for the two below, or fails them on all ranks.
[[nodiscard]] Table as_table(const Graph& graph, const ValuesOf& what, const ArrayView& values);

// Collective. `with_weights` and `with_times`, with values that are across hosts too, or else the
// same on all ranks.

[[nodiscard]] Graph weighted_across_hosts(std::string_view op, std::string_view name,
                                          const Graph& graph, const Table& weights,
                                          const Stream& stream);

[[nodiscard]] Graph timed_across_hosts(std::string_view op, std::string_view name,
                                       const Graph& graph, const Table& times, bool of_sources,
                                       const Stream& stream);

/// Collective, inside `Communicator::together`. `join_edges` across hosts.
[[nodiscard]] Graph build_across_hosts(std::string_view op, const Communicator& comm,
                                       const EdgeList& edges,
                                       const std::optional<std::vector<std::int64_t>>& partition,
                                       const Stream& stream);

}  // namespace hopstore
