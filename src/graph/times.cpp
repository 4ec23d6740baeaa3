// Gives a graph its times, and sorts each node's edges by them.
#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <utility>
#include <vector>

#include "core/message.h"
#include "graph/build.h"
#include "graph/host_graph.h"
#include "graph/internal.h"
#include "graph/spread.h"
#include "graph/values.h"
#include "table/internal.h"

namespace hopstore {
namespace {

/// Writes each edge's time at its position, and returns whether those of every node are in order.
bool place_times(const HostGraph& graph, const std::int64_t* given, bool of_sources,
                 std::int64_t* times) {
  std::atomic<bool> sorted{true};
  graph.for_each_run([&](std::int64_t begin, std::int64_t end) {
    const auto place = [=](std::int64_t at, std::int64_t id) { times[at] = given[id]; };
    const EdgeRange all = graph.edges_of(begin, end);
    of_sources ? graph.for_each_source(all, place) : graph.for_each_edge_id(all, place);
    for (std::int64_t node = begin; node < end && sorted; ++node) {
      const auto [first, degree] = graph.edges_of(node);
      if (!std::is_sorted(times + first, times + first + degree)) sorted = false;
    }
  });
  return sorted;
}

/// Writes to a new column of ids, which is flat.
class IdWriter {
 public:
  explicit IdWriter(const Table& column)
      : data_(column.whole().data), is_wide_(column.dtype() == DType::kInt64) {}

  void set(std::int64_t at, std::int64_t id) const {
    visit_id_type(is_wide_,
                  [&]<typename Id>(Id) { reinterpret_cast<Id*>(data_)[at] = static_cast<Id>(id); });
  }

 private:
  std::byte* data_;
  bool is_wide_;
};

/// Sorts `times` within each node, and writes the edges' sources and ids in the new order.
void sort_by_time(const HostGraph& graph, std::int64_t* times, IdWriter indices,
                  IdWriter edge_ids) {
  graph.for_each_run([&](std::int64_t begin, std::int64_t end) {
    const EdgeRange all = graph.edges_of(begin, end);
    std::vector<std::pair<std::int64_t, std::int64_t>> order(all.degree);
    for (std::int64_t i = 0; i < all.degree; ++i) order[i] = {times[all.position(i)], i};
    for (std::int64_t node = begin; node < end; ++node) {
      const EdgeRange own = graph.edges_of(node);
      const auto first = order.begin() + (own.begin - all.begin);
      std::sort(first, first + own.degree);
    }
    std::vector<std::int64_t> moves_to(all.degree);
    for (std::int64_t i = 0; i < all.degree; ++i) {
      times[all.position(i)] = order[i].first;
      moves_to[order[i].second] = all.position(i);
    }
    const auto into = [&](IdWriter column) {
      return [&, column](std::int64_t at, std::int64_t id) {
        column.set(moves_to[at - all.begin], id);
      };
    };
    graph.for_each_source(all, into(indices));
    graph.for_each_edge_id(all, into(edge_ids));
  });
}

}  // namespace

void require_no_weights(std::string_view op, const Graph& graph) {
  if (!graph.tables().weights) return;
  throw std::invalid_argument(
      message(op, "Expected a graph without weights, got one with them. Add the times first."));
}

Graph with_times(std::string_view op, std::string_view name, const Graph& graph,
                 const ArrayView& times, bool of_sources, const Stream& stream) {
  const ValuesOf what = of_sources ? ValuesOf{op, name, "node", graph.num_sources()}
                                   : ValuesOf{op, name, "edge", graph.num_edges()};
  if (spans_hosts(graph))
    return timed_across_hosts(op, name, graph, as_table(graph, what, times), of_sources, stream);
  require_no_weights(op, graph);
  const Graph edges = edges_on_host(graph, stream);
  const HostGraph host(edges);
  const Table placed = shared_table(op, {graph.num_edges()}, DType::kInt64);
  std::int64_t* values = placed.whole().values<std::int64_t>().data();
  const bool sorted =
      place_times(host, checked_times(what, times, stream).values<const std::int64_t>().data(),
                  of_sources, values);

  GraphTables tables = graph.tables();
  if (!sorted) {
    const Table indices = shared_table(op, placed.shape(), graph.indices().dtype());
    const Table edge_ids = shared_table(op, placed.shape(), id_dtype(graph.num_edges()));
    sort_by_time(host, values, IdWriter(indices), IdWriter(edge_ids));
    tables.indices = indices.to(graph.placement(), stream);
    tables.edge_ids = edge_ids.to(graph.placement(), stream);
  }
  tables.times = placed.to(graph.placement(), stream);
  return Graph::from_tables(std::move(tables));
}

Graph Graph::with_times(const ArrayView& times, const Stream& stream) const {
  return hopstore::with_times("Graph.with_times", "time", *this, times, false, stream);
}

Graph Graph::with_source_times(const ArrayView& times, const Stream& stream) const {
  return hopstore::with_times("Graph.with_source_times", "time", *this, times, true, stream);
}

}  // namespace hopstore
