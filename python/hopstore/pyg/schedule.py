"""Chooses a loader's epochs and the seeds of their batches, and goes on from a saved place."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from hopstore._dealing import Dealing
from hopstore.comm import Communicator
from hopstore.pyg import ranks
from hopstore.pyg.bookmark import Bookmark
from hopstore.pyg.progress import Progress
from hopstore.pyg.seeding import Seeding, side_seed
from hopstore.pyg.user_order import UserOrder


class Schedule:
    """Deals the seeds out as `loader`'s options say, or asks its sampler if it `is_sampled`.

    Attributes:
        comm: The ranks that must ask rank 0 for each epoch, if they must.
    """

    def __init__(
        self,
        op: str,
        seeding: Seeding,
        loader: torch.utils.data.DataLoader[Any],
        *,
        is_sampled: bool,
    ) -> None:
        count = len(loader.dataset)  # type: ignore[arg-type]
        shuffle = not is_sampled and isinstance(loader.sampler, torch.utils.data.RandomSampler)
        self.comm: Communicator | None = None
        self._op = op
        self._seeding = seeding
        batches: Any = loader.batch_sampler
        sized = batches if type(batches) is torch.utils.data.BatchSampler else loader
        self._dealing = Dealing(count, sized.batch_size or 1, shuffle, bool(sized.drop_last))
        self._order = UserOrder(op, batches, count) if is_sampled else None
        self._progress: Progress | None = None  # Of the latest epoch.
        self._loaded: Bookmark | None = None  # Where the next one starts.

    def share_with(self, comm: Communicator) -> None:
        """Deal to all ranks, with rank 0's seed. If it has none, `next_epoch` is collective too."""
        own = self._seeding.fixed_seed
        seed, is_fixed = ranks.of_rank_zero(self._op, comm, own or 0, own is not None)
        self._seeding.fixed_seed = seed if is_fixed else None
        self._dealing = dataclasses.replace(self._dealing, rank=comm.rank, ranks=comm.size)
        self.comm = None if is_fixed or comm.size == 1 else comm

    @property
    def batching(self) -> dict[str, Any]:
        """What decides which seeds a batch has. It is the same on all ranks."""
        names = ("batch_size", "shuffle", "drop_last", "ranks")
        dealt = {name: getattr(self._dealing, name) for name in names}
        return {"sampler": None if self._order is None else self._order.name, **dealt}

    def __len__(self) -> int:
        return self._dealing.steps if self._order is None else len(self._order)

    def set_epoch(self, epoch: int) -> None:
        number = self._seeding.set_epoch(epoch)
        self._progress = None
        if self._loaded is not None and self._loaded.epoch != number:
            self._loaded = None

    def next_epoch(self) -> Progress:
        mark = self._loaded if self._loaded and self._loaded.done is not None else None
        op = f"iter({self._op})"
        if self.comm is not None:
            place = "none" if mark is None else f"one within epoch {mark.epoch}"
            ranks.require_same(op, self.comm, {"loaded state": place})
        # Every rank chooses, so that torch's generators stay alike if they were seeded alike.
        key = self._seeding.choose_epoch(resumes=mark is not None)
        if self.comm is not None:
            key = ranks.of_rank_zero(op, self.comm, *key)
        self._seeding.begin(*key)
        done = (mark and mark.done) or 0
        if self._order is None:
            requests = self._dealing.requests(*key, done)
        else:
            seed = None if self._seeding.fixed_seed is None else side_seed(*key)
            requests = self._order.requests(seed, mark)
        self._loaded = None
        steps = self._dealing.steps if self._order is None else self._order
        self._progress = Progress(key, done, requests, steps)
        return self._progress

    def state(self, traits: Mapping[str, str]) -> dict[str, Any]:
        progress, mark = self._progress, self._loaded
        if mark is None:
            if progress is None or progress.is_finished:
                progress, mark = None, Bookmark(*self._seeding.upcoming(), None)
            else:
                mark = Bookmark(*progress.key, progress.done)
            if self._order is not None:
                mark = self._order.completed(mark, progress)
        return mark.as_state(traits)

    def load(self, state: Any, traits: Mapping[str, str]) -> None:
        steps = self._dealing.steps if self._order is None else None
        mark = Bookmark.from_state(state, traits, seeds=self._dealing.count, steps=steps)
        if self._order is not None:
            self._order.restore(mark)
        self._seeding.restore(mark.seed, mark.epoch)
        self._progress, self._loaded = None, mark

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_progress": None}
