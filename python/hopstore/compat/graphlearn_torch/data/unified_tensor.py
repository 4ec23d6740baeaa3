"""Rows on several GPUs and in host memory, read as one tensor."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch import _devices, _tensors
from hopstore.compat.graphlearn_torch._errors import expect
from hopstore.compat.graphlearn_torch.data import _segments
from hopstore.compat.graphlearn_torch.data._segments import Shard
from hopstore.table import Table

if TYPE_CHECKING:
    from hopstore.compat.graphlearn_torch.py_graphlearn_torch import SharedTensor

__all__ = ["UnifiedTensor"]

_OP = "UnifiedTensor"

_Segment: TypeAlias = "Shard | torch.Tensor"


class UnifiedTensor:
    """Segments of rows in the order added, each on a GPU or in pinned host memory.

    One kernel on `current_device` gathers from all of them. Without a GPU all are in host memory.
    """

    def __init__(self, current_device: Any, dtype: torch.dtype | None = None) -> None:
        self.current_device = current_device
        self.dtype = torch.float32 if dtype is None else dtype
        expect(_OP, isinstance(self.dtype, torch.dtype), "a torch dtype", repr(dtype))
        self._gpu = _devices.gpu_of(_OP, current_device)
        self._lock = threading.Lock()
        self._segments: list[_Segment] = []
        self._tables: list[tuple[int, Table]] = []  # Of each, and where its rows then were.
        self._joined: Table | None = None

    def init_from(self, tensors: Sequence[Any], tensor_devices: Sequence[Any]) -> None:
        """Add each tensor: for the device -1 where it is, and else as a copy on that GPU."""
        op = f"{_OP}.init_from"
        counts = f"{len(tensors)} tensors and {len(tensor_devices)} devices"
        expect(op, len(tensors) == len(tensor_devices), "a device for each tensor", counts)
        given = [self._host_rows(op, tensor) for tensor in tensors]
        self._check(op, given)
        self._add(op, [self._place(op, *pair) for pair in zip(given, tensor_devices, strict=True)])

    def append_cpu_tensor(self, cpu_tensor: Any) -> None:
        op = f"{_OP}.append_cpu_tensor"
        self._add(op, [self._host_rows(op, cpu_tensor)])

    def append_shared_tensor(self, shared_tensor: SharedTensor) -> None:
        op = f"{_OP}.append_shared_tensor"
        is_one = hasattr(shared_tensor, "share_cuda_ipc")
        expect(op, is_one, "a SharedTensor", type(shared_tensor).__name__)
        self._add(op, [Shard.of_ipc(op, shared_tensor.share_cuda_ipc())])

    def _host_rows(self, op: str, value: Any) -> torch.Tensor:
        rows = _tensors.as_tensor(op, "each segment", value)
        expect(op, rows.is_cpu, "a tensor on the CPU", f"one on {rows.device}")
        expect(op, rows.dim() > 0, "at least one dimension", "shape ()")
        return _segments.dense(op, "each segment", rows)

    def _place(self, op: str, rows: torch.Tensor, device: Any) -> _Segment:
        if device == -1 or (rank := _devices.rank_of(op, device)) == -1:
            return rows
        if (gpu := _devices.gpu_of(op, device)) >= 0:
            return _segments.shards_on(op, rows, [gpu])[0]
        _devices.warn_without_gpu()
        return Shard(_segments.shared(rows.clone()), rank or 0, tuple(rows.shape), rows.dtype)

    def _check(self, op: str, added: Sequence[_Segment]) -> None:
        for segment in added:
            wanted = tuple((self._segments or added)[0].shape[1:])
            got = tuple(segment.shape[1:])
            expect(op, segment.dtype == self.dtype, f"the dtype {self.dtype}", segment.dtype)
            expect(op, got == wanted, f"rows of the shape {wanted}", got)

    def _add(self, op: str, added: Sequence[_Segment]) -> None:
        with self._lock:
            self._check(op, added)
            self._tables += [self._table_of(op, segment) for segment in added]
            self._segments += added
            self._joined = None

    def _table_of(self, op: str, segment: _Segment) -> tuple[int, Table]:
        if isinstance(segment, Shard):
            table = segment.table(op, self._gpu)
        else:
            table = _segments.host_table(op, segment, self._gpu)
        return _address(segment), table

    def _table(self) -> Table:
        with self._lock:
            for i, segment in enumerate(self._segments):
                if _address(segment) != self._tables[i][0]:  # torch moves what it shares.
                    self._tables[i], self._joined = self._table_of(_OP, segment), None
            if self._joined is None:
                if not self._tables:
                    raise IndexError(f"[{_OP}] Expected a segment to read from, got none.")
                self._joined = _segments.joined([table for _, table in self._tables])
            return self._joined

    def __getitem__(self, ids: Any) -> torch.Tensor:
        table = self._table()
        index = _segments.as_index(_OP, ids, len(table)).to(_devices.torch_device(self._gpu))
        return _segments.with_dtype(_segments.take(_OP, "ids", table, index), self.dtype)

    @property
    def cpu_part(self) -> torch.Tensor | None:
        """The last host segment."""
        return next((s for s in reversed(self._segments) if not isinstance(s, Shard)), None)

    @property
    def shape(self) -> list[int]:
        if not self._segments:
            return []
        return [sum(segment.shape[0] for segment in self._segments), *self._segments[0].shape[1:]]

    @property
    def device(self) -> int:
        rank = _devices.rank_of(_OP, self.current_device)
        return max(self._gpu, 0) if rank is None else rank

    @property
    def numel(self) -> int:
        return math.prod(self.shape) if self._segments else 0

    def size(self, dim: int) -> int:
        return self.shape[self._axis(dim)] if self._segments else 0

    def stride(self, dim: int) -> int:
        return math.prod(self.shape[self._axis(dim) + 1 :]) if self._segments else 1

    def _axis(self, dim: int) -> int:
        rank = len(self.shape)
        if not -rank <= dim < rank:
            raise IndexError(f"[{_OP}] Expected dim in [{-rank}, {rank}), got {dim}.")
        return dim % rank

    def share_ipc(self) -> tuple[list[tuple[int, Shard, list[int]]], Any]:
        """Return an entry for each GPU segment, and the host's part.

        That is None, or the one host segment if it comes last, or else a dict of them by position.
        """
        host = {i: s for i, s in enumerate(self._segments) if not isinstance(s, Shard)}
        entries = [segment.ipc() for segment in self._segments if isinstance(segment, Shard)]
        return entries, host if list(host) not in ([], [len(entries)]) else self.cpu_part

    def from_ipc_handle(self, cuda_ipc_list: Sequence[Any], cpu_part: Any) -> None:
        """Add the segments that `share_ipc` returned, in their order."""
        op = f"{_OP}.from_ipc_handle"
        added: list[_Segment] = [Shard.of_ipc(op, entry) for entry in cuda_ipc_list]
        if isinstance(cpu_part, dict):
            for position, rows in sorted(cpu_part.items()):
                added.insert(position, self._host_rows(op, rows))
        elif cpu_part is not None and len(rows := self._host_rows(op, cpu_part)) > 0:
            added.append(rows)
        self._add(op, added)

    @classmethod
    def new_from_ipc(
        cls, ipc_handles: Sequence[Any], current_device: Any = 0, dtype: torch.dtype | None = None
    ) -> UnifiedTensor:
        tensor = cls(current_device, dtype)
        tensor.from_ipc_handle(*ipc_handles)
        return tensor

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_lock", "_tables", "_joined")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        UnifiedTensor.__init__(self, state["current_device"], state["dtype"])
        self._add("unpickle", state["_segments"])


def _address(segment: _Segment) -> int:
    return _segments.address(segment.memory if isinstance(segment, Shard) else segment)
