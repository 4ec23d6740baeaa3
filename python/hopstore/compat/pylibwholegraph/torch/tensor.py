"""Tensors whose rows are shared among ranks."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from hopstore import _checks
from hopstore.comm import allocating
from hopstore.compat import _placement
from hopstore.compat._torch import torch
from hopstore.compat.pylibwholegraph._errors import expect, raises_out_of_range
from hopstore.compat.pylibwholegraph.binding import _enums, _tensor
from hopstore.compat.pylibwholegraph.binding._communicator import require_comm
from hopstore.compat.pylibwholegraph.binding._enums import WholeMemoryMemoryLocation
from hopstore.compat.pylibwholegraph.binding._handle import PyWholeMemoryHandle
from hopstore.compat.pylibwholegraph.binding._tensor import PyWholeMemoryTensor, require_tensor
from hopstore.compat.pylibwholegraph.binding._views import Importer
from hopstore.compat.pylibwholegraph.torch import _arguments, _files, utils, wholememory_ops
from hopstore.compat.pylibwholegraph.torch._files import (
    _get_filelist_entry_count,
    _iter_parquet_tensors,
    _resolve_file_format,
    _resolve_filelist_shape,
)
from hopstore.compat.pylibwholegraph.torch.comm import WholeMemoryCommunicator
from hopstore.compat.pylibwholegraph.torch.dlpack_utils import torch_import_from_dlpack
from hopstore.table import Table

__all__ = [
    "WholeMemoryTensor",
    "_get_filelist_entry_count",
    "_iter_parquet_tensors",
    "_resolve_file_format",
    "_resolve_filelist_shape",
    "create_wholememory_tensor",
    "create_wholememory_tensor_from_filelist",
    "destroy_wholememory_tensor",
]


class WholeMemoryTensor:
    """A 1-D or 2-D sharded table, or a view of one. Torch views of it outlive it."""

    def __init__(self, wmb_tensor: PyWholeMemoryTensor) -> None:
        self.wmb_tensor: PyWholeMemoryTensor | None = wmb_tensor

    @classmethod
    def from_table(
        cls, table: Table, comm: WholeMemoryCommunicator, memory_type: str, memory_location: str
    ) -> WholeMemoryTensor:
        """Wrap a table that is sharded over `comm.native`, without a copy. Not collective."""
        op = "WholeMemoryTensor.from_table"
        live = require_comm(op, comm)
        if not isinstance(table, Table):
            raise TypeError(f"[{op}] Expected a hopstore.Table, got a {type(table).__name__}.")
        _enums.dtype_of_name(op, table.dtype)
        ranks = table.core.rank, len(table.partition)
        is_alike = table.spans_hosts == (live.native.num_hosts > 1)
        if len(table.shape) > 2 or ranks != (live.get_rank(), live.get_size()) or not is_alike:
            raise ValueError(
                f"[{op}] Expected a 1-D or 2-D table on the {live.get_size()} ranks of comm, got "
                f"{table} on {ranks[1]}."
            )
        handle = PyWholeMemoryHandle(
            table.core,
            live,
            utils.str_to_wmb_wholememory_memory_type(memory_type),
            utils.str_to_wmb_wholememory_location(memory_location),
        )
        handle.memory.require_reachable(op)
        return cls(PyWholeMemoryTensor(handle, table, owns_handle=True))

    @property
    def _inner(self) -> PyWholeMemoryTensor:
        return require_tensor("WholeMemoryTensor", "the tensor", self)

    @property
    def table(self) -> Table:
        """The same rows, for hopstore's own API."""
        return self._inner.table

    @property
    def dtype(self) -> torch.dtype:
        return utils.wholememory_dtype_to_torch_dtype(self._inner.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._inner.shape

    def dim(self) -> int:
        return self._inner.dim()

    def stride(self) -> tuple[int, ...]:
        return self._inner.stride()

    def storage_offset(self) -> int:
        return self._inner.storage_offset()

    def get_comm(self) -> WholeMemoryCommunicator:
        return WholeMemoryCommunicator(self._inner.handle.get_communicator())

    def gather(self, indice: Any, *, force_dtype: torch.dtype | None = None) -> torch.Tensor:
        """Return new rows, which are zeros for a negative index. Collective only across hosts."""
        return wholememory_ops.wholememory_gather_forward_functor(self, indice, False, force_dtype)

    @raises_out_of_range
    def scatter(self, input_tensor: Any, indice: Any) -> None:
        """Skip negative indices. Collective for distributed and hierarchy memory."""
        op, inner = "scatter", self._inner
        with wholememory_ops.scattering(inner):
            ids = _arguments.indices(op, indice)
            rows = _arguments.as_tensor(op, "the input", input_tensor)
            wanted, got = (len(ids), *inner.shape[1:]), tuple(rows.shape)
            expect(op, got == wanted, f"an input of the shape {wanted}", got)
            wholememory_ops.write_rows(inner, ids, rows)

    def get_sub_tensor(self, starts: Sequence[int], ends: Sequence[int]) -> WholeMemoryTensor:
        """Return a view. -1 stands for the start in `starts`, and for the end in `ends`."""
        return WholeMemoryTensor(self._inner.get_sub_tensor(starts, ends))

    def get_local_tensor(self, host_view: bool = False) -> tuple[torch.Tensor, int]:
        """Return a view of this rank's rows, and the number of the first."""
        return self._inner.get_local_tensor(*_viewing(host_view))

    def get_global_tensor(self, host_view: bool = False) -> torch.Tensor:
        rows: torch.Tensor = self._inner.get_global_tensor(*_viewing(host_view))
        return rows

    def get_all_chunked_tensor(
        self, host_view: bool = False
    ) -> tuple[list[torch.Tensor], list[int]]:
        """Return a view of each rank's rows, and the numbers of their first."""
        chunks = self._inner.get_all_chunked_tensor(*_viewing(host_view))
        return chunks, self.table.core.rank_offsets[:-1]

    def from_filelist(
        self, filelist: Any, round_robin_size: int = 0, file_format: str = "binary"
    ) -> None:
        """Collective. Binary files may have fewer rows than the tensor."""
        op, comm = "from_filelist", self._inner.native_comm
        with comm.together(op):
            paths = _files.path_list(op, filelist)
            if _resolve_file_format(paths, file_format) == "binary":
                self._inner.from_filelist(paths, round_robin_size)
                return
            if round_robin_size != 0:
                raise ValueError(
                    f"[{op}] Expected round_robin_size=0 for Parquet, got {round_robin_size!r}."
                )
            width = self.shape[1] if self.dim() == 2 else 0
            _files.resolve(paths, self.dtype, last_dim_size=width, file_format="parquet")
            _files.load_parquet(op, self.table, comm, paths)

    def from_file_prefix(
        self, file_prefix: str | os.PathLike[str], part_count: int | None = None
    ) -> None:
        """Collective. Read what `to_file_prefix` wrote on `part_count` ranks, by default these."""
        op, comm = "from_file_prefix", self._inner.native_comm
        with comm.together(op):
            count = _files.part_count(op, part_count, comm)
            self._inner.from_filelist(utils.get_part_file_list(file_prefix, count))

    def local_to_file(self, filename: str | os.PathLike[str]) -> None:
        """Collective. Each rank writes its own rows, packed, to its own file."""
        self._inner.to_file(filename)

    def to_file_prefix(self, file_prefix: str | os.PathLike[str]) -> None:
        """Collective. The same, to the files of `get_part_file_list`."""
        comm = self._inner.native_comm
        with comm.together("to_file_prefix"):
            self._inner.to_file(utils.get_part_file_name(file_prefix, comm.rank, comm.size))


def _viewing(host_view: bool) -> tuple[Importer, WholeMemoryMemoryLocation, int]:
    if host_view:
        return torch_import_from_dlpack, WholeMemoryMemoryLocation.MlHost, -1
    return torch_import_from_dlpack, WholeMemoryMemoryLocation.MlDevice, _placement.gpu_in_use()


def create_wholememory_tensor(
    comm: WholeMemoryCommunicator,
    memory_type: str,
    memory_location: str,
    sizes: Sequence[int],
    dtype: torch.dtype,
    strides: Sequence[int] | None = None,
    tensor_entry_partition: Sequence[int] | None = None,
) -> WholeMemoryTensor:
    """Collective. Zeros. `tensor_entry_partition` is each rank's number of rows."""
    op = "create_wholememory_tensor"
    live = require_comm(op, comm)

    def make() -> PyWholeMemoryTensor:
        shape = _checks.integers(op, "sizes", sizes)
        if len(shape) not in (1, 2):
            raise ValueError(f"[{op}] Expected 1 or 2 sizes, got {shape}.")
        steps = [*shape[1:], 1] if strides is None else _checks.integers(op, "strides", strides)
        expect(
            op,
            len(steps) == len(shape) and steps[-1] == 1 and steps[0] >= [*shape, 1][1],
            f"strides for {shape} that end in 1 and leave room for a row",
            steps,
        )
        return _tensor.new_tensor(
            op,
            live,
            utils.str_to_wmb_wholememory_memory_type(memory_type),
            utils.str_to_wmb_wholememory_location(memory_location),
            shape,
            steps[0],
            utils.checked_dtype(op, dtype),
            tensor_entry_partition,
        )

    return WholeMemoryTensor(allocating(op, live.native, make))


def create_wholememory_tensor_from_filelist(
    comm: WholeMemoryCommunicator,
    memory_type: str,
    memory_location: str,
    filelist: Any,
    dtype: torch.dtype,
    last_dim_size: int | None = None,
    last_dim_strides: int = -1,
    tensor_entry_partition: Sequence[int] | None = None,
    file_format: str = "binary",
    expected_entry_count: int | None = None,
    expected_shape: Sequence[int] | None = None,
    fail_on_dtype_mismatch: bool = False,
    *,
    columns: str | Sequence[str] | None = None,
) -> WholeMemoryTensor:
    """Collective. Make a tensor of the files' rows, each rank reading only its own.

    `last_dim_size` is the width, or 0 for a 1-D tensor. `last_dim_strides` is the stride of a row.
    """
    op = "create_wholememory_tensor_from_filelist"

    def check() -> tuple[_files.Plan, list[int]]:
        plan = _files.resolve(
            filelist,
            dtype,
            last_dim_size=last_dim_size,
            file_format=file_format,
            expected_entry_count=expected_entry_count,
            expected_shape=expected_shape,
            fail_on_dtype_mismatch=fail_on_dtype_mismatch,
            columns=columns,
        )
        stride, width = _checks.integer(op, "last_dim_strides", last_dim_strides), plan.shape[1:]
        if stride != -1 and stride < sum(width):
            raise ValueError(
                f"[{op}] Expected last_dim_strides to be -1 or at least {sum(width)}, got {stride}."
            )
        return plan, [max(stride, *width), 1] if width else [1]

    if getattr(comm, "wmb_comm", None) is None:
        check()  # A fault in the files is reported ahead of one in `comm`.
    native = require_comm(op, comm).native
    with native.together(op):
        plan, strides = check()
        tensor = create_wholememory_tensor(
            comm, memory_type, memory_location, plan.shape, dtype, strides, tensor_entry_partition
        )
        try:
            if plan.file_format == "parquet":
                _files.load_parquet(op, tensor.table, native, plan.paths, columns=columns)
            else:
                tensor._inner.from_filelist(plan.paths)
        except BaseException:
            destroy_wholememory_tensor(tensor)  # Or the traceback would keep its memory.
            raise
    return tensor


def destroy_wholememory_tensor(wm_tensor: WholeMemoryTensor) -> None:
    """Free the memory, or drop a view. It waits for no rank, and may be called twice."""
    if not isinstance(wm_tensor, WholeMemoryTensor):
        raise TypeError(
            "[destroy_wholememory_tensor] Expected a WholeMemoryTensor, got a "
            f"{type(wm_tensor).__name__}."
        )
    if wm_tensor.wmb_tensor is not None:
        _tensor.destroy_wholememory_tensor(wm_tensor.wmb_tensor)
        wm_tensor.wmb_tensor = None
