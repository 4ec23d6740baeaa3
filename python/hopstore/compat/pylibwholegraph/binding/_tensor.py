"""Rows over a handle's memory."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Sequence
from typing import Any

from hopstore import _checks, _core, _gpu
from hopstore.comm import Communicator, allocating
from hopstore.compat import _placement
from hopstore.compat.pylibwholegraph.binding._communicator import PyWholeMemoryComm, require_comm
from hopstore.compat.pylibwholegraph.binding._enums import (
    DTYPES,
    ITEM_SIZES,
    WholeMemoryDataType,
    name_of_dtype,
)
from hopstore.compat.pylibwholegraph.binding._handle import PyWholeMemoryHandle, allocate
from hopstore.compat.pylibwholegraph.binding._views import Importer, export
from hopstore.table import Table

live_tensors: weakref.WeakSet[Any] = weakref.WeakSet()


class PyWholeMemoryTensor:
    def __init__(
        self, handle: PyWholeMemoryHandle, table: Table, *, owns_handle: bool, offset: int = 0
    ) -> None:
        self.handle = handle
        self.owns_handle = owns_handle
        self._offset = offset  # In items, from the start of the handle.
        self._table: Table | None = table
        handle.tensors.add(self)
        live_tensors.add(self)

    @property
    def table(self) -> Table:
        if self._table is None:
            raise ValueError("[tensor] Expected a live one, got one that was destroyed.")
        return self._table

    @property
    def native_comm(self) -> Communicator:
        return self.handle.get_communicator().native

    def release(self) -> None:
        self._table = None
        live_tensors.discard(self)

    def get_wholememory_handle(self) -> PyWholeMemoryHandle:
        return self.handle

    @property
    def dtype(self) -> WholeMemoryDataType:
        return DTYPES[self.table.dtype]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.table.shape

    def dim(self) -> int:
        return len(self.shape)

    def stride(self) -> tuple[int, ...]:
        return tuple(step // ITEM_SIZES[self.table.dtype] for step in self.table.core.strides)

    def storage_offset(self) -> int:
        return self._offset

    def get_local_entry_count(self) -> int:
        """In rows of the root, as is the start."""
        return len(Table(self.handle.table).local_range)

    def get_local_entry_start(self) -> int:
        return Table(self.handle.table).local_range.start

    def get_sub_tensor(self, starts: Sequence[int], ends: Sequence[int]) -> PyWholeMemoryTensor:
        op = "get_sub_tensor"
        bounds = _checks.integers(op, "starts", starts), _checks.integers(op, "ends", ends)
        view = _core.wholegraph_sub_table(op, self.table.core, *bounds)
        steps = zip(bounds[0], self.stride(), strict=True)
        offset = self._offset + sum(max(start, 0) * stride for start, stride in steps)
        return PyWholeMemoryTensor(self.handle, Table(view), owns_handle=False, offset=offset)

    def get_local_tensor(
        self, import_dlpack_fn: Importer, view_from_location: Any, device_id: int
    ) -> tuple[Any, int]:
        view = export("get_local_tensor", self.table.core.own_rows(), view_from_location, device_id)
        return import_dlpack_fn(view), self.table.local_range.start

    def get_global_tensor(
        self, import_dlpack_fn: Importer, view_from_location: Any, device_id: int
    ) -> Any:
        op = "get_global_tensor"
        self.handle.require_whole(op)
        return import_dlpack_fn(export(op, self.table.core, view_from_location, device_id))

    def get_all_chunked_tensor(
        self, import_dlpack_fn: Importer, view_from_location: Any, device_id: int
    ) -> list[Any]:
        op, core = "get_all_chunked_tensor", self.table.core
        self.handle.require_chunks(op)
        chunks = [core.slice(0, *bounds) for bounds in itertools.pairwise(core.rank_offsets)]
        return [
            import_dlpack_fn(export(op, rows, view_from_location, device_id)) for rows in chunks
        ]

    def from_filelist(self, filelist: Any, round_robin_size: int = 0) -> None:
        """Collective. The files hold raw rows."""
        op = "from_filelist"
        with self.native_comm.together(op):
            files = [filelist] if isinstance(filelist, str | os.PathLike) else filelist
            self.handle.memory.load(
                op,
                self.table.core,
                [os.fsdecode(path) for path in files],
                _checks.integer(op, "round_robin_size", round_robin_size),
                _gpu.stream_for(_placement.gpu_in_use()),
            )

    def to_file(self, filename: Any) -> None:
        """Collective. Each rank writes its own rows to its own file."""
        op = "to_file"
        with self.native_comm.together(op):
            stream = _gpu.stream_for(_placement.gpu_in_use())
            self.handle.memory.store(op, self.table.core, os.fsdecode(filename), stream)


def require_tensor(op: str, name: str, tensor: Any) -> PyWholeMemoryTensor:
    """Take a WholeMemoryTensor too."""
    inner = getattr(tensor, "wmb_tensor", tensor)
    if isinstance(inner, PyWholeMemoryTensor):
        return inner
    if inner is None and tensor is not None:
        raise ValueError(f"[{op}] Expected {name} to be live, got one that was destroyed.")
    raise TypeError(f"[{op}] Expected {name} to be in WholeMemory, got a {type(tensor).__name__}.")


def new_tensor(
    op: str,
    comm: PyWholeMemoryComm,
    memory_type: Any,
    location: Any,
    sizes: Sequence[int],
    row_stride: int,
    dtype: str,
    partition: Any,
) -> PyWholeMemoryTensor:
    """For use inside `allocating`. A `row_stride` of -1 is dense."""
    shape = _checks.integers(op, "the sizes", sizes)
    padded = list(shape)
    if min(shape) < 0:
        raise ValueError(f"[{op}] Expected sizes of 0 or more, got {shape}.")
    if len(shape) == 2 and (stride := _checks.integer(op, "the row stride", row_stride)) != -1:
        if stride < shape[1]:
            raise ValueError(f"[{op}] Expected a row stride of at least {shape[1]}, got {stride}.")
        padded[1] = stride
    comm.native.require_same(op, sizes=shape)
    handle = allocate(op, comm, memory_type, location, padded, dtype, partition)
    rows = handle.table if padded == shape else handle.table.slice(1, 0, shape[1])
    return PyWholeMemoryTensor(handle, Table(rows), owns_handle=True)


def _create(
    op: str, dtype: Any, sizes: list[int], stride: int, comm: Any, kind: Any, where: Any, cuts: Any
) -> PyWholeMemoryTensor:
    live = require_comm(op, comm)
    return allocating(
        op,
        live.native,
        lambda: new_tensor(op, live, kind, where, sizes, stride, name_of_dtype(op, dtype), cuts),
    )


def create_wholememory_array(
    dtype: Any,
    size: int,
    comm: PyWholeMemoryComm,
    mem_type: Any,
    mem_location: Any,
    tensor_entry_partition: Any = None,
) -> PyWholeMemoryTensor:
    op = "create_wholememory_array"
    return _create(op, dtype, [size], -1, comm, mem_type, mem_location, tensor_entry_partition)


def create_wholememory_matrix(
    dtype: Any,
    row: int,
    column: int,
    stride: int,
    comm: PyWholeMemoryComm,
    mem_type: Any,
    mem_location: Any,
    tensor_entry_partition: Any = None,
) -> PyWholeMemoryTensor:
    op, sizes = "create_wholememory_matrix", [row, column]
    return _create(op, dtype, sizes, stride, comm, mem_type, mem_location, tensor_entry_partition)


def destroy_wholememory_tensor(wholememory_tensor: PyWholeMemoryTensor) -> None:
    """Free the memory, or drop a view. It waits for no rank, and may be called twice."""
    tensor = require_tensor("destroy_wholememory_tensor", "the tensor", wholememory_tensor)
    (tensor.handle if tensor.owns_handle else tensor).release()


def py_get_wholememory_tensor_count() -> int:
    """Count the tensors, views and wrapped torch tensors that are neither destroyed nor dropped."""
    return len(live_tensors)
