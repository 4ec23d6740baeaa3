#include "disk/disk_rows.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "core/parallel.h"
#include "hopstore/buffer_pool.h"

namespace hopstore::disk {
namespace {

// A request costs about what this many more bytes do, so rows that are no further apart share one.
constexpr std::int64_t kRequestBytes = 16 << 10;
constexpr std::int64_t kLongestRead = 512 << 10;  // A longer one leaves the level 2 cache.

// The bounds of a parallel task. The upper one is how soon a loader that is stopped notices.
constexpr std::int64_t kLeastTaskBytes = 2 << 20;
constexpr std::int64_t kMostTaskBytes = 128 << 20;
constexpr int kMostReaders = 8;

/// A radix sort by row, into either of the two spans.
std::span<Miss> sort_misses(std::span<Miss> misses, std::span<Miss> spare, std::int64_t num_rows) {
  constexpr int kBits = 11;
  for (int shift = 0; shift < 63 && ((num_rows - 1) >> shift) != 0; shift += kBits) {
    const auto digit = [=](const Miss& miss) { return (miss.row >> shift) & ((1 << kBits) - 1); };
    std::array<std::int64_t, 1 << kBits> starts{};
    for (const Miss& miss : misses) ++starts[digit(miss)];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), std::int64_t{0});
    for (const Miss& miss : misses) spare[starts[digit(miss)]++] = miss;
    std::swap(misses, spare);
  }
  return misses;
}

/// The first extent of each task, and the end.
std::vector<std::int64_t> share_out(std::span<const Extent> extents, std::int64_t bytes) {
  const std::int64_t cost = bytes + (std::ssize(extents) * kRequestBytes);
  const std::int64_t readers = std::min(parallel_width(), kMostReaders);
  const std::int64_t tasks = round_up(ceil_div(cost, kMostTaskBytes), readers);
  const std::int64_t share = std::max(ceil_div(cost, tasks), kLeastTaskBytes);
  std::vector<std::int64_t> firsts;
  std::int64_t spent = 0;
  for (std::int64_t i = 0; i < std::ssize(extents); ++i) {
    if (spent >= std::ssize(firsts) * share) firsts.push_back(i);
    spent += extents[i].size() + kRequestBytes;
  }
  firsts.push_back(std::ssize(extents));
  return firsts;
}

}  // namespace

DiskRows::DiskRows(std::string_view op, const ArrayView& mapped, int fd, std::int64_t offset,
                   std::string name, std::int64_t capacity, int cache_fd)
    : mapped_(mapped.data),
      num_rows_(mapped.shape[0]),
      row_bytes_(row_bytes(mapped)),
      offset_(offset),
      file_(op, fd, std::move(name)),
      cache_(op, {capacity, row_bytes_}, cache_fd) {}

std::int64_t DiskRows::row_bytes(const ArrayView& rows) {
  return rows.size() == 0 ? 0 : rows.nbytes() / rows.shape[0];
}

void DiskRows::gather(const ArrayView& view, std::span<const std::int64_t> ids,
                      const ArrayView& out) {
  if (out.size() == 0) return;
  const std::int64_t start = view.data - mapped_;
  const RowSink sink(view, start % row_bytes_, out);
  const Array scratch = allocate("gather", {2, std::ssize(ids), 2}, DType::kInt64);
  const std::span room(reinterpret_cast<Miss*>(scratch.data), 2 * ids.size());
  const std::span<Miss> misses = cache_.serve(ids, start / row_bytes_, sink, room);
  if (!misses.empty()) fetch(sort_misses(misses, room.last(misses.size()), num_rows_), sink);
}

void DiskRows::fetch(std::span<const Miss> sorted, const RowSink& sink) {
  const auto offset_of = [&](const Miss& miss) { return offset_ + (miss.row * row_bytes_); };
  std::vector<Extent> extents;
  std::vector<std::int64_t> first_misses;
  for (std::int64_t i = 0; i < std::ssize(sorted); ++i) {
    const Extent row{offset_of(sorted[i]), offset_of(sorted[i]) + row_bytes_};
    if (i > 0 && row.end == extents.back().end) continue;
    if (i > 0 && row.begin - extents.back().end <= kRequestBytes &&
        row.end - extents.back().begin <= kLongestRead) {
      extents.back().end = row.end;
    } else {
      extents.push_back(row);
      first_misses.push_back(i);
    }
  }
  first_misses.push_back(std::ssize(sorted));

  const auto deliver = [&](std::int64_t extent, const std::byte* bytes) {
    const auto row_of = [&](const Miss& miss) {
      return bytes + (offset_of(miss) - extents[extent].begin);
    };
    const std::int64_t end = first_misses[extent + 1];
    for (std::int64_t i = first_misses[extent]; i < end; ++i) {
      if (const std::int64_t later = i + 8; later < std::ssize(sorted)) {
        sink.prefetch(sorted[later].position);
        cache_.expect(sorted[later].row);
        if (later < end) prefetch_row(row_of(sorted[later]), row_bytes_);
      }
      const Miss& miss = sorted[i];
      if (i == 0 || miss.row != sorted[i - 1].row) cache_.offer(miss.row, row_of(miss));
      sink.put(miss.position, row_of(miss));
    }
  };

  std::int64_t bytes = 0;
  for (const Extent& extent : extents) bytes += extent.size();
  cache_.count_reads(std::ssize(extents), bytes);
  const std::vector<std::int64_t> firsts = share_out(extents, bytes);
  const std::int64_t tasks = std::ssize(firsts) - 1;
  // In waves, because each task that runs holds a buffer.
  for (std::int64_t wave = 0; wave < tasks; wave += kMostReaders) {
    parallel_for(std::min<std::int64_t>(tasks - wave, kMostReaders), [&](std::int64_t task) {
      const std::int64_t first = firsts[wave + task];
      file_.read(std::span(extents).subspan(first, firsts[wave + task + 1] - first),
                 [&](std::int64_t i, const std::byte* data) { deliver(first + i, data); });
    });
  }
}

}  // namespace hopstore::disk
