"""Checks a user's edges, and brings them from one layout to another."""

from __future__ import annotations

from typing import Any, NamedTuple

from hopstore import _arrays, _core
from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch import _tensors
from hopstore.compat.graphlearn_torch._errors import ArgumentError, expect
from hopstore.table import Table


class Compressed(NamedTuple):
    """Edges by row, or by column."""

    indptr: torch.Tensor
    indices: torch.Tensor
    edge_ids: torch.Tensor
    edge_weights: torch.Tensor | None


def layout_name(op: str, name: str, value: Any, *known: str) -> str:
    if not isinstance(value, str) or value.upper() not in known:
        choices = " or ".join(map(repr, known))
        raise RuntimeError(f"[{op}] Expected {name} to be {choices}, got {value!r}.")
    return value.upper()


def expanded(indptr: torch.Tensor) -> torch.Tensor:
    """Return the row that each edge is in."""
    return torch.repeat_interleave(indptr.diff())


def compress(
    op: str, edge_index: Any, edge_ids: Any, edge_weights: Any, given: str, wanted: str
) -> Compressed:
    """Return edges of the layout `given` in the layout `wanted`, sorted unless those are one."""
    rows, columns = _sides(op, edge_index)
    if given == "COO":
        ends = {"row": _ends(op, "row", rows), "col": _ends(op, "col", columns)}
        count, others = map(len, ends.values())
        expect(op, count == others, "row and col of one length", f"{count} and {others}")
    else:
        indptr, indices = (rows, columns) if given == "CSR" else (columns, rows)
        indices = _ids(op, "indices", indices)
        indptr, count = _pointer(op, indptr, len(indices)), len(indices)
    ids = None if edge_ids is None else _ids(op, "edge_ids", edge_ids)
    weights = None if edge_weights is None else _weights(op, edge_weights)
    for name, values in ("edge_ids", ids), ("edge_weights", weights):
        if values is not None:
            expect(op, len(values) == count, f"one of {name} for each edge ({count})", len(values))
    if given == wanted:
        return Compressed(indptr, indices, torch.arange(count) if ids is None else ids, weights)
    if given != "COO":
        sides = expanded(indptr), indices
        ends = dict(zip(("row", "col"), sides if given == "CSR" else sides[::-1], strict=True))
    indptr, indices, order = _sorted(
        op, ends, ("row", "col") if wanted == "CSR" else ("col", "row")
    )
    return Compressed(
        indptr,
        indices,
        order if ids is None else _tensors.take(op, ids, order),
        None if weights is None else _tensors.take(op, weights, order),
    )


def _sides(op: str, edge_index: Any) -> tuple[Any, Any]:
    rule = "edge_index to be a pair of arrays or to have the shape [2, edges]"
    if isinstance(edge_index, tuple | list):
        expect(op, len(edge_index) == 2, rule, f"{len(edge_index)} items")
    else:
        edge_index = _tensors.as_tensor(op, "edge_index", edge_index)
        shape = tuple(edge_index.shape)
        expect(op, len(shape) == 2 and shape[0] == 2, rule, f"shape {shape}")
    return edge_index[0], edge_index[1]


def _ends(op: str, name: str, value: Any) -> torch.Tensor:
    """The core checks the values, and reads int32 without a wider copy."""
    tensor = _tensors.as_tensor(op, name, value)
    is_narrow = tensor.dtype == torch.int32 and tensor.dim() == 1
    return (tensor if is_narrow else _tensors.as_ids(op, name, tensor)).cpu()


def _ids(op: str, name: str, value: Any) -> torch.Tensor:
    ids = _tensors.as_ids(op, name, value).cpu()
    if len(ids) and (least := int(ids.min())) < 0:
        expect(op, False, f"{name} of 0 or more", f"{least} at position {int(ids.argmin())}")
    return ids


def _weights(op: str, value: Any) -> torch.Tensor:
    weights = _tensors.as_tensor(op, "edge_weights", value, torch.float32).cpu()
    if weights.dim() == 2 and weights.shape[1] == 1:
        weights = weights[:, 0]
    expect(op, weights.dim() == 1, "edge_weights to be 1-D", f"shape {tuple(weights.shape)}")
    return weights.detach() if weights.requires_grad else weights


def _pointer(op: str, value: Any, count: int) -> torch.Tensor:
    indptr = _tensors.as_ids(op, "indptr", value).cpu()
    expect(op, len(indptr) > 0, "indptr to have one entry more than there are rows", "none")
    first, last = int(indptr[0]), int(indptr[-1])
    rule = f"indptr to run from 0 to the length of indices ({count})"
    expect(op, (first, last) == (0, count), rule, f"{first} to {last}")
    for at in (indptr[1:] < indptr[:-1]).nonzero()[:1, 0].tolist():
        found = f"{int(indptr[at + 1])} after {int(indptr[at])} at position {at + 1}"
        expect(op, False, "indptr never to decrease", found)
    return indptr


def _sorted(op: str, ends: dict[str, torch.Tensor], by: tuple[str, str]) -> list[torch.Tensor]:
    """Return the pointer, the indices, and where each edge was."""
    major, minor = (_arrays.to_core(op, name, ends[name]) for name in by)
    try:
        tables = _core.compress_pairs(op, by[0], major, by[1], minor)
    except IndexError as error:
        raise ArgumentError(*error.args) from None
    assert tables.edge_ids is not None
    return [_tensors.tensor_of(Table(t)) for t in (tables.indptr, tables.indices, tables.edge_ids)]
