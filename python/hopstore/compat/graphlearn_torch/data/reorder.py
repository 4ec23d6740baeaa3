"""Orders feature rows so that those which are sampled most come first."""

from __future__ import annotations

import numbers
from typing import Any

from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch import _tensors
from hopstore.compat.graphlearn_torch._errors import expect
from hopstore.compat.graphlearn_torch.data._topology import Stored

__all__ = ["sort_by_in_degree"]


def sort_by_in_degree(
    cpu_tensor: Any,
    shuffle_ratio: Any = 0.0,
    csr_topo: Stored | None = None,
    *,
    topo: Stored | None = None,
) -> tuple[Any, torch.Tensor | None]:
    """Return the rows by the topology's `degrees`, largest first, and where each has gone.

    The first `shuffle_ratio` of the topology's nodes are then shuffled. The topology may also come
    second, for a ratio of 0.
    """
    op = "sort_by_in_degree"
    if isinstance(shuffle_ratio, Stored):
        shuffle_ratio, csr_topo = 0.0, shuffle_ratio
    expect(op, csr_topo is None or topo is None, "csr_topo or topo", "both")
    if (topo := topo if csr_topo is None else csr_topo) is None:
        return cpu_tensor, None
    expect(op, isinstance(topo, Stored), "a CSRTopo or a Topology", type(topo).__name__)
    is_share = isinstance(shuffle_ratio, numbers.Real) and 0 <= float(shuffle_ratio) <= 1
    expect(op, is_share, "shuffle_ratio in [0, 1]", repr(shuffle_ratio))
    rows, nodes = _tensors.as_tensor(op, "cpu_tensor", cpu_tensor), topo.row_count
    fits = rows.dim() > 0 and len(rows) >= nodes
    expect(
        op, fits, f"a row for each of the topology's {nodes} nodes", f"shape {tuple(rows.shape)}"
    )

    order = torch.arange(len(rows))
    order[:nodes] = torch.argsort(-topo.degrees, stable=True)
    if hot := int(nodes * shuffle_ratio):
        order[:hot] = order[torch.randperm(hot)]
    old2new = torch.empty_like(order)
    old2new[order] = torch.arange(len(rows))
    return _tensors.take(op, rows, order), old2new
