// Makes a sampler, and checks that its types, graphs and options agree.
#include "hopstore/sampler.h"

#include <algorithm>
#include <stdexcept>

#include "core/device.h"
#include "core/message.h"
#include "graph/build.h"
#include "graph/spread.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/hosts.h"
#include "sample/internal.h"
#include "sample/sampler_state.h"
#include "table/internal.h"

namespace hopstore {
namespace {

void check_edge_type(std::string_view op, std::size_t index, const EdgeType& type,
                     const std::vector<std::int64_t>& num_nodes, const SamplerOptions& options) {
  const std::int64_t sources = num_nodes[checked_type(op, "node", type.src_type, num_nodes.size())];
  const std::int64_t targets = num_nodes[checked_type(op, "node", type.dst_type, num_nodes.size())];
  if (type.graph.num_sources() != sources || type.graph.num_nodes() != targets) {
    throw std::invalid_argument(message(
        op, "Expected edge type ", index, " to have a graph from ", sources, " to ", targets,
        " nodes, got ", type.graph.num_sources(), " and ", type.graph.num_nodes(), "."));
  }
  if (type.fanouts.size() != options.num_hops) {
    throw std::invalid_argument(message(op, "Expected edge type ", index,
                                        " to have a fan-out for each hop (", options.num_hops,
                                        "), got ", type.fanouts.size(), "."));
  }
  if (!options.induced) return;
  for (const Table& table : {type.graph.indptr(), type.graph.indices(),
                             type.graph.edge_ids().value_or(type.graph.indices())}) {
    for (const Table::Part& part : table.parts()) require_aligned(op, part.rows);
  }
}

void check_mirror(std::string_view op, const Mirror& mirror, const std::vector<EdgeType>& types) {
  const EdgeType& own = types[checked_type(op, "edge", mirror.edge_type, types.size())];
  const EdgeType& reverse = types[checked_type(op, "edge", mirror.reverse, types.size())];
  if (own.src_type == reverse.dst_type && own.dst_type == reverse.src_type) return;
  throw std::invalid_argument(message(op, "Expected the mirror of edge type ", mirror.edge_type,
                                      " to join its node types the other way, got edge type ",
                                      mirror.reverse, "."));
}

Placement placement_of(std::string_view op, const std::vector<EdgeType>& types) {
  Placement all{Device::cpu(), !types.empty()};
  for (const EdgeType& type : types) {
    const Placement own = type.graph.placement();
    all = {device_of_call(op, {all.device, own.device}), all.is_pinned && own.is_pinned};
  }
  for (const EdgeType& type : types) {
    if (!all.device.is_gpu() || type.graph.placement().gpu_can_read()) continue;
    throw std::invalid_argument(message(op, "Expected the graphs beside one on ",
                                        name_of(all.device),
                                        " to be there or pinned, got one on the cpu."));
  }
  return all;
}

void note_hosts(SamplerState& state, const std::optional<LinkOptions>& links) {
  const auto note = [&](std::string_view use, const Graph& graph) {
    if (!spans_hosts(graph)) return;
    if (!state.hosts) state.hosts = hosts_of(graph);
    state.exchanges.append(", ").append(use).append(name_across_hosts(graph));
  };
  state.exchanges = std::to_string(state.options.num_hops) + " hops";
  if (state.options.weighted) state.exchanges += " by weight";
  for (const EdgeType& type : state.edge_types)
    note(state.options.induced ? "inducing " : "", type.graph);
  if (!links) return;
  for (const Graph& graph : links->avoided) {
    if (links->negatives != Negatives::kNone) note("avoiding ", graph);
  }
  for (const auto* list : {&links->hidden, &links->hidden_reversed}) {
    for (const std::size_t type : *list) note("hiding in ", state.edge_types[type].graph);
  }
}

}  // namespace

std::size_t checked_type(std::string_view op, std::string_view kind, std::size_t type,
                         std::size_t count) {
  if (type < count) return type;
  throw std::invalid_argument(
      message(op, "Expected one of the ", count, " ", kind, " types, got ", type, "."));
}

Sampler::Sampler(std::vector<std::int64_t> num_nodes, std::vector<EdgeType> edge_types,
                 const SamplerOptions& options, const Stream& stream)
    : Sampler(SamplerInternals::make("Sampler", std::move(num_nodes), std::move(edge_types),
                                     options, stream)) {}

Sampler SamplerInternals::make(std::string_view op, std::vector<std::int64_t> num_nodes,
                               std::vector<EdgeType> edge_types, const SamplerOptions& options,
                               const Stream& stream) {
  for (const std::int64_t count : num_nodes) {
    if (in_range(count, kMaxNodes + 1)) continue;
    throw std::invalid_argument(message(op, "Expected num_nodes in [0, 2^56], got ", count, "."));
  }
  if (options.induced && options.disjoint) {
    throw std::invalid_argument(message(op, "Expected induced or disjoint, got both."));
  }
  for (std::size_t i = 0; i < edge_types.size(); ++i)
    check_edge_type(op, i, edge_types[i], num_nodes, options);
  for (const Mirror& mirror : options.mirrors) check_mirror(op, mirror, edge_types);
  checked_type(op, "node", options.seed_type, num_nodes.size());

  SamplerState state{std::move(num_nodes), std::move(edge_types), options};
  state.options.links.reset();
  state.placement = placement_of(op, state.edge_types);
  if (options.links)
    state.links.emplace(op, *options.links, state.num_nodes, state.edge_types, stream);
  note_hosts(state, options.links);
  return Sampler(std::make_shared<const SamplerState>(std::move(state)));
}

Sampler::Sampler(const Graph& graph, const std::vector<std::int64_t>& fanouts, bool replace)
    : Sampler({graph.num_nodes()}, {{graph, fanouts}},
              {.num_hops = fanouts.size(), .replace = replace}) {}

const std::vector<std::int64_t>& Sampler::num_nodes() const {
  return state_->num_nodes;
}

const std::vector<EdgeType>& Sampler::edge_types() const {
  return state_->edge_types;
}

Placement Sampler::placement() const {
  return state_->placement;
}

CheckedSeeds SamplerInternals::no_seeds(const Sampler& sampler) {
  const SamplerState& state = *sampler.state_;
  const Array none = allocate("sample", {0}, DType::kInt64);
  const auto given = [&](bool is_needed) { return is_needed ? std::optional(none) : std::nullopt; };
  return {none, given(state.links.has_value()),
          given(state.options.strategy == TimeStrategy::kLast)};
}

const std::optional<Communicator>& SamplerInternals::hosts_of(const Sampler& sampler) {
  return sampler.state_->hosts;
}

const std::string& SamplerInternals::exchanges_of(const Sampler& sampler) {
  return sampler.state_->exchanges;
}

bool SamplerInternals::keeps_hops(const Sampler& sampler) {
  const SamplerOptions& options = sampler.state_->options;
  return options.num_hops > 0 && !options.induced && options.mirrors.empty();
}

bool SamplerInternals::loses_edge_ids(const Sampler& sampler, std::size_t edge_type) {
  return std::ranges::any_of(sampler.state_->options.mirrors, [&](const Mirror& mirror) {
    return mirror.edge_type != mirror.reverse &&
           (mirror.edge_type == edge_type || (mirror.mutual && mirror.reverse == edge_type));
  });
}

}  // namespace hopstore
