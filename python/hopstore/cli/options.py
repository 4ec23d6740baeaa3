"""Options that several commands share."""

from typing import Annotated, TypeAlias

import typer

AsJson: TypeAlias = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Fanout: TypeAlias = Annotated[
    str, typer.Option(metavar="K,K,...", help="Neighbours a node for each hop; -1 takes all.")
]
BatchSize: TypeAlias = Annotated[int, typer.Option(min=1, help="Seed nodes, or links, in a batch.")]


def parse_fanout(op: str, text: str) -> list[int]:
    try:
        fanouts = [int(part) for part in text.split(",")]
    except ValueError:
        fanouts = []
    if not fanouts or not all(0 < fanout < 2**31 or fanout == -1 for fanout in fanouts):
        raise ValueError(
            f"[{op}] Expected --fanout to list positive integers or -1, like 15,10; got {text!r}."
        )
    return fanouts
