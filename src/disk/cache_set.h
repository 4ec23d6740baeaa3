// Eight rows of a cache, and the policy among them: TinyLFU (Einziger, Friedman and Manes, 2017).
// A row gets in only if it was wanted more often of late than the one that it would push out, so a
// stream of rows that are read once leaves the hot ones alone. Each set has a sketch of its own, so
// a lookup touches two neighbouring cache lines and takes one lock.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "core/random.h"

namespace hopstore::disk {

/// It lies in memory that processes share, and is empty when its bytes are zero. A tag tells apart
/// the rows that fall to one set, and is never 0. All but `find` and `slot` need the lock.
class alignas(128) CacheSet {
 public:
  static constexpr int kWays = 8;

  /// Gives up soon, so that a holder who is descheduled or killed costs misses and never a wait.
  [[nodiscard]] bool try_lock() {
    for (int tries = 0; tries < 1024; ++tries) {
      if (!locked_.load(std::memory_order_relaxed) &&
          !locked_.exchange(true, std::memory_order_acquire)) {
        return true;
      }
    }
    return false;
  }

  void unlock() { locked_.store(false, std::memory_order_release); }

  /// The way that has `tag`, or -1; tag 0 finds a free way. Without the lock it is only a hint.
  [[nodiscard]] int find(std::uint32_t tag) const {
    int found = -1;
    for (int way = 0; way < kWays; ++way) {
      found = tags_[way].load(std::memory_order_relaxed) == tag ? way : found;
    }
    return found;
  }

  [[nodiscard]] std::int64_t slot(int way) const {
    return slots_[way].load(std::memory_order_relaxed);
  }

  void count_hit(int way) {
    if (counts_[way] == kMostCount) return;  // Or one very hot row would age the others away.
    ++counts_[way];
    tick();
  }

  /// Returns about how often the row, which has no way, was wanted of late.
  [[nodiscard]] int count_miss(std::uint32_t tag) {
    tick();
    const auto [first, second] = counters_of(tag);
    const int count = std::min({counter(first) + 1, counter(second) + 1, kMostCount});
    remember(tag, count);
    return count;
  }

  /// Frees the way whose row was wanted least, if that is less than `count`. Returns it, or -1.
  [[nodiscard]] int evict_below(int count) {
    int coldest = -1;
    for (int way = 0; way < kWays; ++way) {
      if (counts_[way] >= count || tags_[way].load(std::memory_order_relaxed) == 0) continue;
      coldest = way;
      count = counts_[way];
    }
    if (coldest >= 0) remember(tags_[coldest].load(std::memory_order_relaxed), count);
    return coldest;
  }

  void assign(int way, std::uint32_t tag, std::int64_t slot, int count) {
    tags_[way].store(tag, std::memory_order_relaxed);
    slots_[way].store(static_cast<std::uint32_t>(slot), std::memory_order_relaxed);
    counts_[way] = static_cast<std::uint8_t>(count);
  }

 private:
  static constexpr int kMostCount = 15;
  static constexpr int kCounters = 108;  // Of four bits.

  [[nodiscard]] static std::array<int, 2> counters_of(std::uint32_t tag) {
    constexpr int kHalf = kCounters / 2;
    const auto both = static_cast<int>(hash_slot(tag, kHalf * kHalf));
    return {both % kHalf, kHalf + (both / kHalf)};
  }

  [[nodiscard]] int counter(int at) const { return (sketch_[at / 2] >> (at % 2 * 4)) & kMostCount; }

  void remember(std::uint32_t tag, int count) {
    for (const int at : counters_of(tag)) {
      sketch_[at / 2] += std::max(count - counter(at), 0) << (at % 2 * 4);
    }
  }

  /// Halves all counts once in 256 reads, so that rows which were hot long ago give way.
  void tick() {
    if (++clock_ != 0) return;
    for (std::uint8_t& count : counts_) count /= 2;
    for (std::uint8_t& pair : sketch_) pair = (pair >> 1) & 0x77;
  }

  std::array<std::atomic<std::uint32_t>, kWays> tags_{};
  std::array<std::atomic<std::uint32_t>, kWays> slots_{};
  std::atomic<bool> locked_{false};
  std::uint8_t clock_ = 0;
  std::array<std::uint8_t, kWays> counts_{};
  std::array<std::uint8_t, kCounters / 2> sketch_{};
};

static_assert(sizeof(CacheSet) == 128);

}  // namespace hopstore::disk
