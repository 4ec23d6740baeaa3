#pragma once

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "comm/socket.h"

namespace hopstore::comm {

/// Paces the polling of an engine that offers nothing to sleep on.
///
/// Polls come in bursts, because MPI moves bytes only while it is polled: a burst takes long when
/// there are some, and no time when there are none. Sleeps add a sixteenth to a wait at most.
class Backoff {
 public:
  explicit Backoff(Seconds timeout) : deadline_(timeout) {}

  /// Follows a poll that found nothing. Returns false if the time is up, and throws what the check
  /// of `set_interrupt_check` does.
  [[nodiscard]] bool pause() {
    if (++polls_ % kBurst != 0) return true;
    const Clock::time_point now = Clock::now();
    if (const Seconds idle = now - progressed_; idle < kSpin) {
      sched_yield();
    } else {
      std::this_thread::sleep_for(std::min(idle / 16, kLongestSleep));
    }
    if (now - checked_ < kBetweenChecks) return true;
    checked_ = now;
    return deadline_.wait({}, Seconds(0));
  }

  void note_progress() { progressed_ = Clock::now(); }

  [[nodiscard]] Seconds timeout() const { return deadline_.timeout(); }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr unsigned kBurst = 8;
  static constexpr Seconds kSpin{300e-6};
  static constexpr Seconds kLongestSleep{2e-3};
  static constexpr Seconds kBetweenChecks{0.05};  // A check may have to take Python's lock.

  Deadline deadline_;
  unsigned polls_ = 0;
  Clock::time_point progressed_ = Clock::now();
  Clock::time_point checked_ = progressed_;
};

}  // namespace hopstore::comm
