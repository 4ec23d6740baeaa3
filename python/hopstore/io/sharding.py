"""Deals an open dataset's arrays to ranks, on one host or several."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hopstore import _core
from hopstore._sizes import parse_size
from hopstore.comm import Communicator

if TYPE_CHECKING:
    from hopstore.graph import Graph
    from hopstore.io.dataset import Dataset
    from hopstore.table import Table

TOPOLOGIES = ("sharded", "host")


class OtherDatasetError(ValueError, _core.CommError):
    """The ranks have opened different datasets."""


def require_same_dataset(op: str, comm: Communicator, dataset: Dataset) -> None:
    """Collective. The manifest has each file's checksum, so copies of one dataset are the same."""
    own = f"{zlib.crc32(repr(dataset.manifest).encode()):08x}{str(dataset.path)!r}"
    opened = [each.decode() for each in comm.core.all_gather(own.encode(), op)]
    for rank, other in enumerate(opened):
        if other[:8] != opened[0][:8]:
            raise OtherDatasetError(
                f"[{op}] Expected every rank to open the same dataset, got {opened[0][8:]} on rank "
                f"0 and {other[8:]} on rank {rank}, whose manifests differ."
            )


def checked_options(op: str, topology: Any, remote_cache: Any) -> int:
    """Return the bytes of `remote_cache`."""
    if not isinstance(topology, str) or topology not in TOPOLOGIES:
        raise ValueError(f"[{op}] Expected topology to be 'sharded' or 'host', got {topology!r}.")
    return 0 if remote_cache is None else parse_size(op, "remote_cache", remote_cache)


def shard_dataset(
    op: str, dataset: Dataset, comm: Communicator, *, features: bool, topology: str, budget: int
) -> None:
    """Collective. Without `features` those stay as they are. `budget` is each host's cache."""
    require_same_dataset(op, comm, dataset)
    if len(set(comm.core.all_gather(b"%d" % features, op))) > 1:
        raise ValueError(f"[{op}] Expected cache on all ranks or none, got it on some.")
    comm.require_same(op, topology=topology, remote_cache=budget)
    holders = graph_holders(comm, topology)
    for edges in dataset._edges.values():
        edges._shard(comm, holders, features=features)
    for nodes in dataset._nodes.values():
        nodes._shard(comm, features=features)
    if budget > 0 and comm.num_hosts > 1:
        _cache_remote_rows(dataset, budget)


def graph_holders(comm: Communicator, topology: str) -> Communicator:
    """Collective. Return the ranks that share one copy of each graph."""
    holders = comm.split(comm.host) if topology == "host" and comm.num_hosts > 1 else comm
    assert holders is not None
    return holders


def divide_cache(tables_of_types: Sequence[Sequence[Table]], budget: int) -> list[int]:
    """Return each node type's bytes of `budget`, so that all cache the same share of their rows."""
    whole = [sum(len(t) * _core.bytes_per_cached_row(t.core) for t in ts) for ts in tables_of_types]
    total = max(sum(whole), 1)
    return [size * min(budget, total) // total for size in whole]


def rows_within(tables: Sequence[Table], nbytes: int) -> int:
    """Return how many nodes a cache of `nbytes` holds, with a row in each of `tables`."""
    return nbytes // sum(_core.bytes_per_cached_row(table.core) for table in tables)


def cache_likeliest(tables: Sequence[Table], graphs: Sequence[Graph], count: int) -> None:
    """Collective. Give each host the `count` remote rows that the most edges come from."""
    order = _core.likeliest_remote_rows(tables[0].core, [graph.core for graph in graphs], count)
    for table in tables:
        _core.cache_remote_rows(table.core, order, count, _core.Stream())


def _cache_remote_rows(dataset: Dataset, budget: int) -> None:
    """Each node type that edges come from gets the same share of its rows, in all of its tables."""
    graphs: dict[str, list[Graph]] = {}
    for (source, _, _), edges in dataset._edges.items():
        graphs.setdefault(source, []).append(edges.graph)
    tables = {
        name: [t for t in (nodes.x, nodes.y, nodes.time) if t is not None and t.spans_hosts]
        for name, nodes in dataset._nodes.items()
        if name in graphs
    }
    if not any(len(table) for own in tables.values() for table in own):
        return
    sizes = divide_cache(list(tables.values()), budget)
    for (name, own), size in zip(tables.items(), sizes, strict=True):
        if own:
            cache_likeliest(own, graphs[name], rows_within(own, size))
