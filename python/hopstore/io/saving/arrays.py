"""Brings a user's labels, splits and times into the form in which they are stored."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore import _arrays, _core, _gpu
from hopstore.graph import require_times
from hopstore.io.blocks import blocks_of, on_host
from hopstore.io.manifest import SPLITS
from hopstore.io.writer import NodeArrays
from hopstore.table import Table

NODE_KEYWORDS = ("x", "y", "split", "classes", "ids")


def nodes_of(name: str, count: int, keywords: Mapping[str, Any]) -> NodeArrays:
    """Return the node type that `NODE_KEYWORDS` and `node_time` describe."""
    nodes = NodeArrays(name, count, x=keywords.get("x"), ids=keywords.get("ids"))
    nodes.classes = keywords.get("classes")
    if _arrays.is_tensor(nodes.ids):
        nodes.ids = on_host("ids", nodes.ids)[1]
    if (y := keywords.get("y")) is not None:
        if (words := _words(y)) is not None and nodes.classes is None:
            names, y = np.unique(words, return_inverse=True)
            nodes.classes = names.tolist()
        nodes.y = labels("y", y)
    if (time := keywords.get("node_time")) is not None:
        nodes.time = node_times("node_time", time, count)
    if (split := keywords.get("split")) is not None:
        if not isinstance(split, Mapping):
            raise TypeError(
                "[save] Expected split to map 'train', 'val' and 'test' to rows or masks, got a "
                f"{type(split).__name__}."
            )
        given = {
            "val" if key in ("valid", "validation") else key: _rows(f"split[{key!r}]", rows, count)
            for key, rows in split.items()
        }
        if len(given) < len(split):
            raise ValueError(f"[save] Expected each split once, got {list(split)}.")
        if split:
            nodes.split = {name: [] for name in SPLITS} | given
    return nodes


def labels(name: str, y: Any) -> Any:
    """Return one column of integers or bools as int64 classes, and other targets as they are."""
    blocks = blocks_of(name, y)
    if "float" in blocks.dtype or blocks.shape[1:] not in ((), (1,)) or not blocks.shape:
        return y
    classes = blocks.read(0, blocks.shape[0]).reshape(-1)
    for extreme in (int(classes.min()), int(classes.max())) if len(classes) else ():
        if not -1 <= extreme < 2**63:
            raise ValueError(
                f"[save] Expected {name} to hold classes from 0, or -1 for no label, got "
                f"{extreme}. Give numbers to predict as floats."
            )
    return classes.astype(np.int64, copy=False)


def column(values: Any) -> Any:
    """Return values of the shape [N, 1] as [N], and any others as they are."""
    shape = tuple(getattr(values, "shape", ()))
    if isinstance(values, Table):
        values = _arrays.to_numpy(values.to("cpu").core.whole())
    return values[:, 0] if shape[1:] == (1,) else values


def node_times(name: str, times: Any, count: int) -> NDArray[np.int64]:
    stream = _gpu.stream_for(-1, times)
    array = _arrays.to_core("save", name, require_times("save", name, column(times)), stream)
    return np.asarray(_core.checked_times("save", name, "node", count, array, stream))


def mask_rows(name: str, mask: Any, count: int) -> NDArray[np.int64]:
    dtype, values = on_host(name, column(mask))
    if values.shape != (count,):
        raise ValueError(
            f"[save] Expected {name} to have one entry per node ({count}), got shape "
            f"{list(values.shape)}."
        )
    if dtype != "bool" and not np.isin(values, (0, 1)).all():
        raise ValueError(f"[save] Expected {name} to hold bools, got other values of {dtype}.")
    return np.flatnonzero(values)


def _rows(name: str, rows: Any, count: int) -> Any:
    return mask_rows(name, rows, count) if on_host(name, rows)[0] == "bool" else rows


def _words(y: Any) -> NDArray[Any] | None:
    """Return `y` if it is a name for each node."""
    if _arrays.is_tensor(y) or isinstance(y, Table) or getattr(y, "ndim", 1) != 1:
        return None
    if getattr(getattr(y, "dtype", None), "kind", "O") not in "OUT":
        return None
    values = np.asarray(y, dtype=object)
    is_text = values.ndim == 1 and len(values) > 0 and all(isinstance(v, str) for v in values)
    return values if is_text else None
