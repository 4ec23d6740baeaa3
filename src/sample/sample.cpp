// Checks a sample's seeds, picks its backend, and brings the result to where it is wanted.
#include "hopstore/sample.h"

#include <algorithm>
#include <stdexcept>

#include "comm/hosts.h"
#include "core/device.h"
#include "core/message.h"
#include "graph/internal.h"
#include "graph/spread.h"
#include "graph/values.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/hosts.h"
#include "sample/hops.h"
#include "sample/internal.h"
#include "sample/sampler_state.h"
#include "table/gpu_ids.h"
#include "table/ids.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

constexpr std::string_view kOp = "sample";

std::optional<Array> times_of(std::string_view op, const SamplerState& state, const Seeds& seeds,
                              const Stream& stream) {
  if (seeds.destinations.has_value() != state.links.has_value()) {
    throw std::invalid_argument(message(op, "Expected seeds that are ",
                                        state.links ? "links, got nodes." : "nodes, got links."));
  }
  if (!seeds.times) {
    if (state.options.strategy == TimeStrategy::kUniform) return std::nullopt;
    throw std::invalid_argument(
        message(op, "Expected seed times with the strategy 'last', got none."));
  }
  if (!state.options.disjoint || state.options.weighted) {
    throw std::invalid_argument(message(op, "Expected no seed times for a sample that is ",
                                        state.options.weighted ? "weighted" : "not disjoint",
                                        ", got some."));
  }
  return checked_times({op, "seed_time", "seed", count_ids(op, "seeds", seeds.nodes)}, *seeds.times,
                       stream);
}

CheckedSeeds check_seeds(std::string_view op, const SamplerState& state, const Seeds& seeds,
                         const Stream& stream) {
  const auto read = [&](std::string_view name, const ArrayView& ids, std::size_t type) {
    return IdReader(op, name, on_host(op, ids, stream)).read_all(state.num_nodes[type]);
  };
  std::optional<Array> times = times_of(op, state, seeds, stream);
  if (!seeds.destinations || !state.links)
    return {read("seeds", seeds.nodes, state.options.seed_type), std::nullopt, std::move(times)};
  count_edges(op, {seeds.nodes, *seeds.destinations});
  return {read("the links' sources", seeds.nodes, state.links->src_type()),
          read("the links' destinations", *seeds.destinations, state.links->dst_type()),
          std::move(times)};
}

Start no_start(const SamplerState& state) {
  return {std::vector<Array>(state.num_nodes.size(), allocate(kOp, {0}, DType::kInt64))};
}

Start start_of(const SamplerState& state, CheckedSeeds seeds, std::uint64_t seed) {
  Start start = no_start(state);
  if (state.links && seeds.destinations) {
    state.links->fill(start, seeds.nodes.values<const std::int64_t>(),
                      seeds.destinations->values<const std::int64_t>(), seeds.times,
                      state.options.disjoint, seed);
  } else {
    start.seeds[state.options.seed_type] = std::move(seeds.nodes);
    start.times = std::move(seeds.times);
  }
  return start;
}

/// It borrows from `start`, whose arrays are where `view_of` has the graphs.
HopPlan plan_of(const SamplerState& state, const Start& start, std::uint64_t seed,
                const auto& view_of) {
  const auto data_of = [](const std::optional<Array>& array) {
    return array ? gpu::first(*array) : nullptr;
  };
  HopPlan plan{{}, {}, state.options, seed, {data_of(start.times), data_of(start.labels)}};
  for (std::size_t i = 0; i < start.seeds.size(); ++i)
    plan.node_types.push_back({state.num_nodes[i], start.seeds[i]});
  for (std::size_t i = 0; i < state.edge_types.size(); ++i) {
    const EdgeType& type = state.edge_types[i];
    const Graph* spread = spans_hosts(type.graph) ? &type.graph : nullptr;
    plan.edge_types.push_back({spread != nullptr ? GraphView{} : view_of(type.graph),
                               type.src_type,
                               type.dst_type,
                               type.fanouts,
                               {},
                               spread});
    if (i >= start.holes.size()) continue;
    if (const std::optional<Array>& holes = start.holes[i])
      plan.edge_types[i].holes = {gpu::first(*holes), holes->size()};
  }
  return plan;
}

TypedSample with_links(TypedSample sample, const Start& start) {
  sample.link_src = start.link_src;
  sample.link_dst = start.link_dst;
  return sample;
}

TypedSample moved(TypedSample sample, Device device, const Stream& stream) {
  for_each_array(sample, [&](Array& array, bool /*is_edge_ids*/) {
    if (array.device != device) array = copy_to(kOp, array, device, stream);
  });
  return sample;
}

}  // namespace

