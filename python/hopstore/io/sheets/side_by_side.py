"""Makes one sheet of files whose rows belong together, such as edges and their years."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from hopstore.io.sheets.opening import open_sheet
from hopstore.io.sheets.rows import Columns, Rows, input_error
from hopstore.io.sheets.sheet import NoRowsError, ReadOptions, Sheet, Wanted
from hopstore.io.sheets.typed import TypedSheet, in_step


def open_bare(path: Path, options: ReadOptions) -> Sheet:
    """Open a file whose header the options settle."""
    sheet = open_sheet(path, options)
    try:
        sheet.settle_header([], [], lambda _: False)
    except BaseException:
        sheet.close()
        raise
    return sheet


class SideBySide(TypedSheet):
    """Each file must have the `count` rows that `declared_in` gives. `notes` are warnings."""

    def __init__(
        self,
        files: Sequence[tuple[Path, ReadOptions]],
        count: int,
        declared_in: Path,
        notes: Sequence[str] = (),
    ) -> None:
        self._declared_in = declared_in
        self._notes = list(notes)
        self._total = count
        self._parts: list[tuple[Sheet, range]] = []
        with ExitStack() as stack:
            width = 0
            for path, options in files:
                try:
                    sheet = open_bare(path, options)
                except NoRowsError:
                    self._require_count(path, 0)
                    raise
                stack.callback(sheet.close)
                self._parts.append((sheet, range(width, width := width + sheet.columns.width)))
            self._stack = stack.pop_all()
        first, names = self._parts[0][0], None
        if len(files) > 1:  # Messages name the first file, so the others' columns name theirs.
            names = [
                sheet.columns.path.name * (sheet is not first)
                for sheet, own in self._parts
                for _ in own
            ]
        self.row_shape = first.row_shape if len(files) == 1 else None
        super().__init__(Columns(files[0][0], width, names, first.columns.unit), "", count)

    def peek(self) -> Rows:
        heads = [sheet.peek() for sheet, _ in self._parts]
        count = min(map(len, heads))
        values = {
            position: head.values[position - own.start][:count]
            for head, (_, own) in zip(heads, self._parts, strict=True)
            for position in own
        }
        return Rows(self.columns, values, heads[0].lines[:count])

    def summary(self) -> str:
        others = ", ".join(sheet.columns.path.name for sheet, _ in self._parts[1:])
        return self._parts[0][0].summary() + f", beside {others}" * bool(others)

    def warnings(self) -> list[str]:
        return [each for sheet, _ in self._parts for each in sheet.warnings()] + self._notes

    def close(self) -> None:
        self._stack.close()

    def _read(self, wanted: Wanted) -> Iterator[Rows]:
        runs = [self._counted(sheet, _within(wanted, own)) for sheet, own in self._parts]
        for batches in in_step(runs, _cut):
            values: dict[int, pa.Array] = {}
            for rows, (_, own) in zip(batches, self._parts, strict=True):
                values |= {own[position]: each for position, each in rows.values.items()}
            block = next((rows.block for rows in batches if rows.block is not None), None)
            yield Rows(self.columns, values, batches[0].lines, block)

    def _counted(self, sheet: Sheet, wanted: Wanted) -> Iterator[Rows]:
        count, batches = 0, sheet.batches(wanted)
        for rows in batches:
            if (count := count + len(rows)) > self._total:
                count += sum(map(len, batches))
                break
            yield rows
        self._require_count(sheet.columns.path, count)

    def _require_count(self, path: Path, count: int) -> None:
        if count != self._total:
            problem = f"Expected the {self._total:,} rows of {self._declared_in}, got {count:,}."
            raise input_error(path, problem + " The file is incomplete." * (count < self._total))


def _within(wanted: Wanted, own: range) -> Wanted:
    """What is wanted of one file. It gives a block only if that is all its own."""
    exact, numbers, block = (
        [each - own.start for each in group if each in own]
        for group in (wanted.exact, wanted.numbers, wanted.block)
    )
    if len(block) < len(wanted.block):
        numbers, block = numbers + block, []
    return Wanted(exact, numbers, block) if exact or numbers or block else Wanted([0])


def _cut(rows: Rows, at: slice) -> Rows:
    values = {position: each[at] for position, each in rows.values.items()}
    block = None if rows.block is None else rows.block[at]
    return replace(rows, values=values, lines=rows.lines[at], block=block)
