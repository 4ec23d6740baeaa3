"""Makes the batch of a sample: a shallow copy of the data, cut down to its nodes and edges."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from hopstore import _core
from hopstore.pyg.attributes import Attribute, StoredAttribute
from hopstore.pyg.plan import Output, Plan
from hopstore.pyg.source import AnyAttribute, EdgeKey, Source, store_of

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
)


class ReadAhead:
    """The attributes that the core gathers while it makes a batch."""

    def __init__(self, plan: Plan) -> None:
        source = plan.source
        edges = [[] if key in plan.without_ids else e.attributes for key, e in source.edges.items()]
        self._nodes = list(_with_tables([nodes.attributes for nodes in source.nodes.values()]))
        self._edges = list(_with_tables(edges))
        self.lenders = [a.lender for _, a in self._nodes + self._edges if a.lender is not None]

    def tables(self) -> dict[str, Any]:
        """Return a pipeline's arguments, with the tensors' memory where it is now."""
        return {
            name: [
                _core.TypedTable(a.table.core, number)
                for number, a in listed
                if a.table is not None
            ]
            for name, listed in (("node_tables", self._nodes), ("edge_tables", self._edges))
        }

    def rows_of(self, batch: _core.Batch) -> dict[Attribute, _core.Array]:
        attributes = [attribute for _, attribute in self._nodes + self._edges]
        return dict(zip(attributes, batch.node_rows + batch.edge_rows, strict=True))


def assemble(
    op: str,
    source: Source,
    out: Output,
    *,
    indices: Mapping[EdgeKey, torch.Tensor] | None = None,
    rows: Mapping[Attribute, _core.Array] | None = None,
    permutation: Any = None,
) -> Any:
    """Return the batch, but for what belongs to its seeds.

    `indices` are those of `Plan.output`, `rows` were read ahead, and `permutation` is a sampler's
    `edge_permutation`. A store leaves out what is None.
    """
    wanted = HeteroSamplerOutput if source.is_typed else SamplerOutput
    if not isinstance(out, wanted):
        raise TypeError(
            f"[{op}] Expected the sampler to give a {wanted.__name__}, got a {type(out).__name__}."
        )
    fields = {name: _by_type(source, getattr(out, name, None)) for name in _FIELDS}
    orders = _by_type(source, permutation)
    batch, none = copy.copy(source.template), torch.empty(0, dtype=torch.long)
    filler = _Filler(rows or {})
    for key, nodes in source.nodes.items():
        store, ids = store_of(batch, key), fields["node"].get(key, none)
        filler.fill(store, nodes.attributes, ids, "n_id")
        if "num_nodes" in store:
            store["num_nodes"] = len(ids)
        store["batch"] = fields["batch"].get(key)
        store["num_sampled_nodes"] = fields["num_sampled_nodes"].get(key)
    for edge_type, edges in source.edges.items():
        store = store_of(batch, edge_type)
        ids = fields["edge"].get(edge_type) if edge_type in fields["row"] else none
        if ids is not None and orders.get(edge_type) is not None:
            ids = orders[edge_type][ids.long()]
        filler.fill(store, edges.attributes, ids, "e_id")
        if indices is None:
            index = torch.stack([fields[name].get(edge_type, none) for name in ("row", "col")])
        else:
            index = indices[edge_type]
        store["edge_index"] = (
            index if edges.home is None or source.gpu >= 0 else index.to(edges.home)
        )
        if "num_edges" in store:
            store["num_edges"] = index.size(1)
        store["num_sampled_edges"] = fields["num_sampled_edges"].get(edge_type)
        if edge_type in fields["orig_row"]:
            store._orig_edge_index = torch.stack(
                [fields[name][edge_type] for name in ("orig_row", "orig_col")]
            )
    filler.ask(source)
    return batch


class _Filler:
    def __init__(self, rows: Mapping[Attribute, _core.Array]) -> None:
        self._rows = rows
        self._wanted: list[tuple[Any, str, Any]] = []

    def fill(
        self, store: Any, attributes: Sequence[AnyAttribute], ids: torch.Tensor | None, name: str
    ) -> None:
        """Set the attributes' entries `ids`, and the ids as `name` unless the data has its own."""
        for attribute in attributes:
            if ids is None:
                store[attribute.key] = None
            elif isinstance(attribute, StoredAttribute):
                self._wanted.append((store, attribute.key, attribute.at(ids.cpu())))
            else:
                store[attribute.key] = attribute.take(ids, self._rows.get(attribute))
        if name not in store:
            store[name] = ids

    def ask(self, source: Source) -> None:
        """Set those of a store that is not ours, which it gives in one call."""
        if self._wanted and source.fetch is not None:
            values = source.fetch([attr for _, _, attr in self._wanted])
            for (store, key, _), value in zip(self._wanted, values, strict=True):
                store[key] = torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def _by_type(source: Source, value: Any) -> Mapping[Any, Any]:
    return {} if value is None else value if source.is_typed else {None: value}


def _with_tables(by_type: Sequence[Sequence[AnyAttribute]]) -> Iterator[tuple[int, Attribute]]:
    for number, attributes in enumerate(by_type):
        for attribute in attributes:
            if isinstance(attribute, Attribute) and attribute.table is not None:
                yield number, attribute
