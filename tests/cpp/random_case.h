#pragma once

#include <array>
#include <optional>

#include "support.h"

namespace hopstore::test {

/// A typed graph, a way to sample it and seeds, with every option on or off at random.
class RandomCase {
 public:
  struct Edges {
    std::size_t src_type;
    std::size_t dst_type;
    Ids src = {};
    Ids dst = {};
    Ids fanouts = {};
    std::optional<Ids> times = std::nullopt;
    std::optional<std::vector<double>> weights = std::nullopt;
  };

  /// `scale` multiplies the sizes.
  explicit RandomCase(std::uint64_t number, std::int64_t scale = 1) : rng_(number) {
    for (std::int64_t i = below(3); i >= 0; --i) num_nodes.push_back(scale + below(25 * scale));
    is_timed = below(3) == 0;
    options = {.num_hops = static_cast<std::size_t>(scale > 1 ? 2 : below(4)),
               .replace = below(3) == 0,
               .weighted = !is_timed && below(2) == 0,
               .disjoint = is_timed || below(3) == 0,
               .strategy = static_cast<TimeStrategy>(is_timed ? below(2) : 0),
               .seed_type = any_type()};
    options.induced = !options.disjoint && below(3) == 0;
    const Edges links{options.seed_type, any_type()};
    const std::int64_t count = below(12) == 0 ? 0 : scale * (1 + below(6));
    nodes = random_ids(rng_, count, num_nodes[links.src_type]);
    destinations = random_ids(rng_, count, num_nodes[links.dst_type]);
    times = random_ids(rng_, count, kTimes);
    if (below(8) > 0) add_type(links.src_type, links.dst_type, scale);
    if (below(8) > 0) add_type(links.dst_type, links.src_type, scale);
    for (std::int64_t i = below(3); i > 0; --i) {
      const std::size_t src = any_type();
      add_type(src, any_type(), scale);
    }
    if (below(2) == 0) add_links(links.src_type, links.dst_type);
    if (below(3) == 0) {  // A type with no nodes, or with ids beyond 32 bits.
      num_nodes.push_back(below(3) == 0 ? 0 : kVast);
      add_type(num_nodes.size() - 1, options.seed_type, scale);
    }
    for (std::size_t i = 0; number % 3 == 0 && i < types.size(); ++i) {
      for (std::size_t j = 0; j < types.size(); ++j) {
        if (joins(i, types[j].dst_type, types[j].src_type) && below(2) == 0)
          options.mirrors.push_back({i, j, below(2) == 0});
      }
    }
  }

  RandomCase(const RandomCase&) = delete;  // `options` views its arrays.
  RandomCase& operator=(const RandomCase&) = delete;
  ~RandomCase() = default;

  /// `place` may move each graph.
  [[nodiscard]] Sampler sampler(const std::function<Graph(const Graph&)>& place = std::identity(),
                                const Stream& stream = {}) const {
    std::vector<EdgeType> edge_types;
    for (const auto& [src_type, dst_type, src, dst, fanouts, edge_times, weights] : types) {
      const EdgeList list{src, dst, num_nodes[dst_type], num_nodes[src_type], weights, edge_times};
      edge_types.push_back({place(Graph::from_edges(list)), fanouts, src_type, dst_type});
    }
    SamplerOptions placed = options;
    if (placed.links) {
      for (Graph& graph : placed.links->avoided) graph = place(graph);
    }
    return {num_nodes, edge_types, placed, stream};
  }

  [[nodiscard]] Seeds seeds() const {
    Seeds given{nodes};
    if (options.links) given.destinations = destinations;
    if (is_timed) given.times = times;
    return given;
  }

  static constexpr std::int64_t kVast = std::int64_t{1} << 40;

  Ids num_nodes;
  std::vector<Edges> types;
  SamplerOptions options;
  bool is_timed = false;
  Ids nodes;
  Ids destinations;
  Ids times;

 private:
  static constexpr std::int64_t kTimes = 9;

  std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(rng_() % limit); }
  std::size_t any_type() { return rng_() % num_nodes.size(); }

  [[nodiscard]] bool joins(std::size_t type, std::size_t src, std::size_t dst) const {
    return types[type].src_type == src && types[type].dst_type == dst;
  }

  void add_type(std::size_t src_type, std::size_t dst_type, std::int64_t scale) {
    Edges& type = types.emplace_back(Edges{src_type, dst_type});
    const std::int64_t sources = num_nodes[src_type];
    const std::int64_t count = sources == 0 || below(10) == 0 ? 0 : scale * below(300);
    type.src = random_ids(rng_, count, sources == kVast ? 30 : sources);
    for (std::int64_t& id : type.src) id <<= sources == kVast ? 32 : 0;
    type.dst = random_ids(rng_, count, below(4) == 0 ? 1 : num_nodes[dst_type]);
    if (below(4) == 0) std::ranges::sort(type.dst);
    for (std::size_t hop = 0; hop < options.num_hops; ++hop) {
      const bool may_be_large = scale == 1 && (hop == 0 || !options.disjoint);
      type.fanouts.push_back(std::array{0, 1, 2, 2, 3, 3, -1, 70}[below(may_be_large ? 8 : 6)]);
    }
    if (below(4) > 0) type.times = random_ids(rng_, count, kTimes);
    if (below(4) == 0) return;
    const std::int64_t kinds = 1 + below(6);
    for (double& weight : type.weights.emplace(count))
      weight = std::array{1.0, 2.5, 0.0, 1e-300, 5e-324, 1e308}[below(kinds)];
  }

  /// Node 0 may be either end of any negative, so there always is one.
  void add_links(std::size_t src_type, std::size_t dst_type) {
    LinkOptions& links = options.links.emplace(
        LinkOptions{{src_type}, {dst_type}, static_cast<Negatives>(below(3))});
    links.amount = std::array{1.0, 2.0, 0.3}[below(links.negatives == Negatives::kBinary ? 3 : 2)];
    for (LinkEnd* end : {&links.src, &links.dst}) {
      const auto values = [&](std::int64_t limit, std::int64_t first) -> const Ids& {
        kept_.push_back(random_ids(rng_, num_nodes[end->node_type], limit));
        kept_.back()[0] = first;
        return kept_.back();
      };
      if (below(2) == 0) end->weights = values(3, 1);
      if (below(2) == 0) end->times = values(kTimes, 0);
    }
    if (below(2) == 0 && num_nodes[dst_type] > 1) {
      const Ids src = random_ids(rng_, 400, num_nodes[src_type]);
      Ids dst = random_ids(rng_, 400, num_nodes[dst_type] - 1);
      for (std::int64_t& id : dst) ++id;
      links.avoided = {Graph::from_edges({src, dst, num_nodes[dst_type], num_nodes[src_type]})};
    }
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (joins(i, src_type, dst_type) && below(3) > 0) links.hidden.push_back(i);
      if (joins(i, dst_type, src_type) && below(3) > 0) links.hidden_reversed.push_back(i);
    }
  }

  std::mt19937_64 rng_;
  std::vector<Ids> kept_;
};

}  // namespace hopstore::test
