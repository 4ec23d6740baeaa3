#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "hopstore/comm.h"

namespace hopstore::comm {

using Job = std::array<std::uint64_t, 2>;

/// What a `UniqueId` holds.
struct Ticket {
  /// @throws std::invalid_argument unless this release made `id`.
  [[nodiscard]] static Ticket of(std::string_view op, const UniqueId& id);

  [[nodiscard]] UniqueId id() const;
  [[nodiscard]] bool is_from_this_host() const;
  [[nodiscard]] bool has_nccl() const { return nccl != decltype(nccl){}; }

  std::array<char, 16> magic;
  Job job;
  std::array<char, 80> nccl;  ///< The start of an id of NCCL's whose rest is zero, or all zero.
  Job host;                   ///< A hash of its maker's `host_identity()`.
};
static_assert(sizeof(Ticket) == sizeof(UniqueId));

}  // namespace hopstore::comm
