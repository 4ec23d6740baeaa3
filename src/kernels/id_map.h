#pragma once

#include <cstdint>

#include "core/random.h"
#include "hopstore/array.h"
#include "kernels/atomics.h"

namespace hopstore {

/// A hash table from an id to the least value that any item has offered for it. Which slot an id
/// gets depends on the order of the items, and that value does not.
struct IdMap {
  struct Slot {
    Atom id;
    Atom least;
  };
  static constexpr Atom kEmpty = ~Atom{0};

  Slot* slots = nullptr;
  std::int64_t size = 0;

  /// Returns the id's slot. `id` must not be negative.
  HOPSTORE_KERNEL std::int64_t offer(std::int64_t id, std::int64_t value) const {
    std::int64_t at = hash_slot(id, size);
    while (true) {
      const Atom held = atomic_swap_if(&slots[at].id, kEmpty, static_cast<Atom>(id));
      if (held == kEmpty || held == static_cast<Atom>(id)) break;
      at = at + 1 < size ? at + 1 : 0;
    }
    atomic_min(&slots[at].least, static_cast<Atom>(value));
    return at;
  }

  // These are for a later kernel than the offers.

  /// The id's least value, or -1 if it has none.
  [[nodiscard]] HOPSTORE_KERNEL std::int64_t find(std::int64_t id) const {
    std::int64_t at = hash_slot(id, size);
    while (slots[at].id != kEmpty && slots[at].id != static_cast<Atom>(id)) {
      at = at + 1 < size ? at + 1 : 0;
    }
    return least(at);
  }

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t id(std::int64_t slot) const {
    return static_cast<std::int64_t>(slots[slot].id);
  }
  [[nodiscard]] HOPSTORE_KERNEL std::int64_t least(std::int64_t slot) const {
    return static_cast<std::int64_t>(slots[slot].least);
  }
};

/// An empty map for at most `distinct` ids, in scratch.
class ScratchMap {
 public:
  template <typename Queue>
  ScratchMap(const Queue& queue, std::int64_t distinct)
      : memory_(queue.scratch({distinct + (distinct / 2) + 1, 2})) {
    queue.fill(memory_, 0xFF);
  }

  [[nodiscard]] IdMap view() const {
    return {reinterpret_cast<IdMap::Slot*>(memory_.data), memory_.shape[0]};
  }

 private:
  Array memory_;
};

}  // namespace hopstore
