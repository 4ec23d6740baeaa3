// Every rank is linked to every other, so each sees for itself who has died or is late.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "comm/link.h"
#include "hopstore/comm.h"

namespace hopstore::comm {

/// A link to each rank, and none at this rank's own place.
using Mesh = std::vector<Link>;

/// Finds the other ranks that have `id`.
/// @throws CommError that names those that did not come in time.
[[nodiscard]] Mesh rendezvous(std::string_view op, const UniqueId& id, int rank, int size,
                              const Deadline& deadline);

/// Sends `letters[r]` to rank `r`, and returns each rank's message. After any exception the mesh
/// can only be left.
/// @throws CommError that names the ranks that have gone or are late.
[[nodiscard]] std::vector<Parcel> exchange(std::string_view op, Mesh& mesh,
                                           std::span<const Letter> letters,
                                           const Deadline& deadline);

/// @throws CommError as `exchange` does, if a rank that is linked has gone.
void require_present(std::string_view op, Mesh& mesh);

/// Tells the others why, where that takes no wait, and closes the links.
void leave(Mesh& mesh, std::string_view reason) noexcept;

/// Such as "rank 2" or "ranks 1, 3".
[[nodiscard]] std::string name_ranks(const std::vector<int>& ranks);

}  // namespace hopstore::comm
