// `append_unique` is a sample's relabelling.
#include <algorithm>
#include <unordered_map>

#include "core/device.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/wholegraph.h"
#include "kernels/cpu/relabel.h"
#include "kernels/cuda/ids.h"
#include "kernels/cuda/relabel.h"
#include "table/transfer.h"
#include "wholegraph/checks.h"

namespace hopstore::wholegraph {
namespace {

// Each takes the dense int64 `ids`, which are the targets and then the neighbours. It turns the
// neighbours into positions, and returns the nodes.

/// The kernels take no negative or huge id. Those are rare enough for the standard library.
Array relabel_any(std::string_view op, const Array& ids, std::int64_t targets) {
  const Array nodes = copy_to(op, ids, Device::cpu(), {});
  const auto values = ids.values<std::int64_t>();
  std::unordered_map<std::int64_t, std::int64_t> positions;
  std::int64_t size = 0;
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const auto [entry, is_new] = positions.try_emplace(values[i], size);
    if (is_new || i < targets) gpu::first(nodes)[size++] = values[i];
    values[i] = entry->second;
  }
  return {nodes.rows(0, size), nodes.owner};
}

Array relabel_on_cpu(std::string_view op, const Array& ids, std::int64_t targets) {
  const auto values = ids.values<std::int64_t>();
  const auto [low, high] = std::ranges::minmax(values);
  if (low < 0 || high >= kTooMany) return relabel_any(op, ids, targets);
  cpu::Relabeller nodes(copy_to(op, ids.rows(0, targets), Device::cpu(), {}), high + 1);
  nodes.start(values.subspan(targets));
  nodes.advance(ids.size() - targets);
  nodes.finish();
  return nodes.result();
}

Array relabel_on_gpu(gpu::Queue& queue, const Array& ids, std::int64_t targets) {
  const gpu::IdSummary summary = gpu::summarize_ids(queue, ids, kTooMany);
  if (!summary.in_range) {
    const Array host = queue.download(ids);
    Array nodes = relabel_any(queue.op(), host, targets);
    queue.copy(host, ids);
    return nodes;
  }
  const Array size = queue.scratch({1});
  const gpu::NodeList nodes =
      gpu::relabel(queue, {ids, {targets}}, summary.count, gpu::first(ids) + targets,
                   {ids.size() - targets}, gpu::first(size));
  return {nodes.ids.rows(0, *gpu::first(queue.download(size, true))), nodes.ids.owner};
}

}  // namespace

Unique append_unique(std::string_view op, const ArrayView& targets, const ArrayView& neighbors,
                     const Stream& stream) {
  require_ids(op, "the target nodes", targets);
  require_ids(op, "the neighbour nodes", neighbors);
  require_dtype<std::logic_error>(op, "the neighbour nodes, like the targets,", neighbors.dtype,
                                  targets.dtype, targets.dtype);
  const std::int64_t known = targets.size();
  const std::int64_t total = known + neighbors.size();
  require_int32(op, "nodes", total);
  const Device device = device_of_call(op, {targets.device, neighbors.device});
  std::optional<gpu::Queue> queue;
  if (device.is_gpu()) queue.emplace(op, device, stream);
  const Array ids =
      queue ? queue->scratch({total}) : hopstore::allocate(op, {total}, DType::kInt64);
  transfer(op, targets, ids.rows(0, known), stream);
  transfer(op, neighbors, ids.rows(known, total), stream);
  Array nodes = ids;
  if (total > known)
    nodes = queue ? relabel_on_gpu(*queue, ids, known) : relabel_on_cpu(op, ids, known);
  return {copy_to(op, nodes, device, stream, targets.dtype),
          copy_to(op, ids.rows(known, total), device, stream, DType::kInt32)};
}

}  // namespace hopstore::wholegraph
