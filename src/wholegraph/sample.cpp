// A hop that only picks. The columns are then gathered, so they may hold any value.
#include <array>

#include "comm/hosts.h"
#include "core/device.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/hosts.h"
#include "hopstore/wholegraph.h"
#include "kernels/cuda/hop.h"
#include "table/gpu_ids.h"
#include "table/ids.h"
#include "table/internal.h"
#include "table/transfer.h"
#include "wholegraph/checks.h"
#include "wholegraph/picks.h"

namespace hopstore::wholegraph {
namespace {

void check_arguments(std::string_view op, const Csr& graph, const ArrayView& centers) {
  require_vector(op, "the row pointer", graph.row_ptr.shape());
  require_ids(op, "the columns", {nullptr, graph.columns.dtype(), graph.columns.shape()});
  require_ids(op, "the centre nodes", centers);
  require_int32(op, "centre nodes", centers.size());
  require_dtype<std::logic_error>(op, "the row pointer", graph.row_ptr.dtype(), DType::kInt64,
                                  DType::kInt64);
  if (graph.row_ptr.num_rows() == 0) {
    throw std::invalid_argument(message(op, "Expected a row pointer with an entry, got none."));
  }
  if (!graph.weights) return;
  require_dtype(op, "the weights", graph.weights->dtype(), DType::kFloat32, DType::kFloat64);
  if (graph.weights->shape() != graph.columns.shape()) {
    throw std::invalid_argument(message(op, "Expected one weight per edge (",
                                        graph.columns.num_rows(), "), got shape ",
                                        describe(graph.weights->shape()), "."));
  }
}

GraphView without_columns(const TableView& row_ptr, std::int64_t num_edges) {
  return {.indptr = row_ptr, .indices = {.num_rows = num_edges}, .edge_ids = {}};
}

/// `edges` are on the host.
void require_sound_weights(std::string_view op, const Table& weights, const Array& edges,
                           const Stream& stream) {
  for (const std::int64_t edge : edges.values<const std::int64_t>()) {
    if (edge >= 0) continue;
    const Array weight = weights.gather(std::array{-1 - edge}, DType::kFloat64, stream);
    throw_bad_weight(op, weight.values<double>()[0], -1 - edge);
  }
}

/// `hosts` is the communicator of the step, if any table is across hosts.
Picks pick_on_host(std::string_view op, const Communicator* hosts, const Csr& graph,
                   const ArrayView& centers, const NeighborOptions& options, const Stream& stream) {
  const Array checked =
      IdReader(op, "the centre nodes", centers).read_all(graph.row_ptr.num_rows() - 1);
  const auto nodes = checked.values<const std::int64_t>();
  if (hosts != nullptr) return pick_across_hosts(op, *hosts, graph, nodes, options, stream);
  Picks picks = pick_on_cpu(op, graph.row_ptr, graph.columns.num_rows(),
                            picker_of(op, graph.weights, options), {nodes});
  if (graph.weights) require_sound_weights(op, *graph.weights, picks.edges, {});
  return picks;
}

Picks pick_on_gpu(gpu::Queue& queue, const Csr& graph, const ArrayView& centers,
                  const NeighborOptions& options) {
  const std::string_view op = queue.op();
  if (graph.weights) static_cast<void>(TableInternals::gpu_view(op, *graph.weights));  // Pins them.
  GpuIds nodes(queue, "the centre nodes", centers, graph.row_ptr.num_rows() - 1);
  const Array damage = queue.scratch({sizeof(Damage)}, DType::kUInt8);
  queue.fill(damage, 0);
  const gpu::Hop hop(
      queue, without_columns(TableInternals::gpu_view(op, graph.row_ptr), graph.columns.num_rows()),
      picker_of(op, graph.weights, options),
      {gpu::first(nodes.array()), {0}, {centers.size()}, centers.size()},
      gpu::first<Damage>(damage));
  const std::int64_t count = *gpu::first(queue.download(hop.num_edges(), true));
  nodes.require_valid();
  hopstore::load<Damage>(queue.download(damage, true).data).require_none();
  require_int32(op, "edges in a sample", count);

  const Array all = queue.scratch({3, count});
  if (count > 0) hop.run(all, gpu::first(damage));  // Nothing reads the count that it writes.
  const auto row = [&](std::int64_t i) {
    return Array({gpu::first(all) + (i * count), DType::kInt64, {count}, queue.device()},
                 all.owner);
  };
  Picks picks{hop.offsets(), row(1), row(2)};
  if (graph.weights && !gpu::summarize_ids(queue, picks.edges, kTooMany).in_range) {
    require_sound_weights(op, *graph.weights, queue.download(picks.edges), {queue.stream()});
  }
  return picks;
}

Neighbors neighbors_of(std::string_view op, const Communicator* hosts, const Csr& graph,
                       const ArrayView& centers, const NeighborOptions& options,
                       const Stream& stream) {
  check_arguments(op, graph, centers);
  const Placement rows = graph.row_ptr.placement();
  const Placement weights = graph.weights ? graph.weights->placement() : rows;
  const Device device = device_of_call(
      op, {rows.device, weights.device, graph.columns.placement().device, centers.device});
  const bool on_gpu = rows.device.is_gpu() || weights.device.is_gpu() ||
                      (device.is_gpu() && rows.is_pinned && weights.is_pinned);
  const Stream inside = gpu::with_scratch_outputs(op, stream.handle);
  Picks picks;
  if (on_gpu && hosts == nullptr) {
    const auto readable = [&](const Table& table) {
      return table.placement().gpu_can_read() ? table : table.to({device}, stream);
    };
    Csr tables{readable(graph.row_ptr), graph.columns};
    if (graph.weights) tables.weights = readable(*graph.weights);
    gpu::Queue queue(op, device, inside);
    picks = pick_on_gpu(queue, tables, centers, options);
  } else {
    picks = pick_on_host(op, hosts, graph, on_host(op, centers, inside), options, inside);
  }

  const auto result = [&](const ArrayView& array, DType dtype) {
    return copy_to(op, array, centers.device, stream, dtype);
  };
  Neighbors neighbors;
  const bool in_place = picks.edges.device == centers.device;
  neighbors.columns = graph.columns.gather(picks.edges, std::nullopt, in_place ? stream : inside);
  if (!in_place) neighbors.columns = result(neighbors.columns, neighbors.columns.dtype);
  if (options.with_centers) neighbors.centers = result(picks.centers, DType::kInt32);
  if (options.with_edges) neighbors.edges = result(picks.edges, DType::kInt64);
  neighbors.offsets = result(picks.offsets, DType::kInt32);
  return neighbors;
}

}  // namespace

WholeGraphPicker picker_of(std::string_view op, const std::optional<Table>& weights,
                           const NeighborOptions& options) {
  WholeGraphPicker picker{options.max_count, options.seed, {}};
  if (!weights) return picker;
  const Array values = weights->whole();
  require_aligned(op, values);
  picker.weights = {values.data, values.strides[0]};
  picker.wide_weights = values.dtype == DType::kFloat64;
  return picker;
}

Picks pick_on_cpu(std::string_view op, const Table& row_ptr, std::int64_t num_edges,
                  const WholeGraphPicker& picker, const cpu::Frontier& frontier) {
  const cpu::Hop hop(without_columns(row_ptr.view(), num_edges), picker, frontier);
  require_int32(op, "edges in a sample", hop.num_edges());
  const auto column = [&](std::int64_t size) {
    return hopstore::allocate(op, {size}, DType::kInt64);
  };
  Picks picks{column(std::ssize(frontier.nodes) + 1), column(hop.num_edges()),
              column(hop.num_edges())};
  hop.pick(gpu::first(picks.offsets), gpu::first(picks.centers), gpu::first(picks.edges));
  return picks;
}

void throw_bad_weight(std::string_view op, double weight, std::int64_t edge) {
  throw std::domain_error(
      message(op, "Expected weights of 0 or more, got ", weight, " at edge ", edge, "."));
}

Neighbors sample(std::string_view op, const Csr& graph, const ArrayView& centers,
                 const NeighborOptions& options, const Stream& stream) {
  const std::array tables{&graph.row_ptr, &graph.columns,
                          graph.weights ? &*graph.weights : &graph.columns};
  for (const Table* spread : tables) {
    const std::optional<Communicator> hosts = hosts_of(*spread);
    if (!hosts) continue;
    return made_across_hosts(*hosts, op, [&](const Communicator& comm) {
      for (const Table* table : tables) finish_work(op, *table, stream);
      return neighbors_of(op, &comm, graph, centers, options, stream);
    });
  }
  return neighbors_of(op, nullptr, graph, centers, options, stream);
}

}  // namespace hopstore::wholegraph
