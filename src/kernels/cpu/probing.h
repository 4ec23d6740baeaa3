#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>

#include "core/random.h"
#include "kernels/cpu/prefetch.h"

namespace hopstore::cpu {

/// A table of ids and their positions, by linear probing, at most half full. An empty slot has
/// every bit set.
template <typename Word>
struct Probing {
  static constexpr Word kEmpty = std::numeric_limits<Word>::max();

  Word* slots;
  std::int64_t capacity;

  [[nodiscard]] HOPSTORE_KERNEL Word* home(std::int64_t id) const {
    return slots + (2 * hash_slot(id, capacity));
  }

  /// The position of `id`, which becomes `next` if it has none. Any that it has is below `next`.
  [[nodiscard]] HOPSTORE_KERNEL std::int64_t find(std::int64_t id, std::int64_t next) const {
    const auto key = static_cast<Word>(id);
    Word* slot = home(id);
    // One branch for both ways to stop, since whether a node is new cannot be predicted.
    while (std::min<Word>(slot[0] ^ key, slot[0] ^ kEmpty) != 0) {
      slot = slot + 2 < slots + (2 * capacity) ? slot + 2 : slots;
    }
    slot[0] = key;
    slot[1] = std::min(slot[1], static_cast<Word>(next));
    return static_cast<std::int64_t>(slot[1]);
  }

  template <typename Visit>
  HOPSTORE_KERNEL void walk(std::span<const std::int64_t> ids, const Visit& visit) const {
    walk_prefetched<16>(ids, [this](std::int64_t id) { return home(id); }, visit);
  }
};

}  // namespace hopstore::cpu
