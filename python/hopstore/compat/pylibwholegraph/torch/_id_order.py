"""An embedding's tables in the order of its ids, which round robin does not store them in.

Where the orders differ, the rows pass through a sharded copy in host memory. All that takes a
tensor is collective, and for use inside `together`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from hopstore import _arrays
from hopstore.compat._torch import torch
from hopstore.compat.pylibwholegraph.binding._embedding import PyWholeMemoryEmbedding
from hopstore.compat.pylibwholegraph.torch import _arguments
from hopstore.compat.pylibwholegraph.torch.tensor import (
    WholeMemoryTensor,
    create_wholememory_tensor,
    destroy_wholememory_tensor,
)

_STAGE_VALUES = 1 << 22


def is_dealt(embedding: PyWholeMemoryEmbedding) -> bool:
    """Return whether an id may be another number than its row."""
    return embedding.plan.round_robin > 0 and len(embedding.weights.table.partition) > 1


def rows_of(op: str, embedding: PyWholeMemoryEmbedding, ids: torch.Tensor) -> torch.Tensor:
    """Check `ids`, and return their rows on the CPU."""
    [checked], stream = _arguments.to_core(op, indices=ids)
    rows: torch.Tensor = _arrays.to_torch(embedding.plan.rows_of(op, checked, stream))
    return rows


@contextmanager
def reading(
    op: str, embedding: PyWholeMemoryEmbedding, stored: WholeMemoryTensor
) -> Iterator[WholeMemoryTensor]:
    """Yield a tensor whose row `i` is that of the id `i` in `stored`."""
    if not is_dealt(embedding):
        yield stored
        return
    with _scratch(embedding, stored, stored.dtype) as ordered:
        for rows, values in _stages(op, embedding, ordered):
            values.copy_(stored.gather(rows))
        yield ordered


@contextmanager
def writing(
    op: str,
    embedding: PyWholeMemoryEmbedding,
    stored: WholeMemoryTensor,
    dtype: torch.dtype | None = None,
) -> Iterator[WholeMemoryTensor]:
    """Yield a tensor of `dtype` to fill, whose row `i` becomes that of the id `i` in `stored`."""
    if not is_dealt(embedding) and dtype in (None, stored.dtype):
        yield stored
        return
    with _scratch(embedding, stored, dtype or stored.dtype) as ordered:
        yield ordered
        for rows, values in _stages(op, embedding, ordered):
            stored.scatter(values, rows)


@contextmanager
def _scratch(
    embedding: PyWholeMemoryEmbedding, stored: WholeMemoryTensor, dtype: torch.dtype
) -> Iterator[WholeMemoryTensor]:
    comm, sizes = stored.get_comm(), (embedding.plan.shape[0], stored.shape[1])
    comm.barrier()
    ordered = create_wholememory_tensor(comm, "distributed", "cpu", sizes, dtype)
    try:
        yield ordered
        comm.barrier()
    finally:
        destroy_wholememory_tensor(ordered)


def _stages(
    op: str, embedding: PyWholeMemoryEmbedding, ordered: WholeMemoryTensor
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yield parts of this rank's share, as many on each rank: where they are stored, and a view."""
    own, first = ordered.get_local_tensor(host_view=True)
    step = max(_STAGE_VALUES // ordered.shape[1], 1)
    for start in range(0, max(ordered.table.partition), step):
        values = own[start : start + step]
        yield (
            rows_of(op, embedding, torch.arange(len(values), device="cpu") + first + start),
            values,
        )
