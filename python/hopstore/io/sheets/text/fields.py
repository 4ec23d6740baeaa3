"""Splits rows into fields, all in one array, so that a wide table costs no more than a tall one."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hopstore.io.sheets.rows import matches
from hopstore.io.sheets.text.dialect import QUOTED, WHITESPACE, Dialect
from hopstore.io.sheets.text.records import Records, bounds_of, content_of, strings

_LF, _SPACE, _TAB, _QUOTE = b'\n \t"'


class Fields:
    """Row i has `counts[i]` of the `values` from `starts[i]`, without quotes and padding."""

    def __init__(self, records: Records, dialect: Dialect) -> None:
        self.records = records
        # Delimiters and quotes become spaces, which are trimmed along with the padding.
        text = content_of(records.text).copy()
        quotes = _field_quotes(text, records, dialect)
        is_gap = (text == _LF) | (text == ord(dialect.delimiter))
        if dialect.delimiter == WHITESPACE:
            is_gap |= text == _TAB
        if quotes is not None:
            is_gap &= ~np.logical_xor.accumulate(quotes)
        if dialect.delimiter == WHITESPACE:
            ends = np.flatnonzero(is_gap[1:] > is_gap[:-1]) + 1
            row_bounds = bounds_of(records.text)
            stops = np.searchsorted(ends, row_bounds[1:] - row_bounds[0])
        else:
            ends = np.flatnonzero(is_gap)
            stops = np.flatnonzero(text[ends] == _LF) + 1
            text[ends] = _SPACE
        self.counts = np.diff(stops, prepend=0)
        self.starts = stops - self.counts

        has_doubled = quotes is not None and _blank_out(text, np.flatnonzero(quotes))
        bounds = np.zeros(len(ends) + 1, np.int32)
        bounds[1:] = ends
        values = strings(text, bounds)
        values = pc.replace_substring(values, "\0", "") if has_doubled else values
        self.values: pa.StringArray = pc.utf8_trim_whitespace(values)

    def __len__(self) -> int:
        return len(self.counts)

    def row(self, row: int) -> list[str]:
        return list(self.values.slice(self.starts[row], self.counts[row]).to_pylist())

    def filled(self) -> NDArray[np.int64]:
        """How many fields each row has without the empty ones at its end."""
        is_filled = np.diff(bounds_of(self.values)) > 0
        stops = np.arange(1, len(is_filled) + 1, dtype=np.int32) * is_filled
        return np.asarray(np.maximum(np.maximum.reduceat(stops, self.starts) - self.starts, 0))

    def take(self, positions: Sequence[int], rows: slice = slice(None)) -> pa.StringArray:
        """Those columns, one after the other. Fields that a row lacks are empty."""
        columns = np.array(positions, np.int32)[:, None]
        places = (columns + self.starts[rows].astype(np.int32)).ravel()
        if columns.max(initial=0) < self.counts[rows].min(initial=1 << 30):
            return self.values.take(places)
        lacking = (columns >= self.counts[rows]).ravel()
        return self.values.take(pa.array(places, mask=lacking)).fill_null("")


class ColumnSlices(Mapping[int, pa.Array]):
    """The first `width` columns as `Fields.take` gives them, each cut out when it is asked for."""

    def __init__(self, values: pa.Array, width: int) -> None:
        self._values = values
        self._width = width

    def __getitem__(self, position: int) -> pa.Array:
        if not 0 <= position < self._width:
            raise KeyError(position)
        length = len(self._values) // self._width
        return self._values.slice(position * length, length)

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._width))

    def __len__(self) -> int:
        return self._width


def _field_quotes(
    text: NDArray[np.uint8], records: Records, dialect: Dialect
) -> NDArray[np.bool_] | None:
    """Where the quotes are, but for those in a bare field such as `5" disk`. None if nowhere."""
    quotes = np.asarray(text == _QUOTE)
    if not quotes.any():
        return None
    if dialect.delimiter == WHITESPACE:
        return quotes
    mark, quoted = dialect.mark, rf"{dialect.padding}{QUOTED}{dialect.padding}"
    is_strict = matches(records.text, rf'(?:(?:{quoted}|[^{mark}\n"]*)[{mark}\n])*')
    field = re.compile(rf"(?:{quoted}|([^{mark}\n]*))[{mark}\n]".encode())
    bounds = bounds_of(records.text) - bounds_of(records.text)[0]
    for row in np.flatnonzero(~is_strict).tolist():
        for found in field.finditer(text.data, int(bounds[row]), int(bounds[row + 1])):
            if found[1]:
                quotes[found.start() : found.end()] = False
    return quotes


def _blank_out(text: NDArray[np.uint8], quotes: NDArray[np.intp]) -> bool:
    """Turn the quotes around fields to spaces, and "" to a quote and a NUL. Say if "" occurs."""
    closing = quotes[1::2]
    doubled = closing[text[closing + 1] == _QUOTE]
    text[quotes] = _SPACE
    text[doubled], text[doubled + 1] = _QUOTE, 0
    return len(doubled) > 0
