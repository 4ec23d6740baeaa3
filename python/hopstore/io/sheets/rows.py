"""What a reader hands to the importer: columns, batches of rows, and errors that point at them."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
MISSING = r"(?i:|na|n/a|#n/a|nan|null|none|\?|-)"

_NUMBER = re.compile(NUMBER)
_REPR = reprlib.Repr()
_REPR.maxstring = 80
_REPR.maxlist = 12


def show(value: object) -> str:
    """A value for a message, cut short if it is long."""
    return _REPR.repr(value)


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def is_position(column: str) -> bool:
    return re.fullmatch(r"-?[0-9]+", column) is not None


def matches(values: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Which strings match `pattern` from start to end."""
    found = pc.match_substring_regex(values, f"^(?:{pattern})$")
    return np.asarray(found.to_numpy(zero_copy_only=False), dtype=np.bool_)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def locate(path: object, line: int | None = None, column: str | None = None) -> str:
    return ", ".join(filter(None, [str(path), None if line is None else f"line {line}", column]))


def input_error(
    path: object, problem: str, *, line: int | None = None, column: str | None = None
) -> ValueError:
    return ValueError(f"[import] {locate(path, line, column)}: {problem}")


@dataclass(frozen=True)
class Columns:
    """A file's columns, and the user's ways to pick them."""

    path: Path
    width: int
    names: Sequence[str] | None = None
    unit: str = "line"  # What `Rows.lines` count: "line" from 1, or "row" from 0.
    names_line: int | None = None

    def name(self, position: int) -> str:
        return self.names[position] if self.names else ""

    def label(self, position: int) -> str:
        name = self.name(position)
        return f"column {position} ({show(name)})" if name else f"column {position}"

    def labels(self, positions: Sequence[int]) -> str:
        if len(positions) > 3 and list(positions) == list(range(positions[0], positions[-1] + 1)):
            return f"{self.label(positions[0])} to {self.label(positions[-1])}"
        more = f" and {len(positions) - 8:,} more" if len(positions) > 8 else ""
        return ", ".join(map(self.label, positions[:8])) + more

    def find(self, column: str, flag: str) -> int:
        """The position of a column given by position, by name, or by name in another case."""
        if is_position(column):
            if -self.width <= int(column) < self.width:
                return int(column) % self.width
            expected = f"a position in [{-self.width}, {self.width})"
        elif self.names is None:
            expected = "a position, since the file has no header"
        else:
            found = [i for i, name in enumerate(self.names) if name == column] or [
                i for i, name in enumerate(self.names) if name.casefold() == column.casefold()
            ]
            if len(found) == 1:
                return found[0]
            expected = f"a position or exactly one of the columns {show(list(self.names))}"
        problem = f"Expected {flag} to be {expected}, got {column!r}."
        raise input_error(self.path, problem, line=self.names_line)

    def find_all(self, columns: str, flag: str) -> list[int]:
        """The positions of a comma-separated list of columns and START:STOP slices."""
        positions: list[int] = []
        for column in split_list(columns):
            if bounds := re.fullmatch(r"(-?[0-9]+)?:(-?[0-9]+)?", column):
                start, stop = (None if each is None else int(each) for each in bounds.groups())
                part = range(self.width)[start:stop]
                if not part or max(abs(start or 0), abs(stop or 0)) > self.width:
                    problem = f"Expected {flag} to slice its {self.width} columns, got {column!r}."
                    raise input_error(self.path, problem)
                positions += part
            else:
                positions.append(self.find(column, flag))
        return positions


def split_list(columns: str) -> list[str]:
    return [column.strip() for column in columns.split(",") if column.strip()]


@dataclass(frozen=True)
class Rows:
    """A batch: the values of some columns by position, and the line of each row."""

    columns: Columns
    values: Mapping[int, pa.Array]
    lines: NDArray[np.int64] | range
    block: NDArray[Any] | None = None  # [rows, columns] All of `Wanted.block`, as numbers.
    are_positions: bool = False  # Whether ids are where a mask is set.

    def __len__(self) -> int:
        return len(self.lines)

    def line_numbers(self) -> NDArray[np.int64]:
        if isinstance(self.lines, range):
            return np.arange(self.lines.start, self.lines.stop, dtype=np.int64)
        return np.ascontiguousarray(self.lines, np.int64)

    def without_block(self) -> "Rows":
        return replace(self, block=None)

    def text(self, position: int, count: int | None = None) -> pa.Array:
        """A column, or its first `count` values, as strings. Nulls and lists are empty."""
        values = self.values[position][:count]
        if values.type not in (pa.string(), pa.large_string()):
            try:
                values = values.cast(pa.large_string())
            except pa.ArrowException:
                if count is None:
                    raise self.error(0, position, "numbers or text in UTF-8") from None
                values = pa.nulls(len(values), pa.large_string())
        return values.fill_null("") if values.null_count else values

    def place(self, row: int, position: int) -> str:
        columns = self.columns
        return f"{columns.path}, {columns.unit} {self.lines[row]}, {columns.label(position)}"

    def error(
        self, row: int, position: int, expected: str, advice: str = "", *, got: object = None
    ) -> ValueError:
        """`got` stands in for the field's value, where that is a list or is not among `values`."""
        values = self.values.get(position)
        if values is not None and not (is_list(values.type) and got is not None):
            got = values[row].as_py()
            got = str(got) if self.columns.unit == "line" and got is not None else got
        shown = "a null" if got is None else "an empty field" if got == "" else show(got)
        problem = f"Expected {expected}, got {shown}. {advice}"
        return ValueError(f"[import] {self.place(row, position)}: {problem.strip()}")
