"""Counts what a dataset holds. Stored values are checked before use, as they may be damaged."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hopstore.io import scanning
from hopstore.io.folder import Folder, read_folder
from hopstore.io.manifest import FORMAT_VERSION, SPLITS, EdgeType, Entry, NodeType

_SIDES = ("in", "out")
_CHUNK = 1 << 20

# Each node's degree, by side and node type. A type without edges on a side has no array.
_Degrees: TypeAlias = dict[str, dict[str, NDArray[np.int64]]]


def describe(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The document that `hopstore info --json` prints."""
    return read_folder(path, "open", _describe)


def _describe(folder: Folder) -> dict[str, Any]:
    manifest = folder.manifest()
    for entry in manifest.entries():
        folder.map(entry)  # As `open` checks them.
    folder.operation = "info"
    sizes = {each.name: each.num_nodes for each in manifest.node_types}
    degrees: _Degrees = {side: {} for side in _SIDES}
    edge_types = [_edge_type(folder, each, sizes, degrees) for each in manifest.edge_types]
    node_types = [_node_type(folder, each, degrees) for each in manifest.node_types]
    num_nodes = sum(sizes.values())
    totals = {side: _tally(degrees[side].values(), num_nodes) for side in _SIDES}

    nodes, edges = node_types[0], edge_types[0]
    own = {key: nodes[key] for key in ("num_labelled", "classes", "class_sizes", "splits")}
    tables = {"node_time" if k == "time" else k: v for k, v in nodes["tables"].items()}
    tables |= edges["tables"]
    if len(node_types) > 1 or len(edge_types) > 1:
        labelled = sum(each["num_labelled"] for each in node_types)
        own = {"num_labelled": labelled, "classes": None, "class_sizes": None, "splits": {}}
        tables = {entry.file.rpartition(".")[0]: _table(entry) for entry in manifest.entries()}
    return {
        "path": str(folder.path.absolute()),
        "format_version": FORMAT_VERSION,
        "num_nodes": num_nodes,
        "num_edges": sum(each.num_edges for each in manifest.edge_types),
        "degrees": {**_summary(totals), "isolated": sum(each["isolated"] for each in node_types)},
        "tables": tables,
        "bytes": sum(entry.size for entry in manifest.entries()),
        **own,
        "time_unit": manifest.time_unit,
        "node_types": node_types,
        "edge_types": edge_types,
    }


def _edge_type(
    folder: Folder, edges: EdgeType, sizes: dict[str, int], totals: _Degrees
) -> dict[str, Any]:
    """Also adds the type's degrees to `totals`."""
    arrays, num_sources = edges.arrays, sizes[edges.src]
    with _blaming(folder, arrays["indptr"]) as entry:
        indptr = folder.map(entry).whole()
        scanning.require_offsets(indptr, edges.num_edges)
    own = {"in": np.diff(indptr), "out": np.zeros(num_sources, np.int64)}
    with _blaming(folder, arrays["indices"]) as entry:
        for sources in scanning.in_range(folder, entry, f"rows of {edges.src!r}", 0, num_sources):
            np.add.at(own["out"], sources, 1)
    tallies = {side: _tally([own[side]], len(own[side])) for side in _SIDES}
    for side, end in (("in", edges.dst), ("out", edges.src)):
        if (total := totals[side].setdefault(end, own[side])) is not own[side]:
            total += own[side]
    return {
        "type": list(edges.key),
        "num_edges": edges.num_edges,
        "degrees": _summary(tallies),
        "weight": _range(folder, arrays.get("weight")),
        "time": _range(folder, arrays.get("time")),
        "tables": {role: _table(entry) for role, entry in arrays.items()},
    }


def _node_type(folder: Folder, nodes: NodeType, totals: _Degrees) -> dict[str, Any]:
    arrays = nodes.arrays
    sides = [totals[side][nodes.name] for side in _SIDES if nodes.name in totals[side]]
    linked = np.count_nonzero(np.logical_or(sides[0], sides[-1])) if sides else 0
    splits = {name: arrays[name].shape[0] if name in arrays else 0 for name in SPLITS}
    return {
        "name": nodes.name,
        "num_nodes": nodes.num_nodes,
        "isolated": nodes.num_nodes - int(linked),
        **_labels(folder, nodes),
        "splits": splits if arrays.keys() & set(SPLITS) else {},
        "time": _range(folder, arrays.get("time")),
        "tables": {role: _table(entry) for role, entry in arrays.items()},
    }


