#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "hopstore/array.h"
#include "kernels/cpu/node_list.h"

namespace hopstore::cpu {

/// Finds nodes' positions in a disjoint batch, where each seed's tree has its own copy of a node.
///
/// A hop's edges come in runs of one tree. So each tree has a small hash table, which stays in the
/// level 1 cache for its run, where one table for the batch would miss every cache.
class TreeIndex {
 public:
  /// Ids are below `num_nodes`.
  TreeIndex(std::int64_t num_trees, std::int64_t num_nodes);

  /// Takes in the seeds if it has not, for a hop of `count` ids after which there are at most
  /// `most` nodes.
  void prepare(const NodeList& nodes, std::int64_t count, std::int64_t most);

  /// Replaces each id with its position in `nodes`, to which new ones are appended. Id `i` belongs
  /// to the tree `target_trees[targets[i]]`.
  void relabel(std::span<std::int64_t> ids, const std::int64_t* targets,
               const std::int64_t* target_trees, NodeList& nodes);

 private:
  struct Tree {
    std::byte* slots = nullptr;
    std::int64_t capacity = 0;
    std::int64_t size = 0;
  };

  template <typename Word>
  auto table_with_room(Tree& tree, std::int64_t more);

  [[nodiscard]] std::byte* take(std::int64_t bytes);

  std::int64_t num_trees_;
  std::int64_t num_nodes_;
  bool is_wide_;
  std::vector<Tree> trees_;
  std::vector<Array> chunks_;  // The tables are cut from these.
  std::int64_t used_ = 0;      // Of the last chunk.
  std::int64_t chunk_bytes_ = 0;
};

}  // namespace hopstore::cpu
