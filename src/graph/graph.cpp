#include "hopstore/graph.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <vector>

#include "core/device.h"
#include "core/message.h"
#include "core/parallel.h"
#include "graph/build.h"
#include "graph/host_graph.h"
#include "graph/internal.h"
#include "graph/spread.h"
#include "graph/values.h"
#include "hopstore/error.h"
#include "kernels/cpu/move_rows.h"
#include "kernels/rows.h"
#include "table/internal.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

constexpr std::int64_t kTask = 1 << 18;

/// One more than the largest id, or 0 if there is none.
std::int64_t id_count(const IdReader& ids) {
  std::vector<std::int64_t> counts(ceil_div(ids.size(), kTask) + 1);
  parallel_blocks(ids.size(), kTask, [&](std::int64_t begin, std::int64_t end) {
    std::int64_t largest = 0;
    ids.for_each_block(begin, end, kMaxNodes, [&](std::int64_t, std::span<std::int64_t> block) {
      largest = std::max(largest, std::ranges::max(block));
    });
    counts[begin / kTask] = largest + 1;
  });
  return std::ranges::max(counts);
}

void require_column(std::string_view op, std::string_view name, const Table& table, DType dtype,
                    std::optional<DType> narrow = std::nullopt) {
  if (table.shape().size() != 1) {
    throw std::invalid_argument(
        message(op, "Expected ", name, " to be 1-D, got shape ", describe(table.shape()), "."));
  }
  if (table.dtype() != dtype && table.dtype() != narrow) {
    throw TypeError(message(op, "Expected ", name, " to be ", narrow ? name_of(*narrow) : "",
                            narrow ? " or " : "", dtype, ", got ", table.dtype(), "."));
  }
}

/// For the tables that kernels read through a plain pointer.
void require_array(std::string_view op, std::string_view name, const std::optional<Table>& table,
                   DType dtype, std::optional<DType> narrow = std::nullopt) {
  if (!table) return;
  require_column(op, name, *table, dtype, narrow);
  if (spans_hosts(*table)) return;
  if (!table->is_flat() || !table->whole().is_dense()) {
    throw std::invalid_argument(
        message(op, "Expected ", name, " to be one dense array, got one with parts or gaps."));
  }
  require_aligned(op, table->whole());
}

void require_count(std::string_view op, std::string_view name, std::optional<std::int64_t> count) {
  if (!count || in_range(*count, kMaxNodes + 1)) return;
  throw std::invalid_argument(message(op, "Expected ", name, " in [0, 2^56], got ", *count, "."));
}

void require_ends(std::string_view op, const Table& indptr, std::int64_t num_edges) {
  if (indptr.num_rows() == 0) {
    throw std::invalid_argument(
        message(op, "Expected indptr to have one entry more than there are nodes, got none."));
  }
  const Array ends = indptr.gather(std::array<std::int64_t, 2>{0, indptr.num_rows() - 1});
  const std::int64_t first = ends.values<std::int64_t>()[0];
  const std::int64_t last = ends.values<std::int64_t>()[1];
  if (first != 0 || last != num_edges) {
    throw std::invalid_argument(message(op, "Expected indptr to run from 0 to the length of ",
                                        "indices (", num_edges, "), got ", first, " to ", last,
                                        "."));
  }
}

void require_never_decreasing(std::string_view op, const Table& indptr) {
  visit_rows(indptr.view(), [&](auto offsets) {
    parallel_blocks(indptr.num_rows() - 1, kTask, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t node = begin; node < end; ++node) {
        const auto before = load<std::int64_t>(offsets(node));
        const auto after = load<std::int64_t>(offsets(node + 1));
        if (after >= before) continue;
        throw std::invalid_argument(message(op, "Expected indptr never to decrease, got ", after,
                                            " after ", before, " at position ", node + 1, "."));
      }
    });
  });
}

void require_rising_times(std::string_view op, const HostGraph& graph, const std::int64_t* times) {
  graph.for_each_run([&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t node = begin; node < end; ++node) {
      const auto [first, degree] = graph.edges_of(node);
      const std::int64_t* stray = std::is_sorted_until(times + first, times + first + degree);
      if (stray == times + first + degree) continue;
      throw std::invalid_argument(message(op, "Expected times never to fall within a node, got ",
                                          *stray, " after ", stray[-1], " at position ",
                                          stray - times, "."));
    }
  });
}

