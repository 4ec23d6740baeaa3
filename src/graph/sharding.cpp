// Shards a graph by its nodes.
#include "table/sharding.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "comm/internal.h"
#include "core/message.h"
#include "graph/internal.h"
#include "graph/spread.h"

namespace hopstore {
namespace {

using Offsets = std::vector<std::int64_t>;

/// Where the ranks' nodes start, and their edges.
struct Cuts {
  Offsets nodes;
  Offsets edges;
};

Cuts cuts_of(std::string_view op, const Communicator& comm, const Graph& graph,
             const ShardOptions& options, const Stream& stream) {
  Cuts cuts{partition_offsets(op, options.partition, graph.num_nodes(), comm.size()), {}};
  const Array edges = graph.indptr().gather(cuts.nodes, std::nullopt, stream);
  cuts.edges.assign(edges.values<std::int64_t>().begin(), edges.values<std::int64_t>().end());
  if (!std::ranges::is_sorted(cuts.edges)) {
    throw std::invalid_argument(message(op, "Expected indptr never to decrease, got ",
                                        describe(cuts.edges), " at ", describe(cuts.nodes), "."));
  }
  return cuts;
}

Graph copy_to_ranks(std::string_view op, const Communicator& comm, const Graph& graph,
                    const ShardOptions& options, const Stream& stream) {
  require_host_memory(op, comm, options.where);
  GraphTables tables = graph.tables();
  std::string kind = "one from " + std::to_string(graph.num_sources()) + " sources";
  for_each_optional_table(tables, [&](const std::optional<Table>& table, std::string_view name) {
    if (table) kind.append(", with ").append(name);
  });
  comm.require_same(op, "graph", kind);
  const auto copy = [&](const Table& table, const Offsets& offsets) {
    Partition partition;
    for (std::size_t i = 1; i < offsets.size(); ++i)
      partition.push_back(offsets[i] - offsets[i - 1]);
    Table shards = copy_to_ranks(op, comm, table, {options.where, partition}, stream);
    comm.barrier(op);
    return shards;
  };
  const Cuts cuts = cuts_of(op, comm, graph, options, stream);
  Offsets with_end = cuts.nodes;
  ++with_end.back();
  tables.indptr = copy(tables.indptr, with_end);
  if (comm.num_hosts() > 1) tables.indptr = sealed_indptr(op, tables.indptr, cuts.edges);
  tables.indices = copy(tables.indices, cuts.edges);
  for_each_optional_table(tables, [&](std::optional<Table>& table, std::string_view /*name*/) {
    if (table) table = copy(*table, &table == &tables.positives ? cuts.nodes : cuts.edges);
  });
  return Graph::from_tables(std::move(tables));
}

void require_alike(std::string_view op, const Communicator& comm, const EdgeList& edges) {
  count_edges(op, edges);
  const auto text = [](std::optional<std::int64_t> count) {
    return count ? std::to_string(*count) : "none";
  };
  comm.require_same(op, "num_nodes", text(edges.num_nodes));
  comm.require_same(op, "num_sources", text(edges.num_sources));
  comm.require_same(op, "weight", edges.weights ? "an array" : "none");
  comm.require_same(op, "time", edges.times ? "an array" : "none");
}

/// Builds on rank 0, and maps the result on every rank.
Graph build_once(std::string_view op, const Communicator& comm, EdgeList edges,
                 const Stream& stream) {
  std::vector<Table> joined;
  const auto join = [&](std::string_view name, ArrayView& array) {
    array = joined.emplace_back(join_on_ranks(op, comm, array, {}, stream, name)).whole();
  };
  join("src", edges.src);
  join("dst", edges.dst);
  if (edges.weights) join("weight", *edges.weights);
  if (edges.times) join("time", *edges.times);
  comm.barrier(op);

  // The other ranks' tables stand in until they are replaced.
  const bool builds = comm.rank() == 0;
  GraphTables tables =
      builds ? Graph::from_edges(edges).tables() : GraphTables{joined[0], joined[0]};
  tables.num_sources = edges.num_sources;
  for (Table* table : {&tables.indptr, &tables.indices}) {
    *table = share_column(op, comm, builds ? std::optional(*table) : std::nullopt).value_or(*table);
  }
  for_each_optional_table(tables, [&](std::optional<Table>& table, std::string_view /*name*/) {
    table = share_column(op, comm, table);
  });
  return Graph::from_tables(std::move(tables));
}

}  // namespace

Graph shard(const Communicator& comm, const Graph& graph, const ShardOptions& options,
            const Stream& stream) {
  constexpr std::string_view kOp = "Graph.shard";
  return made_together(comm, kOp, [&] { return copy_to_ranks(kOp, comm, graph, options, stream); });
}

Graph join_edges(const Communicator& comm, const ArrayView& src, const ArrayView& dst,
                 std::optional<std::int64_t> num_nodes, const ShardOptions& options,
                 const Stream& stream) {
  return join_edges(comm, EdgeList{src, dst, num_nodes}, options, stream);
}

Graph join_edges(const Communicator& comm, const EdgeList& edges, const ShardOptions& options,
                 const Stream& stream) {
  constexpr std::string_view kOp = "Graph.from_edges";
  return made_together(comm, kOp, [&] {
    require_alike(kOp, comm, edges);
    require_host_memory(kOp, comm, options.where);
    if (comm.num_hosts() > 1)
      return build_across_hosts(kOp, comm, edges, options.partition, stream);
    const Graph graph = build_once(kOp, comm, edges, stream);
    // The copy also moves each rank's part near to it.
    return copy_to_ranks(kOp, comm, graph, options, stream);
  });
}

}  // namespace hopstore
