#pragma once

#include <set>

#include "core/random.h"
#include "support.h"

namespace hopstore::test {

/// Floyd's method as it is usually written, on the documented random stream.
inline Ids plain_picks(std::int64_t degree, std::int64_t fanout, bool replace,
                       RandomStream random) {
  if (fanout < 0 || degree == 0 || (!replace && degree <= fanout)) return iota(degree);
  Ids picks;
  std::set<std::int64_t> taken;
  for (std::int64_t i = 0; i < fanout; ++i) {
    const std::int64_t top = replace ? degree - 1 : degree - fanout + i;
    const std::int64_t drawn = random.below(top + 1, i);
    picks.push_back(!replace && taken.contains(drawn) ? top : drawn);
    taken.insert(picks.back());
  }
  return picks;
}

}  // namespace hopstore::test
