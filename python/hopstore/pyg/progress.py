"""How far an epoch has come, so that another loader can go on from there."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hopstore import _arrays, _checks
from hopstore._dealing import Positions, Request

_LOAD = "load_state_dict"


@dataclass(frozen=True)
class Bookmark:
    """A place in a run. It holds only what `torch.load(weights_only=True)` reads."""

    seed: int
    epoch: int
    done: int | None  # The epoch's batches that were handed over, or None before its start.
    rest: list[Positions] | None = None  # The others, if a sampler chose their seeds.

    def as_state(self, shape: Mapping[str, Any]) -> dict[str, Any]:
        """Return it as a dict, with the `shape` that the loader's epochs have."""
        state: dict[str, Any] = {
            "seed": self.seed,
            "epoch": self.epoch,
            "batches": self.done,
            "loader": dict(shape),
        }
        if self.rest is not None:
            state["positions"] = torch.from_numpy(
                np.concatenate([np.empty(0, np.int64), *self.rest])
            )
            state["sizes"] = [len(positions) for positions in self.rest]
        return state

    @classmethod
    def from_state(cls, state: Any, shape: Mapping[str, Any]) -> Bookmark:
        if not isinstance(state, Mapping) or not {"seed", "epoch", "batches", "loader"} <= set(
            state
        ):
            shown = (
                f"the keys {list(state)}"
                if isinstance(state, Mapping)
                else f"a {type(state).__name__}"
            )
            raise ValueError(f"[{_LOAD}] Expected what state_dict() returned, got {shown}.")
        for name, own in shape.items():
            if (saved := dict(state["loader"]).get(name)) != own:
                raise ValueError(
                    f"[{_LOAD}] Expected the state of a loader with {name}={own!r}, got {saved!r}."
                )
        epoch = _count("epoch", state["epoch"])
        done = None if state["batches"] is None else _count("batches", state["batches"])
        rest = None
        if "positions" in state:
            positions = np.asarray(
                _arrays.checked_ids(_LOAD, "positions", state["positions"], shape["seeds"])
            )
            sizes = [_count("each of sizes", size) for size in state.get("sizes", ())]
            if sum(sizes) != len(positions):
                raise ValueError(
                    f"[{_LOAD}] Expected sizes that sum to {len(positions)}, got {sum(sizes)}."
                )
            rest = np.split(positions, np.cumsum(sizes, dtype=np.int64))[:-1]
        return cls(_checks.seed(_LOAD, "seed", state["seed"]), epoch, done, rest)


class Progress:
    """Feeds an epoch its requests, which it reads ahead, and counts the batches handed over."""

    def __init__(
        self, key: tuple[int, int], done: int, requests: Iterator[Request], *, saves_rest: bool
    ) -> None:
        self.key = key
        self.is_finished = False
        self._done = done
        self._source = requests
        self._saves_rest = saves_rest
        self._given: deque[Request] = deque()  # To the epoch, and not handed over yet.
        self._waiting: deque[Request] = deque()  # Read for a bookmark, and not given yet.
        self._failure: Exception | None = None  # Of the source, after those.

    def requests(self) -> Iterator[Request]:
        while self._waiting or self._read():
            self._given.append(self._waiting.popleft())
            yield self._given[-1]

    def hand_over(self) -> None:
        self._given.popleft()
        self._done += 1

    def end(self) -> None:
        """Note that the consumer has asked for a batch and got none."""
        self.is_finished = not self._given and not self._waiting

    def bookmark(self) -> Bookmark:
        if not self._saves_rest:
            return Bookmark(*self.key, self._done)
        while self._read():
            pass
        return Bookmark(
            *self.key, self._done, [positions for _, positions in (*self._given, *self._waiting)]
        )

    def _read(self) -> bool:
        if self._failure is not None:
            raise self._failure
        try:
            self._waiting.append(next(self._source))
        except StopIteration:
            return False
        except Exception as error:
            self._failure = error
            raise
        return True


def _count(name: str, value: Any) -> int:
    count = _checks.integer(_LOAD, name, value)
    if count < 0:
        raise ValueError(f"[{_LOAD}] Expected {name} of 0 or more, got {count}.")
    return count
