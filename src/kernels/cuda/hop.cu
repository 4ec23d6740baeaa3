// A thread for each request counts and picks, and a thread for each edge fetches. A request that
// takes all of its edges picks nothing, so a hub's list is never walked by one thread.
#include "kernels/cuda/hop.h"

#include "kernels/cuda/launch.h"

namespace hopstore::gpu {
namespace {

/// Runs for [0, bound], so that the scan's last entry is the total.
template <typename Picker>
struct CountEdges {
  GraphReader graph;
  const std::int64_t* times = nullptr;
  Picker picker;
  Frontier frontier;
  typename Picker::Request* requests = nullptr;
  std::int64_t* counts = nullptr;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    const std::int64_t position = frontier.begin() + i;
    const std::int64_t key = position < frontier.end() ? frontier.nodes[position] : -1;
    const std::int64_t node = frontier.keys.id(key);
    typename Picker::Request request{};
    EdgeRange& range = request;
    range = graph.edges_of(node);
    if (frontier.tree_times != nullptr && range.degree > 0) {
      const std::int64_t limit = frontier.tree_times[frontier.keys.tree(key)];
      TimeSearch search{range.begin, range.degree};
      while (search.left > 0) search.step(times, limit);
      range.degree = search.low - range.begin;
    }
    picker.open(node, request);
    if (i < frontier.bound) requests[i] = request;
    const std::int64_t count = picker.count(request);
    counts[i] = count < kTooMany ? count : kTooMany;
  }
};

template <typename Picker>
struct PickEdges {
  Picker picker;
  const typename Picker::Request* requests;
  const std::int64_t* offsets;
  std::int64_t num_requests;
  std::int64_t* picks;
  std::int64_t* scratch;
  std::int64_t* total;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    if (i == 0) *total = offsets[num_requests];
    const typename Picker::Request request = requests[i];
    if (picker.takes_all(request)) return;
    picker.pick(request, i, picks + offsets[i], scratch + (picker.scratch_words() * offsets[i]));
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
  GraphReader graph;
  Picker picker;
  Frontier frontier;
  const typename Picker::Request* requests = nullptr;
  const std::int64_t* offsets = nullptr;
  EdgeArrays out = {};  // `ids` holds the picks.

  HOPSTORE_KERNEL void operator()(std::int64_t edge) const {
    if (edge >= offsets[frontier.bound]) return;
    const std::int64_t i =
        first_index(frontier.bound, [&](std::int64_t k) { return offsets[k + 1] > edge; });
    const typename Picker::Request request = requests[i];
    const std::int64_t position =
        picker.takes_all(request) ? request.position(edge - offsets[i]) : out.ids[edge];
    const std::int64_t target = frontier.begin() + i;
    const std::int64_t source = graph.source(position);
    out.ids[edge] = graph.edge_id(position);
    out.src[edge] = frontier.keys.key(frontier.keys.tree(frontier.nodes[target]), source);
    out.dst[edge] = target;
  }
};

struct PlantTrees {
  const std::int64_t* seeds;
  Keys keys;
  std::int64_t first_tree;
  std::int64_t* out;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    out[i] = keys.key(first_tree + i, seeds[i]);
  }
};

struct SplitKeys {
  const std::int64_t* listed;
  Keys keys;
  const std::int64_t* labels;
  std::int64_t* ids;
  std::int64_t* trees;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    const std::int64_t key = listed[i];
    ids[i] = keys.id(key);
    trees[i] = labels != nullptr ? labels[keys.tree(key)] : keys.tree(key);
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

template <typename Picker>
Hop<Picker>::Hop(const Queue& queue, const GraphView& graph, const Picker& picker,
                 const Frontier& frontier, Damage* damage)
    : queue_(queue),
      graph_(graph, damage),
      picker_(picker),
      frontier_(frontier),
      requests_(queue.scratch({frontier.bound, sizeof(typename Picker::Request)}, DType::kUInt8)),
      offsets_(queue.scratch({frontier.bound + 1})) {
  for_each(queue, frontier.bound + 1,
           CountEdges<Picker>{graph_, graph.times, picker, frontier,
                              first<typename Picker::Request>(requests_), first(offsets_)});
  exclusive_sum(queue, first(offsets_), first(offsets_), frontier.bound + 1);
}

template <typename Picker>
ArrayView Hop<Picker>::num_edges() const {
  return offsets_.rows(frontier_.bound, frontier_.bound + 1);
}

template <typename Picker>
void Hop<Picker>::run(const ArrayView& edges, std::int64_t* count) const {
  const std::int64_t bound = edges.shape[1];
  const EdgeArrays out = arrays_of(edges);
  const auto* requests = first<typename Picker::Request>(requests_);
  const std::int64_t words = picker_.scratch_words();
  const Array scratch = words > 0 ? queue_.scratch({words, bound}) : Array();
  for_each(queue_, frontier_.bound,
           PickEdges<Picker>{picker_, requests, first(offsets_), frontier_.bound, out.ids,
                             first(scratch), count});
  for_each(queue_, bound,
           FetchEdges<Picker>{graph_, picker_, frontier_, requests, first(offsets_), out});
}

template class Hop<UniformPicker>;
template class Hop<SkippingPicker>;
template class Hop<WeightedPicker>;
template class Hop<WholeGraphPicker>;

void plant_trees(const Queue& queue, const ArrayView& seeds, Keys keys, std::int64_t first_tree,
                 const ArrayView& out) {
  for_each(queue, seeds.size(), PlantTrees{first(seeds), keys, first_tree, first(out)});
}

void split_keys(const Queue& queue, const std::int64_t* listed, Keys keys,
                const std::int64_t* labels, const ArrayView& ids, const ArrayView& trees) {
  for_each(queue, ids.size(), SplitKeys{listed, keys, labels, first(ids), first(trees)});
}

void append_edges(const Queue& queue, const ArrayView& edges, std::int64_t count,
                  const ArrayView& ends, const ArrayView& ids, std::int64_t at) {
  if (count == 0) return;
  std::int64_t* src = first(ends) + at;
  for_each(queue, count,
           AppendEdges{arrays_of(edges), {src, src + ends.shape[1], first(ids) + at}});
}

}  // namespace hopstore::gpu
