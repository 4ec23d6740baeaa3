#include "sample/cpu_sampler.h"

#include <algorithm>
#include <array>

#include "core/parallel.h"
#include "hopstore/buffer_pool.h"
#include "memory/budget.h"
#include "sample/asking.h"

namespace hopstore {
namespace {

constexpr std::string_view kOp = "sample";
constexpr std::int64_t kLargeHop = 1 << 22;
constexpr std::int64_t kBytesPerEdge = 32;

}  // namespace

void require_room_for_hop(std::int64_t edges) {
  if (edges > kLargeHop) require_memory(kOp, kBytesPerEdge * edges, "Ask for less at a time.");
}

cpu::HopOutput CpuSampler::Edges::add_hop(std::int64_t count, bool last) {
  require_room_for_hop(count);
  result_.per_hop.push_back(count);
  if (last) return allocate_result(count);
  total_ += count;
  early_.push_back(allocate(kOp, {3, count}, DType::kInt64));
  std::int64_t* data = early_.back().values<std::int64_t>().data();
  return {data, data + count, data + (2 * count)};
}

SampledEdges CpuSampler::Edges::finish() && {
  if (result_.per_hop.empty()) allocate_result(0);
  return std::move(result_);
}

cpu::HopOutput CpuSampler::Edges::allocate_result(std::int64_t last_count) {
  const std::int64_t total = total_ + last_count;
  result_.ends = allocate(kOp, {2, total}, DType::kInt64);
  result_.ids = allocate(kOp, {total}, DType::kInt64);
  std::int64_t* ends = result_.ends.values<std::int64_t>().data();
  const std::array columns{ends, ends + total, result_.ids.values<std::int64_t>().data()};
  std::int64_t at = 0;
  for (const Array& hop : early_) {
    const std::int64_t count = hop.shape[1];
    const std::int64_t* data = hop.values<std::int64_t>().data();
    parallel_blocks(count, 1 << 14, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = 0; row < 3; ++row) {
        std::copy_n(data + (row * count) + begin, end - begin, columns[row] + at + begin);
      }
    });
    at += count;
  }
  early_.clear();
  return {columns[0] + at, columns[1] + at, columns[2] + at};
}

CpuSampler::CpuSampler(std::vector<NodeTypeInput> node_types, std::size_t num_edge_types)
    : edges_(num_edge_types) {
  for (NodeTypeInput& type : node_types) {
    nodes_.push_back({cpu::Relabeller(std::move(type.seeds), type.num_nodes)});
  }
}

void CpuSampler::plant_trees() {
  std::int64_t total = 0;
  for (const Nodes& type : nodes_) total += type.found.size();
  std::int64_t first = 0;
  for (Nodes& type : nodes_) {
    type.found.plant_trees(first, total);
    first += type.found.size();
  }
}

void CpuSampler::expand(const HopStep& step) {
  const Nodes& targets = nodes_[step.type.dst_type];
  const std::int64_t begin = targets.frontier_begin;
  const std::int64_t* found = targets.found.nodes();
  const std::int64_t* trees = targets.found.trees();
  const cpu::Frontier frontier{{found + begin, found + targets.frontier_end},
                               begin,
                               trees != nullptr ? trees + begin : nullptr,
                               step.tree_times};
  cpu::Relabeller& sources = nodes_[step.type.src_type].found;
  if (const Graph* graph = step.type.across_hosts) {
    const Answers answers = Answers::picks(*graph, step, frontier);
    const std::int64_t count = answers.num_edges();
    const cpu::HopOutput out = edges_[step.index].add_hop(count, step.is_last_hop);
    if (count == 0) return;
    answers.write(out, begin);
    sources.start({out.src, out.src + count}, {out.dst, &targets.found});
    sources.advance(count);
    return sources.finish();
  }
  std::visit(
      [&](const auto& picker) {
        const cpu::Hop hop(step.type.graph, picker, frontier);
        hop.run(edges_[step.index].add_hop(hop.num_edges(), step.is_last_hop), sources,
                targets.found);
      },
      step.picker());
}

void CpuSampler::advance() {
  for (Nodes& type : nodes_) {
    type.frontier_begin = std::exchange(type.frontier_end, type.found.size());
    type.per_hop.push_back(type.frontier_end - type.frontier_begin);
  }
}

TypedSample CpuSampler::finish(const std::int64_t* labels) && {
  TypedSample sample;
  for (Nodes& type : nodes_) {
    const std::optional<Array> trees = type.found.result_trees();
    if (trees && labels != nullptr) {
      for (std::int64_t& tree : trees->values<std::int64_t>()) tree = labels[tree];
    }
    sample.nodes.push_back({type.found.result(), std::move(type.per_hop), trees});
  }
  for (Edges& type : edges_) sample.edges.push_back(std::move(type).finish());
  return sample;
}

}  // namespace hopstore
