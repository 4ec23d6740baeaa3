// What a communicator knows of the epochs that run on its lanes.
//
// A rank whose epoch is over may reach its next call while the others still have many batches to
// make. An engine's timeout cannot be extended once a wait has begun, so that rank first waits
// here, for as long as it is serving them. The epoch's votes tell it when they have reached the
// call too.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <string>
#include <string_view>

#include "hopstore/transport.h"

namespace hopstore::comm {

/// Any thread may use it.
class Attendance {
 public:
  static constexpr std::int64_t kAllCalls = INT64_MAX;

  /// Both functions are called under a lock, until the epoch has left.
  struct Epoch {
    std::function<bool()> is_stopped;  ///< Whether this rank only serves the others.
    std::function<void()> wake;        ///< `calls` has changed.
    std::int64_t least_calls = 0;      ///< Of the ranks that had not stopped at the last vote.
  };
  using Entry = std::list<Epoch>::iterator;

  [[nodiscard]] Entry enter(Epoch epoch);
  void note_vote(Entry entry, std::int64_t least_calls, bool has_batch);
  void leave(Entry entry);

  /// How many rounds of the communicator this rank has reached, or `kAllCalls` once it has ended.
  [[nodiscard]] std::int64_t calls() const { return calls_; }

  /// Counts a round. Waits for the ranks that this one only serves to reach it, unless they make no
  /// batch within `timeout`.
  /// @throws CommError if a lane has failed.
  void reach_call(std::string_view op, Seconds timeout);

  /// The communicator has ended.
  void end() noexcept;

  /// A lane has lost a rank, which the communicator then need not wait for.
  void fail(std::string_view reason);
  [[nodiscard]] bool has_failed() const { return has_failed_; }

 private:
  using Clock = std::chrono::steady_clock;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Epoch> epochs_;
  std::atomic<std::int64_t> calls_{0};
  Clock::time_point last_batch_;
  std::atomic<bool> has_failed_{false};
  std::string failure_;
};

}  // namespace hopstore::comm
