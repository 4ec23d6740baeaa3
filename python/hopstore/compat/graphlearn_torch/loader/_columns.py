"""The features and labels of a batch, and which of them the core's threads can gather."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hopstore import _arrays, _core
from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch import _tensors
from hopstore.compat.graphlearn_torch._arguments import node_types_of
from hopstore.compat.graphlearn_torch.data.dataset import Dataset
from hopstore.compat.graphlearn_torch.data.feature import Feature
from hopstore.compat.graphlearn_torch.sampler import _plans
from hopstore.compat.graphlearn_torch.sampler._plans import Ids, Plan, Way
from hopstore.compat.graphlearn_torch.sampler.neighbor_sampler import filed_under
from hopstore.table import Table

OP = "NeighborLoader"


@dataclass(eq=False)
class Column:
    """One attribute of one type in a batch. The `key` of a homogeneous one is None."""

    name: str
    key: Any
    values: Any
    device: torch.device | None = None  # By default where `values` gives its rows.
    edge_type: int | None = None  # Its number, if the rows are by edge id.

    def __getitem__(self, ids: torch.Tensor) -> torch.Tensor:
        values = self.values
        if _arrays.is_tensor(values):
            ids = ids.to(values.device)
            if len(ids) and (last := int(ids.max())) >= len(values):
                raise IndexError(
                    f"[{OP}] Expected ids of {self.name}'s {len(values)} rows, got {last}."
                )
        rows: torch.Tensor = values[ids]
        return rows if self.device is None else rows.to(self.device)

    def table(self, device: torch.device) -> Table | None:
        """Return a table from which a pipeline for `device` would gather the same, if any."""
        values, table = self.values, None
        if type(values).__getitem__ is Feature.__getitem__:
            table = values._native_table()
        elif _arrays.is_tensor(values) and values.is_cpu and not values.requires_grad:
            is_known = _arrays.dtype_name(values.dtype) in _arrays.DTYPES
            table = Table.from_array(values, copy=False) if is_known else None
        if table is None or table.device not in ("cpu", "pinned", str(device)):
            return None
        return table if self[torch.empty(0, dtype=torch.int64)].device == device else None


def columns_of(data: Dataset, sampler: Any, input_type: Any, device: torch.device) -> list[Column]:
    """Labels go to `device`. A user's sampler may have a graph of its own."""
    graph, edge_dir = getattr(sampler, "graph", data.graph), getattr(sampler, "edge_dir", None)
    is_typed = isinstance(graph, Mapping)
    node_types: list[Any] = node_types_of(graph) if is_typed else [None]
    columns = [Column("x", key, data.get_node_feature(key)) for key in node_types]
    columns.append(Column("y", input_type, data.get_node_label(input_type), device))
    if getattr(sampler, "with_edge", True):
        for number, etype in enumerate(graph if is_typed else [None]):
            key = etype and filed_under(etype, edge_dir or data.edge_dir)
            columns.append(Column("edge_attr", key, data.get_edge_feature(etype), None, number))
    for column in columns:
        if hasattr(column.values, "__array__"):
            column.values = _tensors.as_tensor(OP, column.name, column.values)
    return [column for column in columns if column.values is not None]


class ReadAhead:
    """A pipeline takes only tables of exactly one row for each node or edge of their type.

    So a type gets as many nodes as its first table has rows, if that is enough for the graph and
    the seeds. The consumer reads the other columns.
    """

    def __init__(self, way: Way, seeds: Ids, columns: list[Column], device: torch.device) -> None:
        needed = way.extents()
        needed[way.seed_type] = max(needed[way.seed_type], int(seeds.max(initial=-1)) + 1)
        sizes: dict[Any, int] = {}
        self._of_nodes: dict[Column, Table] = {}
        self._of_edges: dict[Column, Table] = {}
        for column in columns:
            if (table := column.table(device)) is None:
                continue
            if column.edge_type is not None:
                graph = way.steps[column.edge_type].graph
                if graph.has_plain_ids and len(table) == graph.get_edge_count():
                    self._of_edges[column] = table
            elif column.key in needed and len(table) >= needed[column.key]:  # noqa: SIM102
                if sizes.setdefault(column.key, len(table)) == len(table):
                    self._of_nodes[column] = table
        self.counts = _plans.counts_for(way, seeds) | sizes

    @property
    def lenders(self) -> list[torch.Tensor]:
        tables = (self._of_nodes | self._of_edges).values()
        return [table._lender for table in tables if table._lender is not None]

    def tables(self, plan: Plan) -> dict[str, Any]:
        """Return a pipeline's arguments."""
        number = plan.node_types.index
        nodes = [_core.TypedTable(t.core, number(c.key)) for c, t in self._of_nodes.items()]
        edges = [_core.TypedTable(t.core, c.edge_type or 0) for c, t in self._of_edges.items()]
        return {"node_tables": nodes, "edge_tables": edges}

    def rows(self, batch: _core.Batch) -> dict[Column, torch.Tensor]:
        made = map(_arrays.to_torch, batch.node_rows + batch.edge_rows)
        return dict(zip(self._of_nodes | self._of_edges, made, strict=True))
