#pragma once

#include <cstdint>

#include "core/portable.h"

namespace hopstore {

/// A binary heap of edges, with the worst on top: the highest cost, and then the latest.
struct Cheapest {
  std::int64_t* costs;
  std::int64_t* edges;

  [[nodiscard]] HOPSTORE_KERNEL bool is_worse(std::int64_t at, std::int64_t cost,
                                              std::int64_t edge) const {
    return costs[at] != cost ? costs[at] > cost : edges[at] > edge;
  }

  HOPSTORE_KERNEL void set(std::int64_t at, std::int64_t cost, std::int64_t edge) const {
    costs[at] = cost;
    edges[at] = edge;
  }

  HOPSTORE_KERNEL void replace_top(std::int64_t size, std::int64_t cost, std::int64_t edge) const {
    std::int64_t at = 0;
    for (std::int64_t child = 1; child < size; at = child, child = (2 * child) + 1) {
      if (child + 1 < size && is_worse(child + 1, costs[child], edges[child])) ++child;
      if (!is_worse(child, cost, edge)) break;
      set(at, costs[child], edges[child]);
    }
    set(at, cost, edge);
  }
};

}  // namespace hopstore
