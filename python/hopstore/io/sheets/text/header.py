"""Weighs the evidence on whether a file's first row names its columns."""

import re
from collections.abc import Callable, Iterable, Sequence

from hopstore.io.sheets.rows import MISSING, is_number

_COLUMN_NAME = re.compile(
    r"(src|dst|source|target|dest|destination|from|to|head|tail|node|vertex|user|item|name|id"
    r"|label|class|category|type|split|set|weight|time|timestamp|index)(node)?(id)?[12ab]?"
)
_MOST_COLUMNS = 2000  # More would add time, and no evidence.
_ID_NAME = re.compile(r"(.*[ _.:-])?(id|Id|ID)|.*[a-z](Id|ID)")


def has_column_names(row: Sequence[str]) -> bool:
    """Whether a row is made of the words that people give to columns."""
    row = row[:_MOST_COLUMNS]
    count = sum(bool(_COLUMN_NAME.fullmatch(re.sub(r"[\W_]", "", each.lower()))) for each in row)
    return count >= min(2, len(row)) or bool(_ID_NAME.fullmatch(row[0]))


def is_header(
    first: Sequence[str],
    below: Sequence[Sequence[str]],
    id_columns: Sequence[int],
    is_known_id: Callable[[str], bool],
) -> bool | None:
    """Whether `first` is a header above the rows `below`; None if the evidence cannot tell."""
    if len(first) > _MOST_COLUMNS:
        kept = sorted({*range(_MOST_COLUMNS), *id_columns, len(first) - 1})
        first, *below = ([row[i] for i in kept] for row in (first, *below))
        id_columns = [kept.index(i) for i in id_columns]
    columns = list(zip(*below, strict=True)) if below else [()] * len(first)
    above_numbers = [
        value for value, column in zip(first, columns, strict=True) if _mostly_numbers(column)
    ]
    numbers = [value for value in above_numbers if is_number(value)]
    words = [each for each in above_numbers if not (is_number(each) or re.fullmatch(MISSING, each))]
    ids = [first[i] for i in id_columns]
    named = has_column_names(first)

    # pandas names the columns of a bare array 0, 1, 2, ... and leaves its index unnamed.
    counted = bool(numbers) and numbers == [str(i) for i in range(len(numbers))]
    if counted and not first[0]:
        return True
    if not words and any(is_number(value) for value in first):
        if any(map(is_number, ids)) or any(map(is_known_id, ids)):
            return False
        if named:
            return True
        # As in "gene,0,1,2" or "name,2019,2020".
        return None if (counted and len(numbers) > 2) or has_column_names(ids) else False
    if not (named and words) and any(map(is_known_id, ids)):
        return None if named else False
    if named:
        return None if any(is_patterned(first[i], columns[i]) for i in id_columns) else True
    if words:
        return None if numbers else True
    recurs = any(value and value in column for value, column in zip(first, columns, strict=True))
    if recurs or all(is_patterned(first[i], columns[i]) for i in id_columns):
        return False
    return None


def counts_columns(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether `first` is 0, 1, 2, ..., as pandas writes above a bare array."""
    return bool(below) and all(value == str(i) for i, value in enumerate(first))


def has_integers(values: Iterable[str]) -> bool:
    return any(value.lstrip("-").isdigit() for value in values)


def _mostly_numbers(column: Sequence[str]) -> bool:
    values = [value for value in column if value]
    return 2 * sum(map(is_number, values)) > len(values)


def is_patterned(value: str, column: Sequence[str]) -> bool:
    """Whether `value` differs from another only in its digits, as user7 does from user12."""
    pattern = re.sub(r"\d+", "0", value)
    return "0" in pattern and any(re.sub(r"\d+", "0", other) == pattern for other in column)
