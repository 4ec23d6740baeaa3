// A distribution sort. Edges go to a scratch file in buckets of consecutive destinations, and each
// bucket is then sorted in memory. One that is too large for that is divided again: by destination,
// and within a single node by its second key.
#include "ingest/edge_sorter.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include "core/message.h"
#include "core/parallel.h"

namespace hopstore::ingest {
namespace {

constexpr Word kSignBit = Word{1} << 63;
constexpr std::int64_t kLeastRecords = 4;
// Larger runs gain nothing, once a bucket's share of each is long enough to read well.
constexpr std::int64_t kMostBufferBytes = 128 << 20;

void sort_by_field(const Word* records, std::int64_t words, Field field,
                   std::span<std::uint32_t> order,
                   std::vector<std::pair<Word, std::uint32_t>>& keyed) {
  keyed.clear();
  for (const std::uint32_t at : order) keyed.emplace_back(field(records + (at * words)), at);
  if (std::ranges::is_sorted(keyed)) return;
  std::ranges::sort(keyed);
  std::ranges::transform(keyed, order.begin(), [](const auto& each) { return each.second; });
}

/// The positions of records in the order of their destinations, and then of `second`.
void find_order(const Word* records, std::int64_t words, Field second,
                std::span<std::uint32_t> order) {
  const std::int64_t count = std::ssize(order);
  const auto node_at = [&](std::int64_t at) { return kDestination(records + (at * words)); };
  std::vector<std::pair<Word, std::uint32_t>> keyed;
  Extent nodes;
  nodes.add(records, count, words, kDestination);
  if (nodes.most - nodes.least < 4 * order.size()) {
    std::vector<std::uint32_t> cursors(nodes.most - nodes.least + 1);
    for (std::int64_t i = 0; i < count; ++i) ++cursors[node_at(i) - nodes.least];
    std::exclusive_scan(cursors.begin(), cursors.end(), cursors.begin(), 0U);
    for (std::int64_t i = 0; i < count; ++i) order[cursors[node_at(i) - nodes.least]++] = i;
  } else {
    std::iota(order.begin(), order.end(), 0U);
    sort_by_field(records, words, kDestination, order, keyed);
  }
  for (std::int64_t begin = 0, end = 0; second.mask != 0 && begin < count; begin = end) {
    while (end < count && node_at(order[end]) == node_at(order[begin])) ++end;
    sort_by_field(records, words, second, order.subspan(begin, end - begin), keyed);
  }
}

/// An array whose pages are touched only as they are used.
template <typename T>
Array lazy_array(Shape shape) {
  const std::int64_t bytes = dense_bytes(kImport, shape, dtype_of<T>());
  auto memory = std::make_shared<Scratch<std::byte>>(kImport, bytes);
  return {ArrayView(memory->data(), dtype_of<T>(), std::move(shape)), std::move(memory)};
}

}  // namespace

class EdgeSorter::Drain {
 public:
  Drain(EdgeSorter& sorter, const std::function<void(const SortedEdges&)>& take)
      : allowance_(*sorter.allowance_),
        options_(sorter.options_),
        take_(take),
        words_(sorter.words_),
        capacity_(std::clamp<std::int64_t>(2 * sorter.counts_.added, 1, sorter.capacity_)),
        drops_repeats_(options_.undirected && !options_.has_times),
        second_(options_.has_times ? kTime : (drops_repeats_ ? kSource : Field{})),
        records_(kImport, 2 * capacity_ * words_),
        order_(kImport, capacity_),
        out_{lazy_array<std::uint32_t>({capacity_}),
             lazy_array<std::uint32_t>({capacity_}),
             lazy_array<std::uint32_t>({capacity_}),
             sorter.counts_.added <= std::int64_t{1} << 32 ? lazy_array<std::uint32_t>({capacity_})
                                                           : lazy_array<std::int64_t>({capacity_}),
             lazy_array<std::int64_t>({options_.has_times ? capacity_ : 0}),
             lazy_array<std::uint8_t>({capacity_, options_.payload_bytes})} {
    seen_.reset(allowance_, (sorter.largest_source_ / 64) + 1);
    marked_.reset(allowance_, seen_.size() + 1);
  }

  // NOLINTNEXTLINE(misc-no-recursion): each level takes ten bits off the keys' range.
  void run(const Spill& spill) {
    for (int first = 0; first < Spill::kBuckets;) {
      std::vector<std::int64_t> starts{0};
      for (int bucket = first; bucket < Spill::kBuckets; ++bucket) {
        const std::int64_t end = starts.back() + spill.size(bucket);
        if (end > capacity_) break;
        starts.push_back(end);
      }
      if (starts.size() == 1) {
        divide(spill, first++);
        continue;
      }
      parallel_for(std::ssize(starts) - 1, [&](std::int64_t i) {
        Spill::Cursor cursor{first + static_cast<int>(i)};
        settle(starts[i], spill.read(cursor, starts[i + 1] - starts[i], record(starts[i])));
      });
      hand_over(starts.back());
      first += static_cast<int>(starts.size()) - 1;
    }
  }

