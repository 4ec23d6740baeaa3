#include "kernels/cpu/hash_index.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "hopstore/buffer_pool.h"
#include "kernels/cpu/probing.h"

namespace hopstore::cpu {

template <typename Visit>
void HashIndex::visit_table(const Visit& visit) const {
  if (slots_.dtype == DType::kUInt32) {
    visit(Probing<std::uint32_t>{slots_.values<std::uint32_t>().data(), capacity_});
  } else {
    visit(Probing<std::uint64_t>{slots_.values<std::uint64_t>().data(), capacity_});
  }
}

void HashIndex::prepare(const NodeList& nodes, std::int64_t most, std::int64_t num_nodes) {
  if (2 * most >= capacity_) {
    // At least doubling keeps many small hops from costing a rebuild each.
    capacity_ = 2 * std::max(most + 1, capacity_);
    const bool narrow = std::max(num_nodes, capacity_) < std::numeric_limits<std::uint32_t>::max();
    slots_ = {};
    slots_ = allocate("sample", {capacity_, 2}, narrow ? DType::kUInt32 : DType::kUInt64);
    std::memset(slots_.data, 0xFF, slots_.nbytes());
    known_ = 0;
  }
  visit_table([&nodes, first = known_](auto table) {
    table.walk({nodes.ids + first, nodes.ids + nodes.size}, [&](std::int64_t i, std::int64_t id) {
      static_cast<void>(table.find(id, first + i));
    });
  });
  known_ = nodes.size;
}

void HashIndex::relabel(std::span<std::int64_t> ids, NodeList& nodes) {
  visit_table([ids, &nodes](auto table) {
    std::int64_t* const list = nodes.ids;
    std::int64_t size = nodes.size;
    table.walk(ids, [&](std::int64_t i, std::int64_t id) {
      const std::int64_t position = table.find(id, size);
      list[size] = id;
      size += static_cast<int>(position == size);
      ids[i] = position;
    });
    nodes.size = size;
  });
  known_ = nodes.size;
}

}  // namespace hopstore::cpu
