"""The graphs that loaders sample from one stored edge type, shared by all of them."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from hopstore.graph import Graph, only, timed, with_aliases
from hopstore.io.scanning import first_fall
from hopstore.table import Table

_STRUCTURE = ("indptr", "indices", "edge_ids")
_CHUNK = 1 << 20


class StoredEdges:
    """`weight` and `time` are those of `graph`, by edge id."""

    def __init__(self, graph: Graph, weight: Table | None, time: Table | None) -> None:
        self.graph = graph
        self.plain = only(graph, *_STRUCTURE)
        self._weight = weight
        self._time = time

    @cached_property
    def in_id_order(self) -> Graph:
        """`plain` as a `Data` gives it. Where times have reordered a node's edges, it is a copy."""
        plain, ids = self.plain, self.plain.edge_ids
        if self._time is None or ids is None:
            return plain
        values = ids.to("cpu").whole()
        parts = (values[start : start + _CHUNK] for start in range(0, len(values), _CHUNK))
        if first_fall(plain.indptr.to("cpu").whole(), parts) is None:
            return plain
        order = np.arange(len(values), dtype=values.dtype)
        return only(timed("loader", "the edge ids", plain, order, of_sources=False), *_STRUCTURE)

    def holding(self, op: str, values: Any, kind: str) -> Graph | None:
        """Return the stored graph if it has `values` as its "weights" or "times", and fits."""
        if kind == "times" and values is self._time:
            return self.graph
        if kind == "weights" and values is self._weight and self.in_id_order is self.plain:
            return with_aliases(op, self.graph)
        return None
