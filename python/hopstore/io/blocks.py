"""Writes any array that a user has, dense or sparse, a block of rows at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore import _arrays, _core, _gpu
from hopstore.io import npy
from hopstore.io.draft import Draft
from hopstore.io.manifest import Entry
from hopstore.table import Table

_OP = "write"
_BLOCK_BYTES = 8 << 20
_ID_BYTES = 32  # At least what a row costs to gather or convert, however narrow it is.


@dataclass(frozen=True)
class Blocks:
    """`read(start, end)` returns rows, bfloat16 as its bits. Errors call the array `name`."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    read: Callable[[int, int], NDArray[Any]]


def is_scipy_sparse(value: Any) -> bool:
    return hasattr(value, "tocoo") and hasattr(value, "nnz")


def is_pandas_frame(value: Any) -> bool:
    return hasattr(value, "iloc") and value.ndim == 2


def blocks_of(name: str, value: Any) -> Blocks:
    if hasattr(value, "to_torch_sparse_coo_tensor"):
        value = value.to_torch_sparse_coo_tensor()
    if is_scipy_sparse(value):
        entries = value.tocoo(copy=True)
        entries.sum_duplicates()  # It also sorts them by row.
        ends = (entries.row, entries.col)[2 - value.ndim :]
        return _sparse(name, value.shape, ends, entries.data)
    if _arrays.is_tensor(value) and str(value.layout) != "torch.strided":
        entries = value.detach().cpu().to_sparse_coo().coalesce()
        return _sparse(name, tuple(value.shape), entries.indices().numpy(), entries.values())
    if isinstance(value, Table) and value.cache_stats is not None:
        return _on_disk(name, value)
    dtype, rows = on_host(name, _joined(name, value) if is_pandas_frame(value) else value)
    return Blocks(name, dtype, rows.shape, lambda start, end: rows[start:end])


def on_host(name: str, value: Any) -> tuple[str, NDArray[Any]]:
    """Return the dtype of a dense array, and its values without a copy if they are on the host."""
    if isinstance(value, Table):
        _arrays.require_all_rows(_OP, name, value)
        array = (value if value.core.placement.gpu < 0 else value.to("cpu")).core.whole()
    else:
        array = _arrays.to_core(_OP, name, value)
        if array.gpu >= 0:
            return on_host(name, Table.from_array(value, device="cpu"))
    return array.dtype, np.asarray(array)


def write_blocks(
    draft: Draft, owner: str, role: str, blocks: Blocks, dtype: str | None = None
) -> Entry:
    """Write the rows, converted to a float `dtype` if one is given."""
    count, row_shape = blocks.shape[0], blocks.shape[1:]
    writer = draft.array(owner, role, dtype or blocks.dtype, row_shape)
    writer.require_room(count)
    row_bytes = math.prod(row_shape) * npy.item_size(blocks.dtype)
    step = max(1, _BLOCK_BYTES // max(_ID_BYTES, row_bytes))
    for start in range(0, count, step):
        rows = blocks.read(start, min(start + step, count))
        is_kept = dtype is None or dtype == blocks.dtype
        writer.append(rows if is_kept else converted(blocks, rows, start, writer.dtype))
    return writer.finish()


def _joined(name: str, frame: Any) -> Any:
    """pandas itself makes objects of bools beside numbers, and of columns that may have gaps."""
    dtypes = []
    for key, values in frame.items():
        dtype = getattr(values.dtype, "numpy_dtype", getattr(values.dtype, "subtype", values.dtype))
        if dtype.kind not in "biuf":
            raise TypeError(
                f"[{_OP}] Expected {name} to hold numbers, got {values.dtype} in column {key!r}."
            )
        dtypes.append(np.dtype("float64") if dtype.kind != "f" and values.hasnans else dtype)
    common = np.result_type(np.bool_, *set(dtypes))
    if common.kind == "f" and not all(isinstance(each, np.dtype) for each in frame.dtypes):
        return frame.to_numpy(common, na_value=np.nan)
    return frame.to_numpy(common)


def _on_disk(name: str, table: Table) -> Blocks:
    """Gathers, since the mapping is outside the budget and a read that fails there is fatal."""

    def read(start: int, end: int) -> NDArray[Any]:
        ids = _arrays.to_core(_OP, "rows", np.arange(start, end))
        return np.asarray(table.core.gather(ids, table.dtype, _gpu.DEFAULT_STREAM))

    return Blocks(name, table.dtype, tuple(table.shape), read)


def _sparse(name: str, shape: tuple[int, ...], places: Any, given: Any) -> Blocks:
    """`places` has an array for each sparse axis, and is sorted by the first."""
    dtype, values = on_host(name, given)

    def read(start: int, end: int) -> NDArray[Any]:
        # Bounds of another dtype would have all entries converted, for each block.
        own = slice(*np.searchsorted(places[0], np.array([start, end], places[0].dtype)))
        rows = np.zeros((end - start, *shape[1:]), values.dtype)
        rows[(places[0][own] - start, *(axis[own] for axis in places[1:]))] = values[own]
        return rows

    return Blocks(name, dtype, shape, read)


def converted(blocks: Blocks, rows: NDArray[Any], start: int, dtype: str) -> NDArray[Any]:
    """Round to nearest. Infinities and NaN stay, and a finite value must not become one."""
    from hopstore.io.importing.numbers import is_finite

    array = _core.Array.from_buffer(_OP, np.ascontiguousarray(rows), blocks.dtype)
    table = _core.Table.borrow(array, writable=False, pinned=False)
    ids = _arrays.to_core(_OP, "rows", np.arange(len(rows)))
    stored = np.asarray(table.gather(ids, dtype, _gpu.DEFAULT_STREAM))
    if not (sound := is_finite(stored, dtype)).all():
        exact = np.asarray(table.gather(ids, "float64", _gpu.DEFAULT_STREAM))
        if (lost := np.isfinite(exact) & ~sound).any():
            at = np.unravel_index(lost.argmax(), lost.shape)
            raise ValueError(
                f"[{_OP}] Expected {blocks.name} to hold numbers that {dtype} can hold, got "
                f"{exact[at]:g} in row {start + at[0]}. Scale it, or choose a wider dtype."
            )
    return stored
