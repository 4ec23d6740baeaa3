// Gives a graph its weights, and each node the alias table that `WeightedPicker` draws from.
#include <algorithm>
#include <atomic>
#include <limits>
#include <stdexcept>
#include <vector>

#include "core/message.h"
#include "graph/host_graph.h"
#include "graph/internal.h"
#include "graph/spread.h"
#include "graph/values.h"
#include "kernels/weighted_pick.h"
#include "table/internal.h"

namespace hopstore {
namespace {

constexpr std::int64_t kMaxWeightedDegree = std::numeric_limits<std::uint32_t>::max();

/// Vose's method ("A linear algorithm for generating random numbers with a given distribution",
/// 1991): each edge with less than an even share fills up its entry from one with more.
class AliasBuilder {
 public:
  /// Returns how many weights are above 0.
  template <typename Real>
  std::uint32_t build(std::span<const Real> weights, std::uint64_t* entries) {
    const auto size = static_cast<std::uint32_t>(weights.size());
    const auto heaviest =
        static_cast<std::uint32_t>(std::ranges::max_element(weights) - weights.begin());
    const double most = weights[heaviest];
    if (most == 0) return 0;
    shares_.resize(size);
    order_.resize(size);
    double total = 0;
    std::uint32_t positives = 0;
    for (std::uint32_t i = 0; i < size; ++i) {
      total += shares_[i] = weights[i] / most;  // The weights' own sum may overflow.
      positives += weights[i] > 0 ? 1 : 0;
    }
    // Light edges go to the front of `order_`, and heavy ones to its back.
    const double scale = size / total;
    std::uint32_t light = 0;
    for (std::uint32_t i = 0, heavy = size; i < size; ++i) {
      const bool is_light = (shares_[i] *= scale) < 1;
      order_[light] = order_[heavy - 1] = i;
      light += is_light ? 1 : 0;
      heavy -= is_light ? 0 : 1;
    }
    // A heavy edge that has given so much that it is light then stands last among the light ones.
    std::uint32_t next = 0;
    for (std::uint32_t giver = light; next < giver && giver < size; ++next) {
      const std::uint32_t edge = order_[next];
      const std::uint32_t other = order_[giver];
      entries[edge] = alias_entry(static_cast<std::uint32_t>(shares_[edge] * 0x1p32), other);
      shares_[other] = (shares_[other] + shares_[edge]) - 1;
      giver += shares_[other] < 1 ? 1 : 0;
    }
    // These have an even share, but for rounding.
    for (; next < size; ++next) {
      const std::uint32_t edge = order_[next];
      entries[edge] = alias_entry(0, weights[edge] > 0 ? edge : heaviest);
    }
    return positives;
  }

 private:
  std::vector<double> shares_;
  std::vector<std::uint32_t> order_;
};

/// Returns whether any weight is 0.
template <typename Real>
bool fill_weight_tables(std::string_view op, const HostGraph& graph, const Array& by_id,
                        const Table& weights, const Table& aliases, const Table& positives) {
  const Real* given = by_id.values<const Real>().data();
  const auto placed = weights.whole().values<Real>();
  std::uint64_t* entries = aliases.whole().values<std::uint64_t>().data();
  std::uint32_t* counts = positives.whole().values<std::uint32_t>().data();
  std::atomic<bool> has_zero{false};
  graph.for_each_run([&](std::int64_t begin, std::int64_t end) {
    graph.for_each_edge_id(graph.edges_of(begin, end),
                           [&](std::int64_t at, std::int64_t id) { placed[at] = given[id]; });
    AliasBuilder builder;
    for (std::int64_t node = begin; node < end; ++node) {
      const auto [first, degree] = graph.edges_of(node);
      if (degree == 0) continue;
      if (degree > kMaxWeightedDegree) {
        throw std::invalid_argument(
            message(op, "Expected fewer than 2^32 weighted edges into a node, got ", degree,
                    " for node ", node, "."));
      }
      counts[node] = builder.build<Real>(placed.subspan(first, degree), entries + first);
      if (counts[node] < degree) has_zero.store(true, std::memory_order_relaxed);
    }
  });
  return has_zero;
}

}  // namespace

Graph with_weights(std::string_view op, std::string_view name, const Graph& graph,
                   const ArrayView& weights, const Stream& stream) {
  const ValuesOf what{op, name, "edge", graph.num_edges()};
  if (spans_hosts(graph))
    return weighted_across_hosts(op, name, graph, as_table(graph, what, weights), stream);
  const Array by_id = checked_weights(what, weights, stream);
  const Graph edges = edges_on_host(graph, stream);
  const Table placed = shared_table(op, by_id.shape, by_id.dtype);
  const Table aliases = shared_table(op, by_id.shape, DType::kUInt64);
  const Table positives = shared_table(op, {graph.num_nodes()}, DType::kUInt32);
  const auto fill =
      by_id.dtype == DType::kFloat32 ? fill_weight_tables<float> : fill_weight_tables<double>;
  const bool has_zero = fill(op, HostGraph(edges), by_id, placed, aliases, positives);

  GraphTables tables = graph.tables();
  tables.weights = placed.to(graph.placement(), stream);
  tables.aliases = aliases.to(graph.placement(), stream);
  tables.positives =
      has_zero ? std::optional(positives.to(graph.placement(), stream)) : std::nullopt;
  return Graph::from_tables(std::move(tables));
}

Graph Graph::with_weights(const ArrayView& weights, const Stream& stream) const {
  return hopstore::with_weights("Graph.with_weights", "weight", *this, weights, stream);
}

}  // namespace hopstore
