"""PyG's GraphStore over graphs."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

import torch
import torch_geometric.data
from torch_geometric.data import EdgeAttr, EdgeLayout

from hopstore import _gpu
from hopstore.comm import Communicator, require_comm
from hopstore.graph import Graph
from hopstore.pyg import layouts
from hopstore.pyg.source import EdgeKey, ends_of, named

PUT = "put_edge_index"


@dataclass(frozen=True)
class Entry:
    """The edges of one put."""

    graph: Graph
    dtype: torch.dtype
    is_sorted: bool
    has_size: bool  # Whether the node counts were given, as opposed to found from the ids.
    is_conversion: bool = False


class GraphStore(torch_geometric.data.GraphStore):  # type: ignore[misc]
    """Holds a `Graph` on `device` for each edge type, which is None in a graph without types.

    An edge's id is its position in what was put, and loaders sample each type's latest put. With
    `comm` every put is collective: each rank passes its own edges, and they are joined in rank
    order. Nothing else is collective. The store pickles as handles to the same memory, without its
    communicator.
    """

    def __init__(self, comm: Communicator | None = None, device: Any = "cpu") -> None:
        op = "GraphStore"
        super().__init__()
        self._comm = None if comm is None else require_comm(op, comm)
        self._has_left_ranks = False
        self._types: dict[EdgeKey, dict[EdgeLayout, Entry]] = {}
        with self._together(op):
            self._device: str = _gpu.placement(op, device).name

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

    def put_edge_index(self, edge_index: Any, *args: Any, **kwargs: Any) -> bool:
        """Store a copy of a pair of arrays, or of a [2, edges] array, in place of the key's."""
        with self._together(PUT):
            return bool(super().put_edge_index(edge_index, *args, **kwargs))

    def _put_edge_index(self, edge_index: Any, edge_attr: EdgeAttr) -> bool:
        with self._together(PUT):
            if self._has_left_ranks:
                raise ValueError(
                    f"[{PUT}] Expected the store of a rank, got a copy of it, which can only be "
                    "read."
                )
            key = _key_of(PUT, edge_attr.edge_type)
            if self._types and (key is None) != (None in self._types):
                raise ValueError(
                    f"[{PUT}] Expected all edges to have a type, or none, got the edge type {key} "
                    f"beside {list(self._types)}."
                )
            entry = self._build(edge_index, edge_attr, self._comm)
        others = self._types.get(key, {}).items()
        kept = {k: e for k, e in others if k != edge_attr.layout and not e.is_conversion}
        self._types[key] = {**kept, edge_attr.layout: entry}
        return True

    def _get_edge_index(self, edge_attr: EdgeAttr) -> layouts.Pair | None:
        key = _key_of("get_edge_index", edge_attr.edge_type)
        entry = self._types.get(key, {}).get(edge_attr.layout)
        if entry is None:
            return None
        edges = torch.from_numpy(entry.graph.to_edges())
        row, col = layouts.in_layout(edges, edge_attr.layout, _size_of(entry))
        return row.to(entry.dtype), col.to(entry.dtype)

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
            EdgeAttr(key, layout, entry.is_sorted, _size_of(entry))
            for key, entries in self._types.items()
            for layout, entry in entries.items()
        ]

    def _edge_to_layout(self, attr: EdgeAttr, layout: EdgeLayout, store: bool = False) -> Any:
        """Convert. What `store=True` keeps is in another order, so loaders do not sample it."""
        row, col, order = super()._edge_to_layout(attr, layout, store=False)
        entries = self._types[attr.edge_type]
        if store and layout not in entries:
            converted = EdgeAttr(attr.edge_type, layout, size=attr.size)
            entry = self._build((row, col), converted, None, is_conversion=True)
            self._types[attr.edge_type] = {**entries, layout: entry}
        return row, col, order

    def __getstate__(self) -> dict[str, Any]:
        has_left = self._has_left_ranks or self._comm is not None
        return {**self.__dict__, "_comm": None, "_has_left_ranks": has_left}

    def __copy__(self) -> GraphStore:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, _types=dict(self._types))
        return twin

    def _together(self, op: str) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self._comm is None else self._comm.together(op)

    def _build(
        self, value: Any, attr: EdgeAttr, comm: Communicator | None, is_conversion: bool = False
    ) -> Entry:
        ends, given = layouts.edge_list(PUT, value, attr)
        counts = [
            layouts.id_count(ids) if n is None else n for ids, n in zip(ends, given, strict=True)
        ]
        dtype = torch.promote_types(ends[0].dtype, ends[1].dtype)
        if comm is not None:
            comm.require_same(PUT, edge_type=attr.edge_type, layout=attr.layout.value, size=given)
            if attr.layout != EdgeLayout.COO:
                raise ValueError(
                    f"[{PUT}] Expected the layout 'coo' on ranks, got {attr.layout.value!r}."
                )
            own = b"%d %d %d" % (*counts, dtype == torch.long and len(ends[0]) > 0)
            *counts, is_wide = (
                max(map(int, column))
                for column in zip(*map(bytes.split, comm.all_gather(own)), strict=True)
            )
            dtype = torch.long if is_wide or max(counts) == 0 else torch.int32
            ends = ends[0].long(), ends[1].long()
        if len(set(ends_of(attr.edge_type))) == 1:
            counts = [max(counts) if n is None else n for n in given]
        try:
            graph = Graph.from_edges(*ends, (counts[0], counts[1]), device=self._device, comm=comm)
        except IndexError as error:
            raise IndexError(f"[{PUT}] In {named('edge_index', attr.edge_type)}: {error}") from None
        if attr.is_sorted and graph.edge_ids is not None:
            raise ValueError(
                f"[{PUT}] Expected the destinations in {named('edge_index', attr.edge_type)} never "
                "to decrease, as is_sorted=True says, but they do."
            )
        return Entry(graph, dtype, attr.is_sorted, None not in given, is_conversion)


def _key_of(op: str, edge_type: Any) -> EdgeKey:
    if edge_type is None:
        return None
    if (
        isinstance(edge_type, tuple | list)
        and [isinstance(s, str) for s in edge_type] == [True] * 3
    ):
        return edge_type[0], edge_type[1], edge_type[2]
    raise TypeError(f"[{op}] Expected an edge type of three strings, or None, got {edge_type!r}.")


def _size_of(entry: Entry) -> tuple[int, int]:
    return entry.graph.num_sources, entry.graph.num_nodes
