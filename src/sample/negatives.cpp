#include "sample/negatives.h"

#include <algorithm>
#include <limits>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>

#include "comm/hosts.h"
#include "comm/internal.h"
#include "core/message.h"
#include "graph/internal.h"
#include "hopstore/hosts.h"
#include "sample/pair_set.h"

namespace hopstore {
namespace {

// The rounds of tries count up from 0, and the draws from what is left down from -1.
constexpr std::int64_t kLeastRounds = 4;

// The most that one fetch from other hosts is for, beyond one round of tries.
constexpr std::int64_t kNodesPerFetch = 1 << 16;
constexpr std::int64_t kEdgesPerFetch = 1 << 22;  // On average.

/// The items below `limit` but for the `taken` ones, which are sorted and distinct.
class FreeItems {
 public:
  FreeItems(const Masses& items, std::int64_t limit, std::span<const std::int64_t> taken)
      : items_(items) {
    std::vector<double> masses;
    std::int64_t begin = 0;
    const auto add_gap = [&](std::int64_t end) {
      if (begin < end) {
        gaps_.emplace_back(begin, end);
        masses.push_back(items.sum(begin, end));
      }
      begin = end + 1;
    };
    for (const std::int64_t item : taken) add_gap(std::min(item, limit));
    add_gap(limit);
    masses_ = Masses(masses);
  }

  [[nodiscard]] bool empty() const { return gaps_.empty(); }
  [[nodiscard]] double mass() const { return masses_.sum(0, masses_.size()); }

  [[nodiscard]] std::int64_t draw(RandomStream random) const {
    const auto [begin, end] = gaps_[masses_.draw(0, masses_.size(), random.word(-1))];
    return items_.draw(begin, end, random.word(-2));
  }

