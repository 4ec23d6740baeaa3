// Makes graphs across hosts. Each rank works on its own piece as on any graph, and the results are
// joined.
#include <algorithm>
#include <numeric>
#include <string>

#include "comm/hosts.h"
#include "comm/internal.h"
#include "graph/build.h"
#include "graph/internal.h"
#include "graph/spread.h"
#include "graph/values.h"
#include "table/internal.h"
#include "table/remote_access.h"
#include "table/routing.h"
#include "table/sharding.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

/// Too large and too rare for the buffer pool to keep.
Array new_column(std::string_view op, std::int64_t count, DType dtype = DType::kInt64) {
  return shared_table(op, {count}, dtype).whole();
}

Array converted(std::string_view op, const ArrayView& values, DType dtype) {
  Array copy = new_column(op, values.shape[0], dtype);
  transfer(op, values, copy, {});
  return copy;
}

Array counting_from(std::string_view op, std::int64_t first, std::int64_t count) {
  Array numbers = new_column(op, count);
  const auto values = numbers.values<std::int64_t>();
  std::iota(values.begin(), values.end(), first);
  return numbers;
}

Table joined(std::string_view op, const Communicator& comm, const ArrayView& rows) {
  return join_on_ranks(op, comm, rows, {}, {});
}

bool on_any_rank(std::string_view op, const Communicator& comm, bool holds) {
  return std::ranges::max(gather_values(comm, op, static_cast<char>(holds))) != 0;
}

std::vector<std::int64_t> offsets_of(std::string_view op, const Communicator& comm,
                                     std::int64_t count) {
  std::vector<std::int64_t> offsets{0};
  for (const std::int64_t own : gather_values(comm, op, count)) {
    require_sent_within(op, static_cast<int>(offsets.size()) - 1, {&own, 1}, 0,
                        kTooMany - offsets.back());
    offsets.push_back(offsets.back() + own);
  }
  return offsets;
}

/// The whole graph's `indptr`, from that of each rank's piece, with `extra` nodes at its end.
Table joined_indptr(std::string_view op, const Communicator& comm, const Graph& piece,
                    std::int64_t extra = 0) {
  std::vector<std::int64_t> edge_offsets = offsets_of(op, comm, piece.num_edges());
  const std::int64_t nodes = piece.num_nodes();
  const Array own = new_column(op, nodes + (comm.rank() + 1 == comm.size() ? extra + 1 : 0));
  const auto local = piece.indptr().whole().values<const std::int64_t>();
  for (std::int64_t node = 0; std::int64_t& offset : own.values<std::int64_t>())
    offset = edge_offsets[comm.rank()] + local[std::min(node++, nodes)];
  return sealed_indptr(op, joined(op, comm, own), std::move(edge_offsets));
}

void require_same_graph(std::string_view op, const Communicator& comm, const Graph& graph) {
  comm.require_same(op, "graph", name_across_hosts(graph));
}

/// The ids of this rank's edges.
Array own_edge_ids(std::string_view op, const Graph& graph) {
  if (const std::optional<Table>& ids = graph.edge_ids()) return ids->local();
  const Owners& owners = graph.indices().owners();
  return counting_from(op, owners.begin(), owners.end() - owners.begin());
}

Array values_at(std::string_view op, const Table& values, const ArrayView& ids,
                const Stream& stream) {
  Array own = new_column(op, ids.shape[0], values.dtype());
  const auto copy = [&](std::int64_t begin, std::int64_t end) {
    values.gather_into(ids.rows(begin, end), own.rows(begin, end), stream);
  };
  const auto& spread = TableInternals::spread(values);
  if (spread == nullptr) copy(0, ids.shape[0]);
  if (spread != nullptr) in_equal_steps(op, spread->comm, ids.shape[0], 1 << 22, copy);
  return own;
}

/// Errors in a piece count its edges.
std::string in_piece(std::string_view name, const Graph& graph) {
  return std::string(name) + " (in stored order, from position " +
         std::to_string(graph.indices().owners().begin()) + " on)";
}

void require_one_each(const ValuesOf& what, const Table& values) {
  require_one_each(what, ArrayView(nullptr, values.dtype(), values.shape()));
}

