#pragma once

#include <cstdint>

namespace hopstore::cpu {

/// The nodes of a batch so far, with room for those that a hop may add and for one more.
struct NodeList {
  std::int64_t* ids = nullptr;
  std::int64_t size = 0;
  std::int64_t num_seeds = 0;  ///< Only among these first ones may an id repeat.
  /// In a disjoint batch the tree of each, and ids repeat between trees.
  std::int64_t* trees = nullptr;
};

}  // namespace hopstore::cpu
