// Replaces a sample's edges by the induced or the mirrored ones. Each backend brings a launcher,
// with `scratch`, `output`, `fill`, `for_each`, `sum_before`, `sort_pairs` and `download`.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <stdexcept>
#include <utility>

#include "hopstore/sampler.h"
#include "kernels/buffers.h"
#include "kernels/graph_reader.h"
#include "kernels/holes.h"
#include "kernels/id_map.h"

namespace hopstore {

struct InduceInput {
  GraphView graph;
  Holes holes;
  ArrayView sources;  ///< The sample's nodes of each end's type.
  ArrayView targets;
};

struct MirrorInput {
  const SampledEdges& edges;
  const SampledEdges& reverse;  ///< The same object for a type that mirrors itself.
  std::int64_t num_sources;     ///< In the sample.
  std::int64_t num_targets;
};

namespace subgraph {

/// A node's list is cut into pieces of this many edges, so that no item walks a whole hub.
inline constexpr std::int64_t kPiece = 256;

inline std::int64_t* data_of(const ArrayView& array) {
  return reinterpret_cast<std::int64_t*>(array.data);
}

struct Columns {
  std::int64_t* src = nullptr;
  std::int64_t* dst = nullptr;
  std::int64_t* ids = nullptr;
  std::int64_t size = 0;

  Columns() = default;
  explicit Columns(const SampledEdges& edges)
      : src(data_of(edges.ends)),
        dst(src + edges.ids.size()),
        ids(data_of(edges.ids)),
        size(edges.ids.size()) {}

  HOPSTORE_KERNEL void set(std::int64_t at, std::int64_t source, std::int64_t target,
                           std::int64_t id) const {
    src[at] = source;
    dst[at] = target;
    ids[at] = id;
  }
};

struct OfferNodes {
  IdMap map;
  const std::int64_t* nodes = nullptr;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const { map.offer(nodes[i], i); }
};

struct CountPieces {
  GraphReader graph;
  const std::int64_t* targets = nullptr;
  std::int64_t* pieces = nullptr;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    pieces[i] = ceil_div(graph.edges_of(targets[i]).degree, kPiece);
  }
};

/// Counts the edges of a piece whose sources are in the sample, or with `out` writes them.
struct ScanPiece {
  GraphReader graph;
  Holes holes;
  IdMap map;
  const std::int64_t* targets = nullptr;
  std::int64_t num_targets = 0;
  const std::int64_t* first_pieces = nullptr;
  std::int64_t* counts = nullptr;  // With `out`, where each piece's edges start.
  Columns out;

  HOPSTORE_KERNEL void operator()(std::int64_t piece) const {
    const bool writes = out.size > 0;
    if (writes && counts[piece] == counts[piece + 1]) return;
    const std::int64_t target =
        first_index(num_targets, [&](std::int64_t i) { return first_pieces[i + 1] > piece; });
    const EdgeRange all = graph.edges_of(targets[target]);
    const std::int64_t skipped = (piece - first_pieces[target]) * kPiece;
    const std::int64_t left = all.degree - skipped;
    const EdgeRange edges{all.begin + skipped, left < kPiece ? left : kPiece};
    const Holes own = holes.within(edges);
    std::int64_t at = writes ? counts[piece] : 0;
    const std::int64_t end = writes ? counts[piece + 1] : kPiece;
    for (std::int64_t i = 0; i < edges.degree && at < end; ++i) {
      const std::int64_t node = graph.source(edges.position(i));
      const std::int64_t source = node < 0 ? -1 : map.find(node);
      if (source < 0 || (own.size > 0 && own.has(edges.position(i)))) continue;
      if (writes) out.set(at, source, target, graph.edge_id(edges.position(i)));
      ++at;
    }
    if (!writes) counts[piece] = at;
  }
};

/// A type's own edges come before the added ones, so that the stable sort prefers them.
struct MakeKeys {
  Columns edges;
  Columns reverse;
  bool is_one_type = false;
  int source_bits = 0;
  std::uint64_t* keys = nullptr;
  std::uint64_t* ids = nullptr;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    const bool is_own = i < edges.size;
    const std::int64_t j = i - edges.size;
    const std::int64_t source = is_own ? edges.src[i] : reverse.dst[j];
    const std::int64_t target = is_own ? edges.dst[i] : reverse.src[j];
    const std::int64_t borrowed = is_own || !is_one_type ? -1 : reverse.ids[j];
    keys[i] = static_cast<std::uint64_t>((target << source_bits) | source);
    ids[i] = static_cast<std::uint64_t>(is_own ? edges.ids[i] : borrowed);
  }
};

