"""How each kind of work is timed, whoever does it. A trial returns one round's figures."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import workload
from numpy.typing import NDArray

Trial: TypeAlias = Callable[[np.random.Generator], dict[str, float]]

EPOCH_BATCHES = 24


def sampling(
    sample: Callable[[NDArray[np.int64]], Any],
    ends: Callable[[Any], tuple[Any, Any]],
    *,
    usable: Callable[[slice], Any] | None = None,
    typed: bool = False,
) -> Trial:
    """M edges/s, the median of three batches. `ends` gives a result's edges in global ids.

    `usable` is that of `check_edges`. With `typed`, the seeds are even nodes.
    """

    def trial(rng: np.random.Generator) -> dict[str, float]:
        rates = []
        for _ in range(3):
            seeds = workload.draw_nodes(rng, workload.BATCH_SIZE)
            if typed:
                seeds = 2 * rng.choice(workload.num_nodes() // 2, len(seeds), replace=False)
            start = time.perf_counter()
            result = sample(seeds)
            seconds = time.perf_counter() - start
            src, dst = ends(result)
            fanouts = workload.TYPED_FANOUTS if typed else workload.FANOUTS
            workload.check_edges(src, dst, seeds, fanouts[0], usable)
            rates.append((len(src) / seconds / 1e6, 1e3 * seconds))
        rate, milliseconds = np.median(rates, axis=0).tolist()
        return {"value": rate, "ms": milliseconds}

    return trial


def gathering(
    gather: Callable[[NDArray[np.int64]], Any], row_bytes: int = 400, *, by_id: bool = True
) -> Trial:
    """GB/s, for the bytes of a batch's features. Without `by_id` the rows are consecutive."""
    x = workload.x_in_rows_of(row_bytes)
    count = min(workload.GATHERED_ROWS * 400 // row_bytes, len(x) // 2)

    def trial(rng: np.random.Generator) -> dict[str, float]:
        ids = rng.choice(len(x), count, replace=False)
        if not by_id:
            ids = np.arange(count) + rng.integers(len(x) - count)
        start = time.perf_counter()
        rows = gather(ids)
        seconds = time.perf_counter() - start
        rows, some = np.asarray(rows), slice(None, None, count // 2000 + 1)
        workload.require(len(rows) == count and np.array_equal(rows[some], x[ids[some]]), "rows")
        return {"value": rows.nbytes / seconds / 1e9}

    return trial


def serving(make: Callable[[NDArray[np.int64]], Any], check: Callable[[Any], None]) -> Trial:
    """Milliseconds for one small batch, the median of 50 calls."""

    def trial(rng: np.random.Generator) -> dict[str, float]:
        times = []
        for _ in range(50):
            seeds = workload.draw_nodes(rng, workload.SERVED_SEEDS)
            start = time.perf_counter()
            batch = make(seeds)
            times.append(time.perf_counter() - start)
        check(batch)
        return {"value": 1e3 * float(np.median(times))}

    return trial


def loading(loader: Iterable[Any], check: Callable[[Any], None]) -> Trial:
    """Milliseconds a batch, by the wall clock from `iter()` to the end of a whole epoch."""

    def trial(_: np.random.Generator) -> dict[str, float]:
        start = time.perf_counter()
        count, last = deque(enumerate(loader, start=1), maxlen=1).pop()
        seconds = time.perf_counter() - start
        check(last)
        return {"value": 1e3 * seconds / count}

    return trial


class FreshSeeds:
    """A torch sampler of `batches` batches of new nodes, or of half as many of links."""

    def __init__(self, batches: int = EPOCH_BATCHES, *, links: bool = False) -> None:
        self._rng = np.random.default_rng(0)
        self._count = workload.links().shape[1] if links else workload.num_nodes()
        self._batches = batches // 2 if links else batches

    def __len__(self) -> int:
        return min(self._batches * workload.BATCH_SIZE, self._count // 2)

    def __iter__(self) -> Any:
        return iter(self._rng.choice(self._count, len(self), replace=False).tolist())


def building(build: Callable[[], Any], arrays: Callable[[Any], tuple[Any, Any, Any]]) -> Trial:
    """Seconds, and peak memory beyond the input. `arrays` gives indptr, indices and edge ids."""

    def trial(_: np.random.Generator) -> dict[str, float]:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = proc_bytes("VmRSS")
        start = time.perf_counter()
        result = build()
        seconds = time.perf_counter() - start
        peak = proc_bytes("VmHWM") - before
        indptr, indices, edge_ids = map(np.asarray, arrays(result))
        workload.require(np.array_equal(indptr, workload.mapped("indptr")), "the graph's indptr")
        at = np.arange(0, len(indices), 9973)
        ends = np.stack([indices[at], np.searchsorted(indptr, at, side="right") - 1])
        listed = workload.mapped("shuffled")[:, edge_ids[at]]
        workload.require(np.array_equal(ends, listed), "each edge at its id")
        size = indptr.nbytes + indices.nbytes + edge_ids.nbytes
        return {"value": seconds, "peak GB": peak / 1e9, "result GB": size / 1e9}

    return trial


def proc_bytes(field: str, file: str = "status") -> int:
    lines = Path("/proc/self", file).read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))
