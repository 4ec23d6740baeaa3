"""A run's random numbers, apart from those of its batches. Each depends on `--seed` alone."""

from __future__ import annotations

import enum

import numpy as np
from numpy.typing import NDArray

from hopstore import _core


class Use(enum.IntEnum):
    """They stand where the core takes an epoch, and are numbers that training never reaches."""

    SPLIT = 1 << 63
    TIES = SPLIT + 1
    NEGATIVES = SPLIT + 2
    EMBEDDINGS = SPLIT + 3
    DROPOUT = SPLIT + 4


def shuffled(count: int, seed: int, use: Use) -> NDArray[np.int64]:
    """Return the numbers below `count` in a random order."""
    return np.asarray(_core.epoch_order(count, seed, use), dtype=np.int64)


def seed_for(seed: int, use: Use, number: int = 0) -> int:
    return _core.batch_seed(seed, use, number)
