"""Reads a node classification task off a stored dataset."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hopstore import _core
from hopstore.comm import Communicator
from hopstore.io.dataset import Dataset
from hopstore.io.scanning import has_classes
from hopstore.table import Table
from hopstore.training.reach import Reach, reach

_MAX_CLASSES = 1 << 20
_MAX_LISTED = 20


@dataclass
class Task:
    reach: Reach
    y: Table
    num_classes: int
    rows: dict[str, NDArray[np.int64]]  # The labelled nodes of "train", "val" and "test".
    notes: list[str]  # What the user should know about how these were chosen.

    @property
    def target(self) -> str:
        return self.reach.nodes[0].name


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
    reached = reach(dataset, target, hops)
    notes = _check_reach(dataset, reached)
    hosts = comm if comm is not None and comm.num_hosts > 1 else None
    y = y if hosts is None else y.shard(hosts)
    labels = y.whole() if hosts is None else y.local()
    classes, split = dataset[target].classes, dataset[target].split
    num_classes = int(_joined(hosts, np.array([labels.max(initial=-1)])).max()) + 1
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
        shuffled = _shuffled(_joined(hosts, first + np.flatnonzero(labels >= 0)), seed)
        parts = np.split(shuffled, [round(share * len(shuffled)) for share in (0.6, 0.8)])
        rows = dict(zip(("train", "val", "test"), parts, strict=True))
        owner = "The dataset" if len(dataset.node_types) == 1 else f"The type {target!r}"
        notes.append(f"{owner} has no split, so the labelled nodes are split 60/20/20.")
    if len(rows["train"]) == 0:
        raise ValueError(f"[train] Expected {dataset.path} to have labelled train nodes, got none.")
    if len(rows["val"]) == 0:
        notes.append("There are no validation nodes, so the last epoch is kept.")
    return Task(reached, y, num_classes, rows, notes)


def _joined(hosts: Communicator | None, own: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return all ranks' values, in rank order."""
    if hosts is None:
        return own
    parts = hosts.core.all_gather(own.astype(np.int64).tobytes(), "train")
    return np.concatenate([np.frombuffer(part, np.int64) for part in parts])


def _target(dataset: Dataset, wanted: str | None) -> tuple[str, Table]:
    names = list(dataset.node_types)
    if wanted is not None and wanted not in names:
        raise ValueError(
            f"[train] Expected --node-type to be one of {_listed(names)}, got {wanted!r}."
        )
    targets = {name: y for name in names if (y := dataset[name].y) is not None}
    stored = dataset.manifest.node_types
    classed = [nodes.name for nodes in stored if has_classes(nodes.arrays.get("y"))]
    if wanted is None and len(classed) > 1:
        raise ValueError(
            f"[train] Expected one node type with labels in {dataset.path}, got "
            f"{_listed(classed)}. Pick one with --node-type."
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
    if classed:
        advice = f"--node-type takes {_listed(classed)}"
    raise ValueError(f"[train] Expected {owner} to have class labels, got {got}. {advice}.")


def _check_reach(dataset: Dataset, reached: Reach) -> list[str]:
    """Refuse what GraphSAGE cannot learn from, and return notes on what it lacks."""
    target, hops, names = reached.nodes[0].name, reached.hops, {n.name for n in reached.nodes}
    fix = "`reverse: true` on an edge type of the schema adds the edges the other way."
    if not reached.edges:
        raise ValueError(
            f"[train] Expected an edge type that leads into {target!r}, since nodes learn from "
            f"their incoming edges, got none. {fix}"
        )
    unread = [name for name in dataset.node_types if name not in names]
    if not any(nodes.width for nodes in reached.nodes):
        near = f" within {hops} hops of {target!r}" if unread else ""
        raise ValueError(f"[train] Expected {dataset.path} to have node features{near}, got none.")

    notes = []
    if not any(edges.graph.num_edges for edges in reached.edges if edges.dst == 0):
        notes.append(f"No edge leads into {target!r}, so each node has only its own features.")
    if unread:
        notes.append(
            f"No path of up to {hops} edges leads from {_listed(unread)} to {target!r}, so those "
            f"nodes are not used. {fix}"
        )
    if bare := [nodes.name for nodes in reached.nodes if nodes.count and not nodes.width]:
        notes.append(
            f"The nodes of {_listed(bare)} have no features, so all of a type share one learned "
            "vector."
        )
    return notes


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(map(repr, names[:_MAX_LISTED])) + more


def _shuffled(rows: NDArray[np.int64], seed: int) -> NDArray[np.int64]:
    # An epoch number that training never reaches keeps this apart from the order of the batches.
    return rows[np.asarray(_core.epoch_order(len(rows), seed, 1 << 63), dtype=np.int64)]
