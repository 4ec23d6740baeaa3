// Reads ids that come from the user, for a GPU. A fault gets the CPU's message.
#pragma once

#include <cstdint>
#include <string_view>

#include "hopstore/array.h"
#include "kernels/cuda/ids.h"
#include "memory/gpu_queue.h"

namespace hopstore {

/// A dense int64 copy of ids in a GPU's scratch. Ids from the host are checked at once. Those on
/// the GPU are checked in the stream's order, and a bad one becomes -1, so work on them may be
/// queued before the verdict is in.
class GpuIds {
 public:
  /// The arguments must outlive this object. With `skip_negative`, a negative id is no fault.
  GpuIds(gpu::Queue& queue, std::string_view name, const ArrayView& ids, std::int64_t limit,
         bool skip_negative = false);
  GpuIds(const GpuIds&) = delete;
  GpuIds& operator=(const GpuIds&) = delete;
  ~GpuIds();

  [[nodiscard]] const Array& array() const { return copy_; }

  /// Waits for the check, unless the queue has passed it, but not for what was queued after it.
  /// @throws std::out_of_range for the first id that is not in [0, limit).
  void require_valid();

 private:
  void settle();

  gpu::Queue& queue_;
  std::string_view name_;
  const ArrayView& ids_;
  std::int64_t limit_;
  bool skip_negative_;
  Array copy_;
  Array fault_;  // [1] Pinned.
  void* mark_ = nullptr;
  std::int64_t waits_ = 0;
};

/// Checks ids on the GPU, and waits.
/// @throws std::out_of_range for the first that is not in [0, limit).
[[nodiscard]] gpu::IdSummary checked_summary(gpu::Queue& queue, std::string_view name,
                                             const ArrayView& ids, std::int64_t limit);

}  // namespace hopstore
