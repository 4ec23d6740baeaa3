"""An allocation that the ranks of a communicator share."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hopstore import _checks, _core, _gpu
from hopstore.comm import allocating
from hopstore.compat import _placement
from hopstore.compat.pylibwholegraph.binding._communicator import PyWholeMemoryComm, require_comm
from hopstore.compat.pylibwholegraph.binding._enums import (
    ITEM_SIZES,
    WholeMemoryMemoryLocation,
    WholeMemoryMemoryType,
    name_of_dtype,
)
from hopstore.compat.pylibwholegraph.binding._views import Importer, export

if TYPE_CHECKING:
    from hopstore.compat.pylibwholegraph.binding._embedding import PyWholeMemoryEmbedding
    from hopstore.compat.pylibwholegraph.binding._tensor import PyWholeMemoryTensor


class PyWholeMemoryHandle:
    def __init__(
        self, table: _core.Table, comm: PyWholeMemoryComm, memory_type: Any, location: Any
    ) -> None:
        self.memory = comm.memory("handle", memory_type, location)
        self.tensors: weakref.WeakSet[PyWholeMemoryTensor | PyWholeMemoryEmbedding] = (
            weakref.WeakSet()
        )
        self._table: _core.Table | None = table
        self._comm = comm
        self._type = WholeMemoryMemoryType(memory_type)
        self._location = WholeMemoryMemoryLocation(location)
        comm.handles.add(self)

    @property
    def table(self) -> _core.Table:
        if self._table is None:
            raise ValueError("[handle] Expected live memory, got memory that was freed.")
        return self._table

    def release(self) -> None:
        """Let go of the memory, which lasts while a torch view or another rank maps it."""
        self._table = None
        for tensor in list(self.tensors):
            tensor.release()

    def get_communicator(self) -> PyWholeMemoryComm:
        return self._comm

    def get_memory_type(self) -> WholeMemoryMemoryType:
        return self._type

    def get_memory_location(self) -> WholeMemoryMemoryLocation:
        return self._location

    def require_whole(self, op: str) -> None:
        if not self.memory.offers_whole:
            raise ValueError(
                f"[{op}] Expected continuous memory, or chunked memory on the host, got "
                f"{self._type.name} on {self._location.name}."
            )

    def require_chunks(self, op: str) -> None:
        if not self.memory.offers_chunks:
            raise ValueError(
                f"[{op}] Expected continuous or chunked memory, got {self._type.name}."
            )

    def get_local_flatten_tensor(
        self, import_dlpack_fn: Importer, data_type: Any, view_from_location: Any, device_id: int
    ) -> tuple[Any, int]:
        op, rank = "get_local_flatten_tensor", self.table.rank
        flat, start = self._flatten(op, data_type, *self.table.rank_offsets[rank : rank + 2])
        return import_dlpack_fn(export(op, flat, view_from_location, device_id)), start

    def get_global_flatten_tensor(
        self, import_dlpack_fn: Importer, data_type: Any, view_from_location: Any, device_id: int
    ) -> tuple[Any, int]:
        op = "get_global_flatten_tensor"
        self.require_whole(op)
        flat, start = self._flatten(op, data_type, 0, self.table.shape[0])
        return import_dlpack_fn(export(op, flat, view_from_location, device_id)), start

    def get_all_chunked_flatten_tensor(
        self, import_dlpack_fn: Importer, data_type: Any, view_from_location: Any, device_id: int
    ) -> tuple[list[Any], list[int]]:
        op = "get_all_chunked_flatten_tensor"
        self.require_chunks(op)
        bounds = itertools.pairwise(self.table.rank_offsets)
        chunks = [self._flatten(op, data_type, begin, end) for begin, end in bounds]
        views = [export(op, flat, view_from_location, device_id) for flat, _ in chunks]
        return [import_dlpack_fn(view) for view in views], [start for _, start in chunks]

    def _flatten(self, op: str, data_type: Any, begin: int, end: int) -> tuple[_core.Table, int]:
        """Return the entries [begin, end) as items of another dtype, and the first's position."""
        table, dtype = self.table, name_of_dtype(op, data_type)
        entry, item = table.strides[0] if table.nbytes else 0, ITEM_SIZES[dtype]
        if begin * entry % item or end * entry % item:
            raise ValueError(
                f"[{op}] Expected bytes that are whole items of {dtype}, got the bytes "
                f"[{begin * entry}, {end * entry})."
            )
        offset, count = table.offset + begin * entry, (end - begin) * entry // item
        if _core.hosts_of(table) is not None:  # Then only a rank's own entries are offered.
            offset = table.own_rows().offset
        flat = _core.Table.in_region(table.region, offset, [count], dtype, [])
        return flat, begin * entry // item


def allocate(
    op: str,
    comm: PyWholeMemoryComm,
    memory_type: Any,
    location: Any,
    shape: Sequence[int],
    dtype: str,
    partition: Any,
) -> PyWholeMemoryHandle:
    """For use inside `allocating`."""
    memory = comm.memory(op, memory_type, location)
    counts = None if partition is None else _checks.integers(op, "the partition", partition)
    if location == WholeMemoryMemoryLocation.MlDevice:
        _placement.table_device("cuda")  # For its warning.
    gpu = _placement.gpu_in_use()
    table = memory.allocate(op, gpu, shape, dtype, counts, _gpu.stream_for(gpu))
    return PyWholeMemoryHandle(table, comm, memory_type, location)


def malloc(
    total_size: int,
    py_comm: PyWholeMemoryComm,
    memory_type: Any,
    memory_location: Any,
    data_granularity: int,
    rank_entry_partition: Any = None,
) -> PyWholeMemoryHandle:
    """Collective. Zeros, in entries of `data_granularity` bytes."""
    op = "malloc"
    comm = require_comm(op, py_comm)

    def make() -> PyWholeMemoryHandle:
        total = _checks.integer(op, "total_size", total_size)
        entry = _checks.integer(op, "data_granularity", data_granularity)
        if entry <= 0 or total < 0 or total % entry:
            raise ValueError(
                f"[{op}] Expected total_size to be a multiple of a positive data_granularity, got "
                f"{total} and {entry}."
            )
        shape = total // entry, entry
        return allocate(op, comm, memory_type, memory_location, shape, "int8", rank_entry_partition)

    return allocating(op, comm.native, make)


def free(handle: PyWholeMemoryHandle) -> None:
    """It waits for no rank, and may be called twice."""
    if not isinstance(handle, PyWholeMemoryHandle):
        raise TypeError(f"[free] Expected a handle, got a {type(handle).__name__}.")
    handle.release()
