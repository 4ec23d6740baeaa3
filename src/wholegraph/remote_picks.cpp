// A CSR's tables are cut independently, so no host need have all of a node. Each rank fetches what
// its centres' picks depend on, and makes them itself.
#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "kernels/damage.h"
#include "table/remote_access.h"
#include "wholegraph/picks.h"

namespace hopstore::wholegraph {
namespace {

using Numbers = std::vector<std::int64_t>;

// A rank holds about this many weights at a time, or those of one centre.
constexpr std::int64_t kWeightsPerStep = 1 << 21;

/// Where each node's edges begin and end, in turn, and one more entry. That is a row pointer in
/// which centre `i` is node `2 * i`.
Numbers fetch_ranges(const Csr& graph, std::span<const std::int64_t> nodes, const Stream& stream) {
  Numbers ids;
  ids.reserve(2 * nodes.size());
  for (const std::int64_t node : nodes) ids.insert(ids.end(), {node, node + 1});
  Numbers ranges(ids.size() + 1);
  graph.row_ptr.gather_into(ids, ArrayView(ranges).rows(0, std::ssize(ids)), stream);
  const std::int64_t num_edges = graph.columns.num_rows();
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const std::int64_t begin = ranges[2 * i];
    const std::int64_t end = ranges[(2 * i) + 1];
    if (begin < 0 || begin > end || end > num_edges)
      throw_bad_range(num_edges, begin, end, nodes[i]);
  }
  return ranges;
}

/// Replaces the picks of `centers`, each of which has more edges than it takes.
void draw_by_weight(std::string_view op, const Table& weights, const Numbers& ranges,
                    std::span<const std::int64_t> centers, const NeighborOptions& options,
                    const Picks& picks, const Stream& stream) {
  Numbers starts{0};
  Numbers edges;
  for (const std::int64_t center : centers) {
    edges.resize(edges.size() + (ranges[(2 * center) + 1] - ranges[2 * center]));
    std::iota(edges.begin() + starts.back(), edges.end(), ranges[2 * center]);
    starts.push_back(std::ssize(edges));
  }
  const Array values = weights.gather(edges, std::nullopt, stream);
  if (centers.empty()) return;

  const Table near = Table::borrow(values);
  Numbers nodes(centers.size());
  std::iota(nodes.begin(), nodes.end(), 0);
  const Picks drawn =
      pick_on_cpu(op, Table::borrow(starts), std::ssize(edges), picker_of(op, near, options),
                  {.nodes = nodes, .keys = centers.data()});
  const auto offsets = picks.offsets.values<const std::int64_t>();
  const auto out = picks.edges.values<std::int64_t>();
  auto next = drawn.edges.values<const std::int64_t>().begin();
  for (const std::int64_t center : centers) {
    if (*next < 0) {
      const Array weight = near.gather(std::array{-1 - *next}, DType::kFloat64);
      throw_bad_weight(op, weight.values<double>()[0], edges[-1 - *next]);
    }
    for (std::int64_t at = offsets[center]; at < offsets[center + 1]; ++at)
      out[at] = edges[*next++];
  }
}

}  // namespace

Picks pick_across_hosts(std::string_view op, const Communicator& comm, const Csr& graph,
                        std::span<const std::int64_t> nodes, const NeighborOptions& options,
                        const Stream& stream) {
  const Numbers ranges = fetch_ranges(graph, nodes, stream);
  Numbers places(nodes.size());
  for (std::int64_t i = 0; i < std::ssize(places); ++i) places[i] = 2 * i;
  const WholeGraphPicker uniform = picker_of(op, std::nullopt, options);
  Picks picks = pick_on_cpu(op, Table::borrow(ranges), graph.columns.num_rows(), uniform, {places});
  if (!graph.weights) return picks;

  Numbers drawing;
  Numbers steps;  // Where each starts among those.
  std::int64_t room = 0;
  for (std::int64_t center = 0; center < std::ssize(nodes); ++center) {
    const std::int64_t degree = ranges[(2 * center) + 1] - ranges[2 * center];
    if (uniform.takes_all({0, degree})) continue;
    if (degree > room) {
      steps.push_back(std::ssize(drawing));
      room = kWeightsPerStep;
    }
    room -= degree;
    drawing.push_back(center);
  }
  steps.push_back(std::ssize(drawing));
  in_equal_steps(op, comm, std::ssize(steps) - 1, 1, [&](std::int64_t begin, std::int64_t end) {
    const std::span centers(drawing.begin() + steps[begin], drawing.begin() + steps[end]);
    draw_by_weight(op, *graph.weights, ranges, centers, options, picks, stream);
  });
  return picks;
}

}  // namespace hopstore::wholegraph
