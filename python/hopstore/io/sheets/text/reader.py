"""A delimited text file, read once, as batches of string columns."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from hopstore.io.sheets.rows import (
    Columns,
    Rows,
    input_error,
    is_number,
    is_position,
    matches,
    show,
)
from hopstore.io.sheets.sheet import NoRowsError, ReadOptions, Sheet, Wanted
from hopstore.io.sheets.streams import ByteStream
from hopstore.io.sheets.text.blocks import read_blocks
from hopstore.io.sheets.text.dialect import WHITESPACE, Dialect, detect_dialect
from hopstore.io.sheets.text.header import has_column_names, is_header
from hopstore.io.sheets.text.records import Records, as_plain_csv, read_records

_SAMPLE_ROWS = 200
_SAMPLE_BYTES = 128 << 10
_ARROW_BLOCK_BYTES = 2 << 20


class TextFile(Sheet):
    """Opening reads the first block; `settle_header` and then `batches` are each called once."""

    def __init__(self, stream: ByteStream | Path, options: ReadOptions) -> None:
        stream = ByteStream(stream) if isinstance(stream, Path) else stream
        self.path = path = stream.path
        self._stream = stream
        self._options = options
        self._delimiter_flag = f"--{options.flag('delimiter')}"
        self._num_rows = self._num_comments = 0
        self._names_from = "no header"

        blocks = read_blocks(stream)
        head, lines = self._first_lines(blocks)
        if options.delimiter is None:
            self._dialect = detect_dialect(path, lines, self._delimiter_flag)
        else:
            self._dialect = Dialect.named(options.delimiter, self._delimiter_flag)
        # A line that ends in a dict is no header.
        self._starts_with_data = self._dialect.drops_dicts and lines[0].rstrip().endswith("}")
        self._records = read_records(
            path,
            itertools.chain(head, blocks),
            self._dialect,
            comments=options.comments is not False,
        )
        self._head: list[tuple[Records, Records]] = []
        texts: list[str] = []
        for rows, comments in self._records:
            self._head.append((rows, comments))
            texts += rows.text[: max(len(lines), 3)].to_pylist()
            if len(texts) >= max(len(lines), 3):
                break
        if not texts:
            raise self._no_rows("only blank ones")
        self._first_line = next(int(rows.lines[0]) for rows, _ in self._head if len(rows))
        self._first, *below = map(self._dialect.split, texts)
        self._below = [row for row in below if len(row) == len(self._first)]
        self._has_header = False
        self._names_line = 0
        self.columns = Columns(path, len(self._first))
        # A ragged start would mislead every later guess, so it is reported first.
        for rows, _ in self._head:
            self._check_widths(rows[: len(texts)])

    @property
    def sample(self) -> list[list[str]]:
        """The first few rows, without the header once that is settled."""
        return self._below if self._has_header else [self._first, *self._below]

    def mentions(self, value: str) -> bool:
        """Whether `value` is a whole field in the first block, below the first row."""
        gap = r" \t" if self._dialect.delimiter == WHITESPACE else self._dialect.mark
        literal = "".join(rf"\x{{{ord(character):x}}}" for character in value)
        pattern = rf'(^|[{gap}])[ \t"]*{literal}[ \t"]*[{gap}\n]'
        return bool(value) and any(
            pc.any(
                pc.match_substring_regex(rows.where(rows.lines > self._first_line).text, pattern)
            ).as_py()
            for rows, _ in self._head
        )

    def settle_header(
        self,
        wanted: Sequence[str | None],
        id_columns: Sequence[int],
        is_known_id: Callable[[str], bool],
        *,
        presume: bool | None = None,
    ) -> None:
        verdict = presume if self._options.header is None else self._options.header
        if verdict is None and self._starts_with_data:
            verdict = False
        names = {each.casefold() for each in wanted if each and not is_position(each)}
        comment = self._comment_above()
        if verdict is None and names & {each.casefold() for each in self._first}:
            verdict = True
        if verdict is None and comment and names & {each.casefold() for each in comment[1]}:
            verdict = False
        if verdict is None:
            verdict = is_header(self._first, self._below, id_columns, is_known_id)
            self._refuse_title(verdict is True)
            if verdict is None and (names or (comment and has_column_names(comment[1]))):
                verdict = False  # A name that is not found gets the better message.
            if verdict is None:
                raise self._ambiguous_header()

        self._has_header = verdict
        if verdict:
            self.columns = Columns(self.path, len(self._first), self._first)
            self._names_from = f"header on line {self._first_line}"
        elif comment and (names or has_column_names(comment[1])):
            self._names_line, found = comment
            self.columns = Columns(self.path, len(found), found)
            self._names_from = f"column names in the comment on line {self._names_line}"

    def peek(self) -> Rows:
        for rows, _ in self._head:
            if len(rows := rows.where(rows.lines >= self._first_line + self._has_header)):
                return self._parse(rows, list(range(self.columns.width)))
        raise self._no_rows(f"only the header {show(self._first)}")

    def batches(self, wanted: Wanted) -> Iterator[Rows]:
        head, self._head = self._head, []
        for rows, comments in itertools.chain(head, self._records):
            self._check_comments(comments)
            self._num_comments += len(comments)
            if self._has_header and len(rows) and rows.lines[0] == self._first_line:
                rows = rows[1:]
            if len(rows):
                self._num_rows += len(rows)
                yield self._parse(rows, wanted.positions())
        if self._num_rows == 0:
            raise self._no_rows(f"only the header {show(self._first)}")

    def summary(self) -> str:
        """How the file was read; complete once `batches` has ended."""
        parts = [f"{self._num_rows:,} rows", f"{self._dialect.name}-separated", self._names_from]
        if self._dialect.drops_dicts:
            parts.append("attributes in {...} not used")
        if self._num_comments:
            parts.append(f"comment lines skipped: {self._num_comments:,}")
        return ", ".join(parts)

    def close(self) -> None:
        self._stream.close()

    def _first_lines(self, blocks: Iterator[bytes]) -> tuple[list[bytes], list[str]]:
        skip = b"" if self._options.comments is False else rb"(?![ \t]*[#%])"
        pattern = re.compile(rb"(?m)^" + skip + rb"(?![ \t,;]*$).+")
        head: list[bytes] = []
        lines: list[str] = []
        size = 0
        for block in blocks:
            head.append(block)
            for found in pattern.finditer(block):
                lines.append(found[0].decode())
                size += len(found[0])
                if len(lines) >= _SAMPLE_ROWS or (size > _SAMPLE_BYTES and len(lines) >= 4):
                    return head, lines
        if lines:
            return head, lines
        if skip and any(b"#" in block or b"%" in block for block in head):
            raise self._no_rows("only comments. If ids start with # or %, pass --no-comments")
        raise self._no_rows("an empty file")

    def _no_rows(self, got: str) -> ValueError:
        return NoRowsError(*input_error(self.path, f"Expected at least one row, got {got}.").args)

    def _ambiguous_header(self) -> ValueError:
        flag = self._options.flag("header")
        problem = (
            f"Expected a clear header or a clear row of data, got {show(self._first)}, which may "
            f"be either. Pass --{flag} or --no-{flag}."
        )
        return input_error(self.path, problem, line=self._first_line)

    def _refuse_title(self, has_header: bool) -> None:
        """A spreadsheet pads a title to the table's width, so no ragged row gives it away."""
        if not self._below:
            return
        second, *rest = self._below
        alone = len(second) > 1 and not any(self._first[1:]) and not is_number(self._first[0])
        if (
            (has_header or alone)
            and is_header(second, rest, [0], lambda _: False)
            and (alone or has_column_names(second))
        ):
            problem = (
                f"Expected one header, got {show(self._first)} above {show(second)}. Start a "
                f"title with #, or pass --{self._options.flag('header')} if the second is data."
            )
            raise input_error(self.path, problem, line=self._first_line)

    def _comment_above(self) -> tuple[int, list[str]] | None:
        """The last comment before the rows, if it has a word per column as SNAP's files do."""
        for _, comments in reversed(self._head):
            above = comments.where(comments.lines < self._first_line)
            if len(above):
                text = above.text[-1].as_py().lstrip("#% \t")
                fields = self._dialect.split(text)
                return (int(above.lines[-1]), fields) if len(fields) == len(self._first) else None
        return None

    def _check_comments(self, comments: Records) -> None:
        """Stops at a comment that may be a row whose id is a hashtag or a spreadsheet's #N/A."""
        if self._options.comments is not None or not len(comments):
            return
        numeric_ids = all(is_number(row[0]) for row in self.sample)
        tight = comments.where(matches(comments.text, r"[ \t]*[#%][^#% \t\n][^\n]*\n"))
        for text, line in zip(tight.text.to_pylist(), tight.lines.tolist(), strict=True):
            fields = self._dialect.split(text)
            if len(fields) != self.columns.width or line == self._names_line:
                continue
            # Among numeric ids, "#12 13" is a row switched off and "#two words" is a remark.
            if numeric_ids and (is_number(fields[0][1:]) or not any(map(is_number, fields[1:]))):
                continue
            problem = (
                f"Expected a clear comment or a clear row, got {show(text.strip())}, which may be "
                "either. Pass --comments to skip such lines, or --no-comments to read them."
            )
            raise input_error(self.path, problem, line=line)

    def _check_widths(self, rows: Records) -> None:
        for text, line in zip(rows.text.to_pylist(), rows.lines.tolist(), strict=True):
            width = len(self._dialect.split(text))
            if width != self.columns.width:
                problem = (
                    f"Expected {self.columns.width} {self._dialect.name}-separated fields, as on "
                    f"line {self._first_line}, got {width}: {show(text.strip())}. (A title must "
                    f"start with #; {self._delimiter_flag} sets another delimiter.)"
                )
                column = f"column {min(width, self.columns.width)}"
                raise input_error(self.path, problem, line=line, column=column)

    def _parse(self, records: Records, positions: list[int]) -> Rows:
        content = as_plain_csv(records, self._dialect)
        longest = pc.max(pc.binary_length(records.text)).as_py()
        wanted = [str(position) for position in positions]
        try:
            table = csv.read_csv(
                pa.BufferReader(pa.py_buffer(content)),
                csv.ReadOptions(
                    column_names=[str(i) for i in range(self.columns.width)],
                    block_size=max(_ARROW_BLOCK_BYTES, 2 * longest, 1024 * self.columns.width),
                    # Arrow's threads can outlive the call holding `content`, and abort the
                    # interpreter if they release it while it exits.
                    use_threads=False,
                ),
                csv.ParseOptions(delimiter=self._dialect.delimiter, newlines_in_values=True),
                csv.ConvertOptions(
                    include_columns=wanted,
                    column_types=dict.fromkeys(wanted, pa.string()),
                    check_utf8=False,
                ),
            )
            if table.num_rows != len(records):
                raise pa.ArrowInvalid(f"{table.num_rows} rows where {len(records)} were counted")
        except pa.ArrowInvalid as error:
            self._check_widths(records)
            problem = f"Expected {self._dialect.name}-separated rows from here on, got: {error}"
            raise input_error(self.path, problem, line=int(records.lines[0])) from None
        values = {
            position: pc.utf8_trim_whitespace(column.combine_chunks())
            for position, column in zip(positions, table.columns, strict=True)
        }
        return Rows(self.columns, values, records.lines)
