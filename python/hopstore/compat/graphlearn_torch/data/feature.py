"""Features whose hot rows are divided over groups of GPUs."""

from __future__ import annotations

import numbers
import os
import threading
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

from hopstore import _arrays, _core
from hopstore._numpy import np
from hopstore.compat import _placement
from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch import _devices, _ipc, _tensors
from hopstore.compat.graphlearn_torch._errors import ArgumentError, expect
from hopstore.compat.graphlearn_torch.data import _segments
from hopstore.compat.graphlearn_torch.data._lookup import Lookup
from hopstore.compat.graphlearn_torch.data._segments import Shard
from hopstore.table import Table

__all__ = ["DeviceGroup", "Feature", "rebuild_feature", "reduce_feature"]

_OP = "Feature"
_FLOAT32: Any = object()  # The default dtype, which cannot be named until torch is imported.

_attaching = threading.Lock()
os.register_at_fork(after_in_child=_attaching._at_fork_reinit)  # type: ignore[attr-defined]


class DeviceGroup:
    """GPUs with peer access to each other, which hold one copy of the hot rows between them."""

    def __init__(self, group_id: int, device_list: Sequence[Any]) -> None:
        self.group_id = group_id
        self.device_list = device_list

    @property
    def size(self) -> int:
        return len(self.device_list)

    def __repr__(self) -> str:
        return f"DeviceGroup({self.group_id!r}, {self.device_list!r})"


class Feature(_ipc.Shareable):
    """Rows by id, of which the first `split_ratio` are also on each group of GPUs.

    All rows are in shared host memory, cast to `dtype`, where None keeps theirs. `id2index` gives
    the row of each id. Lookups may come from several threads.
    """

    _REBUILT = (
        *("_rows", "_id2index", "_shards", "_on_host", "_on_device"),
        *("split_ratio", "device_group_list", "device", "with_gpu", "dtype"),
    )

    def __init__(
        self,
        feature_tensor: Any,
        id2index: Any = None,
        split_ratio: float = 0.0,
        device_group_list: Sequence[DeviceGroup] | None = None,
        device: Any = None,
        with_gpu: bool = True,
        dtype: torch.dtype | None = _FLOAT32,
    ) -> None:
        rows = _tensors.as_tensor(_OP, "feature_tensor", feature_tensor)
        dtype = torch.float32 if dtype is _FLOAT32 else dtype or rows.dtype
        expect(_OP, isinstance(dtype, torch.dtype), "a torch dtype", repr(dtype))
        expect(_OP, rows.dim() > 0, "feature_tensor to have a dimension", "shape ()")
        is_share = isinstance(split_ratio, numbers.Real) and 0 <= split_ratio <= 1
        expect(_OP, is_share, "split_ratio in [0, 1]", repr(split_ratio))
        if with_gpu:
            _check_groups(device_group_list, device)
        rows = _segments.shared(_segments.dense(_OP, "feature_tensor", rows.to("cpu", dtype)))
        self._adopt((rows, id2index, split_ratio, device_group_list, {}, with_gpu, dtype))
        self.device = device
        if with_gpu and self._hot_rows > 0:
            _devices.warn_without_gpu()
            for group in self._groups() if _placement.gpu_in_use() >= 0 else ():
                self._shards_of(group)

    def _adopt(self, handle: Sequence[Any]) -> None:
        expect(_OP, len(handle) == 7, "the 7 items of share_ipc()", len(handle))
        rows, id2index, self.split_ratio, self.device_group_list, entries = handle[:5]
        self.with_gpu, self.dtype = handle[5:]
        self._rows: torch.Tensor = _segments.shared(rows)
        self._shards = {
            group: [Shard.of_ipc(_OP, entry) for entry in listed]
            for group, listed in entries.items()
        }
        self.id2index = id2index
        self.device = None

    @property
    def feature_tensor(self) -> torch.Tensor:
        return self._rows

    @property
    def id2index(self) -> Any:
        return self._id2index

    @id2index.setter
    def id2index(self, id2index: Any) -> None:
        if _arrays.is_tensor(id2index) or isinstance(id2index, np.ndarray | list | tuple | range):
            id2index = _tensors.as_ids(_OP, "id2index", id2index).cpu()
            id2index = _segments.shared(_segments.dense(_OP, "id2index", id2index))
        is_map = id2index is None or hasattr(id2index, "__getitem__")
        expect(_OP, is_map, "id2index to be indexable by ids", type(id2index).__name__)
        self._id2index = id2index
        self._on_host: tuple[Any, Lookup] | None = None  # With the addresses that it is for.
        self._on_device: tuple[Any, Lookup] | None = None  # With those and its `device`.

    @property
    def shape(self) -> torch.Size:
        self.lazy_init_with_ipc_handle()
        return self._rows.shape

    def size(self, dim: int) -> int:
        self.lazy_init_with_ipc_handle()
        return self._rows.size(dim)

    def __getitem__(self, ids: Any) -> torch.Tensor:
        """Return the rows of `ids`, on `device` if `with_gpu` and this process has a GPU."""
        return self._lookup()(ids)

    def cpu_get(self, ids: Any) -> torch.Tensor:
        """Return the same rows on the host."""
        return self._host_lookup()(ids)

    def lazy_init_with_ipc_handle(self) -> None:
        """Attach the rows on `device`, by default the current one. Any use does this itself."""
        self._lookup()

    def _native_table(self) -> Table | None:
        """Return a table whose gather is `self[ids]` for ids from 0 up, if there can be one."""
        return self._lookup().native_table

    def _addresses(self) -> tuple[int, int]:
        """torch's sharing strategy "file_system" moves a tensor that it sends, even from here."""
        return self._rows.data_ptr(), _segments.address(self._id2index)

    def _host_lookup(self) -> Lookup:
        addresses, made = self._addresses(), self._on_host
        if made is None or made[0] != addresses:
            table = _segments.host_table(_OP, self._rows, -1)
            made = self._on_host = addresses, Lookup(table, self._id2index, self.dtype, -1)
        return made[1]

    def _lookup(self) -> Lookup:
        if not self.with_gpu:
            return self._host_lookup()
        addresses, attached = self._addresses(), self._on_device
        if attached is None or attached[0] != (addresses, self.device):
            with _attaching:
                attached = self._on_device
                if attached is None or attached[0] != (addresses, self.device):
                    lookup = self._attach(_devices.gpu_of(_OP, self.device))
                    attached = self._on_device = (addresses, self.device), lookup
        # A child that was forked after CUDA started has lost its GPU.
        return self._host_lookup() if attached[1].gpu >= 0 and not _core.num_gpus() else attached[1]

    def _attach(self, gpu: int) -> Lookup:
        if gpu < 0:
            return self._host_lookup()
        tables = [
            shard.table(_OP, gpu) for shard in self._shards_of(_group_of(self._groups(), gpu))
        ]
        if (hot := sum(map(len, tables))) < len(self._rows) or not tables:
            tables.append(_segments.host_table(_OP, self._rows[hot:], gpu))
        if self.device is None:
            self.device = gpu
        return Lookup(_segments.joined(tables), self._id2index, self.dtype, gpu)

    @property
    def _hot_rows(self) -> int:
        return int(len(self._rows) * self.split_ratio)

    def _groups(self) -> Sequence[DeviceGroup]:
        if self.device_group_list is not None:
            return list(self.device_group_list)
        return [DeviceGroup(gpu, [gpu]) for gpu in range(torch.cuda.device_count())]

    def _shards_of(self, group: DeviceGroup) -> list[Shard]:
        if group.group_id not in self._shards and self._hot_rows > 0:
            hot = self._rows[: self._hot_rows]
            self._shards[group.group_id] = _segments.shards_on(_OP, hot, _ranks(group))
        return self._shards.get(group.group_id, [])

    def share_ipc(self) -> tuple[Any, ...]:
        """Return what `from_ipc_handle` takes, which `multiprocessing` passes without a copy."""
        entries = {group: [shard.ipc() for shard in own] for group, own in self._shards.items()}
        placement = self.split_ratio, self.device_group_list, entries, self.with_gpu
        return _ipc.Handle((self._rows, self._id2index, *placement, self.dtype))

    @classmethod
    def from_ipc_handle(cls, ipc_handle: Sequence[Any]) -> Feature:
        """Return a feature over the same memory. It makes no CUDA call until it is used."""
        feature = cls.__new__(cls)
        feature._adopt(ipc_handle)
        return feature

    def __reduce__(self) -> tuple[Any, ...]:
        # Only `multiprocessing` can pass a GPU's memory, so a copy fills shards of its own.
        handle = self.share_ipc()
        added = {name: item for name, item in vars(self).items() if name not in self._REBUILT}
        state = {**added, "device": self.device}
        return type(self).from_ipc_handle, ((*handle[:4], {}, *handle[5:]),), state


