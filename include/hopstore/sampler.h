// Every way of sampling: typed graphs, weights, time, subgraphs and links. Types of node and of
// edge are numbered from 0, and each has ids of its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "hopstore/array.h"
#include "hopstore/graph.h"
#include "hopstore/sample.h"
#include "hopstore/stream.h"

namespace hopstore {

struct EdgeType {
  Graph graph;
  std::vector<std::int64_t> fanouts;  ///< Edges per node for each hop; negative takes them all.
  std::size_t src_type = 0;
  std::size_t dst_type = 0;
};

/// A step in making a sample bidirectional. `edge_type` gains the reverses of the edges of
/// `reverse`, and is sorted by destination and source, with each pair once. A sampled edge keeps
/// its id. An added one takes the id of its reverse if that is of the same type, and else -1.
struct Mirror {
  std::size_t edge_type = 0;
  std::size_t reverse = 0;
  bool mutual = false;  ///< Whether `reverse` then becomes the reverses of those, with the ids -1.
};

enum class Negatives : std::uint8_t {
  kNone,
  kBinary,   ///< Both ends are drawn.
  kTriplet,  ///< Only the destination is drawn.
};

/// One end of the links to predict. Its arrays have a value for each node of the type.
struct LinkEnd {
  std::size_t node_type = 0;
  /// Negatives follow them, and are else uniform. One above 0 counts as at least 2^-1022 of the
  /// largest.
  std::optional<ArrayView> weights = std::nullopt;
  std::optional<ArrayView> times = std::nullopt;  ///< A negative is no later than its link.
};

/// A batch of P links draws ceil(P * amount) negatives, of which number `j` belongs to link `j % P`
/// and takes its time. Its seeds are the sources and then the destinations, each with its negatives
/// last. Unless it is disjoint, those of each node type are sorted, and each is taken once.
struct LinkOptions {
  LinkEnd src = {};
  LinkEnd dst = {};
  Negatives negatives = Negatives::kNone;
  double amount = 1;  ///< Whole for triplets.
  /// No negative is an edge of one of these, at any time. Those on a GPU are copied to the host.
  std::vector<Graph> avoided = {};
  /// Edge types that a batch samples as if they had no edge from a link's source to its
  /// destination. Those on a GPU are copied to the host, where such edges are looked up.
  std::vector<std::size_t> hidden = {};
  std::vector<std::size_t> hidden_reversed = {};  ///< The same from destination to source.
};

struct SamplerOptions {
  std::size_t num_hops = 0;
  bool replace = false;
  bool weighted = false;  ///< Edge types without weights are sampled uniformly.
  bool disjoint = false;  ///< Seeds with times need it.
  TimeStrategy strategy = TimeStrategy::kUniform;  ///< Edge types without times have no limit.
  /// Whether every edge between the sampled nodes replaces the sampled edges. Not with `disjoint`.
  bool induced = false;
  std::vector<Mirror> mirrors = {};  ///< Applied in order, at the end.
  std::size_t seed_type = 0;         ///< Unless there are `links`.
  std::optional<LinkOptions> links = std::nullopt;
};

/// What a batch grows from: nodes, or links from `nodes[i]` to `destinations[i]`. All are 1-D
/// integer arrays of one length.
struct Seeds {
  ArrayView nodes;
  std::optional<ArrayView> destinations = std::nullopt;
  std::optional<ArrayView> times = std::nullopt;
};

struct SampledNodes {
  Array ids;                          ///< [n] The seeds, then others as they first appear.
  std::vector<std::int64_t> per_hop;  ///< [hops + 1]
  /// [n] If disjoint, the position of each node's seed or link.
  std::optional<Array> batch = std::nullopt;
};

struct SampledEdges {
  Array ends;  ///< [2, m] Positions among the nodes of the source and of the destination type.
  Array ids;   ///< [m]
  std::vector<std::int64_t> per_hop;  ///< [hops] As sampled, before `induced` and `mirrors`.
};

/// Its arrays are dense and int64.
struct TypedSample {
  std::vector<SampledNodes> nodes;
  std::vector<SampledEdges> edges;
  /// On the host: the positions among their type's nodes of the links' ends, negatives last.
  std::optional<Array> link_src = std::nullopt;
  std::optional<Array> link_dst = std::nullopt;
};

struct SamplerState;

/// A typed graph and a way to sample it. It is a handle that never changes, and is thread-safe.
///
/// Each hop takes the edge types in order. One expands the nodes of its destination type that the
/// hop before found first, and the sources that it finds wait for the next hop.
class Sampler {
 public:
  /// `num_nodes` has a count for each node type. The arrays in `options` are copied.
  /// @throws std::invalid_argument if the types, their graphs and the options do not agree.
  Sampler(std::vector<std::int64_t> num_nodes, std::vector<EdgeType> edge_types,
          const SamplerOptions& options, const Stream& stream = {});

  /// For one type of node and of edge, sampled uniformly.
  Sampler(const Graph& graph, const std::vector<std::int64_t>& fanouts, bool replace = false);

  [[nodiscard]] const std::vector<std::int64_t>& num_nodes() const;
  [[nodiscard]] const std::vector<EdgeType>& edge_types() const;

  /// The GPU that holds any of the graphs; else pinned if all are; else the host.
  [[nodiscard]] Placement placement() const;

  /// As `sample_neighbors`, with the result on the device of `seeds.nodes`. A GPU also waits for
  /// the size of each induced or mirrored type.
  /// @throws std::invalid_argument if a negative is wanted and none can be drawn.
  [[nodiscard]] TypedSample sample(const Seeds& seeds, std::uint64_t seed,
                                   const Stream& stream = {}) const;

 private:
  friend struct SamplerInternals;

  explicit Sampler(std::shared_ptr<const SamplerState> state) : state_(std::move(state)) {}

  std::shared_ptr<const SamplerState> state_;
};

}  // namespace hopstore
