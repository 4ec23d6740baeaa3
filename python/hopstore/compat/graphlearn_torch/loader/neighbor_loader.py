"""Batches that grow from seed nodes."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from hopstore import _arrays, _core
from hopstore._numpy import np
from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch import _devices, _tensors
from hopstore.compat.graphlearn_torch._arguments import older_order
from hopstore.compat.graphlearn_torch._errors import expect
from hopstore.compat.graphlearn_torch.data.dataset import Dataset
from hopstore.compat.graphlearn_torch.loader._assembly import Assembly
from hopstore.compat.graphlearn_torch.loader._columns import OP, ReadAhead, columns_of
from hopstore.compat.graphlearn_torch.sampler import _plans
from hopstore.compat.graphlearn_torch.sampler._plans import Ids, Way
from hopstore.compat.graphlearn_torch.sampler.base import NodeSamplerInput
from hopstore.compat.graphlearn_torch.sampler.neighbor_sampler import (
    NeighborSampler,
    checked_seeds,
)

# Upstream's workers and pinned memory serve only the batching of seeds.
_WITHOUT_EFFECT = (
    "persistent_workers",
    "worker_init_fn",
    "multiprocessing_context",
    "pin_memory",
    "pin_memory_device",
)


class NeighborLoader:
    """Yields PyG's `Data` or `HeteroData`, or with `as_pyg_v1` what `sample_pyg_v1` returns.

    `kwargs` are those of torch's `DataLoader`, which batches the seeds. `num_workers` counts the
    threads that make batches ahead. Each `iter()` starts an epoch, and reads `data`'s features and
    labels anew.
    """

    @older_order(8, "strategy", "device", "as_pyg_v1")
    def __init__(
        self,
        data: Dataset,
        num_neighbors: Any,
        input_nodes: Any,
        neighbor_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        with_edge: bool = False,
        with_weight: bool = False,
        strategy: str = "random",
        device: Any = "cuda:0",
        as_pyg_v1: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        expect(OP, isinstance(data, Dataset), "data to be a Dataset", type(data).__name__)
        if neighbor_sampler is None:
            expect(OP, data.graph is not None, "a dataset with a graph", "one without")
            options = with_edge, False, with_weight, strategy, data.edge_dir, seed
            neighbor_sampler = NeighborSampler(data.graph, num_neighbors, device, *options)
        self.data = data
        self.sampler = neighbor_sampler
        self.input_nodes = input_nodes
        self.as_pyg_v1 = as_pyg_v1
        self.device = _devices.torch_device(_devices.gpu_of(OP, device))
        input_type, self._seeds = _read_input(input_nodes)
        is_typed = isinstance(getattr(neighbor_sampler, "graph", data.graph), Mapping)
        self._input_type = input_type if is_typed else None

        for name in _WITHOUT_EFFECT:
            kwargs.pop(name, None)
        pacing = {
            k: kwargs.pop(k, None) or 0 for k in ("num_workers", "prefetch_factor", "timeout")
        }
        for name, value in pacing.items():
            expect(OP, value >= 0, f"{name} of 0 or more", value)
        self._threads, prefetch_factor, self._timeout = pacing.values()
        self._depth = self._threads * prefetch_factor
        if seed is not None and kwargs.get("generator") is None:
            kwargs["generator"] = torch.Generator().manual_seed(int(seed) % (1 << 64))
        self._collates = kwargs.get("collate_fn") is not None
        items: Any = torch.from_numpy(self._seeds)
        if not self._collates:  # Positions are batched much faster than tensors of one element.
            items, kwargs["collate_fn"] = range(len(items)), functools.partial(_at, self._seeds)
        shuffle = shuffle and len(items) > 0
        self._batches = torch.utils.data.DataLoader(
            items, batch_size, shuffle, drop_last=drop_last, **kwargs
        )
        self._way()  # It checks the arguments against each other.

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        sampler, input_type, assembly = self.sampler, self._input_type, None
        if not self.as_pyg_v1:
            assembly = Assembly(columns_of(self.data, sampler, input_type, self.device))
        if (way := self._way()) is not None:
            return self._made_ahead(way, assembly)
        seeds = map(torch.as_tensor, self._batches)
        if assembly is None:
            return map(sampler.sample_pyg_v1, seeds)
        return (assembly(sampler.sample_from_nodes(NodeSamplerInput(s, input_type))) for s in seeds)

    def _way(self) -> Way | None:
        """Return how the core samples, unless the user's code has a part in it."""
        method = "sample_pyg_v1" if self.as_pyg_v1 else "sample_from_nodes"
        own = getattr(self.sampler, method, None)
        expect(OP, callable(own), f"a sampler with {method}", type(self.sampler).__name__)
        if self._collates or getattr(own, "__func__", None) is not getattr(NeighborSampler, method):
            return None
        sampler: NeighborSampler = self.sampler
        return sampler._layers(OP) if self.as_pyg_v1 else sampler._hops(OP, self._input_type)

    def _made_ahead(self, way: Way, assembly: Assembly | None) -> Iterator[Any]:
        from hopstore._epoch import Epoch  # It imports NumPy.

        sampler: NeighborSampler = self.sampler
        columns = assembly.columns if assembly else []
        ahead = ReadAhead(way, self._seeds, columns, _devices.torch_device(way.gpu))
        plan = sampler._plan(way, ahead.counts)
        options: dict[str, Any] = {"gpu": way.gpu, "threads": self._threads, "depth": self._depth}
        batches = iter(self._batches)
        # A DataLoader draws this in any case, so torch's generator is used just as it is by one.
        seed = batches._base_seed if sampler.seed is None else sampler._next_seed()

        def finish(made: _core.Batch, seeds: Ids) -> Any:
            if assembly is None:
                return plan.layers(made.sample, seeds)
            return assembly(*sampler._read(plan, made.sample, seeds), ahead.rows(made))

        return Epoch(
            lambda: _core.Pipeline(plan.core, **ahead.tables(plan), **options),
            lambda seeds: _core.Seeds(_arrays.to_core(OP, "seeds", plan.stand_ins(seeds))),
            enumerate(map(_plans.distinct, batches)),
            finish,
            key=(int(seed), 0),
            length=self._batches.__len__,
            lenders=ahead.lenders,
            gpu=way.gpu,
            timeout=self._timeout,
        )


def _read_input(input_nodes: Any) -> tuple[Any, Ids]:
    input_type = None
    if isinstance(input_nodes, tuple | list) and len(input_nodes) == 2:  # noqa: SIM102
        if input_nodes[0] is None or isinstance(input_nodes[0], str):
            input_type, input_nodes = input_nodes
    ids = _tensors.as_tensor(OP, "input_nodes", input_nodes)
    if ids.dtype == torch.bool and ids.dim() == 1:
        ids = ids.nonzero()[:, 0]
    return input_type, checked_seeds(OP, "input_nodes", ids)


def _at(seeds: Ids, positions: Any) -> Ids:
    return np.atleast_1d(seeds[np.asarray(positions, np.int64)])
