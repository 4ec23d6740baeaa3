"""How cugraph-pyg's loaders see a pair of stores, and what they call its types."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from torch_geometric.data import TensorAttr
from torch_geometric.sampler import NumNeighbors

from hopstore import pyg
from hopstore.compat.cugraph_pyg.data.graph_store import GraphStore
from hopstore.pyg.edge_types import canonical
from hopstore.pyg.graph_store import node_counts
from hopstore.pyg.source import EdgeKey, NodeKey, Source, ends_of


def graph_store_of(op: str, data: Any) -> GraphStore:
    is_pair = isinstance(data, tuple | list) and len(data) == 2
    if not is_pair or not isinstance(data[1], GraphStore):
        shown = type(data[1] if is_pair else data)
        raise NotImplementedError(
            f"[{op}] Expected (a feature store, a cugraph_pyg GraphStore), got {shown}. "
            "hopstore.pyg's loaders take other data."
        )
    store: GraphStore = data[1]
    return store


class Sampled(pyg.GraphStore):
    """A view of a store for one loader. A lone edge type on one node type loses its names."""

    def __init__(self, op: str, store: GraphStore, time_attr: str | None) -> None:
        super().__init__()
        self._op, self._time_attr = op, time_attr
        self._store, self._types, self._has_left_ranks = store, store._types, True
        self._is_plain = store.yields_data

    def adapt(self, source: Source) -> None:
        self._store.adapt(source)
        if any(self._time_attr in edges.values for edges in source.edges.values()):
            for nodes in source.nodes.values():  # Theirs are only for seeds.
                nodes.values = {k: v for k, v in nodes.values.items() if k != self._time_attr}
        if self._is_plain:
            if len(source.edges) != 1:
                raise ValueError(
                    f"[{self._op}] Expected the one edge type that the loader was made for, got "
                    f"{list(source.edges)}. Make a new loader."
                )
            ((key, edges),) = source.edges.items()
            source.nodes, source.edges = {None: source.nodes[ends_of(key)[0]]}, {None: edges}

    def fanouts(self, given: Any) -> Any:
        """Return `num_neighbors`, in which a type that a dict misses gets none."""
        if not isinstance(given, Mapping) or not given:
            return given
        name = "each key of num_neighbors"
        lists = {canonical(self._op, name, key, self._types): own for key, own in given.items()}
        first = next(iter(lists.values()))
        if self._is_plain or not hasattr(first, "__len__"):
            return first
        return NumNeighbors(lists, default=[0] * len(first))

    def nodes(self, given: Any) -> tuple[NodeKey, Any]:
        """Return the store's name for the type of `input_nodes`, and their ids, mask or None."""
        if isinstance(given, TensorAttr):
            given = given.group_name, given.index if given.is_set("index") else None
        key, chosen = _split(given, lambda name: isinstance(name, str))
        known = list(node_counts(self.latest()))
        if key is None and len(known) == 1:
            return known[0], chosen
        if self._is_plain and key not in known:
            raise ValueError(
                f"[{self._op}] Expected input_nodes to name one of the node types {known}, got "
                f"{key!r}."
            )
        return key, chosen

    def links(self, given: Any) -> tuple[EdgeKey, Any]:
        """Return the same for `edge_label_index`. Without pairs, they are this rank's share."""
        name, pairs = _split(given, _is_edge_type)
        if name is None and len(self._types) == 1:
            (key,) = self._types
        else:
            key = canonical(self._op, "edge_label_index", name, self._types)
        return key, self._store.own_edges(key) if pairs is None else pairs

    def in_batches(self, key: Any, seeds: Any) -> tuple[Any, Any]:
        """Return a result of `nodes` or `links` as the native loaders take it."""
        return None if self._is_plain else key, seeds


def _split(given: Any, is_type: Callable[[Any], bool]) -> tuple[Any, Any]:
    """Return the type and the seeds of a type, of seeds, or of a pair of both."""
    if is_type(given):
        return given, None
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    return tuple(given) if is_pair and (given[0] is None or is_type(given[0])) else (None, given)


def _is_edge_type(value: Any) -> bool:
    parts = value if isinstance(value, tuple | list) else [value]
    return len(parts) > 0 and all(isinstance(part, str) for part in parts)
