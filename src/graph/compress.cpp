// Unlike `build_csc` this orders each node's edges too, and its results are always 64 bits wide.
// That leaves room to tag each position with its major id, so no scratch grows with the graph:
//
//  1. Count: each chunk of the input counts its pairs per bucket of consecutive major ids.
//  2. Spread: each chunk appends its pairs to their buckets, already in the final arrays.
//  3. Settle: each bucket, which fits the cache unless it has a hub, gets a radix sort. Its digits
//     are those of the minor id from the lowest up, and then the tag.
#include "graph/compress.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <utility>
#include <vector>

#include "core/message.h"
#include "core/parallel.h"
#include "graph/build.h"
#include "hopstore/buffer_pool.h"
#include "table/internal.h"

namespace hopstore {
namespace {

constexpr int kPositionBits = 47;
constexpr int kMostTagBits = 16;
constexpr int kMostBucketBits = 12;
constexpr int kMostDigitBits = 11;
constexpr std::int64_t kPairsPerBucket = 1 << 14;

int width_of(std::int64_t value) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value)));
}

class PairSorter {
 public:
  PairSorter(std::string_view op, const IdReader& major, const IdReader& minor)
      : op_(op),
        major_(major),
        minor_(minor),
        size_(major.size()),
        chunk_size_(std::max<std::int64_t>(1 << 16, ceil_div(size_, 4L * parallel_width()))),
        num_chunks_(ceil_div(size_, chunk_size_)),
        num_nodes_(count_nodes()),
        shift_(std::clamp(
            width_of(num_nodes_) - std::min(width_of(size_ / kPairsPerBucket), kMostBucketBits), 0,
            kMostTagBits)),
        num_buckets_(ceil_div(num_nodes_, std::int64_t{1} << shift_)) {}

  GraphTables run() {
    const Table indptr = shared_table(op_, {num_nodes_ + 1}, DType::kInt64);
    const Table indices = shared_table(op_, {size_}, DType::kInt64);
    const Table positions = shared_table(op_, {size_}, DType::kInt64);
    indptr_ = indptr.whole().values<std::int64_t>().data();
    indices_ = indices.whole().values<std::int64_t>().data();
    positions_ = positions.whole().values<std::int64_t>().data();
    indptr_[num_nodes_] = size_;
    count_pairs();
    parallel_blocks(size_, chunk_size_,
                    [&](std::int64_t begin, std::int64_t end) { spread(begin, end); });
    parallel_for(num_buckets_, [&](std::int64_t bucket) { settle(bucket); });
    return {indptr, indices, positions};
  }

 private:
  struct Pair {
    std::int64_t minor_id;
    std::int64_t tagged;  // The major id's place in its bucket, above the pair's position.
  };

  [[nodiscard]] std::int64_t count_nodes() const {
    std::vector<std::int64_t> counts(num_chunks_ + 1);
    parallel_blocks(size_, chunk_size_, [&](std::int64_t begin, std::int64_t end) {
      std::int64_t largest = 0;
      major_.for_each_block(begin, end, kMaxNodes, [&](std::int64_t, std::span<std::int64_t> ids) {
        largest = std::max(largest, std::ranges::max(ids));
      });
      counts[begin / chunk_size_] = largest + 1;
    });
    return std::ranges::max(counts);
  }

  void count_pairs() {
    starts_.resize((num_chunks_ + 1) * num_buckets_);
    parallel_blocks(size_, chunk_size_, [&](std::int64_t begin, std::int64_t end) {
      std::int64_t* counts = starts_.data() + (begin / chunk_size_ * num_buckets_);
      major_.for_each_block(begin, end, num_nodes_,
                            [counts, shift = shift_](std::int64_t, std::span<std::int64_t> ids) {
                              for (const std::int64_t id : ids) ++counts[id >> shift];
                            });
    });
    std::int64_t total = 0;
    for (std::int64_t bucket = 0; bucket < num_buckets_; ++bucket) {
      for (std::int64_t chunk = 0; chunk <= num_chunks_; ++chunk) {
        total += std::exchange(starts_[(chunk * num_buckets_) + bucket], total);
      }
    }
  }

