"""Deals an epoch's seeds out in batches, to one rank or to several."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from hopstore import _core

Positions: TypeAlias = NDArray[np.int64]
Request: TypeAlias = tuple[int, Positions]


@dataclass(frozen=True)
class Dealing:
    """Cuts `count` seeds, in the epoch's order, into consecutive batches that go round the ranks.

    All are full but those of the last step, which share what is left evenly. If that is less than
    a seed for each rank, the last two steps share theirs. The larger batches come first, so a full
    one is the same for any number of ranks.
    """

    count: int
    batch_size: int
    shuffle: bool = False
    drop_last: bool = False
    rank: int = 0
    ranks: int = 1

    @property
    def steps(self) -> int:
        """How many batches each rank gets."""
        whole, rest = divmod(self.count, self.batch_size * self.ranks)
        return whole + (rest > 0 and not self.drop_last)

    def requests(self, seed: int, epoch: int, first: int = 0) -> Iterator[Request]:
        """Yield the number and the seeds' positions of this rank's batches, from its `first` on."""
        count = self.count
        order = (
            np.asarray(_core.epoch_order(count, seed, epoch)) if self.shuffle else np.arange(count)
        )
        for number in range(self.rank, self.steps * self.ranks, self.ranks)[first:]:
            yield number, order[self._start(number) : self._start(number + 1)]

    def _start(self, number: int) -> int:
        full_steps, rest = divmod(self.count, self.batch_size * self.ranks)
        if 0 < rest < self.ranks and full_steps > 0 and not self.drop_last:
            full_steps -= 1
        full = full_steps * self.ranks
        if number <= full:
            return number * self.batch_size
        dealt = full * self.batch_size
        size, larger = divmod(self.count - dealt, self.steps * self.ranks - full)
        return dealt + (number - full) * size + min(number - full, larger)
