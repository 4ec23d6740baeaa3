#include "disk/row_cache.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <stdexcept>

#include "core/message.h"
#include "core/parallel.h"
#include "memory/pages.h"
#include "memory/shared_file.h"

namespace hopstore::disk {
namespace {

constexpr auto kSetBytes = static_cast<std::int64_t>(sizeof(CacheSet));
constexpr std::int64_t kIdsPerTask = 2048;
constexpr std::int64_t kLead = 8;  // Rows between the steps of a lookup.

}  // namespace

struct alignas(CacheSet) RowCache::Counters {
  std::atomic<std::int64_t> hits;
  std::atomic<std::int64_t> misses;
  std::atomic<std::int64_t> reads;
  std::atomic<std::int64_t> bytes_read;
  std::atomic<std::int64_t> slots_claimed;  // Racing claims may take it past the capacity.
};

std::int64_t RowCache::Layout::bytes() const {
  return (ceil_div(capacity, CacheSet::kWays) * kSetBytes) + (capacity * row_bytes);
}

RowCache::RowCache(std::string_view op, Layout layout, int fd)
    : layout_(layout),
      num_sets_(ceil_div(layout.capacity, CacheSet::kWays)),
      mapped_(shared_file_size(kSetBytes + layout.bytes())),
      file_(fd < 0 ? create_shared_file(op, kSetBytes + layout.bytes())
                   : Descriptor::duplicate(op, fd)) {
  static_assert(sizeof(Counters) == kSetBytes);
  const int seals = fcntl(file_.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || file_size(op, file_.get()) != mapped_) {
    throw std::invalid_argument(
        message(op, "Expected descriptor ", fd, " to be a cache of ", layout.bytes(), " bytes."));
  }
  data_ = map_aligned(op, mapped_, MAP_SHARED, file_.get());
  counters_ = reinterpret_cast<Counters*>(data_);
  sets_ = reinterpret_cast<CacheSet*>(data_ + kSetBytes);
  rows_ = data_ + ((1 + num_sets_) * kSetBytes);
}

RowCache::~RowCache() {
  munmap(data_, mapped_);
}

CacheStats RowCache::stats() const {
  return {.hits = counters_->hits,
          .misses = counters_->misses,
          .reads = counters_->reads,
          .bytes_read = counters_->bytes_read,
          .rows = std::min(counters_->slots_claimed.load(), layout_.capacity),
          .capacity = layout_.capacity,
          .bytes = layout_.bytes()};
}

void RowCache::count_reads(std::int64_t reads, std::int64_t bytes) {
  counters_->reads += reads;
  counters_->bytes_read += bytes;
}

/// Each run of as many rows as there are sets has one in every set. So a cache as large as its
/// table holds all of it, and sorted misses walk the index in order. Each run starts at a set of
/// its own, or ids with a common stride would pile up.
RowCache::Home RowCache::home_of(std::int64_t row) const {
  if (num_sets_ == 0) return {};
  const std::int64_t run = row / num_sets_;
  if (run >= kMostRows) return {};
  const std::int64_t set = (row % num_sets_) + hash_slot(run, num_sets_);
  return {sets_ + (set < num_sets_ ? set : set - num_sets_), static_cast<std::uint32_t>(run + 1)};
}

std::byte* RowCache::slot_data(std::int64_t slot) const {
  return rows_ + (slot * layout_.row_bytes);
}

bool RowCache::serve_one(Home home, const RowSink& sink, std::int64_t position) {
  if (home.set == nullptr) return false;
  const std::unique_lock lock(*home.set, std::try_to_lock);
  const int way = lock ? home.set->find(home.tag) : -1;
  if (way < 0) return false;
  home.set->count_hit(way);
  sink.put(position, slot_data(home.set->slot(way)));
  return true;
}

std::span<Miss> RowCache::serve(std::span<const std::int64_t> ids, std::int64_t first_row,
                                const RowSink& sink, std::span<Miss> misses) {
  // A gather that would touch most pages of the index anyway pays for moving it to huge ones.
  const std::int64_t index_bytes = rows_ - data_;
  if (std::ssize(ids) >= index_bytes / 4096 && !index_is_huge_.exchange(true)) {
    collapse_to_huge_pages(data_, std::min(round_up(index_bytes, kHugePage), mapped_));
  }
  std::atomic<std::int64_t> listed{0};
  parallel_blocks(std::ssize(ids), kIdsPerTask, [&](std::int64_t begin, std::int64_t end) {
    std::array<Miss, kIdsPerTask> missed;  // NOLINT(*-member-init): written before it is read.
    std::array<Home, 4 * kLead> homes;
    const auto home_at = [&](std::int64_t i) -> Home& { return homes[i % homes.size()]; };
    std::int64_t count = 0;
    // Three steps, each on memory that the one before asked for: the set, the row, and the copy.
    for (std::int64_t step = begin; step < end + (2 * kLead); ++step) {
      if (step < end) {
        const Home home = home_at(step) = home_of(first_row + ids[step]);
        if (home.set != nullptr) prefetch_row(reinterpret_cast<std::byte*>(home.set), kSetBytes);
      }
      if (const std::int64_t i = step - kLead; i >= begin && i < end && home_at(i).set != nullptr) {
        Home& home = home_at(i);
        if (const int way = home.set->find(home.tag); way >= 0) {
          prefetch_row(slot_data(home.set->slot(way)), layout_.row_bytes);
          sink.prefetch(i);
        } else {
          home = {};
        }
      }
      if (const std::int64_t i = step - (2 * kLead); i >= begin) {
        if (!serve_one(home_at(i), sink, i)) missed[count++] = {first_row + ids[i], i};
      }
    }
    std::copy_n(missed.begin(), count, misses.begin() + listed.fetch_add(count));
  });
  counters_->hits += std::ssize(ids) - listed;
  counters_->misses += listed;
  return misses.first(listed);
}

void RowCache::expect(std::int64_t row) const {
  const CacheSet* set = home_of(row).set;
  if (set != nullptr) prefetch_row(reinterpret_cast<const std::byte*>(set), kSetBytes);
}

/// Slots are handed out in order, so a cache takes only the memory that it has filled.
std::int64_t RowCache::claim_slot() {
  if (counters_->slots_claimed.load(std::memory_order_relaxed) >= layout_.capacity) return -1;
  const std::int64_t slot = counters_->slots_claimed.fetch_add(1, std::memory_order_relaxed);
  return slot < layout_.capacity ? slot : -1;
}

/// The slot that reaches into a huge page has the next one made, before anybody writes there.
void RowCache::prepare_after(std::int64_t slot) {
  const std::int64_t begin = slot_data(slot) - data_;
  const std::int64_t from = (begin / kHugePage) + 2;
  const std::int64_t to =
      std::min(((begin + layout_.row_bytes) / kHugePage) + 2, mapped_ / kHugePage);
  if (from < to) collapse_to_huge_pages(data_ + (from * kHugePage), (to - from) * kHugePage);
}

void RowCache::offer(std::int64_t row, const std::byte* bytes) {
  const auto [set, tag] = home_of(row);
  if (set == nullptr) return;
  std::unique_lock lock(*set, std::try_to_lock);
  if (!lock) return;
  if (const int way = set->find(tag); way >= 0) return set->count_hit(way);
  const int count = set->count_miss(tag);
  int way = set->find(0);
  const std::int64_t fresh = way < 0 ? -1 : claim_slot();
  if (fresh < 0) way = set->evict_below(count);
  if (way < 0) return;
  const std::int64_t slot = fresh < 0 ? set->slot(way) : fresh;
  std::memcpy(slot_data(slot), bytes, layout_.row_bytes);
  set->assign(way, tag, slot, count);
  lock.unlock();
  if (fresh >= 0) prepare_after(fresh);
}

}  // namespace hopstore::disk
