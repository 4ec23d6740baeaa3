#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "core/random.h"
#include "hopstore/comm.h"
#include "hopstore/sampler.h"
#include "sample/lists.h"
#include "sample/node_pool.h"

namespace hopstore {

/// Draws the negatives of link batches, on the host whichever backend samples.
///
/// One that is an avoided edge is drawn again. Once that has cost as much as reading the graphs
/// whole, the rest are drawn from a list of what is left, which also shows where nothing is.
class NegativeSampler {
 public:
  NegativeSampler(std::string_view op, const LinkOptions& options, std::int64_t num_sources,
                  std::int64_t num_destinations, const Stream& stream);

  /// Pairs for `draw` to fill, of which those of triplets come with their sources.
  struct Pairs {
    std::span<std::int64_t> src;
    std::span<std::int64_t> dst;
    std::span<const std::int64_t> times;  ///< Of each, or empty.
  };

  /// @throws std::invalid_argument if there is a pair for which nothing can be drawn.
  void draw(const Pairs& pairs, RandomStream random) const;

 private:
  /// A pair that is still to be drawn, and how many nodes of each pool it may take.
  struct Wish {
    std::int64_t index;
    std::int64_t sources;
    std::int64_t destinations;
    RandomStream random;
  };

  void draw_all(const Pairs& pairs, RandomStream random) const;

  /// Across hosts a rank that has finished must go on answering, so all vote before they fetch.
  /// Returns whether any rank `wants` lists.
  [[nodiscard]] bool vote(bool wants) const;

  /// The avoided graphs' lists of these nodes, after a vote.
  [[nodiscard]] std::vector<Lists> lists_of(std::vector<std::int64_t> nodes) const;

  /// So that a rank holds little of a graph across hosts at a time.
  [[nodiscard]] std::int64_t nodes_per_fetch() const;

  /// Calls `visit(i, lists)` for each `i` below `count` in turn, with lists that have `node(i)`.
  template <typename Node, typename Visit>
  void for_each_list(std::int64_t count, const Node& node, const Visit& visit) const;

  [[nodiscard]] std::int64_t tried_destination(const Wish& wish, std::int64_t round) const;

  /// Drops the wishes whose pairs are no avoided edges, and returns the work that this took.
  std::int64_t keep_real(const Pairs& pairs, std::vector<Wish>& wishes,
                         const std::vector<Lists>& all) const;

  void draw_free_pairs(const Pairs& pairs, std::vector<Wish> wishes) const;
  void draw_free_destinations(const Pairs& pairs, std::vector<Wish> wishes) const;

  /// The sorted, distinct ranks below `limit` of the avoided sources of `node`.
  [[nodiscard]] std::vector<std::int64_t> taken_sources(const std::vector<Lists>& all,
                                                        std::int64_t node,
                                                        std::int64_t limit) const;

  bool is_binary_;
  NodePool sources_;
  NodePool destinations_;
  std::vector<Graph> avoided_;
  std::optional<Communicator> hosts_;  // If any of those is across hosts.
};

}  // namespace hopstore
