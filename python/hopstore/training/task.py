"""Reads a node classification task off a stored dataset."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from hopstore import _core
from hopstore.io.dataset import Dataset
from hopstore.table import Table

_SCALE_VALUES = 1 << 24  # How many of the features' values the scaler looks at.
_MAX_CLASSES = 1 << 20


@dataclass
class Task:
    x: Table
    y: Table
    num_features: int
    num_classes: int
    rows: dict[str, NDArray[np.int64]]  # The labelled nodes of "train", "val" and "test".
    notes: list[str]  # What the user should know about how these were chosen.


def read_task(dataset: Dataset, seed: int) -> Task:
    if dataset.x is None or math.prod(dataset.x.shape[1:]) == 0:
        raise ValueError(f"[train] Expected {dataset.path} to have node features, got none.")
    if dataset.y is None:
        raise ValueError(
            f"[train] Expected {dataset.path} to have labels, got none. Import it with --label."
        )
    labels = dataset.y.whole()
    num_classes = int(labels.max(initial=-1)) + 1
    limit = _MAX_CLASSES if dataset.classes is None else len(dataset.classes)
    if num_classes > limit:
        raise ValueError(f"[train] Expected classes below {limit}, got {num_classes - 1}.")

    notes = []
    if dataset.split:
        rows = {name: part[dataset.y[part] >= 0] for name, part in dataset.split.items()}
        dropped = sum(map(len, dataset.split.values())) - sum(map(len, rows.values()))
        if dropped:
            notes.append(f"{dropped:,} nodes of the split have no label and are left out.")
    else:
        shuffled = _shuffled(np.flatnonzero(labels >= 0), seed)
        parts = np.split(shuffled, [round(share * len(shuffled)) for share in (0.6, 0.8)])
        rows = dict(zip(("train", "val", "test"), parts, strict=True))
        notes.append("The dataset has no split, so the labelled nodes are split 60/20/20.")
    if len(rows["train"]) == 0:
        raise ValueError(f"[train] Expected {dataset.path} to have labelled train nodes, got none.")
    if len(rows["val"]) == 0:
        notes.append("There are no validation nodes, so the last epoch is kept.")
    return Task(dataset.x, dataset.y, math.prod(dataset.x.shape[1:]), num_classes, rows, notes)


class Scaler:
    """Brings feature columns whose values are far from 1 in size near to it.

    Large ones, such as years or sums, are standardised. Small ones, such as PageRank, are divided
    by their largest value, since standardising would blow up the rare entries of a sparse column.
    """

    def __init__(self, task: Task, device: torch.device) -> None:
        step = math.ceil(len(task.x) * task.num_features / _SCALE_VALUES)
        picks = torch.arange(0, len(task.x), step)
        x = task.x.gather(picks, dtype="float32").reshape(len(picks), -1).nan_to_num(0, 0, 0)
        size = x.abs().amax(0)
        large, small = size > 10, (size > 0) & (size < 0.1)
        self._needed = bool((large | small).any())
        self._shift, self._scale = torch.zeros_like(size), size.where(small, 1)
        if large.any():
            spread, mean = torch.std_mean(x[:, large].double(), 0, correction=0)
            self._shift[large], self._scale[large] = mean.float(), spread.clamp(min=1).float()
        self._shift, self._scale = self._shift.to(device), self._scale.to(device)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        """Scale `x` in place."""
        return x.sub_(self._shift).div_(self._scale) if self._needed else x


def _shuffled(rows: NDArray[np.int64], seed: int) -> NDArray[np.int64]:
    # An epoch number that training never reaches keeps this apart from the order of the batches.
    return rows[np.asarray(_core.epoch_order(len(rows), seed, 1 << 63), dtype=np.int64)]