struct MarkDistinct {
  const std::uint64_t* keys;
  std::int64_t* ranks;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    ranks[i] = i == 0 || keys[i] != keys[i - 1] ? 1 : 0;
  }
};

struct WriteDistinct {
  const std::uint64_t* keys = nullptr;
  const std::uint64_t* ids = nullptr;
  const std::int64_t* ranks = nullptr;
  int source_bits = 0;
  Columns out;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    if (ranks[i] == ranks[i + 1]) return;
    const auto key = static_cast<std::int64_t>(keys[i]);
    const std::int64_t target = key >> source_bits;
    out.set(ranks[i], key - (target << source_bits), target, static_cast<std::int64_t>(ids[i]));
  }
};

struct Reverse {
  Columns from;
  Columns out;

  HOPSTORE_KERNEL void operator()(std::int64_t i) const {
    out.set(i, from.dst[i], from.src[i], -1);
  }
};

template <typename Launcher>
SampledEdges new_edges(const Launcher& on, std::int64_t count) {
  return {on.output({2, count}), on.output({count}), {}};
}

/// Turns all entries of `counts` but the last into the sums before them, and returns the total.
template <typename Launcher>
std::int64_t total_of(const Launcher& on, const Array& counts) {
  const ArrayView last = counts.rows(counts.size() - 1, counts.size());
  on.fill(last, 0);
  on.sum_before(data_of(counts), counts.size());
  return *data_of(on.download(last));
}

/// Every edge of the graph between the nodes, by destination and then in stored order.
template <typename Launcher>
SampledEdges induce(const Launcher& on, const InduceInput& in) {
  const Array damage = on.scratch({sizeof(Damage) / sizeof(std::int64_t)});
  on.fill(damage, 0);
  const GraphReader graph(in.graph, reinterpret_cast<Damage*>(damage.data));
  const ScratchMap map(on, 2 * in.sources.size());  // Most searches fail, which a full one slows.
  on.for_each(in.sources.size(), OfferNodes{map.view(), data_of(in.sources)});

  const std::int64_t num_targets = in.targets.size();
  const Array pieces = on.scratch({num_targets + 1});
  on.for_each(num_targets, CountPieces{graph, data_of(in.targets), data_of(pieces)});
  const std::int64_t num_pieces = total_of(on, pieces);
  const Array counts = on.scratch({num_pieces + 1});
  ScanPiece scan{graph,       in.holes,        map.view(),      data_of(in.targets),
                 num_targets, data_of(pieces), data_of(counts), {}};
  on.for_each(num_pieces, scan);
  SampledEdges edges = new_edges(on, total_of(on, counts));
  scan.out = Columns(edges);
  if (scan.out.size > 0) on.for_each(num_pieces, scan);
  load<Damage>(on.download(damage).data).require_none();
  return edges;
}

/// See `Mirror`.
template <typename Launcher>
SampledEdges mirror(const Launcher& on, const MirrorInput& in) {
  const auto bits_of = [](std::int64_t count) {
    return static_cast<int>(
        std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(count - 1, 1))));
  };
  const int source_bits = bits_of(in.num_sources);
  const int bits = source_bits + bits_of(in.num_targets);
  if (bits > 63) {
    throw std::invalid_argument(
        message("sample", "Expected fewer than 2^31 nodes in a bidirectional batch, got ",
                std::max(in.num_sources, in.num_targets), "."));
  }
  const std::int64_t count = in.edges.ids.size() + in.reverse.ids.size();
  const Array memory = on.scratch({4, count});
  const auto row = [&](int i) {
    return reinterpret_cast<std::uint64_t*>(memory.data) + (i * count);
  };
  Buffers<std::uint64_t> keys{row(0), row(1)};
  Buffers<std::uint64_t> ids{row(2), row(3)};
  on.for_each(count, MakeKeys{Columns(in.edges), Columns(in.reverse), &in.edges == &in.reverse,
                              source_bits, keys.current, ids.current});
  on.sort_pairs(keys, ids, count, bits);
  const Array ranks = on.scratch({count + 1});
  on.for_each(count, MarkDistinct{keys.current, data_of(ranks)});
  SampledEdges edges = new_edges(on, total_of(on, ranks));
  on.for_each(
      count, WriteDistinct{keys.current, ids.current, data_of(ranks), source_bits, Columns(edges)});
  return edges;
}

template <typename Launcher>
SampledEdges reversed(const Launcher& on, const SampledEdges& from) {
  SampledEdges edges = new_edges(on, from.ids.size());
  on.for_each(from.ids.size(), Reverse{Columns(from), Columns(edges)});
  return edges;
}

}  // namespace subgraph
}  // namespace hopstore
