"""Writes graphs and their tables as a stored dataset."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore.graph import Graph
from hopstore.io.blocks import Blocks, blocks_of, on_host, write_blocks
from hopstore.io.draft import Draft, drafting
from hopstore.io.ids import checked_ids
from hopstore.io.manifest import SPLITS, TIME_UNITS, UNTYPED, EdgeKey, EdgeType, Manifest, NodeType
from hopstore.io.sets import GRAPH_TABLES


@dataclass
class NodeArrays:
    """One node type. The arrays are as `NodeSet` serves them, of any library and device."""

    name: str
    count: int
    x: Any = None
    y: Any = None
    time: Any = None
    classes: Sequence[Any] | None = None
    split: Mapping[str, Any] = field(default_factory=dict)
    ids: Any = None


@dataclass
class EdgeArrays:
    type: EdgeKey
    graph: Graph  # With its weights and times.
    edge_attr: Any = None


def write_dataset(
    path: str | os.PathLike[str],
    graph: Graph,
    *,
    x: Any = None,
    y: Any = None,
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
    labels = None if y is None else checked_integers("y", y, -1, 2**63)
    nodes = NodeArrays("node", graph.num_nodes, x, labels, None, classes, split or {}, ids)
    write_types(path, [nodes], [EdgeArrays(UNTYPED, graph)])


def write_types(
    path: str | os.PathLike[str],
    nodes: Sequence[NodeArrays],
    edges: Sequence[EdgeArrays],
    *,
    time_unit: str | None = None,
    dtype: str | None = None,
) -> None:
    """The same for any number of types. `dtype` is that of `x` and `edge_attr`."""
    has_times = any(n.time is not None for n in nodes) or any(
        each.graph.times is not None for each in edges
    )
    if time_unit is not None and not (has_times and time_unit in TIME_UNITS):
        got = repr(time_unit) if has_times else "no times"
        raise ValueError(f"[write] Expected a time_unit in {TIME_UNITS} for times, got {got}.")
    counts = {each.name: each.count for each in nodes}
    for each in edges:
        size, wanted = (each.graph.num_sources, each.graph.num_nodes), each.type[::2]
        if size != tuple(counts[end] for end in wanted):
            raise ValueError(
                f"[write] Expected edges from {counts[wanted[0]]} nodes to {counts[wanted[1]]}, "
                f"got a graph of {size}. Two types of node need a HeteroData or typed frames."
            )
    with drafting(path) as draft:
        node_types = [write_nodes(draft, f"nodes{i}", each, dtype) for i, each in enumerate(nodes)]
        edge_types = [_write_edges(draft, f"edges{i}", each, dtype) for i, each in enumerate(edges)]
        draft.finish(Manifest(node_types, edge_types, time_unit))


def write_nodes(draft: Draft, owner: str, nodes: NodeArrays, dtype: str | None) -> NodeType:
    """Check all of a type's arrays, and then write them."""
    count, of = nodes.count, "" if nodes.name == UNTYPED[0] else f" of {nodes.name!r}"
    classes = None if nodes.classes is None else [str(name) for name in nodes.classes]
    given = {"x": nodes.x, "y": nodes.y, "time": nodes.time}
    arrays = {
        role: _one_row_each(role + of, value, "node", count)
        for role, value in given.items()
        if value is not None
    }
    if (y := arrays.get("y")) and y.dtype == "int64" and len(y.shape) == 1:
        checked_integers(y.name, y.read(0, count), -1, 2**63 if classes is None else len(classes))
    elif classes is not None and y is None:
        raise ValueError(f"[write] Expected y{of} along with {len(classes)} classes, got y=None.")
    for name, rows in nodes.split.items():
        if name not in SPLITS:
            raise ValueError(f"[write] Expected a split's name to be in {SPLITS}, got {name!r}.")
        arrays[name] = blocks_of(name, checked_integers(f"split[{name!r}]{of}", rows, 0, count))
    listed = None if nodes.ids is None else checked_ids(nodes.ids, count)

    entries = {
        role: write_blocks(draft, owner, role, blocks, dtype if role == "x" else None)
        for role, blocks in arrays.items()
    }
    if listed is not None:
        entries["ids"] = draft.ids(owner, listed[0], [listed[1]])
    return NodeType(nodes.name, count, classes, entries)


def checked_integers(name: str, values: Any, low: int, high: int) -> NDArray[np.int64]:
    dtype, array = on_host(name, values)
    if array.ndim != 1:
        raise ValueError(f"[write] Expected {name} to be 1-D, got shape {list(array.shape)}.")
    if array.size > 0:
        if "int" not in dtype:
            raise TypeError(f"[write] Expected {name} to hold integers, got {dtype}.")
        for extreme in (int(array.min()), int(array.max())):
            if not low <= extreme < high:
                raise IndexError(f"[write] Expected {name} in [{low}, {high}), got {extreme}.")
    return array.astype(np.int64, copy=False)


def _write_edges(draft: Draft, owner: str, edges: EdgeArrays, dtype: str | None) -> EdgeType:
    graph, entries = edges.graph, {}
    for role, name in GRAPH_TABLES.items():
        if (table := getattr(graph, name)) is not None:
            entries[role] = write_blocks(draft, owner, role, blocks_of(role, table))
    if edges.edge_attr is not None:
        name = "edge_attr" if edges.type == UNTYPED else f"edge_attr of {edges.type}"
        blocks = _one_row_each(name, edges.edge_attr, "edge", graph.num_edges)
        entries["edge_attr"] = write_blocks(draft, owner, "edge_attr", blocks, dtype)
    return EdgeType(*edges.type, graph.num_edges, entries)


def _one_row_each(name: str, value: Any, item: str, count: int) -> Blocks:
    blocks = blocks_of(name, value)
    if blocks.shape[:1] != (count,):
        raise ValueError(
            f"[write] Expected one row of {name} per {item} ({count}), got shape "
            f"{list(blocks.shape)}."
        )
    return blocks