/// Sends each of `values`, which are in the routing's order, to its range's rank.
Array traded(std::string_view op, const Communicator& comm, const Routing& routing,
             const Array& values) {
  std::vector<Array> arrived = HostsInternals::trade(comm, op, routing.parts(values));
  std::int64_t count = 0;
  for (int rank = 0; rank < comm.size(); ++rank) {
    arrived[rank] = values_from(op, rank, arrived[rank], DType::kInt64);
    count += arrived[rank].size();
  }
  Array all = new_column(op, count);
  auto next = all.values<std::int64_t>().begin();
  for (const Array& part : arrived) next = std::ranges::copy(part.values<std::int64_t>(), next).out;
  return all;
}

}  // namespace

Graph own_piece(std::string_view op, const Graph& graph) {
  const Owners& nodes = graph.indptr().owners();
  const Owners& edges = graph.indices().owners();
  const std::int64_t count = std::min(nodes.end(), graph.num_nodes()) - nodes.begin();
  const Table indptr = shared_table(op, {count + 1}, DType::kInt64);
  const auto offsets = indptr.whole().values<std::int64_t>();
  std::ranges::transform(graph.indptr().local().values<const std::int64_t>().first(count),
                         offsets.begin(), [&](std::int64_t at) { return at - edges.begin(); });
  offsets[count] = edges.end() - edges.begin();
  const Array indices = graph.indices().local();
  return Graph::from_tables(
      {indptr, Table::borrow(indices, indices.owner, false), std::nullopt, graph.num_sources()});
}

Graph enlarged_across_hosts(std::string_view op, const Graph& graph, std::int64_t num_sources,
                            std::int64_t num_nodes) {
  const Communicator& comm = TableInternals::spread(graph.indptr())->comm;
  return made_across_hosts(comm, op, [&](const Communicator& /*used*/) {
    require_same_graph(op, comm, graph);
    comm.require_same(op, "sizes", describe({num_sources, num_nodes}));
    GraphTables tables = graph.tables();
    tables.num_sources = num_sources;
    if (num_nodes > graph.num_nodes())
      tables.indptr = joined_indptr(op, comm, own_piece(op, graph), num_nodes - graph.num_nodes());
    return Graph::from_tables(std::move(tables));
  });
}

Table as_table(const Graph& graph, const ValuesOf& what, const ArrayView& values) {
  if (values.ndim() == 0) {  // No table has that shape. The other ranks wait in their step.
    across_hosts(TableInternals::spread(graph.indptr())->comm, what.op,
                 [&](const Communicator& /*used*/) { require_one_each(what, values); });
  }
  return Table::borrow(values);
}

Graph weighted_across_hosts(std::string_view op, std::string_view name, const Graph& graph,
                            const Table& weights, const Stream& stream) {
  const Communicator& comm = TableInternals::spread(graph.indptr())->comm;
  return made_across_hosts(comm, op, [&](const Communicator& /*used*/) {
    require_same_graph(op, comm, graph);
    require_one_each({op, name, "edge", graph.num_edges()}, weights);
    const Graph piece =
        with_weights(op, in_piece(name, graph), own_piece(op, graph),
                     values_at(op, weights, own_edge_ids(op, graph), stream), stream);
    const GraphTables& own = piece.tables();
    GraphTables tables = graph.tables();
    tables.weights = joined(op, comm, own.weights.value().whole());
    tables.aliases = joined(op, comm, own.aliases.value().whole());
    tables.positives.reset();
    if (on_any_rank(op, comm, own.positives.has_value())) {
      // Where no weight is 0, any count that reaches the degree will do.
      const Array counts = own.positives ? own.positives->whole()
                                         : new_column(op, piece.num_nodes(), DType::kUInt32);
      if (!own.positives) std::ranges::fill(counts.values<std::uint32_t>(), UINT32_MAX);
      tables.positives = joined(op, comm, counts);
    }
    return Graph::from_tables(std::move(tables));
  });
}

