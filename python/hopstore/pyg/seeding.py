"""Where a loader's random numbers come from."""

from __future__ import annotations

import struct

import torch

from hopstore import _checks, _core
from hopstore.comm import Communicator

# Batches made on request are numbered from here, far from those of an epoch.
_FIRST_CALL = 1 << 63

_PAIR = struct.Struct("QQ")


class Seeding:
    """Gives each epoch its (seed, epoch) pair, which fixes its order and all of its batches.

    Without a seed, the first epoch draws one from torch's generator. Later epochs draw too, but
    only to notice that the generator was seeded again: in PyG that repeats or restarts a run.

    Attributes:
        comm: The ranks that must ask rank 0 for each epoch's pair, if they must.
    """

    def __init__(self, op: str, seed: int | None, generator: torch.Generator | None) -> None:
        if seed is not None and generator is not None:
            raise ValueError(f"[{op}] Expected seed or generator, got both.")
        self._op = op
        self._follows_torch = seed is None
        self._seed = 0 if seed is None else _checks.seed(op, "seed", seed)
        self._generator = generator
        self._torch_seed: int | None = None
        self._key_of_draw: dict[int, tuple[int, int]] = {}
        self._epoch = 0
        self._named_epoch: int | None = None
        self._calls = 0
        self._is_restored = False
        self.comm: Communicator | None = None

    def follow_rank_zero(self, comm: Communicator) -> None:
        """Take rank 0's seed. If it has none, that makes `next_epoch` collective, as this is."""
        self._seed, follows_torch = _of_rank_zero(comm, self._op, self._seed, self._follows_torch)
        self._follows_torch = bool(follows_torch)
        self.comm = comm if follows_torch and comm.size > 1 else None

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
        if (
            self._follows_torch
            and not self._is_restored
            and generator.initial_seed() != self._torch_seed
        ):
            state = generator.get_state()
            self._seed, self._epoch = self._draw(), self._named_epoch or 0
            self._torch_seed = generator.initial_seed()
            generator.set_state(state)
        return self._seed, self._epoch

    def restore(self, seed: int, epoch: int) -> None:
        """Make that the next epoch's pair, whatever torch's generator says."""
        self._seed, self._epoch, self._named_epoch = seed, epoch, None
        self._is_restored = True
        self._key_of_draw.clear()

    def next_epoch(self, *, resumes: bool = False) -> tuple[int, int]:
        """Return the pair. An epoch that `resumes` has drawn from torch's generator before."""
        if self._is_restored:
            self._torch_seed = (self._generator or torch).initial_seed()
            self._is_restored = False
        if self._follows_torch and not resumes:
            # Every rank draws, so that generators which were seeded alike stay alike.
            self._follow_torch()
        if self.comm is not None:
            self._seed, self._epoch = _of_rank_zero(
                self.comm, f"iter({self._op})", self._seed, self._epoch
            )
        key = self._seed, self._epoch
        self._epoch, self._named_epoch, self._calls = self._epoch + 1, None, 0
        return key

    def next_call(self) -> int:
        """Return the sampling seed for a batch that belongs to no epoch."""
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
        return int(torch.randint(2**63 - 1, (), generator=self._generator, device=device))


def _of_rank_zero(comm: Communicator, op: str, *pair: int) -> tuple[int, ...]:
    return _PAIR.unpack(comm.core.all_gather(_PAIR.pack(*pair), op)[0])
