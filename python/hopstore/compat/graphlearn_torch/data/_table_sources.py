"""Reads the first two columns of a table, wherever it is, through the importer's readers."""

from __future__ import annotations

import logging
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import unquote

import pyarrow as pa

from hopstore import get_num_threads
from hopstore.compat._warning import warn
from hopstore.compat.graphlearn_torch.data import _odps
from hopstore.io.importing.roles import edge_columns
from hopstore.io.sheets.opening import expand, open_sheet
from hopstore.io.sheets.rows import Columns, Rows, input_error, is_number, show
from hopstore.io.sheets.sheet import NoRowsError, ReadOptions, Role, Sheet, Wanted
from hopstore.io.sheets.tables import SchemaSheet, TableSheet
from hopstore.io.sheets.text.reader import TextFile

OP = "TableDataset"

_log = logging.getLogger(__name__)
_MEANING = {"edges": "source and destination", "nodes": "id and features"}
_FLAG_ADVICE = re.compile(r"(?<=\.) (?=[A-Z(-])[^.']*(?<![\w-])--[a-z][^.]*\.\)?")

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Source:
    table: Any
    name: str  # Stands for a table in memory.
    role: Role
    threads: int
    odps: Any


@contextmanager
def own_errors() -> Iterator[None]:
    """Give the importer's errors our name, and none of its advice about flags."""
    try:
        yield
    except (ValueError, OSError) as error:
        if str(error).startswith("[import] "):
            error.args = (f"[{OP}] {_without_flags(str(error).removeprefix('[import] '))}",)
        raise


def _without_flags(message: str) -> str:
    return _FLAG_ADVICE.sub("", message)


def read(source: Source, convert: Callable[[Rows], _Result]) -> list[_Result]:
    """Return what `convert`, which runs on several threads, makes of each batch in turn."""
    table = source.table
    if isinstance(table, str) and table.startswith("odps://"):

        def converted(batch: pa.RecordBatch, start: int) -> list[_Result]:
            sheet = TableSheet(pa.Table.from_batches([batch]), table)
            # For messages, where a Path would drop a slash.
            sheet.columns = replace(sheet.columns, path=cast(Path, table))
            return [
                convert(Rows(rows.columns, rows.values, rows.line_numbers() + start))
                for rows in _batches(sheet, source.role)
            ]

        return _odps.download(OP, table, source.odps, source.threads, converted)

    threads = min(source.threads, get_num_threads())
    results: list[_Result] = []
    pending: deque[Future[_Result]] = deque()
    named: Columns | None = None  # Of the first file that has names.
    with ThreadPoolExecutor(threads, "hopstore-read") as pool:
        for opening in _openings(source):
            with suppress(NoRowsError), closing(opening()) as sheet:
                batches = _batches(sheet, source.role)
                if sheet.columns.names:
                    if named is None and source.role == "edges":
                        _doubt_ends(sheet.columns)
                    named = named or sheet.columns
                    _require_same_order(named, sheet.columns)
                for rows in batches:
                    pending.append(pool.submit(convert, rows))
                    if len(pending) > threads:
                        results.append(pending.popleft().result())
                _log.info("[%s] %s: %s.", OP, sheet.columns.path, sheet.summary())
                for text in sheet.warnings():
                    warn(f"[{OP}] {_without_flags(text)}")
        results += [each.result() for each in pending]
    if not results and isinstance(table, str | os.PathLike):
        warn(f"[{OP}] {os.fspath(table)}: It has no rows, so there are no {source.role}.")
    return results


def _openings(source: Source) -> list[Callable[[], Sheet]]:
    table = source.table
    if isinstance(table, pa.Table | pa.RecordBatch) or hasattr(table, "__arrow_c_stream__"):
        return [lambda: TableSheet(pa.table(table), source.name, source.role)]
    if not isinstance(table, str | os.PathLike):
        raise TypeError(
            f"[{OP}] Expected {source.name} to be a path, an odps:// URL or an Arrow table, got "
            f"{table!r:.80}."
        )
    name = os.fsdecode(table)
    if local := re.fullmatch("file://(?:localhost)?(/.*)", name, re.DOTALL):
        name = unquote(local[1])
    elif re.match(r"[A-Za-z][\w+.-]*://", name):
        raise ValueError(
            f"[{OP}] Expected {source.name} to be a path, file:///PATH or odps://, got {name!r}."
        )
    options = ReadOptions(source.role, skip=0)  # A malformed first row must not pass for a title.

    def opening(path: Path) -> Callable[[], Sheet]:
        return lambda: open_sheet(path, options)

    return list(map(opening, expand(name)))


def _batches(sheet: Sheet, role: Role) -> Iterator[Rows]:
    path, width = sheet.columns.path, sheet.columns.width
    if not isinstance(sheet, SchemaSheet | TextFile):
        raise input_error(path, "Expected Parquet, Arrow or delimited text, got another format.")
    if width < 2:
        raise input_error(path, f"Expected at least 2 columns, {_MEANING[role]}, got {width}.")
    if isinstance(sheet, TextFile):
        # Both fields are asked, so that a first row with a bad id is reported, not dropped.
        first = sheet.sample[0][:2]
        has_numbers = any(is_number(field.partition(":")[0]) for field in first)
        if not has_numbers and first[0].startswith(("[", "{")):  # It would pass for a header.
            raise input_error(path, "Expected Parquet, Arrow or delimited text, got JSON.")
        sheet.settle_header([], [0], lambda _: False, presume=not has_numbers)
        if width > 2 and (names := sheet.columns.names) and not names[0]:
            problem = (
                f"Expected {_MEANING[role]} in the first columns, got the header {show(names)}, as "
                "pandas and R write it above row numbers. Save the table without its index."
            )
            raise input_error(path, problem)
    return sheet.batches(Wanted(exact=[0, 1]))


def _doubt_ends(columns: Columns) -> None:
    """Warn if the names put the ends elsewhere, as after pandas' `set_index("src")`."""
    try:
        ends = edge_columns(columns, None, None, lambda _: None)
    except ValueError:  # Several pairs may be meant.
        return
    if ends != [0, 1]:
        warn(
            f"[{OP}] {columns.path}: Edges are read by position, from {columns.label(0)} to "
            f"{columns.label(1)}, though the names suggest {' to '.join(map(columns.label, ends))}."
        )


def _require_same_order(first: Columns, later: Columns) -> None:
    """Columns go by position, so a file may name them otherwise, but not move them."""
    for one, other in (first, later), (later, first):
        if any(one.name(i) != other.name(i) and one.name(i) in (other.names or ()) for i in (0, 1)):
            expected = f"the order of {first.path}'s columns, {show(first.names)}"
            raise input_error(later.path, f"Expected {expected}, got {show(later.names)}.")
