#pragma once

#include <cstdint>
#include <functional>

#include "hopstore/graph.h"
#include "kernels/damage.h"
#include "kernels/fetch.h"
#include "kernels/pick.h"
#include "kernels/rows.h"

namespace hopstore {

/// Reads a graph in host memory for passes over whole lists, and throws where it is damaged.
class HostGraph {
 public:
  /// It borrows from `graph`.
  explicit HostGraph(const Graph& graph) : view_(graph.view()) {}

  [[nodiscard]] std::int64_t num_nodes() const { return view_.indptr.num_rows - 1; }
  [[nodiscard]] std::int64_t num_edges() const { return view_.indices.num_rows; }

  [[nodiscard]] EdgeRange edges_of(std::int64_t node) const {
    const SegmentedRows indptr{view_.indptr};
    EdgeRange range{0, 0};
    if (read_edge_range(indptr, node, num_edges(), range)) return range;
    throw_bad_range(num_edges(), load<std::int64_t>(indptr(node)),
                    load<std::int64_t>(indptr(node + 1)), node);
  }

  /// Calls `visit(position, source)` for each of the edges.
  template <typename Visit>
  void for_each_source(EdgeRange edges, const Visit& visit) const {
    walk(view_.indices, view_.wide_indices, view_.num_sources, "indices", edges, visit);
  }

  /// Calls `visit(position, id)` for each of the edges.
  template <typename Visit>
  void for_each_edge_id(EdgeRange edges, const Visit& visit) const {
    if (view_.edge_ids.num_segments > 0) {
      return walk(view_.edge_ids, view_.wide_edge_ids, num_edges(), "edge_ids", edges, visit);
    }
    for (std::int64_t i = 0; i < edges.degree; ++i) visit(edges.position(i), edges.position(i));
  }

  /// Calls `visit(begin, end)` in parallel for runs of nodes with about equally many edges, once
  /// `indptr` is known never to decrease.
  void for_each_run(const std::function<void(std::int64_t, std::int64_t)>& visit) const;

  /// The edges of the nodes [begin, end), of which there must be one.
  [[nodiscard]] EdgeRange edges_of(std::int64_t begin, std::int64_t end) const {
    const std::int64_t first = edges_of(begin).begin;
    const EdgeRange last = edges_of(end - 1);
    return {first, last.begin + last.degree - first};
  }

 private:
  template <typename Visit>
  static void walk(const TableView& column, bool wide, std::int64_t limit, const char* name,
                   EdgeRange edges, const Visit& visit) {
    visit_rows(column, [&](auto rows) {
      visit_id_type(wide, [&]<typename Id>(Id) {
        for (std::int64_t at = edges.begin; at < edges.begin + edges.degree; ++at) {
          std::int64_t id = 0;
          if (!fetch_id<Id>(rows, at, limit, id)) throw_bad_id(name, limit, id, at);
          visit(at, id);
        }
      });
    });
  }

  GraphView view_;
};

}  // namespace hopstore
