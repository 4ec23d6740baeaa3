"""Reads a (FeatureStore, GraphStore) pair. Ours lend their tables, and any other is asked."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch_geometric.data import Data, EdgeAttr, EdgeLayout, HeteroData

from hopstore import _gpu
from hopstore.graph import enlarged
from hopstore.pyg import layouts
from hopstore.pyg.attributes import Attribute, StoredAttribute
from hopstore.pyg.feature_store import FeatureStore
from hopstore.pyg.graph_store import Entry, GraphStore
from hopstore.pyg.memo import Memo
from hopstore.pyg.source import (
    AnyAttribute,
    EdgeKey,
    Edges,
    Nodes,
    Source,
    ends_of,
    is_of_edges,
    named,
    store_of,
)
from hopstore.pyg.topology import graph_of

# Ids are positions in the first of these that a type is stored in.
_PREFERRED = (EdgeLayout.COO, EdgeLayout.CSC, EdgeLayout.CSR)


@dataclass
class _Feature:
    group: Any
    rows: int | None  # Unless the store does not say.
    attribute: AnyAttribute
    value: Any


def lends_tables(store: Any) -> bool:
    """Return whether a store is ours, and reads as ours does."""
    if isinstance(store, GraphStore):
        return True
    reads = ("_get_tensor", "_multi_get_tensor", "get_all_tensor_attrs")
    return isinstance(store, FeatureStore) and all(
        getattr(type(store), name) is getattr(FeatureStore, name) for name in reads
    )


def read_stores(
    op: str, features: Any, graphs: Any, memo: Memo, gpu: int, custom_cls: Any
) -> Source:
    entries = graphs.latest() if isinstance(graphs, GraphStore) else _entries(op, graphs, memo)
    for entry in entries.values():
        if entry.graph.core.placement.gpu >= 0:
            gpu = _gpu.torch_gpu(op, entry.graph.device)
    listed = _features(features, gpu)
    is_typed = any(key is not None for key in entries or [feature.group for feature in listed])
    if not is_typed and not entries:
        raise ValueError(f"[{op}] Expected a graph store with edges, got an empty one.")

    source = Source({}, {}, (custom_cls or (HeteroData if is_typed else Data))(), gpu)
    source.fetch = features.multi_get_tensor
    for key, entry in entries.items():
        source.edges[key] = Edges(entry.graph, entry.dtype)
        for end, count in zip(
            ends_of(key), (entry.graph.num_sources, entry.graph.num_nodes), strict=True
        ):
            nodes = source.nodes.setdefault(end, Nodes(0))
            nodes.count = max(nodes.count, count)
    if not is_typed and not entries[None].has_size:
        # There may be nodes that no edge names, and these are never features of edges.
        for feature in listed:
            if feature.attribute.key == "x" or feature.rows != entries[None].graph.num_edges:
                source.nodes[None].count = max(source.nodes[None].count, feature.rows or 0)
    owners = [(_owner(op, source, feature), feature) for feature in listed]
    for owner, feature in owners:
        if isinstance(owner, Nodes):
            owner.count = max(owner.count, feature.rows or 0)
    for owner, feature in owners:
        if owner is not None:
            _add(op, owner, feature)
    for key, edges in source.edges.items():
        src, dst = (source.nodes[end].count for end in ends_of(key))
        if (src, dst) != (edges.graph.num_sources, edges.graph.num_nodes):
            grow = functools.partial(enlarged, edges.graph, src, dst)
            edges.graph = memo.get(("enlarged", key), [edges.graph], (src, dst), grow)
    for node_type, nodes in source.nodes.items():
        store_of(source.template, node_type)["num_nodes"] = nodes.count
    return source


def _entries(op: str, store: Any, memo: Memo) -> dict[EdgeKey, Entry]:
    attrs: dict[EdgeKey, list[EdgeAttr]] = {}
    for attr in store.get_all_edge_attrs():
        attrs.setdefault(attr.edge_type, []).append(attr)
    if None in attrs and len(attrs) > 1:
        raise ValueError(f"[{op}] Expected all edges to have a type, or none, got {list(attrs)}.")
    entries = {}
    for key, choices in attrs.items():
        attr = min(choices, key=lambda choice: _PREFERRED.index(choice.layout))
        value = store.get_edge_index(attr)
        held = value if isinstance(value, tuple | list) else [value]
        build = functools.partial(_entry, op, value, attr)
        entries[key] = memo.get(("graph", key), held, (attr.layout, attr.size), build)
    return entries


def _entry(op: str, value: Any, attr: EdgeAttr) -> Entry:
    ends, given = layouts.edge_list(op, value, attr)
    src, dst = (
        layouts.id_count(ids) if n is None else n for ids, n in zip(ends, given, strict=True)
    )
    graph = graph_of(op, f"({named('edge_index', attr.edge_type)})", ends, (src, dst), "cpu")
    dtype = torch.promote_types(ends[0].dtype, ends[1].dtype)
    return Entry(graph, dtype, attr.is_sorted, None not in given)


def _features(store: Any, gpu: int) -> list[_Feature]:
    features = []
    for attr in store.get_all_tensor_attrs():
        group: Hashable = attr.group_name
        if lends_tables(store):
            table = store.table(group, attr.attr_name)
            features.append(
                _Feature(group, len(table), Attribute(attr.attr_name, table, gpu), table)
            )
        else:
            stored = StoredAttribute(attr)
            size = store.get_tensor_size(stored.at(None))
            features.append(_Feature(group, size[0] if size else None, stored, stored))
    return features


def _owner(op: str, source: Source, feature: _Feature) -> Nodes | Edges | None:
    """Return the nodes or edges that a feature is of, or None if the graph has no such type."""
    group, key, rows = feature.group, feature.attribute.key, feature.rows
    if (group is None) != (None in source.edges):
        kind = "None, as the edges have no type" if None in source.edges else "a node or edge type"
        raise ValueError(f"[{op}] Expected the group of {key!r} to be {kind}, got {group!r}.")
    if group is not None:
        return (
            source.nodes.setdefault(group, Nodes(0))
            if isinstance(group, str)
            else source.edges.get(group)
        )
    nodes, edges = source.nodes[None], source.edges[None]
    if rows is None:
        return edges if "edge" in key else nodes
    return edges if is_of_edges(key, rows, nodes.count, edges.graph.num_edges) else nodes


def _add(op: str, owner: Nodes | Edges, feature: _Feature) -> None:
    key = feature.attribute.key
    item, count = (
        ("node", owner.count) if isinstance(owner, Nodes) else ("edge", owner.graph.num_edges)
    )
    if feature.rows not in (None, count):
        raise ValueError(
            f"[{op}] Expected {named(repr(key), feature.group)} to have one row per {item} "
            f"({count}), got {feature.rows}."
        )
    owner.attributes.append(feature.attribute)
    owner.values = {**owner.values, key: feature.value}
