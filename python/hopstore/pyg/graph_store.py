"""PyG's GraphStore over graphs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch_geometric.data
from torch_geometric.data import EdgeAttr, EdgeLayout

from hopstore.comm import Communicator
from hopstore.graph import Graph
from hopstore.pyg import layouts
from hopstore.pyg.ranked_store import RankedStore, largest
from hopstore.pyg.source import EdgeKey, NodeKey, Source, ends_of, named

PUT = "put_edge_index"


@dataclass(frozen=True)
class Entry:
    """The edges of one put."""

    graph: Graph
    dtype: torch.dtype
    is_sorted: bool
    stated: layouts.Size  # The node counts that came with it. The graph's others are from its ids.
    is_conversion: bool = False

    @property
    def size(self) -> tuple[int, int]:
        return self.graph.num_sources, self.graph.num_nodes


class GraphStore(RankedStore, torch_geometric.data.GraphStore):  # type: ignore[misc]
    """Holds a `Graph` on `device` for each edge type, which is None in a graph without types.

    An edge's id is its position in what was put, and loaders sample each type's latest put. With
    `comm` every put is collective: each rank passes its own edges, and they are joined in rank
    order. Reads are collective only across hosts. On one host the store pickles as handles to the
    same memory, without its communicator.
    """

    def __init__(self, comm: Communicator | None = None, device: Any = "cpu") -> None:
        super().__init__()
        self._types: dict[EdgeKey, dict[EdgeLayout, Entry]] = {}
        self._join("GraphStore", comm, device)

    def graph(self, edge_type: EdgeKey = None) -> Graph:
        """Return the graph that loaders sample. Raises KeyError if there is none."""
        entry = self.latest().get(_key_of("GraphStore.graph", edge_type))
        if entry is None:
            raise KeyError(
                f"[GraphStore.graph] Expected one of {list(self._types)}, got {edge_type}."
            )
        return entry.graph

    def latest(self) -> dict[EdgeKey, Entry]:
        """Return what loaders sample, with the types in the order of their first puts."""
        return {
            key: min(reversed(entries.values()), key=lambda entry: entry.is_conversion)
            for key, entries in self._types.items()
        }

    def adapt(self, source: Source) -> None:
        """Let a subclass change the nodes and edges that a loader has read from the stores."""

    def put_edge_index(self, edge_index: Any, *args: Any, **kwargs: Any) -> bool:
        """Store a copy of a pair of arrays, or of a [2, edges] array, in place of the key's."""
        with self._together(PUT):
            return bool(super().put_edge_index(edge_index, *args, **kwargs))

    def _put_edge_index(self, edge_index: Any, edge_attr: EdgeAttr) -> bool:
        with self._together(PUT):
            self._require_original(PUT)
            key = _key_of(PUT, edge_attr.edge_type)
            if self._types and (key is None) != (None in self._types):
                raise ValueError(
                    f"[{PUT}] Expected all edges to have a type, or none, got the edge type {key} "
                    f"beside {list(self._types)}."
                )
            entry = self._build(edge_index, key, edge_attr, self._comm)
        others = self._types.get(key, {}).items()
        kept = {k: e for k, e in others if k != edge_attr.layout and not e.is_conversion}
        self._types[key] = {**kept, edge_attr.layout: entry}
        return True

    def _get_edge_index(self, edge_attr: EdgeAttr) -> Any:
        return self._read(_key_of("get_edge_index", edge_attr.edge_type), edge_attr.layout)

    def _remove_edge_index(self, edge_attr: EdgeAttr) -> bool:
        key = _key_of("remove_edge_index", edge_attr.edge_type)
        if edge_attr.layout not in self._types.get(key, {}):
            return False
        self._types[key] = {k: e for k, e in self._types[key].items() if k != edge_attr.layout}
        if not self._types[key]:
            del self._types[key]
        return True

    def get_all_edge_attrs(self) -> list[EdgeAttr]:
        return [
            EdgeAttr(key, layout, entry.is_sorted, self._listed_size(key, layout))
            for key, entries in self._types.items()
            for layout, entry in entries.items()
        ]

    def _edge_to_layout(self, attr: EdgeAttr, layout: EdgeLayout, store: bool = False) -> Any:
        """Convert. What `store=True` keeps is in another order, so loaders do not sample it."""
        row, col, order = super()._edge_to_layout(attr, layout, store=False)
        entries = self._types[attr.edge_type]
        if store and layout not in entries:
            converted = EdgeAttr(attr.edge_type, layout, size=attr.size)
            entry = self._build((row, col), attr.edge_type, converted, None)
            entry = replace(entry, stated=entries[attr.layout].stated, is_conversion=True)
            self._types[attr.edge_type] = {**entries, layout: entry}
        return row, col, order

    def _read(self, key: EdgeKey, layout: EdgeLayout) -> Any:
        entry = self._types.get(key, {}).get(layout)
        if entry is None:
            return None
        row, col = layouts.in_layout(torch.from_numpy(entry.graph.to_edges()), layout, entry.size)
        return row.to(entry.dtype), col.to(entry.dtype)

    def _listed_size(self, key: EdgeKey, layout: EdgeLayout) -> tuple[int, int] | None:
        return self._size(key, layout)

    def _size(self, key: EdgeKey, layout: EdgeLayout) -> tuple[int, int]:
        """Return a put's node counts. PyG takes them for the node types', so guesses are shared."""
        entry, counts = self._types[key][layout], node_counts(self.latest())
        has_pointer = layout == EdgeLayout.CSR, layout == EdgeLayout.CSC
        src, dst = (
            own if entry.stated[i] is not None or has_pointer[i] else max(own, counts[end])
            for i, (own, end) in enumerate(zip(entry.size, ends_of(key), strict=True))
        )
        return src, dst

    def _build(self, value: Any, key: EdgeKey, attr: EdgeAttr, comm: Communicator | None) -> Entry:
        name, stated = named("edge_index", key), layouts.stated_size(PUT, attr)
        if comm is not None and attr.layout != EdgeLayout.COO:
            raise ValueError(
                f"[{PUT}] Expected the layout 'coo' on ranks, got {attr.layout.value!r}."
            )
        ends, fixed = layouts.edge_list(PUT, value, attr)
        (src, dst), dtype = layouts.node_counts(ends, fixed), layouts.index_dtype(ends)
        if comm is not None:
            comm.require_same(PUT, edge_type=key, size=stated, is_sorted=bool(attr.is_sorted))
            kinds = [len(ends[0]) > 0 and dtype == kind for kind in (torch.int32, torch.long)]
            src, dst, is_narrow, is_wide = largest(comm, src, dst, *kinds)
            dtype = torch.int32 if is_narrow and not is_wide else torch.long
            ends = ends[0].long(), ends[1].long()
        if len(set(ends_of(key))) == 1:
            src, dst = (max(src, dst) if count is None else count for count in fixed)
        try:
            graph = Graph.from_edges(*ends, (src, dst), device=self._device, comm=comm)
        except IndexError as error:
            raise IndexError(f"[{PUT}] In {name}: {error}") from None
        if attr.is_sorted and graph.edge_ids is not None:
            raise ValueError(
                f"[{PUT}] Expected the destinations in {name} never to decrease, as is_sorted=True "
                "says, but they do."
            )
        return Entry(graph, dtype, bool(attr.is_sorted), stated)


def node_counts(entries: Mapping[EdgeKey, Entry]) -> dict[NodeKey, int]:
    """Return the most nodes that any of the edge types gives each node type."""
    counts: dict[NodeKey, int] = {}
    for key, entry in entries.items():
        for end, count in zip(ends_of(key), entry.size, strict=True):
            counts[end] = max(counts.get(end, 0), count)
    return counts


def _key_of(op: str, edge_type: Any) -> EdgeKey:
    if edge_type is None:
        return None
    if (
        isinstance(edge_type, tuple | list)
        and [isinstance(s, str) for s in edge_type] == [True] * 3
    ):
        return edge_type[0], edge_type[1], edge_type[2]
    raise TypeError(f"[{op}] Expected an edge type of three strings, or None, got {edge_type!r}.")
