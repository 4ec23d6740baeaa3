#include "table/gpu_ids.h"

#include <stdexcept>
#include <utility>

#include "core/message.h"
#include "memory/staging.h"
#include "table/ids.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

[[noreturn]] void throw_stray(const gpu::Queue& queue, std::string_view name, const ArrayView& ids,
                              std::int64_t limit, bool skip_negative = false) {
  const Array host = on_host(queue.op(), ids, {queue.stream()});
  static_cast<void>(IdReader(queue.op(), name, host, skip_negative).fingerprint(limit));
  throw std::invalid_argument(
      message(queue.op(), "Expected ", name, " to stay the same during the call."));
}

}  // namespace

GpuIds::GpuIds(gpu::Queue& queue, std::string_view name, const ArrayView& ids, std::int64_t limit,
               bool skip_negative)
    : queue_(queue), name_(name), ids_(ids), limit_(limit), skip_negative_(skip_negative) {
  if (!ids.device.is_gpu()) {
    copy_ = queue.upload(IdReader(queue.op(), name, ids, skip_negative).read_all(limit));
    return;
  }
  copy_ = queue.scratch({count_ids(queue.op(), name, ids)});
  if (copy_.size() == 0) return;
  // The kernel writes its verdict straight to the host, which saves a copy and a fill.
  fault_ = allocate_pinned(queue.op(), {1}, DType::kInt64);
  *gpu::first(fault_) = 0;
  gpu::read_ids(queue, ids, limit, skip_negative, gpu::first(copy_), gpu::first(fault_));
  mark_ = gpu::mark(queue.op(), queue.stream());
  waits_ = queue.waits();
}

GpuIds::~GpuIds() {
  try {
    settle();
  } catch (...) {  // NOLINT(bugprone-empty-catch): a stream that has failed touches nothing more.
  }
}

void GpuIds::settle() {
  if (mark_ == nullptr) return;
  void* mark = std::exchange(mark_, nullptr);
  queue_.waits() > waits_ ? gpu::drop_mark(mark) : gpu::wait_for_mark(queue_.op(), mark);
}

void GpuIds::require_valid() {
  settle();
  if (fault_.data == nullptr || *gpu::first(fault_) == 0) return;
  throw_stray(queue_, name_, ids_, limit_, skip_negative_);
}

gpu::IdSummary checked_summary(gpu::Queue& queue, std::string_view name, const ArrayView& ids,
                               std::int64_t limit) {
  static_cast<void>(count_ids(queue.op(), name, ids));
  const gpu::IdSummary summary = gpu::summarize_ids(queue, ids, limit);
  if (!summary.in_range) throw_stray(queue, name, ids, limit);
  return summary;
}

}  // namespace hopstore