GraphTables sort_edges(std::string_view op, const EdgeList& edges, const Stream& stream) {
  if (edges.dst.device.is_gpu()) {
    gpu::Queue queue(op, edges.dst.device, stream);
    return build_csc(queue, edges);
  }
  const IdReader sources(op, "src", edges.src);
  const IdReader destinations(op, "dst", edges.dst);
  const std::int64_t nodes =
      edges.num_nodes ? *edges.num_nodes
                      : std::max(edges.num_sources ? 0 : id_count(sources), id_count(destinations));
  const std::int64_t num_sources = edges.num_sources.value_or(nodes);
  return build_csc(sources, destinations, nodes,
                   {id_dtype(num_sources), id_dtype(sources.size()), num_sources});
}

}  // namespace

std::int64_t count_edges(std::string_view op, const EdgeList& edges) {
  require_count(op, "num_nodes", edges.num_nodes);
  require_count(op, "num_sources", edges.num_sources);
  const std::int64_t count = count_ids(op, "src", edges.src);
  if (count != count_ids(op, "dst", edges.dst)) {
    throw std::invalid_argument(message(op, "Expected src and dst of one length, got ", count,
                                        " and ", edges.dst.shape[0], "."));
  }
  if (edges.weights) require_one_each({op, "weight", "edge", count}, *edges.weights);
  if (edges.times) require_one_each({op, "time", "edge", count}, *edges.times);
  return count;
}

Graph Graph::from_edges(const ArrayView& src, const ArrayView& dst,
                        std::optional<std::int64_t> num_nodes, const Stream& stream) {
  return from_edges(EdgeList{src, dst, num_nodes}, stream);
}

Graph Graph::from_edges(const EdgeList& edges, const Stream& stream) {
  constexpr std::string_view kOp = "Graph.from_edges";
  count_edges(kOp, edges);
  if (edges.src.device != edges.dst.device) {
    throw std::invalid_argument(message(kOp, "Expected src and dst on one device, got ",
                                        name_of(edges.src.device), " and ",
                                        name_of(edges.dst.device), "."));
  }
  Graph graph(sort_edges(kOp, edges, stream));
  if (edges.times) graph = hopstore::with_times(kOp, "time", graph, *edges.times, false, stream);
  if (edges.weights) graph = hopstore::with_weights(kOp, "weight", graph, *edges.weights, stream);
  return graph;
}

Graph Graph::from_csc(const ArrayView& indptr, const ArrayView& indices, const Stream& stream) {
  constexpr std::string_view kOp = "Graph.from_csc";
  if (device_of_call(kOp, {indptr.device, indices.device}).is_gpu()) {
    return from_csc(on_host(kOp, indptr, stream), on_host(kOp, indices, stream))
        .to({indices.device}, stream);
  }
  const std::int64_t nodes = IdReader(kOp, "indptr", indptr).size() - 1;
  const IdReader sources(kOp, "indices", indices);
  const Table offsets = shared_table(kOp, {nodes + 1}, DType::kInt64);
  cpu::copy(indptr, offsets.whole());
  require_never_decreasing(kOp, offsets);
  require_ends(kOp, offsets, sources.size());
  return Graph({offsets, store_ids(kOp, sources, nodes, id_dtype(nodes))});
}

Graph Graph::from_tables(Table indptr, Table indices, std::optional<Table> edge_ids) {
  return from_tables({std::move(indptr), std::move(indices), std::move(edge_ids)});
}

