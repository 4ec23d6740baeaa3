"""Describes a loader in short texts, by name. Ranks compare theirs, and so does a saved state."""

from __future__ import annotations

import enum
import zlib
from collections.abc import Mapping
from typing import Any

import torch
from torch_geometric.sampler import NumNeighbors

from hopstore.pyg.source import Source

SAMPLING = (
    "replace",
    "subgraph_type",
    "time_attr",
    "disjoint",
    "temporal_strategy",
    "weight_attr",
)


def shown(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: repr(value) for name, value in values.items()}


def digest(items: str, *tensors: Any) -> str:
    """Return a text that differs if the values do. `items` is what they are called."""
    if tensors[0] is None:
        return "none"
    checksum = 0
    for tensor in map(torch.as_tensor, tensors):
        if tensor.numel() > 0:
            flat = tensor.detach().cpu().flatten()
            flat = (
                flat if flat.stride(0) == 1 else flat.clone(memory_format=torch.contiguous_format)
            )
            checksum = zlib.crc32(flat.view(torch.uint8).numpy().data, checksum)
    return f"{len(tensors[0])} {items} with the checksum {checksum:08x}"


def of_sampler(sampler: Any) -> dict[str, Any]:
    """Return those of PyG's options that a sampler has. A custom one may have none."""
    counts = getattr(sampler, "num_neighbors", None)
    if isinstance(counts, NumNeighbors):
        lists, default = counts.values, counts.default
        if isinstance(lists, dict):
            lists = dict(sorted((str(key), list(own)) for key, own in lists.items()))
        counts = lists if default is None else (lists, default)
    options = {name: _plain(getattr(sampler, name, None)) for name in SAMPLING}
    return {"num_neighbors": _plain(counts), **options}


def of_graph(source: Source) -> dict[str, str]:
    nodes = {key: own.count for key, own in source.nodes.items()}
    edges = {key: own.graph.num_edges for key, own in source.edges.items()}
    return {"graph": f"{nodes.get(None, nodes)} nodes with {edges.get(None, edges)} edges"}


def of_labels(loader: Any) -> dict[str, str]:
    """Return what a link loader has beyond its links."""
    negatives = getattr(loader, "neg_sampling", None)
    return {
        "edge_label": digest("labels", getattr(loader.input_data, "label", None)),
        **{
            name: digest("weights", getattr(negatives, name, None))
            for name in ("src_weight", "dst_weight")
        },
    }


def _plain(value: Any) -> Any:
    """Return None for an object, whose `repr` may hold its address."""
    value = value.value if isinstance(value, enum.Enum) else value
    return value if isinstance(value, int | float | str | list | tuple | dict) else None
