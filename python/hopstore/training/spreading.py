"""Deals what a model reads to ranks on several hosts, straight from the dataset's files.

Unlike `hopstore.open(comm=)` it leaves out the types and arrays that training never reads, and it
can put features on GPUs without a copy in host memory first.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from hopstore.comm import Communicator
from hopstore.io.sharding import cache_likeliest, divide_cache, graph_holders, rows_within
from hopstore.training.reach import Reach

_OP = "train"


@dataclass(frozen=True)
class Spreading:
    """These are the arguments of `hopstore.open`."""

    topology: str = "sharded"
    remote_cache: int = 0


def with_sharded_graphs(reach: Reach, comm: Communicator, topology: str) -> Reach:
    """Collective. They lie in host memory."""
    holders = graph_holders(comm, topology)
    with comm.together(_OP):
        edges = [replace(each, graph=each.graph.shard(holders)) for each in reach.edges]
    return replace(reach, edges=edges)


def cache_sizes(reach: Reach, budget: int) -> list[int]:
    """Return each type's bytes of `budget`. Those that edges come from cache equal shares."""
    sources = {each.src for each in reach.edges}
    tables = [
        [each.x] if each.x is not None and i in sources else []
        for i, each in enumerate(reach.nodes)
    ]
    return divide_cache(tables, budget)


def fill_caches(reach: Reach, sizes: list[int]) -> None:
    """Collective. `sizes` are those of `cache_sizes`."""
    for i, (each, size) in enumerate(zip(reach.nodes, sizes, strict=True)):
        if each.x is not None and (count := rows_within([each.x], size)):
            graphs = [edges.graph for edges in reach.edges if edges.src == i]
            cache_likeliest([each.x], graphs, count)
