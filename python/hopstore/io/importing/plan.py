"""What to import. Flags, a schema, OGB's layout and `hs.save` each come to a `Plan`.

Columns are names or positions as the user typed them, and None leaves one to its default.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from hopstore.io.sheets.sheet import ReadOptions, Sheet

Source: TypeAlias = Path | Callable[[], Sheet]


@dataclass(frozen=True)
class Files:
    """One or more files whose rows follow each other."""

    sources: Sequence[Source]
    options: ReadOptions


@dataclass(frozen=True)
class TimeColumn:
    column: str
    unit: str | None = None  # What numbers count. With it they become microseconds.
    format: str | None = None  # Of dates, for `strptime`.


@dataclass(frozen=True)
class NodePlan:
    name: str = "node"
    files: Files | None = None
    id: str | None = None  # "" if ids are row numbers.
    label: str | None = None
    targets: str | None = None  # Columns of numbers to predict, instead of a class.
    feature_columns: str | None = None
    time: TimeColumn | None = None
    features: Files | None = None
    features_id: str | None = None  # "" if the features' rows are in the nodes' order.
    split: Files | None = None
    count: int | None = None  # If it is declared, ids are row numbers.
    is_count_asked: bool = False  # Whether the user declared it, and not a file.
    first_id: int | None = None  # What row numbers in the files count from.


@dataclass(frozen=True)
class EdgePlan:
    files: Files
    type: tuple[str, str, str] = ("node", "to", "node")
    src: str | None = None
    dst: str | None = None
    weight: str | None = None  # "" leaves out a matrix's values.
    time: TimeColumn | None = None
    edge_features: str | None = None
    undirected: bool = False
    reverse: str | None = None  # The name of a second edge type, with the ends swapped.


@dataclass(frozen=True)
class Plan:
    nodes: Sequence[NodePlan]  # One for each type that the edges name, and any others.
    edges: Sequence[EdgePlan]
    dtype: str | None = None  # Of features.
    memory: int | None = None

    def all_files(self) -> list[Files]:
        of_nodes = [each for n in self.nodes for each in (n.files, n.features, n.split) if each]
        return of_nodes + [each.files for each in self.edges]
