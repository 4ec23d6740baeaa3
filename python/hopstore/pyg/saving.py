"""Finds in a `Data` or a `HeteroData` what a dataset can store, and lists what it cannot."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch_geometric.data import Data, HeteroData

from hopstore.graph import Graph, timed, weighted
from hopstore.io.manifest import UNTYPED
from hopstore.io.saving.arrays import column, labels, mask_rows, node_times, nodes_of
from hopstore.io.writer import EdgeArrays, NodeArrays
from hopstore.pyg.reading_data import checked_edge_index, declared_count, shapes_of
from hopstore.pyg.source import EdgeKey, NodeKey, ends_of, is_of_edges, named, store_of
from hopstore.pyg.topology import graph_of

_OP = "save"
_MASKS = {"train_mask": "train", "val_mask": "val", "valid_mask": "val", "test_mask": "test"}


class _Store:
    """A store's attributes, which leave it as they are taken."""

    def __init__(self, key: NodeKey | EdgeKey, store: Any) -> None:
        self.key = key
        self.values = {k: v for k, v in store.items() if k not in ("num_nodes", "num_edges")}
        self._reasons: dict[str, str] = {}

    def take(self, names: tuple[str, ...], convert: Callable[[str, Any], Any]) -> Any:
        """Return the first of these that converts. One that does not stays, with the reason."""
        for name in names:
            if name in self.values:
                try:
                    result = convert(named(name, self.key), self.values[name])
                except (ValueError, TypeError) as error:
                    self._reasons[name] = str(error).partition("] ")[2].rstrip(".")
                else:
                    del self.values[name]
                    return result
        return None

    def rest(self) -> list[str]:
        return [
            named(name, self.key) + (f" ({self._reasons[name]})" if name in self._reasons else "")
            for name in self.values
        ]


@dataclass
class _Ends:
    name: str
    index: torch.Tensor
    size: tuple[int, int] = (0, 0)  # That of a matrix.


def arrays_of(
    data: Data | HeteroData, options: Mapping[str, Any]
) -> tuple[list[NodeArrays], list[EdgeArrays], list[str]]:
    """Return the node types, the edge types, and the warning for what is left, if there is any."""
    data = copy.copy(data)  # Asking a HeteroData for a type adds it.
    node_types: list[NodeKey] = [None]
    edge_types: list[EdgeKey] = [None]
    if isinstance(data, HeteroData):
        edge_types = list(data.edge_types)
        if not edge_types:
            raise ValueError(f"[{_OP}] Expected a HeteroData with an edge type, got none.")
        node_types = [*data.node_types, *(end for key in edge_types for end in ends_of(key))]
        node_types = list(dict.fromkeys(node_types))
    stores = {key: _Store(key, store_of(data, key)) for key in [*node_types, *edge_types]}
    ends = {key: _take_ends(key, stores[key]) for key in edge_types}
    counts = _node_counts(shapes_of(data), node_types, ends)
    if None in stores and "time" in (values := stores[None].values):
        sizes = counts[None], ends[None].index.size(1)
        if is_of_edges("time", _rows(values["time"]), *sizes) and "edge_time" not in values:
            values["edge_time"] = values.pop("time")

    nodes = [
        _take_nodes(key, counts[key], stores[key], _options_of(key, node_types, options))
        for key in node_types
    ]
    edges = []
    for key in edge_types:
        src, dst = (counts[end] for end in ends_of(key))
        graph = graph_of(_OP, ends[key].name, ends[key].index, (src, dst), "cpu")
        edges.append(_take_edges(key, graph, stores[key]))
    rest = [name for store in stores.values() for name in store.rest()]
    if isinstance(data, HeteroData):
        rest += list(data._global_store)
    return nodes, edges, [f"Not stored: {'; '.join(rest)}."] if rest else []


def _rows(value: Any) -> int:
    shape: Any = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    return int(shape[0]) if len(shape) else -1


