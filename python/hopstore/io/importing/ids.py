"""Checks columns of ids, and hands them over as int64 or as strings."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstore.io.importing.report import Warn
from hopstore.io.sheets.rows import Rows, is_number, is_text, matches, show

_INTEGER = r"0|-?[1-9][0-9]*"


class IdReader:
    """Reads the ids of one node type batch by batch, and watches for words among integers."""

    def __init__(self) -> None:
        self._num_integers = self._num_ids = 0
        self._first_word = self._place = ""

    def read(self, rows: Rows, position: int) -> pa.Array:
        values = rows.values[position]
        if values.null_count:
            raise rows.error(pc.index(values.is_null(), True).as_py(), position, "a node id")
        self._num_ids += len(values)
        if is_text(values.type):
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
            if integers.cast(text.type).equals(text):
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
        if not self._first_word and not is_integer.all():
            row = int(is_integer.argmin())
            self._first_word, self._place = text[row].as_py(), rows.place(row, position)
        return text.cast(pa.large_string())

    def finish(self, warn: Warn) -> None:
        """Warn of ids that may be a typo among integers, or integers written as 1.0."""
        word = self._first_word
        is_float = is_number(word) and not word.isdigit()
        if word and (is_float or 4 * self._num_integers >= self._num_ids):
            warn(
                f"{self._place}: {show(word)} is not a plain integer, so all ids are kept as "
                f"strings, spelled as written ({self._num_integers:,} of the {self._num_ids:,} "
                "read are integers)."
            )


def _whole_floats(rows: Rows, position: int) -> pa.Array:
    values = rows.values[position].to_numpy()
    bits = np.finfo(values.dtype).nmant + 1
    is_exact = (np.abs(values) < 2.0**bits) & (values == np.trunc(values))
    if not is_exact.all():
        expected = (
            f"a node id that is whole and below 2^{bits}, where {values.dtype} starts to round"
        )
        raise rows.error(int(is_exact.argmin()), position, expected)
    return pa.array(values.astype(np.int64))
