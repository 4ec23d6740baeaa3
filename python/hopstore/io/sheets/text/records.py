"""Cuts blocks of text into records, each with its line number, and sets comments aside.

Arrow's CSV reader knows no comments, runs of whitespace or line numbers, and lets an unclosed
quote swallow the rows after it. This pass supplies all that, on whole blocks at a time.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hopstore.io.sheets.rows import input_error, matches, show
from hopstore.io.sheets.text.blocks import MAX_ROW_BYTES
from hopstore.io.sheets.text.dialect import DICT, QUOTED, WHITESPACE, Dialect

_LF, _SPACE, _TAB, _QUOTE = b'\n \t"'


@dataclass(frozen=True)
class Records:
    """Pieces of text that each end in LF, and the lines on which they start."""

    text: pa.StringArray
    lines: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, part: slice) -> "Records":
        return Records(self.text[part], self.lines[part])

    def where(self, keep: NDArray[np.bool_]) -> "Records":
        return self if keep.all() else Records(self.text.filter(keep), self.lines[keep])

    def content(self) -> NDArray[np.uint8]:
        """The records' bytes, end to end, without a copy."""
        _, offsets, data = self.text.buffers()
        bounds = np.frombuffer(offsets, dtype=np.int32)[self.text.offset :]
        return np.frombuffer(data, dtype=np.uint8)[bounds[0] : bounds[len(self)]]


def read_records(
    path: Path, blocks: Iterable[bytes], dialect: Dialect, *, comments: bool
) -> Iterator[tuple[Records, Records]]:
    """Yields each block's rows and its comments. Blank rows are in neither."""
    line, rest = 1, b""
    for block in blocks:
        if dialect.drops_dicts:
            block = re.sub(f"(?m) {DICT}".encode(), b"", block)
        block = rest + block
        content = np.frombuffer(block, dtype=np.uint8)
        bounds = np.concatenate([[0], np.flatnonzero(content == _LF) + 1]).astype(np.int32)
        starts = np.arange(len(bounds))
        if b'"' in block:
            starts = _record_starts(path, block, bounds, line, dialect, comments=comments)
            bounds = bounds[starts]
        records = Records(_strings(block, bounds), line + starts[:-1])
        line, rest = line + int(starts[-1]), block[bounds[-1] :]
        if len(rest) > MAX_ROW_BYTES:
            break

        # Only a record that starts with one of these can be blank or a comment.
        suspect = np.zeros(256, dtype=np.bool_)
        suspect[list(b'#% \t\n"' + dialect.delimiter.encode())] = True
        suspects = suspect[content[bounds[:-1]]]
        is_comment, is_blank = np.zeros((2, len(records)), dtype=np.bool_)
        if suspects.any():
            text = records.where(suspects).text
            is_blank[suspects] = matches(text, rf'(?:[ \t{dialect.mark}]|"")*\n')
            if comments:
                is_comment[suspects] = matches(text, r"[ \t]*[#%][^\n]*\n")
        yield records.where(~(is_comment | is_blank)), records.where(is_comment)
    if rest:
        problem = "Expected the quote that opens on this line to close, got no closing quote."
        raise input_error(path, problem, line=line)


def as_plain_csv(records: Records, dialect: Dialect) -> NDArray[np.uint8]:
    """The records as Arrow reads them: one byte between fields, no padding around quotes."""
    content = records.content()
    has_quotes = bool((content == _QUOTE).any())
    if dialect.delimiter == WHITESPACE:
        return _single_spaced(content, has_quotes=has_quotes)
    if has_quotes and pc.any(pc.match_substring_regex(records.text, r'[ \t]"')).as_py():
        padded = rf"(^|{dialect.mark}){dialect.padding}({QUOTED})"
        text = pc.replace_substring_regex(records.text, padded, r"\1\2")
        return Records(text, records.lines).content()
    return content


def _strings(block: bytes, bounds: NDArray[Any]) -> pa.StringArray:
    return pa.StringArray.from_buffers(len(bounds) - 1, pa.py_buffer(bounds), pa.py_buffer(block))


def _record_starts(
    path: Path, block: bytes, bounds: NDArray[Any], line: int, dialect: Dialect, *, comments: bool
) -> NDArray[np.intp]:
    """The lines that start a record, then the line after the last record that is complete."""
    whole = dialect.row + (r"|[ \t]*[#%][^\n]*\n" if comments else "")
    row = re.compile(dialect.row.encode())
    unfinished = re.compile(
        rf'{dialect.leading_fields}{dialect.padding}"[^"]*(?:""[^"]*)*\Z'.encode()
    )
    is_start = np.ones(len(bounds), dtype=np.bool_)
    # Visits only the lines that are no row by themselves: a quote spans lines, or is wrong.
    for i in np.flatnonzero(~matches(_strings(block, bounds), whole)).tolist():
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
            raise input_error(path, problem, line=line + i)
    return np.flatnonzero(is_start)


def _single_spaced(content: NDArray[np.uint8], *, has_quotes: bool) -> NDArray[np.uint8]:
    blank = (content == _SPACE) | (content == _TAB)
    if has_quotes:
        blank &= ~np.logical_xor.accumulate(content == _QUOTE)
    content = np.where(blank, np.uint8(_SPACE), content)
    # Keep the first blank of each run that follows a field, then drop those that end a line.
    spare = blank.copy()
    spare[1:] &= blank[:-1] | (content[:-1] == _LF)
    if spare.any():
        content, blank = content[~spare], blank[~spare]
    blank[:-1] &= content[1:] == _LF
    return content[~blank] if blank.any() else content
