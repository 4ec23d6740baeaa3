"""Reads a `Data` or a `HeteroData`."""

from __future__ import annotations

import copy
import functools
import warnings
from typing import Any

import torch
from torch_geometric.data import Data, HeteroData

from hopstore import _arrays
from hopstore.pyg.attributes import Attribute
from hopstore.pyg.memo import Memo
from hopstore.pyg.source import (
    EdgeKey,
    Edges,
    NodeKey,
    Nodes,
    Source,
    ends_of,
    is_of_edges,
    named,
    store_of,
)
from hopstore.pyg.topology import graph_of, latest_graph
from hopstore.table import Table

_NO_EDGES = torch.empty((2, 0), dtype=torch.long)

# Every batch gets its own, or none. So it is with `batch` in a `Data`.
_REPLACED = ("batch_size", "input_id", "seed_time", "num_sampled_nodes", "num_sampled_edges")


def read_data(op: str, data: Data | HeteroData, memo: Memo, gpu: int) -> Source:
    # Asking a HeteroData for a type adds it, so only copies are asked.
    template, probe = copy.copy(data), shapes_of(data)
    node_types: list[NodeKey] = [None]
    edge_types: list[EdgeKey] = [None]
    if isinstance(data, HeteroData):
        edge_types = list(data.edge_types)
        node_types = list(
            dict.fromkeys([*data.node_types, *(k for e in edge_types for k in ends_of(e))])
        )
    if not node_types:
        raise ValueError(f"[{op}] Expected a HeteroData with a node type, got an empty one.")
    indices = {key: checked_edge_index(op, key, store_of(template, key)) for key in edge_types}
    source = Source({}, {}, template, gpu)
    rows: dict[NodeKey, list[tuple[torch.Tensor, int]]] = {key: [] for key in node_types}
    for key, index in indices.items():
        for i, end in enumerate(ends_of(key)):
            rows[end].append((index, i))
    for node_type in node_types:
        count = _count_nodes(op, probe, node_type, rows[node_type], memo)
        source.nodes[node_type] = Nodes(count, values=dict(store_of(template, node_type)))
    device = _graph_device(list(indices.values()), gpu)
    for key, index in indices.items():
        src, dst = (source.nodes[end].count for end in ends_of(key))
        build = functools.partial(graph_of, op, _name_of_edges(key), index, (src, dst), device)
        graph = memo.get(("graph", key), [index], (src, dst, device), build)
        graph = latest_graph(index, (src, dst), device) or graph  # Another loader may know better.
        values = dict(store_of(template, key))
        source.edges[key] = Edges(graph, index.dtype, index.device, values=values)
    for any_type in dict.fromkeys([*node_types, *edge_types]):
        _sort_attributes(op, source, probe, any_type)
    return source


def _name_of_edges(key: EdgeKey) -> str:
    return "edge_index" if key is None else f"data[{key}].edge_index"


def _sort_attributes(op: str, source: Source, probe: Data | HeteroData, of_type: Any) -> None:
    """Give a type's nodes and edges the attributes that have an entry for each of them."""
    nodes, edges = source.nodes.get(of_type), source.edges.get(of_type)
    kept, store = store_of(source.template, of_type), store_of(probe, of_type)
    # PyG tells node from edge attributes by their sizes, so give it the graph's.
    sizes = {}
    if nodes is not None:
        store["num_nodes"], sizes["x"] = nodes.count, f"node ({nodes.count})"
    if edges is not None:
        count = edges.graph.num_edges
        store["num_edges"], sizes["edge_attr"] = count, f"edge ({count})"
    for key in _REPLACED if source.is_typed else (*_REPLACED, "batch"):
        del kept[key]
    for key, value in kept.items():
        if key == "edge_index" and edges is not None:
            continue
        is_node, is_edge = store.is_node_attr(key), store.is_edge_attr(key)
        if is_node and nodes is not None and edges is not None:
            # Only for a list as long as both counts can the answer depend on who asks first.
            is_node = not is_of_edges(key, nodes.count, nodes.count, edges.graph.num_edges)
            is_edge = not is_node
        owner = nodes if is_node else edges if is_edge else None
        if owner is not None:
            dim = probe.__cat_dim__(key, store[key], store)
            owner.attributes.append(Attribute(key, value, source.gpu, dim))
        elif key in sizes and len(getattr(value, "shape", ())) > 0:
            raise ValueError(
                f"[{op}] Expected {named(key, of_type)} to have one row per {sizes[key]}, "
                f"got shape {list(value.shape)}."
            )


