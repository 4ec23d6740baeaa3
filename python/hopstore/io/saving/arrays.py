"""Brings a user's labels, splits and times into the form in which they are stored."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, MappingView, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore import _arrays, _core, _gpu
from hopstore.graph import require_times
from hopstore.io.blocks import blocks_of, converted, is_pandas_frame, on_host
from hopstore.io.manifest import SPLITS
from hopstore.io.writer import NodeArrays
from hopstore.table import Table

NODE_KEYWORDS = ("x", "y", "split", "classes", "ids")


def nodes_of(name: str, count: int, keywords: Mapping[str, Any]) -> NodeArrays:
    """Return the node type that `NODE_KEYWORDS` and `node_time` describe."""
    nodes = NodeArrays(name, count, x=keywords.get("x"))
    nodes.ids = _in_order("ids", keywords.get("ids"), "row")
    nodes.classes = _class_names(keywords.get("classes"))
    if (y := keywords.get("y")) is not None:
        set_labels(nodes, "y", y)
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


def require_row_order(keywords: Mapping[str, Any], ids_of: Callable[[], Any]) -> None:
    """Arrays go by position, where a user of pandas may expect its index to place the rows."""
    split = keywords.get("split")
    masks = split.items() if isinstance(split, Mapping) else ()
    given: dict[str, Any] = {key: keywords.get(key) for key in ("x", "y", "node_time")}
    given |= {f"split[{k!r}]": v for k, v in masks if _kind(v) == "b"}
    for name, value in given.items():
        if not hasattr(value, "iloc") or np.array_equal(value.index, np.arange(len(value))):
            continue
        ids = np.asarray(_in_order("ids", ids_of(), "row"), object).tolist()
        index = value.index.tolist()
        if index != ids and set(index) == set(ids):
            raise ValueError(
                f"[save] Expected {name} in the order of the nodes, got an index that lists their "
                "ids in another order. Place its rows with .loc[ids], or pass .to_numpy() if they "
                "are in order."
            )


def set_labels(nodes: NodeArrays, name: str, y: Any) -> None:
    """Names become classes: those that `nodes` has, or else all that occur, in sorted order."""
    if is_pandas_frame(y) and y.shape[1] == 1 and _kind(y.iloc[:, 0]) != "f":
        y = y.iloc[:, 0]
    values = _as_objects(y)
    kinds = set(map(type, values)) - {type(None)}
    if kinds and all(issubclass(kind, str) for kind in kinds):
        _set_named_labels(nodes, name, values)
    elif kinds and all(issubclass(kind, int | np.integer | np.bool_) for kind in kinds):
        nodes.y = _labels(name, [-1 if each is None else int(each) for each in values])
    else:
        nodes.y = _labels(name, y if nodes.classes is None else _without_floats(name, y))


def _set_named_labels(nodes: NodeArrays, name: str, words: list[str | None]) -> None:
    if nodes.classes is None:
        nodes.classes = sorted(str(word) for word in set(words) if word)
    numbers = {None: -1, "": -1} | {word: number for number, word in enumerate(nodes.classes)}
    try:
        nodes.y = np.array([numbers[word] for word in words], np.int64)
    except KeyError as error:
        raise ValueError(f"[save] Expected {name} to be among classes, got {error}.") from None


def _without_floats(name: str, y: Any) -> Any:
    """One column of floats that comes with class names numbers them, with NaN for no label."""
    blocks = blocks_of(name, y)
    if "float" not in blocks.dtype or blocks.shape[1:] not in ((), (1,)) or not blocks.shape:
        return y
    numbers = converted(blocks, blocks.read(0, blocks.shape[0]), 0, "float64").reshape(-1)
    numbers[np.isnan(numbers)] = -1
    if len(others := numbers[(numbers != np.trunc(numbers)) | (np.abs(numbers) > 2**53)]):
        raise ValueError(
            f"[save] Expected {name} to hold whole numbers along with classes, got {others[0]:g}."
        )
    return numbers.astype(np.int64)


def _labels(name: str, y: Any) -> Any:
    """Return one column of integers or bools as int64 classes, and other targets as they are."""
    if _kind(y) in ("i", "u", "b") and getattr(y, "hasnans", False):
        y = y.astype("Int64").to_numpy(np.int64, na_value=-1)  # NumPy would make them floats.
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
    dtype, values = on_host(name, rows)
    if dtype == "bool":
        return mask_rows(name, rows, count)
    if values.ndim == 1 and "int" in dtype:
        ordered = np.sort(values)
        if len(repeats := ordered[1:][ordered[1:] == ordered[:-1]]):
            raise ValueError(
                f"[save] Expected {name} to list each row once, got {repeats[0]} again. If it is "
                "a mask, convert it to bools."
            )
    return rows


def _in_order(name: str, values: Any, item: str) -> Any:
    """A set has no order, and a mapping would give its keys."""
    if values is None:
        return None
    is_listed = hasattr(values, "__len__") and getattr(values, "ndim", 1) == 1
    is_set = isinstance(values, Set) and not hasattr(values, "__reversed__")  # Unlike dict.keys().
    if not is_listed or is_set or isinstance(values, Mapping | str | bytes):
        raise TypeError(
            f"[save] Expected {name} to be a list in {item} order, got a {type(values).__name__}."
        )
    if isinstance(values, MappingView):
        return list(values)  # type: ignore[call-overload]
    return on_host(name, values)[1] if _arrays.is_tensor(values) else values


def _class_names(classes: Any) -> list[str] | None:
    if classes is None:
        return None
    names = [str(each) for each in _in_order("classes", classes, "class")]
    for name, times in Counter(names).items():
        if times > 1:
            raise ValueError(f"[save] Expected distinct classes, got {name!r} {times} times.")
    return names


def _kind(values: Any) -> str:
    """NumPy's letter for the dtype, which pandas' dtypes have too."""
    return getattr(getattr(values, "dtype", None), "kind", "O")


def _as_objects(y: Any) -> list[Any]:
    """Return a column that may hold names or gaps, with None for the gaps. Any other gives []."""
    if _arrays.is_tensor(y) or isinstance(y, Table) or getattr(y, "ndim", 1) != 1:
        return []
    if _kind(y) not in "OUT":
        return []
    if not isinstance(y, list | tuple):
        dense = np.asarray(y)  # It turns integers with gaps into floats.
        if dense.ndim != 1 or (dense.dtype.kind in "iubf" and not np.isnan(dense).any()):
            return []
        y = y.to_pylist() if hasattr(y, "to_pylist") else y
    return [None if _is_missing(each) else each for each in y]


def _is_missing(value: Any) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or type(value).__name__ == "NAType"
