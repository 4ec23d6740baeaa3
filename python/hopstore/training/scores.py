"""Accuracy and macro F1, from counts that ranks can add up."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Scores:
    """Both are None for no nodes."""

    accuracy: float | None
    macro_f1: float | None  # Over the classes that a node has or is given.


def count(given: NDArray[np.int64], true: NDArray[np.int64], classes: int) -> NDArray[np.int64]:
    """Return [3, classes]: how many nodes are given each class, have it, and both."""
    return np.stack([np.bincount(c, minlength=classes) for c in (given, true, true[given == true])])


def scores(counts: NDArray[np.int64]) -> Scores:
    given, true, right = counts[:, counts.any(0)]
    if not true.any():
        return Scores(None, None)
    return Scores(int(right.sum()) / int(true.sum()), float(np.mean(2 * right / (given + true))))
