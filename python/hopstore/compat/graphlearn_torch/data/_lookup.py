"""A feature's rows and its map of ids, as one device reads them."""

from __future__ import annotations

import functools
from typing import Any

from hopstore import _arrays, _core, _gpu
from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch import _devices
from hopstore.compat.graphlearn_torch.data import _segments
from hopstore.table import Table

_OP = "Feature"


class Lookup:
    """`id2index` is None, an int64 tensor on the host, or any object that ids can index."""

    def __init__(self, table: Table, id2index: Any, dtype: torch.dtype, gpu: int) -> None:
        self.gpu = gpu
        self._table, self._id2index, self._dtype = table, id2index, dtype
        self._device = _devices.torch_device(gpu)
        self._has_tensor = _arrays.is_tensor(id2index)
        self._is_native = gpu < 0 and (id2index is None or self._has_tensor)
        self._num_ids: int | None = len(table)
        if id2index is not None:
            self._num_ids = len(id2index) if self._has_tensor else None
        self._map_version = self._current_version()

    def __call__(self, ids: Any) -> torch.Tensor:
        if self._is_native and _arrays.is_tensor(ids) and ids.is_cpu:
            try:
                return _segments.with_dtype(self._gather_on_host(ids), self._dtype)
            except (IndexError, TypeError, ValueError):
                pass  # They are not plain ids, which the general way takes or names.
        index, name = _segments.as_index(_OP, ids, self._num_ids), "ids"
        if self._id2index is not None:
            index, name = self._rows_of(index), "id2index to give rows"
        rows = _segments.take(_OP, name, self._table, self._here(index))
        return _segments.with_dtype(rows, self._dtype)

    def _gather_on_host(self, ids: torch.Tensor) -> Any:
        """Stay in the core between the two gathers, since tensors cost more than a small one."""
        index, stream = _arrays.to_core(_OP, "ids", ids), _gpu.DEFAULT_STREAM
        if self._has_tensor:
            index = self._map.core.gather(index, None, stream)
        return _arrays.to_torch(self._table.core.gather(index, None, stream))

    def _here(self, index: torch.Tensor) -> torch.Tensor:
        return index if self.gpu < 0 and index.is_cpu else index.to(self._device)

    def _rows_of(self, ids: torch.Tensor) -> torch.Tensor:
        # Unlike a row map, a gather of its own allows any number of ids, and ids that share a row.
        if self._has_tensor:
            self._drop_stale_copies()
            return _segments.take(_OP, "ids", self._map, self._here(ids))
        return _segments.as_index(_OP, self._id2index[ids.cpu().long()], None)

    def _current_version(self) -> int:
        """Count the writes to `id2index` that torch has made in this process."""
        is_counted = self._has_tensor and not self._id2index.is_inference()
        return int(self._id2index._version) if is_counted else 0

    def _drop_stale_copies(self) -> None:
        if (version := self._current_version()) != self._map_version:
            vars(self).pop("_map", None)
            vars(self).pop("_mapped_table", None)
            self._map_version = version

    @functools.cached_property
    def _map(self) -> Table:
        on_host = _segments.host_table(_OP, self._id2index, -1)
        return on_host if self.gpu < 0 else on_host.to(self.gpu)

    @property
    def native_table(self) -> Table | None:
        """The table whose gather is this lookup, if the map can be a row map: a permutation."""
        self._drop_stale_copies()
        return self._mapped_table

    @functools.cached_property
    def _mapped_table(self) -> Table | None:
        if self._dtype.is_complex or (self._id2index is not None and not self._has_tensor):
            return None
        table = self._table
        if table.core.region.is_borrowed and table.device == "cpu":
            return table if self._id2index is None else None  # Only it follows a move by torch.
        if self._id2index is None:
            return table
        row_map = _arrays.to_core(_OP, "id2index", self._id2index)
        try:
            return Table(_core.Table.from_parts([table.core], row_map))
        except (IndexError, ValueError):
            return None
