"""Reads a node classification task off a stored dataset."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hopstore.comm import Communicator
from hopstore.io.dataset import Dataset
from hopstore.io.scanning import has_classes
from hopstore.table import Table
from hopstore.training.draws import Use, shuffled
from hopstore.training.reach import ADD_REVERSE, Reach, listed, notes_on, reach
from hopstore.training.team import joined

_MAX_CLASSES = 1 << 20


@dataclass
class Task:
    reach: Reach
    y: Table
    num_classes: int
    classes: list[str] | None  # Their names.
    rows: dict[str, NDArray[np.int64]]  # The labelled nodes of "train", "val" and "test".
    notes: list[str]  # What the user should know about how these were chosen.

    def summary(self, *, is_typed: bool) -> str:
        kind = f" of {self.reach.targets[0]!r}" if is_typed else ""
        return (
            ", ".join(f"{len(rows):,} {name}" for name, rows in self.rows.items()) + f" nodes{kind}"
        )


def read_task(
    dataset: Dataset,
    seed: int,
    hops: int,
    node_type: str | None = None,
    comm: Communicator | None = None,
) -> Task:
    """The target is `node_type`, or else the one type that has classes.

    With `comm` it is collective, and across hosts it shards the labels.
    """
    target, y = _target(dataset, node_type)
    if comm is not None:
        comm.require_same("train", **{"node type": target})
    reached = reach(dataset, [target], hops)
    if not reached.edges:
        raise ValueError(
            f"[train] Expected an edge type that leads into {target!r}, since nodes learn from "
            f"their incoming edges, got none. {ADD_REVERSE}"
        )
    notes = notes_on(dataset, reached)
    hosts = comm if comm is not None and comm.num_hosts > 1 else None
    y = y if hosts is None else y.shard(hosts)
    labels = y.whole() if hosts is None else y.local()
    classes, split = dataset[target].classes, dataset[target].split
    num_classes = int(joined(hosts, np.array([labels.max(initial=-1)])).max()) + 1
    limit = _MAX_CLASSES if classes is None else len(classes)
    if num_classes > limit:
        raise ValueError(f"[train] Expected classes below {limit}, got {num_classes - 1}.")

    if split:
        rows = {name: part[y[part] >= 0] for name, part in split.items()}
        dropped = sum(map(len, split.values())) - sum(map(len, rows.values()))
        if dropped:
            notes.append(f"{dropped:,} nodes of the split have no label and are left out.")
        for name in ("val", "test"):
            if seen := np.count_nonzero(np.isin(rows[name], rows["train"])):
                notes.append(f"{seen:,} {name} nodes are also train nodes, so they score high.")
    else:
        first = 0 if hosts is None else y.local_range.start
        labelled = joined(hosts, first + np.flatnonzero(labels >= 0))
        labelled = labelled[shuffled(len(labelled), seed, Use.SPLIT)]
        parts = np.split(labelled, [round(share * len(labelled)) for share in (0.6, 0.8)])
        rows = dict(zip(("train", "val", "test"), parts, strict=True))
        owner = "The dataset" if len(dataset.node_types) == 1 else f"The type {target!r}"
        notes.append(f"{owner} has no split, so the labelled nodes are split 60/20/20.")
    if len(rows["train"]) == 0:
        raise ValueError(f"[train] Expected {dataset.path} to have labelled train nodes, got none.")
    if len(rows["val"]) == 0:
        notes.append("There are no validation nodes, so the last epoch is kept.")
    return Task(reached, y, num_classes, classes, rows, notes)


def _target(dataset: Dataset, wanted: str | None) -> tuple[str, Table]:
    names = list(dataset.node_types)
    if wanted is not None and wanted not in names:
        raise ValueError(
            f"[train] Expected --node-type to be one of {listed(names)}, got {wanted!r}."
        )
    targets = {name: y for name in names if (y := dataset[name].y) is not None}
    stored = dataset.manifest.node_types
    classed = [nodes.name for nodes in stored if has_classes(nodes.arrays.get("y"))]
    if wanted is None and len(classed) > 1:
        raise ValueError(
            f"[train] Expected one node type with labels in {dataset.path}, got "
            f"{listed(classed)}. Pick one with --node-type."
        )
    name = next(iter([*classed, *targets, *names])) if wanted is None else wanted
    if name in classed:
        return name, targets[name]

    owner, got = str(dataset.path), "none"
    if len(names) > 1 and (wanted is not None or name in targets):
        owner = f"{name!r} in {owner}"
    if name in targets:
        got = f"targets of {targets[name].dtype} {list(targets[name].shape)}, which are no classes"
    advice = "Import it with --label" if len(names) == 1 else "Give it `label:` in the schema"
    advice = f"--node-type takes {listed(classed)}" if classed else f"{advice}, or try --task link"
    raise ValueError(f"[train] Expected {owner} to have class labels, got {got}. {advice}.")
