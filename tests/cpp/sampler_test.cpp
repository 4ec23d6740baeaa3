// Every way of sampling, against plain loops.
#include <cmath>
#include <map>
#include <set>

#include "plain_picks.h"
#include "random_case.h"
#include "sample/internal.h"

namespace hopstore::test {
namespace {

using Pair = std::pair<std::int64_t, std::int64_t>;

/// Samples a case as the headers describe it. What only frequencies can test, which is negatives
/// and weighted picks, it takes from `got` and checks to be allowed.
class PlainSampler {
 public:
  PlainSampler(const RandomCase& given, const TypedSample& got, std::uint64_t seed)
      : case_(given), options_(given.options), got_(got) {
    options_.links ? plant_links(*options_.links) : plant_nodes();
    for (std::size_t type = 0; type < edges_.size(); ++type) list_incoming(type);
    advance();
    for (std::size_t hop = 0; hop < options_.num_hops; ++hop) {
      for (std::size_t type = 0; type < edges_.size(); ++type)
        expand(type, hop, RandomStream(seed).child(hop).child(type));
      advance();
    }
    for (std::size_t type = 0; options_.induced && type < edges_.size(); ++type) induce(type);
    for (const Mirror& step : options_.mirrors) mirror(step);
  }

  void expect_same() const {
    for (std::size_t type = 0; type < nodes_.size(); ++type) {
      const auto& [ids, per_hop, batch] = got_.nodes[type];
      Ids labels;
      for (const std::int64_t tree : nodes_[type].trees)
        labels.push_back(tree % std::ssize(case_.nodes));
      EXPECT_EQ(to_vector(ids), nodes_[type].ids);
      EXPECT_EQ(per_hop, nodes_[type].per_hop);
      EXPECT_EQ(batch ? to_vector(*batch) : Ids(ids.size()), labels);
      EXPECT_EQ(batch.has_value(), options_.disjoint);
    }
    for (std::size_t type = 0; type < edges_.size(); ++type) {
      Ids ends = edges_[type].src;
      ends.insert(ends.end(), edges_[type].dst.begin(), edges_[type].dst.end());
      EXPECT_EQ(to_vector(got_.edges[type].ends), ends);
      EXPECT_EQ(to_vector(got_.edges[type].ids), edges_[type].ids);
      EXPECT_EQ(got_.edges[type].per_hop, edges_[type].per_hop);
    }
  }

 private:
  /// A tree's number is that of its seed or link, plus a multiple of their count.
  struct Nodes {
    Ids ids, trees, per_hop;
    std::int64_t begin = 0, end = 0;
    std::map<Pair, std::int64_t> positions;

    std::int64_t add(std::int64_t tree, std::int64_t id, bool is_seed = false) {
      const auto [entry, is_new] = positions.emplace(Pair(tree, id), std::ssize(ids));
      if (!is_new && !is_seed) return entry->second;
      ids.push_back(id);
      trees.push_back(tree);
      return std::ssize(ids) - 1;
    }
  };

  struct Edges {
    Ids src, dst, ids, per_hop;
    std::map<std::int64_t, Ids> incoming;

    void add(std::int64_t source, std::int64_t target, std::int64_t id) {
      src.push_back(source);
      dst.push_back(target);
      ids.push_back(id);
    }
    void clear() { src = dst = ids = {}; }
  };

  void plant_nodes() {
    for (std::int64_t i = 0; i < std::ssize(case_.nodes); ++i)
      nodes_[options_.seed_type].add(options_.disjoint ? i : 0, case_.nodes[i], true);
  }

  /// The nodes at one end of the links, and then of the negatives.
  Ids end_of(const LinkEnd& end, Ids ids, const Ids& positions, bool is_drawn) const {
    const std::size_t count = ids.size();
    const double amount = is_drawn ? options_.links.value_or(LinkOptions{}).amount : 0;
    const Ids listed = to_vector(got_.nodes[end.node_type].ids);
    for (std::size_t j = 0; static_cast<double>(j) < static_cast<double>(count) * amount; ++j) {
      const std::int64_t node = ids.emplace_back(listed.at(positions.at(count + j)));
      EXPECT_TRUE(!end.weights || to_vector(*end.weights).at(node) > 0);
      EXPECT_TRUE(!end.times || !case_.is_timed ||
                  to_vector(*end.times).at(node) <= case_.times[j % count]);
    }
    return ids;
  }

