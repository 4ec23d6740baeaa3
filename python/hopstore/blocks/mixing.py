"""A uniform permutation of the samples in a list of blocks, which nobody has to hold whole.

Consecutive blocks form groups. Each group shuffles its samples and deals them out to all groups,
and then shuffles what it got. How many go from one group to another is drawn as it would fall in a
uniform permutation, which makes the whole one uniform (Gustedt, "Efficient sampling of random
permutations", 2008). It depends on the blocks' lengths and the seed alone.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Mixing:
    def __init__(self, lengths: Sequence[int], seed: int) -> None:
        """`lengths` are those of at least one block, none of them empty."""
        # A cluster runs a task for each pair of groups, so those grow as the blocks do.
        count = min(len(lengths), max(8, math.ceil(1.5 * math.sqrt(len(lengths)))))
        bounds = [len(lengths) * group // count for group in range(count + 1)]
        self.groups = [slice(*ends) for ends in itertools.pairwise(bounds)]
        self.lengths = [list(lengths[group]) for group in self.groups]
        self.sizes = [sum(group) for group in self.lengths]
        self._seed = seed
        generator, left = self._generator(0, 0), np.array(self.sizes, np.int64)
        self.counts = np.empty((count, count), np.int64)  # [from, to]
        for target, size in enumerate(self.sizes):
            self.counts[:, target] = _draw(generator, left, size)
            left -= self.counts[:, target]

    def leaving(self, group: int, first: int = 0) -> NDArray[Any]:
        """Return the order in which a group's samples, numbered from `first`, are dealt out."""
        return self._shuffled(self._numbers(first, self.sizes[group]), 1, group)

    def arriving(self, group: int, ids: NDArray[Any] | None = None) -> NDArray[Any]:
        """Put what a group was dealt in its final order, in place. By default, its positions."""
        return self._shuffled(self._numbers(0, self.sizes[group]) if ids is None else ids, 2, group)

    def _numbers(self, first: int, count: int) -> NDArray[Any]:
        return np.arange(first, first + count, dtype="i4" if sum(self.sizes) < 2**31 else "i8")

    def _shuffled(self, ids: NDArray[Any], stage: int, group: int) -> NDArray[Any]:
        self._generator(stage, group).shuffle(ids)
        return ids

    def _generator(self, stage: int, group: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(stage, group)))


def _draw(generator: np.random.Generator, have: NDArray[np.int64], wanted: int) -> NDArray[Any]:
    """Count by group a uniform choice of `wanted` samples. NumPy's own draw stops at 10^9.

    A coin for each sample gives a uniform choice of about that many, and a uniform choice of the
    few to put back or to add keeps it so.
    """
    taken: NDArray[Any] = generator.binomial(have, wanted / have.sum())
    excess = int(taken.sum()) - wanted
    pool = np.cumsum(taken if excess > 0 else have - taken)
    picks = generator.choice(int(pool[-1]), abs(excess), replace=False)
    change = np.bincount(np.searchsorted(pool, picks, side="right"), minlength=len(have))
    taken += -change if excess > 0 else change
    return taken
