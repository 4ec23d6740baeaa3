"""All that the node loader and the link loader share."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NumNeighbors

from hopstore import _arrays, _checks, _core, _gpu
from hopstore._dealing import Dealing, Positions, Request
from hopstore._epoch import Epoch, Stats
from hopstore.comm import Communicator
from hopstore.pyg import inputs, ranks
from hopstore.pyg.assembly import ReadAhead, assemble
from hopstore.pyg.attributes import move_tensors
from hopstore.pyg.memo import Memo
from hopstore.pyg.plan import Output, Plan
from hopstore.pyg.progress import Bookmark, Progress
from hopstore.pyg.reading import read_source, require_data
from hopstore.pyg.sampler import NeighborSampler
from hopstore.pyg.seeding import Seeding
from hopstore.pyg.source import Source
from hopstore.pyg.workers import PythonEpoch, Workers, jobs_of, seeded_torch


class Loading(torch.utils.data.DataLoader[Any]):
    """Runs epochs, and makes batches of samples. A subclass knows its kind of seeds."""

    _op: str
    _seeds_name: str
    input_data: Any  # PyG's record of all seeds.

    # What a subclass supplies.

    def _plan(self, source: Source) -> Plan:
        raise NotImplementedError

    def _seed_ids(self) -> list[torch.Tensor]:
        """Return all seed nodes, or all links' sources and destinations."""
        raise NotImplementedError

    def _seed_times(self, plan: Plan) -> torch.Tensor | None:
        raise NotImplementedError

    def _seed_options(self) -> dict[str, Any]:
        """Return what else ranks must agree on."""
        raise NotImplementedError

    def _metadata(self, seeds: Any, sample: _core.TypedSample) -> tuple[Any, ...]:
        raise NotImplementedError

    def _sample_natively(self, seeds: Any, seed: int) -> Output:
        raise NotImplementedError

    def _ask_sampler(self, seeds: Any) -> Output:
        raise NotImplementedError

    def _label(self, batch: Any, metadata: tuple[Any, ...]) -> None:
        raise NotImplementedError

    # Making a loader: `_open`, then the subclass sets `input_data`, and then `_start`.

    def _open(
        self,
        data: Any,
        sampler: Any,
        sampling: Mapping[str, Any],
        *,
        seed: int | None,
        comm: Communicator | None,
        device: Any,
        options: dict[str, Any],
    ) -> Source:
        """Take the loader's own entries out of `options`, which leaves torch's."""
        op = self._op
        _checks.refuse_unsupported(op, fuse=(options.pop("fuse"), None))
        if options.get("batch_size", 1) is None:
            raise ValueError(f"[{op}] Expected batch_size to be a positive integer, got None.")
        if comm is not None:
            ranks.refuse_samplers(op, options)
        for name in ("dataset", "collate_fn"):  # PyTorch Lightning passes them back.
            options.pop(name, None)
        self.transform = options.pop("transform")
        self.transform_sampler_output = options.pop("transform_sampler_output")
        self.custom_cls = options.pop("custom_cls", None)
        if (
            self.custom_cls
            and isinstance(data, Data | HeteroData)
            and type(data) is not self.custom_cls
        ):
            warnings.warn(
                f"[{op}] custom_cls has no effect on a {type(data).__name__}.", stacklevel=3
            )
        self._asked_to_filter = options.pop("filter_per_worker")
        self.filter_per_worker = self._asked_to_filter is None or bool(self._asked_to_filter)

        self._gpu = -1 if device is None else _gpu.torch_gpu(op, device)
        self._device = None if device is None else _core.Placement(self._gpu).name
        self._seeding = Seeding(op, seed, options.get("generator"))
        self._memo = Memo()
        self._owns_sampler = sampler is None
        if sampler is None:
            sampler = NeighborSampler(data, **sampling, device=device, _op=op)
            sampler.seeding = self._seeding
        elif not any(hasattr(sampler, f"sample_from_{kind}") for kind in ("nodes", "edges")):
            raise TypeError(
                f"[{op}] Expected neighbor_sampler to be a BaseSampler, got a "
                f"{type(sampler).__name__}."
            )
        self._sampler = sampler
        self._data = data
        return self._read()

    def _start(self, source: Source, comm: Communicator | None, options: dict[str, Any]) -> None:
        if self._is_native:
            self._seed_times(self._plan(source))
        count = len(self._seed_ids()[0])
        # PyG's own constructors know neither datasets nor all forms of seeds.
        positions: Any = range(count)
        torch.utils.data.DataLoader.__init__(self, positions, collate_fn=self.collate_fn, **options)
        self._count = count
        self._orders_itself = all(options.get(k) is None for k in ("sampler", "batch_sampler"))
        self._cores: list[list[int]] = []
        self._stats = Stats()
        self._place = (0, 1) if comm is None else (comm.rank, comm.size)
        self._progress: Progress | None = None
        self._bookmark: Bookmark | None = None
        self._workers: Workers | None = None
        if comm is not None:
            seeds = self._seeds_name, ranks.describe_seeds(self._op, *self._seed_ids())
            ranks.require_same_epochs(self._op, comm, source, seeds, self._epoch_options())
            self._seeding.follow_rank_zero(comm)

    @property
    def data(self) -> Any:
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        require_data(self._op, data)
        self._data = data
        if self._owns_sampler:
            self._sampler.data = data

    def set_epoch(self, epoch: int) -> None:
        """Make the next `iter()` that epoch. Otherwise each is the one after the last."""
        number = self._seeding.set_epoch(epoch)
        self._progress = None
        if self._bookmark is not None and self._bookmark.epoch != number:
            self._bookmark = None

    def state_dict(self) -> dict[str, Any]:
        """Return where the latest epoch stands, or, once it has ended, the start of the next."""
        mark = self._bookmark
        if mark is None and self._progress is not None and not self._progress.is_finished:
            mark = self._progress.bookmark()
        return (mark or Bookmark(*self._seeding.upcoming(), None)).as_state(self._shape())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next `iter()` yield the batches that remained, and go on from there."""
        mark = Bookmark.from_state(state_dict, self._shape())
        if self._orders_itself and (mark.done or 0) > len(self):
            raise ValueError(
                f"[load_state_dict] Expected at most {len(self)} batches, got {mark.done}."
            )
        self._seeding.restore(mark.seed, mark.epoch)
        self._progress, self._bookmark = None, mark

    def stats(self) -> dict[str, float]:
        """Return the seconds that all epochs' `batches` have taken so far.

        `sample`, `gather` and `copy`, which is for pinning or to a GPU, are summed over threads.
        `wait` is how long the training loop stood still for a batch.
        """
        return dataclasses.asdict(self._stats)

    def __len__(self) -> int:
        return self._dealing().steps if self._orders_itself else len(self.batch_sampler)  # type: ignore[arg-type]

    def __iter__(self) -> Any:
        with ranks.together(f"iter({self._op})", self._seeding.comm):
            source = self._read()
            plan = self._plan(source) if self._is_native else None
            pin = (
                self.pin_memory and (self._device or source.device) == "cpu" and _can_pin(self._op)
            )
            progress, first = self._next_progress()
            length = lambda: len(self) - first  # noqa: E731
            if plan is not None and not self._needs_processes():
                return self._native_epoch(plan, progress, length, pin=pin)
            return self._python_epoch(source, progress, length, pin=pin)

    def collate_fn(self, index: Sequence[int] | torch.Tensor) -> Any:
        """Sample one batch from the seeds at the positions `index`."""
        positions = inputs.checked_ids(self._op, "positions", index, len(self._seed_ids()[0]))
        out = self._sample(positions.numpy(), self._seeding.next_call())
        return self.filter_fn(out) if self.filter_per_worker else out

    def filter_fn(self, out: Output) -> Any:
        """Make the batch of a sample that `collate_fn` gave."""
        source = (
            self._sampler.current() if self._is_native and not self.custom_cls else self._read()
        )
        return self._hand_over(source, self._filter(source, out), pin=False)

    def make_in_worker(self, positions: Positions, seed: int, *, assembles: bool) -> Any:
        """Return a sample, or its batch, in a process that has its own copy of this loader."""
        self._gpu = -1  # The consumer moves the batch.
        if self._owns_sampler:
            self._sampler.gpu = -1
        out = self._sample(positions, seed)
        if not assembles:
            return out
        with seeded_torch(seed ^ 1):  # So that a random transform does not depend on the worker.
            return self.filter_fn(out)

    @contextlib.contextmanager
    def enable_cpu_affinity(
        self, loader_cores: Sequence[int | Sequence[int]] | None = None
    ) -> Iterator[None]:
        """Keep each worker of the epochs started inside on its own core, or list of cores."""
        op = "enable_cpu_affinity"
        cores = loader_cores or sorted(os.sched_getaffinity(0))[: self.num_workers]
        if self.num_workers == 0 or len(cores) != self.num_workers:
            raise ValueError(
                f"[{op}] Expected at least one worker and cores for each, got "
                f"num_workers={self.num_workers} and the cores {list(cores)}."
            )
        lists = [entry if isinstance(entry, Sequence) else [entry] for entry in cores]
        before, self._cores = self._cores, [_checks.integers(op, "cores", c) for c in lists]
        try:
            yield
        finally:
            self._cores = before

    def check_worker_number_rationality(self) -> None:
        """Skip torch's warning about too many worker processes, as they are threads as a rule."""

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_progress": None, "_workers": None}

    @property
    def _is_native(self) -> bool:
        """Whether the core can do all that the sampler would."""
        sampler = self._sampler
        if self._owns_sampler:
            return True
        kind = type(sampler)
        return (
            isinstance(sampler, NeighborSampler)
            and kind.sample_from_nodes is NeighborSampler.sample_from_nodes
            and kind.sample_from_edges is NeighborSampler.sample_from_edges
            and _is_same_data(sampler.data, self._data)
            and sampler.gpu == self._gpu
        )

    def _needs_processes(self) -> bool:
        has_hooks = self.transform is not None or self.transform_sampler_output is not None
        wanted = self.worker_init_fn is not None or (self._asked_to_filter and has_hooks)
        return self.num_workers > 0 and bool(wanted or not self._is_native)

    def _read(self) -> Source:
        if self._is_native:
            source: Source = self._sampler.read(self.custom_cls)
            return source
        return read_source(self._op, self._data, self._memo, self._gpu, self.custom_cls)

    def _sample(self, positions: Positions, seed: int) -> Output:
        seeds = inputs.at(self.input_data, positions)
        if self._is_native:
            return self._sample_natively(seeds, seed)
        with seeded_torch(seed):
            return self._ask_sampler(seeds)

    def _native_epoch(
        self, plan: Plan, progress: Progress, length: Callable[[], int], *, pin: bool
    ) -> Epoch:
        source, op = plan.source, self._op
        # A hook may change the sample, and then nothing can be gathered ahead.
        ahead = None if self.transform_sampler_output is not None else ReadAhead(plan)
        options: dict[str, Any] = {
            "index_dtype": _arrays.dtype_name(source.index_dtype),
            "gpu": source.gpu,
            "threads": self.num_workers,
            "depth": self.num_workers * (self.prefetch_factor or 0),
            "cores": self._cores,
        }
        columns = dict(zip(("nodes", "destinations"), self._seed_ids(), strict=False))
        if (times := self._seed_times(plan)) is not None:
            columns["times"] = times

        def seeds_at(positions: Positions) -> _core.Seeds:
            # NumPy does the indexing, since torch would wake its thread pool for it.
            return _core.Seeds(
                **{k: _arrays.to_core(op, k, c.numpy()[positions]) for k, c in columns.items()}
            )

        def finish(made: _core.Batch, positions: Positions) -> Any:
            seeds = inputs.at(self.input_data, positions)
            out, indices = plan.output(made.sample, self._metadata(seeds, made.sample))
            if ahead is None:
                batch = self._filter(source, out)
            else:
                batch = assemble(op, source, out, indices=indices, rows=ahead.rows_of(made))
                self._label(batch, out.metadata)
            batch = self._hand_over(source, batch, pin=pin)
            progress.hand_over()
            return batch

        return Epoch(
            lambda: _core.Pipeline(plan.core, **(ahead.tables() if ahead else {}), **options),
            seeds_at,
            progress.requests(),
            finish,
            key=progress.key,
            length=length,
            on_end=progress.end,
            lenders=ahead.lenders if ahead else (),
            gpu=source.gpu,
            timeout=self.timeout,
            stats=self._stats,
        )

    def _python_epoch(
        self, source: Source, progress: Progress, length: Callable[[], int], *, pin: bool
    ) -> PythonEpoch:
        made: Iterator[Any] = itertools.starmap(self._sample, jobs_of(progress))
        is_assembled = False
        if self._needs_processes():
            workers = self._workers
            if workers is None:
                # A forked process cannot use the GPU.
                on_host = self._device in (None, "cpu") and not _uses_gpu(source)
                workers = Workers(
                    self, assembles=self.filter_per_worker and on_host, cores=self._cores
                )
                self._workers = workers if self.persistent_workers else None
            made, is_assembled = workers.run(progress), workers.assembles

        def finish(out: Any) -> Any:
            if is_assembled:
                return self._pinned(out) if pin else out
            return self._hand_over(source, self._filter(source, out), pin=pin)

        return PythonEpoch(made, finish, progress, length, self._stats)

    def _filter(self, source: Source, out: Output) -> Any:
        if self.transform_sampler_output is not None:
            out = self.transform_sampler_output(out)
        permutation = getattr(self._sampler, "edge_permutation", None)
        batch = assemble(self._op, source, out, permutation=permutation)
        self._label(batch, out.metadata)
        return batch

    def _hand_over(self, source: Source, batch: Any, *, pin: bool) -> Any:
        if self._device is not None or source.gpu >= 0:
            move_tensors(batch, self._device or source.device)  # Those that the core did not make.
        if self.transform is not None:
            batch = self.transform(batch)
        return self._pinned(batch) if pin else batch

    def _pinned(self, batch: Any) -> Any:
        start = time.perf_counter()
        batch = pin_memory(batch)  # type: ignore[no-untyped-call]
        self._stats.copy += time.perf_counter() - start
        return batch

    def _next_progress(self) -> tuple[Progress, int]:
        """Return the next epoch's, and how many of its batches an earlier run has had."""
        mark, self._bookmark = self._bookmark, None
        resumes = mark is not None and mark.done is not None
        key, first = self._seeding.next_epoch(resumes=resumes), (mark and mark.done) or 0
        requests: Iterator[Request]
        if self._orders_itself:
            requests = self._dealing().requests(*key, first)
        elif mark is not None and mark.rest is not None:
            requests = enumerate(mark.rest, first)
        else:
            name, batches = "the sampler's positions", self.batch_sampler or ()
            chosen = (inputs.checked_ids(self._op, name, i, self._count).numpy() for i in batches)
            requests = itertools.islice(enumerate(chosen), first, None)
        saves_rest = not self._orders_itself and _is_sized(self.batch_sampler)
        self._progress = Progress(key, first, requests, saves_rest=saves_rest)
        return self._progress, first

    def _dealing(self) -> Dealing:
        shuffle = isinstance(self.sampler, torch.utils.data.RandomSampler)
        return Dealing(self._count, self.batch_size or 1, shuffle, self.drop_last, *self._place)

    def _batching(self) -> dict[str, Any]:
        shuffle = self._orders_itself and self._dealing().shuffle
        return {"batch_size": self.batch_size, "shuffle": shuffle, "drop_last": self.drop_last}

    def _shape(self) -> dict[str, Any]:
        """Return what decides which seeds a batch has. All ranks may load the state of one."""
        return {
            "seeds": self._count,
            **self._batching(),
            "sampler": not self._orders_itself,
            "ranks": self._place[1],
        }

    def _epoch_options(self) -> dict[str, Any]:
        names = (
            "replace",
            "subgraph_type",
            "disjoint",
            "temporal_strategy",
            "time_attr",
            "weight_attr",
        )
        counts = getattr(self._sampler, "num_neighbors", None)
        return {
            "num_neighbors": getattr(counts, "values", None)
            if isinstance(counts, NumNeighbors)
            else None,
            **{name: getattr(self._sampler, name, None) for name in names},
            **self._seed_options(),
            **self._batching(),
        }


def _is_same_data(one: Any, other: Any) -> bool:
    if isinstance(one, tuple | list) and isinstance(other, tuple | list):
        return list(map(id, one)) == list(map(id, other))
    return one is other


def _is_sized(sampler: Any) -> bool:
    try:
        len(sampler)
    except (TypeError, NotImplementedError):
        return False
    return True


def _uses_gpu(source: Source) -> bool:
    values = [n.values for n in source.nodes.values()] + [e.values for e in source.edges.values()]
    devices = (getattr(value, "device", "") for own in values for value in own.values())
    return source.gpu >= 0 or any(str(device).startswith("cuda") for device in devices)


def _can_pin(op: str) -> bool:
    if not torch.cuda.is_available():
        warnings.warn(f"[{op}] pin_memory=True has no effect without a GPU.", stacklevel=3)
        return False
    return True
