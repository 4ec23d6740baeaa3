"""Reads the top of a text: what stands above the table, its dialect and its first rows."""

import re
from dataclasses import dataclass

import numpy as np

from hopstore.io.sheets.rows import input_error
from hopstore.io.sheets.sheet import MAX_WIDTH, NoRowsError, ReadOptions, Role
from hopstore.io.sheets.text.blocks import Blocks
from hopstore.io.sheets.text.dialect import WHITESPACE, Dialect, detect_dialect
from hopstore.io.sheets.text.fields import Fields
from hopstore.io.sheets.text.records import Cut, Cutter, Records
from hopstore.io.sheets.text.shape import Shape
from hopstore.io.sheets.text.title import count_title_lines

MAX_COMMENT_BYTES = 16 << 20  # Above the second row, where they are held in memory.
MAX_COLUMNS = MAX_WIDTH + 1024  # Features, and some more.

_SAMPLE_LINES = 230
_SAMPLE_BYTES = 128 << 10
_LEAST_LINES = 4
_SEP = re.compile(rb'"?sep=([^\w\n"])"?[,;\t ]*\n', re.IGNORECASE)
_KONECT = re.compile(rb"% *(sym|asym|bip)(?:[ \t][^\n]*)?\n(?:% *([0-9]{1,18})[ \t0-9]*\n)?")
_SNAP_COUNT = re.compile(rb"(?m)^# Nodes: [0-9]+ Edges: ([0-9]{1,18})[ \t]*$")


@dataclass(frozen=True)
class Claims:
    """What the comments of KONECT's and SNAP's files say."""

    is_konect: bool = False
    is_symmetric: bool = False
    is_bipartite: bool = False
    num_rows: int | None = None

    @staticmethod
    def of(text: bytes) -> "Claims":
        if found := _KONECT.match(text):
            count = int(found[2]) if found[2] else None
            return Claims(True, found[1] == b"sym", found[1] == b"bip", count)
        found = _SNAP_COUNT.search(text, 0, 4096)
        is_symmetric = text.startswith(b"# Undirected graph")
        return Claims(False, is_symmetric, False, int(found[1]) if found else None)


def no_rows(path: object, got: str) -> NoRowsError:
    return NoRowsError(*input_error(path, f"Expected at least one row, got {got}.").args)


def _lacks_row_names(lines: list[str], dialect: Dialect, role: Role) -> bool:
    """Whether it is from R's write.table, whose header has no field above the rows' names."""
    if len(lines) < 2 or not all(line.startswith('"') for line in lines):
        return False
    names, *rows = map(dialect.split, lines)
    is_quoted = lines[0].rstrip() == dialect.delimiter.join(f'"{name}"' for name in names)
    is_short = len(names) > 1 and all(len(row) == len(names) + 1 and row[-1] for row in rows)
    firsts = [row[0] for row in rows]
    if role == "edges":  # Any others may be sources, below a header that lacks its last name.
        return is_quoted and is_short and firsts == [str(i + 1) for i in range(len(rows))]
    return is_quoted and is_short and len(set(firsts)) == len(rows)


