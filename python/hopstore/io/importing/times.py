"""Reads times as int64. Integers stay; fractional seconds and dates become microseconds."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hopstore.io.importing.numbers import read_numbers
from hopstore.io.importing.plan import TimeColumn
from hopstore.io.sheets.rows import NUMBER, Rows, is_number, is_text, matches

UNITS = ("s", "ms", "us", "ns")

_MICROSECONDS = {"s": 1_000_000, "ms": 1_000, "us": 1}
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_ISO = re.compile(
    r"(\d{4})([-/.])(\d\d?)\2(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d)(?:[.,](\d+))?)?)?"
    r" ?(?:Z|UTC|GMT|([-+])(\d\d):?(\d\d)?)?)?"
)


class LateFractionError(ValueError):
    """Times that were taken as integers turn out to be seconds, so they must be read again."""

    def __init__(self, cause: ValueError, owner: str) -> None:
        super().__init__(*cause.args)
        self.owner = owner


class Clock:
    """Reads the times of one type. `owner` names that in the manifest."""

    def __init__(self, column: TimeColumn, owner: str, *, is_fractional: bool = False) -> None:
        self.column = column.column
        self.place = ""  # Of the first time.
        self._owner = owner
        self._unit = column.unit or ("s" if is_fractional else None)
        self._format = column.format
        self._has_dates: bool | None = None

    @property
    def is_microseconds(self) -> bool:
        return bool(self._unit or self._has_dates)

    @property
    def needs_spelling(self) -> bool:
        """Whether 2024.10 differs from 2024.1."""
        return self._format is not None

    @property
    def meaning(self) -> str:
        if not self.is_microseconds:
            return "time"
        return f"time ({'dates' if self._has_dates else self._unit}, stored as microseconds)"

    def read(self, rows: Rows, position: int) -> NDArray[np.int64]:
        values, is_first = rows.values[position], self._has_dates is None
        if values.null_count:
            raise rows.error(pc.index(values.is_null(), True).as_py(), position, "a time")
        is_dated = pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)
        if is_first:
            self.place = rows.place(0, position)
            is_word = is_text(values.type) and not is_number(rows.text(position, 1)[0].as_py())
            self._has_dates = is_dated or is_word or self._format is not None
        if self._has_dates:
            return _timestamps(values) if is_dated else self._dates(rows, position)

        numbers = _numbers(rows, position)
        if numbers.dtype.kind == "f":
            whole = np.floor(numbers)
            if self._unit is None and (whole != numbers).any():
                if not is_first:
                    advice = "If the times are seconds, pass --time-unit s."
                    row = int((whole != numbers).argmax())
                    error = rows.error(row, position, "an integer like the times above", advice)
                    raise LateFractionError(error, self._owner)
                self._unit = "s"
            numbers, parts = whole.astype(np.int64), numbers - whole
        else:
            parts = None
        if self._unit == "ns":
            return np.asarray(numbers // 1000)
        scale = _MICROSECONDS[self._unit or "us"]
        if scale > 1 and not (fits := np.abs(numbers // 2) < (1 << 62) // scale - 1).all():
            expected = f"a time in {self._unit} whose microseconds fit 64 bits"
            raise rows.error(int(fits.argmin()), position, expected, "--time-unit sets the unit.")
        rest = 0 if parts is None else np.rint(parts * scale).astype(np.int64)
        return np.asarray(numbers * scale + rest)

    def _dates(self, rows: Rows, position: int) -> NDArray[np.int64]:
        text = rows.text(position)
        for zone in (None, "UTC") if self._format is None else ():
            with suppress(pa.ArrowInvalid):
                text[:16].cast(pa.timestamp("us", zone))  # A cast is slow to fail.
                return _timestamps(text.cast(pa.timestamp("us", zone)))
        encoded = text.dictionary_encode()
        times = np.empty(len(encoded.dictionary), np.int64)
        for i, spelling in enumerate(encoded.dictionary.to_pylist()):
            try:
                moment = _parse_date(spelling, self._format)
                moment = moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
                times[i] = (moment - _EPOCH) // timedelta(microseconds=1)
            except (ValueError, OverflowError, re.error):
                row = pc.index(text, spelling).as_py()
                if self._format is not None:
                    raise rows.error(row, position, f"a date like {self._format!r}") from None
                expected = "times that are all numbers, or all dates such as 2024-12-31 23:59:59"
                advice = "For other dates pass --time-format, such as '%d/%m/%Y' or '%m/%d/%Y'."
                raise rows.error(row, position, expected, advice) from None
        return np.asarray(times[encoded.indices.to_numpy()])


def _numbers(rows: Rows, position: int) -> NDArray[Any]:
    """int64, or float64 that is finite and small enough to hold every integer."""
    values = rows.values[position]
    if is_text(values.type) or pa.types.is_decimal(values.type):
        text = rows.text(position)
        if not (sound := matches(text, NUMBER)).all():
            raise rows.error(int(sound.argmin()), position, "a number like the times above")
        with suppress(pa.ArrowInvalid):
            whole = pc.replace_substring_regex(text, r"^\+|\.0*$", "")
            whole[:16].cast(pa.int64())  # A cast is slow to fail.
            return np.asarray(whole.cast(pa.int64()).to_numpy())
    elif pa.types.is_integer(values.type):
        with suppress(pa.ArrowInvalid):
            return np.asarray(values.cast(pa.int64()).to_numpy())
    numbers = read_numbers(rows, position).astype(np.float64, copy=False)
    if not (fits := np.abs(numbers) < 2.0**53).all():
        expected = "a time that is an int64, or a finite number below 2^53"
        raise rows.error(int(fits.argmin()), position, expected)
    return numbers


def _timestamps(values: pa.Array) -> NDArray[np.int64]:
    moments = values.to_numpy(zero_copy_only=False).astype("datetime64[us]")
    return np.asarray(moments.view(np.int64))


def _parse_date(text: str, pattern: str | None) -> datetime:
    if pattern is not None:
        return datetime.strptime(text, pattern)
    if not (found := _ISO.fullmatch(text)):
        raise ValueError(text)
    year, month, day, hour, minute, second, hours, minutes = (
        int(found[group] or 0) for group in (1, 3, 4, 5, 6, 7, 10, 11)
    )
    zone = timezone(timedelta(hours=hours, minutes=minutes) * (-1 if found[9] == "-" else 1))
    micro = int((found[8] or "").ljust(6, "0")[:6])
    return datetime(year, month, day, hour, minute, second, micro, zone)
