"""`hopstore info`: what a dataset holds."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from hopstore._sizes import show_size
from hopstore.cli.options import AsJson

_CLASSES_SHOWN = 20


def info(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A stored dataset.")],
    as_json: AsJson = False,
) -> None:
    """Show a dataset's sizes, degrees, tables, classes and splits."""
    from hopstore.io.dataset import open_dataset
    from hopstore.io.describe import describe

    facts = describe(open_dataset(dataset))
    typer.echo(json.dumps(facts, indent=2) if as_json else "\n".join(_lines(facts)))


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    yield f"{facts['path']} (format version {facts['format_version']}, {show_size(facts['bytes'])})"
    yield f"nodes       {facts['num_nodes']:,} ({facts['degrees']['isolated']:,} isolated)"
    yield f"edges       {facts['num_edges']:,}"
    for side in ("in", "out"):
        spread = "min {min:,}, median {median:g}, mean {mean:.2f}, max {max:,}"
        yield f"{side + '-degree':<12}{spread.format(**facts['degrees'][side])}"
    if facts["splits"]:
        yield "split       " + ", ".join(f"{name} {n:,}" for name, n in facts["splits"].items())

    yield "tables"
    for name, table in facts["tables"].items():
        shape = str(list(table["shape"]))
        yield f"  {name:<10}{table['dtype']:<9}{shape:<20}{show_size(table['bytes']):>10}"

    if (classes := facts["classes"]) is not None:
        yield f"classes     {len(classes):,} ({facts['num_labelled']:,} labelled nodes)"
        shown = classes[:_CLASSES_SHOWN]
        width = max(map(len, shown), default=0)
        for name, size in zip(shown, facts["class_sizes"], strict=False):
            yield f"  {name:<{width}}{size:>12,}"
        if len(classes) > len(shown):
            yield f"  and {len(classes) - len(shown):,} more; --json lists all"
