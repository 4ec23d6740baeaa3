#include "kernels/cpu/hop.h"

#include <algorithm>
#include <array>

#include "core/parallel.h"
#include "hopstore/buffer_pool.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/damage.h"
#include "kernels/fetch.h"
#include "kernels/rows.h"

namespace hopstore::cpu {
namespace {

constexpr std::string_view kOp = "sample";

// A block's three outputs stay in the level 2 cache from the pick to the fetch.
constexpr std::int64_t kBlockEdges = 4096;

template <typename Request>
void read_ranges(const GraphView& graph, std::span<const std::int64_t> nodes, Request* ranges) {
  visit_rows(graph.indptr, [&, num_edges = graph.indices.num_rows](auto indptr) {
    walk_prefetched<32>(
        nodes, [indptr](std::int64_t node) { return indptr(node); },
        [indptr, num_edges, ranges](std::int64_t i, std::int64_t node) {
          prefetch_ahead(ranges + i);
          if (read_edge_range(indptr, node, num_edges, ranges[i])) return;
          throw_bad_range(num_edges, load<std::int64_t>(indptr(node)),
                          load<std::int64_t>(indptr(node + 1)), node);
        },
        2 * sizeof(std::int64_t));
  });
}

/// Drops the edges that are later than their tree's time. The searches of a group take their steps
/// in turns, so that their cache misses overlap.
template <typename Request>
void cut_at_times(const std::int64_t* times, const std::int64_t* tree_times,
                  const std::int64_t* trees, std::span<Request> requests) {
  struct Search {
    TimeSearch state;
    std::int64_t limit;
    EdgeRange* range;
  };
  constexpr std::size_t kGroup = 128;
  std::array<Search, kGroup> searches;  // NOLINT(*-member-init)
  for (std::size_t next = 0, open = 0; next < requests.size() || open > 0;) {
    for (; next < requests.size() && open < kGroup; ++next) {
      EdgeRange& range = requests[next];
      searches[open] = {{range.begin, range.degree}, tree_times[trees[next]], &range};
      __builtin_prefetch(times + searches[open].state.probe());
      open += range.degree > 0 ? 1 : 0;
    }
    std::size_t kept = 0;
    for (std::size_t i = 0; i < open; ++i) {
      Search search = searches[i];
      search.state.step(times, search.limit);
      __builtin_prefetch(times + search.state.probe());
      search.range->degree = search.state.low - search.range->begin;
      searches[kept] = search;
      kept += search.state.left > 0 ? 1 : 0;
    }
    open = kept;
  }
}

/// A stretch of the frontier.
template <typename Request>
struct Requests {
  const Request* own;  // From `begin` on.
  std::int64_t begin;
  std::int64_t end;
  std::int64_t first;  // The position in the batch of the frontier's first node.
  const std::int64_t* keys;

