// Tables and graphs whose communicator spans hosts (see hopstore/sharding.h).
//
// A host holds only the rows that its ranks own, so there is no view of the whole, and every
// gather, scatter and sample is collective: each rank passes its own ids, which may be none. What
// is wrong on one rank is thrown on all. Results equal those of one process, bit for bit.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "hopstore/comm.h"
#include "hopstore/graph.h"
#include "hopstore/table.h"

namespace hopstore {

/// The communicator of its collective calls, if it is sharded across hosts.
[[nodiscard]] std::optional<Communicator> hosts_of(const Table& table);
[[nodiscard]] std::optional<Communicator> hosts_of(const Graph& graph);

/// Collective. Gives each host one copy of the first `count` rows of `order` that other hosts own,
/// in place of any earlier cache. The `order` of a host's first rank counts. Every scatter updates
/// the copies, but a write through `local()` does not.
/// @throws std::invalid_argument unless the table is sharded across hosts, and no view.
void cache_remote_rows(const Table& table, const ArrayView& order, std::int64_t count,
                       const Stream& stream = {});

/// What a row of that cache takes, with its part of the index.
[[nodiscard]] std::int64_t bytes_per_cached_row(const Table& table);

/// Whether any host may have copies of its rows.
[[nodiscard]] bool has_remote_cache(const Table& table);

/// How many rows this host's cache has.
[[nodiscard]] std::int64_t num_cached_rows(const Table& table);

/// Collective. At most `count` of the rows of `table` that other hosts own: those that are sources
/// of the most edges in `graphs`, and so the most likely to be sampled. Those are sharded across
/// the hosts, or over the ranks of each.
[[nodiscard]] Array likeliest_remote_rows(const Table& table, const std::vector<Graph>& graphs,
                                          std::int64_t count);

/// Ends this process's epochs across hosts, and answers the other ranks until theirs have ended
/// too, or they have asked for nothing within the timeout. Without `serve` they fail instead. A
/// process does this at its exit.
///
/// `patience` is for a caller that cannot tell whether the process has failed. It takes the place
/// of the timeout if this rank has left an epoch before its end.
void finish_epochs(bool serve = true, std::optional<Seconds> patience = std::nullopt);

}  // namespace hopstore
