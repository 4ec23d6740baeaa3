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
    sample: Callable[[NDArray[np.int64]], Any], ends: Callable[[Any], tuple[Any, Any]]
) -> Trial:
    """M edges/s, the median of three batches. `ends` gives a result's edges in global ids."""

    def trial(rng: np.random.Generator) -> dict[str, float]:
        rates = []
        for _ in range(3):
            seeds = workload.draw_nodes(rng, workload.BATCH_SIZE)
            start = time.perf_counter()
            result = sample(seeds)
            seconds = time.perf_counter() - start
            src, dst = ends(result)
            workload.check_edges(src, dst, seeds)
            rates.append(len(src) / seconds / 1e6)
        return {"value": float(np.median(rates))}

    return trial


def gathering(gather: Callable[[NDArray[np.int64]], Any], *, by_id: bool = True) -> Trial:
    """GB/s. Without `by_id` the rows are consecutive."""

    def trial(rng: np.random.Generator) -> dict[str, float]:
        ids = workload.draw_nodes(rng, workload.GATHERED_ROWS)
        if not by_id:
            ids = np.arange(len(ids)) + rng.integers(workload.num_nodes() - len(ids))
        start = time.perf_counter()
        rows = gather(ids)
        seconds = time.perf_counter() - start
        workload.check_rows("x", ids, rows)
        return {"value": np.asarray(rows).nbytes / seconds / 1e9}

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
    """A torch sampler whose every epoch is `EPOCH_BATCHES` batches of new nodes."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)

    def __len__(self) -> int:
        return min(EPOCH_BATCHES * workload.BATCH_SIZE, workload.num_nodes() // 2)

    def __iter__(self) -> Any:
        return iter(workload.draw_nodes(self._rng, len(self)).tolist())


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
