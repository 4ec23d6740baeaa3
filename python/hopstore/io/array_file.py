"""Files that hold one uncompressed array: raw rows, and any .npy of numbers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from hopstore import _arrays, _core, _gpu
from hopstore.io import npy
from hopstore.io.filling import Target, Task, open_regular

NPY_MAGIC = b"\x93NUMPY"

_TILE_BYTES = 2 << 20
_RUN_BYTES = 32 << 10  # Of one column at a time, in Fortran order.
_MAX_HEADER_BYTES = 256 << 10


@dataclass(frozen=True)
class NpyHeader:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_fortran: bool
    offset: int  # Of the data.

    def require_rows(self, op: str, path: str) -> None:
        if not self.shape or not all(0 <= extent < 1 << 62 for extent in self.shape):
            got = list(self.shape)
            raise ValueError(f"[{op}] {path}: Expected the shape [N] or [N, ...], got {got}.")

    def require_size(self, op: str, path: str, size: int) -> None:
        expected = self.offset + math.prod(self.shape) * self.dtype.itemsize
        if size != expected:
            state = "is incomplete" if size < expected else "goes on after its array"
            raise ValueError(f"[{op}] {path} {state}: expected {expected} bytes, got {size}.")


@dataclass(frozen=True)
class ArrayFile:
    path: str
    rows: int
    row_shape: tuple[int, ...]
    dtype: str
    offset: int = 0
    is_swapped: bool = False
    is_fortran: bool = False

    @property
    def dtypes(self) -> Sequence[str]:
        return [self.dtype]

    def plain_offset(self, dtype: str) -> int | None:
        is_plain = dtype == self.dtype and not self.is_swapped and not self.is_fortran
        return self.offset if is_plain else None

    def tasks(self, target: Target) -> Iterator[Task]:
        item, values = npy.item_size(self.dtype), math.prod(self.row_shape)
        if not self.is_fortran:
            for rows in cut(target.rows, _TILE_BYTES // (item * values)):
                yield partial(self._read_rows, target, rows)
            return
        # A tile is some rows, and a band of their longest axis, so that wide files get long reads.
        axis = int(np.argmax(self.row_shape))
        extent = self.row_shape[axis]
        step = _TILE_BYTES // (item * values // extent)
        height = min(step, max(_RUN_BYTES // item, step // extent), len(target.rows))
        columns = np.arange(values).reshape(self.row_shape, order="F")
        for rows in cut(target.rows, height):
            for band in cut(range(extent), step // len(rows)):
                chosen = columns.take(band, axis)
                yield partial(self._read_columns, target, rows, chosen, axis + 1, band.start)

    def _read_rows(self, target: Target, rows: range) -> None:
        whole = _core.RowFile(self.path, self.rows, self.offset)
        block = self._read(target.op, [whole], rows.start, (len(rows), *self.row_shape))
        target.write(rows.start, block, self.dtype)

    def _read_columns(
        self, target: Target, rows: range, columns: NDArray[Any], axis: int, start: int
    ) -> None:
        offsets = self.offset + (columns * self.rows + rows.start) * npy.item_size(self.dtype)
        runs = [_core.RowFile(self.path, len(rows), at) for at in offsets.ravel().tolist()]
        values = self._read(target.op, runs, 0, (columns.size * len(rows),))
        block = np.moveaxis(values.reshape(*columns.shape, len(rows)), -1, 0)
        target.write(rows.start, block, self.dtype, axis=axis, start=start)

    def _read(
        self, op: str, files: list[_core.RowFile], first: int, shape: tuple[int, ...]
    ) -> NDArray[Any]:
        block = np.empty(shape, npy.DESCRIPTORS[self.dtype][1:])
        rows = _core.Array.from_buffer(op, block, self.dtype)
        table = _core.Table.borrow(rows, writable=True, pinned=False)
        _core.read_rows(op, files, first, table, _gpu.DEFAULT_STREAM)
        return block.byteswap(inplace=True) if self.is_swapped else block


def describe_raw(op: str, path: str, dtype: str, width: int) -> ArrayFile:
    """A `width` of 0 makes rows of one value and no axis."""
    row_bytes = npy.item_size(dtype) * max(width, 1)
    if row_bytes >= 1 << 63:
        raise ValueError(f"[{op}] Expected rows of under 2^63 bytes, got {width} of {dtype}.")
    rows = _core.raw_file(op, path, row_bytes).rows
    return ArrayFile(path, rows, (width,) if width else (), dtype)


def describe_npy(op: str, path: str, wanted: str | None) -> ArrayFile:
    """`wanted` is the table's dtype, which alone can tell that two bytes are a bfloat16."""
    with open_regular(op, path) as (stream, size):
        header = read_npy_header(op, path, stream, size)
    shape, stored = header.shape, header.dtype
    # NumPy saves ml_dtypes' bfloat16 as opaque bytes, and a stored dataset its bits as uint16.
    is_bits = wanted == "bfloat16" and (stored == np.dtype("V2") or stored.name == "uint16")
    dtype = "bfloat16" if is_bits else stored.name
    if dtype not in _arrays.DTYPES:
        advice = " If these are bfloat16, pass that dtype." if stored == np.dtype("V2") else ""
        raise ValueError(
            f"[{op}] {path}: Expected bools, integers or floats of at most 64 bits, got "
            f"{stored}.{advice}"
        )
    header.require_rows(op, path)
    header.require_size(op, path, size)
    return ArrayFile(
        path, shape[0], shape[1:], dtype, header.offset, not stored.isnative, header.is_fortran
    )


def read_npy_header(op: str, path: str, stream: IO[bytes], size: int) -> NpyHeader:
    head = stream.read(12)
    is_first_version = head[6:7] == b"\x01"
    offset = 10 if is_first_version else 12
    offset += int.from_bytes(head[8:offset], "little")
    if size < offset:
        raise ValueError(f"[{op}] {path} is incomplete: it ends within its .npy header.")
    if head[6] not in (1, 2, 3):
        raise ValueError(f"[{op}] {path}: Expected .npy version 1, 2 or 3, got {head[6]}.")
    if offset > _MAX_HEADER_BYTES:
        expected = f"a .npy header of at most {_MAX_HEADER_BYTES:,} bytes"
        raise ValueError(f"[{op}] {path}: Expected {expected}, got {offset:,}.")
    stream.seek(8)
    formats = np.lib.format
    read = formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
    try:
        shape, is_fortran, dtype = read(stream, max_header_size=_MAX_HEADER_BYTES)
        if head[6] == 3 and dtype.names:  # It differs from version 2 in being UTF-8.
            dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
    except (ValueError, TypeError, LookupError, SyntaxError, TokenError, RecursionError) as error:
        raise ValueError(f"[{op}] {path}: Expected a .npy header, got: {error}") from None
    return NpyHeader(shape, dtype, is_fortran and sum(extent > 1 for extent in shape) > 1, offset)


def cut(whole: range, step: int) -> Iterator[range]:
    step = max(step, 1)
    return (whole[at : at + step] for at in range(0, len(whole), step))
