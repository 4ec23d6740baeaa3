// The pickers (see pick.h) that make WholeGraph's choices. There a block of threads serves a
// centre, each with a stream of its own, so draw `j` of a centre is draw `j / lanes` of stream `j %
// lanes`.
#pragma once

#include <cstdint>

#include "kernels/cheapest.h"
#include "kernels/pcg.h"
#include "kernels/pick.h"
#include "kernels/rows.h"

namespace hopstore {

struct WholeGraphPicker {
  using Request = EdgeRange;

  std::int64_t fanout = 0;  ///< 0 or less takes all.
  std::uint64_t seed = 0;
  /// With data, the picks are by weight. The first then is -1 minus the position of the first
  /// weight that is negative or NaN, if there is one.
  FlatRows weights;
  bool wide_weights = false;

  HOPSTORE_KERNEL void open(std::int64_t /*node*/, EdgeRange& /*edges*/) const {}

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t count(EdgeRange edges) const {
    return takes_all(edges) ? edges.degree : fanout;
  }

  [[nodiscard]] HOPSTORE_KERNEL bool takes_all(EdgeRange edges) const {
    return fanout <= 0 || edges.degree <= fanout;
  }

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t scratch_words() const { return fanout > 0 ? 2 : 0; }

  HOPSTORE_KERNEL void pick(EdgeRange edges, std::int64_t position, std::int64_t* out,
                            std::int64_t* scratch) const {
    std::int64_t bad = -1;
    if (takes_all(edges)) {
      for (std::int64_t i = 0; i < edges.degree; ++i) out[i] = i;
    } else if (weights.data != nullptr) {
      bad = by_weight(edges, position, Cheapest{scratch, out});
    } else if (fanout <= kMaxShuffle) {
      shuffle(edges.degree, position, out, scratch);
    } else {
      reservoir(edges.degree, position, out);
    }
    for (std::int64_t i = 0; i < count(edges); ++i) out[i] += edges.begin;
    if (bad >= 0) out[0] = -1 - (edges.begin + bad);
  }

 private:
  static constexpr std::int64_t kMaxShuffle = 1024;

  /// Calls `draw(j, stream)` for each j in [0, count), a stream at a time.
  template <typename Draw>
  HOPSTORE_KERNEL void for_each_draw(std::int64_t position, std::int64_t lanes, std::int64_t count,
                                     const Draw& draw) const {
    PcgStreams streams(seed, static_cast<std::uint64_t>(position * lanes));
    for (std::int64_t lane = 0; lane < lanes && lane < count; ++lane) {
      Pcg stream = streams.next();
      for (std::int64_t j = lane; j < count; j += lanes) draw(j, stream);
    }
  }

  /// A partial Fisher-Yates shuffle that stores only the cells that it has changed. Step `j` moves
  /// a value that began at `last - k` for some k <= j, so a cell and that `k` fit one word.
  HOPSTORE_KERNEL void shuffle(std::int64_t degree, std::int64_t position, std::int64_t* out,
                               std::int64_t* changed) const {
    const std::int64_t lanes = fanout <= 96 ? 32 : fanout <= 192 ? 64 : fanout <= 384 ? 128 : 256;
    for_each_draw(position, lanes, fanout,
                  [&](std::int64_t j, Pcg& stream) { out[j] = stream.remainder(degree - j); });
    const std::int64_t slots = 2 * fanout;
    for (std::int64_t slot = 0; slot < slots; ++slot) changed[slot] = -1;
    const auto find = [&](std::int64_t cell) {
      std::int64_t slot = hash_slot(cell, slots);
      while (changed[slot] >= 0 && changed[slot] / kMaxShuffle != cell) {
        slot = slot + 1 < slots ? slot + 1 : 0;
      }
      return changed + slot;
    };
    const std::int64_t last = degree - 1;
    for (std::int64_t j = 0; j < fanout; ++j) {
      const std::int64_t cell = out[j];
      const std::int64_t tail = *find(last - j);
      std::int64_t* entry = find(cell);
      if (*entry >= 0) out[j] = last - (*entry % kMaxShuffle);
      *entry = (cell * kMaxShuffle) + (tail >= 0 ? tail % kMaxShuffle : j);
    }
  }

  /// The last edge that draws a slot keeps it, which is the greatest, so the order is free.
  HOPSTORE_KERNEL void reservoir(std::int64_t degree, std::int64_t position,
                                 std::int64_t* out) const {
    for (std::int64_t slot = 0; slot < fanout; ++slot) out[slot] = slot;
    for_each_draw(position, 32, degree - fanout, [&](std::int64_t j, Pcg& stream) {
      const std::int64_t edge = fanout + j;
      const std::int64_t slot = stream.remainder(edge + 1);
      if (slot < fanout && out[slot] < edge) out[slot] = edge;
    });
  }

  /// Takes the largest keys `log2(uniform) / weight` (Efraimidis and Spirakis, 2006), in falling
  /// order. Returns the first edge whose weight is bad, or -1.
  [[nodiscard]] HOPSTORE_KERNEL std::int64_t by_weight(EdgeRange edges, std::int64_t position,
                                                       Cheapest best) const {
    constexpr std::int64_t kInfinity = 0x7F800000;
    for (std::int64_t at = 0; at < fanout; ++at) best.set(at, kTooMany, 0);
    std::int64_t bad = -1;
    for_each_draw(position, fanout <= 256 ? 128 : 256, edges.degree,
                  [&](std::int64_t edge, Pcg& stream) {
                    const Aligned at{weights(edges.begin + edge)};
                    const double weight = wide_weights ? load<double>(at) : load<float>(at);
                    if (!(weight >= 0) && (bad < 0 || edge < bad)) bad = edge;
                    const float key = stream.exponential() * (1 / static_cast<float>(weight));
                    // Keys are negative, so their sizes order them. A weight of zero comes after
                    // one so small that its key is infinite.
                    const std::int64_t size = same_bits<std::uint32_t>(key) & 0x7FFFFFFF;
                    const std::int64_t cost =
                        weight > 0 ? (size < kInfinity ? size : kInfinity) : kInfinity + 1;
                    if (best.is_worse(0, cost, edge)) best.replace_top(fanout, cost, edge);
                  });
    for (std::int64_t size = fanout - 1; size > 0; --size) {
      const std::int64_t cost = best.costs[size];
      const std::int64_t edge = best.edges[size];
      best.set(size, best.costs[0], best.edges[0]);
      best.replace_top(size, cost, edge);
    }
    return bad;
  }
};

}  // namespace hopstore
