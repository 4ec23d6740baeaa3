// The pick step of a hop, for one request: a node and its position in the frontier.
//
// A picker is a small value. Its result depends on nothing but the request, so it can run on any
// thread, device or host that has the node. It has:
//
//   Request               An `EdgeRange`, or a type derived from it.
//   open(node, request)   Completes a request whose range is set.
//   count(request)        How many edges it will take.
//   takes_all(request)    Whether those are `request.position(i)` for each i below the count.
//   scratch_words()       How much scratch `pick` needs for each of them.
//   pick(request, position, out, scratch)   Writes their positions in the graph's arrays.
#pragma once

#include <cstdint>

#include "core/portable.h"
#include "core/random.h"

namespace hopstore {

/// Where a node's incoming edges lie in the graph's arrays.
struct EdgeRange {
  std::int64_t begin = 0;
  std::int64_t degree = 0;

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t position(std::int64_t i) const { return begin + i; }
};

/// Reads a node's range, and returns whether it lies within the graph's `num_edges`.
template <typename Rows>
HOPSTORE_KERNEL bool read_edge_range(const Rows& indptr, std::int64_t node, std::int64_t num_edges,
                                     EdgeRange& range) {
  const auto begin = load<std::int64_t>(indptr(node));
  const auto end = load<std::int64_t>(indptr(node + 1));
  const bool sound = begin >= 0 && begin <= end && end <= num_edges;
  range = sound ? EdgeRange{begin, end - begin} : EdgeRange{0, 0};
  return sound;
}

/// Cuts a range whose `times` never decrease down to the edges that are no later than `limit`, by
/// a binary search that a backend may interleave with others.
struct TimeSearch {
  std::int64_t low;
  std::int64_t left;  ///< The search is over at 0, and the range then ends at `low`.

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t probe() const { return low + (left >> 1); }

  HOPSTORE_KERNEL void step(const std::int64_t* times, std::int64_t limit) {
    const std::int64_t in_time = times[probe()] <= limit ? 1 : 0;
    low += -in_time & ((left >> 1) + 1);
    left = (left - in_time) >> 1;
  }
};

/// A set of edges' positions, by open addressing in twice as many slots as it will hold.
class EdgeSet {
 public:
  HOPSTORE_KERNEL EdgeSet(std::int64_t* slots, std::int64_t size) : slots_(slots), size_(size) {
    for (std::int64_t slot = 0; slot < size; ++slot) slots[slot] = -1;
  }

  /// Returns whether the edge is new.
  HOPSTORE_KERNEL bool insert(std::int64_t edge) const {
    std::int64_t* slot = find(edge);
    const bool is_new = *slot < 0;
    *slot = edge;
    return is_new;
  }

  [[nodiscard]] HOPSTORE_KERNEL bool has(std::int64_t edge) const { return *find(edge) >= 0; }

 private:
  [[nodiscard]] HOPSTORE_KERNEL std::int64_t* find(std::int64_t edge) const {
    std::int64_t slot = hash_slot(edge, size_);
    while (slots_[slot] >= 0 && slots_[slot] != edge) slot = slot + 1 < size_ ? slot + 1 : 0;
    return slots_ + slot;
  }

  std::int64_t* slots_;
  std::int64_t size_;
};

struct UniformPicker {  // NOLINT(*-member-init): it has no default constructor.
  using Request = EdgeRange;

  /// Up to this many picks, comparing with all earlier ones beats a hash set.
  static constexpr std::int64_t kMaxScan = 64;

  std::int64_t fanout;
  bool replace;
  RandomStream stream;       ///< Of this hop and edge type.
  bool only_latest = false;  ///< Whether to pick among the last `fanout` edges alone.

  HOPSTORE_KERNEL void open(std::int64_t /*node*/, EdgeRange& edges) const {
    if (only_latest && fanout >= 0 && edges.degree > fanout) {
      edges = {edges.begin + edges.degree - fanout, fanout};
    }
  }

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t count(EdgeRange edges) const {
    return takes_all(edges) ? edges.degree : fanout;
  }

  [[nodiscard]] HOPSTORE_KERNEL bool takes_all(EdgeRange edges) const {
    return fanout < 0 || edges.degree <= (replace ? 0 : fanout);
  }

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t scratch_words() const {
    return replace || fanout <= kMaxScan ? 0 : 2;
  }

  HOPSTORE_KERNEL void pick(EdgeRange edges, std::int64_t position, std::int64_t* out,
                            std::int64_t* scratch) const {
    if (takes_all(edges)) {
      for (std::int64_t i = 0; i < edges.degree; ++i) out[i] = edges.begin + i;
      return;
    }
    const RandomStream random = stream.child(static_cast<std::uint64_t>(position));
    if (replace) {
      for (std::int64_t i = 0; i < fanout; ++i) {
        out[i] = edges.begin + random.below(edges.degree, i);
      }
    } else if (fanout <= kMaxScan) {
      floyd<false>(edges, random, out, scratch);
    } else {
      floyd<true>(edges, random, out, scratch);
    }
  }

 private:
  /// Floyd's method (Bentley, "A sample of brilliance", 1987): every subset is equally likely, and
  /// the cost is in the fan-out, not the degree. Draw `i` is among the first `top + 1` edges, and
  /// if that edge is taken, edge `top` stands in, which no earlier draw could reach.
  template <bool kHashed>
  HOPSTORE_KERNEL void floyd(EdgeRange edges, RandomStream random, std::int64_t* out,
                             std::int64_t* scratch) const {
    const std::int64_t picks = fanout;
    const EdgeSet set(scratch, kHashed ? 2 * picks : 0);
    for (std::int64_t i = 0; i < picks; ++i) {
      const std::int64_t top = edges.degree - picks + i;
      const std::int64_t drawn = edges.begin + random.below(top + 1, i);
      bool taken = false;
      if constexpr (kHashed) {
        taken = !set.insert(drawn);
        if (taken) set.insert(edges.begin + top);
      } else {
        for (std::int64_t j = 0; j < i; ++j) taken |= out[j] == drawn;
      }
      out[i] = taken ? edges.begin + top : drawn;
    }
  }
};

/// Picks exactly what a `UniformPicker` without replacement does, for a fan-out that is known at
/// compile time: the picks stay in registers and no loop's exit is mispredicted.
template <int kFanout>
struct UnrolledPicker {
  using Request = EdgeRange;

  RandomStream stream;

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t count(EdgeRange edges) const {
    return edges.degree < kFanout ? edges.degree : kFanout;
  }

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t scratch_words() const { return 0; }

  HOPSTORE_KERNEL void pick(EdgeRange edges, std::int64_t position, std::int64_t* out,
                            std::int64_t* /*scratch*/) const {
    if (edges.degree <= kFanout) {
      for (std::int64_t i = 0; i < edges.degree; ++i) out[i] = edges.begin + i;
      return;
    }
    const RandomStream random = stream.child(static_cast<std::uint64_t>(position));
    std::int64_t picks[kFanout];
    HOPSTORE_UNROLL
    for (int i = 0; i < kFanout; ++i) {
      const std::int64_t top = edges.degree - kFanout + i;
      std::int64_t pick = random.below(top + 1, i);
      HOPSTORE_UNROLL
      for (int j = 0; j < i; ++j) pick = pick == picks[j] ? top : pick;
      picks[i] = pick;
      out[i] = edges.begin + pick;
    }
  }
};

}  // namespace hopstore
