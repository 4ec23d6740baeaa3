"""Epochs whose batches Python makes: in the thread that iterates, or in torch's processes."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from threading import RLock
from typing import TYPE_CHECKING, Any

from hopstore import _shutdown
from hopstore._epoch import Stats
from hopstore.pyg import workers
from hopstore.pyg.jobs import Result, finish_job, run_job
from hopstore.pyg.progress import Progress
from hopstore.pyg.source import Source
from hopstore.table import Table, require_one_host

if TYPE_CHECKING:
    from hopstore.pyg.loading import Loading


def python_epoch(
    loader: Loading, source: Source, progress: Progress, pin: Callable[[Any], Any] | None
) -> PythonEpoch:
    results: Iterator[Result]
    if loader._needs_processes():
        _require_one_host(loader._op, source)
        results = workers.start_epoch(loader, source, progress)
    else:
        results = (run_job(loader, job, None) for job in progress.jobs())

    def finish(result: Result) -> Any:
        batch = finish_job(loader, source, result)
        return batch if pin is None else pin(batch)

    return PythonEpoch(results, finish, progress, loader._stats)


def _require_one_host(op: str, source: Source) -> None:
    owners: list[Any] = [*source.nodes.values(), *source.edges.values()]
    values = [value for owner in owners for value in owner.values.values()]
    for value in [*values, *(edges.graph.indptr for edges in source.edges.values())]:
        if isinstance(value, Table):
            require_one_host(op, value)


class PythonEpoch(Iterator[Any]):
    """Hands over `finish` of each of `results`. An error, `close` or dropping it ends it."""

    def __init__(
        self,
        results: Iterator[Result],
        finish: Callable[[Result], Any],
        progress: Progress,
        stats: Stats,
    ) -> None:
        self._results: Any = results  # None once it is closed.
        self._finish = finish
        self._progress = progress
        self._stats = stats
        self._lock = RLock()

    def __len__(self) -> int:
        return self._progress.length()

    def __next__(self) -> Any:
        _shutdown.checkpoint()
        with self._lock:
            if self._results is None:
                raise StopIteration
            try:
                return self._next()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        """End the epoch now, and its processes unless they are persistent."""
        with self._lock:
            results, self._results = self._results, None
            if results is not None:
                results.close()

    def _next(self) -> Any:
        start = time.perf_counter()
        result = next(self._results, None)
        if result is None:
            self._progress.end()
            raise StopIteration
        self._stats.wait += time.perf_counter() - start
        batch = self._finish(result)
        self._stats.sample += result.sample_seconds
        self._stats.gather += result.gather_seconds
        self._stats.batches += 1
        self._progress.hand_over()
        return batch
