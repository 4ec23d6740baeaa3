"""Gather and scatter."""

from __future__ import annotations

import contextlib
from typing import Any

from hopstore import _arrays, _core
from hopstore.compat._reading import Reading
from hopstore.compat._torch import torch
from hopstore.compat.pylibwholegraph._errors import raises_out_of_range
from hopstore.compat.pylibwholegraph.binding._tensor import PyWholeMemoryTensor, require_tensor
from hopstore.compat.pylibwholegraph.torch import _arguments, utils


@raises_out_of_range
def wholememory_gather_forward_functor(
    wholememory_tensor: Any,
    indices_tensor: Any,
    requires_grad: bool = False,
    torch_output_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """Return new rows, which are zeros for a negative index. Collective only across hosts."""
    op = "gather"
    table = require_tensor(op, "the table", wholememory_tensor).table
    reading, wanted = Reading(op, table), torch_output_dtype
    with reading.checking():
        dtype = table.dtype if wanted is None else utils.checked_dtype(op, wanted)
        [ids], stream = _arguments.to_core(op, indices=_arguments.indices(op, indices_tensor))
    found = reading.run(lambda: _core.wholegraph_gather(op, table.core, ids, dtype, stream))
    rows: torch.Tensor = _arrays.to_torch(found)
    return rows.requires_grad_() if requires_grad else rows


def scattering(tensor: PyWholeMemoryTensor) -> contextlib.AbstractContextManager[None]:
    """Return the block of a scatter, which is collective for distributed and hierarchy memory."""
    if tensor.handle.memory.scatters_together:
        return tensor.native_comm.together("scatter")
    return contextlib.nullcontext()


def write_rows(tensor: PyWholeMemoryTensor, ids: torch.Tensor, rows: torch.Tensor) -> None:
    """For use inside `scattering`."""
    op = "scatter"
    utils.checked_dtype(op, rows.dtype)
    (positions, values), stream = _arguments.to_core(op, indices=ids, input=rows)
    tensor.handle.memory.scatter(op, tensor.table.core, positions, values, stream)


@raises_out_of_range
def wholememory_scatter_functor(
    input_tensor: Any, indices_tensor: Any, wholememory_tensor: Any
) -> None:
    """Skip negative indices. Of repeated ones the last wins."""
    op = "scatter"
    tensor = require_tensor(op, "the table", wholememory_tensor)
    with scattering(tensor):
        ids = _arguments.indices(op, indices_tensor)
        write_rows(tensor, ids, _arguments.as_tensor(op, "the input", input_tensor))
