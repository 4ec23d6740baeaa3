"""Stops or warns where a text without a header reads as an edge list, but may be another thing."""

from collections.abc import Sequence

from hopstore.io.importing.report import Warn
from hopstore.io.sheets.rows import input_error, is_number, show
from hopstore.io.sheets.sheet import Sheet
from hopstore.io.sheets.text.header import counts_columns

_Sample = Sequence[Sequence[str]]

_FEWEST_COUNTED = 5  # With fewer edges, the first one is too often their count by chance.


def check_edge_list(sheet: Sheet, count: int, warn: Warn) -> None:
    """`count` is the number of rows that were read, with the first two columns as their ends."""
    path = sheet.columns.path
    if sheet.columns.names or sheet.columns.unit != "line":
        return
    sample = sheet.sample
    if got := _other_layout(sample, count):
        advice = "Save it with a bare edge a row, or pass --src 0 --dst 1 if it has that."
        raise input_error(path, f"Expected an edge a row, got {got}. {advice}")
    if _starts_with_sizes(sample, count):
        warn(
            f"{path}: the first row, {show(sample[0])}, is read as an edge, but may count the "
            "nodes and edges. --skip 1 passes over it, and --src 0 keeps it."
        )
    if len(sample[0]) > 2 and _are_triples(sample):
        warn(
            f"{path}: destinations are taken from column 1, but the sources recur in column 2, as "
            "in triples of head, relation and tail. --dst 1 or --dst 2 settles it."
        )


def _other_layout(sample: _Sample, count: int) -> str | None:
    first, width = sample[0], len(sample[0])
    if all(row[0].startswith("(") and ")" not in row[0] and ")" in row[-1] for row in sample):
        return f"tuples in brackets, such as {show(', '.join(first))}"
    if width < 3 or not all(is_number(value) for row in sample for value in row):
        return None
    numbers = f"{count:,} rows of {width:,} numbers"
    if count == 2 and width > 4:
        return f"{numbers}, like an edge a column"
    has_header = count == width + 1 and counts_columns(first, sample[1:])
    is_binary = all(float(value) in (0, 1) for row in sample[has_header:] for value in row)
    if count - has_header == width and (width > 4 or is_binary):
        return f"{numbers}, like an adjacency matrix"
    return None


def _starts_with_sizes(sample: _Sample, count: int) -> bool:
    """As in "nodes edges", or the "rows columns entries" of Matrix Market without its banner."""
    ids = [value for row in sample for value in row[:2]]
    if count <= _FEWEST_COUNTED or sample[0][-1] != str(count - 1):
        return False
    if not all(value.isdecimal() and len(value) < 20 for value in ids):
        return False
    return max(map(int, ids[2:])) <= max(map(int, sample[0][: min(2, len(sample[0]) - 1)]))


def _are_triples(sample: _Sample) -> bool:
    first, second, third = ({row[i] for row in sample} for i in range(3))
    are_relations = len(second) <= len(third) and not any(map(is_number, second))
    return are_relations and bool(first & third) and not second & (first | third)
