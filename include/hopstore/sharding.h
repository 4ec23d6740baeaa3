// Tables and graphs that the ranks of a communicator hold together.
//
// Each rank owns a run of rows, which lie in its GPU's memory or near its cores. Every rank maps
// all of them as one flat table, so reads and writes are not collective, and a barrier orders them.
// The rows outlive the communicator and the ranks that drop them or die. If the ranks are on
// several hosts, hopstore/hosts.h applies instead.
//
// All functions that take a communicator are collective. What is wrong on one rank is thrown on
// all.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "hopstore/comm.h"
#include "hopstore/graph.h"
#include "hopstore/table.h"

namespace hopstore {

/// How many rows each rank owns, which may be none.
using Partition = std::vector<std::int64_t>;

/// Each rank in turn takes ceil(rows / ranks), or what is left.
[[nodiscard]] Partition even_partition(std::int64_t rows, int ranks);

struct ShardOptions {
  /// Of one kind on all ranks. Each names its own GPU, which needs peer access to the others'.
  Placement where = {};
  /// The same on all ranks, and even by default. A graph's is of its nodes.
  std::optional<Partition> partition = std::nullopt;
};

/// Zeros of a shape and dtype that all ranks agree on.
[[nodiscard]] Table sharded_zeros(const Communicator& comm, const Shape& shape, DType dtype,
                                  const ShardOptions& options = {}, const Stream& stream = {});

/// Each rank's `rows`, in rank order, and owned by it. The ranks that have any must agree on the
/// dtype and the shape of a row.
[[nodiscard]] Table join_shards(const Communicator& comm, const ArrayView& rows,
                                Placement where = {}, const Stream& stream = {});

/// A copy of a table that is the same on every rank. Each reads only the rows that it will own.
[[nodiscard]] Table shard(const Communicator& comm, const Table& table,
                          const ShardOptions& options = {}, const Stream& stream = {});

/// The same for a graph. A node's incoming edges go with it.
[[nodiscard]] Graph shard(const Communicator& comm, const Graph& graph,
                          const ShardOptions& options = {}, const Stream& stream = {});

/// `Graph::from_edges` of all ranks' edges, in rank order. On one host rank 0 sorts them, and
/// across hosts each rank those of its own nodes.
[[nodiscard]] Graph join_edges(const Communicator& comm, const ArrayView& src, const ArrayView& dst,
                               std::optional<std::int64_t> num_nodes = std::nullopt,
                               const ShardOptions& options = {}, const Stream& stream = {});
[[nodiscard]] Graph join_edges(const Communicator& comm, const EdgeList& edges,
                               const ShardOptions& options = {}, const Stream& stream = {});

/// For all ranks to call once they have written through `local()`. It changes the `version()`, and
/// across hosts it is collective and updates the copies in a cache.
void note_own_writes(std::string_view op, const Table& table, const Stream& stream = {});

}  // namespace hopstore
