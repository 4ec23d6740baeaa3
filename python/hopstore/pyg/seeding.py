"""Where a loader's random numbers come from."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from contextvars import ContextVar

import torch

from hopstore import _checks, _core

# Batches made on request are numbered from here, far from those of an epoch.
_FIRST_CALL = 1 << 63

_calls_of_batch: ContextVar[Iterator[int] | None] = ContextVar("calls_of_batch", default=None)


def side_seed(seed: int, epoch: int) -> int:
    """Return a seed for what an epoch draws besides its batches."""
    return _core.batch_seed(seed, epoch, _FIRST_CALL)


@contextlib.contextmanager
def drawing_from(generator: torch.Generator) -> Iterator[None]:
    """Let `generator` stand in for torch's global one, which is left as it was."""
    state = torch.default_generator.get_state()
    torch.default_generator.set_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(torch.default_generator.get_state())
        torch.default_generator.set_state(state)


@contextlib.contextmanager
def fixed_draws(seed: int) -> Iterator[None]:
    """Fix what a user's code draws for one batch, from torch and from our samplers.

    The first call of a sampler gets `seed` itself, and so gives what the core's threads would.
    """
    later = (_core.batch_seed(seed, 0, call) for call in itertools.count())
    token = _calls_of_batch.set(itertools.chain([seed], later))
    try:
        with drawing_from(torch.Generator().manual_seed(seed)):
            yield
    finally:
        _calls_of_batch.reset(token)


class Seeding:
    """Gives each epoch its (seed, epoch) pair, which fixes its order and all of its batches.

    Without a seed, the first epoch draws one from torch's generator. Later epochs draw too, but
    only to notice that the generator was seeded again: in PyG that repeats or restarts a run.
    """

    def __init__(self, op: str, seed: int | None, generator: torch.Generator | None) -> None:
        if seed is not None and generator is not None:
            raise ValueError(f"[{op}] Expected seed or generator, got both.")
        if not isinstance(generator, torch.Generator | None):
            raise TypeError(
                f"[{op}] Expected generator to be a torch.Generator, got a "
                f"{type(generator).__name__}."
            )
        self._follows_torch = seed is None
        self._seed = 0 if seed is None else _checks.seed(op, "seed", seed)
        self._generator = generator
        self._torch_seed: int | None = None
        self._key_of_draw: dict[int, tuple[int, int]] = {}
        self._epoch = 0
        self._named_epoch: int | None = None
        self._calls = 0
        self._is_restored = False
        self.offset = 0  # Added to each draw, for ranks whose generators were seeded alike.

    @property
    def fixed_seed(self) -> int | None:
        """The seed, unless it comes from torch."""
        return None if self._follows_torch else self._seed

    @fixed_seed.setter
    def fixed_seed(self, seed: int | None) -> None:
        self._seed, self._follows_torch = seed or 0, seed is None

    def set_epoch(self, epoch: int) -> int:
        number = _checks.integer("set_epoch", "epoch", epoch)
        if number < 0:
            raise ValueError(f"[set_epoch] Expected an epoch of 0 or more, got {number}.")
        self._named_epoch = self._epoch = number
        self._calls = 0
        return number

    def upcoming(self) -> tuple[int, int]:
        """Return the next epoch's pair, which it keeps unless torch's generator is seeded again."""
        generator = self._generator or torch.default_generator
        torch_seed = generator.initial_seed()
        if self._follows_torch and not self._is_restored and torch_seed != self._torch_seed:
            state = generator.get_state()
            self._seed, self._epoch = self._draw(), self._named_epoch or 0
            self._torch_seed = torch_seed
            generator.set_state(state)
        return self._seed, self._epoch

    def restore(self, seed: int, epoch: int) -> None:
        """Make that the next epoch's pair, whatever torch's generator says."""
        self._seed, self._epoch, self._named_epoch, self._calls = seed, epoch, None, 0
        self._is_restored = True
        self._key_of_draw.clear()

    def choose_epoch(self, *, resumes: bool) -> tuple[int, int]:
        """Return a pair to `begin`. An epoch that `resumes` has drawn from torch before."""
        if self._is_restored:
            self._torch_seed = (self._generator or torch).initial_seed()
            self._is_restored = False
        if self._follows_torch and not resumes:
            self._follow_torch()
        return self._seed, self._epoch

    def begin(self, seed: int, epoch: int) -> None:
        self._seed, self._epoch, self._named_epoch, self._calls = seed, epoch + 1, None, 0

    def next_call(self) -> int:
        """Return the sampling seed for a batch that is made on request."""
        if (calls := _calls_of_batch.get()) is not None:
            return next(calls)
        if torch.utils.data.get_worker_info() is not None:
            # Each worker of another loader has a copy of this object, but its own torch seed.
            return int(torch.randint(2**63 - 1, ()))
        if self._follows_torch:
            return self._draw()
        self._calls += 1
        return _core.batch_seed(self._seed, self._epoch, _FIRST_CALL + self._calls)

    def _follow_torch(self) -> None:
        drawn, torch_seed = self._draw(), (self._generator or torch).initial_seed()
        key = (self._seed, self._epoch) if torch_seed == self._torch_seed else (drawn, 0)
        self._seed, epoch = self._key_of_draw.setdefault(drawn, key)
        self._epoch = epoch if self._named_epoch is None else self._named_epoch
        self._torch_seed = torch_seed

    def _draw(self) -> int:
        device = "cpu" if self._generator is None else self._generator.device
        drawn = torch.randint(2**63 - 1, (), generator=self._generator, device=device)
        return int(drawn) + self.offset
