"""Operations on a sampled subgraph. Never collective."""

from __future__ import annotations

from typing import Any

from hopstore import _arrays, _core, _gpu
from hopstore.compat._torch import torch
from hopstore.compat.pylibwholegraph._errors import expect, raises_out_of_range
from hopstore.compat.pylibwholegraph.torch import _arguments


@_gpu.retry_when_full
def append_unique(
    target_node_tensor: Any, neighbor_node_tensor: Any, need_neighbor_raw_to_unique: bool = False
) -> Any:
    """Return the targets and then the other neighbours as they first appear.

    With `need_neighbor_raw_to_unique`, return also each neighbour's position among those.
    """
    op = "append_unique"
    (targets, neighbors), stream = _arguments.to_core(
        op,
        targets=_arguments.vector(op, "the targets", target_node_tensor),
        neighbors=_arguments.vector(op, "the neighbours", neighbor_node_tensor),
    )
    found = _core.wholegraph_append_unique(op, targets, neighbors, stream)
    unique, mapping = map(_arrays.to_torch, found)
    return (unique, mapping) if need_neighbor_raw_to_unique else unique


@raises_out_of_range
def add_csr_self_loop(
    csr_row_ptr_tensor: Any, csr_col_ptr_tensor: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a graph whose row `i` starts with the column `i`, also if it had that already."""
    op = "add_csr_self_loop"
    row_ptr = _arguments.vector(op, "the row pointer", csr_row_ptr_tensor)
    columns = _arguments.vector(op, "the columns", csr_col_ptr_tensor)
    expect(op, len(row_ptr) > 0, "a row pointer of at least one item", "an empty one")
    out_row_ptr = row_ptr.new_empty(len(row_ptr))
    out_columns = columns.new_empty(len(columns) + len(row_ptr) - 1)
    arrays, stream = _arguments.to_core(
        op, row_ptr=row_ptr, columns=columns, out_row_ptr=out_row_ptr, out_columns=out_columns
    )
    _core.wholegraph_add_self_loops(op, arrays[0], arrays[1], arrays[2], arrays[3], stream)
    return out_row_ptr, out_columns
