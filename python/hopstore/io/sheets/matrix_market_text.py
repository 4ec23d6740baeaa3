"""The text of a Matrix Market file: what it declares, and as many entries as that says."""

import re
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from hopstore.io.sheets.rows import Columns, Rows, input_error, show
from hopstore.io.sheets.sheet import MAX_NODES, MAX_WIDTH, ReadOptions, Wanted
from hopstore.io.sheets.streams import ByteStream
from hopstore.io.sheets.text.blocks import Blocks
from hopstore.io.sheets.text.body import Body
from hopstore.io.sheets.text.dialect import WHITESPACE, Dialect
from hopstore.io.sheets.text.fields import Fields
from hopstore.io.sheets.text.records import Cutter, Records
from hopstore.io.sheets.text.shape import Shape

_BANNER = re.compile(
    r"%+ ?matrixmarket\s+matrix\s+(coordinate|array)\s+(real|double|integer|pattern|complex)"
    r"\s+(general|symmetric|skew-symmetric|hermitian)"
)
_MIRROR = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}


class MatrixText:
    """`mirror` is the factor from an entry to its image across the diagonal, or 0 for none."""

    def __init__(self, stream: ByteStream, options: ReadOptions) -> None:
        self.stream = stream
        self._source = source = Blocks(stream, options)
        self._cutter = Cutter(stream.path, Dialect(WHITESPACE), comments=True)
        text = source.read_top()
        self.is_dense, self.field, self.symmetry = self._banner(text)
        self.mirror = _MIRROR[self.symmetry]
        rows = self._cutter.cut(text, 1).rows
        while not len(rows):
            rows = self._more_rows()
        self._size_line = int(rows.lines[0])
        self.shape, self._count = self._sizes(rows.text[0].as_py())
        self._top = rows[1:]

        width = 1 if self.is_dense else 2 if self.field == "pattern" else 3
        self.columns = Columns(stream.path, width)
        meaning = ["one value", "a row and a column", "a row, a column and a value"][width - 1]
        self._shape = Shape(width, f"{meaning}, as the first line says")
        self._body = Body(source, self._cutter, self._shape, replace(options, decimal=None))
        self._body.decimals.mark = "."

    def peek(self) -> Rows:
        """The first entries, as strings."""
        values = dict.fromkeys(range(self.columns.width), pa.array([], pa.string()))
        if len(self._top):
            fields = Fields(self._top, self._cutter.dialect)
            self._shape.check(fields, self._source)
            values = {i: fields.take([i]) for i in values}
        return Rows(self.columns, values, self._top.lines)

    def batches(self) -> Iterator[Rows]:
        """The entries as they are listed, with every column."""
        every = list(range(self.columns.width))
        is_real = self.field not in ("integer", "pattern")
        wanted, count = Wanted(every[:-1], every[-1:]) if is_real else Wanted(every), 0
        expected = f"Expected {self._count:,} entries, as line {self._size_line} says"
        for rows in self._body.batches(self.columns, wanted, self._top):
            if count + len(rows) > self._count:
                line = int(rows.lines[self._count - count])
                raise input_error(self.stream.path, f"{expected}, got more.", line=line)
            count += len(rows)
            yield rows
        if count < self._count:
            problem = f"{expected}, got {count:,}: the file is incomplete."
            raise input_error(self.stream.path, problem, line=self._source.line - 1)

    def summary(self) -> str:
        kind = f"{self.shape[0]:,} x {self.shape[1]:,} {self.field} {self.symmetry}"
        parts = [f"{self._count:,} entries", *self._source.decoder.notes()]
        return ", ".join([*parts, f"Matrix Market, {kind}" + " (mirrored)" * bool(self.mirror)])

    def warnings(self) -> list[str]:
        if not self._source.lacks_last_line_end:
            return []
        return [f"{self.stream.path}: its last line has no line end, so it may be incomplete."]

    def _more_rows(self) -> Records:
        line = self._source.line
        if not (text := self._source.read_top()):
            problem = "Expected a line with the matrix's size, got none: the file is incomplete."
            raise input_error(self.stream.path, problem)
        return self._cutter.cut(text, line).rows

    def _banner(self, text: bytes) -> tuple[bool, str, str]:
        banner = text.lstrip().partition(b"\n")[0].decode().strip()
        found = _BANNER.fullmatch(banner.lower())
        if found is None or (found[1], found[2]) == ("array", "pattern"):
            problem = (
                "Expected a first line such as '%%MatrixMarket matrix coordinate real general', "
                f"got {show(banner)}."
            )
        elif found[2] == "complex":
            problem = "Expected a real, integer or pattern matrix, got a complex one."
        else:
            return found[1] == "array", found[2], found[3]
        raise input_error(self.stream.path, problem, line=1)

    def _sizes(self, text: str) -> tuple[tuple[int, int], int]:
        """The shape, and the number of entries that are listed."""

        def require(holds: bool, expected: str) -> None:
            if not holds:
                problem = f"Expected {expected}, got {show(text.strip())}."
                raise input_error(self.stream.path, problem, line=self._size_line)

        words, length = text.split(maxsplit=3), 2 if self.is_dense else 3
        require(
            len(words) == length and all(re.fullmatch("[0-9]{1,100}", word) for word in words),
            f"the numbers of rows{' and columns' if self.is_dense else ', columns and entries'}",
        )
        height, width, *count = map(int, words)
        widest = MAX_WIDTH if self.is_dense else MAX_NODES
        require(height <= MAX_NODES, f"at most {MAX_NODES:,} rows")
        require(width <= widest, f"at most {widest:,} columns")
        require(height == width or not self.mirror, f"a {self.symmetry} matrix to be square")
        dense = height * (height + self.mirror) // 2 if self.mirror else height * width
        return (height, width), count[0] if count else dense