def _table(entry: Entry) -> dict[str, Any]:
    return {"dtype": entry.dtype, "shape": entry.shape, "bytes": entry.size, "file": entry.file}


def _tally(arrays: Iterable[NDArray[Any]], count: int = 0) -> Counter[int]:
    """How often each value occurs. What they lack of `count` values are zeros."""
    tally: Counter[int] = Counter()
    for array in arrays:
        for start in range(0, len(array), _CHUNK):
            values, sizes = np.unique(array[start : start + _CHUNK], return_counts=True)
            tally.update(dict(zip(values.tolist(), sizes.tolist(), strict=True)))
    if count > tally.total():
        tally[0] += count - tally.total()
    return tally


def _summary(tallies: dict[str, Counter[int]]) -> dict[str, Any]:
    """Each side's spread, and bins of the degrees 0, 1, 2 to 3, 4 to 7 and so on."""
    most = max(max(tally, default=-1) for tally in tallies.values())
    bins = [
        {"min": (1 << bits) >> 1, "max": (1 << bits) - 1, "in": 0, "out": 0}
        for bits in range(most.bit_length() + 1 if most >= 0 else 0)
    ]
    for side, tally in tallies.items():
        for degree, count in tally.items():
            bins[degree.bit_length()][side] += count
    return {**{side: _spread(tally) for side, tally in tallies.items()}, "bins": bins}


def _spread(tally: Counter[int]) -> dict[str, float]:
    if not tally:
        return {"min": 0, "median": 0.0, "mean": 0.0, "max": 0}
    degrees, count = sorted(tally), tally.total()
    below = np.cumsum([tally[each] for each in degrees], dtype=object)
    middle = np.searchsorted(below, [(count - 1) // 2, count // 2], "right")
    return {
        "min": degrees[0],
        "median": (degrees[middle[0]] + degrees[middle[1]]) / 2,
        "mean": sum(degree * size for degree, size in tally.items()) / count,
        "max": degrees[-1],
    }


def _labels(folder: Folder, nodes: NodeType) -> dict[str, Any]:
    entry, names = nodes.arrays.get("y"), nodes.classes
    if entry is None or not scanning.has_classes(entry):
        labelled = 0 if entry is None else _count_targets(folder, entry)
        return {"num_labelled": labelled, "classes": None, "class_sizes": None}
    with _blaming(folder, entry):
        limit = 2**63 if names is None else len(names)
        tally = _tally(scanning.in_range(folder, entry, "labels", -1, limit))
    del tally[-1]
    values = sorted(tally) if names is None else range(len(names))
    return {
        "num_labelled": tally.total(),
        "classes": [str(value) for value in values] if names is None else names,
        "class_sizes": [tally[value] for value in values],
    }


def _count_targets(folder: Folder, entry: Entry) -> int:
    """The nodes that have a target other than NaN."""
    if "float" not in entry.dtype or 0 in entry.shape:
        return 0 if 0 in entry.shape else entry.shape[0]
    rows = np.asarray(folder.map(entry).core.whole()).reshape(entry.shape[0], -1)
    count, step = 0, max(1, _CHUNK // rows.shape[1])
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        missing = part & 0x7FFF > 0x7F80 if entry.dtype == "bfloat16" else np.isnan(part)
        count += int(np.count_nonzero(~missing.all(axis=1)))
    return count


def _range(folder: Folder, entry: Entry | None) -> dict[str, Any] | None:
    """That of weights or times; None for its ends if there are no values."""
    if entry is None:
        return None
    with _blaming(folder, entry):
        parts = (
            (times for _, times in scanning.chunks(folder, entry))
            if entry.dtype == "int64"
            else scanning.usable_weights(folder, entry)
        )
        ends = [end.item() for part in parts for end in (part.min(), part.max())]
    return {"min": min(ends, default=None), "max": max(ends, default=None)}


@contextmanager
def _blaming(folder: Folder, entry: Entry) -> Iterator[Entry]:
    try:
        yield entry
    except ValueError as error:
        problem = f"{error} The file is damaged, and `hopstore verify` checks the others."
        raise ValueError(folder.describe(entry.file, problem)) from None
