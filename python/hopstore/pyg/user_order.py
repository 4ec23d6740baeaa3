"""The order that a user's `sampler` or `batch_sampler` gives, and what it takes to resume it."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import BatchSampler, DistributedSampler

from hopstore._dealing import Positions, Request
from hopstore.pyg import inputs
from hopstore.pyg.bookmark import Bookmark
from hopstore.pyg.progress import Progress
from hopstore.pyg.seeding import drawing_from

_LONGEST_LISTED = 1 << 20  # Batches. A far greater length is a way to say "endless".


class UserOrder:
    """A state lists the positions that remain, since a sampler need not give the same ones again.

    Two kinds are run again instead, and their first batches skipped: one that may never end, and
    torch's `DistributedSampler`, so that one rank's state serves all.
    """

    def __init__(self, op: str, batches: Any, count: int) -> None:
        self._op = op
        self._batches = batches
        self._count = count
        self._sampler: Any = batches.sampler if type(batches) is BatchSampler else batches
        self._sampler_epoch: int | None = None  # A DistributedSampler's, in the latest epoch.
        self._first_draws: torch.Tensor | None = None  # Its generator's state at that one's start.

    @property
    def name(self) -> str:
        """A text that differs for samplers whose states are not interchangeable."""
        sampler = self._sampler
        if not isinstance(sampler, DistributedSampler):
            return type(sampler).__name__
        own = () if self._is_distributed else ("rank",)
        names = ("num_replicas", *own, "shuffle", "seed", "drop_last")
        options = ", ".join(f"{name}={getattr(sampler, name, None)}" for name in names)
        return f"{type(sampler).__name__}({options})"

    def __len__(self) -> int:
        return len(self._batches)

    def requests(self, seed: int | None, mark: Bookmark | None) -> Iterator[Request]:
        """Return an epoch's, from `mark` on. A `seed` fixes what the sampler draws from torch."""
        done, self._first_draws = (mark and mark.done) or 0, self._draws()
        if mark is not None and mark.rest is not None:
            return enumerate(mark.rest, done)
        if self._is_distributed:
            if mark is not None and mark.sampler_epoch is not None:
                self._sampler.set_epoch(mark.sampler_epoch)
            self._sampler_epoch = int(self._sampler.epoch)
        name = "the sampler's positions"
        batches = self._batches if seed is None else _drawn(self._batches, seed)
        op, count = self._op, self._count
        chosen = (inputs.checked_ids(op, name, batch, count).numpy() for batch in batches)
        return itertools.islice(enumerate(chosen), done, None)

    def completed(self, mark: Bookmark, running: Progress | None) -> Bookmark:
        """Return `mark` with what the sampler needs to go on."""
        rest = None if running is None else self._rest(running)
        if running is not None and rest is None:
            return dataclasses.replace(
                mark, sampler_epoch=self._sampler_epoch, sampler_generator=self._first_draws
            )
        return dataclasses.replace(mark, rest=rest, sampler_generator=self._draws())

    def restore(self, mark: Bookmark) -> None:
        if (generator := self._generator()) is not None and mark.sampler_generator is not None:
            try:
                generator.set_state(mark.sampler_generator)
            except (RuntimeError, TypeError) as error:
                raise ValueError(
                    f"[load_state_dict] Expected a state of the sampler's generator, got: {error}"
                ) from None

    @property
    def _is_distributed(self) -> bool:
        return type(self._sampler) is DistributedSampler

    def _generator(self) -> torch.Generator | None:
        own = getattr(self._sampler, "generator", None)
        is_own = isinstance(own, torch.Generator) and own is not torch.default_generator
        return own if is_own else None

    def _draws(self) -> torch.Tensor | None:
        generator = self._generator()
        return None if generator is None else generator.get_state()

    def _rest(self, running: Progress) -> list[Positions] | None:
        try:
            length = len(self._batches)
        except (TypeError, NotImplementedError):
            return None
        if self._is_distributed or length > max(_LONGEST_LISTED, self._count):
            return None
        # A length may be an estimate, or that of one round of an endless sampler.
        return running.rest(2 * length + 16)


def _drawn(batches: Any, seed: int) -> Iterator[Any]:
    generator, end = torch.Generator().manual_seed(seed), object()
    with drawing_from(generator):
        source = iter(batches)
    while True:
        with drawing_from(generator):
            batch = next(source, end)
        if batch is end:
            return
        yield batch
