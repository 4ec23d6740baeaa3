"""Counts what a dataset holds. Stored values are checked before use, as they may be damaged."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore.io.dataset import Dataset
from hopstore.io.manifest import FORMAT_VERSION, Entry

_CHUNK = 1 << 22


def describe(dataset: Dataset) -> dict[str, Any]:
    """The document that `hopstore info --json` prints."""
    nodes, edges = dataset.manifest.node_types[0], dataset.manifest.edge_types[0]

    in_degrees = np.diff(dataset.graph.indptr.whole())
    _check(dataset, edges.arrays["indptr"], "degrees", in_degrees, 0, dataset.num_edges + 1)
    out_degrees = np.zeros(dataset.num_nodes, dtype=np.int64)
    sources = dataset.graph.indices.whole()
    for start in range(0, len(sources), _CHUNK):
        chunk = sources[start : start + _CHUNK]
        _check(dataset, edges.arrays["indices"], "nodes", chunk, 0, dataset.num_nodes)
        np.add.at(out_degrees, chunk, 1)

    return {
        "path": str(dataset.path),
        "format_version": FORMAT_VERSION,
        "num_nodes": dataset.num_nodes,
        "num_edges": dataset.num_edges,
        "degrees": {
            "in": _spread(in_degrees),
            "out": _spread(out_degrees),
            "isolated": int(np.count_nonzero((in_degrees == 0) & (out_degrees == 0))),
        },
        "tables": {
            role: {"dtype": each.dtype, "shape": each.shape, "bytes": each.size, "file": each.file}
            for role, each in {**nodes.arrays, **edges.arrays}.items()
        },
        "bytes": sum(entry.size for entry in dataset.manifest.entries()),
        **_labels(dataset),
        "splits": {name: len(rows) for name, rows in dataset.split.items()},
    }


def _spread(degrees: NDArray[Any]) -> dict[str, float]:
    if len(degrees) == 0:
        return {"min": 0, "median": 0.0, "mean": 0.0, "max": 0}
    return {
        "min": int(degrees.min()),
        "median": float(np.median(degrees)),
        "mean": float(degrees.mean()),
        "max": int(degrees.max()),
    }


def _labels(dataset: Dataset) -> dict[str, Any]:
    if dataset.y is None:
        return {"num_labelled": 0, "classes": None, "class_sizes": None}
    labels, names = dataset.y.whole(), dataset.classes
    entry = dataset.manifest.node_types[0].arrays["y"]
    _check(dataset, entry, "labels", labels, -1, 2**63 if names is None else len(names))
    labels = labels[labels >= 0]
    if names is None:
        values, sizes = np.unique(labels, return_counts=True)
        names = [str(value) for value in values]
    else:
        sizes = np.bincount(labels, minlength=len(names))
    return {"num_labelled": len(labels), "classes": names, "class_sizes": sizes.tolist()}


def _check(
    dataset: Dataset, entry: Entry, what: str, values: NDArray[Any], low: int, high: int
) -> None:
    for extreme in (int(values.min()), int(values.max())) if len(values) else ():
        if not low <= extreme < high:
            raise ValueError(
                f"[info] {dataset.path / entry.file}: Expected {what} in [{low}, {high}), got "
                f"{extreme}: the file is damaged. `hopstore verify` checks the others."
            )
