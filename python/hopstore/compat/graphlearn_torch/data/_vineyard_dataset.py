"""Fills a `Dataset` from a vineyard fragment."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch._arguments import checked_direction
from hopstore.compat.graphlearn_torch._errors import expect
from hopstore.compat.graphlearn_torch.data._topology import Topology
from hopstore.compat.graphlearn_torch.data._vineyard_fragment import Fragment, Kind, open_fragment
from hopstore.compat.graphlearn_torch.data.graph import Graph
from hopstore.compat.graphlearn_torch.data.vineyard_utils import VineyardGid2Lid, _column_names
from hopstore.compat.graphlearn_torch.typing import EdgeType

if TYPE_CHECKING:
    from hopstore.compat.graphlearn_torch.data.dataset import Dataset

_OP = "Dataset.load_vineyard"


def load_into(
    dataset: Dataset,
    vineyard_id: Any,
    vineyard_socket: Any,
    edges: Any,
    edge_weights: Any,
    node_features: Any,
    edge_features: Any,
    node_labels: Any,
) -> None:
    """A lone fragment's node ids are its offsets. One of several keeps upstream's global ids."""
    edge_dir = checked_direction(_OP, dataset.edge_dir)
    is_listed = isinstance(edges, list | tuple) and edges
    expect(_OP, is_listed, "edges to be a list of edge types", f"{edges!r:.80}")
    edge_types = list(dict.fromkeys(map(_edge_type, edges)))
    node_types = list(dict.fromkeys(end for etype in edge_types for end in etype[::2]))
    if isinstance(edge_features, tuple) and len(edge_features) == 1:
        edge_features = edge_features[0]
    is_typed = len(edge_types) > 1 or len(node_types) > 1
    # A typed dataset may have data for a type that none of its edges touch.
    own_edges, own_nodes = (None, None) if is_typed else (edge_types, node_types)
    weight_names = _columns("edge_weights", edge_weights, edge_types)
    x_names = _columns("node_features", node_features, own_nodes)
    y_names = _columns("node_labels", node_labels, own_nodes)
    edge_names = _columns("edge_features", edge_features, own_edges)

    with open_fragment(_OP, vineyard_socket, vineyard_id) as fragment:
        graph = {
            etype: Graph(_topology(fragment, etype, edge_dir, weight_names.get(etype)), "CPU")
            for etype in edge_types
        }
        x = {key: _read(fragment, "vertex", key, names) for key, names in x_names.items()}
        y = {key: _column(fragment, "vertex", key, names) for key, names in y_names.items()}
        edge_attr = {
            key: _read(fragment, "edge", _edge_type(key)[1], names)
            for key, names in edge_names.items()
        }
        rows_of = {
            key: VineyardGid2Lid.__new__(VineyardGid2Lid)._read(fragment, key)
            for key in {*x, *y}
            if fragment.count > 1
        }

    def shaped(by_type: dict[Any, Any]) -> Any:
        return (by_type or None) if is_typed else next(iter(by_type.values()), None)

    for each in graph.values():
        each.lazy_init()
    dataset.graph, dataset._directed = shaped(graph), fragment.is_directed
    dataset.init_node_features(shaped(x), shaped(rows_of), with_gpu=False)
    dataset.init_edge_features(shaped(edge_attr), with_gpu=False)
    dataset.init_node_labels(shaped(y), shaped(rows_of))


def _edge_type(value: Any) -> EdgeType:
    is_triple = isinstance(value, tuple | list) and [type(each) for each in value] == [str] * 3
    expect(_OP, is_triple, "edge types to be (source, relation, destination)", f"{value!r:.80}")
    return value[0], value[1], value[2]


def _columns(name: str, by_type: Any, known: list[Any] | None) -> dict[Any, list[str]]:
    if by_type is None:
        return {}
    expect(_OP, isinstance(by_type, Mapping), f"{name} to be a dict by type", f"{by_type!r:.80}")
    for key in by_type:
        expect(_OP, known is None or key in known, f"{name} for the types {known}", repr(key))
    return {key: _column_names(_OP, name, value) for key, value in by_type.items()}


def _read(fragment: Fragment, kind: Kind, label: str, names: list[str]) -> torch.Tensor:
    return torch.from_numpy(fragment.table(kind, fragment.label(kind, label)).read(names))


def _column(fragment: Fragment, kind: Kind, label: str, names: list[str]) -> torch.Tensor:
    """Labels and weights are 1-D, unless they have several columns."""
    return _read(fragment, kind, label, names).squeeze(1)


def _topology(
    fragment: Fragment, etype: EdgeType, edge_dir: str, weight_names: list[str] | None
) -> Topology:
    source, destination = (fragment.label("vertex", name) for name in etype[::2])
    edge = fragment.label("edge", etype[1])
    fragment.require_relation(source, edge, destination)
    own, other = (source, destination) if edge_dir == "out" else (destination, source)
    indptr, neighbours, edge_ids = fragment.adjacency(own, edge, edge_dir)
    # One label of edges may join several pairs of vertex labels.
    if not (kept := fragment.labels_of(neighbours) == other.number).all():
        indptr = np.concatenate([[0], np.cumsum(kept)])[indptr]
        neighbours, edge_ids = neighbours[kept], edge_ids[kept]

    ids, weights = torch.from_numpy(edge_ids), None
    if weight_names is not None:
        weights = _column(fragment, "edge", edge.name, weight_names)
        expect(_OP, weights.dim() == 1, "one column of weights", weight_names)
        weights = weights.float()[ids]
    layout, pointer = "CSR" if edge_dir == "out" else "CSC", torch.from_numpy(indptr)
    if fragment.count > 1:
        indices = torch.from_numpy(fragment.global_ids(neighbours))
        return Topology._of_foreign_ids(pointer, indices, ids, weights, layout)
    indices = torch.from_numpy(fragment.offsets_of(neighbours))
    sides = (pointer, indices) if edge_dir == "out" else (indices, pointer)
    return Topology(sides, ids, weights, layout, layout)
