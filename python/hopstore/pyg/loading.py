"""The DataLoader that the node loader and the link loader both are."""

from __future__ import annotations

import contextlib
import functools
import os
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory
from torch_geometric.data import Data, HeteroData

from hopstore import _checks, _core, _gpu
from hopstore._epoch import Stats
from hopstore.comm import Communicator
from hopstore.pyg import ranks, traits, workers
from hopstore.pyg.making import BatchMaking
from hopstore.pyg.memo import Memo
from hopstore.pyg.native_epoch import native_epoch
from hopstore.pyg.python_epoch import python_epoch
from hopstore.pyg.sampler import NeighborSampler
from hopstore.pyg.schedule import Schedule
from hopstore.pyg.seeding import Seeding
from hopstore.pyg.source import Source

_SAMPLING = ("num_neighbors", *traits.SAMPLING, "is_sorted", "directed")
_READ_BACK = ("data", "transform", "transform_sampler_output", "filter_per_worker", "fuse")


class Loading(BatchMaking):
    """Runs epochs. A constructor calls `_open`, sets `input_data`, and calls `_start`."""

    def _open(self, arguments: Mapping[str, Any]) -> Source:
        """Take the constructor's `locals()`, and leave only torch's options in its `kwargs`."""
        op, options = self._op, arguments["kwargs"]
        # PyTorch Lightning makes a loader again from those of `vars` that are named as arguments.
        for name, value in arguments.items():
            if name in _READ_BACK:
                vars(self)[name] = value
            elif name not in ("self", "op", "kwargs"):
                vars(self).setdefault(name, value)  # A subclass may have its own of that name.
        for name in ("dataset", "collate_fn"):  # And it passes these back.
            options.pop(name, None)
        vars(self)["input_id"] = options.get("input_id")
        self.custom_cls = options.pop("custom_cls", None)

        data, sampler, device = (arguments[key] for key in ("data", "neighbor_sampler", "device"))
        self._check_arguments(arguments)
        self._memo = Memo()
        self._filters_early = arguments["filter_per_worker"] in (None, True)
        self._gpu = -1 if device is None else _gpu.torch_gpu(op, device)
        self._device = None if device is None else _core.Placement(self._gpu).name
        seed, generator = arguments["seed"], options.get("generator")
        if seed is None and generator is None and isinstance(sampler, NeighborSampler):
            seed = sampler.seeding.fixed_seed
        self._seeding = Seeding(op, seed, generator)
        self._sampler, self._owns_sampler = sampler, sampler is None
        if sampler is None:
            sampling = {name: arguments[name] for name in _SAMPLING}
            self._sampler = NeighborSampler(data, **sampling, device=device, _op=op)
            self._sampler.seeding = self._seeding
        return self._read()

    def _check_arguments(self, arguments: Mapping[str, Any]) -> None:
        op, options = self._op, arguments["kwargs"]
        data, sampler = arguments["data"], arguments["neighbor_sampler"]
        if options.get("batch_size", 1) is None and options.get("batch_sampler") is None:
            raise ValueError(f"[{op}] Expected batch_size to be a positive integer, got None.")
        if arguments["comm"] is not None:
            ranks.refuse_samplers(op, options)
        methods = ("sample_from_nodes", "sample_from_edges")
        if sampler is not None and not any(hasattr(sampler, name) for name in methods):
            raise TypeError(
                f"[{op}] Expected neighbor_sampler to be a BaseSampler, got a "
                f"{type(sampler).__name__}."
            )
        for name in ("transform", "transform_sampler_output", "worker_init_fn", "custom_cls"):
            hook = vars(self).get(name, options.get(name))
            if hook is not None and not callable(hook):
                raise TypeError(
                    f"[{op}] Expected {name} to be callable, got a {type(hook).__name__}."
                )
        if isinstance(data, Data | HeteroData) and self.custom_cls not in (None, type(data)):
            warnings.warn(
                f"[{op}] custom_cls has no effect on a {type(data).__name__}.", stacklevel=4
            )

    def _start(self, source: Source, comm: Communicator | None, options: dict[str, Any]) -> None:
        if self._is_native:
            self._seed_times(self._plan(source))  # For its checks.
        if self._fused(source) and not self._plan(source).core.keeps_hops:
            raise ValueError(
                f"[{self._op}] Expected subgraph_type='directional' and at least one hop for "
                "fuse='mean', got another."
            )
        if options.get("batch_size", 1) is None:
            del options["batch_size"]  # That is how a loader with a batch_sampler reports it.
        # PyG's own constructors know neither datasets nor all forms of seeds.
        positions: Any = range(len(self._seed_ids()[0]))
        if not positions and options.get("shuffle"):
            options["shuffle"] = False  # torch refuses it, but a rank must still serve the others.
        torch.utils.data.DataLoader.__init__(self, positions, **options)
        del vars(self)["collate_fn"]  # torch's default would hide the method.
        is_sampled = any(options.get(name) is not None for name in ("sampler", "batch_sampler"))
        self._schedule = Schedule(self._op, self._seeding, self, is_sampled=is_sampled)
        self._cores: list[list[int]] = []
        self._stats = Stats()
        self._workers: workers.Workers | None = None
        if comm is not None:
            agreed = {**traits.of_graph(source), **self._traits(), **traits.of_labels(self)}
            ranks.require_same(self._op, comm, agreed)
            self._schedule.share_with(comm)

    @property
    def filter_per_worker(self) -> bool:
        return self._filters_early

    @filter_per_worker.setter
    def filter_per_worker(self, value: bool) -> None:
        self._filters_early = bool(value)

    def set_epoch(self, epoch: int) -> None:
        """Make the next `iter()` that epoch. Otherwise each is the one after the last."""
        self._schedule.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return where the latest epoch stands, or, once it has ended, the start of the next."""
        return self._schedule.state(self._traits())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next `iter()` yield the batches that remained, and go on from there."""
        self._schedule.load(state_dict, self._traits())

    def stats(self) -> dict[str, float]:
        """Return the seconds that all epochs' `batches` have taken so far.

        `sample`, `gather` and `copy`, which is for pinning or to a GPU, are summed over workers.
        `wait` is how long the training loop stood still for a batch. Across hosts, `bytes_sent` is
        this rank's, and `cache_hit_rate` the share of its `remote_rows` that its host had cached.
        `bytes_sent` grows until all ranks' epochs have ended. What is read only as a batch is
        handed over, as with `transform_sampler_output`, counts in `comm.traffic()` instead.
        """
        return self._stats.report()

    def __len__(self) -> int:
        return len(self._schedule)

    def __iter__(self) -> Any:
        with ranks.together(f"iter({self._op})", self._schedule.comm):
            self._epochs += 1
            source = self._read()
            plan = self._plan(source) if self._is_native else None
            on_host = (self._device or source.device) == "cpu"
            pin = self._pinned if self.pin_memory and on_host and _can_pin(self._op) else None
            progress = self._schedule.next_epoch()
            if plan is None or self._has_own_steps or self._needs_processes():
                return python_epoch(self, source, progress, pin)
            self._workers = None  # An earlier epoch may have had persistent ones.
            return native_epoch(self, plan, progress, pin)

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
        # A worker is sent its positions, and what chooses them may not be fit for pickling.
        left_out = ("_schedule", "sampler", "batch_sampler") if workers.is_starting() else ()
        return {**vars(self), **dict.fromkeys(("comm", "_workers", *left_out))}

    def _needs_processes(self) -> bool:
        has_hooks = self.transform is not None or self.transform_sampler_output is not None
        was_asked = self._filters_early and vars(self)["filter_per_worker"]
        return self.num_workers > 0 and bool(
            not self._is_native
            or self._has_own_steps
            or workers.has_init_fn(self)
            or (was_asked and has_hooks)
        )

    def _pinned(self, batch: Any) -> Any:
        start = time.perf_counter()
        batch = pin_memory(batch)  # type: ignore[no-untyped-call]
        self._stats.copy += time.perf_counter() - start
        return batch

    def _traits(self) -> dict[str, str]:
        """Return what decides an epoch's batches, but for the data and the random seed."""
        options = {**traits.of_sampler(self._sampler), **self._seed_options()}
        return {**self._seed_traits, **traits.shown({**options, **self._schedule.batching})}

    @functools.cached_property
    def _seed_traits(self) -> dict[str, str]:
        return {
            "class": self._op,
            self._seeds_name: traits.digest("seeds", *self._seed_ids()),
            "seed times": traits.digest("times", self.input_data.time),
        }


def _can_pin(op: str) -> bool:
    if not torch.cuda.is_available():
        warnings.warn(f"[{op}] pin_memory=True has no effect without a GPU.", stacklevel=3)
        return False
    return True
