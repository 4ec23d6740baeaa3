"""cugraph-pyg's two feature stores, as the native one on WholeGraph's global communicator."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from hopstore import pyg
from hopstore.compat import _placement
from hopstore.compat._warning import warn
from hopstore.compat.cugraph_pyg import _access
from hopstore.compat.cugraph_pyg.tensor import _sources
from hopstore.compat.cugraph_pyg.tensor.dist_tensor import DistEmbedding, DistTensor
from hopstore.compat.pylibwholegraph._errors import raises_out_of_range
from hopstore.compat.pylibwholegraph.binding._communicator import require_comm
from hopstore.compat.pylibwholegraph.torch import utils
from hopstore.compat.pylibwholegraph.torch.comm import (
    WholeMemoryCommunicator,
    get_global_communicator,
)
from hopstore.pyg import indexing
from hopstore.pyg.feature_store import GET, PUT
from hopstore.table import Table


class _Store(pyg.FeatureStore):
    """Finds its ranks and its GPU at each put, so it may be made before either is set up."""

    def __init__(self, memory_type: str, location: str) -> None:
        super().__init__()
        utils.str_to_wmb_wholememory_memory_type(memory_type)
        utils.str_to_wmb_wholememory_location(location)
        self._memory_type, self._location = memory_type, location
        self._wm_comm: WholeMemoryCommunicator | None = None

    @raises_out_of_range
    def put_tensor(self, tensor: Any, *args: Any, **kwargs: Any) -> bool:
        if not self._has_left_ranks:
            self._wm_comm = get_global_communicator()
            self._comm = self._wm_comm.native
            if self._comm.num_hosts > 1:
                self._go_across_hosts(self._wm_comm)
        if isinstance(tensor, DistTensor):
            with nullcontext() if self._comm is None else self._comm._checking(PUT):
                tensor = tensor._shared_table(PUT)
        return super().put_tensor(tensor, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_wm_comm": None}

    def _go_across_hosts(self, comm: WholeMemoryCommunicator) -> None:
        kind = utils.str_to_wmb_wholememory_memory_type(self._memory_type)
        location = utils.str_to_wmb_wholememory_location(self._location)
        with self._together(PUT):
            require_comm(PUT, comm).memory(PUT, kind, location).require_reachable(PUT)

    def _read(self, table: Table, index: Any) -> Any:
        return _access.gather(GET, table, index)

    def _as_rows(self, tensor: Any) -> Tensor:
        return _sources.as_rows(PUT, "tensor", tensor)

    def _pair(self, table: Table, index: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        ids, rows = _access.pair(PUT, table.shape, index, rows)
        kept = ids >= 0
        return (ids, rows) if kept.all() else (ids[kept], rows[kept.to(rows.device)])

    def _adopt(self, table: Table) -> Table:
        _require_layout(table.shape, getattr(torch, table.dtype))
        return super()._adopt(table)

    def _create(self, index: Any, rows: Tensor) -> Table:
        """Split the rows evenly, so that one rank may pass them all and not fill its GPU."""
        shape = (1, *rows.shape) if indexing.is_scalar(index) else tuple(rows.shape)
        _require_layout(shape, rows.dtype)
        self._device = _placement.table_device(self._location)
        return self._spread(index, rows)


class WholeFeatureStore(_Store):
    """Each rank puts its own slice, and the slices join in rank order.

    The index None reads the whole tensor. An index is ignored when a new key is put.
    """

    def __init__(self, memory_type: str = "distributed", location: str = "cpu") -> None:
        super().__init__(memory_type, location)

    def _create(self, index: Any, rows: Tensor) -> Table:
        if index is not None:
            warn(f"[{PUT}] The index is ignored, since the key is new.")
        return super()._create(None, rows)


class FeatureStore(_Store):
    """Each rank puts its own slice, and the slices join in rank order or go to their indices.

    The index None reads nothing, and gives a DistTensor or, for 2-D, a DistEmbedding.
    """

    def __init__(self, memory_type: str | None = None, location: str = "cpu") -> None:
        super().__init__("continuous", location)
        if memory_type is not None:
            warn("[FeatureStore] memory_type is ignored.")

    def _go_across_hosts(self, comm: WholeMemoryCommunicator) -> None:
        self._memory_type = "distributed"

    def _read(self, table: Table, index: Any) -> Any:
        if index is not None:
            return super()._read(table, index)
        location = self._location
        if _placement.gpu_in_use() >= 0:  # A table that was put whole stays where it was.
            location = "cuda" if table.rows_on_gpu else "cpu"
        kind = DistTensor if len(table.shape) == 1 else DistEmbedding
        return kind._over(table, self._wm_comm, self._memory_type, location)

    def _create(self, index: Any, rows: Tensor) -> Table:
        assert self._comm is not None
        self._comm.require_same(PUT, dimensions=rows.dim() + indexing.is_scalar(index))
        table = super()._create(index, rows)
        if len(table) == 0:
            raise ValueError(f"[{PUT}] Expected rows on at least one rank, got none.")
        return table


def _require_layout(shape: tuple[int, ...], dtype: torch.dtype) -> None:
    if len(shape) not in (1, 2):
        raise ValueError(f"[{PUT}] Expected a 1-D or 2-D tensor, got the shape {shape}.")
    if shape[0] > 0:
        utils.checked_dtype(PUT, dtype)