  void plant_links(const LinkOptions& links) {
    const std::array types{links.src.node_type, links.dst.node_type};
    const std::array got{to_vector(got_.link_src.value_or(Array())),
                         to_vector(got_.link_dst.value_or(Array()))};
    const std::array ends{
        end_of(links.src, case_.nodes, got[0], links.negatives == Negatives::kBinary),
        end_of(links.dst, case_.destinations, got[1], links.negatives != Negatives::kNone)};
    std::set<std::pair<std::size_t, std::int64_t>> sorted;
    for (int side = 0; side < 2 && !options_.disjoint; ++side) {
      for (const std::int64_t node : ends[side]) sorted.emplace(types[side], node);
    }
    for (const auto& [type, node] : sorted) nodes_[type].add(0, node);
    for (int side = 0; side < 2; ++side) {
      Ids positions;
      for (const std::int64_t node : ends[side]) {
        const std::int64_t tree = std::ssize(positions) + (side * 1000 * std::ssize(case_.nodes));
        positions.push_back(nodes_[types[side]].add(options_.disjoint ? tree : 0, node));
      }
      EXPECT_EQ(got[side], positions);
    }
    for (std::size_t i = 0; i < case_.nodes.size(); ++i) {
      for (const std::size_t type : links.hidden) hidden_[type].emplace(ends[0][i], ends[1][i]);
      for (const std::size_t type : links.hidden_reversed)
        hidden_[type].emplace(ends[1][i], ends[0][i]);
    }
  }

  void list_incoming(std::size_t index) {
    const RandomCase::Edges& type = case_.types[index];
    Ids order = iota(std::ssize(type.src));
    if (type.times)
      std::ranges::stable_sort(order, {}, [&](std::int64_t id) { return (*type.times)[id]; });
    for (const std::int64_t id : order) {
      if (!hidden_[index].contains({type.src[id], type.dst[id]}))
        edges_[index].incoming[type.dst[id]].push_back(id);
    }
  }

  void advance() {
    for (Nodes& type : nodes_) {
      type.begin = std::exchange(type.end, std::ssize(type.ids));
      type.per_hop.push_back(type.end - type.begin);
    }
  }

  /// Which of the `open` edges the library took by weight.
  [[nodiscard]] Ids weighted_picks(std::size_t index, std::int64_t target, Ids open,
                                   std::size_t count) const {
    Ids picks;
    const auto ids = got_.edges[index].ids.values<const std::int64_t>();
    const auto targets = got_.edges[index].ends.values<const std::int64_t>().subspan(ids.size());
    for (std::size_t at = edges_[index].ids.size(); picks.size() < count && at < ids.size(); ++at) {
      const auto found = std::ranges::find(open, ids[at]);
      if (found == open.end() || targets[at] != target) break;
      picks.push_back(ids[at]);
      if (!options_.replace) open.erase(found);
    }
    EXPECT_EQ(picks.size(), count);
    return picks;
  }

  void expand(std::size_t index, std::size_t hop, RandomStream random) {
    const RandomCase::Edges& type = case_.types[index];
    const Nodes& targets = nodes_[type.dst_type];
    const std::int64_t fanout = type.fanouts[hop];
    Edges& out = edges_[index];
    const std::int64_t before = std::ssize(out.ids);
    for (std::int64_t at = targets.begin; at < targets.end; ++at) {
      const std::int64_t tree = targets.trees[at];
      Ids open = out.incoming[targets.ids[at]];
      if (case_.is_timed && type.times) {
        const std::int64_t limit = case_.times[tree % std::ssize(case_.times)];
        std::erase_if(open, [&](std::int64_t id) { return (*type.times)[id] > limit; });
        if (options_.strategy == TimeStrategy::kLast && fanout >= 0 && fanout < std::ssize(open))
          open.erase(open.begin(), open.end() - fanout);
      }
      Ids picks;
      if (options_.weighted && type.weights && fanout >= 0) {
        std::erase_if(open, [&](std::int64_t id) { return (*type.weights)[id] == 0; });
        const bool is_full = std::ssize(open) > (options_.replace ? 0 : fanout);
        picks = weighted_picks(index, at, open, is_full ? fanout : open.size());
      } else {
        picks = plain_picks(std::ssize(open), fanout, options_.replace,
                            random.child(at - targets.begin));
        for (std::int64_t& pick : picks) pick = open[pick];
      }
      for (const std::int64_t id : picks)
        out.add(nodes_[type.src_type].add(tree, type.src[id]), at, id);
    }
    out.per_hop.push_back(std::ssize(out.ids) - before);
  }

