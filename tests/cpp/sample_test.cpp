#include <array>
#include <limits>
#include <map>

#include "kernels/cpu/relabel.h"
#include "plain_picks.h"
#include "support.h"

namespace hopstore::test {
namespace {

/// Numbers nodes in order of first appearance.
struct Numbering {
  explicit Numbering(const Ids& seeds) : nodes(seeds) {
    for (std::int64_t i = 0; i < std::ssize(seeds); ++i) positions.emplace(seeds[i], i);
  }

  std::int64_t operator()(std::int64_t node) {
    const auto [entry, is_new] = positions.emplace(node, std::ssize(nodes));
    if (is_new) nodes.push_back(node);
    return entry->second;
  }

  Ids nodes;
  std::map<std::int64_t, std::int64_t> positions;
};

/// A sample's arrays, one after the other: nodes, sources, destinations, ids and counts.
using Flat = std::vector<Ids>;

Flat plain_sample(const Ids& src, const Ids& dst, const Ids& seeds, const SampleOptions& options) {
  std::map<std::int64_t, Ids> incoming;
  for (std::int64_t edge = 0; edge < std::ssize(src); ++edge) incoming[dst[edge]].push_back(edge);
  Numbering number(seeds);
  Ids rows;
  Ids columns;
  Ids edge_ids;
  Ids nodes_per_hop{std::ssize(seeds)};
  Ids edges_per_hop;
  for (std::size_t hop = 0; hop < options.fanouts.size(); ++hop) {
    const std::int64_t end = std::ssize(number.nodes);
    const std::int64_t begin = end - nodes_per_hop.back();
    const std::int64_t edges_before = std::ssize(rows);
    for (std::int64_t at = begin; at < end; ++at) {
      const Ids& edges = incoming[number.nodes[at]];
      const auto random = RandomStream(options.seed).child(hop).child(0).child(at - begin);
      for (const auto pick :
           plain_picks(std::ssize(edges), options.fanouts[hop], options.replace, random)) {
        rows.push_back(number(src[edges[pick]]));
        columns.push_back(at);
        edge_ids.push_back(edges[pick]);
      }
    }
    nodes_per_hop.push_back(std::ssize(number.nodes) - end);
    edges_per_hop.push_back(std::ssize(rows) - edges_before);
  }
  rows.insert(rows.end(), columns.begin(), columns.end());
  return {number.nodes, rows, edge_ids, nodes_per_hop, edges_per_hop};
}

Flat flat_sample(const Graph& graph, const Ids& seeds, const SampleOptions& options) {
  const Sample sample = sample_neighbors(graph, seeds, options);
  return {to_vector(sample.nodes), to_vector(sample.edges), to_vector(sample.edge_ids),
          sample.nodes_per_hop, sample.edges_per_hop};
}

Table widened(const Table& table) {
  return Table::copy_of(table.gather(iota(table.num_rows()), DType::kInt64));
}

TEST(Sample, EqualsAPlainLoopOnRandomGraphs) {
  std::mt19937_64 rng(0);
  for (int round = 0; round < 150; ++round) {
    const Threads threads(1 + (round % 3));
    // Spreading the ids out makes some hops use the hash table, and some switch to the bitmap.
    const std::int64_t spread = std::array{1, 40, 2000}[rng() % 3];
    const auto nodes = static_cast<std::int64_t>(1 + (rng() % 150));
    const auto edges = static_cast<std::int64_t>(rng() % 3000);
    Ids src = random_ids(rng, edges, nodes);
    Ids dst = random_ids(rng, edges, nodes);
    Ids seeds = random_ids(rng, static_cast<std::int64_t>(rng() % 12), nodes);
    for (Ids* ids : {&src, &dst, &seeds}) {
      for (std::int64_t& id : *ids) id *= spread;
    }
    SampleOptions options{random_ids(rng, round % 5, 21), rng() % 3 == 0, rng()};
    for (std::int64_t& fanout : options.fanouts) fanout = fanout == 20 ? 70 : fanout - 1;

    const Graph graph = Graph::from_edges(src, dst, nodes * spread);
    ASSERT_EQ(flat_sample(graph, seeds, options), plain_sample(src, dst, seeds, options)) << round;
  }
}

TEST(Sample, EqualsAPlainLoopForEachWayOfPicking) {
  std::mt19937_64 rng(1);
  const Ids src = random_ids(rng, 2000, 8);
  const Ids dst = random_ids(rng, 2000, 8);
  const Graph graph = Graph::from_edges(src, dst);
  for (std::int64_t fanout = 0; fanout < 280; ++fanout) {
    const SampleOptions options{{fanout}, false, rng()};
    ASSERT_EQ(flat_sample(graph, iota(8), options), plain_sample(src, dst, iota(8), options));
  }
}

TEST(Sample, IsTheSameOnAnyThreadsSegmentsAndIdWidths) {
  std::mt19937_64 rng(2);
  const Ids src = random_ids(rng, 600'000, 60'000);
  const Ids dst = random_ids(rng, 600'000, 60'000);
  const Ids seeds = random_ids(rng, 1024, 60'000);
  const SampleOptions options{{10, 10, 8}, false, 7};
  const Graph graph = Graph::from_edges(src, dst);
  const Table edge_ids = graph.edge_ids().value();  // NOLINT(bugprone-unchecked-optional-access)
  const Graph scattered = Graph::from_tables(
      fragmented(graph.indptr()), fragmented(widened(graph.indices())), widened(edge_ids));
  const Flat expected = plain_sample(src, dst, seeds, options);
  for (const int count : {1, 2, 8}) {
    const Threads threads(count);
    EXPECT_TRUE(flat_sample(graph, seeds, options) == expected);
    EXPECT_TRUE(flat_sample(scattered, seeds, options) == expected);
  }
}

TEST(Sample, KeepsItsBitsFromReleaseToRelease) {
  const Graph star = Graph::from_edges(iota(1000), Ids(1000));
  EXPECT_EQ(flat_sample(star, {0}, {{5}, false, 42})[2], (Ids{880, 273, 17, 133, 178}));
  const SampleOptions weighted{{5}, false, 42, true};
  Ids weights = iota(1000);
  EXPECT_EQ(flat_sample(star.with_weights(weights), {0}, weighted)[2],
            (Ids{688, 274, 991, 933, 910}));
  weights[7] = std::int64_t{1} << 62;  // The tries run out.
  EXPECT_EQ(flat_sample(star.with_weights(weights), {0}, weighted)[2],
            (Ids{7, 203, 781, 587, 475}));
  EXPECT_EQ(to_vector(epoch_order(6, 42, 1)), (Ids{5, 2, 1, 3, 0, 4}));
  EXPECT_EQ(batch_seed(42, 1, 2), 4288795313491023803ULL);
}

TEST(Sample, RelabelsIdsBeyond32Bits) {
  std::mt19937_64 rng(3);
  const Ids seeds{5L << 32, 7, 5L << 32};
  cpu::Relabeller relabeller(Table::copy_of(seeds).gather(iota(3)), 1L << 50);
  Numbering number(seeds);
  for (const std::int64_t count : {10, 3, 5000}) {
    Ids ids = random_ids(rng, count, 2000);
    for (std::int64_t& id : ids) id <<= 32;
    Ids expected = ids;
    for (std::int64_t& id : expected) id = number(id);
    relabeller.start(ids);
    relabeller.advance(count);
    relabeller.finish();
    EXPECT_EQ(ids, expected);
  }
  EXPECT_EQ(to_vector(relabeller.result()), number.nodes);
}

TEST(Sample, KeepsNodeAndEdgeTypesApart) {
  // Users 2 and 1 rate item 0, and users 0 and 1 follow user 2.
  const Graph rates = Graph::from_edges({Ids{2, 1}, Ids{0, 0}, 1, 3});
  const Graph follows = Graph::from_edges(Ids{0, 1}, Ids{2, 2}, 3);
  const Ids all{-1, -1};
  const Sampler sampler({3, 1}, {{rates, all, 0, 1}, {follows, all, 0, 0}},
                        {.num_hops = 2, .seed_type = 1});

  const TypedSample sample = sampler.sample({Ids{0}}, 0);

  EXPECT_EQ(to_vector(sample.nodes[0].ids), (Ids{2, 1, 0}));
  EXPECT_EQ(sample.nodes[0].per_hop, (Ids{0, 2, 1}));
  EXPECT_EQ(sample.nodes[1].per_hop, (Ids{1, 0, 0}));
  EXPECT_EQ(to_vector(sample.edges[0].ends), (Ids{0, 1, 0, 0}));
  EXPECT_EQ(to_vector(sample.edges[1].ends), (Ids{2, 1, 0, 0}));
  EXPECT_EQ(sample.edges[1].per_hop, (Ids{0, 2}));
}

TEST(Sample, NeverLeavesADamagedGraph) {
  std::mt19937_64 rng(4);
  constexpr auto kMax = std::numeric_limits<std::int64_t>::max();
  const Graph sound = Graph::from_edges(random_ids(rng, 200, 20), random_ids(rng, 200, 20), 20);
  for (int round = 0; round < 90; ++round) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
    const std::array sources{sound.indptr(), sound.indices(), sound.edge_ids().value()};
    const std::array tables{widened(sources[0]), widened(sources[1]), widened(sources[2])};
    const std::int64_t damage = Ids{-1, 201, 1L << 32, kMax, -kMax - 1}[round % 5];
    tables[round % 3].scatter(Ids{1 + (round % 19)}, Ids{damage});
    const Graph graph = Graph::from_tables(tables[0], tables[1], tables[2]);
    EXPECT_ERROR(std::invalid_argument, sample_neighbors(graph, iota(20), {{-1}}),
                 "The graph is damaged");
  }
}

TEST(Sample, RefusesBadSeedsAndImpossibleSizes) {
  const Graph graph = Graph::from_edges(iota(10), iota(10));
  EXPECT_ERROR(std::out_of_range, flat_sample(graph, {10}, {{1}}), "seeds in [0, 10), got 10");
  const SampleOptions endless{{std::numeric_limits<std::int64_t>::max()}, true};
  EXPECT_ERROR(OutOfMemory, flat_sample(graph, iota(10), endless), "[sample] Wanted");
}

}  // namespace
}  // namespace hopstore::test
