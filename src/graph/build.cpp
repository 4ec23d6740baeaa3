// A counting sort in two levels, because a single one would miss the cache at every edge:
//
//  1. Count: each chunk of the input counts its edges per bucket of consecutive destinations.
//  2. Spread: each chunk appends its edges to their buckets, already in the final arrays. The place
//     of the destination within its bucket goes to a side array of 2 bytes an edge.
//  3. Settle: each bucket, which fits the cache, is sorted by that place through a small buffer.
//
// Chunks and buckets keep the input's order, so the sort is stable on any number of threads.
#include "graph/build.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <numeric>
#include <stdexcept>
#include <utility>
#include <vector>

#include "core/message.h"
#include "core/parallel.h"
#include "hopstore/buffer_pool.h"
#include "kernels/fetch.h"
#include "memory/scratch.h"
#include "table/internal.h"

namespace hopstore {
namespace {

constexpr std::string_view kOp = "Graph.from_edges";
constexpr int kBucketBits = 10;

/// The count and the spread read `dst` separately, and another thread may write it in between.
[[noreturn]] void throw_changed() {
  throw std::invalid_argument(message(kOp, "Expected dst to stay the same during the call."));
}

struct Buckets {
  std::int64_t num_nodes = 0;
  std::int64_t num_edges = 0;
  int shift = 0;  // A node's bucket is `node >> shift`.
  std::int64_t count = 0;
  std::int64_t chunk_size = 0;
  std::int64_t num_chunks = 0;
  std::vector<std::int64_t> cursors;  // [chunks + 1, buckets] Where each chunk's edges start.
  bool sorted = false;                // Whether `dst` never decreases.

  [[nodiscard]] std::int64_t begin(std::int64_t bucket) const { return cursors[bucket]; }
  [[nodiscard]] std::int64_t end(std::int64_t bucket) const {
    return cursors[(num_chunks * count) + bucket];
  }
  [[nodiscard]] std::int64_t first_node(std::int64_t bucket) const {
    return std::min(bucket << shift, num_nodes);
  }
};

Buckets count_buckets(const IdReader& dst, std::int64_t num_nodes) {
  Buckets buckets;
  buckets.num_nodes = num_nodes;
  buckets.num_edges = dst.size();
  const auto node_bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(num_nodes)));
  buckets.shift = std::clamp(node_bits - kBucketBits, 0, 16);
  buckets.count = ceil_div(num_nodes, std::int64_t{1} << buckets.shift);
  buckets.chunk_size = std::max<std::int64_t>(1 << 16, ceil_div(dst.size(), 4L * parallel_width()));
  buckets.num_chunks = ceil_div(dst.size(), buckets.chunk_size);
  buckets.cursors.resize((buckets.num_chunks + 1) * buckets.count);

  std::atomic<bool> sorted{true};
  parallel_blocks(dst.size(), buckets.chunk_size, [&](std::int64_t begin, std::int64_t end) {
    std::int64_t* counts = buckets.cursors.data() + (begin / buckets.chunk_size * buckets.count);
    const int shift = buckets.shift;
    std::int64_t previous = 0;
    if (begin > 0) dst.read(begin - 1, {&previous, 1}, num_nodes);
    bool descends = false;
    dst.for_each_block(begin, end, num_nodes, [&](std::int64_t, std::span<std::int64_t> nodes) {
      for (const std::int64_t node : nodes) {
        ++counts[node >> shift];
        descends |= node < previous;
        previous = node;
      }
    });
    if (descends) sorted = false;
  });
  buckets.sorted = sorted;

  std::int64_t total = 0;
  for (std::int64_t bucket = 0; bucket < buckets.count; ++bucket) {
    for (std::int64_t chunk = 0; chunk <= buckets.num_chunks; ++chunk) {
      total += std::exchange(buckets.cursors[(chunk * buckets.count) + bucket], total);
    }
  }
  return buckets;
}

