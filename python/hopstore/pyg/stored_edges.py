"""The graphs that loaders sample from one stored edge type, shared by all of them."""

from __future__ import annotations

from typing import Any

from hopstore.graph import Graph, only, with_aliases
from hopstore.table import Table


class StoredEdges:
    """`weight` and `time` are those of `graph`, by edge id."""

    def __init__(self, graph: Graph, weight: Table | None, time: Table | None) -> None:
        self.graph = graph
        self.plain = only(graph, "indptr", "indices", "edge_ids")
        self._weight = weight
        self._time = time

    def holding(self, op: str, values: Any, kind: str) -> Graph | None:
        """Return the stored graph if it has `values` as its "weights" or "times"."""
        if kind == "times" and values is self._time:
            return self.graph
        if kind == "weights" and values is self._weight:
            return with_aliases(op, self.graph)
        return None
