// What sampling says, on any backend, about a graph that breaks its rules.
#pragma once

#include <cstdint>
#include <stdexcept>

#include "core/message.h"
#include "kernels/atomics.h"

namespace hopstore {

template <typename... Parts>
[[noreturn]] void throw_damaged(const Parts&... parts) {
  throw std::invalid_argument(
      message("sample", "The graph is damaged: ", parts...,
              ". If it is a stored dataset, `hopstore verify` names the file."));
}

[[noreturn]] inline void throw_bad_range(std::int64_t num_edges, std::int64_t begin,
                                         std::int64_t end, std::int64_t node) {
  throw_damaged("expected indptr to rise within [0, ", num_edges, "], got ", begin, " and ", end,
                " for node ", node);
}

[[noreturn]] inline void throw_bad_id(const char* name, std::int64_t limit, std::int64_t id,
                                      std::int64_t position) {
  throw_damaged("expected ", name, " in [0, ", limit, "), got ", id, " at position ", position);
}

/// One of the faults that kernels which cannot throw have found in a graph. It starts zeroed.
struct Damage {
  enum Kind : std::uint8_t { kNone, kIndptr, kIndices, kEdgeIds };

  Atom kind;
  std::int64_t limit;
  std::int64_t where;
  std::int64_t value;
  std::int64_t next_value;

  HOPSTORE_KERNEL void report(const Damage& found) {
    if (atomic_swap_if(&kind, kNone, found.kind) != kNone) return;
    limit = found.limit;
    where = found.where;
    value = found.value;
    next_value = found.next_value;
  }

  /// For a copy on the host.
  void require_none() const {
    if (kind == kIndptr) throw_bad_range(limit, value, next_value, where);
    if (kind != kNone) throw_bad_id(kind == kIndices ? "indices" : "edge_ids", limit, value, where);
  }
};

}  // namespace hopstore
