#include "kernels/cpu/relabel.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "hopstore/buffer_pool.h"

namespace hopstore::cpu {
namespace {

// The bitmap's cost is in the graph's nodes and in those of the batch so far. It is used if there
// are at most this many of each for every id of the hop.
constexpr std::int64_t kGraphNodesPerId = 64;
constexpr std::int64_t kBatchNodesPerId = 8;

// Fetching pushes the bitmap out of the cache, so it takes ids in long runs. They shorten toward
// the end of the hop, or the other threads would wait for the last.
constexpr std::int64_t kBitmapRun = 1 << 17;

/// Moves the first `size` values of `storage` to a new one of `capacity`, and returns its start.
std::int64_t* enlarge(Array& storage, std::int64_t size, std::int64_t capacity) {
  Array larger = allocate("sample", {capacity}, DType::kInt64);
  std::copy_n(storage.values<std::int64_t>().data(), size, larger.values<std::int64_t>().data());
  storage = std::move(larger);
  return storage.values<std::int64_t>().data();
}

}  // namespace

Relabeller::Relabeller(Array seeds, std::int64_t num_nodes)
    : num_nodes_(num_nodes),
      storage_(std::move(seeds)),
      nodes_{storage_.values<std::int64_t>().data(), storage_.size(), storage_.size()} {}

void Relabeller::plant_trees(std::int64_t first_tree, std::int64_t num_trees) {
  forest_.emplace(num_trees, num_nodes_);
  tree_storage_ = allocate("sample", storage_.shape, DType::kInt64);
  nodes_.trees = tree_storage_.values<std::int64_t>().data();
  std::iota(nodes_.trees, nodes_.trees + nodes_.size, first_tree);
}

void Relabeller::start(std::span<std::int64_t> ids, Targets targets) {
  hop_ = ids;
  targets_ = targets;
  done_ = 0;
  const std::int64_t count = std::ssize(ids);
  const std::int64_t most = nodes_.size + (forest_ ? count : std::min(count, num_nodes_));
  if (most >= storage_.size()) {
    const std::int64_t capacity = std::max(most + 1, 2 * storage_.size());
    nodes_.ids = enlarge(storage_, nodes_.size, capacity);
    if (forest_) nodes_.trees = enlarge(tree_storage_, nodes_.size, capacity);
  }
  if (forest_) return forest_->prepare(nodes_, count, most);
  use_bitmap_ = num_nodes_ <= kGraphNodesPerId * count && nodes_.size <= kBatchNodesPerId * count &&
                std::max({num_nodes_, most, count}) <= std::numeric_limits<std::uint32_t>::max();
  if (use_bitmap_) {
    bitmap_.prepare(nodes_, count, num_nodes_);
  } else {
    hash_.prepare(nodes_, most, num_nodes_);
  }
}

void Relabeller::advance(std::int64_t end) {
  if (forest_) {
    forest_->relabel(hop_.subspan(done_, end - done_), targets_.positions + done_,
                     targets_.nodes->trees(), nodes_);
  } else if (!use_bitmap_) {
    hash_.relabel(hop_.subspan(done_, end - done_), nodes_);
  } else if (end - done_ >= std::min(kBitmapRun, std::ssize(hop_) - end)) {
    bitmap_.relabel(hop_.data(), done_, end, nodes_);
  } else {
    return;
  }
  done_ = end;
}

void Relabeller::finish() {
  if (use_bitmap_) bitmap_.finish(hop_.data(), nodes_);
}

Array Relabeller::result() const {
  return {storage_.rows(0, nodes_.size), storage_.owner};
}

std::optional<Array> Relabeller::result_trees() const {
  if (!forest_) return std::nullopt;
  return Array(tree_storage_.rows(0, nodes_.size), tree_storage_.owner);
}

}  // namespace hopstore::cpu
