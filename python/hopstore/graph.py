"""Graphs, and neighbour sampling."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hopstore import _arrays, _checks, _core, _gpu, _sharing
from hopstore._arrays import ArrayLike
from hopstore._numpy import np
from hopstore.comm import Communicator, allocating, checked_partition, require_comm
from hopstore.table import Table

if TYPE_CHECKING:
    from numpy.typing import NDArray

_TABLES = ("indptr", "indices", "edge_ids", "times", "weights", "aliases", "positives")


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
    batch: ArrayLike = None
    """In a disjoint sample, the position of each node's seed."""

    @property
    def src(self) -> ArrayLike:
        return self.edge_index[0, :]

    @property
    def dst(self) -> ArrayLike:
        return self.edge_index[1, :]


def takes_latest(op: str, name: str, strategy: Any) -> bool:
    if not isinstance(strategy, str) or strategy not in ("uniform", "last"):
        raise ValueError(f"[{op}] Expected {name} to be 'uniform' or 'last', got {strategy!r}.")
    return strategy == "last"


def require_times(op: str, name: str, times: ArrayLike) -> ArrayLike:
    """Return `times`, unless they are dates, text or objects. The core refuses floats."""
    if not hasattr(times, "__dlpack__"):
        with contextlib.suppress(ValueError):  # `to_core` says what is wrong with a ragged list.
            times = np.asanyarray(times)
    if isinstance(times, np.ndarray) and times.dtype.kind in "MmOSUc":
        raise TypeError(
            f"[{op}] Expected {name} to hold integer times, got {times.dtype}. Count all times in "
            "one unit, as `dates.astype('datetime64[us]').astype('int64')` does."
        )
    return times


def _times_to_core(op: str, name: str, times: ArrayLike, stream: _core.Stream) -> _core.Array:
    return _arrays.to_core(op, name, require_times(op, name, times), stream)


