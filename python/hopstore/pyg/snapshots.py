"""Tells cheaply that a `Data` is as it was, since reading it costs as much as a small sample."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

from hopstore.pyg import topology

_SCALARS = (bool, int, float, str)


def snapshot(data: Any) -> tuple[list[Any], list[Any]] | None:
    """Return inputs and options for a `Memo`, or None if a change of `data` might not show."""
    if type(data) not in (Data, HeteroData):
        return None  # A subclass may count its nodes, or join its attributes, by anything.
    values: list[Any] = list(vars(data).values())
    marks: list[Any] = [topology.readings, list(vars(data))]
    for store in data.stores:
        mapping = store._mapping
        values += [store, *vars(store).values(), *mapping.values()]
        marks += [list(vars(store)), list(mapping)]
        for value in mapping.values():
            if type(value) is torch.Tensor and value.layout is torch.strided:
                marks.append(value.dtype)
            elif type(value) is np.ndarray:
                marks.append((value.shape, value.strides, value.dtype, value.ctypes.data))
            elif type(value) in (list, tuple):
                marks.append(len(value))
            elif type(value) not in _SCALARS:
                return None
    return values, marks
