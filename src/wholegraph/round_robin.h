#pragma once

#include <algorithm>
#include <cstdint>

namespace hopstore::wholegraph {

/// How many of `total` rows go to `rank`, when blocks are dealt in turn.
inline std::int64_t dealt_rows(std::int64_t total, std::int64_t block, int rank, int ranks) {
  const std::int64_t rest = (total % (block * ranks)) - (rank * block);
  return (total / (block * ranks) * block) + std::clamp<std::int64_t>(rest, 0, block);
}

}  // namespace hopstore::wholegraph