 private:
  const Masses& items_;
  std::vector<std::pair<std::int64_t, std::int64_t>> gaps_;
  Masses masses_;
};

template <typename... Parts>
[[noreturn]] void throw_no_negative(const NegativeSampler::Pairs& pairs, std::int64_t index,
                                    const Parts&... why) {
  const std::string when =
      pairs.times.empty() ? "" : " at time " + std::to_string(pairs.times[index]);
  throw std::invalid_argument(
      message("sample", "Expected a negative to draw", when, ", but ", why..., "."));
}

}  // namespace

NegativeSampler::NegativeSampler(std::string_view op, const LinkOptions& options,
                                 std::int64_t num_sources, std::int64_t num_destinations,
                                 const Stream& stream)
    : is_binary_(options.negatives == Negatives::kBinary),
      sources_(op, "src", is_binary_ ? options.src : LinkEnd{}, num_sources, stream),
      destinations_(op, "dst", options.dst, num_destinations, stream) {
  for (const Graph& graph : options.avoided) {
    if (graph.num_sources() != num_sources || graph.num_nodes() != num_destinations) {
      throw std::invalid_argument(message(op, "Expected avoided edges from ", num_sources, " to ",
                                          num_destinations, " nodes, got ", graph.num_sources(),
                                          " and ", graph.num_nodes(), "."));
    }
    avoided_.push_back(edges_on_host(graph, stream));
    if (!hosts_) hosts_ = hosts_of(graph);
  }
}

void NegativeSampler::draw(const Pairs& pairs, RandomStream random) const {
  if (!hosts_) return draw_all(pairs, random);
  across_hosts(*hosts_, "sample", [&](const Communicator& /*comm*/) {
    draw_all(pairs, random);
    while (vote(false)) {
      for (const Graph& graph : avoided_) static_cast<void>(Lists(graph, {}));
    }
  });
}

bool NegativeSampler::vote(bool wants) const {
  if (!hosts_) return wants;
  return made_across_hosts(*hosts_, "sample", [&](const Communicator& comm) {
    return std::ranges::max(gather_values(comm, "sample negatives", static_cast<char>(wants))) != 0;
  });
}

std::vector<Lists> NegativeSampler::lists_of(std::vector<std::int64_t> nodes) const {
  std::ranges::sort(nodes);
  nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
  static_cast<void>(vote(true));
  std::vector<Lists> all;
  all.reserve(avoided_.size());
  for (const Graph& graph : avoided_) all.emplace_back(graph, nodes);
  return all;
}

std::int64_t NegativeSampler::nodes_per_fetch() const {
  std::int64_t edges = 0;
  for (const Graph& graph : avoided_) edges += graph.num_edges();
  const std::int64_t degree = 1 + (edges / std::max<std::int64_t>(avoided_[0].num_nodes(), 1));
  return std::clamp<std::int64_t>(kEdgesPerFetch / degree, 1, kNodesPerFetch);
}

template <typename Node, typename Visit>
void NegativeSampler::for_each_list(std::int64_t count, const Node& node,
                                    const Visit& visit) const {
  const std::int64_t step = hosts_ ? nodes_per_fetch() : count;
  for (std::int64_t begin = 0; begin < count; begin += step) {
    const std::int64_t end = std::min(begin + step, count);
    std::vector<std::int64_t> nodes;
    for (std::int64_t i = begin; hosts_ && i < end; ++i) nodes.push_back(node(i));
    const std::vector<Lists> all = lists_of(std::move(nodes));
    for (std::int64_t i = begin; i < end; ++i) visit(i, all);
  }
}

std::int64_t NegativeSampler::tried_destination(const Wish& wish, std::int64_t round) const {
  return destinations_.node(
      destinations_.masses().draw(0, wish.destinations, wish.random.word((2 * round) + 1)));
}

void NegativeSampler::draw_all(const Pairs& pairs, RandomStream random) const {
  std::vector<Wish> wishes;
  for (std::int64_t i = 0; i < std::ssize(pairs.dst); ++i) {
    const std::int64_t* time = pairs.times.empty() ? nullptr : &pairs.times[i];
    const Wish& wish = wishes.emplace_back(
        Wish{i, sources_.count_until(time), destinations_.count_until(time), random.child(i)});
    if (wish.sources > 0 && wish.destinations > 0) continue;
    throw_no_negative(pairs, i, "no ", wish.sources > 0 ? "destination" : "source",
                      " that may be drawn is that early");
  }
  std::int64_t budget = destinations_.masses().size();
  for (const Graph& graph : avoided_) budget += graph.num_edges();
  std::vector<Lists> all;
  std::int64_t fetched = 0;  // The rounds before it find their lists there.
  for (std::int64_t round = 0; !wishes.empty() && (round < kLeastRounds || budget > 0); ++round) {
    for (const Wish& wish : wishes) {
      if (is_binary_) {
        pairs.src[wish.index] =
            sources_.node(sources_.masses().draw(0, wish.sources, wish.random.word(2 * round)));
      }
      pairs.dst[wish.index] = tried_destination(wish, round);
    }
    if (avoided_.empty()) return;
    if (round == fetched) {
      // A try does not depend on those before it, so one fetch can serve as many rounds again.
      fetched += std::max<std::int64_t>(std::min(round, nodes_per_fetch() / std::ssize(wishes)), 1);
      std::vector<std::int64_t> nodes;
      for (std::int64_t ahead = round; hosts_ && ahead < fetched; ++ahead) {
        for (const Wish& wish : wishes) nodes.push_back(tried_destination(wish, ahead));
      }
      all = lists_of(std::move(nodes));
    }
    budget -= keep_real(pairs, wishes, all);
  }
  if (wishes.empty()) return;
  all.clear();
  is_binary_ ? draw_free_pairs(pairs, std::move(wishes))
             : draw_free_destinations(pairs, std::move(wishes));
}

std::int64_t NegativeSampler::keep_real(const Pairs& pairs, std::vector<Wish>& wishes,
                                        const std::vector<Lists>& all) const {
  constexpr std::int64_t kWorkPerTry = 64;  // In edges read.
  std::vector<std::int64_t> src;
  std::vector<std::int64_t> dst;
  for (const Wish& wish : wishes) {
    src.push_back(pairs.src[wish.index]);
    dst.push_back(pairs.dst[wish.index]);
  }
  const PairSet drawn(src, dst);
  std::vector<bool> is_real(drawn.size());
  std::int64_t work = kWorkPerTry * std::ssize(wishes);
  for (const Lists& lists : all) {
    work += drawn.find_in(lists, [&](std::int64_t pair, std::int64_t) { is_real[pair] = true; });
  }
  std::erase_if(wishes, [&](const Wish& wish) {
    return !is_real[drawn.index_of(pairs.src[wish.index], pairs.dst[wish.index])];
  });
  return work;
}

std::vector<std::int64_t> NegativeSampler::taken_sources(const std::vector<Lists>& all,
                                                         std::int64_t node,
                                                         std::int64_t limit) const {
  std::vector<std::int64_t> ranks;
  for (const Lists& lists : all) {
    lists.for_each_edge(node, [&](std::int64_t, std::int64_t source) {
      if (sources_.rank(source) < limit) ranks.push_back(sources_.rank(source));
    });
  }
  std::ranges::sort(ranks);
  ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());
  return ranks;
}