def _ranks(group: DeviceGroup) -> list[int]:
    ranks = []
    for device in group.device_list:
        rank = _devices.rank_of(_OP, device)
        if rank is None or rank < 0:
            raise ArgumentError(f"[{_OP}] Expected each device to name one GPU, got {group}.")
        ranks.append(rank)
    return ranks


def _group_of(groups: Sequence[DeviceGroup], gpu: int) -> DeviceGroup:
    for group in groups:
        if gpu in _ranks(group):
            return group
    raise ArgumentError(f"[{_OP}] Expected device to be in one of {list(groups)}, got {gpu}.")


def _check_groups(groups: Sequence[DeviceGroup] | None, device: Any) -> None:
    rank = None if device is None else _devices.rank_of(_OP, device)
    if groups is None:
        return
    is_list = isinstance(groups, Sequence) and all(isinstance(g, DeviceGroup) for g in groups)
    if is_list and not any(group.size for group in groups) and not _placement.has_gpu():
        return  # A script has grouped the GPUs that it found.
    expect(_OP, is_list and len(groups) > 0, "a list of DeviceGroups", repr(groups))
    sizes = {group.size for group in groups}
    expect(_OP, len(sizes) == 1 and 0 not in sizes, "groups of one size, above 0", groups)
    expect(_OP, len({g.group_id for g in groups}) == len(groups), "distinct group ids", groups)
    ranks = [own for group in groups for own in _ranks(group)]
    expect(_OP, len(set(ranks)) == len(ranks), "each device once", groups)
    if rank is not None and rank >= 0:
        _group_of(groups, rank)


def rebuild_feature(ipc_handle: Sequence[Any]) -> Feature:
    return Feature.from_ipc_handle(ipc_handle)


def reduce_feature(feature: Feature) -> tuple[Any, ...]:
    return _ipc.reduction(feature, Feature, rebuild_feature)


ForkingPickler.register(Feature, reduce_feature)
