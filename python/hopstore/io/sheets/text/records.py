"""Cuts blocks of text into records, each with its line number: rows, comments and blank rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hopstore.io.sheets.rows import input_error, matches, show
from hopstore.io.sheets.text import blocks
from hopstore.io.sheets.text.dialect import DICT, Dialect


def strings(content: bytes | NDArray[np.uint8], bounds: NDArray[Any]) -> pa.StringArray:
    offsets = pa.py_buffer(bounds.astype(np.int32, copy=False))
    return pa.StringArray.from_buffers(len(bounds) - 1, offsets, pa.py_buffer(content))


def bounds_of(values: pa.StringArray) -> NDArray[np.int32]:
    return np.frombuffer(values.buffers()[1], np.int32)[values.offset :][: len(values) + 1]


def content_of(values: pa.StringArray) -> NDArray[np.uint8]:
    """The strings' bytes, end to end, without a copy."""
    if not len(values):
        return np.empty(0, np.uint8)
    bounds = bounds_of(values)
    return np.frombuffer(values.buffers()[2] or b"", np.uint8)[bounds[0] : bounds[-1]]


@dataclass(frozen=True)
class Records:
    """Pieces of text that each end in LF, and the lines on which they start."""

    text: pa.StringArray
    lines: NDArray[np.int64]

    @staticmethod
    def joined(parts: Sequence["Records"]) -> "Records":
        text = pa.concat_arrays([part.text for part in parts])
        return Records(text, np.concatenate([part.lines for part in parts]))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, part: slice) -> "Records":
        return Records(self.text[part], self.lines[part])

    def where(self, keep: NDArray[np.bool_]) -> "Records":
        return self if keep.all() else Records(self.text.filter(pa.array(keep)), self.lines[keep])

    def pieces(self, size: int) -> Iterator["Records"]:
        """In parts of about `size` bytes."""
        start, bounds = 0, bounds_of(self.text) if len(self) else np.zeros(1)
        while start < len(self):
            stop = int(np.searchsorted(bounds, int(bounds[start]) + size))
            yield self[start:stop]
            start = stop


class Cut(NamedTuple):
    rows: Records
    comments: Records
    blanks: Records


class Cutter:
    """Takes a file's blocks in order, and holds back a record whose quote is still open.

    With `empty_rows`, a line such as `,,` or `""` is a row, and not blank.
    """

    def __init__(
        self, path: Path, dialect: Dialect, *, comments: bool, empty_rows: bool = False
    ) -> None:
        self.dialect = dialect
        self._path = path
        self._comment = rf"{dialect.padding}[#%][^\n]*\n" if comments else None
        self._blank = r"[ \t]*\n" if empty_rows else rf'(?:[ \t{dialect.mark}]|"")*\n'
        self._open = bytearray()
        self._open_line = 0

    @property
    def is_in_quotes(self) -> bool:
        return bool(self._open)

    def cut(self, block: bytes, line: int) -> Cut:
        if self.dialect.drops_dicts:
            block = re.sub(f"(?m) {DICT}".encode(), b"", block)
        if self._open:
            self._open += block
            if len(self._open) > blocks.MAX_ROW_BYTES:
                self.finish()
            if b'"' not in block:
                return self._sort(Records(strings(b"", np.zeros(1)), np.empty(0, np.int64)))
            block, line = bytes(self._open), self._open_line
        ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
        bounds = np.zeros(len(ends) + 1, np.int32)
        bounds[1:] = ends + 1
        starts = np.arange(len(bounds))
        if b'"' in block:
            starts = self._record_starts(block, bounds, line)
            bounds = bounds[starts]
        self._open, self._open_line = bytearray(block[bounds[-1] :]), line + int(starts[-1])
        return self._sort(Records(strings(block, bounds), line + starts[:-1]))

    def finish(self) -> None:
        if self._open:
            problem = (
                "Expected the quote that opens on this line to close, got no closing quote: it is "
                "a stray one, or the file is incomplete."
            )
            raise input_error(self._path, problem, line=self._open_line)

    def _sort(self, records: Records) -> Cut:
        # Only a record that starts with one of these can be blank or a comment.
        suspect = np.zeros(256, dtype=np.bool_)
        suspect[list(b'#% \t\n"' + self.dialect.delimiter.encode())] = True
        suspects = suspect[content_of(records.text)[bounds_of(records.text)[:-1]]]
        if not suspects.any():
            return Cut(records, records[:0], records[:0])
        is_comment, is_blank = np.zeros((2, len(records)), dtype=np.bool_)
        text = records.where(suspects).text
        is_blank[suspects] = matches(text, self._blank)
        if self._comment:
            is_comment[suspects] = matches(text, self._comment) & ~is_blank[suspects]
        return Cut(*map(records.where, (~(is_comment | is_blank), is_comment, is_blank)))

    def _record_starts(self, block: bytes, bounds: NDArray[Any], line: int) -> NDArray[np.intp]:
        """The lines that start a record, then the line after the last record that is complete."""
        dialect = self.dialect
        whole = "|".join(filter(None, [dialect.row, self._comment]))
        row = re.compile(dialect.row.encode())
        unfinished = re.compile(
            rf'{dialect.leading_fields}{dialect.padding}"[^"]*(?:""[^"]*)*\Z'.encode()
        )
        is_start = np.ones(len(bounds), dtype=np.bool_)
        # Visits only the lines that are no row by themselves: a quote spans lines, or is wrong.
        for i in np.flatnonzero(~matches(strings(block, bounds), whole)).tolist():
            if not is_start[i]:
                continue
            if found := row.match(block, int(bounds[i])):
                is_start[i + 1 : i + block.count(b"\n", *found.span())] = False
            elif unfinished.match(block, int(bounds[i])):
                is_start[i + 1 :] = False
                break
            else:
                text = show(block[bounds[i] : bounds[i + 1] - 1].decode())
                problem = f'Expected quotes around whole fields, and "" for one inside, got {text}.'
                raise input_error(self._path, problem, line=line + i)
        return np.flatnonzero(is_start)
