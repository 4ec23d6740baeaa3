"""Reads a stored dataset, under the names that PyG gives its parts."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

from hopstore import _arrays, _core, _gpu
from hopstore._sizes import show_size
from hopstore.io import npy
from hopstore.io.dataset import Dataset
from hopstore.io.manifest import UNTYPED
from hopstore.io.sets import EdgeSet, NodeSet
from hopstore.pyg.attributes import Attribute
from hopstore.pyg.indexing import as_tensor
from hopstore.pyg.source import AnyAttribute, EdgeKey, Edges, NodeKey, Nodes, Source, store_of
from hopstore.pyg.stored_edges import StoredEdges
from hopstore.table import Table

_ROWS_AT_ONCE = 1 << 16

_stored: weakref.WeakKeyDictionary[EdgeSet, StoredEdges] = weakref.WeakKeyDictionary()


class _Parts:
    """A dataset's types by PyG's keys. Types with names of their own make a `HeteroData`."""

    def __init__(self, dataset: Dataset) -> None:
        self.is_typed = typed = dataset.is_typed or dataset.edge_types != [UNTYPED]
        self.nodes: dict[NodeKey, NodeSet] = {
            key if typed else None: dataset[key] for key in dataset.node_types
        }
        self.edges: dict[EdgeKey, EdgeSet] = {
            key if typed else None: dataset[key] for key in dataset.edge_types
        }
        self.nodes_have_times = any(each.time is not None for each in self.nodes.values())
        # In a `Data` with as many edges as nodes, PyG would take `time` for the nodes'.
        is_unclear = not typed and dataset.num_nodes == dataset.num_edges
        self._edge_time = "edge_time" if self.nodes_have_times or is_unclear else "time"

    def empty(self, custom_cls: Any = None) -> Data | HeteroData:
        data = (custom_cls or (HeteroData if self.is_typed else Data))()
        for key, nodes in self.nodes.items():
            store_of(data, key)["num_nodes"] = nodes.num_nodes
        return data

    def tables(self, owner: NodeSet | EdgeSet) -> dict[str, Table]:
        if isinstance(owner, NodeSet):
            return _present({"x": owner.x, "y": owner.y, "time": owner.time})
        return _present(
            {"edge_attr": owner.edge_attr, "edge_weight": owner.weight, self._edge_time: owner.time}
        )


def read_dataset(op: str, dataset: Dataset, gpu: int, custom_cls: Any) -> Source:
    parts = _Parts(dataset)
    for edges in parts.edges.values():
        if edges.graph.core.placement.gpu >= 0:
            gpu = _gpu.torch_gpu(op, edges.graph.device)

    def held(owner: NodeSet | EdgeSet, **other_names: Table | None) -> dict[str, Any]:
        """`time_attr` and `weight_attr` also take the other names."""
        tables = parts.tables(owner)
        attributes: list[AnyAttribute] = [Attribute(k, table, gpu) for k, table in tables.items()]
        return {"attributes": attributes, "values": tables | _present(other_names)}

    source = Source({}, {}, parts.empty(custom_cls), gpu)
    for node_type, nodes in parts.nodes.items():
        source.nodes[node_type] = Nodes(nodes.num_nodes, **held(nodes, node_time=nodes.time))
    for key, edges in parts.edges.items():
        stored = _stored.get(edges)
        if stored is None or stored.graph is not edges.graph:
            stored = _stored[edges] = StoredEdges(edges.graph, edges.weight, edges.time)
        time = None if parts.nodes_have_times else edges.time
        own = held(edges, weight=edges.weight, edge_time=edges.time, time=time)
        source.edges[key] = Edges(stored.plain, stored=stored, **own)
    return source


def to_pyg(dataset: Dataset) -> Data | HeteroData:
    _require_room(dataset)
    parts = _Parts(dataset)
    data = parts.empty()
    for node_type, nodes in parts.nodes.items():
        store = store_of(data, node_type)
        store.update({key: _copied(table) for key, table in parts.tables(nodes).items()})
        for name, rows in nodes.split.items():
            checked = _arrays.checked_ids("to_pyg", f"the {name} rows", rows, nodes.num_nodes)
            store[f"{name}_mask"] = mask = torch.zeros(nodes.num_nodes, dtype=torch.bool)
            mask[_arrays.to_torch(checked)] = True
    for edge_type, edges in parts.edges.items():
        edges.graph.validate()  # A damaged one would leave parts of edge_index unwritten.
        store = store_of(data, edge_type)
        store["edge_index"] = torch.from_numpy(edges.graph.to_edges())
        store.update({key: _copied(table) for key, table in parts.tables(edges).items()})
    return data


def _require_room(dataset: Dataset) -> None:
    """Arrays take their memory as they are written, and then the kernel would end the process."""
    tables: list[Table | None] = []
    for name in dataset.node_types:
        tables += [dataset[name].x, dataset[name].y, dataset[name].time]
    edge_sets = [dataset[key] for key in dataset.edge_types]
    for edges in edge_sets:
        copies = 1 if edges.graph.edge_ids is None else 2  # They are put in id order first.
        tables += [edges.edge_attr, *[edges.graph.weights, edges.graph.times] * copies]
    needed = sum(table.nbytes for table in tables if table is not None)
    # edge_index, and a third row while one type's is made.
    needed += 16 * dataset.num_edges + 8 * max(edges.num_edges for edges in edge_sets)
    if needed > (free := _core.system_info().available_bytes):
        raise MemoryError(
            f"[to_pyg] Expected room for a copy of {show_size(needed)}, got {show_size(free)} of "
            "free memory. The loaders take the dataset itself."
        )


def _present(tables: Mapping[str, Table | None]) -> dict[str, Table]:
    return {key: table for key, table in tables.items() if table is not None}


def _copied(table: Any) -> torch.Tensor:
    if not isinstance(table, Table):  # The user has set an array in its place.
        return as_tensor("to_pyg", "a table", table).clone()
    # NumPy raises MemoryError where torch would raise RuntimeError.
    bits = np.empty(table.shape, f"i{npy.item_size(table.dtype)}")
    rows = torch.from_numpy(bits).view(getattr(torch, table.dtype))
    table = table.to("cpu")
    for start in range(0, len(table), _ROWS_AT_ONCE):
        end = min(start + _ROWS_AT_ONCE, len(table))
        table.gather(np.arange(start, end), out=rows[start:end])
    return rows