/// With sorted edges each bucket is a stretch of the input, and only `indptr` is left to find.
void offsets_of_sorted(const IdReader& dst, const Buckets& buckets, std::int64_t* indptr) {
  parallel_for(buckets.count, [&](std::int64_t bucket) {
    const std::int64_t first = buckets.first_node(bucket);
    const std::int64_t size = buckets.first_node(bucket + 1) - first;
    std::int64_t* offsets = indptr + first;
    dst.for_each_block(buckets.begin(bucket), buckets.end(bucket), buckets.num_nodes,
                       [&](std::int64_t, std::span<std::int64_t> nodes) {
                         for (const std::int64_t node : nodes) {
                           if (!in_range(node - first, size)) throw_changed();
                           ++offsets[node - first];
                         }
                       });
    std::exclusive_scan(offsets, offsets + size, offsets, buckets.begin(bucket));
  });
}

template <typename Index, typename EdgeId>
class Sorter {
 public:
  Sorter(const IdReader& src, const IdReader& dst, const Buckets& buckets, std::int64_t* indptr,
         const Table& indices, const Table& edge_ids, std::int64_t num_sources)
      : src_(src),
        num_sources_(num_sources),
        dst_(dst),
        buckets_(buckets),
        indptr_(indptr),
        indices_(indices.whole().values<Index>().data()),
        edge_ids_(edge_ids.whole().values<EdgeId>().data()),
        places_(kOp, buckets.num_edges),
        // All threads' buffers together then hold at most a sixteenth of the edges.
        max_buffered_(std::max<std::int64_t>(1 << 16, buckets.num_edges / 16 / parallel_width())) {}

  void run() {
    parallel_blocks(buckets_.num_edges, buckets_.chunk_size,
                    [&](std::int64_t begin, std::int64_t end) { spread(begin, end); });
    parallel_for(buckets_.count, [&](std::int64_t bucket) { settle(bucket); });
    place_crowded();
  }

 private:
  template <typename Visit>
  void for_each_edge(std::int64_t begin, std::int64_t end, const Visit& visit) const {
    std::array<std::int64_t, IdReader::kBlock> sources{};
    dst_.for_each_block(begin, end, buckets_.num_nodes,
                        [&](std::int64_t first, std::span<std::int64_t> nodes) {
                          src_.read(first, {sources.data(), nodes.size()}, num_sources_);
                          for (std::int64_t i = 0; i < std::ssize(nodes); ++i) {
                            visit(first + i, sources[i], nodes[i]);
                          }
                        });
  }

  void spread(std::int64_t begin, std::int64_t end) const {
    const std::int64_t* starts =
        buckets_.cursors.data() + (begin / buckets_.chunk_size * buckets_.count);
    const std::int64_t* limits = starts + buckets_.count;
    std::vector<std::int64_t> own(starts, limits);
    for_each_edge(begin, end,
                  [cursors = own.data(), limits, shift = buckets_.shift, indices = indices_,
                   edge_ids = edge_ids_, places = places_.data()](
                      std::int64_t edge, std::int64_t source, std::int64_t node) {
                    const std::int64_t bucket = node >> shift;
                    const std::int64_t at = cursors[bucket]++;
                    if (at >= limits[bucket]) throw_changed();
                    // There are too many streams for the hardware to follow.
                    __builtin_prefetch(indices + at + 16, 1, 2);
                    __builtin_prefetch(edge_ids + at + 16, 1, 2);
                    __builtin_prefetch(places + at + 32, 1, 2);
                    indices[at] = static_cast<Index>(source);
                    edge_ids[at] = static_cast<EdgeId>(edge);
                    places[at] = static_cast<std::uint16_t>(node - (bucket << shift));
                  });
  }

  [[nodiscard]] bool is_crowded(std::int64_t bucket) const {
    return buckets_.shift > 0 && buckets_.end(bucket) - buckets_.begin(bucket) > max_buffered_;
  }

  void settle(std::int64_t bucket) const {
    const std::int64_t begin = buckets_.begin(bucket);
    const std::int64_t size = buckets_.end(bucket) - begin;
    const std::uint16_t* places = places_.data() + begin;
    std::int64_t* offsets = indptr_ + buckets_.first_node(bucket);
    std::int64_t* offsets_end = indptr_ + buckets_.first_node(bucket + 1);
    for (std::int64_t i = 0; i < size; ++i) ++offsets[places[i]];
    std::exclusive_scan(offsets, offsets_end, offsets, begin);
    if (buckets_.shift == 0 || is_crowded(bucket)) return;

    // One array at a time, which halves what must stay in the cache.
    const auto sort = [&]<typename T>(T* values) {
      const Array buffer = allocate(kOp, {size}, dtype_of<T>());
      T* sorted = buffer.values<T>().data();
      std::vector<std::int64_t> cursors(offsets, offsets_end);
      for (std::int64_t i = 0; i < size; ++i) sorted[cursors[places[i]]++ - begin] = values[i];
      std::copy_n(sorted, size, values);
    };
    sort(indices_ + begin);
    sort(edge_ids_ + begin);
  }

