"""Reads the arguments of `Table.tiered`, and recovers them from a tiered table for its copies."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

from hopstore import _checks, _core, _gpu
from hopstore._numpy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

OP = "Table.tiered"


def hot_rows(core: _core.Table, share: Any, nbytes: Any, *, ordered: bool, num_gpus: int) -> int:
    """Return how many rows are hot, for a share of all or for the bytes of each GPU."""
    if (share is None) == (nbytes is None):
        raise ValueError(f"[{OP}] Expected either share or nbytes, got {share} and {nbytes}.")
    if share is None:
        each = core.hot_rows_within(_checks.integer(OP, "nbytes", nbytes), ordered)
        hot = min(core.shape[0], each * num_gpus)
        return min(hot, hot // num_gpus * (num_gpus - 1) + each)  # The last gets the remainder.
    if not isinstance(share, numbers.Real):
        raise TypeError(f"[{OP}] Expected share to be a number, got {share!r}.")
    if not 0 <= float(share) <= 1:
        raise ValueError(f"[{OP}] Expected share in [0, 1], got {share}.")
    return round(float(share) * core.shape[0])


def gpus_of(device: Any) -> int | list[int]:
    """Return the index of a GPU, or those of a group."""
    if isinstance(device, list | tuple | range):
        if len(device) == 0:
            raise ValueError(f"[{OP}] Expected a GPU, got an empty list.")
        return [_one_gpu(item) for item in device]
    return _one_gpu(device)


def _one_gpu(device: Any) -> int:
    where = _gpu.placement(OP, device)
    if where.gpu < 0:
        raise ValueError(f"[{OP}] Expected a GPU, got {where.name}.")
    return where.gpu


def order_of(op: str, core: _core.Table) -> NDArray[np.int64] | None:
    """Return all rows, hottest first, unless that is their own order."""
    if (row_map := core.row_map(op)) is None:
        return None
    order = np.empty(core.shape[0], np.int64)
    order[np.asarray(row_map)] = np.arange(len(order))
    return order
