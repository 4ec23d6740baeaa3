"""Deals an open dataset's arrays to ranks, on one host or several."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING, Any

from hopstore import _core
from hopstore._sizes import parse_size
from hopstore.comm import Communicator

if TYPE_CHECKING:
    from hopstore.io.dataset import Dataset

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
    holders = comm.split(comm.host) if topology == "host" and comm.num_hosts > 1 else comm
    assert holders is not None
    for edges in dataset._edges.values():
        edges._shard(comm, holders, features=features)
    for nodes in dataset._nodes.values():
        nodes._shard(comm, features=features)
    if budget > 0 and comm.num_hosts > 1:
        _cache_remote_rows(dataset, budget)


def _cache_remote_rows(dataset: Dataset, budget: int) -> None:
    """Each node type that edges come from gets the same share of its rows, in all of its tables."""
    graphs: dict[str, list[_core.Graph]] = {}
    for (source, _, _), edges in dataset._edges.items():
        graphs.setdefault(source, []).append(edges.graph.core)
    tables = {
        name: [t.core for t in (nodes.x, nodes.y, nodes.time) if t is not None and t.spans_hosts]
        for name, nodes in dataset._nodes.items()
        if name in graphs
    }
    all_rows = sum(t.shape[0] * _core.bytes_per_cached_row(t) for ts in tables.values() for t in ts)
    for name, own in tables.items():
        if own and all_rows > 0:
            count = own[0].shape[0] * min(budget, all_rows) // all_rows
            order = _core.likeliest_remote_rows(own[0], graphs[name], count)
            for table in own:
                _core.cache_remote_rows(table, order, count, _core.Stream())
