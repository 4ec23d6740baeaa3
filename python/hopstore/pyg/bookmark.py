"""A place in a run, and its form as a `state_dict`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hopstore import _arrays, _checks
from hopstore._dealing import Positions

_OP = "load_state_dict"
_KEYS = ("seed", "epoch", "batches", "loader")


@dataclass(frozen=True)
class Bookmark:
    seed: int
    epoch: int
    done: int | None  # The epoch's batches that were handed over, or None before its start.
    # The others are for a user's sampler.
    rest: list[Positions] | None = None
    sampler_epoch: int | None = None
    sampler_generator: torch.Tensor | None = None

    def as_state(self, traits: Mapping[str, str]) -> dict[str, Any]:
        """Return a dict that `torch.load(weights_only=True)` reads. `traits` are the loader's."""
        state = dict(zip(_KEYS, (self.seed, self.epoch, self.done, dict(traits)), strict=True))
        extras: dict[str, Any] = {
            "sampler_epoch": self.sampler_epoch,
            "sampler_generator": self.sampler_generator,
        }
        if self.rest is not None:
            flat = np.concatenate([np.empty(0, np.int64), *self.rest])
            extras.update(positions=torch.from_numpy(flat), sizes=list(map(len, self.rest)))
        return state | {name: value for name, value in extras.items() if value is not None}

    @classmethod
    def from_state(
        cls, state: Any, traits: Mapping[str, str], *, seeds: int, steps: int | None
    ) -> Bookmark:
        """Check a state against a loader of that many `seeds`, and `steps` if they are known."""
        if not isinstance(state, Mapping):
            raise TypeError(
                f"[{_OP}] Expected what state_dict() returned, got a {type(state).__name__}."
            )
        if not set(_KEYS) <= set(state) or not isinstance(state["loader"], Mapping):
            raise ValueError(
                f"[{_OP}] Expected what state_dict() returned, got the keys {list(state)}."
            )
        for name, own in traits.items():
            if (saved := state["loader"].get(name)) != own:
                raise ValueError(
                    f"[{_OP}] Expected the state of a loader with the same {name} ({own}), got "
                    f"{saved}."
                )
        done, sampler_epoch = (
            None if state.get(name) is None else _count(name, state[name])
            for name in ("batches", "sampler_epoch")
        )
        if steps is not None and (done or 0) > steps:
            raise ValueError(f"[{_OP}] Expected at most {steps} batches, got {done}.")
        generator = _on_host(state.get("sampler_generator"))
        return cls(
            _checks.seed(_OP, "seed", state["seed"]),
            _count("epoch", state["epoch"]),
            done,
            _rest(state, seeds) if "positions" in state else None,
            sampler_epoch,
            generator,
        )


def _rest(state: Mapping[str, Any], seeds: int) -> list[Positions]:
    given = _on_host(state["positions"])
    positions = np.asarray(_arrays.checked_ids(_OP, "positions", given, seeds))
    sizes = [_count("each of sizes", size) for size in state.get("sizes", ())]
    if sum(sizes) != len(positions):
        raise ValueError(f"[{_OP}] Expected sizes that sum to {len(positions)}, got {sum(sizes)}.")
    return np.split(positions, np.cumsum(sizes, dtype=np.int64))[:-1]


def _on_host(value: Any) -> Any:
    """Undo `torch.load(map_location=...)`."""
    return value.cpu() if isinstance(value, torch.Tensor) else value


def _count(name: str, value: Any) -> int:
    count = _checks.integer(_OP, name, value)
    if count < 0:
        raise ValueError(f"[{_OP}] Expected {name} of 0 or more, got {count}.")
    return count
