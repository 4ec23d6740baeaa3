"""Reads a (FeatureStore, GraphStore) pair. Ours lend their tables, and any other is asked."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch_geometric.data import Data, EdgeAttr, EdgeLayout, HeteroData

from hopstore import _gpu
from hopstore.graph import enlarged
from hopstore.pyg import layouts
from hopstore.pyg.attributes import Attribute, StoredAttribute
from hopstore.pyg.feature_store import FeatureStore
from hopstore.pyg.graph_store import Entry, GraphStore, node_counts
from hopstore.pyg.memo import Memo
from hopstore.pyg.source import (
    AnyAttribute,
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
from hopstore.pyg.tensor_attr import UNSET
from hopstore.pyg.topology import graph_of
from hopstore.table import Table

# Ids are positions in the first of these that a type is stored in.
_PREFERRED = (EdgeLayout.COO, EdgeLayout.CSC, EdgeLayout.CSR)

# A subclass of ours that overrides one of these is asked like any other store.
_READS: dict[type, tuple[str, ...]] = {
    FeatureStore: ("_get_tensor", "_multi_get_tensor", "multi_get_tensor", "get_all_tensor_attrs"),
    GraphStore: ("_get_edge_index", "get_edge_index", "get_all_edge_attrs"),
}

# Every batch gets its own, or none.
_REPLACED = ("edge_index", "num_nodes", "num_sampled_nodes", "num_sampled_edges")


@dataclass
class _Feature:
    attr: Any  # The store's own.
    group: Any
    key: str
    rows: int | None  # Unless the store does not say.
    attribute: AnyAttribute
    value: Any


def lends_tables(store: Any) -> bool:
    """Return whether a store is ours, and reads as ours does."""
    return any(
        isinstance(store, ours) and all(getattr(type(store), n) is getattr(ours, n) for n in names)
        for ours, names in _READS.items()
    )


def read_stores(
    op: str, features: Any, graphs: Any, memo: Memo, gpu: int, custom_cls: Any
) -> Source:
    entries = graphs.latest() if lends_tables(graphs) else _entries(op, graphs, memo)
    for entry in entries.values():
        if entry.graph.core.placement.gpu >= 0:
            gpu = _gpu.torch_gpu(op, entry.graph.device)
    listed = _features(op, features, gpu)
    if not entries and all(feature.group is None for feature in listed):
        raise ValueError(f"[{op}] Expected a graph store with edges, got an empty one.")
    for feature in listed:
        _check_group(op, feature, is_typed=None not in entries)

    counts = _node_counts(entries, listed)
    source = Source({key: Nodes(count) for key, count in counts.items()}, {}, Data(), gpu)
    source.fetch = features.multi_get_tensor
    for key, entry in entries.items():
        graph, size = entry.graph, tuple(counts[end] for end in ends_of(key))
        if size != entry.size:
            grow = functools.partial(enlarged, graph, *size)
            graph = memo.get(("enlarged", key), [graph], size, grow)
        source.edges[key] = Edges(graph, entry.dtype if max(size) <= 1 << 31 else torch.long)
    for feature in listed:
        _add(op, source, feature)
    if isinstance(graphs, GraphStore):
        graphs.adapt(source)
    source.template = (custom_cls or (HeteroData if source.is_typed else Data))()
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
    ends, fixed = layouts.edge_list(op, value, attr)
    name = f"({named('edge_index', attr.edge_type)})"
    graph = graph_of(op, name, ends, layouts.node_counts(ends, fixed), "cpu")
    return Entry(graph, layouts.index_dtype(ends), attr.is_sorted, layouts.stated_size(op, attr))


def _features(op: str, store: Any, gpu: int) -> list[_Feature]:
    features, lends = [], lends_tables(store)
    for attr in map(copy.copy, store.get_all_tensor_attrs()):
        if attr.group_name is UNSET:  # As a Data lists its own.
            attr.group_name = None
        group, key = attr.group_name, attr.attr_name
        if not isinstance(key, str):
            raise TypeError(f"[{op}] Expected the names of features to be strings, got {key!r}.")
        if key in _REPLACED or (group, key) == (None, "batch"):
            continue
        if lends:
            table = store.table(group, key)
            features.append(
                _Feature(attr, group, key, len(table), Attribute(key, table, gpu), table)
            )
        else:
            stored = StoredAttribute(attr)
            size = store.get_tensor_size(stored.at(None))
            features.append(_Feature(attr, group, key, size[0] if size else None, stored, stored))
    return features


def _check_group(op: str, feature: _Feature, *, is_typed: bool) -> None:
    group = feature.group
    names_type = isinstance(group, str) or (isinstance(group, tuple) and len(group) == 3)
    if not (names_type if is_typed else group is None):
        kind = "a node type or an edge type" if is_typed else "None, as the edges have no type"
        raise ValueError(
            f"[{op}] Expected the group of {feature.key!r} to be {kind}, got {group!r}."
        )


def _node_counts(entries: Mapping[EdgeKey, Entry], listed: list[_Feature]) -> dict[NodeKey, int]:
    """Where no `size` states a count, features tell of the nodes that no edge names."""
    counts = {f.group: 0 for f in listed if isinstance(f.group, str)} | node_counts(entries)
    stated = {
        end
        for key, entry in entries.items()
        for end, count in zip(ends_of(key), entry.stated, strict=True)
        if count is not None
    }
    if None in entries:
        num_edges = entries[None].graph.num_edges
        telling = [f for f in listed if f.key == "x"] or [
            f for f in listed if f.rows != num_edges and "edge" not in f.key
        ]
    else:
        telling = [f for f in listed if isinstance(f.group, str)]
    for feature in telling:
        if feature.group not in stated:
            counts[feature.group] = max(counts[feature.group], feature.rows or 0)
    return counts


def _owner(source: Source, feature: _Feature) -> Nodes | Edges | None:
    """Return the nodes or edges that a feature is of, or None if the graph has no such type."""
    if feature.group is not None:
        return source.nodes.get(feature.group) or source.edges.get(feature.group)
    nodes, edges = source.nodes[None], source.edges[None]
    sizes = nodes.count, edges.graph.num_edges
    if feature.rows is None or feature.rows not in sizes:
        return edges if "edge" in feature.key else nodes
    return edges if feature.key != "x" and is_of_edges(feature.key, feature.rows, *sizes) else nodes


def _add(op: str, source: Source, feature: _Feature) -> None:
    owner = _owner(source, feature)
    if owner is None:
        return
    item, count = (
        ("node", owner.count) if isinstance(owner, Nodes) else ("edge", owner.graph.num_edges)
    )
    rows = count if feature.rows is None else feature.rows
    # Spare rows do no harm to a node type. Elsewhere they show that the rows are of something else.
    if rows < count or (rows > count and not isinstance(feature.group, str)):
        raise ValueError(
            f"[{op}] Expected {named(repr(feature.key), feature.group)} to have one row per {item} "
            f"({count}), got {rows}."
        )
    attribute = feature.attribute
    if rows > count:  # The core reads ahead only from tables that fit.
        attribute = StoredAttribute(feature.attr)
        if isinstance(feature.value, Table) and feature.value.spans_hosts:
            # Asking the store would make each batch collective.
            attribute = Attribute(feature.key, feature.value.view(slice(count)), source.gpu)
    owner.attributes.append(attribute)
    owner.values = {**owner.values, feature.key: feature.value}
