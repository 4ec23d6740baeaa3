// Picks by weight (see pick.h).
//
// A draw reads one entry of its node's alias table (Walker, 1977), and is made again if it finds an
// edge that is taken or a hole. Where those hold nearly all of the weight, the tries run out, and
// one scan of the weights themselves makes the remaining picks. Either way the next pick is in
// proportion among the edges that are left, so the switch adds no bias.
#pragma once

#include <cstdint>

#include "hopstore/graph.h"
#include "kernels/cheapest.h"
#include "kernels/holes.h"
#include "kernels/log2.h"
#include "kernels/pick.h"

namespace hopstore {

/// An entry of an alias table: its own edge with a chance of `keep` in 2^32, and else `other`,
/// which counts from the node's first edge.
HOPSTORE_KERNEL std::uint64_t alias_entry(std::uint32_t keep, std::uint32_t other) {
  return (std::uint64_t{keep} << 32) | other;
}

struct WeightedPicker {
  struct Request : EdgeRange {
    Holes holes;
    std::int64_t usable = 0;  ///< The edges that have a weight above 0 and are no holes.
  };

  std::int64_t fanout;  ///< Not negative.
  bool replace;
  RandomStream stream;
  WeightsView weights;
  Holes holes;

  HOPSTORE_KERNEL void open(std::int64_t node, Request& request) const {
    request.holes = holes.within(request);
    request.usable = request.degree;
    if (weights.positives != nullptr && request.degree > 0) {
      const std::int64_t positives = weights.positives[node];
      if (positives < request.degree) request.usable = positives;
    }
    for (std::int64_t i = 0; i < request.holes.size && request.usable > 0; ++i) {
      request.usable -= weight(request.holes.positions[i]) > 0 ? 1 : 0;
    }
  }

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t count(const Request& request) const {
    return request.usable > (replace ? 0 : fanout) ? fanout : request.usable;
  }

  [[nodiscard]] HOPSTORE_KERNEL bool takes_all(const Request& request) const {
    return request.usable == request.degree && request.degree <= (replace ? 0 : fanout);
  }

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t scratch_words() const { return is_hashed() ? 3 : 1; }

  /// The entry that a draw of the request at `position` reads, for prefetching.
  [[nodiscard]] HOPSTORE_KERNEL const std::uint64_t* entry_of(EdgeRange edges, RandomStream random,
                                                              std::int64_t draw) const {
    return weights.aliases + edges.begin + random.below(edges.degree, draw);
  }

  [[nodiscard]] HOPSTORE_KERNEL RandomStream stream_at(std::int64_t position) const {
    return stream.child(static_cast<std::uint64_t>(position));
  }

  HOPSTORE_KERNEL void pick(const Request& request, std::int64_t position, std::int64_t* out,
                            std::int64_t* scratch) const {
    const std::int64_t wanted = count(request);
    if (takes_all(request)) {
      for (std::int64_t i = 0; i < wanted; ++i) out[i] = request.position(i);
    } else if (!replace && wanted == request.usable) {
      list_usable(request, out);
    } else if (wanted > 0) {
      draw_all(request, stream_at(position), out, scratch);
    }
  }

 private:
  /// The edges that a request may not pick again.
  struct Taken {
    const std::int64_t* list;
    std::int64_t listed;
    EdgeSet set;
    bool is_hashed;

    [[nodiscard]] HOPSTORE_KERNEL bool has(std::int64_t edge) const {
      if (is_hashed) return set.has(edge);
      bool found = false;
      for (std::int64_t i = 0; i < listed; ++i) found |= list[i] == edge;
      return found;
    }
  };

  [[nodiscard]] HOPSTORE_KERNEL bool is_hashed() const {
    return !replace && fanout > UniformPicker::kMaxScan;
  }

  [[nodiscard]] HOPSTORE_KERNEL double weight(std::int64_t edge) const {
    return weights.is_wide ? static_cast<const double*>(weights.values)[edge]
                           : static_cast<const float*>(weights.values)[edge];
  }

