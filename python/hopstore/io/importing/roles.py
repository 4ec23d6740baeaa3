"""Tells from a header which columns hold ids, and stops or warns where it cannot."""

import itertools
import re
from collections.abc import Callable, Sequence

from hopstore.io.importing.report import Warn
from hopstore.io.sheets.rows import Columns, input_error, is_number
from hopstore.io.sheets.sheet import Sheet

_INDEX = re.compile(r"|index|idx|row(name|num|number|id)?s?|unnamed\d+|level\d+")
_ID_WORDS = {"id", "idx", "index", "key", "node", "vertex", "nid", "uid"}
_NODE_WORDS = _ID_WORDS | {"user", "item", "paper", "page", "author", "gene", "protein", "entity"}
_ATTRIBUTE = re.compile(
    r"edge|eid|rel|relation|predicate|type|label|class|weight|score|rating|count|port|valid"
    r"|time|timestamp|ts|date|year"
)
_SOURCE = {"src", "source", "from", "origin", "sender", "citing", "follower"}
_DESTINATION = {"dst", "dest", "destination", "target", "tgt", "to", "sink"}
_DESTINATION |= {"receiver", "recipient", "cited", "followee"}
# These name two ends, but are also used for other things, or in the other direction.
_LOOSE_PAIRS = [
    ("head", "tail"),
    ("subject", "object"),
    ("start", "end"),
    ("u", "v"),
    ("user", "item"),
    ("1", "2"),
    ("a", "b"),
]


def index_columns(columns: Columns) -> list[int]:
    """The leading columns that are named like the row numbers that pandas and R write."""
    names = ["".join(_words(name)) for name in columns.names or []]
    return list(range(len(list(itertools.takewhile(_INDEX.fullmatch, names)))))


def node_id_column(columns: Columns, sample: Sequence[Sequence[str]], warn: Warn) -> int:
    """The first column, unless the header gives reason to ask for --id."""
    index = index_columns(columns)
    others = [i for i in range(1, columns.width) if i not in index]
    rivals = [i for i in others if is_id_name(columns.name(i))]
    if index and rivals:
        problem = (
            f"Expected ids in the first column, got what looks like a row index beside "
            f"{columns.labels(rivals)}. Pass --id {columns.name(rivals[0])}, or --id 0 if the "
            "first column holds the ids."
        )
        raise input_error(columns.path, problem)
    if index:  # Under any name, a column of distinct integers may be the ids.
        rivals = [
            i for i in others if len({row[i] for row in sample if row[i].isdigit()}) == len(sample)
        ]
    elif is_id_name(columns.name(0)):
        rivals = [i for i in rivals if "".join(_words(columns.name(i))) in ("id", "nodeid")]
    if rivals and sample:
        meant = columns.name(rivals[0]) if not columns.name(rivals[0]).isdigit() else rivals[0]
        warn(f"{columns.path}: ids are taken from {columns.label(0)}. Is --id {meant} meant?")
    return 0


def features_id_column(sheet: Sheet, *, is_expected: bool) -> list[int]:
    """The column of ids in a file of features, or none if its rows are in the nodes' order."""
    columns = sheet.columns
    if sheet.is_keyed or sheet.row_shape is not None:
        return [0] if sheet.is_keyed else []
    index = index_columns(columns)
    named = [i for i in range(columns.width) if i not in index and is_id_name(columns.name(i))]
    if len(named) == 1:
        return named
    firsts = [row[0] for row in sheet.sample]
    if not named and (is_expected or not any(map(is_number, firsts))):
        return [0]
    is_counted = firsts == [str(i) for i in range(len(firsts))]
    are_whole = all(map(str.isdigit, firsts)) or _are_shuffled_floats(sheet.sample)
    is_distinct = len(set(firsts)) == len(firsts) > 2 and are_whole
    if named or (is_distinct and not (index and is_counted)):
        problem = (
            f"Expected clear ids or none, got {columns.labels(named or [0])}, which may be ids. "
            "Pass --features-id COL, or --features-id '' if the rows are in the nodes' order."
        )
        raise input_error(columns.path, problem)
    return []


def _are_shuffled_floats(sample: Sequence[Sequence[str]]) -> bool:
    """Whether only the first column is whole, and out of order, as ids are from numpy.savetxt."""
    if len(sample[0]) < 2 or not all(is_number(value) for row in sample for value in row[:2]):
        return False
    firsts, seconds = ([float(row[i]) for row in sample] for i in range(2))
    are_ids = all(each >= 0 and each.is_integer() for each in firsts) and firsts != sorted(firsts)
    return are_ids and not all(each.is_integer() for each in seconds)


