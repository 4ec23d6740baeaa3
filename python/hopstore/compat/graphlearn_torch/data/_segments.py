"""Runs of rows in host memory or a GPU's, as tables of the core, and lookups in them."""

from __future__ import annotations

import contextlib
import dataclasses
import mmap
from collections.abc import Sequence
from typing import Any

from hopstore import _arrays, _core
from hopstore._numpy import np
from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch import _tensors
from hopstore.compat.graphlearn_torch._errors import ArgumentError
from hopstore.table import Table


@dataclasses.dataclass(frozen=True, eq=False)
class Shard:
    """Rows on a GPU, or without one in shared host memory. Passing one on makes no CUDA call."""

    memory: _core.SharedGpuMemory | torch.Tensor
    device: int
    shape: tuple[int, ...]
    dtype: torch.dtype

    @staticmethod
    def of_ipc(op: str, entry: Any) -> Shard:
        handle = entry[1] if isinstance(entry, tuple | list) and len(entry) == 3 else None
        if not isinstance(handle, Shard) or tuple(entry[2]) != handle.shape:
            raise ArgumentError(
                f"[{op}] Expected (device, handle, shape) as share_ipc gave it, got {entry!r:.80}."
            )
        return handle

    def ipc(self) -> tuple[int, Shard, list[int]]:
        return self.device, self, list(self.shape)

    def table(self, op: str, gpu: int) -> Table:
        """Return the rows for the kernels of `gpu`, or for -1 those of the CPU."""
        if not isinstance(self.memory, _core.SharedGpuMemory):
            return host_table(op, self.memory, gpu)
        layout = _real(torch.empty(self.shape, dtype=self.dtype, device="meta"))
        region, dtype = self.memory.map(op, gpu), _arrays.dtype_name(layout.dtype)
        return Table(_core.Table.in_region(region, 0, tuple(layout.shape), dtype, ()))


def shards_on(op: str, rows: torch.Tensor, gpus: Sequence[int]) -> list[Shard]:
    """Divide a copy of rows on the host over `gpus`."""
    tiers = host_table(op, rows, -1).tiered(1.0, device=list(gpus)).core.parts()
    return [
        Shard(memory, gpu, (tier.shape[0], *rows.shape[1:]), rows.dtype)
        for gpu, tier in zip(gpus, tiers, strict=False)
        if (memory := tier.region.gpu_memory) is not None
    ]


def dense(op: str, name: str, rows: torch.Tensor) -> torch.Tensor:
    """Return `rows` themselves if the core can read them as they are, and else a copy."""
    rows = (rows.detach() if rows.requires_grad else rows).resolve_conj().resolve_neg()
    _arrays.to_core(op, name, _real(rows))  # It names a dtype or layout that it cannot take.
    return rows.contiguous()


def shared(rows: torch.Tensor) -> torch.Tensor:
    """Return dense rows on the host in shared memory, to which they move if they are not there."""
    if rows.is_complex():
        return torch.view_as_complex(_tensors.share(torch.view_as_real(rows)))
    return _tensors.share(rows)


def host_table(op: str, rows: torch.Tensor, gpu: int) -> Table:
    """Return a table over dense rows on the host, which is pinned unless `gpu` is -1."""
    rows = _real(rows)
    if rows.numel() == 0:  # Its strides may be anything, and those of joined tables must agree.
        return Table.zeros(rows.shape, rows.dtype, "cpu" if gpu < 0 else "pinned")
    if gpu >= 0:
        return _pinned(op, rows)
    if (fd := _descriptor(rows)) >= 0:
        # Unlike torch's mapping, the core's is aligned to huge pages.
        with contextlib.suppress(ValueError):  # The memory is torch's own.
            region = _core.Region.attach_shared(op, fd, rows.untyped_storage().nbytes(), False)
            layout = tuple(rows.shape), _arrays.dtype_name(rows.dtype), ()
            return Table(_core.Table.in_region(region, _offset(rows), *layout))
    return Table.from_array(rows, copy=False)


def _pinned(op: str, rows: torch.Tensor) -> Table:
    if rows.is_pinned():
        return Table.from_array(rows, copy=False, device="pinned")
    if (fd := _descriptor(rows.share_memory_())) < 0:  # type: ignore[no-untyped-call]
        return Table.from_array(rows, device="pinned")
    # CUDA refuses to pin an address twice, so each segment gets a mapping of its own.
    memory = mmap.mmap(fd, rows.untyped_storage().nbytes())
    words = np.ndarray(rows.shape, f"u{rows.element_size()}", memory, _offset(rows))
    view = _core.Array.from_buffer(op, words, _arrays.dtype_name(rows.dtype))
    return Table(_core.Table.pin(op, view))


def _descriptor(rows: torch.Tensor) -> int:
    """Return that of the shared memory under `rows`, or -1 if there is none."""
    if rows.is_shared():  # type: ignore[no-untyped-call]
        with contextlib.suppress(RuntimeError):  # torch's "file_system" strategy keeps none.
            return int(rows.untyped_storage()._get_shared_fd())  # type: ignore[attr-defined]
    return -1


def address(value: Any) -> int:
    """Return where a tensor's memory now is, and 0 for anything else."""
    return int(value.data_ptr()) if _arrays.is_tensor(value) else 0


def _offset(rows: torch.Tensor) -> int:
    return int(rows.storage_offset()) * rows.element_size()


def _real(rows: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(rows) if rows.is_complex() else rows


def joined(tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    return Table(_core.Table.from_parts([table.core for table in tables]))


def as_index(op: str, ids: Any, count: int | None) -> torch.Tensor:
    """Return an index of rows as a tensor of integers. A slice or a mask is over `count` rows."""
    if isinstance(ids, slice) and count is not None:
        return torch.arange(count, device="cpu")[ids]
    if isinstance(ids, tuple):
        raise TypeError(f"[{op}] Expected an index of rows alone, got {len(ids)} indices.")
    index = _tensors.as_tensor(op, "ids", ids)
    if index.dtype is torch.bool:
        if index.dim() != 1 or count not in (None, len(index)):
            raise IndexError(
                f"[{op}] Expected a mask with one entry per row, got shape {tuple(index.shape)}."
            )
        return index.nonzero().flatten()
    if index.numel() > 0 and (index.is_floating_point() or index.is_complex()):
        raise TypeError(f"[{op}] Expected ids to hold integers, got {index.dtype}.")
    return index


def take(op: str, name: str, table: Table, ids: torch.Tensor) -> torch.Tensor:
    """Return `table[ids]` as torch would: ids of any shape, and negative ones from the end."""
    if ids.dim() != 1:
        flat = take(op, name, table, ids.reshape(-1))
        return flat.view((*ids.shape, *flat.shape[1:]))
    try:
        rows: torch.Tensor = table.gather(ids)
    except IndexError:
        count, signed = len(table), ids.long()
        lowest = 0 if _arrays.dtype_name(ids.dtype).startswith("u") else -count
        stray = (signed < lowest) | (signed >= count)
        if stray.any():
            first = ids[int(stray.nonzero()[0])].item()
            raise IndexError(
                f"[{op}] Expected {name} in [{-count}, {count}), got {first}."
            ) from None
        rows = table.gather(signed % count)
    return rows


def with_dtype(rows: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Return gathered rows as they were given: pairs are complex numbers again."""
    return torch.view_as_complex(rows) if dtype.is_complex else rows
