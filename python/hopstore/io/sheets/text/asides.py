"""Counts the comments and blank rows of a table, and watches for any that may be data."""

import re
from pathlib import Path

import pyarrow.compute as pc

from hopstore.io.sheets.rows import input_error, is_number, matches, show
from hopstore.io.sheets.text.dialect import Dialect
from hopstore.io.sheets.text.records import Cut, Records

_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|NAME\?|[A-Z/0]+!)")


class Asides:
    """Set `has_numeric_ids`, `names_line` and `first_row` before the first `note`."""

    def __init__(self, path: Path, dialect: Dialect, width: int, *, is_settled: bool) -> None:
        self.has_numeric_ids = False
        self.names_line = 0  # Of a comment that names the columns.
        self.first_row = 0
        self.first_gap: int | None = None  # The line of a blank row that may be missing values.
        self._path = path
        self._dialect = dialect
        self._width = width
        self._is_settled = is_settled  # Whether comments are known to be that.
        self._num_comments = self._num_blanks = 0

    def note(self, cut: Cut) -> None:
        self._num_comments += len(cut.comments)
        self._num_blanks += len(cut.blanks)
        if len(cut.comments) and not self._is_settled:
            self._check(cut.comments)
        if len(cut.blanks) and self.first_gap is None:
            is_gap = cut.blanks.lines > self.first_row
            if self._width > 1:
                is_gap &= pc.binary_length(cut.blanks.text).to_numpy() >= self._width
            if is_gap.any():
                self.first_gap = int(cut.blanks.lines[is_gap.argmax()])

    def notes(self) -> list[str]:
        counts = {"comment lines": self._num_comments, "blank rows": self._num_blanks}
        return [f"{name} skipped: {count:,}" for name, count in counts.items() if count]

    def _check(self, comments: Records) -> None:
        """Stops at a comment that may be a row whose id is a hashtag or a spreadsheet's #N/A."""
        tight = comments.where(matches(comments.text, r"[ \t]*[#%][^#% \t\n][^\n]*\n"))
        for text, line in zip(tight.text.to_pylist(), tight.lines.tolist(), strict=True):
            fields = self._dialect.split(text)
            if len(fields) < self._width or any(fields[self._width :]) or line == self.names_line:
                continue
            # Among numeric ids, "#12 13" is a row switched off and "#two words" is a remark.
            is_clear = is_number(fields[0][1:]) or not any(map(is_number, fields[1:]))
            if self.has_numeric_ids and is_clear and not _SPREADSHEET_ERROR.fullmatch(fields[0]):
                continue
            problem = (
                f"Expected a clear comment or a clear row, got {show(text.strip())}, which may be "
                "either. Pass --comments to skip such lines, or --no-comments to read them."
            )
            raise input_error(self._path, problem, line=line)