  void spread(std::int64_t begin, std::int64_t end) const {
    const std::int64_t* starts = starts_.data() + (begin / chunk_size_ * num_buckets_);
    const std::int64_t* limits = starts + num_buckets_;
    std::vector<std::int64_t> own(starts, limits);
    std::int64_t* cursors = own.data();
    std::int64_t* indices = indices_;
    std::int64_t* positions = positions_;
    const int shift = shift_;
    std::array<std::int64_t, IdReader::kBlock> majors{};
    std::array<std::int64_t, IdReader::kBlock> minors{};
    for (std::int64_t first = begin; first < end; first += IdReader::kBlock) {
      const std::int64_t count = std::min(IdReader::kBlock, end - first);
      major_.read(first, std::span(majors).first(count), num_nodes_);
      minor_.read(first, std::span(minors).first(count), std::numeric_limits<std::int64_t>::max());
      for (std::int64_t i = 0; i < count; ++i) {
        const std::int64_t bucket = majors[i] >> shift;
        const std::int64_t at = cursors[bucket]++;
        if (at >= limits[bucket]) {  // Another thread has written the ids since they were counted.
          throw std::invalid_argument(
              message(op_, "Expected the edges to stay the same during the call."));
        }
        // There are too many streams for the hardware to follow.
        __builtin_prefetch(indices + at + 8, 1, 2);
        __builtin_prefetch(positions + at + 8, 1, 2);
        const std::int64_t tag = majors[i] - (bucket << shift);
        indices[at] = minors[i];
        positions[at] = (tag << kPositionBits) | (first + i);
      }
    }
  }

  void settle(std::int64_t bucket) const {
    const std::int64_t begin = starts_[bucket];
    const std::int64_t size = starts_[(num_chunks_ * num_buckets_) + bucket] - begin;
    std::int64_t* indices = indices_ + begin;
    std::int64_t* positions = positions_ + begin;
    std::int64_t* offsets = indptr_ + (bucket << shift_);
    std::int64_t* offsets_end = indptr_ + std::min((bucket + 1) << shift_, num_nodes_);
    std::int64_t all_bits = 0;
    for (std::int64_t i = 0; i < size; ++i) {
      all_bits |= indices[i];
      ++offsets[positions[i] >> kPositionBits];
    }
    std::exclusive_scan(offsets, offsets_end, offsets, begin);
    if (size == 0) return;

    const int width = std::max(1, width_of(all_bits));
    const auto passes = static_cast<int>(ceil_div(width, std::min(width_of(size), kMostDigitBits)));
    const auto digit_bits = static_cast<int>(ceil_div(width, passes));
    const std::int64_t mask = (std::int64_t{1} << digit_bits) - 1;
    std::vector<std::int64_t> counts(passes * (mask + 1));
    for (int pass = 0; pass < passes; ++pass) {
      std::int64_t* own = counts.data() + (pass * (mask + 1));
      for (std::int64_t i = 0; i < size; ++i) ++own[(indices[i] >> (pass * digit_bits)) & mask];
      std::exclusive_scan(own, own + mask + 1, own, std::int64_t{0});
    }

    const Array buffer = allocate(op_, {4 * size}, DType::kInt64);
    auto* sorted = reinterpret_cast<Pair*>(buffer.values<std::int64_t>().data());
    Pair* spare = sorted + size;
    std::int64_t* cursors = counts.data();
    for (std::int64_t i = 0; i < size; ++i) {
      const Pair pair{indices[i], positions[i]};
      sorted[cursors[pair.minor_id & mask]++] = pair;
    }
    for (int pass = 1; pass < passes; ++pass) {
      cursors += mask + 1;
      for (std::int64_t i = 0; i < size; ++i) {
        const Pair pair = sorted[i];
        spare[cursors[(pair.minor_id >> (pass * digit_bits)) & mask]++] = pair;
      }
      std::swap(sorted, spare);
    }
    counts.assign(offsets, offsets_end);
    cursors = counts.data();
    for (std::int64_t i = 0; i < size; ++i) {
      const Pair pair = sorted[i];
      const std::int64_t at = cursors[pair.tagged >> kPositionBits]++ - begin;
      indices[at] = pair.minor_id;
      positions[at] = pair.tagged & ((std::int64_t{1} << kPositionBits) - 1);
    }
  }

  std::string_view op_;
  const IdReader& major_;
  const IdReader& minor_;
  std::int64_t size_;
  std::int64_t chunk_size_;
  std::int64_t num_chunks_;
  std::int64_t num_nodes_;
  int shift_;  // A major id's bucket is `id >> shift_`.
  std::int64_t num_buckets_;
  std::vector<std::int64_t> starts_;  // [chunks + 1, buckets] Where each chunk's pairs start.
  std::int64_t* indptr_ = nullptr;
  std::int64_t* indices_ = nullptr;
  std::int64_t* positions_ = nullptr;
};

}  // namespace

GraphTables compress_pairs(std::string_view op, const IdReader& major, const IdReader& minor) {
  if (major.size() != minor.size()) {
    throw std::invalid_argument(message(op, "Expected both ends of each edge, got ", major.size(),
                                        " and ", minor.size(), " ids."));
  }
  return PairSorter(op, major, minor).run();
}

}  // namespace hopstore
