// Counter-based random numbers: a draw is a function of what is being sampled, never of the thread
// or device that asks. Keys come from SplitMix64 (Steele, Lea and Flood, 2014), and the draws under
// a key from the cheaper wyrand (Wang Yi, 2019); the n-th output of either needs no state. Changing
// them changes every user's batches.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace hopstore {

class RandomStream {
 public:
  HOPSTORE_KERNEL explicit RandomStream(std::uint64_t seed) : key_(mix(seed)) {}

  /// The stream for one part of this stream's work, such as a hop or a frontier position. A stream
  /// is used either for children or for draws.
  [[nodiscard]] HOPSTORE_KERNEL RandomStream child(std::uint64_t index) const {
    RandomStream stream = *this;
    stream.key_ = bits(index);
    return stream;
  }

  [[nodiscard]] HOPSTORE_KERNEL std::uint64_t bits(std::uint64_t draw) const {
    return mix(key_ + ((draw + 1) * 0x9E3779B97F4A7C15ULL));
  }

  /// 64 random bits, at a third of the cost of `bits`.
  [[nodiscard]] HOPSTORE_KERNEL std::uint64_t word(std::int64_t draw) const {
    const std::uint64_t a = key_ + (static_cast<std::uint64_t>(draw) * 0xA0761D6478BD642FULL);
    return multiply_fold(a, a ^ 0xE7037ED1A0B428DBULL);
  }

  /// Uniform on [0, limit). All 64 bits are scaled, so no value's chance is off by more than 2^-64.
  [[nodiscard]] HOPSTORE_KERNEL std::int64_t below(std::int64_t limit, std::int64_t draw) const {
    return static_cast<std::int64_t>(multiply_high(word(draw), static_cast<std::uint64_t>(limit)));
  }

  /// Uniform on (0, 1).
  [[nodiscard]] HOPSTORE_KERNEL double fraction(std::int64_t draw) const {
    return static_cast<double>(static_cast<std::int64_t>(word(draw) >> 11) | 1) * 0x1p-53;
  }

 private:
  static HOPSTORE_KERNEL std::uint64_t mix(std::uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
    return x ^ (x >> 31);
  }

  std::uint64_t key_;
};

/// Where the search for `key` starts in a hash table of `slots` slots. The fold between the two
/// products keeps ids with a common stride from piling up.
HOPSTORE_KERNEL std::int64_t hash_slot(std::int64_t key, std::int64_t slots) {
  std::uint64_t x = static_cast<std::uint64_t>(key) * 0x9E3779B97F4A7C15ULL;
  x = (x ^ (x >> 32)) * 0xBF58476D1CE4E5B9ULL;
  return static_cast<std::int64_t>(multiply_high(x, static_cast<std::uint64_t>(slots)));
}

}  // namespace hopstore
