#include "sample/gpu_sampler.h"

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "kernels/cuda/move_rows.h"

namespace hopstore {
namespace {

constexpr std::int64_t kDamageWords = sizeof(Damage) / sizeof(std::int64_t);

// Idle threads and scratch for this many edges cost about as much as a few waits.
constexpr std::int64_t kLargestGuess = 1 << 22;

}  // namespace

GpuSampler::GpuSampler(gpu::Queue& queue, std::vector<NodeTypeInput> node_types,
                       std::size_t num_edge_types, std::size_t num_hops)
    : queue_(queue),
      report_(
          queue.scratch({kDamageWords + static_cast<std::int64_t>(2 * num_edge_types * num_hops)})),
      used_(kDamageWords),
      edges_(num_edge_types) {
  queue.fill(report_, 0);
  for (NodeTypeInput& type : node_types) {
    const gpu::Count size{type.seeds.size()};
    nodes_.push_back({type.num_nodes, {std::move(type.seeds), size}});
  }
}

void GpuSampler::plant_trees() {
  std::int64_t num_trees = 0;
  std::int64_t most_nodes = 0;
  for (const Nodes& type : nodes_) {
    num_trees += type.found.size.bound;
    most_nodes = std::max(most_nodes, type.num_keys);
  }
  is_disjoint_ = true;
  keys_.id_bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(most_nodes)));
  if (num_trees > (std::int64_t{1} << 62) >> keys_.id_bits) {
    throw std::invalid_argument(message(
        queue_.op(), "Expected seeds times nodes below 2^61 in a disjoint batch on a GPU, got ",
        num_trees, " and ", most_nodes, "."));
  }
  std::int64_t first = 0;
  for (Nodes& type : nodes_) {
    const Array keys = queue_.scratch(type.found.ids.shape);
    gpu::plant_trees(queue_, type.found.ids, keys_, first, keys);
    type.found.ids = keys;
    type.num_keys *= num_trees;
    first += keys.size();
  }
}

void GpuSampler::expand(const HopStep& step) {
  std::visit([&](const auto& picker) { expand_with(step, picker); }, step.picker());
}

template <typename Picker>
void GpuSampler::expand_with(const HopStep& step, const Picker& picker) {
  const EdgeTypeInput& type = step.type;
  HopEdges& edges = edges_[step.index].emplace_back();
  const Nodes& targets = nodes_[type.dst_type];
  const gpu::Count begin = targets.ends[targets.ends.size() - 2];
  const gpu::Count end = targets.ends.back();
  // The list's bound has grown by a bound on the new nodes.
  const bool first_hop = targets.ends.size() == 2;
  const std::int64_t grown = end.bound - begin.bound;
  const std::int64_t requests = first_hop ? grown : std::min(grown, targets.num_keys);
  if (requests == 0) return;
  const gpu::Hop hop(queue_, type.graph, picker,
                     {gpu::first(targets.found.ids), begin, end, requests, keys_, step.tree_times},
                     gpu::first<Damage>(report_));

  const std::int64_t most =
      std::max(kLargestGuess / requests, first_hop ? UniformPicker::kMaxScan : 0);
  const std::int64_t bound = picker.fanout >= 0 && picker.fanout <= most
                                 ? requests * picker.fanout
                                 : *gpu::first(queue_.download(hop.num_edges(), true));
  if (bound == 0) return;
  std::int64_t* count = new_counter();
  edges = {queue_.scratch({3, bound}), {bound, count}};
  hop.run(edges.arrays, count);
  Nodes& sources = nodes_[type.src_type];
  sources.found = gpu::relabel(queue_, sources.found, sources.num_keys, gpu::first(edges.arrays),
                               edges.count, new_counter());
}

void GpuSampler::advance() {
  for (Nodes& type : nodes_) type.ends.push_back(type.found.size);
}

TypedSample GpuSampler::finish(const std::int64_t* labels) && {
  const Array report = queue_.download(report_, true);
  load<Damage>(report.data).require_none();
  const auto value_of = [&](gpu::Count count) {
    return count.exact == nullptr ? count.bound
                                  : gpu::first(report)[count.exact - gpu::first(report_)];
  };

  TypedSample sample;
  for (const Nodes& type : nodes_) {
    SampledNodes& out = sample.nodes.emplace_back();
    for (std::size_t i = 1; i < type.ends.size(); ++i) {
      out.per_hop.push_back(value_of(type.ends[i]) - value_of(type.ends[i - 1]));
    }
    out.ids = queue_.output({value_of(type.found.size)});
    if (is_disjoint_) {
      gpu::split_keys(queue_, gpu::first(type.found.ids), keys_, labels, out.ids,
                      out.batch.emplace(queue_.output(out.ids.shape)));
    } else {
      gpu::copy_array(queue_, type.found.ids.rows(0, out.ids.size()), out.ids);
    }
  }
  for (const std::vector<HopEdges>& hops : edges_) {
    SampledEdges& out = sample.edges.emplace_back();
    std::int64_t total = 0;
    for (const HopEdges& hop : hops) total += out.per_hop.emplace_back(value_of(hop.count));
    out.ends = queue_.output({2, total});
    out.ids = queue_.output({total});
    std::int64_t at = 0;
    for (const HopEdges& hop : hops) {
      gpu::append_edges(queue_, hop.arrays, value_of(hop.count), out.ends, out.ids, at);
      at += value_of(hop.count);
    }
  }
  return sample;
}

}  // namespace hopstore
