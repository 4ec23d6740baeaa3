// Shards a graph by its nodes.
#include "table/sharding.h"

#include <algorithm>
#include <stdexcept>

#include "comm/internal.h"
#include "core/message.h"
#include "table/ids.h"

namespace hopstore {
namespace {

using Offsets = std::vector<std::int64_t>;

/// Where the ranks' rows of `indptr` start, and their edges.
struct Cuts {
  Offsets indptr;
  Offsets edges;
};

Cuts cuts_of(std::string_view op, const Communicator& comm, const Graph& graph,
             const ShardOptions& options, const Stream& stream) {
  Cuts cuts{partition_offsets(op, options.partition, graph.num_nodes(), comm.size()), {}};
  const Array edges = graph.indptr().gather(cuts.indptr, std::nullopt, stream);
  cuts.edges.assign(edges.values<std::int64_t>().begin(), edges.values<std::int64_t>().end());
  if (!std::ranges::is_sorted(cuts.edges)) {
    throw std::invalid_argument(message(op, "Expected indptr never to decrease, got ",
                                        describe(cuts.edges), " at ", describe(cuts.indptr), "."));
  }
  ++cuts.indptr.back();
  return cuts;
}

template <typename Make>
Graph map_tables(const Graph& graph, const Cuts& cuts, const Make& make) {
  Table indptr = make(graph.indptr(), cuts.indptr);
  Table indices = make(graph.indices(), cuts.edges);
  std::optional<Table> edge_ids = graph.edge_ids();
  if (edge_ids) edge_ids = make(*edge_ids, cuts.edges);
  return Graph::from_tables(std::move(indptr), std::move(indices), std::move(edge_ids));
}

Graph copy_to_ranks(std::string_view op, const Communicator& comm, const Graph& graph,
                    const ShardOptions& options, const Stream& stream) {
  comm.require_same(op, "graph", graph.edge_ids() ? "one with edge ids" : "one without edge ids");
  const auto copy = [&](const Table& table, const Offsets& offsets) {
    Partition partition;
    for (std::size_t i = 1; i < offsets.size(); ++i)
      partition.push_back(offsets[i] - offsets[i - 1]);
    Table shards = copy_to_ranks(op, comm, table, {options.where, partition}, stream);
    comm.barrier(op);
    return shards;
  };
  return map_tables(graph, cuts_of(op, comm, graph, options, stream), copy);
}

/// Builds on rank 0, and maps the result on every rank.
Graph build_once(std::string_view op, const Communicator& comm, const ArrayView& src,
                 const ArrayView& dst, std::optional<std::int64_t> num_nodes,
                 const Stream& stream) {
  if (count_ids(op, "src", src) != count_ids(op, "dst", dst)) {
    throw std::invalid_argument(message(op, "Expected src and dst of one length, got ",
                                        src.shape[0], " and ", dst.shape[0], "."));
  }
  comm.require_same(op, "num_nodes", num_nodes ? std::to_string(*num_nodes) : "none");
  const Table sources = join_on_ranks(op, comm, src, {}, stream);
  const Table destinations = join_on_ranks(op, comm, dst, {}, stream);
  comm.barrier(op);
  std::optional<Table> indptr;
  std::optional<Table> indices;
  std::optional<Table> edge_ids;
  if (comm.rank() == 0) {
    const Graph graph = Graph::from_edges(sources.whole(), destinations.whole(), num_nodes);
    indptr = graph.indptr();
    indices = graph.indices();
    edge_ids = graph.edge_ids();
  }
  for (auto* column : {&indptr, &indices, &edge_ids}) *column = share_column(op, comm, *column);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  return Graph::from_tables(*indptr, *indices, edge_ids);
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
  constexpr std::string_view kOp = "Graph.from_edges";
  return made_together(comm, kOp, [&] {
    const Graph graph = build_once(kOp, comm, src, dst, num_nodes, stream);
    // The copy also moves each rank's part near to it.
    return copy_to_ranks(kOp, comm, graph, options, stream);
  });
}

}  // namespace hopstore