class Graph:
    """The incoming edges of each node, in compressed sparse columns, held once for all processes.

    A graph never changes. Calls release the GIL and may come from several threads, and it pickles
    as a handle, like a table. If it is sharded across hosts, sampling is collective instead, one
    thread at a time may use the tables and graphs of a communicator, and none pickles.
    """

    def __init__(self, core: _core.Graph, *, _weights: Table | None = None) -> None:
        if not isinstance(core, _core.Graph):
            raise TypeError("[Graph] Make a graph with Graph.from_edges or Graph.from_csc.")
        self.core = core
        self._gpu = core.placement.gpu
        hosts = _core.hosts_of(core.tables.indptr)
        self._hosts = None if hosts is None else Communicator._of(hosts)
        # A stored graph's, by position. `core` takes weights only along with their alias tables.
        self._weights = _weights
        self._with_aliases: Graph | None = None

    @classmethod
    def from_edges(
        cls,
        src: ArrayLike,
        dst: ArrayLike,
        num_nodes: int | tuple[int, int] | None = None,
        weight: ArrayLike = None,
        time: ArrayLike = None,
        device: Any = None,
        comm: Communicator | None = None,
        partition: Sequence[int] | None = None,
    ) -> Graph:
        """Build from the edges `src[i] -> dst[i]`, keeping repeats, self loops and their order.

        `num_nodes` defaults to the largest id plus one; a pair counts the sources and the
        destinations of edges between two types of node. `weight` and `time` have a value for each
        edge, as in `with_weights` and `with_times`. The graph is built where the edges are, and
        kept there or on `device`. With `comm` it is collective: each rank passes its own edges,
        which are numbered in rank order, and owns `partition[rank]` nodes.
        """
        op = "Graph.from_edges"

        def make() -> Graph:
            sources, nodes = _node_counts(op, num_nodes)
            counts = checked_partition(op, comm, partition)
            where = None if device is None else _gpu.placement(op, device)
            stream = _gpu.stream_for(-1, src, dst, weight, time)
            ends = _arrays.to_core(op, "src", src, stream), _arrays.to_core(op, "dst", dst, stream)
            weights = None if weight is None else _arrays.to_core(op, "weight", weight, stream)
            times = None if time is None else _times_to_core(op, "time", time, stream)
            edges = _core.EdgeList(*ends, nodes, sources, weights, times)
            if comm is None:
                return cls(_core.Graph.from_edges(edges, stream))._moved(where)
            where = where or _core.Placement(ends[0].gpu)
            return cls(_core.join_edges(comm.core, edges, where, counts, stream))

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
        where = None if device is None else _gpu.placement(op, device)
        stream = _gpu.stream_for(-1, indptr, indices)
        offsets = _arrays.to_core(op, "indptr", indptr, stream)
        sources = _arrays.to_core(op, "indices", indices, stream)
        graph = cls(_core.Graph.from_csc(offsets, sources, stream))
        if time is not None:
            graph = timed(op, "time", graph, time, of_sources=False)
        if weight is not None:
            graph = weighted(op, "weight", graph, weight)
        return graph._moved(where)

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
        return from_all_tables({"indptr": indptr, "indices": indices, "edge_ids": edge_ids}, None)

    def with_weights(self, weight: ArrayLike) -> Graph:
        """Return this graph with a finite weight of 0 or more for each edge id.

        It shares this graph's tables, and adds 12 bytes an edge, or 16 for weights that float32
        might not hold.
        """
        return weighted("Graph.with_weights", "weight", self, weight)

    def with_times(self, time: ArrayLike) -> Graph:
        """Return this graph with an integer time for each edge id. It must have no weights yet.

        Each node's edges are then sorted by time, stably, and keep their ids.
        """
        return timed("Graph.with_times", "time", self, time, of_sources=False)

    def with_source_times(self, time: ArrayLike) -> Graph:
        """Return `with_times` for a time of each node, which the edges from it take."""
        return timed("Graph.with_source_times", "time", self, time, of_sources=True)

    @property
    def num_nodes(self) -> int:
        return self.core.num_nodes

    @property
    def num_sources(self) -> int:
        """The nodes that edges may come from: `num_nodes`, unless that was given as a pair."""
        return self.core.num_sources

    @property
    def num_edges(self) -> int:
        return self.core.num_edges

    @property
    def indptr(self) -> Table:
        """[num_nodes + 1] int64: where each node's edges start."""
        return Table(self.core.tables.indptr, frozen=True)

    @property
    def indices(self) -> Table:
        """[num_edges] Each edge's source: uint32 if every node id fits, else int64."""
        return Table(self.core.tables.indices, frozen=True)

    @property
    def edge_ids(self) -> Table | None:
        """[num_edges] Each edge's id, uint32 or int64; None if that is always its position."""
        return self._tables().get("edge_ids")

    @property
    def weights(self) -> Table | None:
        """[num_edges] float32 or float64, in the order of `indices`."""
        return self._tables().get("weights")

    @property
    def times(self) -> Table | None:
        """[num_edges] int64, in the order of `indices`."""
        return self._tables().get("times")

    def _tables(self) -> dict[str, Table]:
        held = self.core.tables
        tables = {name: getattr(held, name) for name in _TABLES}
        if self._weights is not None:
            tables["weights"] = self._weights.core
        return {name: Table(t, frozen=True) for name, t in tables.items() if t is not None}

    def to_edges(self) -> NDArray[np.int64]:
        """Return [2, num_edges]: the sources and destinations by edge id, on the host.

        Across hosts it is collective.
        """
        tables = {k: np.asarray(on_host(t)) for k, t in self._tables().items() if k in _TABLES[:3]}
        edges = np.empty((2, self.num_edges), np.int64)
        ids = tables.get("edge_ids", slice(None))
        edges[0, ids] = tables["indices"]
        edges[1, ids] = np.repeat(np.arange(self.num_nodes), np.diff(tables["indptr"]))
        return edges

    @property
    def device(self) -> str:
        """Where the graph is: "cpu", "pinned" or such as "cuda:0"."""
        return self.core.placement.name

    @property
    def partition(self) -> tuple[int, ...]:
        """How many nodes each rank owns. A graph that is not sharded has one rank."""
        *others, last = self.indptr.partition
        return *others, last - 1

    @property
    def spans_hosts(self) -> bool:
        return self._hosts is not None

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
            graph = Graph(_core.shard_graph(comm.core, self.core, where, counts, stream))
            if self._weights is not None:
                graph._weights = self._weights.shard(comm, graph.indices.partition, where.name)
            return graph

        return allocating(op, require_comm(op, comm), make)

    @_gpu.retry_when_full
    def to(self, device: Any) -> Graph:
        """Return this graph if it is on `device`, and else a copy there, not sharded.

        Across hosts that copy is collective.
        """
        return self._moved(_gpu.placement("Graph.to", device))

    def _moved(self, where: _core.Placement | None) -> Graph:
        if where is None:
            return self
        is_whole = self.spans_hosts or all(t.core.is_flat for t in self._tables().values())
        if where.name == self.device and is_whole:
            return self
        weights = None if self._weights is None else self._weights.to(where.name)
        return Graph(self.core.to(where, _gpu.stream_between(self._gpu, where)), _weights=weights)

    def validate(self) -> None:
        """Read every value, and raise for the first array that breaks its rule.

        Across hosts it is collective, and each rank reads its own `indptr` and `indices`.
        """
        with self._together("Graph.validate"):
            self.core.validate()

    def _together(self, op: str) -> contextlib.AbstractContextManager[None]:
        """Across hosts, raise on all ranks what the block raises on one."""
        return contextlib.nullcontext() if self._hosts is None else self._hosts.together(op)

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
        """Sample incoming edges, hop by hop from `seeds`.

        Each hop takes `fanouts[hop]` edges of each node that the hop before found first, or all of
        them for -1. The result depends on the arguments alone, so vary `seed` from call to call.

        `weighted` draws in proportion to the graph's weights. `disjoint` grows a separate tree from
        each seed. So does `seed_time`, and a tree then takes only edges that are no later than its
        seed: any of them, or with `strategy="last"` the latest.
        """
        op = "sample"
        core = with_aliases(op, self).core if weighted else self.core
        with contextlib.nullcontext() if self._hosts is None else self._hosts._checking(op):
            stream = _gpu.stream_for(self._gpu, seeds, seed_time)
            times = (
                None if seed_time is None else _times_to_core(op, "seed_time", seed_time, stream)
            )
            start = _core.Seeds(_arrays.to_core(op, "seeds", seeds, stream), times=times)
            counts = _checks.integers(op, "fanouts", fanouts)
            key = _checks.seed(op, "seed", seed)
            last = takes_latest(op, "strategy", strategy)
        sample = _core.sample_neighbors(
            core,
            start,
            counts,
            replace=bool(replace),
            seed=key,
            weighted=bool(weighted),
            disjoint=bool(disjoint),
            last=last,
            stream=stream,
        )
        convert, batch = _arrays.converter_like(seeds, stream), sample.batch
        return Sample(
            nodes=convert(sample.nodes),
            edge_index=convert(sample.edges),
            edge_ids=convert(sample.edge_ids),
            nodes_per_hop=sample.nodes_per_hop,
            edges_per_hop=sample.edges_per_hop,
            batch=None if batch is None else convert(batch),
        )

    def __repr__(self) -> str:
        counts = self.num_sources, self.num_nodes
        parts = [f"num_nodes={counts if len(set(counts)) > 1 else counts[0]}"]
        parts += [f"num_edges={self.num_edges}", *(k for k in self._tables() if k in _TABLES[3:5])]
        if self.device != "cpu":
            parts.append(f"device={self.device}")
        return f"Graph({', '.join(parts)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_all_tables, ((self._with_aliases or self)._tables(), self.num_sources)


