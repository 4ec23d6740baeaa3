"""Sparse matrices as sheets of entries, and the one over arrays in memory."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hopstore.io.sheets.rows import Columns, Rows, input_error
from hopstore.io.sheets.sheet import MAX_NODES, Wanted
from hopstore.io.sheets.typed import PEEK_ROWS, TypedSheet, batch_rows, column_of

_NAMES = ("row", "column", "value")


class EntrySheet(TypedSheet):
    """Checks and yields a matrix's entries. `dtypes` and `lengths` are those of its two or three
    arrays: rows, columns and perhaps values."""

    matrix: tuple[int, int]

    def __init__(
        self,
        path: Path,
        shape: Sequence[int],
        dtypes: Sequence[np.dtype[Any]],
        lengths: Sequence[int],
        description: str,
    ) -> None:
        if len(shape) != 2 or not all(0 <= each <= MAX_NODES for each in shape):
            expected = f"a matrix of at most {MAX_NODES:,} rows and as many columns"
            raise input_error(path, f"Expected {expected}, got the shape {list(shape)}.")
        for name, dtype, kinds in zip(_NAMES, dtypes, ("iu", "iu", "biuf"), strict=False):
            if dtype.kind not in kinds or dtype.itemsize > 8:
                expected = "an integer" if kinds == "iu" else "a real number of at most 64 bits"
                raise input_error(path, f"Expected each {name} to be {expected}, got {dtype}.")
        if len(set(lengths)) > 1:
            problem = f"Expected a matrix's arrays to be equally long, got {list(lengths)}."
            raise input_error(path, problem)
        self.matrix = (int(shape[0]), int(shape[1]))
        names = ("i", "j", "value")[: len(dtypes)]  # "row" would be taken for an index.
        super().__init__(Columns(path, len(names), names, "entry"), description, lengths[0])

    @abstractmethod
    def _entries(self, step: int) -> Iterator[Sequence[NDArray[Any]]]:
        """Yield the arrays side by side, at most `step` entries at a time."""

    def peek(self) -> Rows:
        nothing = [np.empty(0, np.int64)] * self.columns.width
        return self._rows(next(self._entries(PEEK_ROWS), nothing), 0)

    def summary(self) -> str:
        rows, columns = self.matrix
        return f"{self._count:,} entries of a {rows:,} x {columns:,} matrix, {self._description}"

    def _read(self, wanted: Wanted) -> Iterator[Rows]:
        start = 0
        for arrays in self._entries(batch_rows(24)):
            yield self._rows(arrays, start)
            start += len(arrays[0])

    def _rows(self, arrays: Sequence[NDArray[Any]], start: int) -> Rows:
        values = dict(enumerate(map(column_of, arrays)))
        rows = Rows(self.columns, values, range(start, start + len(arrays[0])))
        for axis, extent in enumerate(self.matrix):
            if (outside := (arrays[axis] < 0) | (arrays[axis] >= extent)).any():
                raise rows.error(int(outside.argmax()), axis, f"a {_NAMES[axis]} in [0, {extent})")
            values[axis] = values[axis].cast(pa.int64())
        return rows


class CooSheet(EntrySheet):
    """Entries in NumPy arrays of one axis each. `name` stands for the matrix in messages."""

    def __init__(
        self,
        row: NDArray[Any],
        column: NDArray[Any],
        value: NDArray[Any] | None,
        shape: Sequence[int],
        name: str | Path,
    ) -> None:
        self._arrays = [row, column] if value is None else [row, column, value]
        dtypes, lengths = [each.dtype for each in self._arrays], list(map(len, self._arrays))
        super().__init__(Path(name), shape, dtypes, lengths, "in memory")

    def _entries(self, step: int) -> Iterator[Sequence[NDArray[Any]]]:
        for start in range(0, len(self._arrays[0]), step):
            yield [each[start : start + step] for each in self._arrays]
