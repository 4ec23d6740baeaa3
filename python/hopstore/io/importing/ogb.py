"""Makes a plan from the raw folder of an Open Graph Benchmark dataset."""

import re
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from hopstore.io.importing.numbers import read_numbers
from hopstore.io.importing.ogb_layout import BARE, Kind, Layout
from hopstore.io.importing.plan import EdgePlan, Files, NodePlan, Plan, TimeColumn
from hopstore.io.manifest import UNTYPED
from hopstore.io.sheets.rows import input_error, show
from hopstore.io.sheets.sheet import MAX_NODES, ReadOptions, Sheet, Wanted
from hopstore.io.sheets.side_by_side import SideBySide, open_bare

_EDGES = replace(BARE, role="edges", transposed=True)
_SPLIT = replace(BARE, role="split")
# These list each edge once, and OGB's own loaders add its inverse.
_UNDIRECTED = re.compile(r"(ogb[nl][-_])?(products|proteins|ppa|ppassoc|collab|ddi)(_pyg|_dgl)?")


def plan_of_ogb(folder: Path, *, undirected: bool, split: str | None) -> Plan:
    """`folder` is the dataset's, or its raw/. `split` names one of those in split/."""
    folder = folder.expanduser()
    if not folder.is_dir():
        got = "a file. Unpack it first" if folder.exists() else "no such folder"
        raise input_error(folder, f"Expected the folder of an OGB dataset, got {got}.")
    raw = folder / "raw" if (folder / "raw").is_dir() else folder
    root = folder
    if raw == folder and folder.resolve().name == "raw":
        root = folder.parent if folder.name == "raw" else folder.resolve().parent
    layout = Layout(raw)
    scheme = _scheme(root / "split", split)
    splits = {name: _split_files(scheme, name, layout) for name in layout.nodes}

    notes = []
    if unused := [each for each in layout.unused if root / "split" not in each.parents]:
        names = [str(each.relative_to(raw)) for each in unused]
        more = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
        notes.append(f"{raw}: not used: {', '.join(names[:8])}{more}.")
    if scheme is not None and not any(splits.values()):
        cause = "PyTorch pickles, which are never read" if any(scheme.glob("*.pt")) else "unknown"
        notes.append(f"{scheme}: no split is stored, since its files are {cause}.")
    if not undirected and _UNDIRECTED.fullmatch(name := root.resolve().name):
        notes.append(
            f"{root}: OGB's loaders add the inverse of each edge of {name}, but they are stored "
            "as listed. --undirected adds the other direction."
        )

    nodes = [_nodes(name, kind, splits[name]) for name, kind in layout.nodes.items()]
    speaker = next((name for name, kind in layout.edges.items() if kind.count), None)
    edges = [
        _edges(name, kind, undirected, notes if name == speaker else [])
        for name, kind in layout.edges.items()
    ]
    return Plan(nodes, edges)


def _nodes(name: str, kind: Kind, split: list[Path]) -> NodePlan:
    if kind.count > MAX_NODES:
        problem = f"Expected at most {MAX_NODES:,} nodes of a type, got {kind.count:,}."
        raise input_error(kind.declared_in, problem)
    plan = NodePlan(name, count=kind.count, split=Files(split, _SPLIT) if split else None)
    if kind.count == 0:
        return plan
    if "feat" in kind.files:
        plan = replace(plan, features=_together(kind, ["feat"])[0], features_id="")
    if not (meanings := [each for each in ("label", "year") if each in kind.files]):
        return plan
    files, columns = _together(kind, meanings)
    plan = replace(plan, files=files, id="", time=_time(columns))
    if "label" not in columns:
        return plan
    if len(columns["label"]) == 1 and _has_classes(kind.files["label"]):
        return replace(plan, label="0")
    return replace(plan, targets=_slice(columns["label"]))


def _edges(
    name: tuple[str, str, str], kind: Kind, undirected: bool, notes: Sequence[str]
) -> EdgePlan:
    meanings = [each for each in ("edges", "weight", "year", "feat") if each in kind.files]
    files, columns = _together(kind, meanings, notes)
    is_within = name[0] == name[2]
    return EdgePlan(
        files,
        name,
        src="0",
        dst="1",
        weight=str(columns["weight"].start) if "weight" in columns else None,
        time=_time(columns),
        edge_features=_slice(columns["feat"]) if "feat" in columns else None,
        undirected=undirected and is_within,
        reverse=f"rev_{name[1]}" if undirected and not is_within else None,
    )


def _together(
    kind: Kind, meanings: Sequence[str], notes: Sequence[str] = ()
) -> tuple[Files, dict[str, range]]:
    """Some files of a type as one sheet, and where each one's columns are in it."""
    parts: list[tuple[Path, ReadOptions]] = []
    columns, end = {}, 0
    for meaning in meanings:
        parts.append(part := (kind.files[meaning], _EDGES if meaning == "edges" else BARE))
        expected = {"edges": 2, "weight": 1, "year": 1}.get(meaning)
        width = expected or 1
        if kind.count:
            with closing(SideBySide([part], kind.count, kind.declared_in)) as sheet:
                width = sheet.columns.width
        if expected not in (None, width):
            raise input_error(part[0], f"Expected rows of {expected} values, got {width:,}.")
        columns[meaning] = range(end, end := end + width)
    source: Callable[[], Sheet] = partial(SideBySide, parts, kind.count, kind.declared_in, notes)
    return Files([source], parts[0][1]), columns


def _has_classes(path: Path) -> bool:
    """Whether all labels are whole numbers, where there are any."""
    with closing(open_bare(path, BARE)) as sheet:
        for rows in sheet.batches(Wanted(numbers=[0])):
            labels = read_numbers(rows, 0, gaps=True)
            if labels.dtype.kind == "f" and (labels > np.floor(labels)).any():
                return False
    return True


def _scheme(folder: Path, name: str | None) -> Path | None:
    names = sorted(each.name for each in folder.glob("[!.]*") if each.is_dir())
    if name in names or (name is None and len(names) == 1):
        return folder / (name or names[0])
    if name is None and not names:
        return None
    expected = f"--ogb-split to be one of {show(names)}" if names else "a split in it"
    got = "none" if name is None else repr(name) if names else f"none for --ogb-split {name}"
    raise input_error(folder, f"Expected {expected}, got {got}.")


def _split_files(scheme: Path | None, node_type: str, layout: Layout) -> list[Path]:
    if scheme is None:
        return []
    own = [each for each in scheme.iterdir() if each.name == node_type]
    found: dict[str, Path | None] = {}
    for folder in [scheme] if UNTYPED in layout.edges else own:
        for name in ("train", "valid", "test"):
            paths = (folder / (name + suffix) for suffix in (".csv.gz", ".csv"))
            found[name] = next((each for each in paths if each.exists()), None)
        if any(found.values()) and (lacking := [n for n, path in found.items() if not path]):
            raise input_error(folder, f"Expected {lacking[0]}.csv.gz, got no such file.")
    return [path for path in found.values() if path]


def _time(columns: dict[str, range]) -> TimeColumn | None:
    return TimeColumn(str(columns["year"].start)) if "year" in columns else None


def _slice(columns: range) -> str:
    return f"{columns.start}:{columns.stop}"
