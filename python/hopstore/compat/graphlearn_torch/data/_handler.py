"""Gives the core a topology's own arrays, where a graph's mode puts them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from hopstore._numpy import np
from hopstore.compat.graphlearn_torch import _tensors
from hopstore.graph import Graph, from_all_tables, weighted
from hopstore.table import Table

_OP = "Graph"
_MOST_NODES = 1 << 56  # That the core takes.


class GraphHandler:
    """A graph's `graph_handler`. What only some samplers need is made at its first use.

    The core's destinations are the stored rows, which sampling expands, and its sources the values
    of `indices`. A `gpu` is the one that samples, or -1.
    """

    def __init__(self, tables: dict[str, Table], mode: str, gpu: int) -> None:
        self._host = tables
        self._mode = mode
        self._placed: dict[tuple[Any, ...], Table] = {}
        self.table("indptr", gpu)
        self.table("indices", gpu)

    def get_row_count(self) -> int:
        return len(self._host["indptr"]) - 1

    def get_col_count(self) -> int:
        return self._distinct_columns

    def get_edge_count(self) -> int:
        return len(self._host["indices"])

    def get_mode(self) -> str:
        return self._mode

    @property
    def has_weights(self) -> bool:
        return "edge_weights" in self._host

    @functools.cached_property
    def column_extent(self) -> int:
        """One more than the largest of `indices`."""
        return int(self._host["indices"].whole().max(initial=-1)) + 1

    @functools.cached_property
    def has_plain_ids(self) -> bool:
        """Whether the core takes the edge ids. If not, it gives positions in their place."""
        return bool(self._host["edge_ids"].whole().max(initial=-1) < self.get_edge_count())

    def table(self, name: str, gpu: int) -> Table:
        return self._place(name, gpu, lambda: self._host[name])

    def native(self, gpu: int, rows: int, columns: int, *, ids: bool, weights: bool) -> Graph:
        """Return the core's graph, with as many more empty rows as make `rows`."""
        tables = {"indptr": self._pointer(gpu, rows), "indices": self.table("indices", gpu)}
        if ids and self.has_plain_ids:
            tables["edge_ids"] = self.table("edge_ids", gpu)
        if weights and self.has_weights:
            tables["weights"] = self._place("weights", gpu, lambda: self._weights[0])
            tables["aliases"] = self._place("aliases", gpu, lambda: self._weights[1])
        return from_all_tables(tables, min(columns, _MOST_NODES))

    def loops(self, gpu: int, count: int) -> Graph:
        """Return a graph of one self loop on each node, placed as this one is."""
        numbers = self._place(("loops", count), gpu, lambda: Table.from_array(np.arange(count + 1)))
        return from_all_tables({"indptr": numbers, "indices": numbers.view(slice(count))}, count)

    def _pointer(self, gpu: int, rows: int) -> Table:
        own = self._host["indptr"]
        if rows == len(own) - 1:
            return self.table("indptr", gpu)

        def padded() -> Table:
            table = Table.zeros(rows + 1, "int64")
            table.whole()[: len(own)], table.whole()[len(own) :] = own, self.get_edge_count()
            return table

        return self._place(("indptr", rows), gpu, padded)

    def _place(self, name: Any, gpu: int, on_host: Callable[[], Table]) -> Table:
        where = "cpu" if gpu < 0 else f"cuda:{gpu}" if self._mode == "CUDA" else "pinned"
        if (table := self._placed.get((name, where))) is None:
            table = _tensors.pinned(_OP, on_host()) if where == "pinned" else on_host().to(where)
            self._placed[name, where] = table
        return table

    @functools.cached_property
    def _distinct_columns(self) -> int:
        indices = self._host["indices"].whole()
        if self.column_extent > 8 * len(indices) or indices.min(initial=0) < 0:
            return len(np.unique(indices))
        seen = np.zeros(self.column_extent, bool)
        seen[indices] = True
        return int(np.count_nonzero(seen))

    @functools.cached_property
    def _weights(self) -> tuple[Table, Table]:
        """The weights to draw by, and their alias tables."""
        own = self._host["edge_weights"]
        values = own.whole()
        # The core never takes an edge of weight 0, but here a fan-out is filled with them.
        if has_zero := not values.all():
            values = np.where(values == 0, np.finfo(np.float32).smallest_subnormal, values)
        plain = self.native(-1, self.get_row_count(), self.column_extent, ids=False, weights=False)
        made = weighted("NeighborSampler", "edge_weights", plain, values)._tables()
        return made["weights"] if has_zero else own, made["aliases"]
