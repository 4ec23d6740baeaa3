#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <utility>

#include "hopstore/loader.h"
#include "loader/batch.h"
#include "memory/gpu_queue.h"
#include "sample/start.h"

namespace hopstore {

/// What a pipeline shares with the threads that make its batches. `mutex` guards what changes.
struct Desk {
  struct Slot {
    CheckedSeeds seeds;
    std::uint64_t seed = 0;
    bool is_taken = false;
    bool is_done = false;
    std::unique_ptr<DraftBatch> batch = nullptr;
    std::exception_ptr error = nullptr;
  };

  explicit Desk(BatchSpec batch_spec) : spec(std::move(batch_spec)) {}

  /// The slots that no thread has taken.
  [[nodiscard]] std::int64_t num_waiting() const {
    return std::ranges::count_if(slots, [](const auto& slot) { return !slot->is_taken; });
  }

  /// The oldest of those, of which there must be one.
  [[nodiscard]] std::shared_ptr<Slot> take() const {
    const auto& slot = *std::ranges::find(slots, false, [](const auto& s) { return s->is_taken; });
    slot->is_taken = true;
    return slot;
  }

  /// Hands back a slot that has its batch or its error.
  void put_back(Slot& slot) {
    if (slot.batch) largest_batch = std::max(largest_batch, slot.batch->nbytes());
    slot.is_done = true;
    finished.notify_one();
  }

  const BatchSpec spec;
  std::deque<gpu::OwnStream> streams;  // They outlive the slots, whose scratch is freed on them.

  std::mutex mutex;
  std::condition_variable work;
  std::condition_variable finished;
  std::deque<std::shared_ptr<Slot>> slots;  // Oldest first.
  std::int64_t largest_batch = 0;
  std::atomic<bool> stopping{false};

  // Across hosts.
  std::exception_ptr failure;  // What has ended the epoch, for the slots that are not done.
  Traffic traffic;
  TrafficMeter meter;
  bool has_dropped_slots = false;
};

}  // namespace hopstore
