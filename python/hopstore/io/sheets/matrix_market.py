"""Matrix Market files: sparse ones as entries, and dense ones as rows."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hopstore.io.sheets.matrix_market_text import MatrixText
from hopstore.io.sheets.rows import NUMBER, Columns, Rows, input_error, is_text, matches
from hopstore.io.sheets.sheet import BATCH_BYTES, ReadOptions, Sheet, Wanted
from hopstore.io.sheets.streams import ByteStream
from hopstore.io.sheets.text.encoding import wide_encoding
from hopstore.io.sheets.text.fields import ColumnSlices
from hopstore.io.sheets.text.top import no_rows

_STRIPE_BYTES = 8 * BATCH_BYTES  # Each stripe of rows costs a read for every column.


def is_matrix_market(top: bytes) -> bool:
    text = top[:1024].decode(wide_encoding(top[:1024]) or "utf-8", "ignore")
    return re.match(r"(?i)\ufeff?\s*%+ ?MatrixMarket", text) is not None


def open_matrix_market(stream: ByteStream, options: ReadOptions) -> Sheet:
    text = MatrixText(stream, options)
    if not text.is_dense:
        return _Sparse(text)
    if options.role not in ("features", "nodes"):
        problem = "Expected a matrix in coordinate format, got a dense array. Those are features."
        raise input_error(stream.path, problem)
    return _Dense(text)


class _Matrix(Sheet):
    def __init__(self, text: MatrixText) -> None:
        self._text = text

    def summary(self) -> str:
        return self._text.summary()

    def warnings(self) -> list[str]:
        return self._text.warnings()

    def close(self) -> None:
        self._text.stream.close()

    def _values(self, rows: Rows, position: int) -> NDArray[Any]:
        if self._text.field == "integer":
            return _integers(rows, position, "an integer, as the first line says")
        values = rows.values[position]
        with suppress(pa.ArrowInvalid):
            return np.asarray(values.cast(pa.float64(), safe=False).to_numpy())
        row = int(matches(values, f"{NUMBER}|(?i:[-+]?(?:nan|inf|infinity))").argmin())
        raise rows.error(row, position, "a number such as -1234.5")


class _Sparse(_Matrix):
    """Each entry of a symmetric matrix is followed by its mirror image."""

    def __init__(self, text: MatrixText) -> None:
        super().__init__(text)
        self.columns, self.matrix = text.columns, text.shape
        self._triangles: set[bool] = set()

    def peek(self) -> Rows:
        return self._entries(self._text.peek())

    def batches(self, wanted: Wanted) -> Iterator[Rows]:
        return map(self._entries, self._text.batches())

    def warnings(self) -> list[str]:
        if len(self._triangles) < 2:
            return super().warnings()
        both = (
            f"{self.columns.path}: the matrix is {self._text.symmetry}, but has entries on both "
            "sides of its diagonal. All are mirrored, so a pair that is listed twice is repeated."
        )
        return [*super().warnings(), both]

    def progress(self) -> float | None:
        return self._text.stream.progress()

    def _entries(self, rows: Rows) -> Rows:
        arrays = []
        for position, name in enumerate(("row", "column")):
            size = self._text.shape[position]
            expected = f"a {name} from 1 to {size:,}"
            places = _integers(rows, position, expected)
            if len(places) and not 1 <= places.min() <= places.max() <= size:
                raise rows.error(int(((places < 1) | (places > size)).argmax()), position, expected)
            arrays.append(places - 1)
        if self.columns.width > 2:
            arrays.append(self._values(rows, 2))
        lines = rows.lines
        if sign := self._text.mirror:
            i, j, *values = arrays
            self._triangles |= {side for side in (True, False) if (i > j if side else i < j).any()}
            keep = np.ones(2 * len(i), np.bool_)
            keep[1::2] = i != j
            pairs = [(i, j), (j, i), *((each, sign * each) for each in values)]
            arrays = [np.stack(pair, axis=1).ravel()[keep] for pair in pairs]
            lines = rows.line_numbers().repeat(2)[keep]
        return Rows(self.columns, dict(enumerate(map(pa.array, arrays))), lines)


class _Dense(_Matrix):
    """The file lists one column after another, so opening copies it to a temporary file."""

    def __init__(self, text: MatrixText) -> None:
        super().__init__(text)
        path, width = text.stream.path, text.shape[1]
        self.columns, self.row_shape = Columns(path, width, unit="row"), (width,)
        self._dtype = np.int64 if text.field == "integer" else np.float64
        self._done = 0
        if 0 in text.shape:
            raise no_rows(path, f"a {text.shape[0]} x {width} array")
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            for rows in text.batches():
                self._spool.write(self._values(rows, 0).data)
            self._spool.flush()
        except BaseException as error:
            with suppress(OSError):
                self._spool.close()
            if isinstance(error, OSError) and error.errno:
                problem = f"Expected room for a copy in {tempfile.gettempdir()} (TMPDIR)"
                raise OSError(f"[import] {path}: {problem}, got: {error.strerror}.") from None
            raise

    def peek(self) -> Rows:
        width = self.columns.width
        stripe = self._stripe(0, max(1, BATCH_BYTES // (8 * width)))
        values = ColumnSlices(pa.array(stripe.ravel()), width)
        return Rows(self.columns, values, range(stripe.shape[1]))

    def batches(self, wanted: Wanted) -> Iterator[Rows]:
        row_bytes, block = 8 * self.columns.width, np.array(wanted.block, np.intp)
        step = max(1, BATCH_BYTES // row_bytes)
        while self._done < self._text.shape[0]:
            stripe = self._stripe(self._done, max(1, _STRIPE_BYTES // row_bytes))
            for start in range(0, stripe.shape[1], step):
                part = stripe[:, start : start + step]
                values = {i: pa.array(part[i]) for i in {*wanted.exact, *wanted.numbers}}
                lines = range(self._done, self._done + part.shape[1])
                self._done = lines.stop
                yield Rows(self.columns, values, lines, part[block].T if len(block) else None)

    def progress(self) -> float | None:
        return self._done / self._text.shape[0]

    def close(self) -> None:
        super().close()
        self._spool.close()

    def _stripe(self, start: int, count: int) -> NDArray[Any]:
        """[columns, rows] Up to `count` rows from `start`."""
        (height, width), sign = self._text.shape, self._text.mirror
        stop, offset = min(height, start + count), 0
        stripe = np.zeros((width, stop - start), self._dtype)
        for column in range(min(width, stop) if sign else width):
            top = column + (sign < 0) if sign else 0  # The first row that is listed.
            if sign and column >= start:
                stripe[top:, column - start] = sign * self._read(offset, height - top)
            if (first := max(start, top)) < stop:
                stripe[column, first - start :] = self._read(offset + first - top, stop - first)
            offset += height - top
        return stripe

    def _read(self, offset: int, count: int) -> NDArray[Any]:
        return np.frombuffer(os.pread(self._spool.fileno(), 8 * count, 8 * offset), self._dtype)


def _integers(rows: Rows, position: int, expected: str) -> NDArray[np.int64]:
    values = rows.values[position]
    if is_text(values.type):
        if not (sound := matches(values, "[-+]?0*[0-9]{1,19}")).all():
            raise rows.error(int(sound.argmin()), position, expected)
        try:
            values = pc.utf8_ltrim(values, "+").cast(pa.int64())
        except pa.ArrowInvalid:
            sizes = [abs(int(each)) for each in values.to_pylist()]
            raise rows.error(sizes.index(max(sizes)), position, expected) from None
    return np.asarray(values.to_numpy())
