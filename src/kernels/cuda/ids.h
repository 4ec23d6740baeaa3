// Passes over ids on a GPU. `ids` is 1-D, aligned, and of any integer dtype and stride.
#pragma once

#include <cstdint>

#include "hopstore/array.h"
#include "memory/gpu_queue.h"

namespace hopstore::gpu {

/// Queues a copy to `out`. An id that is not in [0, limit) becomes -1, which every kernel passes
/// over, and sets `*fault`, which may be in pinned memory, to 1, unless it is negative and
/// `skip_negative` is set.
void read_ids(const Queue& queue, const ArrayView& ids, std::int64_t limit, bool skip_negative,
              std::int64_t* out, std::int64_t* fault);

/// Queues turning each id that occurs again later into -1.
void keep_last(const Queue& queue, std::int64_t* ids, std::int64_t count);

struct IdSummary {
  bool in_range = true;
  bool sorted = true;             ///< Whether they never decrease.
  std::int64_t count = 0;         ///< One more than the largest, or 0 if there is none.
  std::uint64_t fingerprint = 0;  ///< A hash of the ids and their order.
};

/// Waits.
[[nodiscard]] IdSummary summarize_ids(Queue& queue, const ArrayView& ids, std::int64_t limit);

}  // namespace hopstore::gpu
