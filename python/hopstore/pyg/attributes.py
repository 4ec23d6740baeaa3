"""Node and edge attributes, and how each is cut down to a batch."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from torch_geometric.loader.utils import index_select

from hopstore import _arrays, _core, _gpu
from hopstore.pyg.memo import state_of
from hopstore.table import ScatterWatch, Table

_OP = "loader"
_ADVICE = "Lower batch_size or num_neighbors."
_PLAIN = frozenset({bool, int, float, str, bytes, type(None)})


class Attribute:
    """A value with one entry per node or edge along `dim`.

    `table` is set if the core can gather it for batches on `gpu`, and then borrows it.
    Anything else (a tensor that needs gradients or is on a GPU, a list, a `TensorFrame`) is indexed
    when a batch is handed over.
    """

    def __init__(self, key: str, value: Any, gpu: int, dim: int = 0) -> None:
        self.key = key
        self._gpu = gpu
        self.value = value
        self.dim = dim % len(value.shape) if hasattr(value, "shape") else 0
        self.table = _borrow(value, self.dim, gpu)
        # The tensor that `table` borrows, if it borrows one.
        self.lender = value if self.table is not None and isinstance(value, torch.Tensor) else None
        self._watch = (
            None if self.table is None or self.table is value else ScatterWatch(self.table)
        )
        self._first_state = self._state()

    def _state(self) -> tuple[Any, ...]:
        """Return a value that changes with the writes that the core does not see by itself."""
        if self._watch is None:
            return ()
        return self._watch.count, self.lender is not None and state_of(self.lender)

    @property
    def is_current(self) -> bool:
        """Whether what was read from `table` ahead still holds."""
        return self._state() == self._first_state

    def take(self, ids: torch.Tensor, gathered: _core.Array | None = None) -> Any:
        """Return the entries `ids`. `gathered` holds them if they were read from `table` ahead."""
        value = self.value
        if not self.is_current:
            return Attribute(self.key, value, self._gpu, self.dim).take(ids)
        if self.table is not None:
            rows = self.table.gather(ids) if gathered is None else _arrays.to_torch(gathered)
            return rows.movedim(0, self.dim).contiguous() if self.dim else rows
        if isinstance(value, Table):
            ids = ids.to(value.device)
            return index_select(value.whole(), ids, self.dim) if self.dim else value.gather(ids)
        if isinstance(value, list | tuple):
            entries = [value[i] for i in ids.tolist()]
            return entries if isinstance(value, list) else tuple(entries)
        if isinstance(value, np.ndarray):
            taken = np.take(value, ids.cpu().numpy(), axis=self.dim)
            if taken.dtype.kind not in "biufc":
                return taken  # torch has no strings, dates or objects.
            return torch.from_numpy(taken.astype(taken.dtype.newbyteorder("="), copy=False))
        with _gpu.torch_memory_errors(_OP, _ADVICE):
            return index_select(value, ids.to(value.device), self.dim)


class StoredAttribute:
    """One in a FeatureStore that is not ours, which is asked for all of a batch's at once."""

    def __init__(self, attr: Any) -> None:
        self.key: str = attr.attr_name
        self._attr = attr

    def at(self, index: torch.Tensor | None) -> Any:
        """Return the store's own kind of TensorAttr for these entries."""
        attr = copy.copy(self._attr)
        attr.index = index
        return attr


def move_tensors(batch: Any, device: str) -> None:
    """Move a batch's tensors in place. Unlike `Data.to`, it leaves other values as they are."""
    with _gpu.torch_memory_errors(_OP, _ADVICE):
        for store in batch.stores:
            for key, value in list(store.items()):
                store[key] = _moved(value, device)


def _moved(value: Any, device: str) -> Any:
    if isinstance(value, torch.Tensor):
        # A blocking copy to a GPU would wait for its stream.
        return value.to(device, non_blocking=device != "cpu")
    if type(value) is dict:
        return {key: _moved(entry, device) for key, entry in value.items()}
    if type(value) in (list, tuple) and not _PLAIN.issuperset(map(type, value)):
        return type(value)(_moved(entry, device) for entry in value)
    return value.to(device) if hasattr(value, "to") and not isinstance(value, Table) else value


def _borrow(value: Any, dim: int, gpu: int) -> Table | None:
    if isinstance(value, Table):
        if value.core.placement.gpu not in (-1, gpu if dim == 0 else -1):
            return None
        return value if dim == 0 else Table.from_array(np.moveaxis(value.whole(), dim, 0), False)
    if type(value) in (torch.Tensor, torch.nn.Parameter):
        if value.requires_grad or not value.is_cpu or value.layout is not torch.strided:
            return None
        rows = value.movedim(dim, 0)
    elif isinstance(value, np.ndarray):
        rows = np.moveaxis(value, dim, 0)
    else:
        return None
    if _arrays.dtype_name(rows.dtype) in _arrays.DTYPES and _arrays.is_shared_in_place(rows):
        pinned = gpu >= 0 and isinstance(rows, torch.Tensor) and rows.is_pinned()
        return Table.from_array(rows, copy=False, device="pinned" if pinned else None)
    return None
