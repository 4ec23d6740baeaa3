"""What the feature store and the graph store share: their ranks, their device and their copies."""

from __future__ import annotations

import contextlib
from typing import Any, TypeVar

from hopstore import _gpu
from hopstore.comm import Communicator, require_comm

_Self = TypeVar("_Self", bound="RankedStore")


class RankedStore:
    """Pickles without its communicator, and if it had one the copy can only be read."""

    def _join(self, op: str, comm: Communicator | None, device: Any) -> None:
        self._comm = None if comm is None else require_comm(op, comm)
        self._has_left_ranks = False
        with self._together(op):
            self._device: str = _gpu.placement(op, device).name

    def _together(self, op: str) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self._comm is None else self._comm.together(op)

    def _require_original(self, op: str) -> None:
        if self._has_left_ranks:
            raise ValueError(
                f"[{op}] Expected the store of a rank, got a copy of it, which can only be read."
            )

    def __getstate__(self) -> dict[str, Any]:
        has_left = self._has_left_ranks or self._comm is not None
        return {**self.__dict__, "_comm": None, "_has_left_ranks": has_left}

    def __copy__(self: _Self) -> _Self:
        """Return a store on the same ranks and memory, with keys of its own."""
        twin = object.__new__(type(self))
        twin.__dict__.update({k: dict(v) if type(v) is dict else v for k, v in vars(self).items()})
        return twin


def largest(comm: Communicator, *numbers: int) -> list[int]:
    """Return the largest that any rank has of each number. Collective."""
    every = comm.all_gather(b" ".join(b"%d" % number for number in numbers))
    return [max(map(int, column)) for column in zip(*map(bytes.split, every), strict=True)]