  [[nodiscard]] std::int64_t repeats() const {
    return options_.undirected ? (repeats_ + repeated_loops_) / 2 : repeats_;
  }

 private:
  [[nodiscard]] Word* record(std::int64_t index) const {
    return records_.data() + (index * words_);
  }

  template <typename Visit>
  void for_each_load(const Spill& spill, int bucket, const Visit& visit) {
    Spill::Cursor cursor{bucket};
    while (const std::int64_t count = spill.read(cursor, capacity_, record(0))) visit(count);
  }

  // NOLINTNEXTLINE(misc-no-recursion)
  void divide(const Spill& spill, int bucket) {
    Extent nodes;
    Extent seconds;
    for_each_load(spill, bucket, [&](std::int64_t count) {
      nodes.add(record(0), count, words_, kDestination);
      seconds.add(record(0), count, words_, second_);
    });
    const bool is_one_node = nodes.least == nodes.most;
    if (is_one_node && seconds.least == seconds.most) {
      for_each_load(spill, bucket, [&](std::int64_t count) {
        settle(0, count);
        hand_over(count);
      });
      return;
    }
    Spill finer(allowance_.folder(), words_, is_one_node ? second_ : kDestination,
                is_one_node ? seconds.least : nodes.least);
    for_each_load(spill, bucket, [&](std::int64_t count) {
      finer.write({record(0), record(count)}, record(capacity_));
    });
    run(finer);
  }

  /// Sorts some records into the same stretch of `out_`, with each edge's destination in `nodes`.
  void settle(std::int64_t first, std::int64_t count) const {
    if (count == 0) return;
    std::uint32_t* order = order_.data() + first;
    const Word* records = record(first);
    const std::int64_t words = words_;
    find_order(records, words, second_, {order, order + count});

    std::uint32_t* nodes = out_.nodes.values<std::uint32_t>().data() + first;
    std::uint32_t* sources = out_.sources.values<std::uint32_t>().data() + first;
    const auto unpack = [&]<typename Id>(std::span<Id> ids) {
      for (std::int64_t i = 0; i < count; ++i) {
        const Word* from = records + (order[i] * words);
        nodes[i] = kDestination(from);
        sources[i] = kSource(from);
        ids[first + i] = static_cast<Id>(kEdgeId(from));
      }
    };
    if (out_.ids.dtype == DType::kInt64) {
      unpack(out_.ids.values<std::int64_t>());
    } else {
      unpack(out_.ids.values<std::uint32_t>());
    }
    const auto times = out_.times.values<std::int64_t>();
    const std::int64_t bytes = options_.payload_bytes;
    for (std::int64_t i = 0; words > 2 && i < count; ++i) {
      const Word* from = records + (order[i] * words) + 2;
      if (options_.has_times) times[first + i] = static_cast<std::int64_t>(*from++ ^ kSignBit);
      std::memcpy(out_.payload.data + ((first + i) * bytes), from, bytes);
    }
  }

  /// Counts or drops repeats, and turns `nodes` into one entry for each node.
  void hand_over(std::int64_t count) {
    std::uint32_t* nodes = out_.nodes.values<std::uint32_t>().data();
    std::uint32_t* degrees = out_.degrees.values<std::uint32_t>().data();
    std::int64_t num_nodes = 0;
    std::int64_t kept = 0;
    for (std::int64_t begin = 0, end = 0; begin < count; begin = end) {
      const std::uint32_t node = nodes[begin];
      while (end < count && nodes[end] == node) ++end;
      const std::int64_t degree = visit_node(node, begin, end, kept);
      nodes[num_nodes] = node;
      degrees[num_nodes] = degree;
      num_nodes += degree > 0 ? 1 : 0;
      kept += degree;
    }
    const auto head = [](const Array& array, std::int64_t rows) {
      return Array(array.rows(0, std::min(rows, array.shape[0])), array.owner);
    };
    if (kept == 0) return;
    take_({head(out_.nodes, num_nodes), head(out_.degrees, num_nodes), head(out_.sources, kept),
           head(out_.ids, kept), head(out_.times, kept), head(out_.payload, kept)});
  }

  /// Moves the edges that stay of those in [begin, end) to `to`, and returns how many they are.
  std::int64_t visit_node(std::uint32_t node, std::int64_t begin, std::int64_t end,
                          std::int64_t to) {
    Word* seen = seen_.data();
    std::uint32_t* marked = marked_.data();
    std::int64_t num_marked = num_marked_;
    if (std::exchange(node_, node) != node) {
      while (num_marked > 0) seen[marked[--num_marked]] = 0;
    }
    const auto* sources = reinterpret_cast<const std::uint32_t*>(out_.sources.data);
    std::int64_t at = to;
    for (std::int64_t i = begin; i < end; ++i) {
      const std::uint32_t source = sources[i];
      const Word bit = Word{1} << (source % 64);
      const Word before = std::exchange(seen[source / 64], seen[source / 64] | bit);
      marked[num_marked] = source / 64;
      num_marked += before == 0 ? 1 : 0;
      if ((before & bit) != 0) {
        ++repeats_;
        repeated_loops_ += source == node ? 1 : 0;
        if (drops_repeats_) continue;
      }
      if (at != i) move_edge(i, at);
      ++at;
    }
    num_marked_ = num_marked;
    return at - to;
  }

