"""Deals what a model reads to ranks on several hosts, straight from the dataset's files.

Unlike `hopstore.open(comm=)` it leaves out the types and arrays that training never reads, and it
can put features on GPUs without a copy in host memory first.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from hopstore import _core
from hopstore.comm import Communicator
from hopstore.training.reach import Reach

_OP = "train"


@dataclass(frozen=True)
class Spreading:
    """These are the arguments of `hopstore.open`."""

    topology: str = "sharded"
    remote_cache: int = 0


def with_sharded_graphs(reach: Reach, comm: Communicator, topology: str) -> Reach:
    """Collective. They lie in host memory."""
    holders = comm.split(comm.host) if topology == "host" else comm
    assert holders is not None
    with comm.together(_OP):
        edges = [replace(each, graph=each.graph.shard(holders)) for each in reach.edges]
    return replace(reach, edges=edges)


def cache_sizes(reach: Reach, budget: int) -> list[int]:
    """Return each type's bytes of `budget`. Those that edges come from cache equal shares."""
    sources = {each.src for each in reach.edges}
    whole = [
        each.count * _core.bytes_per_cached_row(each.x.core)
        if each.x is not None and i in sources
        else 0
        for i, each in enumerate(reach.nodes)
    ]
    total = max(sum(whole), 1)
    return [size * min(budget, total) // total for size in whole]


def fill_caches(reach: Reach, sizes: list[int]) -> None:
    """Collective. Give each host the remote rows that the most edges come from."""
    for i, (each, size) in enumerate(zip(reach.nodes, sizes, strict=True)):
        if each.x is not None and (count := size // _core.bytes_per_cached_row(each.x.core)):
            graphs = [edges.graph.core for edges in reach.edges if edges.src == i]
            order = _core.likeliest_remote_rows(each.x.core, graphs, count)
            _core.cache_remote_rows(each.x.core, order, count, _core.Stream())
