"""A NumPy array as a sheet, whose columns are the values of a row or the fields of a record."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hopstore.io.sheets.npy_array import BFLOAT16, NpyArray, require_rows
from hopstore.io.sheets.rows import Columns, Rows, input_error
from hopstore.io.sheets.sheet import ReadOptions, Wanted
from hopstore.io.sheets.typed import PEEK_ROWS, TypedSheet, batch_rows, column_of, no_rows


class ArraySheet(TypedSheet):
    """`release` closes what the array is read from."""

    def __init__(
        self, array: NpyArray, options: ReadOptions, release: Callable[[], None], note: str = ""
    ) -> None:
        self._dtype = dtype = array.header.dtype
        name = "records" if dtype.names else "bfloat16" if dtype == BFLOAT16 else dtype.name
        name = "strings" if dtype.kind in "US" else name
        description = f"NumPy {list(array.shape)} of {name}{note}"
        if options.role == "edges" and not dtype.names and _has_an_edge_a_column(array, options):
            array, description = array.transposed(), f"{description}, an edge a column"
        require_rows(array)
        if array.shape[0] == 0:
            raise no_rows(array.path)
        if dtype.names and math.prod(array.shape[1:]) > 1:
            problem = f"Expected records along one axis, got the shape {list(array.shape)}."
            raise input_error(array.path, problem)
        self._array = array
        self._release = release
        self._head: Rows | None = None
        self.row_shape = None if dtype.names else array.shape[1:]
        width = len(dtype.names) if dtype.names else math.prod(array.shape[1:])
        columns = Columns(array.path, width, dtype.names, "row")
        super().__init__(columns, description, array.shape[0])

    def peek(self) -> Rows:
        if self._head is None:
            count = min(PEEK_ROWS, batch_rows(self._array.row_bytes))
            block = self._native(next(self._array.blocks(count)))
            values = _OnDemand(partial(self._column, block), self.columns.width)
            self._head = Rows(self.columns, values, range(len(block)))
        return self._head

    def warnings(self) -> list[str]:
        guess = f"{self.columns.path}: its values of 2 opaque bytes are taken as bfloat16."
        return [guess] * (self._dtype == BFLOAT16)

    def close(self) -> None:
        self._release()

    def _read(self, wanted: Wanted) -> Iterator[Rows]:
        array, chosen = self._array, np.asarray(wanted.block, np.int64)
        has_block = len(chosen) > 0 and (self._dtype.kind in "biuf" or self._dtype == BFLOAT16)
        single = {*wanted.exact, *wanted.numbers} if has_block else wanted.positions()
        is_run = has_block and bool((np.diff(chosen) == 1).all())
        picked = slice(chosen[0], chosen[-1] + 1) if is_run else chosen
        calls = self.columns.width if array.header.is_fortran else len(single)
        start = 0
        for block in map(self._native, array.blocks(batch_rows(array.row_bytes, calls))):
            values = {position: self._column(block, position) for position in single}
            lines = range(start, start := start + len(block))
            yield Rows(self.columns, values, lines, block[:, picked] if has_block else None)

    def _native(self, block: NDArray[Any]) -> NDArray[Any]:
        if self._dtype == BFLOAT16:
            return (block.view("<u2").astype(np.uint32) << 16).view(np.float32)
        return block.astype(block.dtype.newbyteorder("="), copy=False)

    def _column(self, block: NDArray[Any], position: int) -> pa.Array:
        names = self._dtype.names
        try:
            return column_of(block[names[position]][:, 0] if names else block[:, position])
        except (ValueError, SystemError, pa.ArrowException) as error:
            place = self.columns.label(position)
            problem = f"Expected sound values, got damaged ones ({error})."
            raise input_error(self.columns.path, problem, column=place) from None


class _OnDemand(Mapping[int, pa.Array]):
    """The columns of the first rows, which may be millions, made as they are asked for."""

    def __init__(self, make: Callable[[int], pa.Array], width: int) -> None:
        self._make = make
        self._width = width

    def __getitem__(self, position: int) -> pa.Array:
        if not 0 <= position < self._width:
            raise KeyError(position)
        return self._make(position)

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._width))

    def __len__(self) -> int:
        return self._width


def _has_an_edge_a_column(array: NpyArray, options: ReadOptions) -> bool:
    shape = array.shape
    if shape == (0,):  # np.array([])
        return False
    if len(shape) != 2:
        problem = f"Expected edges of the shape [2, E] or [E, 2 or more], got {list(shape)}."
        raise input_error(array.path, problem)
    if options.transposed is not None:
        return options.transposed
    height, width = shape
    # [2, 3] may also be two weighted edges, and [3, E] may have a row of weights.
    is_weighted_pair = width == 3 and array.header.dtype.kind == "f"
    if shape == (2, 2) or (height == 2 and is_weighted_pair) or 2 < height <= width:
        advice = " If it is a dense adjacency matrix, save its nonzero()." * (2 < height == width)
        raise input_error(
            array.path,
            f"Expected edges of the shape [2, E] or [E, k], got {list(shape)}, which may be "
            "either. Pass --transposed if each column is an edge, or --no-transposed if each row "
            f"is.{advice}",
        )
    return height == 2
