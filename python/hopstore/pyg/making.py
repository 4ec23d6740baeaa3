"""The steps from a loader's seeds to a batch, and what each kind of loader supplies for them."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any

import torch

from hopstore import _core
from hopstore._dealing import Positions
from hopstore.pyg import fusing, inputs
from hopstore.pyg.assembly import ReadAhead, assemble
from hopstore.pyg.attributes import Attribute, move_tensors
from hopstore.pyg.memo import Memo
from hopstore.pyg.plan import Output, Plan
from hopstore.pyg.reading import is_store_pair, read_source, require_data
from hopstore.pyg.reading_stores import lends_tables
from hopstore.pyg.sampler import NeighborSampler
from hopstore.pyg.seeding import Seeding, fixed_draws
from hopstore.pyg.source import NodeKey, Source


class BatchMaking(torch.utils.data.DataLoader[Any], abc.ABC):
    """Samples, fetches features, sets the seeds' attributes and transforms, in that order."""

    _op: str
    _seeds_name: str  # The argument that they come from.

    input_data: Any  # PyG's record of all seeds.
    transform: Callable[[Any], Any] | None
    transform_sampler_output: Callable[[Any], Any] | None
    custom_cls: Any
    fuse: str | None
    _sampler: Any
    _owns_sampler = False
    _epochs = 0  # That have started.
    _filters_early: bool  # Whether `collate_fn` calls `filter_fn`.
    _seeding: Seeding
    _memo: Memo
    _gpu: int
    _device: str | None

    @abc.abstractmethod
    def _plan(self, source: Source) -> Plan:
        """Return how the core samples `source` from this loader's seeds."""

    @abc.abstractmethod
    def _seed_ids(self) -> list[torch.Tensor]:
        """Return all seed nodes, or all links' sources and destinations."""

    @abc.abstractmethod
    def _seed_times(self, plan: Plan) -> torch.Tensor | None:
        """Return a time for each seed, if sampling is by time."""

    @abc.abstractmethod
    def _seed_options(self) -> dict[str, Any]:
        """Return what else decides the batches, as values whose `repr` tells them apart."""

    @abc.abstractmethod
    def _metadata(self, seeds: Any, sample: _core.TypedSample) -> tuple[Any, ...]:
        """Return the `metadata` of PyG's sampler output."""

    @abc.abstractmethod
    def _sample_natively(self, seeds: Any, seed: int) -> Output:
        """Return the core's sample."""

    @abc.abstractmethod
    def _ask_sampler(self, seeds: Any) -> Output:
        """Return a custom sampler's."""

    @abc.abstractmethod
    def _label(self, batch: Any, metadata: tuple[Any, ...]) -> None:
        """Set the attributes that belong to the seeds."""

    @property
    def data(self) -> Any:
        return self._sampler.data if self._owns_sampler else vars(self)["data"]

    @data.setter
    def data(self, data: Any) -> None:
        require_data(self._op, data)
        vars(self)["data"] = data
        if self._owns_sampler:
            self._sampler.data = data

    def collate_fn(self, index: Sequence[int] | torch.Tensor) -> Any:
        """Sample one batch from the seeds at the positions `index`."""
        positions = inputs.checked_ids(self._op, "positions", index, len(self._seed_ids()[0]))
        out = self._sample(positions.numpy(), self._seeding.next_call())
        return self.filter_fn(out) if self._filters_early else out

    def filter_fn(self, out: Output) -> Any:
        """Make the batch of a sample that `collate_fn` gave."""
        source = self._current()
        return self._transformed(source, self._filter(source, out))

    @property
    def _is_native(self) -> bool:
        """Whether the core can do all that the sampler would."""
        sampler = self._sampler
        return (
            isinstance(sampler, NeighborSampler)
            and _has_methods_of(NeighborSampler, sampler, "sample_from_nodes", "sample_from_edges")
            and _is_same_data(sampler.data, self.data)
            and sampler.gpu == self._gpu
        )

    @property
    def _has_own_steps(self) -> bool:
        """Whether a user has replaced `collate_fn` or `filter_fn`, which epochs must then call."""
        return not _has_methods_of(BatchMaking, self, "collate_fn", "filter_fn")

    def _read(self) -> Source:
        if self._is_native:
            source: Source = self._sampler.read(self.custom_cls)
            return source
        return self._read_data()

    def _read_data(self) -> Source:
        return read_source(self._op, self.data, self._memo, self._gpu, self.custom_cls)

    def _current(self) -> Source:
        """Return `_read` within an epoch, in which stores that are not ours are not asked again."""
        if self._is_native and not self.custom_cls:
            source: Source = self._sampler.current()
            return source
        if not is_store_pair(self.data) or all(map(lends_tables, self.data)):
            return self._read_data()
        return self._memo.get("stores", self.data, (self._epochs, self._gpu), self._read_data)

    def _leave_gpu(self) -> None:
        """Sample on the host from now on, as a worker process must."""
        if self._owns_sampler or self._is_native:
            self._sampler.gpu = -1
        self._gpu = -1

    def _sample(self, positions: Positions, seed: int) -> Output:
        seeds = inputs.at(self.input_data, positions)
        if self._is_native:
            return self._sample_natively(seeds, seed)
        with fixed_draws(seed):
            return self._ask_sampler(seeds)

    def _fused(self, source: Source) -> dict[NodeKey, Attribute]:
        """Return the attributes whose means a batch gets."""
        if not fusing.is_wanted(self._op, self.fuse):
            return {}
        if not self._is_native or self.transform_sampler_output is not None:
            raise ValueError(
                f"[{self._op}] Expected hopstore's own sample for fuse='mean', got a "
                "neighbor_sampler or a transform_sampler_output, which may change it."
            )
        return fusing.fused_attributes(self._op, source)

    def _filter(self, source: Source, out: Output) -> Any:
        if self.transform_sampler_output is not None:
            out = self.transform_sampler_output(out)
        permutation = getattr(self._sampler, "edge_permutation", None)
        batch = assemble(self._op, source, out, permutation=permutation, fused=self._fused(source))
        self._label(batch, out.metadata)
        return batch

    def _filter_made(
        self, plan: Plan, ahead: ReadAhead | None, made: _core.Batch, positions: Positions
    ) -> Any:
        """Return `_filter` of what the core's threads made, with the rows that they read."""
        seeds = inputs.at(self.input_data, positions)
        out, indices = plan.output(made.sample, self._metadata(seeds, made.sample))
        if ahead is None:
            return self._filter(plan.source, out)
        rows, means = ahead.rows_of(made), ahead.means_of(made)
        batch = assemble(
            self._op, plan.source, out, indices=indices, rows=rows, fused=ahead.fused, means=means
        )
        self._label(batch, out.metadata)
        return batch

    def _transformed(self, source: Source, batch: Any) -> Any:
        if self._device is not None or source.gpu >= 0:
            move_tensors(batch, self._device or source.device)  # Those that the core did not make.
        return batch if self.transform is None else self.transform(batch)


def _has_methods_of(kind: type, owner: Any, *names: str) -> bool:
    return all(
        getattr(getattr(owner, name), "__func__", None) is getattr(kind, name) for name in names
    )


def _is_same_data(one: Any, other: Any) -> bool:
    if isinstance(one, tuple | list) and isinstance(other, tuple | list):
        return list(map(id, one)) == list(map(id, other))
    return one is other
