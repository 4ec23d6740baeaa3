"""Graphs, and neighbour sampling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hopstore import _arrays, _checks, _core, _gpu
from hopstore._arrays import ArrayLike
from hopstore.comm import Communicator, allocating, checked_partition, require_comm
from hopstore.table import Table


@dataclass(frozen=True, eq=False)
class Sample:
    """A sampled subgraph. Its arrays are int64, and of the seeds' kind and device."""

    nodes: ArrayLike
    """Global ids: the seeds as given, then other nodes in order of first appearance."""
    edge_index: ArrayLike
    """[2, edges] Sources and destinations as positions in `nodes`, ordered by destination."""
    edge_ids: ArrayLike
    """Each edge's position in the arrays that the graph was built from."""
    nodes_per_hop: list[int]
    """The number of seeds, then of each hop's new nodes."""
    edges_per_hop: list[int]

    @property
    def src(self) -> ArrayLike:
        return self.edge_index[0, :]

    @property
    def dst(self) -> ArrayLike:
        return self.edge_index[1, :]


def wrap_sample(sample: _core.Sample, convert: _arrays.Converter) -> Sample:
    return Sample(
        nodes=convert(sample.nodes),
        edge_index=convert(sample.edges),
        edge_ids=convert(sample.edge_ids),
        nodes_per_hop=sample.nodes_per_hop,
        edges_per_hop=sample.edges_per_hop,
    )


