"""A delimited text file as a sheet."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow.compute as pc

from hopstore.io.sheets.rows import Columns, Rows, input_error, is_number, is_position, show
from hopstore.io.sheets.sheet import ReadOptions, Sheet, Wanted
from hopstore.io.sheets.streams import ByteStream
from hopstore.io.sheets.text.asides import Asides
from hopstore.io.sheets.text.blocks import Blocks
from hopstore.io.sheets.text.body import Body
from hopstore.io.sheets.text.decimals import with_points
from hopstore.io.sheets.text.fields import ColumnSlices
from hopstore.io.sheets.text.header import counts_columns, has_column_names, has_integers, is_header
from hopstore.io.sheets.text.top import Top, no_rows

_SAMPLE_ROWS = 200
_SAMPLE_FIELDS = 20_000


class TextFile(Sheet):
    """Opening reads the top; `settle_header` and then `batches` are each called once."""

    def __init__(self, stream: ByteStream, options: ReadOptions) -> None:
        self.path = stream.path
        self._stream = stream
        self._options = options
        self._source = Blocks(stream, options)
        self._top = top = Top(self._source, options)
        self._dialect, width = top.cutter.dialect, top.shape.width
        self.columns = Columns(self.path, width)
        self.is_symmetric, self.is_bipartite = top.claims.is_symmetric, top.claims.is_bipartite
        is_settled = options.comments is not None or top.claims.is_konect
        self._asides = Asides(self.path, self._dialect, width, is_settled=is_settled)
        self._body = Body(self._source, top.cutter, top.shape, options, self._asides.note)

        count = min(len(top.fields), _SAMPLE_ROWS, max(4, _SAMPLE_FIELDS // width))
        sample = with_points(top.fields.take(range(width), slice(count))).to_pylist()
        self._first, *self._below = (sample[row::count] for row in range(count))
        self._first_line = int(top.cut.rows.lines[0])
        self._has_header = self._has_ids = False
        self._names_from = "no header"
        self._doubts: list[str] = []
        self._num_rows = self._last_line = 0

    @property
    def sample(self) -> list[list[str]]:
        return self._below if self._has_header else [self._first, *self._below]

    def mentions(self, value: str) -> bool:
        fields = self._top.fields
        if not value or not value.isprintable():
            return False
        return bool(pc.index(fields.values.slice(fields.counts[0]), value).as_py() >= 0)

    def settle_header(
        self,
        wanted: Sequence[str | None],
        id_columns: Sequence[int],
        is_known_id: Callable[[str], bool],
        *,
        presume: bool | None = None,
    ) -> None:
        verdict = presume if self._options.header is None else self._options.header
        if verdict is None and self._top.starts_with_data:
            verdict = False
        names = {each.casefold() for each in wanted if each and not is_position(each)}
        comment = self._comment_above()
        if verdict is None and names & {each.casefold() for each in self._first}:
            verdict = True
        if verdict is None and comment and names & {each.casefold() for each in comment[1]}:
            verdict = False
        is_guessed = verdict is None
        if is_guessed:
            verdict = is_header(self._first, self._below, id_columns, is_known_id)
            if not verdict and counts_columns(self._first, self._below):
                verdict = self._doubt_counted_header(verdict)
        self._refuse_title(verdict, is_guessed=is_guessed)
        if verdict is None and (names or (comment and has_column_names(comment[1]))):
            verdict = False  # A name that is not found gets the better message.
        if verdict is None:
            raise self._ambiguous_header()

        self._has_header, width = verdict, self.columns.width
        if not verdict:
            self._doubt_decimal_commas()
        if verdict:
            found = self._top.fields.row(0)[:width]
            self.columns = Columns(self.path, width, found, names_line=self._first_line)
            self._names_from = f"header on line {self._first_line}"
        elif comment and (names or has_column_names(comment[1])):
            self._asides.names_line, found = comment
            self.columns = Columns(self.path, width, found, names_line=comment[0])
            self._names_from = f"column names in the comment on line {comment[0]}"

    def peek(self) -> Rows:
        self._require_rows()
        rows, width = slice(int(self._has_header), None), self.columns.width
        values = ColumnSlices(with_points(self._top.fields.take(range(width), rows)), width)
        lines = self._top.cut.rows.lines[rows]
        return Rows(self.columns, values, lines)

    def batches(self, wanted: Wanted) -> Iterator[Rows]:
        self._has_ids = bool(wanted.exact)
        self._asides.has_numeric_ids = all(is_number(row[0]) for row in self.sample)
        self._asides.first_row = self._first_line
        self._asides.note(self._top.cut)
        self._require_rows()
        top = self._top.cut.rows[int(self._has_header) :]
        for rows in self._body.batches(self.columns, wanted, top):
            self._num_rows += len(rows)
            self._last_line = int(rows.lines[-1])
            self._refuse_cut_edge(rows)
            yield rows

    def summary(self) -> str:
        top, notes = self._top, self._source.decoder.notes()
        parts = [f"{self._num_rows:,} rows", *notes, f"{self._dialect.name}-separated"]
        parts += ["decimal commas"] * (self._body.decimals.mark == ",")
        parts.append("KONECT's layout" if top.claims.is_konect else self._names_from)
        parts += ["attributes in {...} not used"] * self._dialect.drops_dicts
        parts += [f"lines skipped at the top: {top.num_skipped:,}"] * (top.num_skipped > 0)
        parts += self._asides.notes()
        parts += ["no line end after the last row"] * self._is_last_row_open()
        return ", ".join(parts)

    def warnings(self) -> list[str]:
        warnings = [*self._source.decoder.warnings(), *self._doubts]
        declared, gap = self._top.claims.num_rows, self._asides.first_gap
        if declared is not None and self._num_rows < declared:
            warnings.append(
                f"{self.path}: its comments count {declared:,} edges, but it has "
                f"{self._num_rows:,} rows. It may be incomplete."
            )
        if not self._has_ids and gap is not None and gap < self._last_line:
            warnings.append(
                f"{self.path}, line {gap}: a blank row is skipped. If it stands for a node, the "
                "rows below it go to the wrong ones."
            )
        return warnings

    def progress(self) -> float | None:
        return self._stream.progress()

    def close(self) -> None:
        self._stream.close()

    def _require_rows(self) -> None:
        if self._has_header and not self._below:
            got = f"only the header {show(self._first)}"
            if (self._top.cut.comments.lines > self._first_line).any():
                got += " and comments. If ids start with # or %, pass --no-comments"
            raise no_rows(self.path, got)

    def _is_last_row_open(self) -> bool:
        return self._source.lacks_last_line_end and self._last_line == self._source.line - 1

    def _refuse_cut_edge(self, rows: Rows) -> None:
        """An edge has no empty fields, so the likely cause of one at the very end is named."""
        last = self.columns.width - 1
        if self._options.role != "edges" or last not in rows.values or not self._is_last_row_open():
            return
        if rows.values[last][-1].as_py() == "":
            advice = "The file ends there without a line end, so it may be incomplete."
            raise rows.error(len(rows) - 1, last, "a value", advice)

    def _doubt_counted_header(self, verdict: bool | None) -> bool | None:
        """A first row 0, 1, 2 is the more likely pandas' header, the less it is like the rest."""
        width, is_features = self.columns.width, self._options.role == "features"
        are_whole = list(map(has_integers, zip(*self._below, strict=True)))
        is_binary = width > 2 and all(each in ("0", "1") for row in self._below for each in row)
        if is_features and (is_binary or not any(are_whole)):
            return None
        # Edges that start with 0,1 go on with small ids.
        is_apart = self._options.role == "edges" and all(
            len(value) > 2 for row in self._below for value in row[:2]
        )
        if is_apart or not all(are_whole) or width > (2 if is_features else 3):
            flag = self._options.flag("header")
            self._doubts.append(
                f"{self.path}, line {self._first_line}: {show(self._first)} is read as a row, "
                f"though pandas writes such a header. --{flag} or --no-{flag} settles it."
            )
        return verdict

    def _doubt_decimal_commas(self) -> None:
        options, rows = self._options, self.sample
        is_open = options.role == "features" and not (options.decimal or options.delimiter)
        if not is_open or self._dialect.delimiter != "," or self.columns.width != 2:
            return
        is_fraction = all(a.lstrip("-").isdigit() and b.isdigit() for a, b in rows)
        if is_fraction and any(b not in ("0", "1") for _, b in rows):
            self._doubts.append(
                f"{self.path}, line {self._first_line}: {show(','.join(rows[0]))} is read as two "
                f"integers. Pass --{options.flag('decimal')} comma if it is one fraction, or else "
                f"--{options.flag('delimiter')} comma."
            )

    def _ambiguous_header(self) -> ValueError:
        flag = self._options.flag("header")
        problem = (
            f"Expected a clear header or a clear row of data, got {show(self._first)}, which may "
            f"be either. Pass --{flag} or --no-{flag}."
        )
        return input_error(self.path, problem, line=self._first_line)

    def _refuse_title(self, verdict: bool | None, *, is_guessed: bool) -> None:
        """Stops at a title that is as wide as the table, if it was not clear enough to skip."""
        if not self._below or self._options.skip is not None or not (is_guessed or verdict):
            return
        first, (second, *rest) = self._first, self._below
        is_alone = len(first) > 1 and not any(first[1:]) and not is_number(first[0])
        below = is_header(second, rest, [0], lambda _: False)
        if is_alone:
            is_suspect = bool(below) or (verdict is not False and not any(map(is_number, second)))
        else:
            is_suspect = (
                is_guessed and verdict is not False and bool(below) and has_column_names(second)
            )
        if is_suspect:
            flag, line = f"--{self._options.flag('skip')}", self._first_line
            problem = (
                f"Expected one header, got {show(first)} above {show(second)}. Pass {flag} "
                f"{line} if the first is a title, or else {flag} {line - 1}."
            )
            raise input_error(self.path, problem, line=line)

    def _comment_above(self) -> tuple[int, list[str]] | None:
        """The last comment before the rows, if it has a word per column as SNAP's files do."""
        comments = self._top.cut.comments
        count = int(comments.lines.searchsorted(self._first_line))
        if not count or self._top.claims.is_konect:
            return None
        fields = self._dialect.split(comments.text[count - 1].as_py().lstrip("#% \t"))
        width = self.columns.width
        if len(fields) < width or any(fields[width:]):
            return None
        return int(comments.lines[count - 1]), fields[:width]
