// The distributions of weighted picks and of negatives.
#include <array>
#include <cmath>
#include <map>

#include "sample/masses.h"
#include "support.h"

namespace hopstore::test {
namespace {

/// For each outcome. A `long double` holds the ratio of any two doubles.
using Chances = std::map<Ids, long double>;

/// Each outcome within 4.5 deviations, and none that has no chance.
void expect_frequencies(std::map<Ids, int> counts, const Chances& chances, int draws) {
  for (const auto& [outcome, exact] : chances) {
    const double chance = std::min(static_cast<double>(exact), 1.0);
    const double slack =
        (4.5 * std::sqrt(draws * chance * (1 - chance))) + (chance > 1e-7 ? 2 : 0.5);
    EXPECT_NEAR(counts[outcome], draws * chance, slack) << testing::PrintToString(outcome);
    counts.erase(outcome);
  }
  EXPECT_TRUE(counts.empty()) << testing::PrintToString(counts);
}

/// Edges into one node that have the same weight.
struct Kind {
  double weight;
  int size = 1;
  bool is_hidden = false;
};

/// How many edges of each kind are picked, one draw after the other.
Chances chances_of(const std::vector<Kind>& kinds, int fanout, bool replace) {
  Chances chances{{Ids(kinds.size()), 1}};
  for (int draw = 0; draw < fanout; ++draw) {
    Chances next;
    for (const auto& [taken, chance] : chances) {
      std::vector<long double> left(kinds.size());
      for (std::size_t k = 0; k < kinds.size(); ++k) {
        if (!kinds[k].is_hidden)
          left[k] =
              kinds[k].weight * static_cast<long double>(kinds[k].size - (replace ? 0 : taken[k]));
      }
      const long double total = std::reduce(left.begin(), left.end());
      if (total == 0) return chances;
      for (std::size_t k = 0; k < kinds.size(); ++k) {
        Ids more = taken;
        ++more[k];
        if (chance * left[k] / total > 1e-12) next[more] += chance * left[k] / total;
      }
    }
    chances = std::move(next);
  }
  return chances;
}

void expect_weighted_picks(const std::vector<Kind>& kinds, int fanout, bool replace, int draws) {
  SCOPED_TRACE(testing::Message() << kinds[0].weight << ", " << fanout << ", replace " << replace);
  Ids kind_of;
  for (std::size_t k = 0; k < kinds.size(); ++k) kind_of.insert(kind_of.end(), kinds[k].size, k);
  std::shuffle(kind_of.begin(), kind_of.end(), std::mt19937_64(0));
  Ids src;
  std::vector<double> weights;
  for (const std::int64_t k : kind_of) {
    src.push_back(kinds[k].is_hidden ? 1 : 2);
    weights.push_back(kinds[k].weight);
  }
  const Graph star = Graph::from_edges(src, Ids(src.size()), 3).with_weights(weights);
  const Sampler sampler({3}, {{star, {fanout}}},
                        {.num_hops = 1,
                         .replace = replace,
                         .weighted = true,
                         .disjoint = true,
                         .links = LinkOptions{.hidden = {0}}});
  const SampledEdges edges = sampler.sample({Ids(draws, 1), Ids(draws, 0)}, 1).edges[0];
  const Ids ids = to_vector(edges.ids);
  const Ids ends = to_vector(edges.ends);
  std::vector<Ids> outcomes(draws, Ids(kinds.size()));
  for (std::size_t i = 0; i < ids.size(); ++i)
    ++outcomes[ends[ids.size() + i] - draws][kind_of[ids[i]]];
  std::map<Ids, int> counts;
  for (const Ids& outcome : outcomes) ++counts[outcome];
  expect_frequencies(counts, chances_of(kinds, fanout, replace), draws);
}

TEST(WeightedPicks, FollowAnyWeights) {
  for (const std::vector<Kind>& kinds : std::vector<std::vector<Kind>>{
           {{0}, {1}, {3}, {2}, {0.5}},
           {{1e308}, {1e-300}, {3e-300}, {2e-300}, {0}},
           {{1.7e308}, {1e308}, {5e307}, {1e308}},
           {{1}, {5e-324}, {1e-323}, {1.5e-323}},
           {{2}, {0x1p-901}, {0x1p-900}, {0x1p-899}},  // Around where tiny weights are scaled.
           {{30}, {1}, {2}, {3}, {4, 2, true}},        // The tries run out now and then.
           {{1e9, 2, true}, {1}, {2}, {5}, {0, 1, true}}}) {
    expect_weighted_picks(kinds, 2, false, 5000);
    expect_weighted_picks(kinds, 2, true, 5000);
  }
}

TEST(WeightedPicks, FollowTheWeightsOfAHub) {
  expect_weighted_picks({{1, 5000}, {0, 3000}, {2000, 2}, {100, 40, true}}, 3, false, 3000);
  expect_weighted_picks({{1, 100}, {4, 30}, {0, 20}, {9, 5, true}}, 70, false, 1500);
  expect_weighted_picks({{1e30, 40}, {1, 40}, {3, 30}}, 70, false, 1500);
  expect_weighted_picks({{2, 3}, {0, 90}}, 70, false, 2);
}

TEST(WeightedPicks, HaveAliasTablesThatImplyTheWeights) {
  std::mt19937_64 rng(0);
  for (int round = 0; round < 60; ++round) {
    std::vector<double> weights(1 + (rng() % (round < 30 ? 8 : 300)));
    const int spread = std::array{1, 10, 2000}[round % 3];
    for (double& weight : weights)
      weight = std::ldexp(rng() % 4, static_cast<int>(rng() % spread) - (spread / 2));
    weights[0] += 1;
    const Ids zeros(weights.size());
    const Graph graph = Graph::from_edges(zeros, zeros).with_weights(weights);
    std::vector<double> implied(weights.size());
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const std::uint64_t entry = graph.view().weights.aliases[i];
      const double keep = std::ldexp(entry >> 32, -32);
      implied[i] += keep / static_cast<double>(weights.size());
      implied.at(entry & 0xFFFFFFFF) += (1 - keep) / static_cast<double>(weights.size());
    }
    const double total = std::reduce(weights.begin(), weights.end());
    for (std::size_t i = 0; i < weights.size(); ++i)
      ASSERT_NEAR(implied[i], weights[i] / total, weights[i] > 0 ? 0x1p-31 : 0) << round;
  }
}

TEST(Masses, SumsAndDrawsWithinEachRange) {
  const std::vector<double> all{3, 1, 1e300, 2, 1e-300, 3e-300, 1, 5, 1, 2, 4};
  for (const std::int64_t size : {1, 2, 7, 8, 11}) {
    const Masses masses{std::span(all.data(), size)};
    for (std::int64_t begin = 0; begin < size; ++begin) {
      for (std::int64_t end = begin + 1; end <= size; ++end) {
        const double total = std::reduce(all.begin() + begin, all.begin() + end);
        EXPECT_DOUBLE_EQ(masses.sum(begin, end), total);
        Ids counts(size);
        for (std::uint64_t i = 0; i < 255; ++i) ++counts.at(masses.draw(begin, end, i << 56));
        ++counts.at(masses.draw(begin, end, ~std::uint64_t{0}));
        for (std::int64_t i = 0; i < size; ++i) {
          const bool is_inside = i >= begin && i < end;
          EXPECT_NEAR(counts[i], is_inside ? all[i] / total * 256 : 0, is_inside ? 1.5 : 0);
        }
      }
    }
  }
}

/// The first `count` of 4 x 5 pairs, in an order that ends with (1, 4), (2, 0) and (0, 2). Each is
/// an edge of one or both of two graphs.
std::vector<Graph> first_pairs(int count, std::array<std::array<bool, 5>, 4>& is_real) {
  const Ids order{15, 0, 6, 13, 19, 1, 3, 5, 7, 8, 11, 12, 14, 16, 17, 18, 4, 9, 10, 2};
  std::vector<Graph> graphs;
  for (const int skipped : {0, 1}) {
    Ids src;
    Ids dst;
    for (int i = 0; i < 2 * count; ++i) {
      if (i % count % 3 == skipped) continue;
      is_real[src.emplace_back(order[i % count] / 5)][dst.emplace_back(order[i % count] % 5)] =
          true;
    }
    graphs.push_back(Graph::from_edges({src, dst, 5, 4}));
  }
  return graphs;
}

TEST(Negatives, FollowTheWeightsAmongThePairsThatAreAllowed) {
  constexpr int kDraws = 2000;
  const std::array weights{Ids{1, 3, 2, 0}, Ids{2, 0, 1, 1, 4}};
  const std::array times{Ids{5, 7, 1, 1}, Ids{3, 1, 2, 9, 6}};
  const Ids sources{0, 1};
  const Ids link_times{5, 9};
  for (int round = 0; round < 24; ++round) {
    SCOPED_TRACE(round);
    const bool is_binary = round % 2 == 0;
    const bool weighted = round / 2 % 2 == 0;
    const bool timed = round / 4 % 2 == 0;
    std::array<std::array<bool, 5>, 4> is_real{};
    const auto end = [&](std::size_t side) {
      return LinkEnd{side, weighted ? std::optional<ArrayView>(weights[side]) : std::nullopt,
                     times[side]};
    };
    // With 16 real edges most tries fail, and the rest is drawn from what is left.
    const LinkOptions links{end(0), end(1), is_binary ? Negatives::kBinary : Negatives::kTriplet,
                            kDraws, first_pairs(std::array{0, 5, 16}[round / 8], is_real)};
    const TypedSample sample =
        Sampler({4, 5}, {}, {.disjoint = true, .links = links})
            .sample({sources, Ids(2), timed ? std::optional<ArrayView>(link_times) : std::nullopt},
                    round);
    const Ids src = to_vector(sample.nodes[0].ids);
    const Ids dst = to_vector(sample.nodes[1].ids);
    for (int link = 0; link < 2; ++link) {
      const auto mass = [&](int side, std::int64_t node) -> std::int64_t {
        if (side == 0 && !is_binary) return node == sources[link] ? 1 : 0;
        if (timed && times[side][node] > link_times[link]) return 0;
        return weighted ? weights[side][node] : 1;
      };
      Chances chances;
      long double total = 0;
      for (int pair = 0; pair < 20; ++pair) {
        if (!is_real[pair / 5][pair % 5])
          total += chances[{pair / 5, pair % 5}] = mass(0, pair / 5) * mass(1, pair % 5);
      }
      for (auto& [pair, chance] : chances) chance /= total;
      std::map<Ids, int> counts;
      for (std::size_t j = 2 + link; j < dst.size(); j += 2)
        ++counts[{src[is_binary ? j : link], dst[j]}];
      expect_frequencies(counts, chances, kDraws);
    }
  }
}

TEST(Negatives, SayWhenNoneIsLeft) {
  std::array<std::array<bool, 5>, 4> is_real{};
  const Ids times{3, 3, 4, 3, 3};
  const auto draw = [&](Negatives mode, int real, std::int64_t time) {
    const LinkOptions links{{0}, {1, std::nullopt, times}, mode, 1, first_pairs(real, is_real)};
    return Sampler({4, 5}, {}, {.disjoint = true, .links = links})
        .sample({Ids{1}, Ids{0}, Ids{time}}, 0);
  };
  EXPECT_EQ(to_vector(draw(Negatives::kBinary, 19, 4).nodes[1].ids), (Ids{0, 2}));
  EXPECT_ERROR(std::invalid_argument, draw(Negatives::kBinary, 19, 3), "at time 3, but every pair");
  EXPECT_ERROR(std::invalid_argument, draw(Negatives::kTriplet, 19, 4), "node 1 has a real edge");
  EXPECT_ERROR(std::invalid_argument, draw(Negatives::kBinary, 0, 2), "no destination");
}

}  // namespace
}  // namespace hopstore::test