class Graph:
    """The incoming edges of each node, in compressed sparse columns, held once for all processes.

    A graph never changes. Calls release the GIL and may come from several threads, and it pickles
    as a handle, like a table.
    """

    def __init__(self, core: _core.Graph) -> None:
        if not isinstance(core, _core.Graph):
            raise TypeError("[Graph] Make a graph with Graph.from_edges or Graph.from_csc.")
        self.core = core
        self._gpu = core.placement.gpu

    @classmethod
    def from_edges(
        cls,
        src: ArrayLike,
        dst: ArrayLike,
        num_nodes: int | None = None,
        weight: ArrayLike = None,
        time: ArrayLike = None,
        device: Any = None,
        comm: Communicator | None = None,
        partition: Sequence[int] | None = None,
    ) -> Graph:
        """Build from the edges `src[i] -> dst[i]`, keeping repeats, self loops and their order.

        `num_nodes` defaults to the largest id plus one. The graph is built where the edges are, and
        kept there or on `device`. With `comm` it is collective: each rank passes its own edges,
        which are numbered in rank order, and owns `partition[rank]` nodes.
        """
        op = "Graph.from_edges"

        def make() -> Graph:
            _checks.refuse_unsupported(op, weight=(weight, None), time=(time, None))
            count = None if num_nodes is None else _checks.integer(op, "num_nodes", num_nodes)
            counts = checked_partition(op, comm, partition)
            where = None if device is None else _gpu.placement(op, device)
            stream = _gpu.stream_for(-1, src, dst)
            ends = _arrays.to_core(op, "src", src, stream), _arrays.to_core(op, "dst", dst, stream)
            if comm is None:
                return cls(_core.Graph.from_edges(*ends, count, stream))._moved(where)
            where = where or _core.Placement(ends[0].gpu)
            return cls(_core.join_edges(comm.core, *ends, count, where, counts, stream))

        return allocating(op, comm, make)

    @classmethod
    @_gpu.retry_when_full
    def from_csc(
        cls,
        indptr: ArrayLike,
        indices: ArrayLike,
        weight: ArrayLike = None,
        time: ArrayLike = None,
        device: Any = None,
    ) -> Graph:
        """Check and copy: the sources of node `v` are `indices[indptr[v]:indptr[v + 1]]`."""
        op = "Graph.from_csc"
        _checks.refuse_unsupported(op, weight=(weight, None), time=(time, None))
        where = None if device is None else _gpu.placement(op, device)
        stream = _gpu.stream_for(-1, indptr, indices)
        offsets = _arrays.to_core(op, "indptr", indptr, stream)
        sources = _arrays.to_core(op, "indices", indices, stream)
        return cls(_core.Graph.from_csc(offsets, sources, stream))._moved(where)

    @classmethod
    def from_tables(cls, indptr: Table, indices: Table, edge_ids: Table | None = None) -> Graph:
        """Use tables like a graph's own, without a copy or a pass over them.

        Sampling checks each value that it reads, and `validate` checks them all.
        """
        for table in (indptr, indices, indptr if edge_ids is None else edge_ids):
            if not isinstance(table, Table) or table.core.region.is_borrowed:
                raise TypeError(
                    f"[Graph.from_tables] Expected tables that borrow nothing, got {table!r}."
                )
        ids = None if edge_ids is None else edge_ids.core
        return cls(_core.Graph.from_tables(indptr.core, indices.core, ids))

    @property
    def num_nodes(self) -> int:
        return self.core.num_nodes

    @property
    def num_edges(self) -> int:
        return self.core.num_edges

    @property
    def indptr(self) -> Table:
        """[num_nodes + 1] int64: where each node's edges start."""
        return Table(self.core.indptr, frozen=True)

    @property
    def indices(self) -> Table:
        """[num_edges] Each edge's source: uint32 if every node id fits, else int64."""
        return Table(self.core.indices, frozen=True)

    @property
    def edge_ids(self) -> Table | None:
        """[num_edges] Each edge's id, uint32 or int64; None if that is always its position."""
        ids = self.core.edge_ids
        return None if ids is None else Table(ids, frozen=True)

    @property
    def device(self) -> str:
        """Where the graph is: "cpu", "pinned" or such as "cuda:0"."""
        return self.core.placement.name

    @property
    def partition(self) -> tuple[int, ...]:
        """How many nodes each rank owns. A graph that is not sharded has one rank."""
        *others, last = self.indptr.partition
        return *others, last - 1

    def shard(
        self, comm: Communicator, partition: Sequence[int] | None = None, device: Any = None
    ) -> Graph:
        """Return a sharded copy of a graph that is the same on every rank. Collective.

        Each rank owns `partition[rank]` nodes and their incoming edges, and samples from any.
        """
        op = "Graph.shard"

        def make() -> Graph:
            counts = checked_partition(op, comm, partition)
            where = self.core.placement if device is None else _gpu.placement(op, device)
            stream = _gpu.stream_between(self._gpu, where)
            return Graph(_core.shard_graph(comm.core, self.core, where, counts, stream))

        return allocating(op, require_comm(op, comm), make)

    @_gpu.retry_when_full
    def to(self, device: Any) -> Graph:
        """Return this graph if it is on `device`, and else a copy there."""
        return self._moved(_gpu.placement("Graph.to", device))

    def _moved(self, where: _core.Placement | None) -> Graph:
        tables = self.core.indptr, self.core.indices, self.core.edge_ids or self.core.indices
        if where is None or (where.name == self.device and all(t.is_flat for t in tables)):
            return self
        return Graph(self.core.to(where, _gpu.stream_between(self._gpu, where)))

    def validate(self) -> None:
        """Read every value, and raise for the first array that breaks its rule."""
        self.core.validate()

    @_gpu.retry_when_full
    def sample(
        self,
        seeds: ArrayLike,
        fanouts: Sequence[int],
        seed: int = 0,
        replace: bool = False,
        weighted: bool = False,
        disjoint: bool = False,
        seed_time: ArrayLike = None,
        strategy: str = "uniform",
    ) -> Sample:
        """Sample incoming edges uniformly, hop by hop from `seeds`.

        Each hop takes `fanouts[hop]` edges of each node that the hop before found first, or all of
        them for -1. The result depends on the arguments alone, so vary `seed` from call to call.
        """
        op = "sample"
        _checks.refuse_unsupported(
            op,
            weighted=(bool(weighted), False),
            disjoint=(bool(disjoint), False),
            seed_time=(seed_time, None),
            strategy=(strategy, "uniform"),
        )
        stream = _gpu.stream_for(self._gpu, seeds)
        sample = self.core.sample(
            _arrays.to_core(op, "seeds", seeds, stream),
            _checks.integers(op, "fanouts", fanouts),
            bool(replace),
            _checks.seed(op, "seed", seed),
            stream,
        )
        return wrap_sample(sample, _arrays.converter_like(seeds, stream))

    def __repr__(self) -> str:
        place = "" if self.device == "cpu" else f", device={self.device}"
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges}{place})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph.from_tables, (self.indptr, self.indices, self.edge_ids)
