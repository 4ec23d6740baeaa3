// Gathers and scatters across hosts. All are collective, and take ids that are checked: rows of the
// table, or -1 for none.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "table/spread.h"

namespace hopstore {

/// Fills `out`, on any device, and is then complete. Each row of another host travels once, unless
/// `cache` has it.
void gather_remote(std::string_view op, const Spread& spread, const RemoteCache* cache,
                   std::span<const std::int64_t> ids, const ArrayView& out, const Stream& stream);

/// The same with the table's own cache.
void gather_remote(std::string_view op, const Table& table, std::span<const std::int64_t> ids,
                   const ArrayView& out, const Stream& stream);

/// Each owner writes what it is sent in the order of the ranks, so the last one's row wins.
void scatter_remote(std::string_view op, const Table& table, std::span<const std::int64_t> ids,
                    const ArrayView& rows, const Stream& stream, const AccessOptions& options);

/// Brings the copies in a cache up to date, if the table has one. Each rank names the rows of its
/// own that it has `written`, which are all by default.
void update_copies(std::string_view op, const Table& table,
                   const std::optional<std::vector<std::span<const std::int64_t>>>& written,
                   const Stream& stream);

/// The `ids` that `rank` has sent, as places in `held`.
/// @throws CommError unless they are in [begin, end).
[[nodiscard]] Array places_from(std::string_view op, int rank, std::span<const std::int64_t> ids,
                                std::int64_t begin, std::int64_t end, std::int64_t shift);

/// Calls `visit(begin, end)` for [0, count) in stretches of `step`, equally often on all ranks.
void in_equal_steps(std::string_view op, const Communicator& comm, std::int64_t count,
                    std::int64_t step,
                    const std::function<void(std::int64_t, std::int64_t)>& visit);

}  // namespace hopstore