  HOPSTORE_KERNEL void list_usable(const Request& request, std::int64_t* out) const {
    // The edges that are left always suffice, so tables that disagree cause no stray access.
    std::int64_t got = 0;
    for (std::int64_t i = 0; got < request.usable; ++i) {
      const std::int64_t edge = request.position(i);
      const bool needed = request.degree - i <= request.usable - got;
      out[got] = edge;
      got += (weight(edge) > 0 && !request.holes.has(edge)) || needed ? 1 : 0;
    }
  }

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t draw_one(EdgeRange edges, std::uint64_t word) const {
    // The product's upper half is the entry, and its lower half is the coin.
    const auto degree = static_cast<std::uint64_t>(edges.degree);
    const std::uint64_t own = multiply_high(word, degree);
    const std::uint64_t entry = weights.aliases[edges.begin + static_cast<std::int64_t>(own)];
    const std::uint64_t other = entry & 0xFFFFFFFF;
    const std::uint64_t swap = static_cast<std::uint64_t>((word * degree) >> 32 >= entry >> 32) &
                               static_cast<std::uint64_t>(other < degree);
    return edges.begin + static_cast<std::int64_t>(own ^ ((own ^ other) & (0 - swap)));
  }

  HOPSTORE_KERNEL void draw_all(const Request& request, RandomStream random, std::int64_t* out,
                                std::int64_t* scratch) const {
    const std::int64_t wanted = fanout;
    Taken taken{out, 0, EdgeSet(scratch + wanted, is_hashed() ? 2 * wanted : 0), is_hashed()};
    // About as many as cost what the scan does.
    const std::int64_t tries = (2 * wanted) + 8 + (request.degree / 4);
    std::int64_t got = 0;
    std::uint64_t filter = request.holes.size > 0 ? ~std::uint64_t{0} : 0;  // Spares most searches.
    for (std::int64_t draw = 0; got < wanted && draw < tries; ++draw) {
      const std::int64_t edge = draw_one(request, random.word(draw));
      const std::uint64_t bit = std::uint64_t{1} << (edge & 63);
      if ((filter & bit) != 0) {
        taken.listed = replace ? 0 : got;
        if (taken.has(edge) || request.holes.has(edge)) continue;
      }
      out[got++] = edge;
      filter |= replace ? 0 : bit;
      if (taken.is_hashed) taken.set.insert(edge);
    }
    taken.listed = replace ? 0 : got;
    const std::int64_t at_once = replace ? 1 : wanted - got;
    for (std::int64_t draw = tries; got < wanted; got += at_once, draw += request.degree) {
      race(request, taken, random, draw, {scratch, out + got}, at_once);
    }
  }

  /// A number that orders like `time / weight`, but neither overflows nor underflows.
  static HOPSTORE_KERNEL std::int64_t cost_of(double time, double weight) {
    const bool is_tiny = weight < 0x1p-900;
    const auto bits = same_bits<std::int64_t>(is_tiny ? weight * 0x1p128 : weight);
    const std::int64_t exponent = (bits >> 52) - (is_tiny ? 128 : 0);
    const auto mantissa = same_bits<double>((bits & 0xFFFFFFFFFFFFF) | 0x3FF0000000000000);
    return (same_bits<std::int64_t>(time / mantissa) >> 2) - (exponent * (std::int64_t{1} << 50));
  }

  /// Gives each edge that is left an exponential time, divided by its weight, and takes the first
  /// `size` (Efraimidis and Spirakis, 2006).
  HOPSTORE_KERNEL void race(const Request& request, const Taken& taken, RandomStream random,
                            std::int64_t first_draw, Cheapest best, std::int64_t size) const {
    for (std::int64_t at = 0; at < size; ++at) best.set(at, INT64_MAX, request.begin);
    for (std::int64_t i = 0; i < request.degree; ++i) {
      const std::int64_t edge = request.position(i);
      const double value = weight(edge);
      if (!(value > 0)) continue;
      // The time exceeds the fraction, which rules out most edges without a logarithm.
      const double fraction = random.fraction(first_draw + i);
      if (!best.is_worse(0, cost_of(fraction, value), edge)) continue;
      if (taken.has(edge) || request.holes.has(edge)) continue;
      const std::int64_t cost = cost_of(-log2_of_one_plus(-fraction), value);
      if (best.is_worse(0, cost, edge)) best.replace_top(size, cost, edge);
    }
  }
};

}  // namespace hopstore
