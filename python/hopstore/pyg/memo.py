"""Keeps what was derived from a user's arrays for as long as they stay as they are."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from hopstore.table import Table

_Result = TypeVar("_Result")


def state_of(value: Any) -> Any:
    """Return what changes whenever torch writes to a tensor or moves it, or a table is written."""
    if isinstance(value, Table):
        return value.core.version
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided:
        return None
    version = None if value.is_inference() else value._version
    return version, value.data_ptr(), value.shape, value.stride(), value.requires_grad


def counts_writes(value: Any) -> bool:
    """Return whether `state_of` tells when `value` has changed."""
    if isinstance(value, Table):
        return not value.core.region.is_borrowed
    return isinstance(value, torch.Tensor) and not value.is_inference()


@dataclass
class _Entry:
    inputs: Sequence[Any]  # Held so that their ids are not reused.
    mark: Any
    result: Any


class Memo:
    """Holds the latest result for each slot. A copy, such as a child process's, starts empty."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}

    def get(
        self, slot: Hashable, inputs: Sequence[Any], options: Any, make: Callable[[], _Result]
    ) -> _Result:
        """Return `make()`, unless the slot has a result of these very inputs and equal options."""
        mark = [(id(value), state_of(value)) for value in inputs], options
        entry = self._entries.get(slot)
        if entry is None or entry.mark != mark:
            entry = self._entries[slot] = _Entry(inputs, mark, make())
        result: _Result = entry.result
        return result

    def drop(self, slot: Hashable) -> None:
        self._entries.pop(slot, None)

    def largest(self, slot: Hashable, inputs: Sequence[Any], value: int, *, restart: bool) -> int:
        """Return the largest value since the last restart that came with these very inputs."""
        entry, mark = self._entries.get(slot), [id(value) for value in inputs]
        if entry is not None and entry.mark == mark and not restart:
            value = max(value, entry.result)
        self._entries[slot] = _Entry(inputs, mark, value)
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()
