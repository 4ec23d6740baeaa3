"""Converts between PyG's layouts of edges and lists of sources and destinations."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import torch
from torch_geometric.data import EdgeAttr, EdgeLayout

from hopstore import _arrays, _checks
from hopstore.pyg.source import named
from hopstore.pyg.topology import as_array

Pair: TypeAlias = tuple[torch.Tensor, torch.Tensor]
Size: TypeAlias = tuple[int | None, int | None]


def edge_list(op: str, value: Any, attr: EdgeAttr) -> tuple[Pair, Size]:
    """Return the sources and destinations of a put, and the node counts that it fixes."""
    name = named("edge_index", attr.edge_type)
    ends = [_as_ids(op, name, part) for part in _as_pair(op, name, value)]
    size = list(stated_size(op, attr))
    if attr.layout != EdgeLayout.COO:
        side = int(attr.layout == EdgeLayout.CSC)
        offsets = ends[side]
        if size[side] not in (None, len(offsets) - 1):
            raise ValueError(
                f"[{op}] Expected the pointer in {name} to have an entry more than there are nodes "
                f"({size[side]}), got {len(offsets)}."
            )
        ends[side], size[side] = _expanded(op, name, offsets, len(ends[1 - side])), len(offsets) - 1
    if len(ends[0]) != len(ends[1]):
        raise ValueError(
            f"[{op}] Expected the two arrays of {name} to be of one length, "
            f"got {len(ends[0])} and {len(ends[1])}."
        )
    return (ends[0], ends[1]), (size[0], size[1])


def in_layout(edges: torch.Tensor, layout: EdgeLayout, size: tuple[int, int]) -> Pair:
    """Return the inverse of `edge_list` for [2, edges] that are in the layout's order."""
    ends = list(edges)
    if layout != EdgeLayout.COO:
        side = int(layout == EdgeLayout.CSC)
        ends[side] = torch.from_numpy(
            np.searchsorted(ends[side].numpy(), np.arange(size[side] + 1))
        )
    return ends[0], ends[1]


def node_counts(ends: Pair, size: Size) -> tuple[int, int]:
    """Return `size`, with the largest id plus one for a count that it lacks."""
    src, dst = (
        count if count is not None else max(int(ids.max()) + 1, 0) if len(ids) > 0 else 0
        for ids, count in zip(ends, size, strict=True)
    )
    return src, dst


def index_dtype(ends: Pair) -> torch.dtype:
    return torch.promote_types(ends[0].dtype, ends[1].dtype)


def stated_size(op: str, attr: EdgeAttr) -> Size:
    size = (None, None) if attr.size is None else attr.size
    name = named("size", attr.edge_type)
    if not isinstance(size, tuple | list) or len(size) != 2:
        raise ValueError(f"[{op}] Expected {name} to be a pair of node counts, got {size!r}.")
    src, dst = (None if count is None else _checks.integer(op, name, count) for count in size)
    if min(src or 0, dst or 0) < 0:
        raise ValueError(f"[{op}] Expected {name} to be counts of 0 or more, got {size!r}.")
    return src, dst


def _as_pair(op: str, name: str, value: Any) -> Any:
    shape = getattr(value, "shape", None)
    if shape is not None and len(shape) in (1, 2) and shape[0] == 0:
        return [], []  # What a rank without edges may pass.
    if shape[:1] != (2,) if shape is not None else not _is_two(value):
        shown = type(value).__name__ if shape is None else f"shape {list(shape)}"
        raise ValueError(f"[{op}] Expected {name} to be a pair of 1-D arrays, got {shown}.")
    return value[0], value[1]


def _is_two(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _as_ids(op: str, name: str, part: Any) -> torch.Tensor:
    is_gpu_array = hasattr(part, "__cuda_array_interface__") and not isinstance(part, torch.Tensor)
    ids = torch.utils.dlpack.from_dlpack(part) if is_gpu_array else as_array(op, name, part)
    ids = ids.as_tensor() if hasattr(ids, "as_tensor") else ids  # PyG's Index.
    if ids.dim() != 1:
        raise ValueError(f"[{op}] Expected 1-D arrays in {name}, got shape {list(ids.shape)}.")
    if len(ids) > 0 and (ids.is_floating_point() or ids.dtype == torch.bool):
        dtype = _arrays.dtype_name(ids.dtype)
        raise TypeError(f"[{op}] Expected {name} to hold integers, got {dtype}.")
    return ids if ids.dtype == torch.int32 else ids.long()


def _expanded(op: str, name: str, offsets: torch.Tensor, count: int) -> torch.Tensor:
    degrees = offsets.diff() if len(offsets) > 0 else offsets
    if len(offsets) == 0 or offsets[0] != 0 or offsets[-1] != count or bool((degrees < 0).any()):
        shown = offsets.tolist() if len(offsets) < 9 else f"{int(offsets[0])} to {int(offsets[-1])}"
        raise ValueError(
            f"[{op}] Expected the pointer in {name} to rise from 0 to the number of edges "
            f"({count}) and never fall, got {shown}."
        )
    return torch.repeat_interleave(degrees, output_size=count)
