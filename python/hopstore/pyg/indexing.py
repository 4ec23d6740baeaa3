"""Turns what a feature store is given, indices and rows of any kind, into tensors."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from hopstore import _arrays, _checks


class Selection(NamedTuple):
    ids: Tensor  # 1-D, int32 or int64, and not yet checked against the table.
    is_scalar: bool  # An integer stands for a row without the first dimension.


def as_tensor(op: str, name: str, value: Any) -> Tensor:
    """Return a plain tensor for reading, over the memory of `value` if torch can view it."""
    if isinstance(value, range):
        value = np.arange(value.start, value.stop, value.step)
    if isinstance(value, np.ndarray) and (
        not value.flags.aligned or any(stride < 0 for stride in value.strides)
    ):
        value = value.copy()
    array = _arrays.to_core(op, name, value)
    if type(value) is Tensor:
        return value.detach().resolve_neg()
    is_foreign = array.gpu >= 0 and not isinstance(value, Tensor)  # torch must wait for its work.
    tensor: Tensor = from_dlpack(value) if is_foreign else _arrays.to_torch(array)
    return tensor


def is_scalar(index: Any) -> bool:
    return isinstance(index, int) or getattr(index, "ndim", None) == 0


def select(op: str, index: Any, length: int) -> Selection:
    """Return the rows that ids, a mask, a slice, an integer or None pick among `length`."""
    if index is None or index is Ellipsis:
        index = slice(None)
    if isinstance(index, slice):
        index = range(length)[index]
    elif isinstance(index, tuple | str):
        raise TypeError(f"[{op}] Expected an index of rows alone, got {index!r}.")
    elif type(index) is int:
        index = _checks.integer(op, "the index", index)
    ids = as_tensor(op, "the index", index)
    if ids.dim() > 1:
        raise ValueError(f"[{op}] Expected a 1-D index, got shape {tuple(ids.shape)}.")
    if ids.dtype == torch.bool:
        if ids.shape != (length,):
            raise IndexError(
                f"[{op}] Expected a mask of shape ({length},), got {tuple(ids.shape)}."
            )
        return Selection(ids.nonzero().view(-1), False)
    if ids.is_floating_point() and ids.numel() > 0:  # An empty list becomes floats.
        raise TypeError(f"[{op}] Expected the index to hold integers or bools, got {ids.dtype}.")
    if ids.dtype == torch.uint64 and bool((ids.view(torch.int64) < 0).any()):
        raise IndexError(f"[{op}] Expected the index in [0, {length}), got 2**63 or more.")
    flat = ids.reshape(-1)
    return Selection(flat if flat.dtype == torch.int32 else flat.long(), ids.dim() == 0)


def pair(op: str, shape: tuple[int, ...], index: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return ids into a table of `shape`, and a row for each. No ids go with any empty tensor."""
    ids, is_one = select(op, index, shape[0])
    block = (len(ids), *shape[1:])
    wanted = block[1:] if is_one else block
    if rows.shape != wanted and (len(ids) > 0 or rows.shape[:1] != (0,)):
        raise ValueError(
            f"[{op}] Expected one row for each index, of the shape {wanted} in all, got "
            f"{tuple(rows.shape)}."
        )
    return ids, rows.reshape(block)
