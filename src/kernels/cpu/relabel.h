#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "hopstore/array.h"
#include "kernels/cpu/bitmap_index.h"
#include "kernels/cpu/hash_index.h"
#include "kernels/cpu/node_list.h"
#include "kernels/cpu/tree_index.h"

namespace hopstore::cpu {

/// The nodes of one type in a batch, numbered in order of first appearance.
///
/// A hop uses the bitmap if that is no larger than its hash table would be, and else the hash
/// table; a disjoint batch has a table for each tree. Time and memory follow the batch and not the
/// graph.
class Relabeller {
 public:
  /// Where a hop's edges end, which in a disjoint batch decides their trees.
  struct Targets {
    const std::int64_t* positions;
    const Relabeller* nodes;
  };

  /// `seeds` is dense, int64 and checked. A repeated seed keeps its rows and maps to the first.
  Relabeller(Array seeds, std::int64_t num_nodes);

  /// Makes the batch disjoint, before the first hop. The seeds are the roots of the trees from
  /// `first_tree` on.
  void plant_trees(std::int64_t first_tree, std::int64_t num_trees);

  /// Starts a hop whose node ids will be written to `ids`. It may move `nodes()` and `trees()`.
  void start(std::span<std::int64_t> ids, Targets targets = {nullptr, nullptr});

  /// Says that `ids[:end]` are now written. The last call of a hop covers them all.
  void advance(std::int64_t end);

  /// Ends the hop: each of its ids is now a position in `nodes()`.
  void finish();

  [[nodiscard]] const std::int64_t* nodes() const { return nodes_.ids; }
  [[nodiscard]] const std::int64_t* trees() const { return nodes_.trees; }
  [[nodiscard]] std::int64_t size() const { return nodes_.size; }

  /// [size] The nodes, sharing this object's memory.
  [[nodiscard]] Array result() const;

  /// The same for their trees, if the batch is disjoint.
  [[nodiscard]] std::optional<Array> result_trees() const;

 private:
  std::int64_t num_nodes_;
  Array storage_;
  Array tree_storage_;
  NodeList nodes_;
  std::span<std::int64_t> hop_;
  std::int64_t done_ = 0;  // How many of the hop's ids an index has taken.
  bool use_bitmap_ = false;
  BitmapIndex bitmap_;
  HashIndex hash_;
  std::optional<TreeIndex> forest_;
  Targets targets_ = {nullptr, nullptr};
};

}  // namespace hopstore::cpu