_sharing.register_on_gpu(Graph, "send_graph")


@_gpu.retry_when_full
def with_aliases(op: str, graph: Graph) -> Graph:
    """Return `graph` with a core that can draw by weight. A stored graph's is derived once."""
    if graph._weights is None:
        return graph
    if graph._with_aliases is None:
        if graph._hosts is not None:  # So that a rank which samples without them hears why.
            graph._hosts.core.barrier(f"{op} by weight")
        tables, name = graph._tables(), "the stored weights"
        made = weighted(op, name, only(graph, "indptr", "indices"), graph._weights)
        if not graph._weights.core.is_flat and not graph.spans_hosts:
            del tables["weights"]  # Otherwise they stand in for the copy that was just made.
        graph._with_aliases = from_all_tables(made._tables() | tables, graph.num_sources)
    return graph._with_aliases


def only(graph: Graph, *names: str) -> Graph:
    """Return a graph that shares those of these tables that `graph` has."""
    tables = graph._tables()
    return from_all_tables({name: tables.get(name) for name in names}, graph.num_sources)


@_gpu.retry_when_full
def weighted(op: str, name: str, graph: Graph, weights: ArrayLike) -> Graph:
    """Return `graph.with_weights(weights)`, with errors that call them `name`."""
    with graph._together(op):
        if isinstance(weights, Table) and graph.spans_hosts:
            stream = _gpu.stream_for(weights._gpu)
            return Graph(_core.weighted_across_hosts(op, name, graph.core, weights.core, stream))
        if isinstance(weights, Table):
            stream, values = _gpu.stream_for(graph._gpu), on_host(weights).core.whole()
        else:
            stream = _gpu.stream_for(graph._gpu, weights)
            values = _arrays.to_core(op, name, weights, stream)
        return Graph(graph.core.with_weights(op, name, values, stream))