Graph timed_across_hosts(std::string_view op, std::string_view name, const Graph& graph,
                         const Table& times, bool of_sources, const Stream& stream) {
  const Communicator& comm = TableInternals::spread(graph.indptr())->comm;
  return made_across_hosts(comm, op, [&](const Communicator& /*used*/) {
    require_same_graph(op, comm, graph);
    require_no_weights(op, graph);
    require_one_each(of_sources ? ValuesOf{op, name, "node", graph.num_sources()}
                                : ValuesOf{op, name, "edge", graph.num_edges()},
                     times);
    const Array ids = own_edge_ids(op, graph);
    const Graph piece = with_times(
        op, in_piece(name, graph), own_piece(op, graph),
        values_at(op, times, of_sources ? graph.indices().local() : ids, stream), false, stream);
    GraphTables tables = graph.tables();
    const std::optional<Table>& order = piece.edge_ids();
    if (on_any_rank(op, comm, order.has_value())) {
      const Array moved = order ? values_at(op, Table::borrow(ids), order->whole(), {}) : ids;
      tables.indices = joined(op, comm, piece.indices().whole());
      tables.edge_ids = joined(op, comm, converted(op, moved, id_dtype(graph.num_edges())));
    }
    tables.times = joined(op, comm, piece.tables().times.value().whole());
    return Graph::from_tables(std::move(tables));
  });
}

Graph build_across_hosts(std::string_view op, const Communicator& comm, const EdgeList& edges,
                         const std::optional<std::vector<std::int64_t>>& partition,
                         const Stream& stream) {
  const auto checked = [&](std::string_view name, const ArrayView& ids,
                           std::optional<std::int64_t> count) {
    return IdReader(op, name, on_host(op, ids, stream)).read_all(count.value_or(kMaxNodes));
  };
  const Array src =
      checked("src", edges.src, edges.num_sources ? edges.num_sources : edges.num_nodes);
  const Array dst = checked("dst", edges.dst, edges.num_nodes);
  const auto sources = src.values<const std::int64_t>();
  const auto targets = dst.values<const std::int64_t>();
  std::int64_t seen = targets.empty() ? 0 : std::ranges::max(targets) + 1;
  if (!edges.num_sources && !sources.empty()) seen = std::max(seen, std::ranges::max(sources) + 1);
  const std::int64_t nodes =
      edges.num_nodes.value_or(std::ranges::max(gather_values(comm, op, seen)));
  const std::int64_t num_sources = edges.num_sources.value_or(nodes);
  const std::vector<std::int64_t> owners = partition_offsets(op, partition, nodes, comm.size());
  const std::vector<std::int64_t> firsts = offsets_of(op, comm, src.size());

  // They arrive in the order of their ids, which each node's edges then keep.
  const Routing routing(op, targets, owners);
  const Array own_dst = traded(op, comm, routing, routing.sorted());
  const Array own_src =
      traded(op, comm, routing, routing.arranged([&](std::int64_t i) { return sources[i]; }));
  Array ids = traded(op, comm, routing,
                     routing.arranged([&](std::int64_t i) { return firsts[comm.rank()] + i; }));
  for (std::int64_t& node : own_dst.values<std::int64_t>()) node -= owners[comm.rank()];
  const Graph piece = Graph::from_edges(
      EdgeList{own_src, own_dst, owners[comm.rank() + 1] - owners[comm.rank()], num_sources});
  count_edges(op, {own_src, ids});
  if (const std::optional<Table>& order = piece.edge_ids())
    ids = values_at(op, Table::borrow(ids), order->whole(), {});

  GraphTables tables{joined_indptr(op, comm, piece), joined(op, comm, piece.indices().whole())};
  tables.num_sources = num_sources;
  std::int64_t position = tables.indices.owners().begin();
  const auto is_in_place = [&](std::int64_t id) { return id == position++; };
  if (on_any_rank(op, comm, !std::ranges::all_of(ids.values<std::int64_t>(), is_in_place)))
    tables.edge_ids = joined(op, comm, converted(op, ids, id_dtype(firsts.back())));
  comm.barrier(op);

  Graph graph = Graph::from_tables(std::move(tables));
  const auto by_id = [&](std::string_view name, const ArrayView& values) {
    Table table = join_on_ranks(op, comm, values, {}, stream, name);
    comm.barrier(op);
    return table;
  };
  if (edges.times)
    graph = timed_across_hosts(op, "time", graph, by_id("time", *edges.times), false, stream);
  if (edges.weights)
    graph = weighted_across_hosts(op, "weight", graph, by_id("weight", *edges.weights), stream);
  return graph;
}

}  // namespace hopstore
