#include "kernels/cuda/ids.h"

#include <algorithm>

#include "core/device.h"
#include "core/random.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/views.h"
#include "kernels/id_map.h"

namespace hopstore::gpu {
namespace {

struct ReadIds {
  IdColumn ids;
  std::int64_t limit;
  bool skip_negative;
  std::int64_t* out;
  std::int64_t* fault;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    const std::int64_t id = ids(i);
    out[i] = in_range(id, limit) ? id : -1;
    if (id >= limit || (id < 0 && !skip_negative)) set_flag(fault);
  }
};

/// Offers each position's distance from the end, so that the least is the last.
struct OfferPositions {
  IdMap map;
  const std::int64_t* ids;
  std::int64_t count;
  std::int64_t* slots;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    if (ids[i] >= 0) slots[i] = map.offer(ids[i], count - i);
  }
};

struct DropEarlier {
  IdMap map;
  std::int64_t* ids;
  std::int64_t count;
  const std::int64_t* slots;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    if (ids[i] >= 0 && map.least(slots[i]) != count - i) ids[i] = -1;
  }
};

/// Starts as all ones, and takes minima and a sum.
struct Totals {
  Atom in_range;
  Atom sorted;
  Atom count_complement;
  Atom fingerprint;
};

/// Each item takes every `step`-th id, so that reads coalesce and atomics are few.
struct Summarize {
  IdColumn ids;
  std::int64_t size;
  std::int64_t step;
  std::int64_t limit;
  Totals* totals;

  HOPSTORE_KERNEL void operator()(std::int64_t item) const {
    bool stray = false;
    bool descends = false;
    std::int64_t count = 0;
    Atom sum = 0;
    for (std::int64_t i = item; i < size; i += step) {
      const std::int64_t id = ids(i);
      stray |= !in_range(id, limit);
      descends |= i > 0 && id < ids(i - 1);
      if (in_range(id, limit) && id >= count) count = id + 1;
      const std::uint64_t key = RandomStream(0).bits(static_cast<std::uint64_t>(i));
      sum += multiply_fold(static_cast<std::uint64_t>(id) ^ key, key);
    }
    if (stray) atomic_min(&totals->in_range, 0);
    if (descends) atomic_min(&totals->sorted, 0);
    atomic_min(&totals->count_complement, ~static_cast<Atom>(count));
    atomic_add(&totals->fingerprint, sum);
  }
};

}  // namespace

void read_ids(const Queue& queue, const ArrayView& ids, std::int64_t limit, bool skip_negative,
              std::int64_t* out, std::int64_t* fault) {
  require_aligned(queue.op(), ids);
  for_each(queue, ids.shape[0],
           ReadIds{IdColumn(ids), limit, skip_negative && ids.dtype != DType::kUInt64, out, fault});
}

void keep_last(const Queue& queue, std::int64_t* ids, std::int64_t count) {
  if (count < 2) return;
  const ScratchMap map(queue, count);
  const Array slots = queue.scratch({count});
  for_each(queue, count, OfferPositions{map.view(), ids, count, first(slots)});
  for_each(queue, count, DropEarlier{map.view(), ids, count, first(slots)});
}

IdSummary summarize_ids(Queue& queue, const ArrayView& ids, std::int64_t limit) {
  require_aligned(queue.op(), ids);
  const Array totals = queue.scratch({sizeof(Totals)}, DType::kUInt8);
  queue.fill(totals, 0xFF);
  const std::int64_t items = std::min<std::int64_t>(ids.shape[0], 1 << 18);
  for_each(queue, items,
           Summarize{IdColumn(ids), ids.shape[0], items, limit, first<Totals>(totals)});
  const auto found = load<Totals>(queue.download(totals).data);
  return {found.in_range != 0, found.sorted != 0,
          static_cast<std::int64_t>(~found.count_complement), found.fingerprint};
}

}  // namespace hopstore::gpu
