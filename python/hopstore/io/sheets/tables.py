"""Sheets with an Arrow schema, and the one over a table in memory."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from hopstore.io.importing.roles import is_id_name
from hopstore.io.sheets.rows import Columns, Rows, input_error, is_list, is_text
from hopstore.io.sheets.sheet import Role, Wanted
from hopstore.io.sheets.typed import (
    PEEK_ROWS,
    TypedSheet,
    batch_rows,
    plain,
    require_row_width,
    row_bytes,
)

# A column's name, and its field in the schema or the numbers of a RangeIndex, which has none.
_Column: TypeAlias = tuple[str, int | range]


class SchemaSheet(TypedSheet):
    """Has the fields of a schema as its columns, but for where pandas' index goes."""

    def __init__(
        self, path: Path, schema: pa.Schema, role: Role, description: str, total: int
    ) -> None:
        if not schema.names:
            raise input_error(path, "Expected at least one column, got none.")
        for kind in schema.types:
            require_row_width(path, getattr(kind, "list_size", 0))
        self._shown, self._hidden = _arrange(schema, role, total)
        self._head: Rows | None = None
        names = [name for name, _ in self._shown]
        super().__init__(Columns(path, len(names), names, "row"), description, total)

    @abstractmethod
    def _fields(self, fields: list[int]) -> Iterator[list[pa.Array]]:
        """Yield batches of one or more fields of the schema, as `plain` arrays."""

    def _first(self, fields: list[int]) -> list[pa.Array] | None:
        return next((each for each in self._fields(fields) if len(each[0])), None)

    def settle_header(
        self,
        wanted: Sequence[str | None],
        id_columns: Sequence[int],
        is_known_id: Callable[[str], bool],
        *,
        presume: bool | None = None,
    ) -> None:
        if asked := [each for each in self._hidden if each[0] in wanted]:
            self._shown, self._head = self._shown + asked, None
            self._hidden = [each for each in self._hidden if each not in asked]
            names = [name for name, _ in self._shown]
            self.columns = replace(self.columns, width=len(names), names=names)

    def peek(self) -> Rows:
        if self._head is None:
            positions = range(self.columns.width)
            fields = self._fields_of(positions)
            arrays = self._first(fields) or [pa.nulls(0)] * len(fields)
            self._head = self._rows(positions, fields, [each[:PEEK_ROWS] for each in arrays], 0)
        return self._head

    def summary(self) -> str:
        stored = [name for name, source in self._hidden if isinstance(source, int)]
        return super().summary() + f", without pandas' index {', '.join(stored)}" * bool(stored)

    def _read(self, wanted: Wanted) -> Iterator[Rows]:
        positions, start = wanted.positions(), 0
        fields = self._fields_of(positions)
        for arrays in self._fields(fields):
            yield self._rows(positions, fields, arrays, start)
            start += len(arrays[0])

    def _fields_of(self, positions: Sequence[int]) -> list[int]:
        sources = (self._shown[each][1] for each in positions)
        return sorted(each for each in sources if isinstance(each, int)) or [0]

    def _rows(
        self, positions: Sequence[int], fields: list[int], arrays: list[pa.Array], start: int
    ) -> Rows:
        lines = range(start, start + len(arrays[0]))
        of_field, values = dict(zip(fields, arrays, strict=True)), {}
        for position in positions:
            if isinstance(source := self._shown[position][1], range):
                steps = np.arange(lines.start, lines.stop)
                values[position] = pa.array(source.start + source.step * steps)
            else:
                values[position] = of_field[source]
        return Rows(self.columns, values, lines)


class TableSheet(SchemaSheet):
    """`name` stands for the table in messages. `role` decides only where pandas' index goes."""

    def __init__(self, table: pa.Table, name: str | Path, role: Role = "edges") -> None:
        super().__init__(Path(name), table.schema, role, "in memory", table.num_rows)
        self._table = table

    def _fields(self, fields: list[int]) -> Iterator[list[pa.Array]]:
        for batch in self._table.select(fields).to_batches():
            for piece in pieces(batch.columns):
                yield [plain(each) for each in piece]


def pieces(arrays: list[pa.Array]) -> Iterator[list[pa.Array]]:
    """Cut columns into batches, without copying."""
    step = batch_rows(sum(map(row_bytes, arrays)), len(arrays))
    for start in range(0, len(arrays[0]), step):
        yield [each[start : start + step] for each in arrays]


def _arrange(schema: pa.Schema, role: Role, total: int) -> tuple[list[_Column], list[_Column]]:
    """The columns to show, and those that are read only if asked for by name.

    pandas stores its index last. Where that holds ids, it goes first, as in `to_csv`.
    """
    index = _index(schema, total)
    in_index = {source for _, source in index}
    own: list[_Column] = [(n, i) for i, n in enumerate(schema.names) if i not in in_index]
    named = [each for each in index if not each[0].startswith("__index_level_")]
    unnamed = [each for each in index if each not in named]
    if role == "edges":
        return (index + own, []) if len(index) == 2 else (own + named, unnamed)
    if named or len(unnamed) != 1 or any(is_id_name(name) for name, _ in own):
        has_own_id = any(name.casefold() == "id" for name, _ in own)
        is_id = not has_own_id or any(is_id_name(name) for name, _ in named)
        return named + own if is_id else own + named, unnamed

    source = unnamed[0][1]
    if isinstance(source, range) and (source.start, source.step) == (0, 1) and role != "split":
        return own, unnamed
    # Without a name it is most often what is left of row numbers, unless nothing else can be ids.
    first = schema.field(own[0][1]).type if own else pa.float32()
    has_no_ids = pa.types.is_floating(first) or is_list(first) or (role == "split" and len(own) < 2)
    if has_no_ids or (isinstance(source, int) and is_text(schema.field(source).type)):
        return [("index", source), *own], []
    return own, unnamed


def _index(schema: pa.Schema, total: int) -> list[_Column]:
    levels: list[_Column] = [
        (name, i) for i, name in enumerate(schema.names) if name.startswith("__index_level_")
    ]
    try:
        for each in json.loads(schema.metadata[b"pandas"])["index_columns"]:
            if isinstance(each, dict):
                numbers = range(each["start"], each["stop"], each["step"])
                np.array([numbers.start, numbers.stop, numbers.step], np.int64)
                name = "__index_level_0__" if each["name"] is None else str(each["name"])
                if total == len(numbers) and name not in schema.names:
                    levels.append((name, numbers))
            elif (field := schema.get_field_index(each)) >= 0 and (each, field) not in levels:
                levels.append((each, field))
    except (TypeError, LookupError, ValueError, OverflowError, RecursionError):
        pass  # Other writers leave no such note.
    return levels
