"""Reads that are a rank's own on one host, and collective across hosts."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TypeVar

from hopstore import _gpu
from hopstore.comm import Communicator
from hopstore.table import Table

_Result = TypeVar("_Result")

_UNGUARDED = contextlib.nullcontext()


class Reading:
    """One read of some tables."""

    def __init__(self, op: str, *tables: Table) -> None:
        self._op = op
        self._hosts: Communicator | None = None
        for table in tables:
            self._hosts = self._hosts or table._hosts

    def checking(self) -> contextlib.AbstractContextManager[None]:
        """Return a block for the arguments, whose failure reaches the ranks that are reading."""
        return _UNGUARDED if self._hosts is None else self._hosts._checking(self._op)

    def run(self, read: Callable[[], _Result]) -> _Result:
        """Return what `read` does. If a GPU is full, all readers try once more, or none does."""
        try:
            return read()
        except MemoryError:
            votes = [b"1" if _gpu.free_caches() else b""]
            if self._hosts is not None:
                votes = self._hosts.core.all_gather(votes[0], self._op)
            if not any(votes):
                raise
        return read()
