"""Reads the files of one role one after another."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path

from hopstore.io.importing.plan import Files, Source
from hopstore.io.importing.workshop import Workshop
from hopstore.io.sheets.opening import open_sheet
from hopstore.io.sheets.rows import Columns, Rows, input_error, is_position, show, split_list
from hopstore.io.sheets.sheet import NoRowsError, Sheet, Wanted


class Parts:
    """Opens the first file that has rows at once, so that a wrong one fails before any is read."""

    def __init__(
        self,
        files: Files,
        shop: Workshop,
        wanted: Sequence[str | None] = (),
        *,
        may_be_empty: bool = False,
        undirected: bool = False,
    ) -> None:
        """`wanted` are the columns that the user asked for."""
        self.count = len(files.sources)
        self._wanted = wanted
        names = [each.casefold() for each in wanted if each and not is_position(each)]
        self._options = replace(files.options, names=names, undirected=undirected)
        self._shop = shop
        self._may_be_empty = may_be_empty
        self._empty: list[NoRowsError] = []
        self._first_columns: Columns | None = None
        self._sheets = (each for each in map(self._open, files.sources) if each is not None)
        self.first = next(self._sheets, None)
        if self.first is None:
            self._end()
        else:
            shop.at_end(self.first.close)

    def read(self, read_sheet: Callable[[Sheet], None]) -> None:
        """Call `read_sheet` for each file in turn. Empty ones are passed over, unless all are."""
        sheet, self.first = self.first, None
        if sheet is None:
            return
        while sheet is not None:
            try:
                read_sheet(sheet)
            except NoRowsError as error:
                self._empty.append(error)
            finally:
                sheet.close()
            sheet = next(self._sheets, None)
        self._end()

    def settle_header(
        self,
        sheet: Sheet,
        id_columns: Sequence[int],
        is_known_id: Callable[[str], bool],
        *,
        presume: bool | None = None,
    ) -> None:
        """`Sheet.settle_header`, where a later file may repeat the first's header, or lack it."""
        first = self._first_columns
        if first is not None and presume is None and sheet.columns.unit == "line":
            names = {name.casefold() for name in first.names or []}
            if any({field.casefold() for field in row} == names for row in sheet.sample[:1]):
                presume = True
        sheet.settle_header(self._wanted, id_columns, is_known_id, presume=presume)
        if first is None:
            self._first_columns = sheet.columns
        elif sheet.columns.names is None and sheet.columns.width == first.width:
            sheet.columns = replace(sheet.columns, names=first.names)

    def batches(self, sheet: Sheet, wanted: Wanted) -> Iterator[Rows]:
        """Yield the sheet's batches, each read while the caller works on the one before."""
        batches, count = sheet.batches(wanted), 0
        context = copy_context()  # It has the folder for scratch files.

        def read() -> Rows | None:
            return context.run(lambda: next(batches, None))

        with ThreadPoolExecutor(1, "hopstore-read") as reader:
            ahead = reader.submit(read)
            while (rows := ahead.result()) is not None:
                ahead = reader.submit(read)
                count += len(rows)
                share = "" if (done := sheet.progress()) is None else f" ({done:.0%})"
                self._shop.report.progress(f"Reading {sheet.columns.path}: {count:,} rows{share}")
                yield rows

    def _open(self, source: Source) -> Sheet | None:
        try:
            return open_sheet(source, self._options) if isinstance(source, Path) else source()
        except NoRowsError as error:
            self._empty.append(error)
            return None

    def _end(self) -> None:
        if len(self._empty) == self.count and not self._may_be_empty:
            raise self._empty[0]
        for error in self._empty:
            self._shop.report.warn(f"{str(error).removeprefix('[import] ')} It adds no rows.")


def names_in(*lists: str | None) -> list[str | None]:
    """The single columns in lists such as "a,b,5:-1"."""
    return [each for columns in lists for each in split_list(columns or "") if ":" not in each]


def guess(sheet: Sheet, column: str | None, flag: str, default: int) -> int:
    """A column's position before it is known whether the file has a header."""
    return sheet.columns.find(column, flag) if column and is_position(column) else default


def like_first(first: Columns, chosen: list[int], later: Columns, own: list[int]) -> list[int]:
    """The features of a later file in the order of the first's. `own` are those it would have."""
    names, own_names = [first.name(i) for i in chosen], [later.name(i) for i in own]
    folded, own_folded = ([name.casefold() for name in each] for each in (names, own_names))
    if len(own) == len(chosen) and (folded == own_folded or not first.names or not later.names):
        return own
    if len(set(folded)) == len(folded) and sorted(folded) == sorted(own_folded):
        place = dict(zip(own_folded, own, strict=True))
        return [place[name] for name in folded]
    expected = show(names) if first.names else len(chosen)
    got = show(own_names) if later.names else len(own)
    problem = f"Expected the feature columns of {first.path}, {expected}, got {got}."
    raise input_error(later.path, problem)


def require_two_columns(sheet: Sheet, meaning: str, flag: str) -> None:
    if sheet.columns.width < 2:
        problem = f"Expected at least 2 columns, {meaning}, got {sheet.columns.width}."
        if sheet.columns.unit == "line":
            problem += (
                f" If fields are not separated by commas, tabs, semicolons or spaces, pass {flag}."
            )
        raise input_error(sheet.columns.path, problem)
