#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "hopstore/array.h"
#include "hopstore/table.h"
#include "hopstore/table_view.h"

namespace hopstore {

/// A graph's weights as kernels see them. Each array is dense.
struct WeightsView {
  const void* values = nullptr;
  bool is_wide = false;  ///< double rather than float.
  const std::uint64_t* aliases = nullptr;
  const std::uint32_t* positives = nullptr;
};

/// A graph as kernels see it. It borrows from its `Graph`.
struct GraphView {
  TableView indptr;
  TableView indices;
  TableView edge_ids;         ///< Has no segments when an edge's id is its position.
  bool wide_indices = false;  ///< int64 rather than uint32.
  bool wide_edge_ids = false;
  std::int64_t num_sources = 0;  ///< Every entry of `indices` should be below this.
  const std::int64_t* times = nullptr;
  WeightsView weights = {};
};

/// The edges `src[i] -> dst[i]`. All arrays are 1-D, of one length, and of any stride.
struct EdgeList {
  ArrayView src;  ///< Of any integer dtype, like `dst`.
  ArrayView dst;
  std::optional<std::int64_t> num_nodes = std::nullopt;  ///< By default the largest id plus one.
  /// For edges from one type of node to another: how many sources there are. `num_nodes` then
  /// counts the destinations alone.
  std::optional<std::int64_t> num_sources = std::nullopt;
  std::optional<ArrayView> weights = std::nullopt;  ///< See `Graph::with_weights`.
  std::optional<ArrayView> times = std::nullopt;    ///< See `Graph::with_times`.
};

/// All that a graph consists of. Tables of edges are in the order of `indices`, and the last four
/// are flat and dense.
struct GraphTables {
  Table indptr;   ///< [nodes + 1] int64.
  Table indices;  ///< [edges] Sources: uint32 if every id fits, else int64.
  /// [edges] Ids: uint32 if they fit, else int64. Absent when each edge's id is its position.
  std::optional<Table> edge_ids = std::nullopt;
  std::optional<std::int64_t> num_sources = std::nullopt;  ///< By default as many as nodes.
  std::optional<Table> times = std::nullopt;    ///< [edges] int64, never falling within a node.
  std::optional<Table> weights = std::nullopt;  ///< [edges] float32 or float64.
  std::optional<Table> aliases = std::nullopt;  ///< [edges] uint64, derived from the weights.
  /// [nodes] uint32: how many of a node's weights are above 0. Absent if all are.
  std::optional<Table> positives = std::nullopt;
};

/// The incoming edges of each node, in compressed sparse columns. A `Graph` is a handle to
/// immutable tables: copies share them, and all calls are thread-safe.
class Graph {
 public:
  /// Builds in parallel from the edges `src[i] -> dst[i]` (1-D, any integer dtype and stride).
  /// Edge `i` gets the id `i`, and each node's edges keep their order. `num_nodes` defaults to the
  /// largest id plus one. The graph is built and kept on the device of the edges.
  /// @throws std::out_of_range if an id is negative or not below `num_nodes`.
  [[nodiscard]] static Graph from_edges(const ArrayView& src, const ArrayView& dst,
                                        std::optional<std::int64_t> num_nodes = std::nullopt,
                                        const Stream& stream = {});

  /// The same, for edges between two types of node or with weights or times.
  [[nodiscard]] static Graph from_edges(const EdgeList& edges, const Stream& stream = {});

  /// Checks and copies: the sources of node `v` are `indices[indptr[v]:indptr[v + 1]]`, and an
  /// edge's id is its position in `indices`. The graph is on the device of `indices`.
  [[nodiscard]] static Graph from_csc(const ArrayView& indptr, const ArrayView& indices,
                                      const Stream& stream = {});

  /// Uses tables like a graph's own, in constant time. Only their shapes, dtypes and the ends of
  /// `indptr` are checked; sampling checks each offset and id that it reads. They must have one
  /// placement.
  [[nodiscard]] static Graph from_tables(GraphTables tables);
  [[nodiscard]] static Graph from_tables(Table indptr, Table indices,
                                         std::optional<Table> edge_ids = std::nullopt);

  /// This graph with a weight for each edge id, on any device. It shares the other tables, and adds
  /// 12 bytes an edge for floats of up to 32 bits, and 16 for any other dtype.
  /// @throws std::invalid_argument if a weight is negative or not finite.
  [[nodiscard]] Graph with_weights(const ArrayView& weights, const Stream& stream = {}) const;

  /// This graph with an integer time for each edge id, by which each node's edges are then sorted,
  /// stably. It must have no weights yet, and shares its tables if they are in that order.
  [[nodiscard]] Graph with_times(const ArrayView& times, const Stream& stream = {}) const;

  /// The same with a time for each source, which its edges take.
  [[nodiscard]] Graph with_source_times(const ArrayView& times, const Stream& stream = {}) const;

  /// The destinations.
  [[nodiscard]] std::int64_t num_nodes() const { return tables_.indptr.num_rows() - 1; }
  [[nodiscard]] std::int64_t num_sources() const {
    return tables_.num_sources.value_or(num_nodes());
  }
  [[nodiscard]] std::int64_t num_edges() const { return tables_.indices.num_rows(); }

  [[nodiscard]] const GraphTables& tables() const { return tables_; }
  [[nodiscard]] const Table& indptr() const { return tables_.indptr; }
  [[nodiscard]] const Table& indices() const { return tables_.indices; }

  /// After `from_edges`, absent exactly when the edges came sorted by destination and time.
  [[nodiscard]] const std::optional<Table>& edge_ids() const { return tables_.edge_ids; }

  [[nodiscard]] Placement placement() const { return indptr().placement(); }

  /// This graph if it is at `where`, and else a copy there.
  [[nodiscard]] Graph to(Placement where, const Stream& stream = {}) const;

  /// For the CPU's kernels. The graph must be in host memory.
  [[nodiscard]] GraphView view() const;

  /// Reads every value, to check that `indptr` never decreases, `indices` are nodes, `edge_ids` is
  /// a permutation and `times` are in order. The exception names the array that breaks its rule.
  /// Across hosts it reads this rank's `indptr` and `indices`.
  void validate() const;

 private:
  explicit Graph(GraphTables tables) : tables_(std::move(tables)) {}

  GraphTables tables_;
};

}  // namespace hopstore
