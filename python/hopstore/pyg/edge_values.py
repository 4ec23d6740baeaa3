"""Finds the times and weights that `time_attr` and `weight_attr` name, and puts them on graphs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from hopstore import _arrays, _core, _gpu
from hopstore.graph import Graph, require_times
from hopstore.pyg.attributes import StoredAttribute
from hopstore.pyg.memo import Memo, counts_writes
from hopstore.pyg.source import EdgeKey, NodeKey, Source, ends_of, named
from hopstore.pyg.topology import as_array, with_values

_Result = TypeVar("_Result")


def checked_times(op: str, name: str, item: str, count: int, times: Any) -> _core.Array:
    """Return an int64 copy on the host of integer times, one for each of `count` items."""
    tensor = as_array(op, name, require_times(op, name, times))
    stream = _gpu.stream_for(-1, tensor)
    return _core.checked_times(op, name, item, count, _arrays.to_core(op, name, tensor), stream)


@dataclass(frozen=True)
class EdgeValues:
    op: str
    source: Source
    memo: Memo
    epoch: int
    """Values whose writes nobody counts, such as NumPy's, are read again when it changes."""

    def weighted(self, name: str) -> dict[EdgeKey, Graph]:
        """Return the graphs of the edge types that have the weights."""
        source = self.source
        found = {key: e.values[name] for key, e in source.edges.items() if name in e.values}
        if not found and None in source.nodes and name in source.nodes[None].values:
            found = {None: source.nodes[None].values[name]}  # As many nodes as edges hide its kind.
        if not found:
            raise ValueError(
                f"[{self.op}] Expected weight_attr to name an edge attribute, got {name!r}."
                + self._stored_names()
            )
        return {
            key: self._graph(key, named(f"weight_attr {name!r}", key), weights, "weights")
            for key, weights in found.items()
        }

    def timed(self, name: str) -> tuple[dict[EdgeKey, Graph], dict[NodeKey, torch.Tensor]]:
        """Return the graphs of the edge types that time limits, and the times that nodes have."""
        label = functools.partial(named, f"time_attr {name!r}")
        of_nodes, of_edges = self._find_times(name)
        nodes = {key: self._node_times(key, label(key), times) for key, times in of_nodes.items()}
        graphs = {}
        for key in self.source.edges:
            if key in of_edges:
                graphs[key] = self._graph(key, label(key), of_edges[key], "times")
            elif (src := ends_of(key)[0]) in nodes:
                graphs[key] = self._graph(key, label(src), nodes[src], "source times")
        return graphs, nodes

    def _find_times(self, name: str) -> tuple[dict[NodeKey, Any], dict[EdgeKey, Any]]:
        op, source = self.op, self.source
        nodes = {key: n.values[name] for key, n in source.nodes.items() if name in n.values}
        edges = {key: e.values[name] for key, e in source.edges.items() if name in e.values}
        shown = repr(name)
        # The attributes of a `Data` are told apart by their sizes.
        if not source.is_typed and source.edges[None].stored is None:
            if hasattr(times := (nodes | edges).get(None), "shape"):
                shown += f" of shape {list(times.shape)}"  # type: ignore[union-attr]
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
                f"each edge, got {shown}.{self._stored_names()}"
            )
        return nodes, edges

    def _stored_names(self) -> str:
        """A dataset's user has not named its attributes, and may not know what they are called."""
        source = self.source
        if all(edges.stored is None for edges in source.edges.values()):
            return ""
        owners: list[Any] = [*source.nodes.values(), *source.edges.values()]
        return f" The dataset has {sorted({a.key for each in owners for a in each.attributes})}."

    def _node_times(self, key: NodeKey, name: str, times: Any) -> torch.Tensor:
        count = self.source.nodes[key].count

        def check(whole: Any) -> torch.Tensor:
            with torch.inference_mode(False):  # Or it would be read again at each epoch.
                copy: torch.Tensor = _arrays.to_torch(
                    checked_times(self.op, name, "node", count, whole)
                )
            return copy

        return self._derived(("node times", key), [], times, count, check)

    def _graph(self, key: EdgeKey, name: str, values: Any, kind: str) -> Graph:
        edges = self.source.edges[key]
        if edges.stored is not None and (held := edges.stored.holding(self.op, values, kind)):
            return held
        graph = edges.in_id_order
        make = functools.partial(with_values, self.op, name, graph, kind=kind)
        return self._derived(("values", key), [graph], values, kind, make)

    def _derived(
        self,
        slot: Hashable,
        inputs: list[Any],
        values: Any,
        options: Any,
        make: Callable[[Any], _Result],
    ) -> _Result:
        def whole() -> Any:
            fetch = self.source.fetch
            is_stored = isinstance(values, StoredAttribute)
            return fetch([values.at(None)])[0] if fetch and is_stored else values

        epoch = None if counts_writes(values) else self.epoch
        return self.memo.get(slot, [*inputs, values], (options, epoch), lambda: make(whole()))
