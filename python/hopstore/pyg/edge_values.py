"""Finds the times and weights that `time_attr` and `weight_attr` name, and puts them on graphs."""

from __future__ import annotations

from typing import Any

from hopstore import _arrays, _core, _gpu
from hopstore.graph import Graph
from hopstore.pyg.attributes import StoredAttribute
from hopstore.pyg.memo import Memo
from hopstore.pyg.source import EdgeKey, NodeKey, Source, ends_of, named
from hopstore.pyg.topology import as_array, with_values


def find_times(op: str, source: Source, name: str) -> tuple[dict[NodeKey, Any], dict[EdgeKey, Any]]:
    """Return the times of the node types and of the edge types that have them. One is empty."""
    nodes = {key: n.values[name] for key, n in source.nodes.items() if name in n.values}
    edges = {key: e.values[name] for key, e in source.edges.items() if name in e.values}
    if not source.is_typed:  # Its attributes are told apart by their sizes.
        nodes = nodes if any(a.key == name for a in source.nodes[None].attributes) else {}
        edges = edges if any(a.key == name for a in source.edges[None].attributes) else {}
    if nodes and edges:
        raise ValueError(
            f"[{op}] Expected time_attr {name!r} on nodes or on edges, got it on both: "
            f"{next(iter(nodes))!r} and {next(iter(edges))}."
        )
    if not nodes and not edges:
        raise ValueError(
            f"[{op}] Expected time_attr to name an attribute with a value for each node or for "
            f"each edge, got {name!r}."
        )
    return _whole(source, nodes), _whole(source, edges)


def checked_times(op: str, name: str, item: str, count: int, times: Any) -> _core.Array:
    """Return an int64 copy on the host of integer times, one for each of `count` items."""
    tensor = as_array(op, name, times)
    stream = _gpu.stream_for(-1, tensor)
    return _core.checked_times(op, name, item, count, _arrays.to_core(op, name, tensor), stream)


def timed_graphs(
    op: str,
    source: Source,
    name: str,
    nodes: dict[NodeKey, Any],
    edges: dict[EdgeKey, Any],
    memo: Memo,
) -> dict[EdgeKey, Graph]:
    """Return the graphs of the edge types that the results of `find_times` limit."""
    graphs = {}
    for key, own in source.edges.items():
        src = ends_of(key)[0]
        if key in edges:
            graphs[key] = _derive(
                op, named(f"time_attr {name!r}", key), key, own.graph, edges[key], "times", memo
            )
        elif src in nodes:
            label = named(f"time_attr {name!r}", src)
            graphs[key] = _derive(op, label, key, own.graph, nodes[src], "source times", memo)
    return graphs


def weighted_graphs(op: str, source: Source, name: str, memo: Memo) -> dict[EdgeKey, Graph]:
    """Return the graphs of the edge types that have the weights."""
    found = {key: e.values[name] for key, e in source.edges.items() if name in e.values}
    if not found and None in source.nodes and name in source.nodes[None].values:
        found = {None: source.nodes[None].values[name]}  # As many nodes as edges hide its kind.
    if not found:
        raise ValueError(f"[{op}] Expected weight_attr to name an edge attribute, got {name!r}.")
    return {
        key: _derive(
            op,
            named(f"weight_attr {name!r}", key),
            key,
            source.edges[key].graph,
            weights,
            "weights",
            memo,
        )
        for key, weights in _whole(source, found).items()
    }


def _whole(source: Source, values: dict[Any, Any]) -> dict[Any, Any]:
    stored = {key: value for key, value in values.items() if isinstance(value, StoredAttribute)}
    if not stored or source.fetch is None:
        return values
    return dict(
        zip(stored, source.fetch([value.at(None) for value in stored.values()]), strict=True)
    )


def _derive(
    op: str, name: str, key: EdgeKey, graph: Graph, values: Any, kind: str, memo: Memo
) -> Graph:
    return memo.get(
        ("values", key), [graph, values], kind, lambda: with_values(op, name, graph, values, kind)
    )
