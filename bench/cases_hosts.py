"""Trials of whole batches that every rank runs at once, on a dataset sharded across hosts."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import exchange
import numpy as np
import torch
import workload
from cases_ranks import comm, gathering, timed
from timing import Trial

import hopstore as hs
from hopstore.pyg import NeighborLoader

BATCHES = 12
MOST_NODES = 600_000  # Of a batch.


@cache
def _dataset(**options: Any) -> hs.Dataset:
    return hs.open(workload.folder() / "graph.hop", comm=comm(), **options)


def gather() -> Trial:
    table = _dataset().x
    assert table is not None and table.spans_hosts
    return gathering(table.gather, range(workload.num_nodes()))


def _epochs(epoch: Callable[[torch.Tensor], Iterable[Any]]) -> Trial:
    """The wall clock of an epoch on the slowest rank, start-up included."""

    def trial(rng: np.random.Generator) -> dict[str, float]:
        seeds = torch.from_numpy(workload.draw_nodes(rng, BATCHES * workload.BATCH_SIZE))

        def run() -> tuple[Any, int, int]:
            edges = count = 0
            for batch in epoch(seeds):
                edges, count = edges + batch.edge_index.size(1), count + 1
            return batch, edges, count

        (last, edges, count), seconds = timed(run)
        src, dst = last.n_id[last.edge_index]
        workload.check_edges(src, dst, last.n_id[: last.batch_size])
        workload.check_rows("x", last.n_id, last.x)
        workload.check_rows("y", last.n_id, last.y)
        return {"value": 1e3 * seconds / count, "k edges a batch": edges / count / 1e3}

    return trial


def _loader(seeds: torch.Tensor, topology: str, cached: float) -> NeighborLoader:
    options: dict[str, Any] = {} if topology == "sharded" else {"topology": topology}
    if cached:  # With 12 bytes of index for a row of each table.
        row_bytes = workload.mapped("x")[0].nbytes + 8 + 2 * 12
        options["remote_cache"] = int(cached * workload.num_nodes()) * row_bytes
    return NeighborLoader(
        _dataset(**options), workload.FANOUTS, seeds, batch_size=workload.BATCH_SIZE
    )


def batches(topology: str = "sharded", cached: float = 0) -> Trial:
    return _epochs(lambda seeds: _loader(seeds, topology, cached))


def traffic(topology: str = "sharded", cached: float = 0) -> Trial:
    def trial(rng: np.random.Generator) -> dict[str, float]:
        seeds = torch.from_numpy(workload.draw_nodes(rng, 4 * workload.BATCH_SIZE))
        loader = _loader(seeds, topology, cached)
        for batch in loader:
            workload.check_rows("x", batch.n_id, batch.x)
        comm().barrier()  # This rank serves the others until their epochs end.
        stats = loader.stats()
        return {
            "value": stats["bytes_sent"] / stats["batches"] / 1e6,
            "k remote rows": stats["remote_rows"] / stats["batches"] / 1e3,
            "% of them cached": 100 * stats["cache_hit_rate"],
        }

    return trial


class _PygPipeline:
    """The same steps with pyg-lib's own sampler for shards, and a dense map to relabel."""

    def __init__(self) -> None:
        import_module("pyg_lib")
        own, indptr = exchange.own_share(), workload.mapped("indptr")
        self._first_edge = first = int(indptr[own.start])
        self._indptr = torch.from_numpy((indptr[own.start : own.stop + 1] - first).astype(np.int32))
        self._indices = torch.from_numpy(
            workload.mapped("indices")[first : indptr[own.stop]].copy()
        )
        self._tables = {name: exchange.ShardedRows(name, MOST_NODES) for name in ("x", "y")}
        self._places = torch.full((workload.num_nodes(),), -1)

    def epoch(self, seeds: torch.Tensor) -> Iterator[Any]:
        return map(self._batch, torch.split(seeds, workload.BATCH_SIZE))

    def _batch(self, seeds: torch.Tensor) -> Any:
        places, nodes, count, hops = self._places, [seeds], len(seeds), []
        places[seeds] = torch.arange(count)
        for fanout in workload.FANOUTS:
            src, targets, ids = self._hop(nodes[-1], fanout)
            targets += count - len(nodes[-1])
            unseen, positions = src[places[src] < 0], torch.arange(len(src))
            places[unseen] = positions[: len(unseen)]  # One of each node's repeats wins.
            nodes.append(unseen[places[unseen] == positions[: len(unseen)]])
            places[nodes[-1]] = count + positions[: len(nodes[-1])]
            count += len(nodes[-1])
            hops.append(torch.stack([places[src], targets, ids]))
        n_id, edges = torch.cat(nodes), torch.cat(hops, dim=1)
        places[n_id] = -1
        routed = exchange.route(n_id)
        rows = {name: table.gather(routed) for name, table in self._tables.items()}
        return SimpleNamespace(
            n_id=n_id, edge_index=edges[:2], e_id=edges[2], batch_size=len(seeds), **rows
        )

    def _hop(self, frontier: torch.Tensor, fanout: int) -> tuple[torch.Tensor, ...]:
        routed = exchange.route(frontier)
        found, ids, ends = torch.ops.pyg.dist_neighbor_sample(
            *(self._indptr, self._indices, routed.asked.int(), fanout),
            *(None, None, None, None, True, False, True, False, "uniform"),
        )
        counts = torch.from_numpy(np.diff(np.array(ends)))
        sent = [int(part.sum()) for part in torch.split(counts, routed.served)]
        counts = exchange.swap(counts, routed.served, routed.wanted)
        received = [int(part.sum()) for part in torch.split(counts, routed.wanted)]
        src = exchange.swap(found[len(routed.asked) :], sent, received).long()
        ids = exchange.swap(ids + self._first_edge, sent, received).long()
        return src, routed.order.repeat_interleave(counts), ids


def pyg_batches() -> Trial:
    return _epochs(_PygPipeline().epoch)