def shapes_of(data: Data | HeteroData) -> Data | HeteroData:
    """Return a shallow copy on which PyG can tell node from edge attributes, tables included."""
    probe = copy.copy(data)
    for store in probe.stores:
        for key, value in list(store.items()):
            if isinstance(value, Table):
                store[key] = torch.empty(value.shape, device="meta")
    return probe


def _graph_device(indices: list[torch.Tensor], gpu: int) -> str:
    """For batches on a GPU, graphs are there if any edges are on one, and pinned if all are."""
    if gpu >= 0 and any(index.is_cuda for index in indices):
        return f"cuda:{gpu}"
    pinned = [gpu >= 0 and index.is_pinned() for index in indices if index.numel() > 0]
    return "pinned" if pinned and all(pinned) else "cpu"


def checked_edge_index(op: str, edge_type: EdgeKey, store: Any) -> torch.Tensor:
    name = _name_of_edges(edge_type)
    for key in ("adj_t", "adj"):
        if key in store and (key == "adj_t" or "edge_index" not in store):
            raise NotImplementedError(f"[{op}] Expected the edges in {name}, got {key}.")
    edge_index = store.get("edge_index", _NO_EDGES)
    if not isinstance(edge_index, torch.Tensor) or edge_index.layout is not torch.strided:
        kind = getattr(edge_index, "layout", type(edge_index).__name__)
        raise TypeError(f"[{op}] Expected {name} to be a dense tensor, got {kind}.")
    if edge_index.dim() != 2 or edge_index.size(0) != 2:
        raise ValueError(
            f"[{op}] Expected {name} of shape [2, edges], got {list(edge_index.shape)}."
        )
    if edge_index.dtype not in (torch.int32, torch.int64):
        if edge_index.numel() == 0:
            return _NO_EDGES  # torch makes empty lists floats.
        dtype = _arrays.dtype_name(edge_index.dtype)
        raise TypeError(f"[{op}] Expected {name} to be int32 or int64, got {dtype}.")
    return edge_index


def _count_nodes(
    op: str,
    probe: Data | HeteroData,
    node_type: NodeKey,
    rows: list[tuple[torch.Tensor, int]],
    memo: Memo,
) -> int:
    """`rows` are those of each `edge_index` that hold ids of the type."""
    tensors = [index for index, _ in rows]
    count = declared = declared_count(op, probe, node_type)
    if count is None:
        count = memo.get(
            ("ids", node_type),
            tensors,
            None,
            lambda: max((int(t[i].max()) + 1 for t, i in rows if t.numel() > 0), default=0),
        )
    # Deleting `x` must not take away the nodes that no edge names.
    count = memo.largest(("count", node_type), tensors, max(count, 0), restart=declared is not None)
    if declared is None:
        _warn_of_longer_attributes(op, store_of(probe, node_type), node_type, count)
    return count


def _warn_of_longer_attributes(op: str, store: Any, node_type: NodeKey, count: int) -> None:
    """If the last nodes have no edges, a count from the edges leaves their attributes unsliced."""
    for key, value in store.items():
        rows = next(iter(getattr(value, "shape", ())), 0)
        if node_type is None and (key != "y" or rows == store.num_edges):
            continue  # In a `Data`, the others may well be of edges or links.
        if rows > count and "index" not in key:
            warnings.warn(
                f"[{op}] Batches hold all of {named(key, node_type)}, since it has {rows} rows and "
                f"the edges name only {count} nodes. Set num_nodes to have it sliced.",
                stacklevel=2,
            )


def declared_count(op: str, probe: Data | HeteroData, node_type: NodeKey) -> int | None:
    """Return the node count that the data states, as opposed to PyG's guess from its edges."""
    holder = store_of(probe, node_type)
    if node_type is None:
        holder = copy.copy(probe)
        plain = type(probe._store.get("edge_index")) is torch.Tensor
        if plain and type(probe).num_nodes is Data.num_nodes:
            del holder["edge_index"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        count = holder.num_nodes
    if count is not None and count < 0:
        raise ValueError(
            f"[{op}] Expected {named('num_nodes', node_type)} of 0 or more, got {count}."
        )
    return None if count is None else int(count)
