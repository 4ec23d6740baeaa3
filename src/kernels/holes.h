// Picking as if some edges were not in the graph.
#pragma once

#include <cstdint>

#include "kernels/pick.h"

namespace hopstore {

/// The positions of the edges that a batch must not take, in rising order.
struct Holes {
  const std::int64_t* positions = nullptr;
  std::int64_t size = 0;

  [[nodiscard]] HOPSTORE_KERNEL Holes within(EdgeRange edges) const {
    const Holes rest = from(edges.begin);
    if (rest.size == 0 || rest.positions[0] >= edges.begin + edges.degree) return {};
    return {rest.positions, rest.size - rest.from(edges.begin + edges.degree).size};
  }

  [[nodiscard]] HOPSTORE_KERNEL bool has(std::int64_t position) const {
    const Holes rest = from(position);
    return rest.size > 0 && rest.positions[0] == position;
  }

  /// Where the edge lies that would be at `position` if the holes were closed.
  [[nodiscard]] HOPSTORE_KERNEL std::int64_t reopened(std::int64_t position) const {
    return position +
           first_index(size, [&](std::int64_t i) { return positions[i] - i > position; });
  }

 private:
  [[nodiscard]] HOPSTORE_KERNEL Holes from(std::int64_t position) const {
    // Every request searches, so the steps have no branch to mispredict.
    std::int64_t before = 0;
    for (std::int64_t left = size; left > 0; left >>= 1) {
      const std::int64_t is_before = positions[before + (left >> 1)] < position ? 1 : 0;
      before += -is_before & ((left + 1) >> 1);
    }
    return {positions + before, size - before};
  }
};

/// Picks what a `UniformPicker` would on the graph without the holes.
struct SkippingPicker : UniformPicker {
  /// Its range is the one with its own holes closed.
  struct Request : EdgeRange {
    Holes holes;

    // NOLINTNEXTLINE(*-shadowing-base-method): kernels know the type of their requests.
    [[nodiscard]] HOPSTORE_KERNEL std::int64_t position(std::int64_t i) const {
      return holes.reopened(begin + i);
    }
  };

  Holes holes;

  HOPSTORE_KERNEL void open(std::int64_t node, Request& request) const {
    request.holes = holes.within(request);
    request.degree -= request.holes.size;
    UniformPicker::open(node, request);
  }

  HOPSTORE_KERNEL void pick(const Request& request, std::int64_t position, std::int64_t* out,
                            std::int64_t* scratch) const {
    UniformPicker::pick(request, position, out, scratch);
    reopen(request, out);
  }

  /// Turns a `UniformPicker`'s picks for the request into this one's.
  HOPSTORE_KERNEL void reopen(const Request& request, std::int64_t* out) const {
    if (request.holes.size == 0) return;
    for (std::int64_t i = 0; i < count(request); ++i) out[i] = request.holes.reopened(out[i]);
  }
};

}  // namespace hopstore
