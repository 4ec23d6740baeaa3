"""Runs a loader's jobs in torch's worker processes."""

from __future__ import annotations

import os
import pickle
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data._utils import signal_handling
from torch_geometric.loader.mixin import WorkerInitWrapper

from hopstore._epoch import timed_out
from hopstore.pyg.jobs import Result, run_job
from hopstore.pyg.memo import state_of
from hopstore.pyg.progress import Job, Progress
from hopstore.pyg.seeding import side_seed
from hopstore.pyg.source import Source
from hopstore.settings import get_num_threads, set_num_threads

if TYPE_CHECKING:
    from hopstore.pyg.loading import Loading

_PASSED_ON = (
    "num_workers",
    "timeout",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)

_is_starting = ContextVar("is_starting", default=False)


def is_starting() -> bool:
    """Return whether what is being pickled is for a loader's own workers."""
    return _is_starting.get()


def has_init_fn(loader: Loading) -> bool:
    return _init_fn(loader) is not None


def start_epoch(loader: Loading, source: Source, progress: Progress) -> Iterator[Result]:
    """Return an epoch's results. Persistent workers serve it unless their copy is out of date."""
    held, mark = _describe(loader, source)
    workers, loader._workers = loader._workers, None
    if workers is None or workers.mark != mark:
        workers = Workers(loader, assembles=loader._filters_early and _can_assemble(source))
    run = _Run(workers, progress, loader.timeout)
    if loader.persistent_workers:
        # Spawning moves tensors to shared memory, so look again.
        workers.held, workers.mark = held, _describe(loader, source)[1]
        loader._workers = workers
    return run


class Workers:
    """A DataLoader whose indices are jobs. Its processes end when it is dropped."""

    def __init__(self, loader: Loading, *, assembles: bool) -> None:
        self.held: list[Any] = []  # So that the ids in `mark` are not reused.
        self.mark: Any = None
        self.jobs = _Jobs()
        self.generator = torch.Generator()
        self.outer = torch.utils.data.DataLoader(
            _Batches(loader, assembles),
            batch_size=None,
            sampler=self.jobs,
            collate_fn=_Pickled,
            generator=self.generator,
            worker_init_fn=_start_worker,
            **{name: getattr(loader, name) for name in _PASSED_ON},
        )


class _Run(Iterator[Result]):
    """One epoch. It ends the one before if the processes are the same."""

    def __init__(self, workers: Workers, progress: Progress, timeout: float) -> None:
        self._workers = workers
        self._timeout = timeout
        self._jobs = progress.jobs()
        workers.jobs.current = weakref.ref(self._jobs)
        workers.generator.manual_seed(side_seed(*progress.key))
        persisting = workers.outer._iterator
        self._results: Any = persisting
        token = _is_starting.set(True)
        try:
            self._results = self._guarded(iter, workers.outer)
        finally:
            _is_starting.reset(token)
        if persisting is None:
            # If its queues were collected with it, torch would wait 5 s for each process.
            weakref.finalize(workers, _shut_down, self._results, os.getpid()).atexit = False

    def __next__(self) -> Result:
        if self._workers.jobs.current() is not self._jobs:
            raise RuntimeError(
                "[loader] Expected one epoch at a time on persistent workers, but a later one has "
                "started."
            )
        result: Result = self._guarded(next, self._results)
        return result

    def close(self) -> None:
        if not self._workers.outer.persistent_workers:
            self._results._shutdown_workers()

    def _guarded(self, step: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return step(argument)
        except StopIteration:
            raise
        except BaseException as error:
            self._abort()
            if type(error) is RuntimeError and str(error).startswith("DataLoader timed out"):
                raise timed_out(self._timeout) from None
            raise

    def _abort(self) -> None:
        """End the processes now. A traceback would keep them, and torch waits 5 s for each."""
        results, self._workers.outer._iterator = self._results, None
        if results is None or results._shutdown:
            return
        if results._worker_pids_set:  # Or torch would raise for each that ends.
            signal_handling._remove_worker_pids(id(results))  # type: ignore[attr-defined]
            results._worker_pids_set = False
        for process in results._workers:
            process.terminate()
        results._shutdown_workers()


class _Jobs(Iterator[Job]):
    """Those of the latest epoch, which it does not keep alive."""

    def __init__(self) -> None:
        self.current: Callable[[], Iterator[Job] | None] = lambda: None

    def __next__(self) -> Job:
        return next(self.current() or iter(()))


class _Batches(torch.utils.data.Dataset[Result]):
    """What a worker holds. Its loader's persistent workers must not keep that alive."""

    def __init__(self, loader: Loading, assembles: bool) -> None:
        self._loader: Callable[[], Any] = weakref.ref(loader)
        self._assembles = assembles
        self._source: Source | None = None

    def __len__(self) -> int:
        return len(self._loader().dataset)

    def __getitem__(self, job: Job) -> Result:
        loader = self._loader()
        if self._assembles and self._source is None:
            self._source = loader._read()
        return run_job(loader, job, self._source)

    def start(self, worker: int) -> None:
        loader = self._loader()
        loader._leave_gpu()
        loader._filters_early = self._assembles
        set_num_threads(1)  # As torch does for its own.
        if loader._cores:
            os.sched_setaffinity(0, loader._cores[worker])
        if loader.worker_init_fn is not None:
            loader.worker_init_fn(worker)
        set_num_threads(max(get_num_threads(), torch.get_num_threads()))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loader": self._loader()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _loader=lambda: state["_loader"])


def _start_worker(worker: int) -> None:
    _is_starting.set(False)  # A fork inherits it.
    info: Any = torch.utils.data.get_worker_info()
    info.dataset.start(worker)


def _shut_down(results: Any, parent: int) -> None:
    if os.getpid() == parent:
        results._shutdown_workers()


class _Pickled:
    """Pickles a result at once. A failure in the thread of torch's queue would hang the epoch."""

    def __init__(self, result: Any) -> None:
        self._bytes = bytes(ForkingPickler.dumps(result))

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._bytes,)