  void induce(std::size_t index) {
    const RandomCase::Edges& type = case_.types[index];
    const auto& sources = nodes_[type.src_type].positions;
    edges_[index].clear();
    for (std::int64_t at = 0; at < nodes_[type.dst_type].end; ++at) {
      for (const std::int64_t id : edges_[index].incoming[nodes_[type.dst_type].ids[at]]) {
        const auto found = sources.find({0, type.src[id]});
        if (found != sources.end()) edges_[index].add(found->second, at, id);
      }
    }
  }

  void mirror(const Mirror& step) {
    Edges& own = edges_[step.edge_type];
    Edges& other = edges_[step.reverse];
    std::map<Pair, std::int64_t> ids;
    for (std::size_t i = 0; i < own.ids.size(); ++i)
      ids.emplace(Pair(own.dst[i], own.src[i]), own.ids[i]);
    for (std::size_t i = 0; i < other.ids.size(); ++i)
      ids.emplace(Pair(other.src[i], other.dst[i]), &own == &other ? own.ids[i] : -1);
    own.clear();
    for (const auto& [ends, id] : ids) own.add(ends.second, ends.first, id);
    if (!step.mutual || &own == &other) return;
    other.clear();
    for (const auto& [ends, id] : ids) other.add(ends.first, ends.second, -1);
  }

