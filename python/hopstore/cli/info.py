"""`hopstore info`: what a dataset holds."""

import json
import sys
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from hopstore._sizes import show_size
from hopstore.cli.options import AsJson

_CLASSES_SHOWN = 20
_BAR_WIDTH = 20
_EIGHTHS = "▏▎▍▌▋▊▉█"
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def info(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A stored dataset.")],
    as_json: AsJson = False,
) -> None:
    """Show a dataset's types, sizes, degree distribution, tables, classes and splits."""
    from hopstore.io.describe import describe

    facts = describe(dataset)
    typer.echo(json.dumps(facts, indent=2) if as_json else "\n".join(_lines(facts)))


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    degrees, unit = facts["degrees"], facts["time_unit"]
    nodes, edges = facts["node_types"], facts["edge_types"]
    is_typed = len(nodes) > 1 or len(edges) > 1
    yield f"{facts['path']} (format version {facts['format_version']}, {show_size(facts['bytes'])})"
    if not is_typed and edges[0]["type"] != ["node", "to", "node"]:
        yield f"type        {' '.join(edges[0]['type'])}"
    yield f"nodes       {facts['num_nodes']:,} ({degrees['isolated']:,} isolated)"
    yield f"edges       {facts['num_edges']:,}"
    yield from _spreads(degrees)
    yield from _histogram(degrees["bins"])
    if not is_typed:
        yield from _edge_values(edges[0], unit)
        yield from _node_values(nodes[0], unit, facts["tables"])
        return
    for each in nodes:
        yield f"\n{each['name']}: {each['num_nodes']:,} nodes ({each['isolated']:,} isolated)"
        yield from (f"  {line}" for line in _node_values(each, unit, each["tables"]))
    for each in edges:
        yield f"\n{' '.join(each['type'])}: {each['num_edges']:,} edges"
        own = [*_spreads(each["degrees"]), *_edge_values(each, unit), *_tables(each["tables"])]
        yield from (f"  {line}" for line in own)


def _spreads(degrees: dict[str, Any]) -> Iterator[str]:
    for side in ("in", "out"):
        spread = "min {min:,}, median {median:g}, mean {mean:.2f}, max {max:,}"
        yield f"{side + '-degree':<12}{spread.format(**degrees[side])}"


def _histogram(bins: list[dict[str, int]]) -> Iterator[str]:
    used = [i for i, each in enumerate(bins) if each["in"] or each["out"]]
    if not used:
        return
    bins = bins[used[0] :]
    names = [f"{b['min']:,}" + f"-{b['max']:,}" * (b["max"] > b["min"]) for b in bins]
    most = max(max(each["in"], each["out"]) for each in bins)
    left, digits = max(8, *map(len, names)), len(f"{most:,}")
    yield f"  {'degree':>{left}}  {'nodes, in':<{digits + 1 + _BAR_WIDTH}}  nodes, out"
    for name, each in zip(names, bins, strict=True):
        sides = (f"{each[side]:>{digits},} {_bar(each[side] / most)}" for side in ("in", "out"))
        yield f"  {name:>{left}}  {'  '.join(sides)}".rstrip()


def _bar(share: float) -> str:
    """Any share above 0 shows."""
    try:
        _EIGHTHS.encode(sys.stdout.encoding or "utf-8")
    except UnicodeError:
        return ("#" * max(share > 0, round(share * _BAR_WIDTH))).ljust(_BAR_WIDTH)
    full, rest = divmod(max(share > 0, round(share * _BAR_WIDTH * 8)), 8)
    return (_EIGHTHS[-1] * full + _EIGHTHS[rest - 1] * (rest > 0)).ljust(_BAR_WIDTH)


def _edge_values(edges: dict[str, Any], unit: str | None) -> Iterator[str]:
    if (weight := edges["weight"]) and weight["min"] is not None:
        yield f"weights     {weight['min']:g} to {weight['max']:g}"
    yield from _times("times", edges["time"], unit)


def _node_values(nodes: dict[str, Any], unit: str | None, tables: dict[str, Any]) -> Iterator[str]:
    yield from _times("node times", nodes["time"], unit)
    if nodes["splits"]:
        yield "split       " + ", ".join(f"{name} {n:,}" for name, n in nodes["splits"].items())
    yield from _tables(tables)
    if (classes := nodes["classes"]) is not None:
        yield f"classes     {len(classes):,} ({nodes['num_labelled']:,} labelled nodes)"
        shown = classes[:_CLASSES_SHOWN]
        width = max(map(len, shown), default=0)
        for name, size in zip(shown, nodes["class_sizes"], strict=False):
            yield f"  {name:<{width}}{size:>12,}"
        if len(classes) > len(shown):
            yield f"  and {len(classes) - len(shown):,} more; --json lists all"
    elif "y" in nodes["tables"]:
        yield f"targets     for {nodes['num_labelled']:,} nodes"


def _tables(tables: dict[str, Any]) -> Iterator[str]:
    if tables:
        yield "tables"
    for name, table in tables.items():
        shape = str(list(table["shape"]))
        yield f"  {name:<10}{table['dtype']:<9}{shape:<20}{show_size(table['bytes']):>10}"


def _times(title: str, times: dict[str, Any] | None, unit: str | None) -> Iterator[str]:
    if not times or times["min"] is None:
        return
    ends = times["min"], times["max"]
    line = f"{title:<12}{ends[0]} to {ends[1]}"
    if unit is None:
        yield f"{line}, of no known unit"
        return
    try:
        first, last = (datetime(1970, 1, 1) + timedelta(0, e // _PER_SECOND[unit]) for e in ends)
        yield f"{line} {unit} ({first} to {last} UTC)"
    except OverflowError:
        yield f"{line} {unit}"