  /// Buckets with hubs that outgrow the buffer take their edges straight from the input again, so
  /// that skew costs no memory. Each thread reads all of it, for its share of those buckets.
  void place_crowded() const {
    std::vector<std::int64_t> crowded;
    for (std::int64_t bucket = 0; bucket < buckets_.count; ++bucket) {
      if (is_crowded(bucket)) crowded.push_back(bucket);
    }
    const std::int64_t shares = std::min<std::int64_t>(std::ssize(crowded), parallel_width());
    parallel_for(shares, [&](std::int64_t share) {
      std::vector<std::vector<std::int64_t>> cursors(buckets_.count);
      for (std::int64_t i = share; i < std::ssize(crowded); i += shares) {
        cursors[crowded[i]].assign(indptr_ + buckets_.first_node(crowded[i]),
                                   indptr_ + buckets_.first_node(crowded[i] + 1));
      }
      for_each_edge(0, buckets_.num_edges,
                    [&](std::int64_t edge, std::int64_t source, std::int64_t node) {
                      const std::int64_t bucket = node >> buckets_.shift;
                      if (cursors[bucket].empty()) return;
                      const std::int64_t at = cursors[bucket][node - (bucket << buckets_.shift)]++;
                      if (at >= buckets_.end(bucket)) throw_changed();
                      indices_[at] = static_cast<Index>(source);
                      edge_ids_[at] = static_cast<EdgeId>(edge);
                    });
    });
  }

  const IdReader& src_;
  std::int64_t num_sources_;
  const IdReader& dst_;
  const Buckets& buckets_;
  std::int64_t* indptr_;
  Index* indices_;
  EdgeId* edge_ids_;
  Scratch<std::uint16_t> places_;
  std::int64_t max_buffered_;
};

}  // namespace

Table store_ids(std::string_view op, const IdReader& ids, std::int64_t limit, DType dtype) {
  Table table = shared_table(op, {ids.size()}, dtype);
  visit_id_type(dtype == DType::kInt64, [&]<typename T>(T) {
    T* out = table.whole().values<T>().data();
    parallel_blocks(ids.size(), 1 << 18, [&](std::int64_t begin, std::int64_t end) {
      ids.for_each_block(begin, end, limit, [&](std::int64_t first, std::span<std::int64_t> block) {
        std::ranges::transform(block, out + first,
                               [](std::int64_t id) { return static_cast<T>(id); });
      });
    });
  });
  return table;
}

GraphTables build_csc(const IdReader& src, const IdReader& dst, std::int64_t num_nodes,
                      const BuildOptions& options) {
  const Table indptr = shared_table(kOp, {num_nodes + 1}, DType::kInt64);
  const auto offsets = indptr.whole().values<std::int64_t>();
  offsets.back() = dst.size();
  const Buckets buckets = count_buckets(dst, num_nodes);
  const std::int64_t num_sources = options.num_sources.value_or(num_nodes);
  if (buckets.sorted) {
    offsets_of_sorted(dst, buckets, offsets.data());
    return {indptr, store_ids(kOp, src, num_sources, options.index_dtype), std::nullopt,
            num_sources};
  }
  const Table indices = shared_table(kOp, {dst.size()}, options.index_dtype);
  const Table edge_ids = shared_table(kOp, {dst.size()}, options.edge_id_dtype);
  visit_id_type(options.index_dtype == DType::kInt64, [&]<typename Index>(Index) {
    visit_id_type(options.edge_id_dtype == DType::kInt64, [&]<typename EdgeId>(EdgeId) {
      Sorter<Index, EdgeId>(src, dst, buckets, offsets.data(), indices, edge_ids, num_sources)
          .run();
    });
  });
  return {indptr, indices, edge_ids, num_sources};
}

}  // namespace hopstore
