"""What batches are cut from, as it is at one moment. A graph without types has the type None."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch
from torch_geometric.data import Data, HeteroData

from hopstore import _core
from hopstore.graph import Graph
from hopstore.pyg.attributes import Attribute, StoredAttribute
from hopstore.pyg.stored_edges import StoredEdges

NodeKey: TypeAlias = str | None
EdgeKey: TypeAlias = tuple[str, str, str] | None
AnyAttribute: TypeAlias = Attribute | StoredAttribute


@dataclass
class Nodes:
    count: int
    attributes: list[AnyAttribute] = field(default_factory=list)
    values: Mapping[str, Any] = field(default_factory=dict)
    """All that the type holds, whatever its size."""


@dataclass
class Edges:
    graph: Graph
    dtype: torch.dtype = torch.long
    home: torch.device | None = None
    """Where a batch's `edge_index` goes, unless batches are made on a GPU."""
    attributes: list[AnyAttribute] = field(default_factory=list)
    values: Mapping[str, Any] = field(default_factory=dict)
    stored: StoredEdges | None = None  # If they are a dataset's.

    @property
    def in_id_order(self) -> Graph:
        """`graph` with each node's edges in the order of their ids, which samples depend on."""
        return self.graph if self.stored is None else self.stored.in_id_order


@dataclass
class Source:
    nodes: dict[NodeKey, Nodes]
    edges: dict[EdgeKey, Edges]
    template: Data | HeteroData  # Each batch starts as a shallow copy of it.
    gpu: int  # The one that batches are made on, or -1.
    fetch: Callable[[list[Any]], list[Any]] | None = None  # For its `StoredAttribute`s.

    @property
    def is_typed(self) -> bool:
        return None not in self.nodes

    @property
    def device(self) -> str:
        return _core.Placement(self.gpu).name

    @functools.cached_property
    def index_dtype(self) -> torch.dtype:
        """int32 if all types that have edges use it, or if none has and all do."""
        every = self.edges.values()
        dtypes = {e.dtype for e in every if e.graph.num_edges} or {e.dtype for e in every}
        return torch.int32 if dtypes == {torch.int32} else torch.long


def ends_of(edge_type: EdgeKey) -> tuple[NodeKey, NodeKey]:
    return (None, None) if edge_type is None else (edge_type[0], edge_type[2])


def store_of(data: Data | HeteroData, key: NodeKey | EdgeKey) -> Any:
    if key is None:
        return data._store
    return data.get_node_store(key) if isinstance(key, str) else data.get_edge_store(*key)


def named(name: str, of_type: NodeKey | EdgeKey) -> str:
    """Return what errors call an attribute."""
    return name if of_type is None else f"{name} of {of_type!r}"


def is_of_edges(key: str, rows: int, num_nodes: int, num_edges: int) -> bool:
    """Tell, as PyG does, whether an attribute of a graph without types belongs to its edges."""
    return rows == num_edges and (rows != num_nodes or "edge" in key)
