#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "sample/lists.h"

namespace hopstore {

/// A batch's pairs of nodes, to be looked up in graphs. A graph's lists are in no order, so each
/// destination's is read whole, but only once.
class PairSet {
 public:
  PairSet(std::span<const std::int64_t> src, std::span<const std::int64_t> dst) {
    for (std::size_t i = 0; i < src.size(); ++i) pairs_.emplace_back(dst[i], src[i]);
    std::ranges::sort(pairs_);
    pairs_.erase(std::ranges::unique(pairs_).begin(), pairs_.end());
  }

  [[nodiscard]] std::int64_t size() const { return std::ssize(pairs_); }

  /// The number of a pair that is in the set.
  [[nodiscard]] std::int64_t index_of(std::int64_t src, std::int64_t dst) const {
    return std::ranges::lower_bound(pairs_, std::pair(dst, src)) - pairs_.begin();
  }

  /// Sorted and distinct: the nodes whose lists `find_in` reads.
  [[nodiscard]] std::vector<std::int64_t> destinations() const {
    std::vector<std::int64_t> nodes;
    for (const auto& [node, source] : pairs_) {
      if (nodes.empty() || nodes.back() != node) nodes.push_back(node);
    }
    return nodes;
  }

  /// Calls `visit(number, position)` for each edge that is one of the pairs, by rising position.
  /// Returns how many edges it has read.
  template <typename Visit>
  std::int64_t find_in(const Lists& lists, const Visit& visit) const {
    std::int64_t read = 0;
    for (auto begin = pairs_.begin(), end = begin; begin != pairs_.end(); begin = end) {
      const std::int64_t node = begin->first;
      std::uint64_t filter = 0;  // Spares most sources the search.
      for (; end != pairs_.end() && end->first == node; ++end) filter |= 1ULL << (end->second % 64);
      read += lists.for_each_edge(node, [&](std::int64_t position, std::int64_t source) {
        if (((filter >> (source & 63)) & 1) == 0) return;
        const auto found = std::lower_bound(begin, end, std::pair(node, source));
        if (found != end && found->second == source) visit(found - pairs_.begin(), position);
      });
    }
    return read;
  }

 private:
  std::vector<std::pair<std::int64_t, std::int64_t>> pairs_;  // Destination and source.
};

}  // namespace hopstore