def _init_fn(loader: Loading) -> Any:
    hook: Any = loader.worker_init_fn
    while isinstance(hook, WorkerInitWrapper):  # PyG's context managers leave these behind.
        hook = hook.func
    return hook


def _values(source: Source) -> list[Any]:
    owners: list[Any] = [*source.nodes.values(), *source.edges.values()]
    return [getattr(attribute, "value", None) for own in owners for attribute in own.attributes]


def _can_assemble(source: Source) -> bool:
    """Return False if a batch needs a GPU or gradients, which stay in this process."""
    values = [*_values(source), *(v for store in source.template.stores for v in store.values())]
    return source.gpu < 0 and not any(
        getattr(value, "requires_grad", False)
        or str(getattr(value, "device", "")).startswith("cuda")
        for value in values
    )


def _describe(loader: Loading, source: Source) -> tuple[list[Any], Any]:
    """Return the objects that a worker has a copy of, and a value that changes when they do."""
    stores = [dict(store) for store in source.template.stores]
    held = [
        loader.data,
        loader._sampler,
        loader.transform,
        loader.transform_sampler_output,
        *(edges.graph for edges in source.edges.values()),
        *_values(source),
        *(value for store in stores for value in store.values()),
    ]
    sampled_by = _sampled_by(loader, source)
    hook = _init_fn(loader)
    hook = getattr(hook, "__func__", hook)  # PyG's are methods of the loader.
    options = [getattr(loader, name) for name in (*_PASSED_ON, "_cores", "_filters_early")]
    keys = [list(store) for store in stores]
    # A worker keeps what it derives from these, so it misses writes even to shared memory.
    versions = [*map(_version, held), *((id(value), state_of(value)) for value in sampled_by)]
    return held + sampled_by, (versions, keys, hook, options, loader._traits())


def _sampled_by(loader: Loading, source: Source) -> list[Any]:
    """Return the seeds' arrays, and the weights and times."""
    names = [getattr(loader._sampler, name, None) for name in ("weight_attr", "time_attr")]
    negatives = getattr(loader, "neg_sampling", None)
    owners: list[Any] = [*source.nodes.values(), *source.edges.values()]
    values = [
        *vars(loader.input_data).values(),
        *(getattr(negatives, name, None) for name in ("src_weight", "dst_weight")),
        *(own.values.get(name) for own in owners for name in names if isinstance(name, str)),
    ]
    return [value for value in values if state_of(value) is not None]


def _version(value: Any) -> Any:
    if isinstance(value, int | str):
        return value
    sees_writes = isinstance(value, torch.Tensor) and value.is_shared()  # type: ignore[no-untyped-call]
    return id(value), None if sees_writes else state_of(value)
