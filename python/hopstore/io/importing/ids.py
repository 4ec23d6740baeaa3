"""Checks columns of ids, and hands them over as int64 or as strings."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hopstore.io.importing.report import Warn
from hopstore.io.sheets.rows import Rows, is_number, is_text, matches, show

_INTEGER = r"0|-?[1-9][0-9]*"
# As pandas writes a column that had a NaN, and as numpy.savetxt and R write integers. Without its
# sign, an exponent may be part of a hash or a catalogue number.
_POINT_ZERO = rf"(?:{_INTEGER})\.0+"
_EXPONENT = r"-?[0-9](?:\.[0-9]+)?[eE]\+[01][0-9]"


class IdReader:
    """Reads the ids of one node type batch by batch, and watches for words among integers."""

    def __init__(self, *, takes_floats: bool = False) -> None:
        """With `takes_floats`, 1.0 is 1 for as long as no id is a word."""
        self._takes_floats = takes_floats
        self._first_float = ""
        self._has_points: dict[tuple[Path, int], bool] = {}  # By file and column.
        self._num_integers = self._num_ids = 0
        self._first_word = self._place = ""

    def contradiction(self) -> ValueError | None:
        """The error of having taken floats for integers, if ids have turned out to be strings."""
        if not (self._first_float and self._first_word):
            return None
        return ValueError(
            f"[import] {self._place}: Expected a whole number written like {self._first_float}, "
            f"got {show(self._first_word)}. To keep all ids as written, save the pipe to a file."
        )

    def read(self, rows: Rows, position: int) -> pa.Array:
        values = rows.values[position]
        if values.null_count:
            raise rows.error(pc.index(values.is_null(), True).as_py(), position, "a node id")
        self._num_ids += len(values)
        # Integers may be text that the fast path has parsed, below rows written like 7.0.
        if is_text(values.type) or not self._keeps_style(rows, position, False):
            return self._read_text(rows, position)
        self._num_integers += len(values)
        if pa.types.is_floating(values.type):
            return _whole_floats(rows, position)
        if pa.types.is_integer(values.type) or getattr(values.type, "scale", None) == 0:
            with suppress(pa.ArrowInvalid):
                return values.cast(pa.int64())
            return values.cast(pa.large_string())
        raise rows.error(0, position, "node ids that are integers or strings")

    def _read_text(self, rows: Rows, position: int) -> pa.Array:
        text = rows.text(position)
        with suppress(pa.ArrowInvalid):
            text[:16].cast(pa.int64())  # A cast is slow to fail: it goes on to the end.
            integers = text.cast(pa.int64())
            # The way back tells 007, -0 and 0x10 from the numbers that they parse as.
            if integers.cast(text.type).equals(text) and self._keeps_style(rows, position, False):
                self._num_integers += len(text)
                return integers
        if (integers := self._from_floats(rows, position, text)) is not None:
            self._num_integers += len(text)
            return integers

        if not (whole := matches(text, r"[^\n]+")).all():
            row = int(whole.argmin())
            expected = "a node id on one line" if text[row].as_py() else "a node id"
            raise rows.error(row, position, expected)
        if (name := rows.columns.name(position)) and (row := pc.index(text, name).as_py()) >= 0:
            others = [each for each in rows.values if each != position]
            if others and all(rows.values[i][row].as_py() == rows.columns.name(i) for i in others):
                raise rows.error(row, position, "a node id", "The header is repeated there.")
        is_integer = matches(text, _INTEGER)
        self._num_integers += int(is_integer.sum())
        follows_points = self._has_points.get((rows.columns.path, position), False)
        if not self._first_word and (follows_points or not is_integer.all()):
            row = int((matches(text, _POINT_ZERO) if follows_points else is_integer).argmin())
            self._first_word, self._place = text[row].as_py(), rows.place(row, position)
        return text.cast(pa.large_string())

    def _keeps_style(self, rows: Rows, position: int, has_points: bool) -> bool:
        """No tool writes both 7 and 7.0 in one column, so there they are two nodes."""
        return self._has_points.setdefault((rows.columns.path, position), has_points) == has_points

    def _from_floats(self, rows: Rows, position: int, text: pa.Array) -> pa.Array | None:
        if not self._takes_floats or self._first_word:
            return None
        has_points = bool(matches(text[:1], _POINT_ZERO)[0])
        pattern = f"{_POINT_ZERO if has_points else _INTEGER}|{_EXPONENT}"
        if not (matches(text, pattern).all() and self._keeps_style(rows, position, has_points)):
            return None
        values = text.cast(pa.float64()).to_numpy()
        if not _is_exact(values).all():
            return None
        if not self._first_float:
            row = int(matches(text, _INTEGER).argmin())
            self._first_float = f"{show(text[row].as_py())} ({rows.place(row, position)})"
        return pa.array(values.astype(np.int64))

    def finish(self, warn: Warn) -> None:
        """Warn of ids that may be a typo among integers, or integers written as 1.0."""
        if self._first_float:
            warn(
                f"Ids written like {self._first_float} are taken as the integers that they equal. "
                "If a spreadsheet has rounded them, distinct nodes are merged."
            )
        word = self._first_word
        is_float = is_number(word) and not word.isdigit()
        if word and (is_float or 4 * self._num_integers >= self._num_ids):
            warn(
                f"{self._place}: {show(word)} is not a plain integer, so all ids are kept as "
                f"strings, spelled as written ({self._num_integers:,} of the {self._num_ids:,} "
                "read are integers)."
            )


def _is_exact(values: NDArray[Any]) -> NDArray[np.bool_]:
    limit = 2.0 ** (np.finfo(values.dtype).nmant + 1)
    return np.asarray((np.abs(values) < limit) & (values == np.trunc(values)))


def _whole_floats(rows: Rows, position: int) -> pa.Array:
    values = rows.values[position].to_numpy()
    if not (is_exact := _is_exact(values)).all():
        bits = np.finfo(values.dtype).nmant + 1
        expected = (
            f"a node id that is whole and below 2^{bits}, where {values.dtype} starts to round"
        )
        raise rows.error(int(is_exact.argmin()), position, expected)
    return pa.array(values.astype(np.int64))
