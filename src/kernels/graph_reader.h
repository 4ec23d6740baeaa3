#pragma once

#include <cstdint>

#include "hopstore/graph.h"
#include "kernels/damage.h"
#include "kernels/fetch.h"
#include "kernels/pick.h"
#include "kernels/rows.h"

namespace hopstore {

/// Reads a graph, whose tables are aligned, for items that cannot throw. What is damaged is
/// reported, and read as no edges or as -1.
class GraphReader {
 public:
  GraphReader(const GraphView& graph, Damage* damage)
      : indptr_(graph.indptr),
        indices_(graph.indices, graph.wide_indices, graph.num_sources, Damage::kIndices),
        edge_ids_(graph.edge_ids, graph.wide_edge_ids, graph.indices.num_rows, Damage::kEdgeIds),
        damage_(damage) {}

  /// A negative node has none.
  [[nodiscard]] HOPSTORE_KERNEL EdgeRange edges_of(std::int64_t node) const {
    EdgeRange range{0, 0};
    if (node >= 0 && !read_edge_range(indptr_, node, edge_ids_.limit, range)) {
      damage_->report({Damage::kIndptr, edge_ids_.limit, node, load<std::int64_t>(indptr_(node)),
                       load<std::int64_t>(indptr_(node + 1))});
    }
    return range;
  }

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t source(std::int64_t position) const {
    return fetch(indices_, position);
  }

  [[nodiscard]] HOPSTORE_KERNEL std::int64_t edge_id(std::int64_t position) const {
    return fetch(edge_ids_, position);
  }

 private:
  struct Column {
    RowFinder rows;
    bool present;
    bool wide;
    std::int64_t limit;
    Damage::Kind kind;

    Column(const TableView& table, bool is_wide, std::int64_t id_limit, Damage::Kind fault)
        : rows(table),
          present(table.num_segments > 0),
          wide(is_wide),
          limit(id_limit),
          kind(fault) {}
  };

  /// Without the column, an id is its position.
  [[nodiscard]] HOPSTORE_KERNEL std::int64_t fetch(const Column& column,
                                                   std::int64_t position) const {
    if (!column.present) return position;
    std::int64_t id = 0;
    const bool sound = column.wide
                           ? fetch_id<std::int64_t>(column.rows, position, column.limit, id)
                           : fetch_id<std::uint32_t>(column.rows, position, column.limit, id);
    if (!sound) damage_->report({column.kind, column.limit, position, id, 0});
    return sound ? id : -1;
  }

  RowFinder indptr_;
  Column indices_;
  Column edge_ids_;
  Damage* damage_;
};

}  // namespace hopstore
