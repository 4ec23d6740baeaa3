#include "table/remote_access.h"

#include <algorithm>
#include <vector>

#include "comm/hosts.h"
#include "comm/internal.h"
#include "hopstore/buffer_pool.h"
#include "table/internal.h"
#include "table/remote_cache.h"
#include "table/routing.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

using IdSpan = std::span<const std::int64_t>;

Array rows_from(std::string_view op, int rank, const Array& bytes, const Table& like,
                std::int64_t count) {
  const Shape shape = shape_of_rows(like, count);
  const std::int64_t values = dense_bytes(op, shape, like.dtype()) / size_of(like.dtype());
  return {{values_from(op, rank, bytes, like.dtype(), values).data, like.dtype(), shape},
          bytes.owner};
}

}  // namespace

Array places_from(std::string_view op, int rank, IdSpan ids, std::int64_t begin, std::int64_t end,
                  std::int64_t shift) {
  require_sent_within(op, rank, ids, begin, end);
  Array places = allocate(op, {std::ssize(ids)}, DType::kInt64);
  std::ranges::transform(ids, places.values<std::int64_t>().begin(),
                         [=](std::int64_t id) { return id + shift; });
  return places;
}

void scatter_remote(std::string_view op, const Table& table, IdSpan ids, const ArrayView& rows,
                    const Stream& stream, const AccessOptions& options) {
  const Spread& spread = *TableInternals::spread(table);
  const Owners& owners = table.owners();
  across_hosts(spread.comm, op, [&](const Communicator& comm) {
    // This converts the rows and refuses what does not fit, before any rank writes.
    const Routing routing(op, ids, owners.offsets);
    const Array sorted = allocate(op, shape_of_rows(table, routing.size()), table.dtype());
    Table::borrow(sorted).scatter(routing.places(), rows, stream, {true, options.wrap_integers});
    finish_work(op, spread.held, stream);

    const auto sent_ids =
        HostsInternals::trade(comm, spread.call(op), routing.parts(routing.sorted()));
    const auto sent_rows = HostsInternals::trade(comm, op, routing.parts(sorted));
    const std::int64_t shift = spread.runs[spread.own_run()].shift;
    const auto cache = spread.current_cache();
    std::vector<std::int64_t> stale;
    for (int rank = 0; rank < comm.size(); ++rank) {
      const Array places = places_from(
          op, rank,
          values_from(op, rank, sent_ids[rank], DType::kInt64).values<const std::int64_t>(),
          owners.begin(), owners.end(), shift);
      if (places.size() == 0) continue;
      spread.held.scatter(places, rows_from(op, rank, sent_rows[rank], table, places.size()),
                          stream);
      if (cache == nullptr) continue;
      for (const std::int64_t place : places.values<const std::int64_t>()) {
        const std::int64_t id = place - shift + spread.first_row;
        if (cache->is_copied(id)) stale.push_back(id);
      }
    }
    if (cache != nullptr) cache->refresh(op, spread.base ? *spread.base : spread, stale, stream);
  });
}

void in_equal_steps(std::string_view op, const Communicator& comm, std::int64_t count,
                    std::int64_t step,
                    const std::function<void(std::int64_t, std::int64_t)>& visit) {
  across_hosts(comm, op, [&](const Communicator& used) {
    const std::int64_t steps = std::ranges::max(gather_values(used, op, ceil_div(count, step)));
    for (std::int64_t i = 0; i < steps; ++i)
      visit(std::min(i * step, count), std::min((i + 1) * step, count));
  });
}

}  // namespace hopstore
