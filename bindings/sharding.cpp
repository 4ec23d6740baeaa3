// Sharded tables and graphs.
#include "hopstore/sharding.h"

#include "bindings.h"
#include "table/sharding.h"

namespace hopstore::bindings {
namespace {

using MaybePartition = std::optional<Partition>;

}  // namespace

void bind_sharding(nb::module_& module) {
  module.def("even_partition", &even_partition, "rows"_a, "ranks"_a);
  module.def("note_own_writes", &note_own_writes, "op"_a, "table"_a, "stream"_a, WithoutGil());

  // These three are for use inside `Communicator.together`.
  module.def(
      "zeros_on_ranks",
      [](std::string_view op, const Communicator& comm, const Shape& shape, std::string_view dtype,
         Placement where, const MaybePartition& partition, const Stream& stream) {
        return zeros_on_ranks(op, comm, shape, parse_dtype(op, dtype), {where, partition}, stream);
      },
      "op"_a, "comm"_a, "shape"_a, "dtype"_a, "where"_a, "partition"_a.none(), "stream"_a,
      WithoutGil());
  module.def(
      "join_on_ranks",
      [](std::string_view op, const Communicator& comm, const Array& rows, Placement where,
         const Stream& stream) { return join_on_ranks(op, comm, rows, where, stream); },
      "op"_a, "comm"_a, "rows"_a, "where"_a, "stream"_a, WithoutGil());
  module.def(
      "copy_to_ranks",
      [](std::string_view op, const Communicator& comm, const Table& table, Placement where,
         const MaybePartition& partition, const Stream& stream) {
        return copy_to_ranks(op, comm, table, {where, partition}, stream);
      },
      "op"_a, "comm"_a, "table"_a, "where"_a, "partition"_a.none(), "stream"_a, WithoutGil());

  module.def(
      "shard_graph",
      [](const Communicator& comm, const Graph& graph, Placement where,
         const MaybePartition& partition,
         const Stream& stream) { return shard(comm, graph, {where, partition}, stream); },
      "comm"_a, "graph"_a, "where"_a, "partition"_a.none(), "stream"_a, WithoutGil());
  module.def(
      "join_edges",
      [](const Communicator& comm, const OwnedEdges& edges, Placement where,
         const MaybePartition& partition, const Stream& stream) {
        return join_edges(comm, edges.view(), {where, partition}, stream);
      },
      "comm"_a, "edges"_a, "where"_a, "partition"_a.none(), "stream"_a, WithoutGil());
}

}  // namespace hopstore::bindings
