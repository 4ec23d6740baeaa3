#include "sample/negatives.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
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

std::vector<Lists> NegativeSampler::lists_of(std::span<const std::int64_t> nodes) const {
  static_cast<void>(vote(true));
  std::vector<Lists> all;
  all.reserve(avoided_.size());
  for (const Graph& graph : avoided_) all.emplace_back(graph, nodes);
  return all;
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
  for (std::int64_t round = 0; !wishes.empty() && (round < kLeastRounds || budget > 0); ++round) {
    for (const auto& [i, sources, destinations, own] : wishes) {
      if (is_binary_)
        pairs.src[i] = sources_.node(sources_.masses().draw(0, sources, own.word(2 * round)));
      pairs.dst[i] = destinations_.node(
          destinations_.masses().draw(0, destinations, own.word((2 * round) + 1)));
    }
    if (avoided_.empty()) return;
    budget -= keep_real(pairs, wishes);
  }
  if (wishes.empty()) return;
  std::vector<std::int64_t> nodes(hosts_ ? avoided_[0].num_nodes() : 0);
  std::iota(nodes.begin(), nodes.end(), 0);
  const std::vector<Lists> all = lists_of(nodes);
  is_binary_ ? draw_free_pairs(pairs, std::move(wishes), all)
             : draw_free_destinations(pairs, std::move(wishes), all);
}

std::int64_t NegativeSampler::keep_real(const Pairs& pairs, std::vector<Wish>& wishes) const {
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
  for (const Lists& lists : lists_of(drawn.destinations())) {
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

void NegativeSampler::draw_free_pairs(const Pairs& pairs, std::vector<Wish> wishes,
                                      const std::vector<Lists>& all) const {
  const auto limits = [](const Wish& wish) { return std::pair(wish.sources, wish.destinations); };
  std::ranges::stable_sort(wishes, {}, limits);
  for (auto wish = wishes.begin(); wish != wishes.end();) {
    const auto group = limits(*wish);
    const auto free_sources = [&](std::int64_t node) {
      return FreeItems(sources_.masses(), group.first, taken_sources(all, node, group.first));
    };
    std::vector<std::int64_t> nodes;
    std::vector<double> masses;
    for (std::int64_t rank = 0; rank < group.second; ++rank) {
      const FreeItems free = free_sources(destinations_.node(rank));
      if (free.empty()) continue;
      nodes.push_back(destinations_.node(rank));
      masses.push_back(std::max(free.mass() * destinations_.masses().sum(rank, rank + 1),
                                std::numeric_limits<double>::min()));
    }
    if (nodes.empty())
      throw_no_negative(pairs, wish->index, "every pair that may be drawn is a real edge");
    const Masses open(masses);
    for (; wish != wishes.end() && limits(*wish) == group; ++wish) {
      const std::int64_t node = nodes[open.draw(0, open.size(), wish->random.word(-3))];
      pairs.src[wish->index] = sources_.node(free_sources(node).draw(wish->random));
      pairs.dst[wish->index] = node;
    }
  }
}

void NegativeSampler::draw_free_destinations(const Pairs& pairs, std::vector<Wish> wishes,
                                             const std::vector<Lists>& all) const {
  std::map<std::int64_t, std::vector<std::int64_t>> taken;  // Each source's ranks.
  constexpr std::int64_t kFilterMask = (1 << 16) - 1;
  std::vector<bool> filter(kFilterMask + 1);  // Spares most edges the search.
  std::int64_t most = 0;
  for (const Wish& wish : wishes) {
    taken.try_emplace(pairs.src[wish.index]);
    filter[pairs.src[wish.index] & kFilterMask] = true;
    most = std::max(most, wish.destinations);
  }
  for (std::int64_t rank = 0; rank < most; ++rank) {
    for (const Lists& lists : all) {
      lists.for_each_edge(destinations_.node(rank), [&](std::int64_t, std::int64_t source) {
        if (!filter[source & kFilterMask]) return;
        const auto found = taken.find(source);
        if (found == taken.end()) return;
        if (found->second.empty() || found->second.back() != rank) found->second.push_back(rank);
      });
    }
  }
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
