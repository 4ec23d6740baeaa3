"""PyG's NeighborLoader, sampled and gathered by the core."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch_geometric.loader
from torch.utils.data._utils.pin_memory import pin_memory
from torch_geometric.data import Data
from torch_geometric.sampler import SamplerOutput
from torch_geometric.sampler.base import SubgraphType

from hopstore import _arrays, _checks, _core, _gpu
from hopstore._dealing import Dealing, Positions
from hopstore._epoch import Epoch, Stats
from hopstore.comm import Communicator
from hopstore.graph import wrap_sample
from hopstore.pyg import inputs, ranks
from hopstore.pyg.attributes import move_tensors
from hopstore.pyg.sampler import LoaderSampler, sampler_output
from hopstore.pyg.seeding import ITER_OP, Seeding
from hopstore.pyg.source import Source, tables_of
from hopstore.pyg.topology import OP


class NeighborLoader(torch_geometric.loader.NeighborLoader):  # type: ignore[misc]
    """Yields PyG's neighbour batches from a `Data` or a hopstore dataset.

    It takes PyG's arguments, and `seed`: with one, the batches depend only on it and the epoch.
    They are made ahead and in order on `num_workers` threads, by default one for each core, and
    are the same for any number. The loader borrows `data`'s tensors, and looks at `data` again
    at each `iter()`. With `device`, every tensor of a batch is there. An option that this release
    lacks raises NotImplementedError.

    With `comm`, making it is collective: all ranks pass the same seeds, and each gets its share in
    equally many batches. `iter()` is collective only if rank 0 has no `seed`, and `next()` never.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: torch.Tensor | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        *,
        seed: int | None = None,
        comm: Communicator | None = None,
        device: Any = None,
        fuse: str | None = None,
        **kwargs: Any,
    ) -> None:
        with ranks.together(OP, comm):
            inputs.require_homogeneous(data)
            if input_time is not None and time_attr is None:
                raise ValueError(f"[{OP}] Expected time_attr to be set, since input_time is.")
            _checks.refuse_unsupported(
                OP,
                subgraph_type=(SubgraphType(subgraph_type).value, "directional"),
                directed=(bool(directed), True),
                disjoint=(bool(disjoint), False),
                time_attr=(time_attr, None),
                temporal_strategy=(temporal_strategy, "uniform"),
                weight_attr=(weight_attr, None),
                neighbor_sampler=(neighbor_sampler, None),
                custom_cls=(kwargs.get("custom_cls"), None),
                fuse=(fuse, None),
            )
            if kwargs.get("batch_size", 1) is None:
                raise ValueError(f"[{OP}] Expected batch_size to be a positive integer, got None.")
            if comm is not None:
                ranks.refuse_samplers(kwargs)

            gpu = -1 if device is None else _gpu.torch_gpu(OP, device)
            self._device = None if device is None else _core.Placement(gpu).name
            self._seeding = Seeding(seed, kwargs.get("generator"))
            sampler = LoaderSampler(
                data,
                num_neighbors,
                replace=replace,
                is_sorted=is_sorted,
                seeding=self._seeding,
                gpu=gpu,
            )
            graph = sampler.read().graph
            seeds, input_id = inputs.seeds_and_input_ids(
                input_nodes, kwargs.pop("input_id", None), graph.num_nodes
            )
            self.node_sampler = sampler
            super().__init__(
                Data(num_nodes=graph.num_nodes),  # PyG's constructor knows no datasets.
                sampler.fanouts,
                input_nodes=seeds,
                input_id=input_id,
                transform=transform,
                transform_sampler_output=transform_sampler_output,
                filter_per_worker=filter_per_worker,
                neighbor_sampler=sampler,
                **kwargs,
            )
            self.data = data
            self.input_nodes = input_nodes
            self._orders_itself = all(kwargs.get(k) is None for k in ("sampler", "batch_sampler"))
            self._refuse_worker_hook()
            self._cores: list[list[int]] = []
            self._stats = Stats()
            self._place = (0, 1) if comm is None else (comm.rank, comm.size)
            if comm is not None:
                ranks.require_same_epochs(
                    comm,
                    graph,
                    seeds,
                    num_neighbors=sampler.fanouts,
                    replace=sampler.replace,
                    batch_size=self.batch_size,
                    shuffle=self._dealing().shuffle,
                    drop_last=self.drop_last,
                )
                self._seeding.follow_rank_zero(comm)

    @property
    def data(self) -> Any:
        return self.node_sampler.data

    @data.setter
    def data(self, data: Any) -> None:
        inputs.require_homogeneous(data)
        self.node_sampler.data = data

    def set_epoch(self, epoch: int) -> None:
        """Make the next `iter()` that epoch. Otherwise each is the one after the last."""
        self._seeding.set_epoch(epoch)

    def stats(self) -> dict[str, float]:
        """Return the seconds that all epochs' `batches` have taken so far.

        `sample`, `gather` and `copy`, which is for pinning or to a GPU, are summed over threads.
        `wait` is how long the training loop stood still for a batch.
        """
        return dataclasses.asdict(self._stats)

    def __len__(self) -> int:
        return self._dealing().steps if self._orders_itself else len(self.batch_sampler)

    def __iter__(self) -> Epoch:
        with ranks.together(ITER_OP, self._seeding.comm):
            return self._next_epoch()

    def _next_epoch(self) -> Epoch:
        self._refuse_worker_hook()
        sampler = self.node_sampler
        source = sampler.read()
        # A hook may change the sample, and then nothing can be gathered ahead.
        hooked = self.transform_sampler_output is not None
        pin = self.pin_memory and (self._device or source.device) == "cpu" and _can_pin()
        nodes, edges = ([], []) if hooked else (source.node_attributes, source.edge_attributes)
        options: dict[str, Any] = {
            "graph": source.graph.core,
            "fanouts": sampler.fanouts,
            "replace": sampler.replace,
            "index_dtype": _arrays.dtype_name(source.index_dtype),
            "gpu": source.gpu,
            "threads": self.num_workers,
            "depth": self.num_workers * (self.prefetch_factor or 0),
            "cores": self._cores,
        }
        labels = self.input_data.input_id

        def finish(made: _core.Batch, positions: Positions) -> Any:
            # NumPy does the indexing, since torch would wake its thread pool for it.
            input_id = positions.copy() if labels is None else labels.numpy()[positions]
            sample = wrap_sample(made.sample, _arrays.to_torch)
            out = sampler_output(sample, torch.from_numpy(input_id))
            if hooked:
                batch = self._filter(source, out)
            else:
                batch = source.assemble(out, sample.edge_index, made.node_rows, made.edge_rows)
            return self._hand_over(source, batch, pin=pin)

        key = self._seeding.next_epoch()
        return Epoch(
            lambda: _core.Pipeline(
                node_tables=tables_of(nodes), edge_tables=tables_of(edges), **options
            ),
            self.input_data.node.numpy(),
            self._positions(*key),
            finish,
            key=key,
            length=self.__len__,
            numbers=self._dealing().numbers if self._orders_itself else None,
            lenders=[a.lender for a in (*nodes, *edges) if a.lender is not None],
            gpu=source.gpu,
            timeout=self.timeout,
            stats=self._stats,
        )

    def collate_fn(self, index: Sequence[int] | torch.Tensor) -> Any:
        """Sample one batch from the seeds at the positions `index`."""
        return super().collate_fn(inputs.checked_ids("positions", index, len(self.dataset)))

    def filter_fn(self, out: SamplerOutput) -> Any:
        """Make the batch of a sample that `collate_fn` gave."""
        source = self.node_sampler.read()
        return self._hand_over(source, self._filter(source, out), pin=False)

    @contextlib.contextmanager
    def enable_cpu_affinity(
        self, loader_cores: Sequence[int | Sequence[int]] | None = None
    ) -> Iterator[None]:
        """Keep each thread of the epochs started inside on its own core, or list of cores."""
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
        """Skip torch's warning about too many worker processes, as there are none."""

    def _refuse_worker_hook(self) -> None:
        if self.num_workers > 0:  # Otherwise torch would not call it either.
            _checks.refuse_unsupported(OP, worker_init_fn=(self.worker_init_fn, None))

    def _filter(self, source: Source, out: SamplerOutput) -> Data:
        if self.transform_sampler_output is not None:
            out = self.transform_sampler_output(out)
        return source.assemble(out, torch.stack([out.row, out.col]))

    def _hand_over(self, source: Source, batch: Any, *, pin: bool) -> Any:
        if self._device is not None or source.gpu >= 0:
            move_tensors(batch, self._device or source.device)  # Those that the core did not make.
        if self.transform is not None:
            batch = self.transform(batch)
        if pin:
            start = time.perf_counter()
            batch = pin_memory(batch)  # type: ignore[no-untyped-call]
            self._stats.copy += time.perf_counter() - start
        return batch

    def _positions(self, seed: int, epoch: int) -> Iterator[Positions]:
        count = len(self.dataset)
        if not self._orders_itself:
            name = "the sampler's positions"
            return (inputs.checked_ids(name, index, count).numpy() for index in self.batch_sampler)
        return self._dealing().positions(seed, epoch)

    def _dealing(self) -> Dealing:
        shuffle = isinstance(self.sampler, torch.utils.data.RandomSampler)
        return Dealing(len(self.dataset), self.batch_size, shuffle, self.drop_last, *self._place)


def _can_pin() -> bool:
    if not torch.cuda.is_available():
        warnings.warn(f"[{OP}] pin_memory=True has no effect without a GPU.", stacklevel=4)
        return False
    return True
