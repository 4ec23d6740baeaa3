"""Reads the rows of a .npy array, be it a file or in an archive, in either memory order."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from hopstore.io.array_file import NPY_MAGIC, NpyHeader, read_npy_header
from hopstore.io.sheets.rows import input_error
from hopstore.io.sheets.sheet import MAX_WIDTH
from hopstore.io.sheets.stored import StoredFile, incomplete, pieces_of
from hopstore.io.sheets.typed import require_row_width

BFLOAT16 = np.dtype("V2")  # How NumPy saves that of ml_dtypes.

_MAX_CURSORS = 8
_SHORT_COLUMN_BYTES = 16 << 10  # Reading one whole costs about what a call for a part of it does.
_BAND_BYTES = 1 << 20


@dataclass(frozen=True)
class NpyArray:
    """`open` gives the bytes of the .npy, each time from their start."""

    path: Path
    header: NpyHeader
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    file: StoredFile | None = None  # Unless it is in an archive.

    @classmethod
    def describe(
        cls,
        path: Path,
        size: int,
        opener: Callable[[], AbstractContextManager[IO[bytes]]],
        file: StoredFile | None = None,
    ) -> "NpyArray":
        with opener() as stream:
            if stream.read(len(NPY_MAGIC)) != NPY_MAGIC:
                raise input_error(path, "Expected a .npy array, got something else.")
            stream.seek(0)
            header = read_npy_header("import", str(path), stream, size)
        _require_plain(path, header.dtype)
        if header.shape:
            header.require_rows("import", str(path))
        header.require_size("import", str(path), size)
        return cls(path, header, opener, file)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.header.shape

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.header.dtype.itemsize

    def transposed(self) -> "NpyArray":
        is_fortran = not self.header.is_fortran and min(self.shape) > 1
        header = replace(self.header, shape=self.shape[::-1], is_fortran=is_fortran)
        return replace(self, header=header)

    def small(self, most: int) -> NDArray[Any]:
        """All values of an array that is to have at most `most` of them, along one axis."""
        count = math.prod(self.shape)
        if count > most or len(self.shape) > 1 or self.header.dtype.itemsize > 256:
            got = f"{list(self.shape)} of {self.header.dtype}"
            raise input_error(self.path, f"Expected at most {most} small values, got {got}.")
        with self.open() as stream:
            stream.seek(self.header.offset)
            return self._take(stream, count)

    def blocks(self, step: int) -> Iterator[NDArray[Any]]:
        """Yield `step` rows at a time, each flattened in C order."""
        rows, row_shape = self.shape[0], self.shape[1:]
        width, item = math.prod(row_shape), self.header.dtype.itemsize
        spans = (range(at, min(at + step, rows)) for at in range(0, rows, step))
        with ExitStack() as stack:
            if not self.header.is_fortran:
                stream = stack.enter_context(self.open())
                stream.seek(self.header.offset)
                for span in spans:
                    yield self._take(stream, len(span) * width).reshape(len(span), width)
                return
            file, cursors = self.file, []
            if width <= _MAX_CURSORS:
                cursors = [stack.enter_context(self.open()) for _ in range(width)]
                for i, cursor in enumerate(cursors):
                    cursor.seek(self.header.offset + i * rows * item)
            elif file is None:  # An archive cannot jump between so many columns.
                with self.open() as stream:
                    file = stack.enter_context(
                        closing(StoredFile.copy(self.path, pieces_of(stream)))
                    )
            for span in spans:
                if file is None or cursors:
                    columns = np.stack([self._take(each, len(span)) for each in cursors])
                else:
                    columns = self._columns(file, span, width)
                yield columns.reshape(*row_shape[::-1], len(span)).T.reshape(len(span), width)

    def _take(self, stream: IO[bytes], count: int) -> NDArray[Any]:
        dtype = self.header.dtype
        if len(data := stream.read(count * dtype.itemsize)) < count * dtype.itemsize:
            raise incomplete(self.path)
        return np.frombuffer(data, dtype)

    def _columns(self, file: StoredFile, span: range, width: int) -> NDArray[Any]:
        """[width, rows] A part of each column of an array in Fortran order."""
        dtype, offset = self.header.dtype, self.header.offset
        stride = self.shape[0] * dtype.itemsize
        columns = np.empty((width, len(span)), dtype)
        if stride > _SHORT_COLUMN_BYTES:
            offset, size = offset + span.start * dtype.itemsize, len(span) * dtype.itemsize
            for i in range(width):
                columns[i] = np.frombuffer(file.read(offset + i * stride, size), dtype)
            return columns
        for first in range(0, width, band := _BAND_BYTES // stride):
            count = min(band, width - first)
            whole = np.frombuffer(file.read(offset + first * stride, count * stride), dtype)
            columns[first : first + count] = whole.reshape(count, -1)[:, span.start : span.stop]
        return columns


def require_rows(array: NpyArray) -> None:
    """Refuse an array that cannot be read a row at a time."""
    array.header.require_rows("import", str(array.path))
    require_row_width(array.path, math.prod(array.shape[1:]))
    most = 8 * MAX_WIDTH
    if array.shape[0] and not 0 < array.row_bytes <= most:
        problem = f"Expected rows of 1 to {most:,} bytes, got {array.row_bytes:,}."
        raise input_error(array.path, problem)


def _require_plain(path: Path, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise input_error(
            path,
            "Expected numbers or strings, got Python objects, which are pickled and so never read. "
            "Save it again after astype(str) or astype(float), or a sparse matrix with save_npz.",
        )
    for field in [dtype[name] for name in dtype.names] if dtype.names else [dtype]:
        kind = field.base if dtype.names else field
        is_number = kind.kind in "biufM" and kind.itemsize <= 8
        if not (is_number or kind.kind in "US" or dtype == BFLOAT16) or 0 in field.shape:
            expected = "bools, integers, floats of at most 64 bits, dates or strings"
            raise input_error(path, f"Expected {expected}, got {field}.")