CheckedSeeds SamplerInternals::check(std::string_view op, const Sampler& sampler,
                                     const Seeds& seeds) {
  for (const std::optional<ArrayView>& array :
       {std::optional(seeds.nodes), seeds.destinations, seeds.times}) {
    if (!array || !array->device.is_gpu()) continue;
    throw std::invalid_argument(
        message(op, "Expected seeds on the host, got them on ", name_of(array->device), "."));
  }
  return check_seeds(op, *sampler.state_, seeds, {});
}

TypedSample SamplerInternals::on_cpu(const Sampler& sampler, const Seeds& seeds, std::uint64_t seed,
                                     const Stream& stream) {
  const SamplerState& state = *sampler.state_;
  const Start start = start_of(state, check_seeds(kOp, state, seeds, stream), seed);
  const HopPlan plan = plan_of(state, start, seed, [](const Graph& graph) { return graph.view(); });
  TypedSample sample = sample_hops(plan);
  reshape(sample, plan);
  return with_links(std::move(sample), start);
}

TypedSample SamplerInternals::on_gpu(gpu::Queue& queue, const Sampler& sampler, const Seeds& seeds,
                                     std::uint64_t seed) {
  const SamplerState& state = *sampler.state_;
  const Stream stream{queue.stream()};
  std::optional<GpuIds> unchecked;  // Seed nodes on the GPU are used before their verdict is in.
  Start start = no_start(state);
  if (seeds.nodes.device.is_gpu() && !state.links) {
    start.times = times_of(kOp, state, seeds, stream);
    const std::size_t type = state.options.seed_type;
    start.seeds[type] =
        unchecked.emplace(queue, "seeds", seeds.nodes, state.num_nodes[type]).array();
  } else {
    start = start_of(state, check_seeds(kOp, state, seeds, stream), seed);
  }
  for (Array& ids : start.seeds) {
    if (!ids.device.is_gpu()) ids = queue.upload(ids);
  }
  const auto upload = [&](std::optional<Array>& array) {
    if (array) array = queue.upload(*array);
  };
  upload(start.times);
  upload(start.labels);
  std::ranges::for_each(start.holes, upload);

  const HopPlan plan =
      plan_of(state, start, seed, [](const Graph& graph) { return gpu_view(kOp, graph); });
  TypedSample sample = sample_hops(queue, plan);
  if (unchecked) unchecked->require_valid();
  reshape(queue, sample, plan);
  return with_links(std::move(sample), start);
}

TypedSample Sampler::sample(const Seeds& seeds, std::uint64_t seed, const Stream& stream) const {
  if (state_->hosts && !is_across_hosts()) {
    return made_across_hosts(*state_->hosts, kOp, [&](const Communicator& /*comm*/) {
      return sample(seeds, seed, stream);
    });
  }
  const Device home = seeds.nodes.device;
  const Device device = device_of_call(kOp, {placement().device, home});
  if (!device.is_gpu() || !placement().gpu_can_read()) {
    return moved(SamplerInternals::on_cpu(*this, seeds, seed, stream), home, stream);
  }
  gpu::Queue queue(kOp, device,
                   home.is_gpu() ? stream : gpu::with_scratch_outputs(kOp, stream.handle));
  return moved(SamplerInternals::on_gpu(queue, *this, seeds, seed), home, stream);
}

Sample sample_neighbors(const Graph& graph, const ArrayView& seeds, const SampleOptions& options,
                        const Stream& stream) {
  if (const auto hosts = hosts_of(graph); hosts && !is_across_hosts()) {
    return made_across_hosts(*hosts, kOp, [&](const Communicator& /*comm*/) {
      return sample_neighbors(graph, seeds, options, stream);
    });
  }
  const auto require = [](bool holds, const auto&... parts) {
    if (!holds) throw std::invalid_argument(message(kOp, "Expected a graph ", parts...));
  };
  require(graph.num_sources() == graph.num_nodes(), "with one type of node, got ",
          graph.num_sources(), " sources and ", graph.num_nodes(), " destinations.");
  require(!options.weighted || graph.tables().weights,
          "with weights for a weighted sample, got one without.");
  require(!options.seed_times || graph.tables().times,
          "with times for seed_time, got one without.");
  const Sampler sampler({graph.num_nodes()}, {{graph, options.fanouts}},
                        {.num_hops = options.fanouts.size(),
                         .replace = options.replace,
                         .weighted = options.weighted,
                         .disjoint = options.disjoint || options.seed_times,
                         .strategy = options.strategy});
  TypedSample typed =
      sampler.sample({seeds, std::nullopt, options.seed_times}, options.seed, stream);
  auto& [node_ids, nodes_per_hop, batch] = typed.nodes[0];
  auto& [ends, edge_ids, edges_per_hop] = typed.edges[0];
  return {std::move(node_ids),      std::move(ends),          std::move(edge_ids),
          std::move(nodes_per_hop), std::move(edges_per_hop), std::move(batch)};
}

}  // namespace hopstore
