#include "sample/links.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "core/message.h"
#include "graph/internal.h"
#include "hopstore/buffer_pool.h"
#include "memory/budget.h"
#include "sample/internal.h"
#include "sample/pair_set.h"

namespace hopstore {
namespace {

// Hops number their streams from 0.
constexpr std::uint64_t kNegativesStream = std::uint64_t{1} << 63;
constexpr std::int64_t kBytesPerNegative = 160;

using Values = std::vector<std::int64_t>;

Array as_array(std::span<const std::int64_t> values) {
  Array array = allocate("sample", {std::ssize(values)}, DType::kInt64);
  std::ranges::copy(values, array.values<std::int64_t>().begin());
  return array;
}

/// Appends `count` values that go through `values` again and again.
void append_cycling(Values& list, std::span<const std::int64_t> values, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) list.push_back(values[i % std::ssize(values)]);
}

void require_ends(std::string_view op, const EdgeType& type, std::size_t src, std::size_t dst) {
  if (type.src_type == src && type.dst_type == dst) return;
  throw std::invalid_argument(message(op, "Expected a hidden edge type from node type ", src,
                                      " to ", dst, ", got one from ", type.src_type, " to ",
                                      type.dst_type, "."));
}

}  // namespace

LinkSeeder::LinkSeeder(std::string_view op, const LinkOptions& options,
                       std::span<const std::int64_t> num_nodes,
                       std::span<const EdgeType> edge_types, const Stream& stream)
    : src_type_(checked_type(op, "node", options.src.node_type, num_nodes.size())),
      dst_type_(checked_type(op, "node", options.dst.node_type, num_nodes.size())),
      num_edge_types_(edge_types.size()),
      is_binary_(options.negatives == Negatives::kBinary),
      amount_(options.amount) {
  if (options.negatives != Negatives::kNone) {
    if (!(amount_ > 0 && amount_ <= 0x1p32) || (!is_binary_ && amount_ != std::floor(amount_))) {
      throw std::invalid_argument(message(op, "Expected an amount of negatives in (0, 2^32]",
                                          is_binary_ ? "" : " that is whole, for triplets",
                                          ", got ", amount_, "."));
    }
    negatives_.emplace(op, options, num_nodes[src_type_], num_nodes[dst_type_], stream);
  }
  for (const auto* list : {&options.hidden, &options.hidden_reversed}) {
    for (const std::size_t index : *list) checked_type(op, "edge", index, edge_types.size());
  }
  for (std::size_t index = 0; index < edge_types.size(); ++index) {
    const bool forward = std::ranges::count(options.hidden, index) > 0;
    const bool reversed = std::ranges::count(options.hidden_reversed, index) > 0;
    if (forward) require_ends(op, edge_types[index], src_type_, dst_type_);
    if (reversed) require_ends(op, edge_types[index], dst_type_, src_type_);
    if (!forward && !reversed) continue;
    hidden_.push_back({index, edges_on_host(edge_types[index].graph, stream), forward, reversed});
  }
}

void LinkSeeder::find_holes(Start& start, std::span<const std::int64_t> src,
                            std::span<const std::int64_t> dst) const {
  if (!hidden_.empty()) start.holes.resize(num_edge_types_);
  for (const Hidden& type : hidden_) {
    Values positions;
    const auto add = [&](std::int64_t /*pair*/, std::int64_t position) {
      positions.push_back(position);
    };
    const auto find = [&](const PairSet& pairs) {
      pairs.find_in(Lists(type.graph, pairs.destinations()), add);
    };
    if (type.forward) find(PairSet(src, dst));
    if (type.reversed) find(PairSet(dst, src));
    std::ranges::sort(positions);
    positions.erase(std::ranges::unique(positions).begin(), positions.end());
    if (!positions.empty()) start.holes[type.edge_type] = as_array(positions);
  }
}

void LinkSeeder::fill(Start& start, std::span<const std::int64_t> src,
                      std::span<const std::int64_t> dst, const std::optional<Array>& times,
                      bool disjoint, std::uint64_t seed) const {
  const std::int64_t links = std::ssize(src);
  const double wanted = negatives_ ? std::ceil(static_cast<double>(links) * amount_) : 0;
  const auto extra = static_cast<std::int64_t>(std::min(wanted, 0x1p52));
  if (extra > 1 << 20)
    require_memory("sample", kBytesPerNegative * extra, "Ask for fewer negatives.");
  const auto link_times =
      times ? times->values<const std::int64_t>() : std::span<const std::int64_t>();
  Values sources;
  Values destinations;
  append_cycling(sources, src, links + extra);
  append_cycling(destinations, dst, links + extra);
  if (negatives_) {
    Values limits;
    append_cycling(limits, link_times, times ? extra : 0);
    negatives_->draw(
        {std::span(sources).subspan(links), std::span(destinations).subspan(links), limits},
        RandomStream(seed).child(kNegativesStream));
  }
  if (!is_binary_) sources.resize(links);
  find_holes(start, src, dst);

  // Trees are numbered through the node types in order, which may put the destinations first.
  struct End {
    std::size_t type;
    Values& nodes;
  };
  const End source{src_type_, sources};
  const End destination{dst_type_, destinations};
  const auto ends = {src_type_ <= dst_type_ ? source : destination,
                     src_type_ <= dst_type_ ? destination : source};
  std::vector<Values> seeds(start.seeds.size());
  if (disjoint) {
    Values numbers(links);
    std::iota(numbers.begin(), numbers.end(), 0);
    Values labels;
    Values tree_times;
    for (const auto& [type, nodes] : ends) {
      append_cycling(labels, numbers, std::ssize(nodes));
      append_cycling(tree_times, link_times, times ? std::ssize(nodes) : 0);
      const std::int64_t first = std::ssize(seeds[type]);
      seeds[type].insert(seeds[type].end(), nodes.begin(), nodes.end());
      std::iota(nodes.begin(), nodes.end(), first);
    }
    start.labels = as_array(labels);
    if (times) start.times = as_array(tree_times);
  } else {
    for (const auto& [type, nodes] : ends)
      seeds[type].insert(seeds[type].end(), nodes.begin(), nodes.end());
    for (Values& list : seeds) {
      std::ranges::sort(list);
      list.erase(std::ranges::unique(list).begin(), list.end());
    }
    for (const auto& [type, nodes] : ends) {
      for (std::int64_t& node : nodes)
        node = std::ranges::lower_bound(seeds[type], node) - seeds[type].begin();
    }
  }
  for (const End& end : ends) start.seeds[end.type] = as_array(seeds[end.type]);
  start.link_src = as_array(sources);
  start.link_dst = as_array(destinations);
}

}  // namespace hopstore