def split_id_column(
    columns: Columns, among: list[int], id_name: str, holds_ids: Callable[[int], bool]
) -> int:
    """The id column of a split file. `id_name` is that of the node file's, or empty."""
    index = index_columns(columns)
    same = [i for i in among if id_name and _words(columns.name(i)) == _words(id_name)]
    rest = [i for i in among if i not in index]
    found = (
        [i for i in same if i not in index]
        or same + [i for i in rest if is_id_name(columns.name(i))]
        or [i for i in rest if holds_ids(i)]
        or rest[:1]
        or among
    )
    if len(found) > 1:
        problem = (
            f"Expected one column of node ids, got {columns.labels(found)}, which may each be it. "
            "Name it like the node file's id column, or keep only it and the split's name."
        )
        raise input_error(columns.path, problem)
    return found[0]


def edge_columns(
    columns: Columns, src: str | None, dst: str | None, warn: Warn, taken: Sequence[int] = ()
) -> list[int]:
    """The source's and the destination's column: by flag, else by name, else the first that are
    not `taken` for something else."""
    given = [
        None if column is None else columns.find(column, flag)
        for column, flag in ((src, "--src"), (dst, "--dst"))
    ]
    start = min(len(index_columns(columns)), columns.width - 2)
    pairs = _named_pairs(columns, given) if None in given else []
    if len(pairs) > 1:
        rivals = columns.labels(sorted({i for pair, _ in pairs for i in pair}))
        problem = f"Expected one source and one destination, got {rivals}. Pass --src and --dst."
        raise input_error(columns.path, problem)
    if pairs:
        (source, destination), is_sure = pairs[0]
    else:
        others = sorted(range(start, columns.width), key=set(taken).__contains__)
        free = (i for i in others if i not in given)
        source, destination = (next(free) if end is None else end for end in given)
        is_sure = (
            None not in given or not columns.names or columns.width - start - len(set(taken)) == 2
        )
    if source == destination:
        problem = f"Expected --src and --dst to differ, got {columns.label(source)} for both."
        raise input_error(columns.path, problem)
    if not is_sure:
        warn(
            f"{columns.path}: the header does not settle the edges' ends. They are taken to run "
            f"from {columns.label(source)} to {columns.label(destination)}; --src and --dst "
            "choose them."
        )
    return [source, destination]


def _named_pairs(columns: Columns, given: list[int | None]) -> list[tuple[tuple[int, int], bool]]:
    """The best named (source, destination) pairs that agree with `given`, and if each is sure."""
    words = [set(_words(name)) for name in columns.names or []]
    usable = [i for i, each in enumerate(words) if not any(map(_ATTRIBUTE.fullmatch, each))]
    index = index_columns(columns)
    # No column before this one can be an end: they are row numbers, edge ids, times and such.
    first = next((i for i in usable if i not in index and words[i] != {"id"}), 0)

    def pairs(source: set[str], destination: set[str]) -> list[tuple[int, int]]:
        sides = [
            [i for i in usable if words[i] & side] if end is None else [end]
            for end, side in zip(given, (source, destination), strict=True)
        ]
        return [(i, j) for i in sides[0] for j in sides[1] if i != j]

    if not words:
        return []
    directed = pairs(_SOURCE, _DESTINATION)
    plain_words = _SOURCE | _DESTINATION | _ID_WORDS
    if plain := [p for p in directed if all(i in given or words[i] <= plain_words for i in p)]:
        return [(pair, True) for pair in plain]
    if directed:
        return [(pair, min(pair) <= first) for pair in directed]
    return [
        ((min(i, j), max(i, j)) if given == [None, None] else (i, j), i < j)
        for a, b in _LOOSE_PAIRS
        for i, j in pairs({a}, {b})
        if min(i, j) <= first
        and a in words[i]
        and b in words[j]
        and (a not in ("1", "a") or words[i] & words[j] & _NODE_WORDS)
    ]


def _words(name: str) -> list[str]:
    """The lower-case words of src_idx, FromNodeId, node1 or sourceid."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    ends = "|".join(sorted(_SOURCE | _DESTINATION | _NODE_WORDS))
    spaced = re.sub(rf"(?<![a-z])({ends})(node)?(id|idx)?(?![a-z])", r"\1 \2 \3", spaced)
    return re.findall(r"[^\W\d_]+|\d+", spaced)


def is_id_name(name: str) -> bool:
    words = _words(name)
    return bool(words) and (words[-1] in _ID_WORDS or words in (["name"], ["node", "name"]))
