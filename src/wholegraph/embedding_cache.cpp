#include "wholegraph/embedding_cache.h"

#include <algorithm>
#include <cmath>

#include "comm/internal.h"
#include "hopstore/hosts.h"
#include "table/ids.h"
#include "table/internal.h"
#include "table/spread.h"
#include "table/transfer.h"

namespace hopstore::wholegraph {
namespace {

/// Each once.
std::vector<std::int64_t> by_frequency(std::vector<std::int64_t> rows) {
  std::ranges::sort(rows);
  std::vector<std::pair<std::int64_t, std::int64_t>> counted;
  for (const std::int64_t row : rows) {
    if (counted.empty() || counted.back().second != row) counted.emplace_back(0, row);
    --counted.back().first;
  }
  std::ranges::sort(counted);
  rows.resize(counted.size());
  std::ranges::transform(counted, rows.begin(), [](const auto& each) { return each.second; });
  return rows;
}

/// The same rows, with a place for a cache that no other view of their memory reads.
Table with_own_cache(const Table& table) {
  Spread spread = *TableInternals::spread(table);
  spread.shared = std::make_shared<Spread::Shared>();
  spread.base = nullptr;
  spread.first_row = 0;
  return TableInternals::with_spread(std::move(spread), table.owners());
}

}  // namespace

std::unique_ptr<EmbeddingCache> EmbeddingCache::make(const Table& table,
                                                     const CachePolicy& policy) {
  const bool is_for_gpu =
      table.placement().is_pinned && policy.memory.location == Location::kDevice;
  if (!spans_hosts(table) && !is_for_gpu) return nullptr;
  const Communicator& holders = policy.memory.comm;
  const double rows = static_cast<double>(table.num_rows()) * policy.ratio /
                      (spans_hosts(table) ? holders.num_hosts() : holders.size());
  return std::make_unique<EmbeddingCache>(table, static_cast<std::int64_t>(std::ceil(rows)));
}

void EmbeddingCache::watch(std::string_view op, const ArrayView& rows, const Stream& stream) {
  const std::scoped_lock lock(mutex_);
  drop_if_stale();
  if (front_) return;
  const Array checked =
      IdReader(op, "ids", on_host(op, rows, stream), true).read_all(table_.num_rows());
  std::ranges::copy_if(checked.values<const std::int64_t>(), std::back_inserter(seen_),
                       [](std::int64_t row) { return row >= 0; });
  const std::optional<Communicator> hosts = hosts_of(table_);
  const std::int64_t seen = std::ssize(seen_);
  if ((hosts ? std::ranges::max(gather_values(*hosts, op, seen)) : seen) < room_) return;

  std::vector<std::int64_t> order = by_frequency(std::exchange(seen_, {}));
  version_ = table_.version();
  if (hosts) {
    const Table cached = with_own_cache(table_);
    cache_remote_rows(cached, order, room_, stream);
    front_ = cached;
  } else {
    order.resize(std::min(std::ssize(order), room_));
    front_ = TableInternals::with_copies(op, table_, current_gpu(op), order, stream);
  }
}

Table EmbeddingCache::front() {
  const std::scoped_lock lock(mutex_);
  drop_if_stale();
  return front_.value_or(table_);
}

void EmbeddingCache::note_written(std::string_view op, const Stream& stream) {
  const std::scoped_lock lock(mutex_);
  if (!front_) return;
  note_own_writes(op, table_, stream);
  version_ = table_.version();
}

void EmbeddingCache::drop() {
  const std::scoped_lock lock(mutex_);
  front_.reset();
  seen_ = {};
}

std::int64_t EmbeddingCache::size() {
  const Table table = front();
  return spans_hosts(table) ? num_cached_rows(table) : table.rows_on_gpu();
}

void EmbeddingCache::drop_if_stale() {
  if (version_ != table_.version()) front_.reset();
}

}  // namespace hopstore::wholegraph