void NegativeSampler::draw_free_pairs(const Pairs& pairs, std::vector<Wish> wishes) const {
  const auto limits = [](const Wish& wish) { return std::pair(wish.sources, wish.destinations); };
  std::ranges::stable_sort(wishes, {}, limits);
  for (auto wish = wishes.begin(); wish != wishes.end();) {
    const auto group = limits(*wish);
    const auto free_sources = [&](std::int64_t node, const std::vector<Lists>& all) {
      return FreeItems(sources_.masses(), group.first, taken_sources(all, node, group.first));
    };
    std::vector<std::int64_t> nodes;
    std::vector<double> masses;
    const auto node_at = [&](std::int64_t rank) { return destinations_.node(rank); };
    for_each_list(group.second, node_at, [&](std::int64_t rank, const std::vector<Lists>& all) {
      const FreeItems free = free_sources(destinations_.node(rank), all);
      if (free.empty()) return;
      nodes.push_back(destinations_.node(rank));
      masses.push_back(std::max(free.mass() * destinations_.masses().sum(rank, rank + 1),
                                std::numeric_limits<double>::min()));
    });
    if (nodes.empty())
      throw_no_negative(pairs, wish->index, "every pair that may be drawn is a real edge");
    const Masses open(masses);
    const auto first = wish;
    for (; wish != wishes.end() && limits(*wish) == group; ++wish)
      pairs.dst[wish->index] = nodes[open.draw(0, open.size(), wish->random.word(-3))];
    const auto chosen = [&](std::int64_t i) { return pairs.dst[first[i].index]; };
    for_each_list(wish - first, chosen, [&](std::int64_t i, const std::vector<Lists>& all) {
      pairs.src[first[i].index] = sources_.node(free_sources(chosen(i), all).draw(first[i].random));
    });
  }
}

void NegativeSampler::draw_free_destinations(const Pairs& pairs, std::vector<Wish> wishes) const {
  std::map<std::int64_t, std::vector<std::int64_t>> taken;  // Each source's ranks.
  constexpr std::int64_t kFilterMask = (1 << 16) - 1;
  std::vector<bool> filter(kFilterMask + 1);  // Spares most edges the search.
  std::int64_t most = 0;
  for (const Wish& wish : wishes) {
    taken.try_emplace(pairs.src[wish.index]);
    filter[pairs.src[wish.index] & kFilterMask] = true;
    most = std::max(most, wish.destinations);
  }
  const auto node_at = [&](std::int64_t rank) { return destinations_.node(rank); };
  for_each_list(most, node_at, [&](std::int64_t rank, const std::vector<Lists>& all) {
    for (const Lists& lists : all) {
      lists.for_each_edge(destinations_.node(rank), [&](std::int64_t, std::int64_t source) {
        if (!filter[source & kFilterMask]) return;
        const auto found = taken.find(source);
        if (found == taken.end()) return;
        if (found->second.empty() || found->second.back() != rank) found->second.push_back(rank);
      });
    }
  });
  const auto choice = [&](const Wish& wish) {
    return std::pair(pairs.src[wish.index], wish.destinations);
  };
  std::ranges::stable_sort(wishes, {}, choice);
  for (auto wish = wishes.begin(); wish != wishes.end();) {
    const auto group = choice(*wish);
    const FreeItems free(destinations_.masses(), group.second, taken[group.first]);
    if (free.empty()) {
      throw_no_negative(pairs, wish->index, "node ", group.first,
                        " has a real edge to every destination that may be drawn");
    }
    for (; wish != wishes.end() && choice(*wish) == group; ++wish) {
      pairs.dst[wish->index] = destinations_.node(free.draw(wish->random));
    }
  }
}

}  // namespace hopstore
