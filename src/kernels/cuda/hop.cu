// A thread for each request counts and picks, and a thread for each edge fetches. A request that
// takes all of its edges picks nothing, so a hub's list is never walked by one thread.
#include "kernels/cuda/hop.h"

#include "kernels/cuda/launch.h"
#include "kernels/damage.h"
#include "kernels/fetch.h"

namespace hopstore::gpu {
namespace {

HOPSTORE_KERNEL void report(Damage* damage, const Damage& found) {
  if (atomic_swap_if(&damage->kind, Damage::kNone, found.kind) != Damage::kNone) return;
  damage->limit = found.limit;
  damage->where = found.where;
  damage->value = found.value;
  damage->next_value = found.next_value;
}

/// Runs for [0, bound], so that the scan's last entry is the total.
template <typename Picker>
struct CountEdges {
  RowFinder indptr;
  std::int64_t num_edges = 0;
  Picker picker;
  Frontier frontier;
  EdgeRange* ranges = nullptr;
  std::int64_t* counts = nullptr;
  Damage* damage = nullptr;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    const std::int64_t position = frontier.begin() + i;
    const std::int64_t node = position < frontier.end() ? frontier.nodes[position] : -1;
    EdgeRange range{0, 0};
    if (node >= 0 && !read_edge_range(indptr, node, num_edges, range)) {
      report(damage, {Damage::kIndptr, num_edges, node, load<std::int64_t>(indptr(node)),
                      load<std::int64_t>(indptr(node + 1))});
    }
    if (i < frontier.bound) ranges[i] = range;
    const std::int64_t count = picker.count(range);
    counts[i] = count < kTooMany ? count : kTooMany;
  }
};

template <typename Picker>
struct PickEdges {
  Picker picker;
  const EdgeRange* ranges;
  const std::int64_t* offsets;
  std::int64_t num_requests;
  std::int64_t* picks;
  std::int64_t* scratch;  // Null, or two words for each edge.
  std::int64_t* total;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    if (i == 0) *total = offsets[num_requests];
    if (picker.takes_all(ranges[i])) return;
    picker.pick(ranges[i], i, picks + offsets[i],
                scratch != nullptr ? scratch + (2 * offsets[i]) : nullptr);
  }
};

/// A graph's `indices` or `edge_ids`.
struct Column {
  RowFinder rows;
  bool present;
  bool wide;
  std::int64_t limit;
  Damage::Kind kind;

  Column(const TableView& table, bool is_wide, std::int64_t id_limit, Damage::Kind fault)
      : rows(table), present(table.num_segments > 0), wide(is_wide), limit(id_limit), kind(fault) {}

  /// The id at `position`, or -1 if it is damaged. Without the column, that is the position.
  HOPSTORE_KERNEL std::int64_t fetch(std::int64_t position, Damage* damage) const {
    if (!present) return position;
    std::int64_t id = 0;
    const bool sound = wide ? fetch_id<std::int64_t>(rows, position, limit, id)
                            : fetch_id<std::uint32_t>(rows, position, limit, id);
    if (!sound) report(damage, {kind, limit, position, id, 0});
    return sound ? id : -1;
  }
};

struct EdgeArrays {
  std::int64_t* src;
  std::int64_t* dst;
  std::int64_t* ids;
};

EdgeArrays arrays_of(const ArrayView& edges) {
  std::int64_t* data = first(edges);
  return {data, data + edges.shape[1], data + (2 * edges.shape[1])};
}

template <typename Picker>
struct FetchEdges {
  Column indices;
  Column edge_ids;
  Picker picker;
  Frontier frontier;
  const EdgeRange* ranges = nullptr;
  const std::int64_t* offsets = nullptr;
  EdgeArrays out = {};  // `ids` holds the picks.
  Damage* damage = nullptr;

  HOPSTORE_KERNEL void operator()(std::int64_t edge) const {
    if (edge >= offsets[frontier.bound]) return;
    const std::int64_t i =
        first_index(frontier.bound, [&](std::int64_t k) { return offsets[k + 1] > edge; });
    const EdgeRange range = ranges[i];
    const std::int64_t position =
        picker.takes_all(range) ? range.begin + (edge - offsets[i]) : out.ids[edge];
    const std::int64_t source = indices.fetch(position, damage);
    out.ids[edge] = edge_ids.fetch(position, damage);
    out.src[edge] = source;
    out.dst[edge] = frontier.begin() + i;
  }
};

struct AppendEdges {
  EdgeArrays from;
  EdgeArrays to;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    const std::int64_t src = from.src[i];
    const std::int64_t dst = from.dst[i];
    const std::int64_t id = from.ids[i];
    to.src[i] = src;
    to.dst[i] = dst;
    to.ids[i] = id;
  }
};

}  // namespace

void Damage::require_none() const {
  if (kind == kIndptr) throw_bad_range(limit, value, next_value, where);
  if (kind != kNone) throw_bad_id(kind == kIndices ? "indices" : "edge_ids", limit, value, where);
}

template <typename Picker>
Hop<Picker>::Hop(const Queue& queue, const GraphView& graph, const Picker& picker,
                 const Frontier& frontier, Damage* damage)
    : queue_(queue),
      graph_(graph),
      picker_(picker),
      frontier_(frontier),
      damage_(damage),
      ranges_(queue.scratch({frontier.bound, 2})),
      offsets_(queue.scratch({frontier.bound + 1})) {
  for_each(queue, frontier.bound + 1,
           CountEdges<Picker>{RowFinder(graph.indptr), graph.indices.num_rows, picker, frontier,
                              first<EdgeRange>(ranges_), first(offsets_), damage});
  exclusive_sum(queue, first(offsets_), first(offsets_), frontier.bound + 1);
}

template <typename Picker>
ArrayView Hop<Picker>::num_edges() const {
  return offsets_.rows(frontier_.bound, frontier_.bound + 1);
}

template <typename Picker>
void Hop<Picker>::run(const ArrayView& edges, std::int64_t* count) const {
  const std::int64_t bound = edges.shape[1];
  const std::int64_t all = graph_.indices.num_rows;
  const EdgeArrays out = arrays_of(edges);
  const auto* ranges = first<EdgeRange>(ranges_);
  const Array scratch = picker_.scratch_size({0, all}) > 0 ? queue_.scratch({2, bound}) : Array();
  for_each(queue_, frontier_.bound,
           PickEdges<Picker>{picker_, ranges, first(offsets_), frontier_.bound, out.ids,
                             first(scratch), count});
  const Column indices(graph_.indices, graph_.wide_indices, graph_.num_sources, Damage::kIndices);
  const Column edge_ids(graph_.edge_ids, graph_.wide_edge_ids, all, Damage::kEdgeIds);
  for_each(queue_, bound,
           FetchEdges<Picker>{indices, edge_ids, picker_, frontier_, ranges, first(offsets_), out,
                              damage_});
}

template class Hop<UniformPicker>;
template class Hop<WholeGraphPicker>;

void append_edges(const Queue& queue, const ArrayView& edges, std::int64_t count,
                  const ArrayView& ends, const ArrayView& ids, std::int64_t at) {
  if (count == 0) return;
  std::int64_t* src = first(ends) + at;
  for_each(queue, count,
           AppendEdges{arrays_of(edges), {src, src + ends.shape[1], first(ids) + at}});
}

}  // namespace hopstore::gpu