  /// What a request's random numbers depend on.
  [[nodiscard]] HOPSTORE_KERNEL std::int64_t key(std::int64_t position) const {
    return keys != nullptr ? keys[position] : position;
  }
};

/// Asks for the alias entries that the request's first draws will read.
HOPSTORE_KERNEL void prefetch_draws(const WeightedPicker& picker, EdgeRange edges,
                                    std::int64_t position) {
  const RandomStream random = picker.stream_at(position);
  const std::int64_t draws = std::min<std::int64_t>(picker.fanout, 32);
  for (std::int64_t draw = 0; draw < draws; ++draw) {
    __builtin_prefetch(picker.entry_of(edges, random, draw), 0, 2);
  }
}

/// Writes the picked positions to `out.edge_ids`, and their destinations.
template <typename Picker>
HOPSTORE_KERNEL void pick_edges(Picker picker, Requests<typename Picker::Request> requests,
                                HopOutput out) {
  constexpr std::int64_t kAhead = 6;
  std::vector<std::int64_t> scratch;
  std::int64_t at = 0;
  for (std::int64_t position = requests.begin; position < requests.end; ++position) {
    // This pass is arithmetic, so bringing in the outputs' lines costs nothing here.
    prefetch_ahead(out.src + at);
    prefetch_ahead(out.dst + at);
    prefetch_ahead(out.edge_ids + at);
    if constexpr (std::is_same_v<Picker, WeightedPicker>) {
      const std::int64_t ahead = position + kAhead;
      if (ahead < requests.end)
        prefetch_draws(picker, requests.own[ahead - requests.begin], requests.key(ahead));
    }
    const typename Picker::Request request = requests.own[position - requests.begin];
    const std::int64_t count = picker.count(request);
    const std::int64_t words = picker.scratch_words() * count;
    if (words > std::ssize(scratch)) scratch.resize(words);
    picker.pick(request, requests.key(position), out.edge_ids + at, scratch.data());
    std::fill_n(out.dst + at, count, requests.first + position);
    at += count;
  }
}

/// Calls `visit` with the picker, or with its unrolled twin for a fan-out of at most `kMost`.
template <int kMost = 16, typename Visit>
void visit_unrolled(const UniformPicker& picker, const Visit& visit) {
  if constexpr (kMost == 0) {
    visit(picker);
  } else if (picker.fanout == kMost && !picker.replace) {
    visit(UnrolledPicker<kMost>{picker.stream});
  } else {
    visit_unrolled<kMost - 1>(picker, visit);
  }
}

template <typename Picker>
void run_picks(const Picker& picker, Requests<typename Picker::Request> requests, HopOutput out) {
  run_native([&] { pick_edges(picker, requests, out); });
}

void run_picks(const UniformPicker& picker, Requests<EdgeRange> requests, HopOutput out) {
  visit_unrolled(picker, [&](auto twin) { run_native([&] { pick_edges(twin, requests, out); }); });
}

/// Few requests have holes, so all take the unrolled loops first.
void run_picks(const SkippingPicker& picker, Requests<SkippingPicker::Request> requests,
               HopOutput out) {
  const std::span own(requests.own, requests.end - requests.begin);
  const std::vector<EdgeRange> closed(own.begin(), own.end());
  run_picks(static_cast<const UniformPicker&>(picker),
            {closed.data(), requests.begin, requests.end, requests.first, requests.keys}, out);
  for (const SkippingPicker::Request& request : own) {
    picker.reopen(request, out.edge_ids);
    out.edge_ids += picker.count(request);
  }
}

/// Reads a column of ids below `limit` at `positions` into `ids`, which may be the same array.
void fetch(const TableView& table, bool wide, std::int64_t limit, const char* name,
           std::span<const std::int64_t> positions, std::int64_t* ids) {
  visit_rows(table, [&](auto rows) {
    visit_id_type(wide, [&]<typename Id>(Id) {
      walk_prefetched<48>(
          positions, [rows](std::int64_t position) { return rows(position); },
          [rows, limit, name, ids](std::int64_t i, std::int64_t position) {
            if (fetch_id<Id>(rows, position, limit, ids[i])) return;
            throw_bad_id(name, limit, ids[i], position);
          });
    });
  });
}

/// Turns the `count` picked positions in `out.edge_ids` into sources and edge ids.
void fetch_edges(const GraphView& graph, const HopOutput& out, std::int64_t count) {
  const std::span<const std::int64_t> positions(out.edge_ids, count);
  fetch(graph.indices, graph.wide_indices, graph.num_sources, "indices", positions, out.src);
  if (graph.edge_ids.num_segments == 0) return;
  fetch(graph.edge_ids, graph.wide_edge_ids, graph.indices.num_rows, "edge_ids", positions,
        out.edge_ids);
}

}  // namespace

template <typename Picker>
Hop<Picker>::Hop(const GraphView& graph, const Picker& picker, const Frontier& frontier)
    : graph_(graph),
      picker_(picker),
      first_(frontier.first),
      keys_(frontier.keys),
      size_(std::ssize(frontier.nodes)),
      requests_(allocate(kOp, {size_, sizeof(Request)}, DType::kUInt8)) {
  const std::int64_t degree = ceil_div(graph.indices.num_rows, graph.indptr.num_rows);
  const std::int64_t typical = picker.fanout > 0 ? std::min(picker.fanout, degree) : degree;
  block_size_ = std::max<std::int64_t>(1, kBlockEdges / std::max<std::int64_t>(typical, 4));
  offsets_.resize(ceil_div(size_, block_size_) + 1);

  Request* all = requests();
  parallel_blocks(size_, block_size_ * ceil_div(512, block_size_),
                  [&, picker](std::int64_t begin, std::int64_t end) {
                    read_ranges(graph, frontier.nodes.subspan(begin, end - begin), all + begin);
                    if (frontier.tree_times != nullptr) {
                      cut_at_times(graph.times, frontier.tree_times, frontier.trees + begin,
                                   std::span(all + begin, all + end));
                    }
                    for (; begin < end; begin += block_size_) {
                      std::int64_t count = 0;
                      for (std::int64_t i = begin; i < std::min(begin + block_size_, end); ++i) {
                        picker.open(frontier.nodes[i], all[i]);
                        count += std::min(picker.count(all[i]), kTooMany / kBlockEdges);
                      }
                      offsets_[(begin / block_size_) + 1] = count;
                    }
                  });
  for (std::size_t block = 1; block < offsets_.size(); ++block) {
    offsets_[block] = std::min(offsets_[block - 1] + offsets_[block], kTooMany);
  }
}

template <typename Picker>
HopOutput Hop<Picker>::pick_block(std::int64_t block, const HopOutput& out) const {
  const std::int64_t at = offsets_[block];
  const HopOutput part{out.src + at, out.dst + at, out.edge_ids + at};
  const std::int64_t begin = block * block_size_;
  run_picks(picker_,
            Requests<Request>{requests() + begin, begin, std::min(begin + block_size_, size_),
                              first_, keys_},
            part);
  return part;
}

template <typename Picker>
void Hop<Picker>::pick(std::int64_t* offsets, std::int64_t* dst, std::int64_t* positions) const {
  offsets[0] = 0;
  for (std::int64_t i = 0; i < size_; ++i)
    offsets[i + 1] = offsets[i] + picker_.count(requests()[i]);
  parallel_for(std::ssize(offsets_) - 1,
               [&](std::int64_t block) { pick_block(block, {positions, dst, positions}); });
}

template <typename Picker>
void Hop<Picker>::find(std::int64_t* counts, const HopOutput& out) const {
  for (std::int64_t i = 0; i < size_; ++i) counts[i] = picker_.count(requests()[i]);
  parallel_for(std::ssize(offsets_) - 1, [&](std::int64_t block) {
    fetch_edges(graph_, pick_block(block, out), offsets_[block + 1] - offsets_[block]);
  });
}

template <typename Picker>
void Hop<Picker>::run(const HopOutput& out, Relabeller& sources, const Relabeller& targets) const {
  if (num_edges() == 0) return;
  parallel_ordered(
      std::ssize(offsets_) - 1,
      [&](std::int64_t block) {
        fetch_edges(graph_, pick_block(block, out), offsets_[block + 1] - offsets_[block]);
      },
      [&] { sources.start({out.src, out.src + num_edges()}, {out.dst, &targets}); },
      [&](std::int64_t block) { sources.advance(offsets_[block + 1]); });
  sources.finish();
}

template class Hop<UniformPicker>;
template class Hop<SkippingPicker>;
template class Hop<WeightedPicker>;
template class Hop<WholeGraphPicker>;

}  // namespace hopstore::cpu
