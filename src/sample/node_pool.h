#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "hopstore/sampler.h"
#include "sample/masses.h"

namespace hopstore {

/// The nodes that one end of a negative is drawn from: those with a weight above 0, ranked by time,
/// so that the ones which are early enough for a link come first.
class NodePool {
 public:
  /// `name` is "src" or "dst".
  NodePool(std::string_view op, std::string_view name, const LinkEnd& end, std::int64_t num_nodes,
           const Stream& stream);

  /// By rank.
  [[nodiscard]] const Masses& masses() const { return masses_; }

  /// How many are no later than `*time`, or all without one.
  [[nodiscard]] std::int64_t count_until(const std::int64_t* time) const;

  [[nodiscard]] std::int64_t node(std::int64_t rank) const {
    return nodes_.empty() ? rank : nodes_[rank];
  }

  /// Above any count for a node that is not in the pool.
  [[nodiscard]] std::int64_t rank(std::int64_t node) const {
    return ranks_.empty() ? node : ranks_[node];
  }

 private:
  Masses masses_;
  std::vector<std::int64_t> nodes_;
  std::vector<std::int64_t> ranks_;
  std::vector<std::int64_t> times_;
};

}  // namespace hopstore
