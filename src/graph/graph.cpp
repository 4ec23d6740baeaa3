#include "hopstore/graph.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <vector>

#include "core/device.h"
#include "core/message.h"
#include "core/parallel.h"
#include "graph/build.h"
#include "graph/internal.h"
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

void require_column(std::string_view op, std::string_view name, const Table& table,
                    bool may_be_narrow) {
  if (table.shape().size() != 1) {
    throw std::invalid_argument(
        message(op, "Expected ", name, " to be 1-D, got shape ", describe(table.shape()), "."));
  }
  if (table.dtype() != DType::kInt64 && !(may_be_narrow && table.dtype() == DType::kUInt32)) {
    throw TypeError(message(op, "Expected ", name, " to be ", may_be_narrow ? "uint32 or " : "",
                            "int64, got ", table.dtype(), "."));
  }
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

template <typename ViewOf>
GraphView view_by(const Graph& graph, const ViewOf& view_of) {
  const std::optional<Table>& edge_ids = graph.edge_ids();
  return {
      .indptr = view_of(graph.indptr()),
      .indices = view_of(graph.indices()),
      .edge_ids = edge_ids ? view_of(*edge_ids) : TableView{},
      .wide_indices = graph.indices().dtype() == DType::kInt64,
      .wide_edge_ids = edge_ids && edge_ids->dtype() == DType::kInt64,
      .num_sources = graph.num_nodes(),
  };
}

}  // namespace

Graph::Graph(Table indptr, Table indices, std::optional<Table> edge_ids)
    : indptr_(std::move(indptr)), indices_(std::move(indices)), edge_ids_(std::move(edge_ids)) {}

Graph Graph::from_edges(const ArrayView& src, const ArrayView& dst,
                        std::optional<std::int64_t> num_nodes, const Stream& stream) {
  constexpr std::string_view kOp = "Graph.from_edges";
  const std::int64_t edges = count_ids(kOp, "src", src);
  if (edges != count_ids(kOp, "dst", dst)) {
    throw std::invalid_argument(message(kOp, "Expected src and dst of one length, got ", edges,
                                        " and ", dst.shape[0], "."));
  }
  if (src.device != dst.device) {
    throw std::invalid_argument(message(kOp, "Expected src and dst on one device, got ",
                                        name_of(src.device), " and ", name_of(dst.device), "."));
  }
  if (num_nodes && !in_range(*num_nodes, kMaxNodes + 1)) {
    throw std::invalid_argument(
        message(kOp, "Expected num_nodes in [0, 2^56], got ", *num_nodes, "."));
  }
  if (dst.device.is_gpu()) {
    gpu::Queue queue(kOp, dst.device, stream);
    auto [indptr, indices, edge_ids] = build_csc(queue, src, dst, num_nodes);
    return {std::move(indptr), std::move(indices), std::move(edge_ids)};
  }
  const IdReader sources(kOp, "src", src);
  const IdReader destinations(kOp, "dst", dst);
  const std::int64_t nodes =
      num_nodes ? *num_nodes : std::max(id_count(sources), id_count(destinations));
  auto [indptr, indices, edge_ids] =
      build_csc(sources, destinations, nodes, {id_dtype(nodes), id_dtype(sources.size())});
  return {std::move(indptr), std::move(indices), std::move(edge_ids)};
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
  return {offsets, store_ids(kOp, sources, nodes, id_dtype(nodes)), std::nullopt};
}

Graph Graph::from_tables(Table indptr, Table indices, std::optional<Table> edge_ids) {
  constexpr std::string_view kOp = "Graph.from_tables";
  require_column(kOp, "indptr", indptr, false);
  require_column(kOp, "indices", indices, true);
  if (edge_ids) {
    require_column(kOp, "edge_ids", *edge_ids, true);
    if (edge_ids->num_rows() != indices.num_rows()) {
      throw std::invalid_argument(message(kOp, "Expected edge_ids to have one entry per edge (",
                                          indices.num_rows(), "), got ", edge_ids->num_rows(),
                                          "."));
    }
  }
  for (const Table& table : {indices, edge_ids.value_or(indices)}) {
    if (table.placement() == indptr.placement()) continue;
    throw std::invalid_argument(message(kOp, "Expected tables of one placement, got ",
                                        name_of(indptr.placement()), " and ",
                                        name_of(table.placement()), "."));
  }
  require_ends(kOp, indptr, indices.num_rows());
  return {std::move(indptr), std::move(indices), std::move(edge_ids)};
}

Graph Graph::to(Placement where, const Stream& stream) const {
  return {indptr_.to(where, stream), indices_.to(where, stream),
          edge_ids_ ? std::optional(edge_ids_->to(where, stream)) : std::nullopt};
}

GraphView Graph::view() const {
  return view_by(*this, [](const Table& table) { return table.view(); });
}

GraphView gpu_view(std::string_view op, const Graph& graph) {
  return view_by(graph, [&](const Table& table) { return TableInternals::gpu_view(op, table); });
}

void Graph::validate() const {
  constexpr std::string_view kOp = "Graph.validate";
  if (placement().device.is_gpu()) return to(Placement::host()).validate();
  require_never_decreasing(kOp, indptr_);
  require_ends(kOp, indptr_, num_edges());
  for (const Table::Part& part : indices_.parts()) {
    const IdReader sources(kOp, "indices", part.rows);
    parallel_blocks(sources.size(), kTask, [&](std::int64_t begin, std::int64_t end) {
      sources.for_each_block(begin, end, num_nodes(), [](std::int64_t, std::span<std::int64_t>) {});
    });
  }
  if (!edge_ids_) return;
  RepeatCheck repeats(kOp, "edge_ids", num_edges());
  for (const Table::Part& part : edge_ids_->parts()) {
    const IdReader ids(kOp, "edge_ids", part.rows);
    ids.for_each_block(0, ids.size(), num_edges(),
                       [&](std::int64_t, std::span<std::int64_t> block) { repeats.add(block); });
  }
}

}  // namespace hopstore
