#pragma once

#include <optional>
#include <vector>

#include "hopstore/array.h"

namespace hopstore {

/// `Seeds` as checked copies on the host, dense and int64.
struct CheckedSeeds {
  Array nodes;
  std::optional<Array> destinations = std::nullopt;
  std::optional<Array> times = std::nullopt;
};

/// What a batch's hops start from, as dense int64 arrays on the host.
struct Start {
  std::vector<Array> seeds;                      ///< Of each node type.
  std::optional<Array> times = std::nullopt;     ///< Of all of those, in their order.
  std::optional<Array> labels = std::nullopt;    ///< Likewise. See `Trees`.
  std::vector<std::optional<Array>> holes = {};  ///< Of each edge type, or empty. See `Holes`.
  std::optional<Array> link_src = std::nullopt;
  std::optional<Array> link_dst = std::nullopt;
};

}  // namespace hopstore
