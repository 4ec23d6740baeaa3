"""Measures how fast this machine samples and gathers."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hopstore import _arrays, _core, _gpu
from hopstore._epoch import Epoch, node_seeds
from hopstore.graph import Graph
from hopstore.settings import get_num_threads, set_num_threads
from hopstore.table import Table


@dataclass
class Rates:
    threads: int
    edges_per_batch: float
    sampled_edges_per_second: float
    gathered_bytes_per_second: float | None  # None without features.
    batches_per_second: float


def measure(
    graph: Graph,
    x: Table | None,
    fanouts: Sequence[int],
    *,
    batch_size: int,
    batches: int,
    threads: int,
) -> Rates:
    """Return medians over single calls, and the loader's rate by the wall clock.

    Each batch has new random seeds, and allocating its output counts.
    """
    if graph.num_nodes == 0:
        raise ValueError("[bench] Expected a graph with nodes, got one without any.")
    rng = np.random.default_rng(threads)
    seeds = rng.integers(graph.num_nodes, size=(2, batches, min(batch_size, graph.num_nodes)))
    before = get_num_threads()
    set_num_threads(threads)
    try:
        edges, sample_rates, gather_rates = [], [], []
        for number, batch in enumerate(seeds[0]):
            start = time.perf_counter()
            sample = graph.sample(batch, fanouts, seed=number)
            sampled = time.perf_counter()
            edges.append(len(sample.edge_ids))
            sample_rates.append(edges[-1] / (sampled - start))
            if x is not None:
                ids = _arrays.to_core("bench", "ids", sample.nodes)
                x.core.gather(ids, None, _gpu.DEFAULT_STREAM)  # Of any dtype.
                gathered = len(sample.nodes) * x.nbytes / len(x)
                gather_rates.append(gathered / (time.perf_counter() - sampled))

        tables = [] if x is None else [_core.TypedTable(x.core)]
        for _ in range(2):  # The first epoch fills the buffer pool.
            start = time.perf_counter()
            made = sum(
                Epoch(
                    lambda: _core.Pipeline(_core.Sampler(graph.core, fanouts), node_tables=tables),
                    node_seeds(seeds[1].ravel()),
                    enumerate(np.arange(seeds[1].size).reshape(batches, -1)),
                    lambda *_: 1,
                    key=(0, 0),
                    length=lambda: batches,
                )
            )
        seconds = time.perf_counter() - start
    finally:
        set_num_threads(before)
    return Rates(
        threads=threads,
        edges_per_batch=float(np.mean(edges)),
        sampled_edges_per_second=float(np.median(sample_rates)),
        gathered_bytes_per_second=float(np.median(gather_rates)) if gather_rates else None,
        batches_per_second=made / seconds,
    )