  void move_edge(std::int64_t from, std::int64_t to) const {
    for (const Array* column : {&out_.sources, &out_.ids, &out_.payload}) {
      const std::int64_t bytes =
          column == &out_.payload ? options_.payload_bytes : column->strides[0];
      std::memcpy(column->data + (to * bytes), column->data + (from * bytes), bytes);
    }
  }

  Allowance& allowance_;
  const SortOptions& options_;
  const std::function<void(const SortedEdges&)>& take_;
  std::int64_t words_;
  std::int64_t capacity_;
  bool drops_repeats_;
  Field second_;
  Scratch<Word> records_;  // The second half is only for dividing.
  Scratch<std::uint32_t> order_;
  SortedEdges out_;
  // A bit for each source of the current node's edges, and the words that have one.
  std::uint32_t node_ = 0;
  Room<Word> seen_;
  Room<std::uint32_t> marked_;
  std::int64_t num_marked_ = 0;
  std::int64_t repeats_ = 0;
  std::int64_t repeated_loops_ = 0;
};

EdgeSorter::EdgeSorter(std::shared_ptr<Allowance> allowance, const SortOptions& options)
    : allowance_(std::move(allowance)),
      options_(options),
      words_((options.has_times ? 3 : 2) +
             ceil_div(dense_bytes(kImport, {options.payload_bytes}, DType::kUInt8), 8)),
      // Draining holds two buffers, the outputs, and at worst 40 bytes an edge to sort with.
      capacity_(std::max(kLeastRecords, std::min(options.memory / ((24 * words_) + 40),
                                                 kMostBufferBytes / (8 * words_)))),
      spill_(std::in_place, allowance_->folder(), words_, kDestination),
      is_in_order_(!options.undirected) {}

void EdgeSorter::add(const Edges& edges) {
  const std::int64_t count = std::ssize(edges.sources);
  const std::int64_t bytes = options_.payload_bytes;
  const bool has_times = options_.has_times;
  if (!spill_ || std::ssize(edges.destinations) != count ||
      std::ssize(edges.times) != (has_times ? count : 0) ||
      std::ssize(edges.payload) != count * bytes) {
    throw std::invalid_argument(
        message(kImport, "Expected all values of ", count, " edges, before they are drained."));
  }
  const auto time_at = [&](std::int64_t i) {
    return has_times ? static_cast<Word>(edges.times[i]) ^ kSignBit : 0;
  };
  for (std::int64_t i = 0; i < count && is_in_order_; ++i) {
    const std::pair<Word, Word> key{edges.destinations[i], time_at(i)};
    is_in_order_ = std::exchange(last_key_, key) <= key;
  }
  std::int64_t loops = 0;
  std::uint32_t largest = largest_source_;
  const auto others = options_.undirected ? edges.destinations : edges.sources;
  for (std::int64_t i = 0; i < count; ++i) {
    loops += edges.sources[i] == edges.destinations[i] ? 1 : 0;
    largest = std::max(largest, std::max(edges.sources[i], others[i]));
  }

  if (!records_) records_.emplace(kImport, 2 * capacity_ * words_);
  Word* const records = records_->data();
  const std::int64_t words = words_;
  const std::int64_t first_id = counts_.added;
  const bool mirrors = options_.undirected;
  for (std::int64_t i = 0; i < count;) {
    if (capacity_ - held_ < 2) flush();
    const std::int64_t end = std::min(count, i + ((capacity_ - held_) / (mirrors ? 2 : 1)));
    Word* to = records + (held_ * words);
    for (; i < end; ++i, to += words) {
      const Word source = edges.sources[i];
      const Word destination = edges.destinations[i];
      to[0] = (destination << 32) | source;
      to[1] = first_id + i;
      if (has_times) to[2] = time_at(i);
      if (bytes > 0) std::memcpy(to + (has_times ? 3 : 2), &edges.payload[i * bytes], bytes);
      if (!mirrors || source == destination) continue;
      to = std::copy_n(to, words, to + words) - words;
      to[0] = (source << 32) | destination;
    }
    held_ = (to - records) / words;
  }
  counts_.added += count;
  counts_.loops += loops;
  largest_source_ = largest;
}

void EdgeSorter::flush() {
  if (held_ == 0 || !records_ || !spill_) return;
  Word* records = records_->data();
  spill_->write({records, records + (held_ * words_)}, records + (capacity_ * words_));
  held_ = 0;
}

void EdgeSorter::rest() {
  flush();
  records_.reset();
}

void EdgeSorter::drain(const std::function<void(const SortedEdges&)>& take) {
  rest();
  const std::optional<Spill> spill = std::exchange(spill_, std::nullopt);
  if (!spill) throw std::invalid_argument(message(kImport, "Expected edges to be drained once."));
  Drain drain(*this, take);
  drain.run(*spill);
  counts_.repeats = drain.repeats();
}

}  // namespace hopstore::ingest
