"""Indexing by WholeGraph's rules, in which a negative id stands for no row."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from hopstore import _arrays, _core, _gpu
from hopstore.compat import _placement
from hopstore.compat._reading import Reading
from hopstore.compat.pylibwholegraph._errors import raises_out_of_range
from hopstore.pyg import indexing
from hopstore.table import Table


def gather(op: str, table: Table, index: Any) -> Tensor:
    """Return new rows where the drop-ins put results. Collective only across hosts."""

    def read(ids: _core.Array, stream: _core.Stream) -> _core.Array:
        return _core.wholegraph_gather(op, table.core, ids, table.dtype, stream)

    return gather_by(op, table, len(table), index, read)


@raises_out_of_range
def gather_by(
    op: str,
    table: Table,
    count: int,
    index: Any,
    read: Callable[[_core.Array, _core.Stream], _core.Array],
) -> Tensor:
    """The same for `count` ids, whose rows `read` finds in the table."""
    reading = Reading(op, table)
    with reading.checking():
        ids, is_scalar = indexing.select(op, index, count)
        _require_row(op, count, index)
        ids = ids.to(_placement.result_device())
        stream = _gpu.stream_for(-1, ids)
        checked = _arrays.to_core(op, "the index", ids, stream)
    rows: Tensor = _arrays.to_torch(reading.run(lambda: read(checked, stream)))
    return rows[0] if is_scalar else rows


def pair(op: str, shape: tuple[int, ...], index: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return ids and rows that a scatter accepts, so that ranks fail before any of them writes."""
    ids, rows = indexing.pair(op, shape, index, rows)
    _require_row(op, shape[0], index)
    if len(ids) > 0 and (last := int(ids.max())) >= shape[0]:
        raise IndexError(f"[{op}] Expected the index in [0, {shape[0]}), got {last}.")
    return ids, rows


def share_of(count: int, rank: int, ranks: int) -> slice:
    """Return a rank's balanced share, in which the first ranks get one more."""
    share, extra = divmod(count, ranks)
    begin = rank * share + min(rank, extra)
    return slice(begin, begin + share + (rank < extra))


def _require_row(op: str, count: int, index: Any) -> None:
    """Refuse a negative integer, by which a caller would mean a row from the end."""
    if indexing.is_scalar(index) and index < 0:
        raise IndexError(f"[{op}] Expected the index in [0, {count}), got {index}.")
