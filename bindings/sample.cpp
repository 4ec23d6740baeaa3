#include "hopstore/sample.h"

#include "bindings.h"
#include "hopstore/sampler.h"
#include "sample/internal.h"

namespace hopstore::bindings {
namespace {

using Fanouts = std::vector<std::int64_t>;
using Types = std::vector<std::size_t>;

/// A `LinkEnd` that keeps its arrays alive.
struct OwnedEnd {
  std::size_t node_type;
  std::optional<Array> weights;
  std::optional<Array> times;

  [[nodiscard]] LinkEnd view() const { return {node_type, weights, times}; }
};

struct OwnedLinks {
  OwnedEnd src;
  OwnedEnd dst;
  Negatives negatives;
  double amount;
  std::vector<Graph> avoided;
  Types hidden;
  Types hidden_reversed;

  [[nodiscard]] LinkOptions view() const {
    return {src.view(), dst.view(), negatives, amount, avoided, hidden, hidden_reversed};
  }
};

TimeStrategy strategy_of(bool last) {
  return last ? TimeStrategy::kLast : TimeStrategy::kUniform;
}

// Copies, so that one array that is kept does not keep the whole sample.
void bind_results(nb::module_& module) {
  nb::class_<Sample>(module, "Sample")
      .def_ro("nodes", &Sample::nodes, nb::rv_policy::copy)
      .def_ro("edges", &Sample::edges, nb::rv_policy::copy)
      .def_ro("edge_ids", &Sample::edge_ids, nb::rv_policy::copy)
      .def_ro("nodes_per_hop", &Sample::nodes_per_hop)
      .def_ro("edges_per_hop", &Sample::edges_per_hop)
      .def_ro("batch", &Sample::batch, nb::rv_policy::copy);
  nb::class_<SampledNodes>(module, "SampledNodes")
      .def_ro("ids", &SampledNodes::ids, nb::rv_policy::copy)
      .def_ro("per_hop", &SampledNodes::per_hop)
      .def_ro("batch", &SampledNodes::batch, nb::rv_policy::copy);
  nb::class_<SampledEdges>(module, "SampledEdges")
      .def_ro("ends", &SampledEdges::ends, nb::rv_policy::copy)
      .def_ro("ids", &SampledEdges::ids, nb::rv_policy::copy)
      .def_ro("per_hop", &SampledEdges::per_hop);
  nb::class_<TypedSample>(module, "TypedSample")
      .def_ro("nodes", &TypedSample::nodes)
      .def_ro("edges", &TypedSample::edges)
      .def_ro("link_src", &TypedSample::link_src, nb::rv_policy::copy)
      .def_ro("link_dst", &TypedSample::link_dst, nb::rv_policy::copy);
}

void bind_options(nb::module_& module) {
  using MaybeArray = std::optional<Array>;
  nb::class_<EdgeType>(module, "EdgeType")
      .def(nb::init<Graph, Fanouts, std::size_t, std::size_t>(), "graph"_a, "fanouts"_a,
           "src_type"_a = 0, "dst_type"_a = 0);
  nb::class_<Mirror>(module, "Mirror")
      .def(nb::init<std::size_t, std::size_t, bool>(), "edge_type"_a, "reverse"_a, "mutual"_a);
  nb::enum_<Negatives>(module, "Negatives")
      .value("none", Negatives::kNone)
      .value("binary", Negatives::kBinary)
      .value("triplet", Negatives::kTriplet);
  nb::class_<OwnedEnd>(module, "LinkEnd")
      .def(nb::init<std::size_t, MaybeArray, MaybeArray>(), "node_type"_a, "weights"_a.none(),
           "times"_a.none());
  nb::class_<OwnedLinks>(module, "LinkOptions")
      .def(nb::init<OwnedEnd, OwnedEnd, Negatives, double, std::vector<Graph>, Types, Types>(),
           nb::kw_only(), "src"_a, "dst"_a, "negatives"_a, "amount"_a, "avoided"_a, "hidden"_a,
           "hidden_reversed"_a);
  nb::class_<OwnedSeeds>(module, "Seeds")
      .def(nb::init<Array, MaybeArray, MaybeArray>(), "nodes"_a, "destinations"_a = nb::none(),
           "times"_a = nb::none());
}

}  // namespace

void bind_sample(nb::module_& module) {
  bind_results(module);
  bind_options(module);

  module.def(
      "sample_neighbors",
      [](const Graph& graph, const OwnedSeeds& seeds, Fanouts fanouts, bool replace,
         std::uint64_t seed, bool weighted, bool disjoint, bool last, const Stream& stream) {
        return sample_neighbors(
            graph, seeds.nodes,
            {std::move(fanouts), replace, seed, weighted, disjoint, seeds.times, strategy_of(last)},
            stream);
      },
      "graph"_a, "seeds"_a, "fanouts"_a, nb::kw_only(), "replace"_a, "seed"_a, "weighted"_a,
      "disjoint"_a, "last"_a, "stream"_a, WithoutGil());

  nb::class_<Sampler>(module, "Sampler")
      .def(nb::init<const Graph&, const Fanouts&>(), "graph"_a, "fanouts"_a)
      .def_static(
          "typed",
          [](std::string_view op, std::vector<std::int64_t> num_nodes,
             std::vector<EdgeType> edge_types, std::size_t num_hops, bool replace, bool weighted,
             bool disjoint, bool last, bool induced, std::vector<Mirror> mirrors,
             std::size_t seed_type, const OwnedLinks* links, const Stream& stream) {
            return SamplerInternals::make(
                op, std::move(num_nodes), std::move(edge_types),
                {num_hops, replace, weighted, disjoint, strategy_of(last), induced,
                 std::move(mirrors), seed_type,
                 links != nullptr ? std::optional(links->view()) : std::nullopt},
                stream);
          },
          "op"_a, "num_nodes"_a, "edge_types"_a, nb::kw_only(), "num_hops"_a, "replace"_a,
          "weighted"_a, "disjoint"_a, "last"_a, "induced"_a, "mirrors"_a, "seed_type"_a,
          "links"_a.none(), "stream"_a, WithoutGil())
      .def_prop_ro("keeps_hops", &SamplerInternals::keeps_hops)
      .def_prop_ro("spans_hosts",
                   [](const Sampler& self) { return SamplerInternals::hosts_of(self).has_value(); })
      .def(
          "sample",
          [](const Sampler& self, const OwnedSeeds& seeds, std::uint64_t seed,
             const Stream& stream) { return self.sample(seeds.view(), seed, stream); },
          "seeds"_a, "seed"_a, "stream"_a, WithoutGil());
}

}  // namespace hopstore::bindings
