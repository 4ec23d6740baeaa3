"""Keeps the core's pipeline fed for one epoch, and takes its batches in order."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from threading import RLock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore import _arrays, _core, _gpu, _lending, _shutdown
from hopstore._dealing import Positions, Request
from hopstore.comm import traffic_report

_OP = "loader"

# Python runs signal handlers between waits, so this is how long Ctrl-C can go unnoticed.
_WAIT_MILLISECONDS = 50


@dataclass
class Stats:
    """Seconds, summed over threads, the number of batches that they are for, and their traffic."""

    sample: float = 0.0
    gather: float = 0.0
    copy: float = 0.0
    wait: float = 0.0
    batches: int = 0
    meter: _core.TrafficMeter = field(default_factory=_core.TrafficMeter)
    """It goes on counting while this rank serves other ranks' batches."""

    @property
    def bytes_sent(self) -> int:
        return self.meter.total().bytes_sent

    @property
    def remote_rows(self) -> int:
        return self.meter.total().remote_rows

    @property
    def cached_rows(self) -> int:
        return self.meter.total().cached_rows

    def report(self) -> dict[str, float]:
        own = {name: value for name, value in vars(self).items() if name != "meter"}
        return own | traffic_report(self.bytes_sent, self.remote_rows, self.cached_rows)


class LoaderTimeoutError(TimeoutError, RuntimeError):
    """Also a RuntimeError, which is what torch's loaders raise."""


def timed_out(timeout: float) -> LoaderTimeoutError:
    return LoaderTimeoutError(f"[{_OP}] No batch was ready within timeout={timeout} s.")


def node_seeds(seeds: NDArray[np.int64]) -> Callable[[Positions], _core.Seeds]:
    """Return an epoch's `seeds_at` for seed nodes without times."""
    return lambda positions: _core.Seeds(_arrays.to_core(_OP, "seeds", seeds[positions]))


class Epoch(Iterator[Any]):
    """A loader's iterator. Its threads end with the last batch, an error or `close`, or with it.

    Each of `requests` is a batch's number and the positions of its seeds. The batch grows from
    `seeds_at(positions)`, with random numbers fixed by that number and by `key`, which is (seed,
    epoch). It is handed over as `finish(batch, positions)`, and `on_end` is called when one more is
    asked for. `lenders` are the torch tensors that the pipelines from `open_pipeline` read, and
    `gpu` is the one that they make batches for.
    """

    def __init__(
        self,
        open_pipeline: Callable[[], _core.Pipeline],
        seeds_at: Callable[[Positions], _core.Seeds],
        requests: Iterator[Request],
        finish: Callable[[_core.Batch, Positions], Any],
        *,
        key: tuple[int, int],
        length: Callable[[], int],
        on_end: Callable[[], None] | None = None,
        lenders: Iterable[Any] = (),
        gpu: int = -1,
        timeout: float = 0,
        stats: Stats | None = None,
    ) -> None:
        _shutdown.checkpoint()
        self._open_pipeline = open_pipeline
        self._seeds_at = seeds_at
        self._requests = requests
        self._on_end = on_end
        self._finish = finish
        self._key = key
        self._length = length
        self._gpu = gpu
        self._timeout = timeout
        self._stats = stats or Stats()
        self._pipeline: _core.Pipeline | None = None  # Dropping it ends its threads.
        self._pending: deque[Request] = deque()
        self._lock = RLock()
        for tensor in lenders:
            _lending.pause_while_shared(tensor, self)
        with self._closing_on_error():
            self._top_up()

    def __len__(self) -> int:
        return self._length()

    def __next__(self) -> Any:
        _shutdown.checkpoint()
        with self._closing_on_error():
            return self._finish(*self._take())

    def close(self) -> None:
        """End the epoch now, and free the batches that were made ahead."""
        with self.paused():
            self._requests, self._on_end = iter(()), None
            self._pending.clear()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """End the threads. A batch is a pure function, so the pending ones are made again later."""
        with self._lock:
            self._stop_threads()
            yield

    def _stop_threads(self) -> None:
        if self._pipeline is not None:
            self._pipeline.stop()
            self._pipeline = None

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        # An interruption may fall between two steps that belong together.
        with self._lock:
            try:
                yield
            except BaseException:
                self.close()
                raise

    def _submit(self, pipeline: _core.Pipeline, number: int, positions: Positions) -> None:
        pipeline.submit(self._seeds_at(positions), _core.batch_seed(*self._key, number))

    def _running(self) -> _core.Pipeline:
        if self._pipeline is None:
            self._pipeline = self._open_pipeline()
            self._pipeline.count_in(self._stats.meter)
            for request in self._pending:
                self._submit(self._pipeline, *request)
        return self._pipeline

    def _top_up(self) -> None:
        while not self._running().full() and (request := next(self._requests, None)):
            self._submit(self._running(), *request)
            self._pending.append(request)

    @_gpu.retry_when_full
    def _next_or_again(self) -> _core.Batch:
        try:
            return self._next_made()
        except MemoryError:
            self._stop_threads()  # Another try starts again from this batch.
            raise

    def _next_made(self) -> _core.Batch:
        pipeline, start = self._running(), time.perf_counter()
        step = min(_WAIT_MILLISECONDS, 1 + int(1000 * (self._timeout or 1)))
        while not pipeline.wait(step):
            if 0 < self._timeout < time.perf_counter() - start:
                raise timed_out(self._timeout)
        self._stats.wait += time.perf_counter() - start
        return pipeline.next(_gpu.torch_stream(self._gpu))

    def _take(self) -> tuple[_core.Batch, Positions]:
        if not self._pending:
            if self._on_end is not None:
                self._on_end()
            raise StopIteration
        # Across hosts there is no second try, since opening a pipeline is collective.
        take = self._next_made if self._running().spans_hosts else self._next_or_again
        batch, (_, positions) = take(), self._pending.popleft()
        self._stats.sample += batch.sample_seconds
        self._stats.gather += batch.gather_seconds
        self._stats.copy += batch.copy_seconds
        self._stats.batches += 1
        self._top_up()
        if not self._pending:
            self._stop_threads()
        return batch, positions
