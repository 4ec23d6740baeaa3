"""Makes one sheet of ids and splits from a list of ids, or a mask, for each split."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from hopstore.io.sheets.rows import Columns, Rows, input_error, is_number, matches
from hopstore.io.sheets.sheet import SPLIT_OF, NoRowsError, Sheet, Wanted
from hopstore.io.sheets.text.header import has_column_names
from hopstore.io.sheets.typed import TypedSheet, no_rows

_FILLERS = {"idx", "index", "indices", "id", "ids", "nid", "nids", "nodes", "mask", "masks", ""}


def split_named(name: str) -> str | None:
    """The split of a key or a file's stem such as train, val_mask or idx_test."""
    words = [each for each in re.split(r"[-_]", name.lower()) if each not in _FILLERS]
    return SPLIT_OF.get(words[0]) if len(words) == 1 else None


class SplitLists(TypedSheet):
    """`lists` are names that `split_named` knows, each with what opens its sheet of one column."""

    is_keyed = True

    def __init__(
        self,
        path: Path,
        lists: Sequence[tuple[str, Callable[[], Sheet]]],
        release: Callable[[], None] = lambda: None,
    ) -> None:
        self._lists: list[tuple[str, Sheet]] = []
        self._masks: set[str] = set()
        with ExitStack() as stack:
            stack.callback(release)
            for name, opener in lists:
                try:
                    sheet = opener()
                except NoRowsError:
                    continue
                stack.callback(sheet.close)
                _require_one_column(sheet)
                if "mask" in name.lower() or sheet.peek().values[0].type == pa.bool_():
                    self._masks.add(name)
                self._lists.append((name, sheet))
            if not self._lists:
                raise no_rows(path)
            self._stack = stack.pop_all()
        kinds = [name + " (a mask)" * (name in self._masks) for name, _ in self._lists]
        columns = Columns(path, 2, ("id", "split"), "row")
        super().__init__(columns, f"the nodes of {', '.join(kinds)}", 0)

    def settle_header(
        self,
        wanted: Sequence[str | None],
        id_columns: Sequence[int],
        is_known_id: Callable[[str], bool],
        *,
        presume: bool | None = None,
    ) -> None:
        for name, sheet in self._lists:
            if sheet.columns.unit == "line":
                first, *below = (row[0] for row in sheet.sample[:2])
                is_data = _is_value(first) or (name not in self._masks and is_known_id(first))
                is_name = has_column_names([first]) or any(map(_is_value, below))
                sheet.settle_header([], [0], is_known_id, presume=is_name and not is_data)

    def peek(self) -> Rows:
        name, sheet = self._lists[0]
        return self._rows(name, sheet.peek(), self.columns, 0)

    def warnings(self) -> list[str]:
        return [each for _, sheet in self._lists for each in sheet.warnings()]

    def close(self) -> None:
        self._stack.close()

    def _read(self, wanted: Wanted) -> Iterator[Rows]:
        for name, sheet in self._lists:
            columns, start = replace(sheet.columns, width=2, names=self.columns.names), 0
            for rows in sheet.batches(Wanted([0])):
                yield self._rows(name, rows, columns, start)
                start += len(rows)
            if name in self._masks:
                self.masks = [*self.masks, (columns.path, start)]

    def _rows(self, name: str, rows: Rows, columns: Columns, start: int) -> Rows:
        ids, lines = rows.values[0], rows.lines
        if name in self._masks:
            if ids.type == pa.bool_() and not ids.null_count:
                is_set = ids.to_numpy(zero_copy_only=False)
            else:
                is_set = matches(rows.text(0), r"1(\.0*)?|(?i:true)")
                sound = is_set | matches(rows.text(0), r"0(\.0*)?|(?i:false)")
                if not sound.all():
                    raise rows.error(int(sound.argmin()), 0, "0 or 1 in a mask")
            ids, lines = pa.array(start + np.flatnonzero(is_set)), rows.line_numbers()[is_set]
        values = {0: ids, 1: pa.repeat(split_named(name), len(ids))}
        return Rows(columns, values, lines, are_positions=name in self._masks)


def _require_one_column(sheet: Sheet) -> None:
    if (width := sheet.columns.width) != 1:
        advice = " If these are several splits, save the one that is meant."
        problem = f"Expected one column of ids or a mask, got {width:,}.{advice}"
        raise input_error(sheet.columns.path, problem)


def _is_value(text: str) -> bool:
    return is_number(text) or text.lower() in ("true", "false")
