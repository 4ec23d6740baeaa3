"""Finds a title above a table. In doubt there is none, and the reader stops at the odd line."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from hopstore.io.sheets.rows import NUMBER, is_number
from hopstore.io.sheets.sheet import ReadOptions
from hopstore.io.sheets.text.dialect import WHITESPACE, Dialect
from hopstore.io.sheets.text.header import has_column_names, is_header, is_patterned

_MAX_LINES = 30
_MAX_LENGTH = 1000
_ROWS_BELOW = 20
_STARTS_WITH_NUMBER = re.compile(rf'[\s",;|]*{NUMBER}\s*([",;|\t]|\s{NUMBER}(\s|$)|$)')


def count_title_lines(
    lines: Sequence[str], dialect_of: Callable[[list[str]], Dialect], options: ReadOptions
) -> int:
    """How many of `lines`, which are neither blank nor comments, come before the table."""
    most, header = 0, options.header
    for line in lines[: min(_MAX_LINES, len(lines) - 1)]:
        if len(line.rstrip(' \t,;|"')) > _MAX_LENGTH or _STARTS_WITH_NUMBER.match(line):
            break
        most += 1
    for count in range(most, 0, -1):
        table = list(lines[count : count + 1 + _ROWS_BELOW])
        with suppress(ValueError):  # These lines have no one delimiter.
            dialect = dialect_of(table)
            titles = [dialect.split(line) for line in lines[:count]]
            if header is not False and _are_above_header(titles, table, dialect, options.names):
                return count
            if header is not True and _are_above_numbers(titles, table, dialect):
                return count
    return 0


def _are_above_header(
    titles: list[list[str]], table: list[str], dialect: Dialect, asked: Sequence[str]
) -> bool:
    names = _without_trailing(dialect.split(table[0]))
    if not names or not all(names[1:]) or len(table) < 2:
        return False
    is_asked, *were_asked = (
        any(each.casefold() in asked for each in row) for row in (names, *titles)
    )
    # A label may be spelled like its column, as in --label spam.
    is_asked = is_asked and not any(were_asked) and not any(map(is_number, names))
    is_named = is_asked or has_column_names(names)
    filled = [[field for field in title if field] for title in titles]
    as_wide = [title for title in filled if len(title) == len(names)]
    if any(map(has_column_names, as_wide)) or (as_wide and not is_named):
        return False
    rows = [row[: len(names)] for row in map(dialect.split, table[1:]) if len(row) >= len(names)]
    rows = [[_with_point(field) for field in row] for row in rows]
    if 2 * len(rows) < len(table) - 1 or not (
        is_asked or is_header(names, rows, [0], lambda _: False)
    ):
        return False
    if all(is_number(row[0]) for row in rows):
        return not any(title and is_number(title[0]) for title in filled)

    # Where ids are words, so is a row that lacks fields, and one may even be "head,tail".
    ids = [field for row in rows for field in row[:2]]
    if as_wide or {*names[:2]} & {*ids}:
        return False
    for title in filter(None, filled):
        if {*title[:2]} & {*ids} or is_patterned(title[0], ids):
            return False
        is_prose = any(" " in field for field in title) or dialect.delimiter == WHITESPACE
        if not (is_prose or len(title) == 1):
            return False
    return True


def _are_above_numbers(titles: list[list[str]], table: list[str], dialect: Dialect) -> bool:
    """Whether they are sentences above rows with numeric ids, and no header of another width."""
    if not all(map(_STARTS_WITH_NUMBER.match, table)):
        return False
    first = _without_trailing(dialect.split(table[0]))
    for title in map(_without_trailing, titles):
        words = " ".join(title).split()
        if len(words) < 2 or is_number(words[0]) or has_column_names(words):
            return False
        if dialect.delimiter != WHITESPACE and len(title) > 1:
            return False
        if dialect.delimiter == WHITESPACE and len(title) <= len(first) + 1:
            return False
    return any(is_number(_with_point(field)) for field in first[:2])


def _with_point(field: str) -> str:
    return field.replace(",", ".") if is_number(field.replace(",", ".")) else field


def _without_trailing(fields: list[str]) -> list[str]:
    return fields[: max((i + 1 for i, field in enumerate(fields) if field), default=0)]
