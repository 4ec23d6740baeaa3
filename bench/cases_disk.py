"""Gathers from a stored dataset that the page cache does not have, and the row cache's hit rate."""

import ctypes
import itertools
import mmap
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import workload
from numpy.typing import NDArray
from timing import Trial

import hopstore as hs

Gather = Callable[[NDArray[np.int64]], Any]

WARMING_BATCHES = 40


def _stored() -> Path:
    return workload.folder() / "graph.hop"


def _x_file() -> Path:
    return _stored() / hs.open(_stored()).manifest.node_types[0].arrays["x"].file


def _x_on_disk() -> hs.Table:
    """Return x behind an empty cache of a tenth of its size."""
    table = hs.open(_stored(), cache=workload.mapped("x").nbytes // 10).x
    assert table is not None
    return table


def _cached_pages(path: Path) -> int:
    view = np.memmap(path, mode="r")
    flags = np.zeros(-(-len(view) // mmap.PAGESIZE), np.uint8)
    arguments = view.ctypes.data, len(view), flags.ctypes.data
    if ctypes.CDLL(None, use_errno=True).mincore(*map(ctypes.c_void_p, arguments)) != 0:
        raise OSError(ctypes.get_errno(), f"mincore failed on {path}")
    return int(np.count_nonzero(flags & 1))


def _evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fdatasync(file.fileno())
        for _ in range(20):  # The last trial's read-ahead may still be arriving.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            if _cached_pages(path) == 0:
                return
            time.sleep(0.1)
    raise RuntimeError(f"Cannot evict {path}: it is on tmpfs, or another process has it mapped.")


def _cold(open_rows: Callable[[], Gather], count: int) -> Trial:
    """Milliseconds. Each trial opens the file anew, which is not timed, and unmaps it."""
    path = _x_file()

    def trial(rng: np.random.Generator) -> dict[str, float]:
        ids, gather = workload.draw_nodes(rng, count), open_rows()
        _evict(path)
        start, cpu_start = time.perf_counter(), time.process_time()
        rows = gather(ids)
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        workload.check_rows("x", ids, rows)
        return {"value": 1e3 * seconds, "CPU ms": 1e3 * cpu_seconds}

    return trial


def gather(count: int, threads: int) -> Trial:
    def open_rows() -> Gather:
        hs.set_num_threads(threads)
        return _x_on_disk().gather

    return _cold(open_rows, count)


def memmap(count: int, sort: bool = False, random: bool = False) -> Trial:
    path = _x_file()

    def open_rows() -> Gather:
        rows = np.load(path, mmap_mode="r")
        if random:
            rows.base.madvise(mmap.MADV_RANDOM)

        def in_order(ids: NDArray[np.int64]) -> Any:
            order, out = np.argsort(ids), np.empty((len(ids), *rows.shape[1:]), rows.dtype)
            out[order] = rows[ids[order]]
            return out

        return in_order if sort else lambda ids: rows[ids]

    return _cold(open_rows, count)


def _batches() -> Iterator[NDArray[np.int64]]:
    graph, rng = hs.open(_stored()).graph, np.random.default_rng(0)
    for number in itertools.count():
        seeds = workload.draw_nodes(rng, workload.BATCH_SIZE)
        yield graph.sample(seeds, workload.FANOUTS, seed=number).nodes


def hit_rate() -> Trial:
    """Percent of a new batch's rows."""
    table, batches = _x_on_disk(), _batches()
    for ids in itertools.islice(batches, WARMING_BATCHES):
        table.gather(ids)

    def trial(_: np.random.Generator) -> dict[str, float]:
        ids, before = next(batches), table.cache_stats
        workload.check_rows("x", ids, table.gather(ids))
        after = table.cache_stats
        assert before is not None and after is not None
        return {"value": 100 * (after.hits - before.hits) / len(ids)}

    return trial


def fixed_hit_rate() -> Trial:
    """The same if the cache held the sources of the most edges, and never changed."""
    stats, batches = _x_on_disk().cache_stats, _batches()
    assert stats is not None
    degrees = np.bincount(workload.mapped("indices"), minlength=workload.num_nodes())
    is_held = np.zeros(len(degrees), bool)
    is_held[np.argsort(-degrees)[: stats.capacity]] = True
    return lambda _: {"value": 100 * float(is_held[next(batches)].mean())}
