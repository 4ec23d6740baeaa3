#include "loader/batch.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "comm/hosts.h"
#include "core/device.h"
#include "core/message.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/error.h"
#include "hopstore/hosts.h"
#include "sample/internal.h"
#include "table/aggregate.h"
#include "table/internal.h"

namespace hopstore {
namespace {

constexpr std::string_view kLoader = "loader";

void require_reachable(const BatchSpec& spec, std::string_view what, Placement where) {
  if (!where.device.is_gpu() || where.device == spec.device) return;
  throw std::invalid_argument(message(kLoader, "Expected batches for ", name_of(spec.device),
                                      " to come from there or from host memory, got ", what, " on ",
                                      name_of(where), "."));
}

void require_row_each(const BatchSpec& spec, const Table& table, std::string_view kind,
                      std::int64_t count) {
  require_reachable(spec, "a table", table.placement());
  if (table.num_rows() == count) return;
  throw std::invalid_argument(message(kLoader, "Expected a table with one row per ", kind, " (",
                                      count, "), got shape ", describe(table.shape()), "."));
}

std::int64_t num_expanded(const SampledNodes& nodes) {
  return nodes.ids.size() - nodes.per_hop.back();
}

}  // namespace

void check_spec(const BatchSpec& spec) {
  const std::vector<std::int64_t>& num_nodes = spec.sampler.num_nodes();
  const std::vector<EdgeType>& edge_types = spec.sampler.edge_types();
  require_reachable(spec, "a graph", spec.sampler.placement());
  for (const auto& [table, type, is_fused] : spec.node_tables) {
    require_row_each(spec, table, "node",
                     num_nodes[checked_type(kLoader, "node", type, num_nodes.size())]);
    if (!is_fused || SamplerInternals::keeps_hops(spec.sampler)) continue;
    throw std::invalid_argument(
        message(kLoader, "Expected the sampled edges of one or more hops for fused means, got no ",
                "hop, or an induced or bidirectional subgraph."));
  }
  for (const auto& [table, type, is_fused] : spec.edge_tables) {
    if (is_fused) {
      throw std::invalid_argument(
          message(kLoader, "Expected only node tables to be fused, got an edge table."));
    }
    require_row_each(
        spec, table, "edge",
        edge_types[checked_type(kLoader, "edge", type, edge_types.size())].graph.num_edges());
    if (!SamplerInternals::loses_edge_ids(spec.sampler, type)) continue;
    throw std::invalid_argument(message(kLoader, "Expected no table for edge type ", type,
                                        ", which another type mirrors, got one."));
  }
  const bool fits = std::ranges::max(num_nodes) <= std::numeric_limits<std::int32_t>::max();
  if (spec.index_dtype != DType::kInt64 && (spec.index_dtype != DType::kInt32 || !fits)) {
    throw TypeError(message(kLoader, "Expected indices of ", fits ? "int32 or " : "", "int64, got ",
                            spec.index_dtype, "."));
  }
}

std::optional<Communicator> hosts_of(const BatchSpec& spec) {
  std::optional<Communicator> hosts = SamplerInternals::hosts_of(spec.sampler);
  for (const auto* tables : {&spec.node_tables, &spec.edge_tables}) {
    for (const TypedTable& typed : *tables) hosts = hosts ? hosts : hosts_of(typed.table);
  }
  return hosts;
}

bool needs_only_gpu(const BatchSpec& spec) {
  const auto readable = [](const TypedTable& typed) {
    return typed.table.placement().gpu_can_read() && !spans_hosts(typed.table);
  };
  return spec.device.is_gpu() && spec.sampler.placement().gpu_can_read() &&
         std::ranges::all_of(spec.node_tables, readable) &&
         std::ranges::all_of(spec.edge_tables, readable);
}

DraftBatch::DraftBatch(const BatchSpec& batch_spec) : spec(batch_spec) {
  const std::vector<EdgeType>& edge_types = spec.sampler.edge_types();
  for (const auto& [table, type, is_fused] : spec.node_tables) {
    all_rows.push_back({&table, is_fused ? Rows::Kind::kExpanded : Rows::Kind::kNodes, type});
    for (std::size_t edges = 0; is_fused && edges < edge_types.size(); ++edges) {
      if (edge_types[edges].src_type == type)
        all_rows.push_back({&table, Rows::Kind::kMeans, edges});
    }
  }
  for (const TypedTable& typed : spec.edge_tables)
    all_rows.push_back({&typed.table, Rows::Kind::kEdges, typed.type});
}

std::unique_ptr<DraftBatch> DraftBatch::make(const BatchSpec& spec, const Seeds& seeds,
                                             std::uint64_t seed, void* stream) {
  return spec.device.is_gpu() ? draft_for_gpu(spec, seeds, seed, stream)
                              : draft_for_cpu(spec, seeds, seed);
}

std::int64_t DraftBatch::nbytes() const {
  std::int64_t bytes = 0;
  for_each_array(batch.sample,
                 [&](const Array& array, bool /*is_edge_ids*/) { bytes += array.nbytes(); });
  for (const Rows& rows : all_rows) bytes += rows.values.nbytes();
  return bytes;
}

bool DraftBatch::is_stale() const {
  return std::ranges::any_of(all_rows, [](const Rows& rows) {
    return spans_hosts(*rows.table) && rows.version != rows.table->version();
  });
}

bool DraftBatch::Rows::must_read_again() const {
  return version != table->version() && !spans_hosts(*table);
}

Array DraftBatch::ids_of(const Rows& rows) const {
  if (rows.kind == Rows::Kind::kEdges) return batch.sample.edges[rows.type].ids;
  if (rows.kind == Rows::Kind::kMeans) return batch.sample.edges[rows.type].ends;
  const SampledNodes& nodes = batch.sample.nodes[rows.type];
  if (rows.kind == Rows::Kind::kNodes) return nodes.ids;
  return {nodes.ids.rows(0, num_expanded(nodes)), nodes.ids.owner};
}

const Array& DraftBatch::sources_of(const Rows& rows) const {
  static const Array none;
  if (rows.kind != Rows::Kind::kMeans) return none;
  return batch.sample.nodes[spec.sampler.edge_types()[rows.type].src_type].ids;
}

Shape DraftBatch::shape_of(const Rows& rows) const {
  if (rows.kind != Rows::Kind::kMeans) return shape_of_rows(*rows.table, ids_of(rows).size());
  const std::size_t targets = spec.sampler.edge_types()[rows.type].dst_type;
  return shape_of_rows(*rows.table, num_expanded(batch.sample.nodes[targets]));
}

DType DraftBatch::dtype_of(const Rows& rows) {
  const DType stored = rows.table->dtype();
  return rows.kind == Rows::Kind::kMeans ? aggregate_dtype(stored) : stored;
}

void DraftBatch::read_on_host(const Rows& rows, const Array& ids, const Array& sources,
                              const Stream& stream) {
  const auto listed = ids.values<const std::int64_t>();
  if (rows.kind != Rows::Kind::kMeans) return gather_checked(*rows.table, listed, rows.values);
  const std::int64_t edges = ids.shape[1];
  const std::int64_t count = rows.values.shape[0];
  const Array global = allocate(kOp, {edges}, DType::kInt64);
  gather_checked(Table::borrow(sources), listed.first(edges), global);
  // The edges are ordered by destination, so the last of each writes the end of its segment.
  const Array starts = allocate(kOp, {count + 1}, DType::kInt64);
  const auto offsets = starts.values<std::int64_t>();
  std::ranges::fill(offsets, 0);
  for (std::int64_t i = 0; i < edges; ++i) offsets[listed[edges + i] + 1] = i + 1;
  for (std::int64_t i = 0; i < count; ++i) offsets[i + 1] = std::max(offsets[i + 1], offsets[i]);
  aggregate_checked(kOp, *rows.table,
                    {gpu::first(global), offsets.data(), nullptr, count, Reduce::kMean},
                    rows.values, stream);
}

void DraftBatch::hand_over(const Rows& rows, Array values) {
  if (rows.kind == Rows::Kind::kMeans) return batch.means.push_back(std::move(values));
  (rows.kind == Rows::Kind::kEdges ? batch.edge_rows : batch.node_rows)
      .push_back(std::move(values));
}

Batch make_batch(const BatchSpec& spec, const Seeds& seeds, std::uint64_t seed,
                 const Stream& stream) {
  if (const auto hosts = hosts_of(spec); hosts && !is_across_hosts()) {
    return made_across_hosts(*hosts, kLoader, [&](const Communicator& /*comm*/) {
      return make_batch(spec, seeds, seed, stream);
    });
  }
  check_spec(spec);
  if (device_of_call(kLoader, {spec.device, seeds.nodes.device}) != spec.device) {
    throw std::invalid_argument(message(kLoader,
                                        "Expected the seeds of a batch for the cpu on the host, ",
                                        "got them on ", name_of(seeds.nodes.device), "."));
  }
  return DraftBatch::make(spec, seeds, seed, stream.handle)->finish(stream);
}

}  // namespace hopstore
