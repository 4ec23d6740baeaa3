"""Pickles a table: as a handle to its memory if another process can map that, else as a copy."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hopstore import _core, _gpu, _tiers
from hopstore._numpy import np
from hopstore.table import Table, require_one_host

if TYPE_CHECKING:
    from numpy.typing import NDArray

_ON_HOST = (
    "borrows an array, or is a stored table that this process has written to, so it is pickled as "
    "a copy. Table.from_array(x, device='cpu') makes one that is shared."
)
_ON_GPU = (
    "is pickled as a copy. Only multiprocessing passes a GPU's memory, and only that of a table "
    "that borrows no array and has no view and no running epoch when it is first sent."
)


def reduce(table: Table) -> tuple[Any, ...]:
    require_one_host("pickle", table)
    core = table.core
    if (disk := _core.on_disk(core)) is not None:
        return view_on_disk, (disk, disk.offset_of(core), table.shape)
    on_gpu = core.placement.gpu >= 0
    if not on_gpu and core.region.is_attachable():
        layout = core.offset, table.shape, table.dtype, core.strides
        return attach, (core.region, *layout, (core.rank_offsets, core.rank))
    warnings.warn(
        f"[pickle] {table} {_ON_GPU if on_gpu else _ON_HOST}",
        stacklevel=3,
    )
    bits = np.ascontiguousarray(np.asarray((table.to("cpu") if on_gpu else table).core.whole()))
    tiers = None if core.is_flat else (table.rows_on_gpu, _tiers.order_of("pickle", core))
    group = core.gpus if table._in_group else None
    return from_bits, (bits, table.dtype, table.device, tiers, group)


def attach(
    region: _core.Region,
    offset: int,
    shape: Sequence[int],
    dtype: str,
    strides: Sequence[int],
    owners: tuple[Sequence[int], int],
) -> Table:
    return Table(_core.Table.in_region(region, offset, shape, dtype, strides).owned_as(*owners))


def view_on_disk(core: _core.Table, offset: int, shape: Sequence[int]) -> Table:
    """Return the slice of all rows that starts `offset` bytes into them."""
    for axis, (stride, extent) in enumerate(zip(core.strides, shape, strict=True)):
        begin, offset = divmod(offset, stride or 1)
        core = core.slice(axis, begin, begin + extent)
    return Table(core)


def from_bits(
    bits: NDArray[Any],
    dtype: str,
    device: str,
    tiers: tuple[int, NDArray[np.int64] | None] | None,
    group: list[int] | None = None,
) -> Table:
    op = "unpickle"
    rows, where = _core.Array.from_buffer(op, bits, dtype), _gpu.placement(op, device)
    if tiers is not None:
        source = Table(_core.Table.borrow(rows, writable=False, pinned=False))
        return source._tiered(group or where.gpu, *tiers).seen_from(where.gpu)
    return Table(_core.Table.copy_of(rows, where, _gpu.stream_for(where.gpu)))
