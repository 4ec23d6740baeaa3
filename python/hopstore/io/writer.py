"""Writes a graph and its tables as a stored dataset."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hopstore.graph import Graph
from hopstore.io import npy
from hopstore.io.draft import Draft, drafting
from hopstore.io.ids import checked_ids
from hopstore.io.manifest import SPLITS, EdgeType, Entry, Manifest, NodeType
from hopstore.table import Table

Array: TypeAlias = Table | NDArray[Any]


def write_dataset(
    path: str | os.PathLike[str],
    graph: Graph,
    *,
    x: Array | None = None,
    y: Array | None = None,
    classes: Sequence[str] | None = None,
    split: Mapping[str, Any] | None = None,
    ids: Any = None,
) -> None:
    """Stores a dataset at `path`, whole or not at all, replacing a dataset that is there.

    Args:
        x: [num_nodes, ...] Features, of any dtype that a Table holds.
        y: [num_nodes] Integer classes, -1 where there is no label.
        classes: The classes' names.
        split: Rows for any of "train", "val" and "test".
        ids: [num_nodes] Distinct integers or strings. None means that ids are row numbers.
    """
    num_nodes = graph.num_nodes
    names = None if classes is None else [str(name) for name in classes]
    node_arrays = _node_arrays(num_nodes, x, y, names, split or {})
    edge_arrays = {"indptr": graph.indptr, "indices": graph.indices}
    if graph.edge_ids is not None:
        edge_arrays["edge_ids"] = graph.edge_ids
    listed = None if ids is None else checked_ids(ids, num_nodes)

    with drafting(path) as draft:
        nodes = _write_arrays(draft, "nodes0", node_arrays)
        edges = _write_arrays(draft, "edges0", edge_arrays)
        if listed is not None:
            nodes["ids"] = draft.ids("nodes0", listed[0], [listed[1]])
        draft.finish(
            Manifest(
                [NodeType("node", num_nodes, names, nodes)],
                [EdgeType("node", "to", "node", graph.num_edges, edges)],
            )
        )


def _node_arrays(
    num_nodes: int,
    x: Array | None,
    y: Array | None,
    classes: list[str] | None,
    split: Mapping[str, Any],
) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    if x is not None:
        arrays["x"] = x if isinstance(x, Table) else np.asarray(x)
    if y is not None:
        arrays["y"] = _integers("y", y, -1, 2**63 if classes is None else len(classes))
    elif classes is not None:
        raise ValueError(f"[write] Expected y along with {len(classes)} classes, got y=None.")
    for role, array in arrays.items():
        if tuple(array.shape[:1]) != (num_nodes,):
            raise ValueError(
                f"[write] Expected one row of {role} per node ({num_nodes}), "
                f"got shape {list(array.shape)}."
            )
    for name, rows in split.items():
        if name not in SPLITS:
            raise ValueError(f"[write] Expected a split's name to be in {SPLITS}, got {name!r}.")
        arrays[name] = _integers(f"split[{name!r}]", rows, 0, num_nodes)
    return arrays


def _integers(name: str, values: Any, low: int, high: int) -> NDArray[np.int64]:
    array = values.whole() if isinstance(values, Table) else np.asarray(values)
    if array.ndim != 1:
        raise ValueError(f"[write] Expected {name} to be 1-D, got shape {list(array.shape)}.")
    if array.size > 0:
        if array.dtype.kind not in "iu":
            raise TypeError(f"[write] Expected {name} to hold integers, got {array.dtype}.")
        for extreme in (int(array.min()), int(array.max())):
            if not low <= extreme < high:
                raise IndexError(f"[write] Expected {name} in [{low}, {high}), got {extreme}.")
    return array.astype(np.int64, copy=False)


def _write_arrays(draft: Draft, owner: str, arrays: Mapping[str, Array]) -> dict[str, Entry]:
    entries = {}
    for role, array in arrays.items():
        dtype = array.dtype if isinstance(array, Table) else array.dtype.name
        if dtype not in npy.DESCRIPTORS:
            raise TypeError(
                f"[write] Expected {role} to be one of {', '.join(npy.DESCRIPTORS)}, got {dtype}."
            )
        # The native view gives bfloat16 as its bits, where `whole()` would need ml_dtypes.
        rows = np.asarray(array.core.whole()) if isinstance(array, Table) else array
        entries[role] = draft.whole(owner, role, dtype, rows)
    return entries
