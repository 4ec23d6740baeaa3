"""Upstream's two classes of topology, over the same arrays."""

from __future__ import annotations

import copy
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeAlias, TypeVar

from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch import _tensors
from hopstore.compat.graphlearn_torch._arguments import AttributesAsItems, older_order
from hopstore.compat.graphlearn_torch.data._layouts import (
    Compressed,
    compress,
    expanded,
    layout_name,
)
from hopstore.table import Table

_Three: TypeAlias = "tuple[torch.Tensor, torch.Tensor, torch.Tensor]"
_Four: TypeAlias = "tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor | None]"
_Kind = TypeVar("_Kind", bound="Stored")


class Stored(AttributesAsItems):
    """Edges in CSR or CSC. `multiprocessing` shares the arrays, and any other pickle holds them."""

    layout: str
    indptr: torch.Tensor
    indices: torch.Tensor
    edge_ids: torch.Tensor
    edge_weights: torch.Tensor | None
    _has_foreign_ids = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        ForkingPickler.register(cls, Stored._send)

    @property
    def degrees(self) -> torch.Tensor:
        """The edges out of each node, or in CSC into it."""
        return self.indptr.diff()

    @property
    def row_count(self) -> int:
        return len(self.indptr) - 1

    @property
    def edge_count(self) -> int:
        return len(self.indices)

    def share_memory_(self) -> None:
        self._tables()

    def _tables(self) -> dict[str, Table]:
        arrays = zip(Compressed._fields, self._arrays(self.layout), strict=True)
        return {name: _tensors.table_of(array) for name, array in arrays if array is not None}

    def _send(self) -> tuple[Any, ...]:
        tables = self._tables()
        others = {name: value for name, value in vars(self).items() if name not in tables}
        return _receive, (type(self), tables), others

    def _store(self, arrays: Compressed, layout: str) -> None:
        self.indptr, self.indices, self.edge_ids, self.edge_weights = arrays
        self.layout = layout

    def _arrays(self, layout: str) -> Compressed:
        if layout == self.layout:
            return Compressed(self.indptr, self.indices, self.edge_ids, self.edge_weights)
        row, col, ids, weights = self._coo()
        return compress(type(self).__name__, (row, col), ids, weights, "COO", layout)

    def _coo(self) -> _Four:
        ends = expanded(self.indptr), self.indices
        row, col = ends if self.layout == "CSR" else ends[::-1]
        return row, col, self.edge_ids, self.edge_weights

    def _csc(self) -> _Four:
        indptr, indices, ids, weights = self._arrays("CSC")
        return indices, indptr, ids, weights


class CSRTopo(Stored):
    """Edges in CSR. `layout` is that of `edge_index`, which is always (row side, column side)."""

    def __init__(self, edge_index: Any, edge_ids: Any = None, layout: str = "COO") -> None:
        given = layout_name("CSRTopo", "layout", layout, "COO", "CSR", "CSC")
        self._store(compress("CSRTopo", edge_index, edge_ids, None, given, "CSR"), "CSR")

    def to_coo(self) -> _Three:
        return self._coo()[:3]

    def to_csc(self) -> _Three:
        """Return the rows, the pointer and the ids."""
        return self._csc()[:3]

    def to_csr(self) -> _Three:
        return self._arrays("CSR")[:3]


class Topology(Stored):
    """Edges in the `layout` "CSR" or "CSC", with weights if they are given."""

    @older_order(2, "input_layout", "layout")
    def __init__(
        self,
        edge_index: Any,
        edge_ids: Any = None,
        edge_weights: Any = None,
        input_layout: str = "COO",
        layout: str = "CSR",
    ) -> None:
        op = "Topology"
        given = layout_name(op, "input_layout", input_layout, "COO", "CSR", "CSC")
        layout = layout_name(op, "layout", layout, "CSR", "CSC")
        self._store(compress(op, edge_index, edge_ids, edge_weights, given, layout), layout)

    @classmethod
    def _of_foreign_ids(
        cls, indptr: Any, indices: Any, edge_ids: Any, edge_weights: Any, layout: str
    ) -> Topology:
        """Adopt the tensors of one part of a graph, whose neighbours are any int64, unchecked."""
        topo = cls.__new__(cls)
        topo._store(Compressed(indptr, indices, edge_ids, edge_weights), layout)
        topo._has_foreign_ids = True
        return topo

    def to_coo(self) -> _Four:
        return self._coo()

    def to_csc(self) -> _Four:
        """Return the rows, the pointer, the ids and the weights."""
        return self._csc()

    def to_csr(self) -> _Four:
        return self._arrays("CSR")[:]


def as_kind(kind: type[_Kind], topo: Stored, layout: str) -> _Kind:
    """Return the same edges as a `kind` in `layout`, in the same arrays if they are in that."""
    if isinstance(topo, kind) and topo.layout == layout:
        return topo
    twin = kind.__new__(kind)
    twin._has_foreign_ids = topo._has_foreign_ids
    twin._store(topo._arrays(layout), layout)
    return twin


def reversed_edges(topo: Stored) -> Stored:
    """Return each edge the other way round, in the same class and layout."""
    twin = copy.copy(topo)
    twin._store(topo._arrays("CSC" if topo.layout == "CSR" else "CSR"), topo.layout)
    return twin


def _receive(kind: type[Stored], tables: dict[str, Table]) -> Stored:
    topo = kind.__new__(kind)
    vars(topo).update({name: _tensors.tensor_of(table) for name, table in tables.items()})
    return topo
