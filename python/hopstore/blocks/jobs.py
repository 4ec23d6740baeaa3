"""What an operation asks of the place where it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from hopstore.blocks.arrays import Array
from hopstore.blocks.mixing import Mixing

Block: TypeAlias = Any
"""An array in this process, or a `Remote` one."""

T = TypeVar("T")


class Job(NamedTuple):
    """`function(*blocks)` makes one block. It shares no memory with them, and writes to none."""

    function: Callable[..., Any]
    blocks: Sequence[Block] = ()


class Runner(Protocol):
    """Each call is complete when it returns, so an error is raised by the call that caused it."""

    def run(self, op: str, jobs: Sequence[Job], *, repeatable: bool = True) -> list[Block]:
        """Without `repeatable`, a second run of a job might give another block."""

    def ask(self, op: str, questions: Sequence[Callable[[], T]]) -> list[T]:
        """Return small answers, found where the jobs run."""

    def keep(self, op: str, arrays: Sequence[Array]) -> list[Block]:
        """Make blocks of the caller's arrays."""

    def mix(self, op: str, blocks: Sequence[Block], mixing: Mixing) -> list[Block]:
        """Shuffle blocks that agree in dtype and in the shape of a sample."""
