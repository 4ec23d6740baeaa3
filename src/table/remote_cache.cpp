#include "table/remote_cache.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "comm/hosts.h"
#include "comm/internal.h"
#include "hopstore/buffer_pool.h"
#include "hopstore/hosts.h"
#include "table/ids.h"
#include "table/internal.h"
#include "table/remote_access.h"
#include "table/routing.h"
#include "table/sharding.h"
#include "table/transfer.h"

namespace hopstore {
namespace {

constexpr std::int64_t kMostCachedRows = std::numeric_limits<std::uint32_t>::max();

/// Deals the first rank's `count` evenly to the ranks of this host.
std::vector<std::int64_t> shares_of(std::string_view op, const Communicator& comm,
                                    std::int64_t count) {
  const std::vector<int>& hosts = comm.hosts();
  const int host = hosts[comm.rank()];
  const std::int64_t total = gather_values(comm, op, count)[first_on_host(comm)];
  const std::int64_t each = ceil_div(total, std::ranges::count(hosts, host));
  std::vector<std::int64_t> shares{0};
  for (const int other : hosts)
    shares.push_back(std::min(total, shares.back() + (other == host ? each : 0)));
  return shares;
}

}  // namespace

RemoteCache::RemoteCache(std::string_view op, const Table& table, std::span<const std::int64_t> ids,
                         const Stream& stream)
    : shares_(shares_of(op, TableInternals::spread(table)->comm, std::ssize(ids))),
      size_(shares_.back()),
      rows_(on_this_host(op, table, table.shape(), table.dtype(), table.placement(), stream)),
      ids_(on_this_host(op, table, {0}, DType::kInt64, {}, stream)),
      buckets_(on_this_host(op, table, {0}, DType::kUInt32, {}, stream)),
      first_own_(table.owners().begin()),
      copied_(table.owners().end() - first_own_) {
  const Communicator& comm = TableInternals::spread(table)->comm;
  while (size_ > 0 && (table.num_rows() - 1) >> shift_ >= size_) ++shift_;
  if (comm.rank() == first_on_host(comm)) write_index(ids);
  comm.barrier(op);
  fill(op, table, stream);
}

/// It has a row for each cached one, and one more.
Table RemoteCache::on_this_host(std::string_view op, const Table& table, const Shape& shape,
                                DType dtype, Placement where, const Stream& stream) const {
  const Communicator& comm = TableInternals::spread(table)->comm;
  std::vector<std::int64_t> offsets = shares_;
  for (int rank = first_on_host(comm) + 1; rank <= comm.size(); ++rank) ++offsets[rank];
  return zeros_on_host(op, comm, offsets, shape, dtype, where, stream);
}

void RemoteCache::write_index(std::span<const std::int64_t> ids) const {
  std::ranges::copy(ids, ids_.whole().values<std::int64_t>().begin());
  const auto starts = buckets_.whole().values<std::uint32_t>();
  std::uint32_t place = 0;
  for (std::int64_t bucket = 0; bucket < std::ssize(starts); ++bucket) {
    while (place < ids.size() && ids[place] >> shift_ < bucket) ++place;
    starts[bucket] = place;
  }
}

void RemoteCache::fill(std::string_view op, const Table& table, const Stream& stream) {
  const Spread& spread = *TableInternals::spread(table);
  const Communicator& comm = spread.comm;
  const std::int64_t first = shares_[comm.rank()];
  const std::int64_t end = shares_[comm.rank() + 1];
  const auto own = ids_.whole().rows(first, end).values<const std::int64_t>();
  const ArrayView rows = rows_.whole().rows(first, end);
  in_equal_steps(op, comm, end - first, rows_per_stage(rows),
                 [&](std::int64_t from, std::int64_t to) {
                   gather_remote(op, spread, nullptr, own.subspan(from, to - from),
                                 rows.rows(from, to), stream);
                 });

  const Routing routing(op, own, table.owners().offsets);
  const std::vector<Array> arrived =
      HostsInternals::trade(comm, op, routing.parts(routing.sorted()));
  for (int rank = 0; rank < comm.size(); ++rank) {
    const auto ids =
        values_from(op, rank, arrived[rank], DType::kInt64).values<const std::int64_t>();
    require_sent_within(op, rank, ids, first_own_, table.owners().end());
    for (const std::int64_t id : ids) copied_[id - first_own_] = true;
  }
}

Array RemoteCache::find(std::string_view op, std::span<const std::int64_t> ids) const {
  Array found = allocate(op, {std::ssize(ids)}, DType::kInt64);
  const auto places = found.values<std::int64_t>();
  if (size_ == 0) {
    std::ranges::fill(places, -1);
    return found;
  }
  const std::int64_t* sorted = ids_.whole().values<const std::int64_t>().data();
  const std::uint32_t* starts = buckets_.whole().values<const std::uint32_t>().data();
  constexpr std::size_t kAhead = 8;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (i + (2 * kAhead) < ids.size()) {
      __builtin_prefetch(starts + (ids[i + (2 * kAhead)] >> shift_));
      __builtin_prefetch(sorted + starts[ids[i + kAhead] >> shift_]);
    }
    const std::uint32_t* bucket = starts + (ids[i] >> shift_);
    const std::int64_t* at = std::lower_bound(sorted + bucket[0], sorted + bucket[1], ids[i]);
    places[i] = at != sorted + bucket[1] && *at == ids[i] ? at - sorted : -1;
  }
  return found;
}

