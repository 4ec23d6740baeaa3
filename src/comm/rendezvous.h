#pragma once

#include <functional>
#include <string_view>

#include "comm/socket.h"
#include "hopstore/comm.h"

namespace hopstore::comm {

/// Waits until all ranks of `id` have made this call under one `host_name()`, and returns true.
/// `has_met_elsewhere` is asked meanwhile, and if it says so the result is false.
/// @throws CommError as `rendezvous` does.
[[nodiscard]] bool are_all_here(std::string_view op, const UniqueId& id, int rank, int size,
                                const Deadline& deadline,
                                const std::function<bool()>& has_met_elsewhere);

}  // namespace hopstore::comm
