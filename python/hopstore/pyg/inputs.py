"""Checks a loader's seeds, and what comes with them."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from torch_geometric.data import TensorAttr
from torch_geometric.sampler import EdgeSamplerInput, NodeSamplerInput

from hopstore import _arrays
from hopstore._dealing import Positions
from hopstore.pyg.edge_types import canonical
from hopstore.pyg.edge_values import checked_times
from hopstore.pyg.source import EdgeKey, NodeKey, Source, ends_of, named
from hopstore.pyg.topology import as_array

_INDICES = {"edge_index", "edge_label_index"}
_ROWS = (list, tuple, range)


def checked_ids(op: str, name: str, values: Any, limit: int) -> torch.Tensor:
    """Return `values` as an int64 tensor of its own, if each is in [0, limit)."""
    ids: torch.Tensor = _arrays.to_torch(_arrays.checked_ids(op, name, values, limit))
    return ids


def at(seeds: Any, positions: Positions) -> Any:
    """Return some of a loader's seeds, with their positions as `input_id` unless they have one."""
    part, index = copy.copy(seeds), torch.from_numpy(positions.copy())
    for name, value in vars(seeds).items():
        if isinstance(value, torch.Tensor):
            # torch would wake its thread pool for it.
            dtype = _arrays.dtype_name(value.dtype)
            is_plain = ("int" in dtype or dtype == "float32") and not value.requires_grad
            setattr(
                part, name, torch.from_numpy(value.numpy()[positions]) if is_plain else value[index]
            )
    if part.input_id is None:
        part.input_id = index
    return part


def node_type_of(op: str, source: Source, given: Any) -> NodeKey:
    if isinstance(given, str | None) and given in source.nodes:
        return given
    if not source.is_typed:
        raise ValueError(
            f"[{op}] Expected input_nodes to be ids or a mask, as the graph has one node type, got "
            f"{given!r}."
        )
    shown = "no type. Pass a type, or (type, ids)" if given is None else repr(given)
    raise ValueError(
        f"[{op}] Expected input_nodes to name one of the node types {list(source.nodes)}, got "
        f"{shown}."
    )


def edge_type_of(op: str, source: Source, given: Any, *, has_pairs: bool) -> EdgeKey:
    if not source.is_typed:
        if given is not None:
            raise ValueError(
                f"[{op}] Expected edge_label_index to be [2, links], as the graph has one edge "
                f"type, got {given!r}."
            )
        return None
    if given is None:
        raise ValueError(
            f"[{op}] Expected edge_label_index to be an edge type or (edge type, pairs), as the "
            f"graph has the types {list(source.edges)}, got no type."
        )
    # A graph without any edges cannot tell a new relation from a misspelt one.
    if has_pairs and not source.edges and isinstance(given, tuple | list) and len(given) in (2, 3):
        src, relation, dst = given if len(given) == 3 else (given[0], "to", given[1])
        if src in source.nodes and dst in source.nodes:
            return src, relation, dst
    return canonical(op, "edge_label_index", given, source.edges)


def node_input(
    op: str, source: Source, given: Any, input_time: Any, input_id: Any
) -> NodeSamplerInput:
    """Return a node loader's seeds. Their `input_id` is None if their positions stand for them."""
    if isinstance(given, TensorAttr):
        given = given.group_name, given.index if given.is_set("index") else None
    is_pair = (
        isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], str | None)
    )
    key, chosen = given if is_pair else (given, None) if isinstance(given, str) else (None, given)
    count = source.nodes[node_type_of(op, source, key)].count
    nodes: Any = range(count) if chosen is None else chosen
    if isinstance(nodes, list | tuple):
        nodes = as_array(op, "input_nodes", nodes)
    is_mask = _arrays.dtype_name(getattr(nodes, "dtype", None)) == "bool"
    if is_mask:
        if tuple(nodes.shape) != (count,):
            raise ValueError(
                f"[{op}] Expected the input_nodes mask to have one entry per node ({count}), "
                f"got shape {list(nodes.shape)}."
            )
        nodes = np.flatnonzero(nodes.cpu().numpy() if isinstance(nodes, torch.Tensor) else nodes)
    seeds = checked_ids(op, "input_nodes", nodes, count)
    labels = _per_item(op, "input_id", "seed", len(seeds), input_id)
    times = _times(op, "input_time", "seed", len(seeds), input_time)
    return NodeSamplerInput(seeds if labels is None and is_mask else labels, seeds, times, key)


def link_input(
    op: str, source: Source, given: Any, label: Any, time: Any, input_id: Any
) -> EdgeSamplerInput:
    """Return a link loader's seeds."""
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    if _is_type(given):
        key, pairs = given, None
    else:
        key, pairs = given if is_pair and _is_type(given[0]) else (None, given)
    edge_type = edge_type_of(op, source, key, has_pairs=pairs is not None)
    if pairs is None:
        pairs = _all_edges(op, source, edge_type)
    _require_two_rows(op, pairs)
    row, col = (
        checked_ids(op, f"edge_label_index[{i}]", pairs[i], source.nodes[end].count)
        for i, end in enumerate(ends_of(edge_type))
    )
    links = EdgeSamplerInput(
        _per_item(op, "input_id", "link", len(row), input_id),
        row[:0],
        col[:0],
        _per_item(op, "edge_label", "link", len(row), label, any_width=True),
        _times(op, "edge_label_time", "link", len(row), time),
        edge_type,
    )
    links.row, links.col = row, col  # The constructor would copy them again.
    return links


def _is_type(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return len(value) > 0 and all(isinstance(part, str) for part in value)
    return isinstance(value, str | None)


def _all_edges(op: str, source: Source, edge_type: EdgeKey) -> Any:
    edges = source.edges[edge_type]
    if edges.graph.num_edges == 0 and edges.values.keys() & _INDICES == {"edge_label_index"}:
        raise ValueError(
            f"[{op}] Expected the links in edge_label_index, got none, and there is no "
            f"{named('edge_index', edge_type)} to take them from. Pass the data's edge_label_index."
        )
    return edges.graph.to_edges()


def _require_two_rows(op: str, pairs: Any) -> None:
    shown: Any = type(pairs).__name__
    if hasattr(pairs, "shape"):
        shown = list(pairs.shape)
        if len(shown) == 2 and shown[0] == 2:
            return
    elif isinstance(pairs, tuple | list):
        shown = f"a {shown} of {len(pairs)}"
        if len(pairs) == 2:
            src, dst = (
                [len(r)] if isinstance(r, _ROWS) else getattr(r, "shape", ()) for r in pairs
            )
            if len(src) == 1 and list(src) == list(dst):
                return
            shown = f"rows of the shapes {list(src)} and {list(dst)}"
    raise ValueError(f"[{op}] Expected edge_label_index of shape [2, links], got {shown}.")


def _per_item(
    op: str, name: str, item: str, count: int, values: Any, any_width: bool = False
) -> torch.Tensor | None:
    if values is None:
        return None
    tensor = as_array(op, name, values)
    if getattr(values, "requires_grad", False):
        tensor = values
    elif isinstance(values, list | tuple) and tensor.is_floating_point():
        tensor = tensor.to(torch.get_default_dtype())
    if (tensor.shape[:1] if any_width else tensor.shape) != (count,):
        raise ValueError(
            f"[{op}] Expected one {name} per {item} ({count}), got shape {list(tensor.shape)}."
        )
    return tensor.cpu()


def _times(op: str, name: str, item: str, count: int, times: Any) -> torch.Tensor | None:
    if times is None:
        return None
    checked: torch.Tensor = _arrays.to_torch(checked_times(op, name, item, count, times))
    return checked
