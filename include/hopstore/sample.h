// Sampling a graph with one type of node and of edge. hopstore/sampler.h has every other way.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "hopstore/array.h"
#include "hopstore/graph.h"
#include "hopstore/stream.h"

namespace hopstore {

/// Which of the edges that are early enough a hop picks from.
enum class TimeStrategy : std::uint8_t {
  kUniform,
  kLast,  ///< The latest, as many as the fan-out.
};

struct SampleOptions {
  std::vector<std::int64_t> fanouts;  ///< Edges per node for each hop; negative takes them all.
  bool replace = false;               ///< Whether one edge may be drawn more than once.
  std::uint64_t seed = 0;             ///< The same seed gives the same sample.
  /// Whether each draw is in proportion to the graph's weights, among the edges that are left. Only
  /// a negative fan-out then takes an edge of weight 0.
  bool weighted = false;
  bool disjoint = false;  ///< Whether each seed grows a tree of its own, with its own nodes.
  /// [seeds] Integers. At every hop a seed's tree takes only edges whose time is at most the
  /// seed's. It implies `disjoint`, and excludes `weighted`.
  std::optional<ArrayView> seed_times = std::nullopt;
  TimeStrategy strategy = TimeStrategy::kUniform;
};

/// A sampled subgraph. Its arrays are dense, int64 and on the device of the seeds.
struct Sample {
  Array nodes;     ///< [n] Global ids: the seeds as given, then others as they first appear.
  Array edges;     ///< [2, m] Source and destination, as positions in `nodes`, by destination.
  Array edge_ids;  ///< [m] The graph's ids for `edges`.
  std::vector<std::int64_t> nodes_per_hop;  ///< [hops + 1] The seeds, then each hop's new nodes.
  std::vector<std::int64_t> edges_per_hop;  ///< [hops]
  /// [n] If disjoint, the position of each node's seed.
  std::optional<Array> batch = std::nullopt;
};

/// Samples incoming edges, hop by hop from `seeds` (1-D, any integer dtype). Each hop expands the
/// nodes that the one before found first. A repeated seed keeps each of its rows, and edges from it
/// start at the first.
///
/// Thread-safe. The result depends on the arguments alone, not on the thread count or the device.
/// A GPU samples if the graph is there, or if it is pinned and the seeds are there. That waits for
/// `stream` once at the end, and once in each hop that must count its edges first: one that takes
/// all neighbours or may find millions. Seed times on the GPU cost one more wait.
/// @throws std::out_of_range if a seed is not a node of `graph`.
/// @throws std::invalid_argument if the graph lacks the weights or times that the options need, or
/// the part of it that was read is damaged.
[[nodiscard]] Sample sample_neighbors(const Graph& graph, const ArrayView& seeds,
                                      const SampleOptions& options, const Stream& stream = {});

}  // namespace hopstore
