#include "comm/attendance.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "comm/socket.h"
#include "core/message.h"
#include "hopstore/error.h"

namespace hopstore::comm {

Attendance::Entry Attendance::enter(Epoch epoch) {
  const std::scoped_lock lock(mutex_);
  epoch.least_calls = calls_;  // All ranks have just opened the lane.
  return epochs_.insert(epochs_.end(), std::move(epoch));
}

void Attendance::note_vote(Entry entry, std::int64_t least_calls, bool has_batch) {
  const std::scoped_lock lock(mutex_);
  entry->least_calls = least_calls;
  if (has_batch) last_batch_ = Clock::now();
  changed_.notify_all();
}

void Attendance::leave(Entry entry) {
  const std::scoped_lock lock(mutex_);
  epochs_.erase(entry);
  changed_.notify_all();
}

void Attendance::reach_call(std::string_view op, Seconds timeout) {
  std::unique_lock lock(mutex_);
  const std::int64_t call = ++calls_;
  for (const Epoch& epoch : epochs_) epoch.wake();
  const auto start = Clock::now();
  const auto is_behind = [&](const Epoch& epoch) {
    return epoch.least_calls < call && epoch.is_stopped();
  };
  const auto may_go = [&] {
    return has_failed_ || std::ranges::none_of(epochs_, is_behind) ||
           Clock::now() - std::max(start, last_batch_) >= timeout;
  };
  while (!changed_.wait_until(lock, Clock::now() + std::chrono::milliseconds(100), may_go)) {
    lock.unlock();
    static_cast<void>(Deadline(Seconds(INFINITY)).wait({}, Seconds(0)));  // For Ctrl-C.
    lock.lock();
  }
  if (!has_failed_) return;
  throw CommError(
      message(op, "Expected an open communicator, got one that has failed: ", failure_));
}

void Attendance::end() noexcept {
  const std::scoped_lock lock(mutex_);
  calls_ = kAllCalls;
  for (const Epoch& epoch : epochs_) epoch.wake();
}

void Attendance::fail(std::string_view reason) {
  const std::scoped_lock lock(mutex_);
  if (!has_failed_.exchange(true)) failure_ = reason;
  changed_.notify_all();
}

}  // namespace hopstore::comm
