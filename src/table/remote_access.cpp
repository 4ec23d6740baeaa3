#include "table/remote_access.h"

#include <algorithm>
#include <vector>

#include "comm/hosts.h"
#include "comm/internal.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/sharding.h"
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
    std::vector<IdSpan> written;
    for (int rank = 0; rank < comm.size(); ++rank) {
      written.push_back(
          values_from(op, rank, sent_ids[rank], DType::kInt64).values<const std::int64_t>());
      const Array places =
          places_from(op, rank, written.back(), owners.begin(), owners.end(), shift);
      if (places.size() == 0) continue;
      spread.held.scatter(places, rows_from(op, rank, sent_rows[rank], table, places.size()),
                          stream);
    }
    update_copies(op, table, written, stream);
  });
}

void update_copies(std::string_view op, const Table& table,
                   const std::optional<std::vector<IdSpan>>& written, const Stream& stream) {
  const auto& spread = TableInternals::spread(table);
  const auto cache = spread == nullptr ? nullptr : spread->current_cache();
  if (cache == nullptr) return;
  std::vector<std::int64_t> stale;
  const auto note = [&](std::int64_t row) {
    if (cache->is_copied(spread->first_row + row)) stale.push_back(spread->first_row + row);
  };
  if (written) {
    for (const IdSpan rows : *written) std::ranges::for_each(rows, note);
  } else {
    for (std::int64_t row = table.owners().begin(); row < table.owners().end(); ++row) note(row);
  }
  cache->refresh(op, spread->base ? *spread->base : *spread, std::move(stale), stream);
}

void note_own_writes(std::string_view op, const Table& table, const Stream& stream) {
  update_copies(op, table, std::nullopt, stream);
  note_write(table);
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