Graph Graph::from_tables(GraphTables tables) {
  constexpr std::string_view kOp = "Graph.from_tables";
  require_column(kOp, "indptr", tables.indptr, DType::kInt64);
  require_column(kOp, "indices", tables.indices, DType::kInt64, DType::kUInt32);
  if (tables.edge_ids)
    require_column(kOp, "edge_ids", *tables.edge_ids, DType::kInt64, DType::kUInt32);
  require_array(kOp, "times", tables.times, DType::kInt64);
  require_array(kOp, "weights", tables.weights, DType::kFloat64, DType::kFloat32);
  require_array(kOp, "aliases", tables.aliases, DType::kUInt64);
  require_array(kOp, "positives", tables.positives, DType::kUInt32);
  require_count(kOp, "num_sources", tables.num_sources);
  if (tables.weights.has_value() != tables.aliases.has_value() ||
      (tables.positives && !tables.weights)) {
    throw std::invalid_argument(message(
        kOp,
        "Expected weights with the tables that with_weights derives from them, got only some."));
  }
  bool is_spread = spans_hosts(tables.indptr);
  const auto require_placed = [&](const Table& table) {
    is_spread |= spans_hosts(table);
    if (table.placement() == tables.indptr.placement()) return;
    throw std::invalid_argument(message(kOp, "Expected tables of one placement, got ",
                                        name_of(tables.indptr.placement()), " and ",
                                        name_of(table.placement()), "."));
  };
  require_placed(tables.indices);
  for_each_optional_table(tables, [&](const std::optional<Table>& table, std::string_view name) {
    if (!table) return;
    const bool of_nodes = &table == &tables.positives;
    const std::int64_t rows = of_nodes ? tables.indptr.num_rows() - 1 : tables.indices.num_rows();
    if (table->num_rows() != rows) {
      throw std::invalid_argument(message(kOp, "Expected ", name, " to have one entry per ",
                                          of_nodes ? "node (" : "edge (", rows, "), got ",
                                          table->num_rows(), "."));
    }
    require_placed(*table);
  });
  is_spread ? require_cut_alike(kOp, tables)
            : require_ends(kOp, tables.indptr, tables.indices.num_rows());
  return Graph(std::move(tables));
}

Graph Graph::to(Placement where, const Stream& stream) const {
  GraphTables moved = tables_;
  moved.indptr = indptr().to(where, stream);
  moved.indices = indices().to(where, stream);
  for_each_optional_table(moved, [&](std::optional<Table>& table, std::string_view /*name*/) {
    if (table) table = table->to(where, stream);
  });
  return Graph(std::move(moved));
}

Graph edges_on_host(const Graph& graph, const Stream& stream) {
  if (!graph.placement().device.is_gpu()) return graph;
  const auto copy = [&](const Table& table) { return table.to(Placement::host(), stream); };
  const std::optional<Table>& edge_ids = graph.edge_ids();
  return Graph::from_tables({copy(graph.indptr()), copy(graph.indices()),
                             edge_ids ? std::optional(copy(*edge_ids)) : std::nullopt,
                             graph.num_sources()});
}

GraphView Graph::view() const {
  return view_by(*this, [](const Table& table) { return table.view(); });
}

GraphView gpu_view(std::string_view op, const Graph& graph) {
  return view_by(graph, [&](const Table& table) { return TableInternals::gpu_view(op, table); });
}

void Graph::validate() const {
  constexpr std::string_view kOp = "Graph.validate";
  if (spans_hosts(*this)) return own_piece(kOp, *this).validate();
  if (placement().device.is_gpu()) return to(Placement::host()).validate();
  require_never_decreasing(kOp, indptr());
  require_ends(kOp, indptr(), num_edges());
  if (tables_.times) require_rising_times(kOp, HostGraph(*this), view().times);
  for (const Table::Part& part : indices().parts()) {
    const IdReader sources(kOp, "indices", part.rows);
    parallel_blocks(sources.size(), kTask, [&](std::int64_t begin, std::int64_t end) {
      sources.for_each_block(begin, end, num_sources(),
                             [](std::int64_t, std::span<std::int64_t>) {});
    });
  }
  if (!tables_.edge_ids) return;
  RepeatCheck repeats(kOp, "edge_ids", num_edges());
  for (const Table::Part& part : tables_.edge_ids->parts()) {
    const IdReader ids(kOp, "edge_ids", part.rows);
    ids.for_each_block(0, ids.size(), num_edges(),
                       [&](std::int64_t, std::span<std::int64_t> block) { repeats.add(block); });
  }
}

}  // namespace hopstore
