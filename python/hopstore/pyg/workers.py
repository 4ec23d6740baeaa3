"""Epochs whose batches Python makes: in the thread that iterates, or in torch's processes."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from hopstore import _core
from hopstore._dealing import Positions
from hopstore._epoch import Stats
from hopstore.pyg.progress import Progress
from hopstore.settings import set_num_threads

if TYPE_CHECKING:
    from hopstore.pyg.loading import Loading

Job = tuple[Positions, int]  # And the batch's seed.


def jobs_of(progress: Progress) -> Iterator[Job]:
    for number, positions in progress.requests():
        yield positions, _core.batch_seed(*progress.key, number)


@contextlib.contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """Fix what a custom sampler draws from torch, and leave the generator as it was."""
    state = torch.default_generator.get_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.default_generator.set_state(state)


class PythonEpoch(Iterator[Any]):
    """Hands over `finish(made)` for each of `made`. An error, `close` or dropping it ends it."""

    def __init__(
        self,
        made: Iterator[Any],
        finish: Callable[[Any], Any],
        progress: Progress,
        length: Callable[[], int],
        stats: Stats,
    ) -> None:
        self._made = made
        self._finish = finish
        self._progress = progress
        self._length = length
        self._stats = stats

    def __len__(self) -> int:
        return self._length()

    def __next__(self) -> Any:
        start = time.perf_counter()
        try:
            made = next(self._made)
            self._stats.wait += time.perf_counter() - start
            batch = self._finish(made)
        except StopIteration:
            self._progress.end()
            raise
        except BaseException:
            self.close()
            raise
        self._stats.batches += 1
        self._progress.hand_over()
        return batch

    def close(self) -> None:
        made, self._made = self._made, iter(())
        getattr(made, "close", lambda: None)()


class Workers:
    """torch's processes for one loader. With `persistent_workers` they serve all its epochs."""

    def __init__(self, loader: Loading, *, assembles: bool, cores: list[list[int]]) -> None:
        self.assembles = assembles
        self._jobs = _Jobs()
        self._generator = torch.Generator()
        self._outer = torch.utils.data.DataLoader(
            _Batches(loader, assembles),
            batch_size=None,
            sampler=self._jobs,
            collate_fn=_unchanged,
            generator=self._generator,
            worker_init_fn=_Start(loader.worker_init_fn, cores),
            **{name: getattr(loader, name) for name in _PASSED_ON},
        )

    def run(self, progress: Progress) -> Iterator[Any]:
        """Start an epoch, which ends the one before if the processes are the same."""
        self._jobs.current = jobs = jobs_of(progress)
        self._generator.manual_seed(_core.batch_seed(*progress.key, 1 << 63))
        return self._results(iter(self._outer), jobs)

    def _results(self, results: Any, jobs: Iterator[Job]) -> Iterator[Any]:
        try:
            while not self._outer.persistent_workers or self._jobs.current is jobs:
                try:
                    yield next(results)
                except StopIteration:
                    return
            raise RuntimeError(
                "[loader] A later epoch has taken over this one's persistent workers."
            )
        except Exception:
            self._stop(results)
            raise
        finally:
            if not self._outer.persistent_workers:
                self._stop(results)

    def _stop(self, results: Any) -> None:
        """End the processes now, since a traceback would keep them for as long as it lives."""
        if self._outer._iterator is None or self._outer._iterator is results:
            results._shutdown_workers()
            self._outer._iterator = None


_PASSED_ON = (
    "num_workers",
    "timeout",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)


class _Jobs:
    def __init__(self) -> None:
        self.current: Iterator[Job] = iter(())

    def __iter__(self) -> Iterator[Job]:
        return self.current


class _Batches(torch.utils.data.Dataset[Any]):
    def __init__(self, loader: Loading, assembles: bool) -> None:
        self._loader = loader
        self._assembles = assembles

    def __getitem__(self, job: Job) -> Any:
        return self._loader.make_in_worker(*job, assembles=self._assembles)


class _Start:
    def __init__(self, hook: Callable[[int], None] | None, cores: list[list[int]]) -> None:
        self._hook = hook
        self._cores = cores

    def __call__(self, worker: int) -> None:
        set_num_threads(1)  # As torch does for its own.
        if self._cores:
            os.sched_setaffinity(0, self._cores[worker])
        if self._hook is not None:
            self._hook(worker)


def _unchanged(value: Any) -> Any:
    return value
