"""Accuracy and macro F1, from counts that ranks can add up, and AUC and MRR of links."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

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


def auc(given: NDArray[Any]) -> float | None:
    """Return how often any link scores above any negative, with half for a tie.

    Each row of `given` has the score of a link, and then those of its negatives.
    """
    if len(given) == 0:
        return None
    negatives = np.sort(given[:, 1:], axis=None)
    below, up_to = (np.searchsorted(negatives, given[:, 0], side) for side in ("left", "right"))
    return float(np.mean(below + up_to)) / (2 * len(negatives))


def mrr(given: NDArray[Any]) -> float | None:
    """Return the mean of 1 / a link's rank in its row, as expected if ties are broken at random."""
    if len(given) == 0:
        return None
    above, tied = (given[:, 1:] > given[:, :1]).sum(1), (given[:, 1:] == given[:, :1]).sum(1)
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, given.shape[1] + 1)))
    return float(np.mean((harmonic[above + tied + 1] - harmonic[above]) / (tied + 1)))