def _take_ends(key: EdgeKey, store: _Store) -> _Ends:
    """A matrix's values become `edge_weight` unless all are 1, and its vectors `edge_attr`."""
    values = store.values
    name = next((name for name in ("edge_index", "adj_t", "adj") if name in values), "edge_index")
    if name == "edge_index":
        index = checked_edge_index(_OP, key, {name: values.pop(name)} if name in values else {})
        return _Ends(named(name, key), index)
    matrix = values.pop(name)
    if hasattr(matrix, "to_torch_sparse_coo_tensor"):
        matrix = matrix.to_torch_sparse_coo_tensor()
    if not isinstance(matrix, torch.Tensor) or matrix.dim() < 2:
        shown = f"shape {list(matrix.shape)}" if torch.is_tensor(matrix) else type(matrix).__name__
        raise TypeError(f"[{_OP}] Expected {named(name, key)} to be a torch matrix, got {shown}.")
    host: Any = matrix.detach().cpu()
    matrix = host.to_sparse(2) if host.layout is torch.strided else host.to_sparse_coo()
    index, entries, size = matrix._indices(), matrix._values(), (matrix.size(0), matrix.size(1))
    if entries.dim() > 1 or not bool((entries == 1).all()):
        role = "edge_attr" if entries.dim() > 1 else "edge_weight"
        values[f"the values of {name}" if role in values else role] = entries
    if name == "adj_t":
        index, size = index.flip(0), size[::-1]
    return _Ends(named(name, key), index, size)


def _node_counts(
    probe: Data | HeteroData, node_types: list[NodeKey], ends: Mapping[EdgeKey, _Ends]
) -> dict[NodeKey, int]:
    """Where the data states no count, labels and masks tell of the nodes that no edge names."""
    least = dict.fromkeys(node_types, 0)
    for key, own in ends.items():
        for ids, end, size in zip(own.index, ends_of(key), own.size, strict=True):
            least[end] = max(least[end], size, int(ids.max()) + 1 if len(ids) else 0)
    counts = {}
    for node_type in node_types:
        store = store_of(probe, node_type)
        rows = [_rows(store.get(name)) for name in ("x", "y", *_MASKS)]
        if node_type is None:  # In a `Data`, they may be of the edges.
            rows = rows[:1] + [each for each in rows if each != ends[None].index.size(1)]
        declared = declared_count(_OP, probe, node_type)
        counts[node_type] = max([least[node_type], *rows]) if declared is None else declared
    return counts


def _options_of(key: NodeKey, known: list[NodeKey], options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: options[name] for name in ("classes", "ids") if name in options}
    if key is None:
        return given
    for name, by_type in given.items():
        if not isinstance(by_type, Mapping) or not by_type.keys() <= set(known):
            shown = list(by_type) if isinstance(by_type, Mapping) else type(by_type).__name__
            raise ValueError(f"[{_OP}] Expected {name} by node type, of {known}, got {shown}.")
    return {name: by_type.get(key) for name, by_type in given.items()}


def _take_nodes(key: NodeKey, count: int, store: _Store, options: dict[str, Any]) -> NodeArrays:
    nodes = nodes_of(UNTYPED[0] if key is None else key, count, options)
    nodes.x = store.values.pop("x", None)
    # Any other is of the graph or of its edges.
    if hasattr(y := store.values.get("y"), "shape") and _rows(y) == count:
        nodes.y = labels(named("y", key), store.values.pop("y"))
    nodes.time = store.take(("time", "node_time"), lambda name, t: node_times(name, t, count))
    split: dict[str, Any] = {}
    for mask, name in _MASKS.items():
        if name not in split:
            rows = store.take((mask,), lambda name, values: mask_rows(name, values, count))
            split |= {} if rows is None else {name: rows}
    nodes.split = split
    return nodes


def _take_edges(key: EdgeKey, graph: Graph, store: _Store) -> EdgeArrays:
    def with_times(name: str, times: Any) -> Graph:
        return timed(_OP, name, graph, column(times), of_sources=False)

    def with_weights(name: str, weights: Any) -> Graph:
        return weighted(_OP, name, graph, column(weights))

    graph = store.take(("edge_time", "time") if key else ("edge_time",), with_times) or graph
    graph = store.take(("edge_weight",), with_weights) or graph
    return EdgeArrays(key or UNTYPED, graph, store.values.pop("edge_attr", None))