void RemoteCache::refresh(std::string_view op, const Spread& spread,
                          std::vector<std::int64_t> written, const Stream& stream) const {
  across_hosts(spread.comm, op, [&](const Communicator& comm) {
    std::ranges::sort(written);
    written.erase(std::ranges::unique(written).begin(), written.end());
    const std::vector<Array> arrived = HostsInternals::trade(
        comm, op, std::vector(comm.size(), copy_to(op, written, Device::cpu(), {})));
    std::vector<std::int64_t> wanted;
    std::vector<std::int64_t> places;
    for (int rank = 0; rank < comm.size(); ++rank) {
      const auto ids =
          values_from(op, rank, arrived[rank], DType::kInt64).values<const std::int64_t>();
      require_sent_within(op, rank, ids, 0, spread.bounds.back());
      const Array found = find(op, ids);
      for (std::size_t i = 0; const std::int64_t place : found.values<const std::int64_t>()) {
        const std::int64_t id = ids[i++];
        if (place < shares_[comm.rank()] || place >= shares_[comm.rank() + 1]) continue;
        wanted.push_back(id);
        places.push_back(place);
      }
    }
    const Array fresh = allocate(op, shape_of_rows(rows_, std::ssize(wanted)), rows_.dtype());
    gather_remote(op, spread, nullptr, wanted, fresh, stream);
    rows_.scatter(places, fresh, stream);
  });
}

void cache_remote_rows(const Table& table, const ArrayView& order, std::int64_t count,
                       const Stream& stream) {
  constexpr std::string_view kOp = "Table.cache_remote";
  const auto& spread = TableInternals::spread(table);
  if (spread == nullptr || spread->base != nullptr) {
    throw std::invalid_argument(message(kOp, "Expected a table that is sharded across hosts, got ",
                                        spread ? "a view of one." : "one on this host alone."));
  }
  const auto made = made_across_hosts(spread->comm, kOp, [&](const Communicator& comm) {
    if (count < 0) {
      throw std::invalid_argument(message(kOp, "Expected 0 or more rows, got ", count, "."));
    }
    comm.barrier(spread->call(kOp));
    const Array listed =
        IdReader(kOp, "order", on_host(kOp, order, stream)).read_all(table.num_rows());
    std::vector<std::int64_t> ids;
    const std::int64_t most =
        comm.rank() == first_on_host(comm) ? std::min(count, kMostCachedRows) : 0;
    for (const std::int64_t id : listed.values<const std::int64_t>()) {
      if (std::ssize(ids) == most) break;
      if (!spread->runs[range_of(spread->bounds, id)].is_here) ids.push_back(id);
    }
    std::ranges::sort(ids);
    if (const auto repeat = std::ranges::adjacent_find(ids); repeat != ids.end()) {
      throw std::invalid_argument(
          message(kOp, "Expected order to list each row at most once, got ", *repeat, " twice."));
    }
    return std::make_shared<const RemoteCache>(kOp, table, ids, stream);
  });
  const std::scoped_lock lock(spread->shared->mutex);
  spread->shared->cache = made;
}

std::int64_t bytes_per_cached_row(const Table& table) {
  return dense_bytes("Table", shape_of_rows(table, 1), table.dtype()) +
         RemoteCache::kIndexBytesPerRow;
}

bool has_remote_cache(const Table& table) {
  const auto& spread = TableInternals::spread(table);
  return spread != nullptr && spread->current_cache() != nullptr;
}

std::int64_t num_cached_rows(const Table& table) {
  const auto& spread = TableInternals::spread(table);
  const auto cache = spread == nullptr ? nullptr : spread->current_cache();
  return cache == nullptr ? 0 : cache->size();
}

}  // namespace hopstore