  const RandomCase& case_;
  const SamplerOptions& options_;
  const TypedSample& got_;
  std::vector<Nodes> nodes_{case_.num_nodes.size()};
  std::vector<Edges> edges_{case_.types.size()};
  std::map<std::size_t, std::set<Pair>> hidden_;
};

TEST(Sampler, EqualsAPlainLoopWithAnyOptions) {
  for (int round = 0; round < 180 && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    const Threads threads(1 + (round / 3 % 3));
    RandomCase given(round, round % 47 == 0 ? 40 : 1);
    if (given.options.weighted) {  // The picks must be there to be read.
      given.options.induced = false;
      given.options.mirrors.clear();
    }
    PlainSampler(given, given.sampler().sample(given.seeds(), round), round).expect_same();
  }
}

TEST(Sampler, IsTheSameOnAnyThreadsAndSegments) {
  const auto scatter = [](const Graph& graph) {
    GraphTables tables = graph.tables();
    tables.indptr = fragmented(tables.indptr);
    tables.indices = fragmented(tables.indices);
    return Graph::from_tables(tables);
  };
  for (int round = 0; round < 8; ++round) {
    const RandomCase given(round, 100);
    const auto arrays = [&](int count, const std::function<Graph(const Graph&)>& place) {
      const Threads threads(count);
      const TypedSample sample = given.sampler(place).sample(given.seeds(), 0);
      std::string bytes;
      for_each_array(sample, [&](const Array& array, bool /*is_edge_ids*/) {
        bytes.append(reinterpret_cast<const char*>(array.data), array.nbytes()).append("|");
      });
      return bytes;
    };
    EXPECT_TRUE(arrays(1, std::identity()) == arrays(5, scatter)) << round;
  }
}

TEST(Sampler, TakesTimesFromSourcesAndSharesTablesThatAreInOrder) {
  const Graph graph = Graph::from_edges({Ids{2, 0, 1, 0}, Ids{0, 0, 0, 1}, std::nullopt, 3});
  const Graph timed = graph.with_source_times(Ids{30, -20, 10});
  timed.validate();
  EXPECT_EQ(timed.num_nodes(), 2);
  const Sampler sampler({3, 2}, {{timed, {-1}, 0, 1}},
                        {.num_hops = 1, .disjoint = true, .seed_type = 1});
  EXPECT_EQ(
      to_vector(sampler.sample({Ids{0, 1, 1}, std::nullopt, Ids{10, 29, 30}}, 0).edges[0].ids),
      (Ids{2, 0, 3}));
  EXPECT_EQ(graph.with_times(Ids{1, 1, 2, 0}).indices().whole().data, graph.indices().whole().data);
}

TEST(Sampler, RefusesWhatDoesNotAgree) {
  using Error = std::invalid_argument;
  const Graph graph = Graph::from_edges({Ids{2, 0}, Ids{0, 1}, 2, 3});
  const auto make = [&](const SamplerOptions& options) {
    return Sampler({3, 2}, {{graph, {}, 0, 1}}, options);
  };
  EXPECT_ERROR(std::out_of_range, Graph::from_edges({Ids{3}, Ids{0}, 9, 3}), "src in [0, 3)");
  EXPECT_ERROR(Error, graph.with_weights(std::vector{1.0, std::nan("")}), "for edge 1");
  EXPECT_ERROR(TypeError, graph.with_times(std::vector{1.0, 2.0}), "integer times");
  EXPECT_ERROR(Error, graph.with_source_times(iota(2)), "one value per node (3)");
  EXPECT_ERROR(Error, graph.with_weights(iota(2)).with_times(iota(2)), "times first");
  EXPECT_ERROR(Error, Sampler(graph, {1}), "from 2 to 2 nodes, got 3 and 2");
  EXPECT_ERROR(Error, make({.num_hops = 1}), "a fan-out for each hop");
  EXPECT_ERROR(Error, make({.seed_type = 2}), "2 node types, got 2");
  EXPECT_ERROR(Error, make({.mirrors = {{0, 0}}}), "the other way");
  EXPECT_ERROR(Error, make({.links = LinkOptions{.hidden = {0}}}), "a hidden edge type");
  EXPECT_ERROR(Error, make({.links = LinkOptions{{}, {}, Negatives::kTriplet, 1.5}}), "whole");
  EXPECT_ERROR(Error, make({}).sample({Ids{0}, Ids{0}}, 0), "nodes, got links");
  EXPECT_ERROR(Error, make({}).sample({Ids{0}, std::nullopt, Ids{0}}, 0), "not disjoint");
  EXPECT_ERROR(std::out_of_range,
               make({.links = LinkOptions{{0}, {1}}}).sample({Ids{2}, Ids{2}}, 0),
               "destinations in [0, 2)");
}

TEST(Sampler, NeverLeavesADamagedGraph) {
  const auto table = [](const Ids& values) { return Table::copy_of(values); };
  for (const Graph& graph : {Graph::from_tables(table({0, 3, 2}), table({0, 1})),
                             Graph::from_tables(table({0, 2, 2}), table({0, 2}))}) {
    const auto sample = [&](const SamplerOptions& options) {
      return Sampler({2}, {{graph, {}}}, options).sample({Ids(40), Ids(40)}, 0);
    };
    const LinkOptions strict{.negatives = Negatives::kBinary, .avoided = {graph}};
    EXPECT_ERROR(std::invalid_argument, sample({.induced = true, .links = LinkOptions{}}),
                 "damaged");
    EXPECT_ERROR(std::invalid_argument, sample({.links = LinkOptions{.hidden = {0}}}), "damaged");
    EXPECT_ERROR(std::invalid_argument, sample({.links = strict}), "damaged");
    EXPECT_ERROR(std::invalid_argument, graph.with_times(Ids{1, 0}), "damaged");
  }
  // Tables that are not those of the weights give wrong picks, but among the node's own edges.
  std::mt19937_64 rng(0);
  GraphTables tables = Graph::from_edges(Ids(300), Ids(300)).tables();
  std::vector<std::uint64_t> noise(300);
  std::ranges::generate(noise, rng);
  tables.weights = Table::copy_of(std::vector<float>(300, std::nanf("")));
  tables.aliases = Table::copy_of(noise);
  tables.positives = Table::copy_of(std::vector<std::uint32_t>{299});
  for (const std::int64_t fanout : {5, 298, 299}) {
    const Sample sample = sample_neighbors(Graph::from_tables(tables), Ids(9),
                                           {.fanouts = {fanout}, .weighted = true});
    EXPECT_LT(std::ranges::max(to_vector(sample.edge_ids)), 300);
  }
}

}  // namespace
}  // namespace hopstore::test