class Top:
    """`cut` has at least one row. `source` and `cutter` go on where it ends."""

    def __init__(self, source: Blocks, options: ReadOptions) -> None:
        self._source = source
        self._options = options
        self._has_empty_rows = options.role == "features" and options.delimiter is not None
        source.skip(options.skip or 0)
        line = source.line
        text = source.read_top()
        self._named = None
        if found := _SEP.match(text):
            self._named, text, line = found[1].decode("latin-1"), text[found.end() :], line + 1
        self._named = options.delimiter or self._named
        is_commented = options.comments is not False
        self.claims = Claims.of(text) if is_commented and options.role == "edges" else Claims()

        text, spans = self._first_lines(text)
        lines = [text[start:stop].decode() for start, stop in spans]
        count = 0
        if options.skip is None and not self.claims.is_konect:
            count = count_title_lines(lines, self._dialect_of, options)
        if count:
            end = spans[count - 1][1] + 1
            text, line = text[end:], line + text.count(b"\n", 0, end)
        self.num_skipped = line - 1
        dialect = self._dialect_of(lines[count:])
        # A line that ends in a dict is no header.
        self.starts_with_data = self.claims.is_konect or (
            dialect.drops_dicts and lines[count].rstrip().endswith("}")
        )
        if text.count(dialect.delimiter.encode(), *spans[count]) >= MAX_COLUMNS:
            problem = f"Expected at most {MAX_COLUMNS:,} columns, got more."
            raise input_error(source.path, problem, line=line)
        self.cutter = Cutter(
            source.path, dialect, comments=is_commented, empty_rows=self._has_empty_rows
        )
        if options.header is not False and _lacks_row_names(lines[count:], dialect, options.role):
            at = spans[count][0] - (spans[count - 1][1] + 1 if count else 0)
            text = text[:at] + f'""{dialect.delimiter}'.encode() + text[at:]
        self.cut = self._first_rows(text, line)
        self.fields = Fields(self.cut.rows, dialect)
        self.shape = self._shape()
        # A ragged start would mislead every later guess, so it is reported first.
        self.shape.check(self.fields, source, start=1)

    def _dialect_of(self, lines: list[str]) -> Dialect:
        flag = f"--{self._options.flag('delimiter')}"
        if self._named is not None:
            return Dialect.named(self._named, flag)
        if self.claims.is_konect and not re.search("[,;]", lines[0]):
            return Dialect(WHITESPACE)
        return detect_dialect(self._source.path, lines, self._options)

    def _first_lines(self, text: bytes) -> tuple[bytes, list[tuple[int, int]]]:
        """Extend `text` until it has some lines that are neither blank nor comments."""
        skip = b"" if self._options.comments is False else rb"(?![ \t]*[#%])"
        skip += rb"(?![ \t]*$)" if self._has_empty_rows else rb'(?!(?:[ \t,;]|"")*$)'
        pattern = re.compile(rb"(?m)^" + skip + rb".+")
        spans: list[tuple[int, int]] = []
        start = size = 0
        while True:
            for found in pattern.finditer(text, start):
                spans.append(found.span())
                size += found.end() - found.start()
                if len(spans) >= (_LEAST_LINES if size > _SAMPLE_BYTES else _SAMPLE_LINES):
                    break
            is_full = len(text) - size > MAX_COMMENT_BYTES
            if is_full and not spans:
                raise self._too_many_comments()
            if is_full or len(spans) >= _LEAST_LINES or not (more := self._source.read_top()):
                break
            start, text = len(text), text + more
        if spans:
            return text, spans
        if self._options.comments is not False and (b"#" in text or b"%" in text):
            got = "only comments. If ids start with # or %, pass --no-comments"
        elif self._options.skip:
            got = f"none after --{self._options.flag('skip')} {self._options.skip}"
        else:
            got = "an empty file"
        raise no_rows(self._source.path, got)

    def _first_rows(self, text: bytes, line: int) -> Cut:
        cuts = [self.cutter.cut(text, line)]
        while sum(len(cut.rows) for cut in cuts) < 2:
            held = sum(each.text.nbytes for cut in cuts for each in (cut.comments, cut.blanks))
            if held > MAX_COMMENT_BYTES:
                raise self._too_many_comments()
            line = self._source.line
            if not (text := self._source.read_top()):
                self.cutter.finish()
                break
            cuts.append(self.cutter.cut(text, line))
        cut = cuts[0] if len(cuts) == 1 else Cut(*map(Records.joined, zip(*cuts, strict=True)))
        if not len(cut.rows):
            raise no_rows(self._source.path, "only blank ones")
        return cut

    def _too_many_comments(self) -> ValueError:
        problem = (
            f"Expected rows, got over {MAX_COMMENT_BYTES >> 20} MiB of comments or blank lines. "
            f"--{self._options.flag('skip')} passes over lines, and --no-comments reads them."
        )
        return input_error(self._source.path, problem)

    def _shape(self) -> Shape:
        counts, options = self.fields.counts, self._options
        if self.claims.is_konect:
            width = min(max(2, int(counts.max())), 4)
            return Shape(width, "2 to 4 fields, as in KONECT's files", counts=range(2, 5))
        width = first = int(counts[0])
        if options.delimiter is None and not self.fields.values[first - 1].as_py():
            width = max(1, min(first, int(self.fields.filled().max())))
        usual = int(np.bincount(counts[1:]).argmax()) if len(counts) > 1 else first
        trailing = max(0, usual - width)
        if trailing and 2 * (self.fields.filled()[1:] > width).sum() >= len(counts) - 1 > 0:
            trailing = 0
        delimiter, skip = (f"--{options.flag(name)}" for name in ("delimiter", "skip"))
        name, line = self.cutter.dialect.name, self.cut.rows.lines[0]
        advice = f"({skip} N passes over a title; {delimiter} sets another delimiter.)"
        if width < first:
            advice = f"(The columns that are empty at the top count if {delimiter} is given.)"
        fields = f"{width} {name}-separated fields" + " and a delimiter" * (trailing > 0)
        return Shape(
            width,
            f"{fields}, as on line {line}",
            advice,
            trailing=trailing,
            any_trailing=options.role == "edges" and width == 2,
        )
