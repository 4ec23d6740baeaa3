#include "sample/hops.h"

#include "core/random.h"
#include "hopstore/buffer_pool.h"
#include "kernels/cpu/subgraph.h"
#include "kernels/cuda/subgraph.h"
#include "sample/asking.h"
#include "sample/cpu_sampler.h"
#include "sample/gpu_sampler.h"

namespace hopstore {
namespace {

HopStep step_of(const HopPlan& plan, std::size_t hop, std::size_t index) {
  const SamplerOptions& options = plan.options;
  const EdgeTypeInput& type = plan.edge_types[index];
  const bool has_times = type.across_hosts != nullptr
                             ? type.across_hosts->tables().times.has_value()
                             : type.graph.times != nullptr;
  const std::int64_t* times = has_times ? plan.trees.times : nullptr;
  const UniformPicker uniform{type.fanouts[hop], options.replace,
                              RandomStream(plan.seed).child(hop).child(index),
                              times != nullptr && options.strategy == TimeStrategy::kLast};
  return {index,           type, {uniform, options.weighted}, times, hop + 1 == options.num_hops,
          options.num_hops};
}

SampledEdges induce_across_hosts(const Graph& graph, const InduceInput& in) {
  const Answers answers = Answers::induced(graph, in);
  SampledEdges edges{allocate("sample", {2, answers.num_edges()}, DType::kInt64),
                     allocate("sample", {answers.num_edges()}, DType::kInt64),
                     {}};
  const subgraph::Columns columns(edges);
  answers.write({columns.src, columns.dst, columns.ids}, 0);
  return edges;
}

template <typename Backend>
TypedSample drive(Backend batch, const HopPlan& plan) {
  if (plan.options.disjoint) batch.plant_trees();
  batch.advance();
  for (std::size_t hop = 0; hop < plan.options.num_hops; ++hop) {
    for (std::size_t index = 0; index < plan.edge_types.size(); ++index) {
      batch.expand(step_of(plan, hop, index));
    }
    batch.advance();
  }
  return std::move(batch).finish(plan.trees.labels);
}

template <typename Subgraphs>
void reshape_by(const Subgraphs& subgraphs, TypedSample& sample, const HopPlan& plan) {
  const auto replace = [&](std::size_t index, SampledEdges edges) {
    edges.per_hop = std::move(sample.edges[index].per_hop);
    sample.edges[index] = std::move(edges);
  };
  for (std::size_t index = 0; plan.options.induced && index < plan.edge_types.size(); ++index) {
    const EdgeTypeInput& type = plan.edge_types[index];
    const InduceInput in{type.graph, type.holes, sample.nodes[type.src_type].ids,
                         sample.nodes[type.dst_type].ids};
    replace(index, type.across_hosts != nullptr ? induce_across_hosts(*type.across_hosts, in)
                                                : subgraphs.induce(in));
  }
  for (const auto& [index, reverse, mutual] : plan.options.mirrors) {
    const EdgeTypeInput& type = plan.edge_types[index];
    replace(index, subgraphs.mirror({sample.edges[index], sample.edges[reverse],
                                     sample.nodes[type.src_type].ids.size(),
                                     sample.nodes[type.dst_type].ids.size()}));
    if (mutual && reverse != index) replace(reverse, subgraphs.reversed(sample.edges[index]));
  }
}

}  // namespace

TypedSample sample_hops(const HopPlan& plan) {
  return drive(CpuSampler(plan.node_types, plan.edge_types.size()), plan);
}

TypedSample sample_hops(gpu::Queue& queue, const HopPlan& plan) {
  return drive(GpuSampler(queue, plan.node_types, plan.edge_types.size(), plan.options.num_hops),
               plan);
}

void reshape(TypedSample& sample, const HopPlan& plan) {
  reshape_by(cpu::Subgraphs{}, sample, plan);
}

void reshape(gpu::Queue& queue, TypedSample& sample, const HopPlan& plan) {
  reshape_by(gpu::Subgraphs{queue}, sample, plan);
}

}  // namespace hopstore
