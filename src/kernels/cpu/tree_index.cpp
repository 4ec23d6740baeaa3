#include "kernels/cpu/tree_index.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <utility>

#include "core/message.h"
#include "hopstore/buffer_pool.h"
#include "kernels/cpu/probing.h"

namespace hopstore::cpu {
namespace {

constexpr std::int64_t kNarrowLimit = std::numeric_limits<std::uint32_t>::max();
constexpr std::int64_t kLargestChunk = 4 << 20;

template <typename Visit>
void visit_word(bool wide, const Visit& visit) {
  wide ? visit(std::uint64_t{}) : visit(std::uint32_t{});
}

}  // namespace

TreeIndex::TreeIndex(std::int64_t num_trees, std::int64_t num_nodes)
    : num_trees_(num_trees), num_nodes_(num_nodes), is_wide_(num_nodes >= kNarrowLimit) {}

std::byte* TreeIndex::take(std::int64_t bytes) {
  if (chunks_.empty() || used_ + bytes > chunks_.back().size()) {
    chunks_.push_back(allocate("sample", {std::max(bytes, chunk_bytes_)}, DType::kUInt8));
    used_ = 0;
  }
  return chunks_.back().data + std::exchange(used_, used_ + bytes);
}

template <typename Word>
auto TreeIndex::table_with_room(Tree& tree, std::int64_t more) {
  const Probing<Word> old{reinterpret_cast<Word*>(tree.slots), tree.capacity};
  const std::int64_t most = std::min(tree.size + more, num_nodes_);
  if (2 * most <= tree.capacity) return old;
  // At least doubling keeps many small hops from costing a rebuild each.
  tree.capacity = 2 * std::max(most, tree.capacity);
  const auto bytes = static_cast<std::int64_t>(2 * sizeof(Word)) * tree.capacity;
  tree.slots = take(bytes);
  std::memset(tree.slots, 0xFF, bytes);
  const Probing<Word> table{reinterpret_cast<Word*>(tree.slots), tree.capacity};
  for (const Word* slot = old.slots; slot != old.slots + (2 * old.capacity); slot += 2) {
    if (slot[0] != old.kEmpty) static_cast<void>(table.find(slot[0], slot[1]));
  }
  return table;
}

void TreeIndex::prepare(const NodeList& nodes, std::int64_t count, std::int64_t most) {
  if (most >= kNarrowLimit) {
    throw std::invalid_argument(message(
        "sample", "Expected fewer than 2^32 nodes in a disjoint batch, got up to ", most, "."));
  }
  chunk_bytes_ = std::min(kLargestChunk, 32 * (count + nodes.num_seeds));
  if (!trees_.empty()) return;
  trees_.resize(num_trees_);
  visit_word(is_wide_, [&]<typename Word>(Word) {
    for (std::int64_t i = 0; i < nodes.num_seeds; ++i) {
      Tree& tree = trees_[nodes.trees[i]];
      static_cast<void>(table_with_room<Word>(tree, 1).find(nodes.ids[i], i));
      tree.size = 1;
    }
  });
}

void TreeIndex::relabel(std::span<std::int64_t> ids, const std::int64_t* targets,
                        const std::int64_t* target_trees, NodeList& nodes) {
  visit_word(is_wide_, [&]<typename Word>(Word) {
    for (std::int64_t begin = 0, end = 0; begin < std::ssize(ids); begin = end) {
      const std::int64_t number = target_trees[targets[begin]];
      while (end < std::ssize(ids) && target_trees[targets[end]] == number) ++end;
      Tree& tree = trees_[number];
      const auto table = table_with_room<Word>(tree, end - begin);
      std::int64_t* const list = nodes.ids;
      std::int64_t size = nodes.size;
      for (std::int64_t& id : ids.subspan(begin, end - begin)) {
        prefetch_ahead(list + size);
        const std::int64_t position = table.find(id, size);
        list[size] = id;
        size += static_cast<int>(position == size);
        id = position;
      }
      std::fill(nodes.trees + nodes.size, nodes.trees + size, number);
      tree.size += size - std::exchange(nodes.size, size);
    }
  });
}

}  // namespace hopstore::cpu
