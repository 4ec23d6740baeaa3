"""What `fuse="mean"` changes in a batch: `x` loses the last hop's rows, and gains their means."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from hopstore import _arrays, _core
from hopstore.nn.aggregation import aggregate
from hopstore.nn.edges import SortedEdges, offsets_of
from hopstore.pyg.attributes import Attribute
from hopstore.pyg.source import EdgeKey, NodeKey, Source, ends_of, named, store_of
from hopstore.table import Table


def is_wanted(op: str, fuse: Any) -> bool:
    if fuse is not None and (not isinstance(fuse, str) or fuse != "mean"):
        raise ValueError(f"[{op}] Expected fuse to be None or 'mean', got {fuse!r}.")
    return fuse is not None


def fused_attributes(op: str, source: Source) -> dict[NodeKey, Attribute]:
    """Return the `x` of each node type that has one."""
    if any("x_mean" in store for store in source.template.stores):
        raise ValueError(
            f"[{op}] Expected the name x_mean to be free for fuse='mean', got it taken."
        )
    found = {}
    for key, nodes in source.nodes.items():
        for x in (each for each in nodes.attributes if each.key == "x"):
            if not isinstance(x, Attribute) or x.dim != 0 or not _has_rows(x):
                raise ValueError(
                    f"[{op}] Expected {named('x', key)} to be a dense array or a hopstore table "
                    "for fuse='mean', got something else, or one in a store of another library."
                )
            found[key] = x
    if not found:
        raise ValueError(f"[{op}] Expected node features called x for fuse='mean', got none.")
    return found


def _has_rows(x: Attribute) -> bool:
    is_tensor = isinstance(x.value, torch.Tensor) and x.value.layout is torch.strided
    return x.table is not None or isinstance(x.value, Table) or is_tensor


def num_expanded(per_hop: list[int]) -> int:
    return sum(per_hop[:-1])


def add_means(
    batch: Any,
    source: Source,
    fused: Mapping[NodeKey, Attribute],
    nodes: Mapping[NodeKey, torch.Tensor],
    made: Mapping[EdgeKey, _core.Array],
) -> None:
    """Set each edge type's `x_mean`. `nodes` are the sample's, and some means were `made` ahead."""
    for key in source.edges:
        src, dst = ends_of(key)
        if src not in fused:
            continue
        store, x = store_of(batch, key), fused[src]
        if key in made and x.is_current:
            store["x_mean"] = _arrays.to_torch(made[key])
            continue
        index = store["edge_index"].to(nodes[src].device)
        count = num_expanded(store_of(batch, dst)["num_sampled_nodes"])
        store["x_mean"] = _means(x.value, nodes[src][index[0]], index[1], count)


def _means(x: Any, ids: torch.Tensor, targets: torch.Tensor, count: int) -> Any:
    if isinstance(x, torch.Tensor) and x.requires_grad:
        edges = SortedEdges(torch.stack([ids, targets]).to(x.device), count)
        return aggregate(x.to(torch.promote_types(x.dtype, torch.float32)), edges)
    table = x if isinstance(x, Table) else Table.from_array(x, copy=False)
    if table.core.placement.gpu >= 0:
        ids = ids.to(table.device)
    return table.aggregate(ids, offsets_of(targets.contiguous(), count))
