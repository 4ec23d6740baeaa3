#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

#include "core/descriptor.h"
#include "disk/cache_set.h"
#include "disk/row_sink.h"
#include "hopstore/disk.h"

namespace hopstore::disk {

/// A row that is to be read, and its place in the output.
struct Miss {
  std::int64_t row;
  std::int64_t position;
};

/// The hot rows of one file, in a memfd that takes memory as it fills. Any threads and processes
/// may use it at once, and none ever waits for another, so a fork or a kill does no harm.
class RowCache {
 public:
  struct Layout {
    std::int64_t capacity;  ///< In rows, at most `kMostRows`.
    std::int64_t row_bytes;

    /// The memory of the index and the rows.
    [[nodiscard]] std::int64_t bytes() const;
  };

  static constexpr std::int64_t kMostRows = (std::int64_t{1} << 32) - 1;

  /// An empty cache, or with `fd` the one whose `fd()` another process handed over. Duplicates it.
  /// @throws std::invalid_argument if `fd` is not a cache of that size.
  RowCache(std::string_view op, Layout layout, int fd = -1);
  RowCache(const RowCache&) = delete;
  RowCache& operator=(const RowCache&) = delete;
  ~RowCache();

  [[nodiscard]] int fd() const { return file_.get(); }
  [[nodiscard]] CacheStats stats() const;

  /// Puts row `first_row + ids[i]` at position `i` of `sink` if it is here, and else lists it in
  /// `misses`, which has room for all. Returns those listed, in any order. Runs in parallel.
  [[nodiscard]] std::span<Miss> serve(std::span<const std::int64_t> ids, std::int64_t first_row,
                                      const RowSink& sink, std::span<Miss> misses);

  /// Shows it a row that was missed, which it keeps if that is hot enough.
  void offer(std::int64_t row, const std::byte* bytes);

  /// Says that `row` will be offered soon.
  void expect(std::int64_t row) const;

  void count_reads(std::int64_t reads, std::int64_t bytes);

 private:
  struct Counters;

  struct Home {
    CacheSet* set = nullptr;  ///< Null if the row cannot be kept.
    std::uint32_t tag = 0;
  };

  [[nodiscard]] Home home_of(std::int64_t row) const;
  [[nodiscard]] std::byte* slot_data(std::int64_t slot) const;
  [[nodiscard]] bool serve_one(Home home, const RowSink& sink, std::int64_t position);
  [[nodiscard]] std::int64_t claim_slot();
  void prepare_after(std::int64_t slot);

  Layout layout_;
  std::int64_t num_sets_;
  std::int64_t mapped_;
  Descriptor file_;
  std::byte* data_ = nullptr;  // The counters, the sets and the rows.
  Counters* counters_ = nullptr;
  CacheSet* sets_ = nullptr;
  std::byte* rows_ = nullptr;
  std::atomic<bool> index_is_huge_{false};
};

}  // namespace hopstore::disk
