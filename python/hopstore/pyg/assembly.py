"""Makes the batch of a sample: a shallow copy of the data, cut down to its nodes and edges."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from hopstore import _core
from hopstore.pyg import fusing
from hopstore.pyg.attributes import Attribute, StoredAttribute
from hopstore.pyg.plan import Output, Plan
from hopstore.pyg.source import (
    AnyAttribute,
    EdgeKey,
    Edges,
    NodeKey,
    Nodes,
    Source,
    ends_of,
    store_of,
)

_FIELDS = (
    "node",
    "row",
    "col",
    "edge",
    "batch",
    "num_sampled_nodes",
    "num_sampled_edges",
    "orig_row",
    "orig_col",
    "permutation",
)

# A sampler's output: each field's values by type.
_Fields: TypeAlias = dict[str, Mapping[Any, Any]]


class ReadAhead:
    """The attributes that the core gathers while it makes a batch."""

    def __init__(self, plan: Plan, fused: Mapping[NodeKey, Attribute]) -> None:
        source, self.fused = plan.source, fused
        edges = [[] if key in plan.without_ids else e.attributes for key, e in source.edges.items()]
        self._nodes = list(_with_tables([nodes.attributes for nodes in source.nodes.values()]))
        self._edges = list(_with_tables(edges))
        tables = [a.table for _, a in self._nodes + self._edges if a.table is not None]
        if plan.core.spans_hosts or any(table.spans_hosts for table in tables):
            # The thread then outlives its epoch, and so must hold none of Python's memory.
            self._nodes = [each for each in self._nodes if not _borrows(each[1])]
            self._edges = [each for each in self._edges if not _borrows(each[1])]
        self.lenders = [a.lender for _, a in self._nodes + self._edges if a.lender is not None]
        types = list(source.nodes)
        self._means = [
            key
            for number, a in self._nodes
            for key in source.edges
            if a in fused.values() and ends_of(key)[0] == types[number]
        ]

    def tables(self) -> dict[str, Any]:
        """Return a pipeline's arguments, with the tensors' memory where it is now."""
        return {
            name: [
                _core.TypedTable(a.table.core, number, a in self.fused.values())
                for number, a in listed
                if a.table is not None
            ]
            for name, listed in (("node_tables", self._nodes), ("edge_tables", self._edges))
        }

    def rows_of(self, batch: _core.Batch) -> dict[Attribute, _core.Array]:
        attributes = [attribute for _, attribute in self._nodes + self._edges]
        return dict(zip(attributes, batch.node_rows + batch.edge_rows, strict=True))

    def means_of(self, batch: _core.Batch) -> dict[EdgeKey, _core.Array]:
        return dict(zip(self._means, batch.means, strict=True))


def assemble(
    op: str,
    source: Source,
    out: Output,
    *,
    indices: Mapping[EdgeKey, torch.Tensor] | None = None,
    rows: Mapping[Attribute, _core.Array] | None = None,
    permutation: Any = None,
    fused: Mapping[NodeKey, Attribute] | None = None,
    means: Mapping[EdgeKey, _core.Array] | None = None,
) -> Any:
    """Return the batch, but for what belongs to its seeds.

    `indices` are those of `Plan.output`, `rows` and the `means` of the `fused` attributes were read
    ahead, and `permutation` is a sampler's `edge_permutation`.
    """
    wanted = HeteroSamplerOutput if source.is_typed else SamplerOutput
    if not isinstance(out, wanted):
        raise TypeError(
            f"[{op}] Expected the sampler to give a {wanted.__name__}, got a {type(out).__name__}."
        )
    values = {**vars(out), "permutation": permutation}
    fields: _Fields = defaultdict(dict)
    for name in _FIELDS:
        if name in values and (value := values[name]) is not None:
            fields[name] = value if wanted is HeteroSamplerOutput else {None: value}
    batch, filler = copy.copy(source.template), _Filler(fields, rows or {})
    for node_type, nodes in source.nodes.items():
        filler.add_nodes(store_of(batch, node_type), node_type, nodes, (fused or {}).get(node_type))
    for key, edges in source.edges.items():
        index = filler.stacked(key, "row", "col") if indices is None else indices[key]
        if edges.home is not None and source.gpu < 0 and index.device != edges.home:
            index = index.to(edges.home)
        filler.add_edges(store_of(batch, key), key, edges, index)
    filler.ask(source)
    if fused:
        fusing.add_means(batch, source, fused, fields["node"], means or {})
    return batch


class _Filler:
    """Fills the stores of one batch. A custom sampler may leave out types that it did not reach."""

    def __init__(self, fields: _Fields, rows: Mapping[Attribute, _core.Array]) -> None:
        self._fields = fields
        self._rows = rows
        self._wanted: list[tuple[Any, str, Any]] = []

    def add_nodes(self, store: Any, key: NodeKey, nodes: Nodes, fused: Attribute | None) -> None:
        fields, attributes = self._fields, nodes.attributes
        ids = fields["node"][key] if key in fields["node"] else _no_ids()
        if key is None or key in fields["batch"]:  # As in PyG, only a type may keep its own.
            attributes = [attribute for attribute in attributes if attribute.key != "batch"]
        if key in fields["batch"]:
            store["batch"] = fields["batch"][key]
        self._fill(store, [each for each in attributes if each is not fused], ids, "n_id")
        if fused is not None:
            expanded = ids[: fusing.num_expanded(fields["num_sampled_nodes"][key])]
            store[fused.key] = fused.take(expanded, self._rows.get(fused))
        if "num_nodes" in store or fused is not None:
            store["num_nodes"] = len(ids)
        if key in fields["num_sampled_nodes"]:
            store["num_sampled_nodes"] = fields["num_sampled_nodes"][key]

    def add_edges(self, store: Any, key: EdgeKey, edges: Edges, index: torch.Tensor) -> None:
        fields = self._fields
        ids = fields["edge"].get(key) if key in fields["row"] else _no_ids()
        if ids is not None and (order := fields["permutation"].get(key)) is not None:
            ids = order[ids.long()]
        self._fill(store, edges.attributes, ids, "e_id")
        store["edge_index"] = index
        if "num_edges" in store:
            store["num_edges"] = index.size(1)
        if key in fields["num_sampled_edges"]:
            store["num_sampled_edges"] = fields["num_sampled_edges"][key]
        if key in fields["orig_row"]:
            store._orig_edge_index = self.stacked(key, "orig_row", "orig_col")

    def stacked(self, key: EdgeKey, *names: str) -> torch.Tensor:
        rows = [self._fields[name].get(key, _no_ids()) for name in names]
        if all(row.is_cpu and not row.is_floating_point() for row in rows):
            return torch.from_numpy(np.stack(rows))  # Without waking torch's thread pool.
        return torch.stack(rows)

    def ask(self, source: Source) -> None:
        """Set the attributes of a store that is not ours, which it gives in one call."""
        if self._wanted and source.fetch is not None:
            values = source.fetch([attr for _, _, attr in self._wanted])
            for (store, key, _), value in zip(self._wanted, values, strict=True):
                store[key] = torch.from_numpy(value) if isinstance(value, np.ndarray) else value

    def _fill(
        self, store: Any, attributes: Sequence[AnyAttribute], ids: torch.Tensor | None, name: str
    ) -> None:
        """Set the attributes' entries `ids`, and the ids as `name` unless the data has its own."""
        for attribute in attributes:
            if ids is None:
                del store[attribute.key]
            elif isinstance(attribute, StoredAttribute):
                self._wanted.append((store, attribute.key, attribute.at(ids.cpu())))
            else:
                store[attribute.key] = attribute.take(ids, self._rows.get(attribute))
        if name not in store:
            store[name] = ids


def _no_ids() -> torch.Tensor:
    return torch.empty(0, dtype=torch.long)


def _borrows(attribute: Attribute) -> bool:
    table = attribute.table
    return table is not None and table.core.region.is_borrowed and table.cache_stats is None


def _with_tables(by_type: Sequence[Sequence[AnyAttribute]]) -> Iterator[tuple[int, Attribute]]:
    for number, attributes in enumerate(by_type):
        for attribute in attributes:
            if isinstance(attribute, Attribute) and attribute.table is not None:
                yield number, attribute