@_gpu.retry_when_full
def timed(op: str, name: str, graph: Graph, times: ArrayLike, *, of_sources: bool) -> Graph:
    """Return the same for times."""
    with graph._together(op):
        if graph._weights is not None:
            raise ValueError(
                f"[{op}] Expected a graph without weights, got one with them. Add the times first."
            )
        if isinstance(times, Table) and times.spans_hosts:
            if graph.spans_hosts:
                stream, given = _gpu.stream_for(times._gpu), times.core
                return Graph(
                    _core.timed_across_hosts(op, name, graph.core, given, of_sources, stream)
                )
            times = on_host(times)
        stream = _gpu.stream_for(graph._gpu, times)
        values = _times_to_core(op, name, times, stream)
        return Graph(graph.core.with_times(op, name, values, of_sources, stream))


def on_host(table: Table) -> Table:
    """Return a table with all rows in this host's memory. Collective if `table` is across hosts."""
    if not table.spans_hosts:
        return table.to("cpu")
    stream = _gpu.stream_for(table._gpu)
    return Table(_core.copy_table("gather", table.core, _core.Placement(-1), stream))


def enlarged(graph: Graph, num_sources: int, num_nodes: int) -> Graph:
    """Return a graph without weights with more nodes, which have no edges. It shares the edges."""
    if graph.spans_hosts:
        return Graph(_core.enlarged_across_hosts("Graph", graph.core, num_sources, num_nodes))
    tables = graph._tables()
    if num_nodes > graph.num_nodes:
        indptr = np.pad(tables["indptr"].to("cpu"), (0, num_nodes - graph.num_nodes), "edge")
        tables["indptr"] = Table.from_array(indptr, device=graph.device)
    return from_all_tables(tables, num_sources)


def from_all_tables(tables: Mapping[str, Table | None], num_sources: int | None) -> Graph:
    """Return the graph of these tables in constant time. Weights may lack their alias tables."""
    given = {name: table for name, table in tables.items() if table is not None}
    weights = None if "aliases" in given else given.pop("weights", None)
    cores = {name: table.core for name, table in given.items()}
    core = _core.Graph.from_tables(_core.GraphTables(num_sources=num_sources, **cores))
    return Graph(core, _weights=weights)


def _node_counts(op: str, num_nodes: Any) -> tuple[int | None, int | None]:
    if isinstance(num_nodes, tuple | list) and len(num_nodes) == 2:
        sources, nodes = _checks.integers(op, "num_nodes", num_nodes)
        return sources, nodes
    return None, None if num_nodes is None else _checks.integer(op, "num_nodes", num_nodes)
