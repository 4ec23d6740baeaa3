"""What a loader asks of its ranks."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Mapping
from typing import Any

from hopstore.comm import Communicator, require_comm

_PAIR = struct.Struct("QQ")


def together(op: str, comm: Communicator | None) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if comm is None else require_comm(op, comm).together(op)


def refuse_samplers(op: str, options: Mapping[str, Any]) -> None:
    for name in ("sampler", "batch_sampler"):
        if options.get(name) is not None:
            raise ValueError(
                f"[{op}] Expected no {name} with comm, as the loader deals out the seeds, got a "
                f"{type(options[name]).__name__}. Leave out one of the two."
            )


def require_same(op: str, comm: Communicator, texts: Mapping[str, str]) -> None:
    """Raise on all ranks, naming the first text in which they differ. Collective."""
    if len(set(comm.core.all_gather(repr(texts).encode(), op))) > 1:
        for name, text in texts.items():
            comm.core.require_same(op, name, text)


def of_rank_zero(op: str, comm: Communicator, first: int, second: int) -> tuple[int, int]:
    """Return rank 0's two unsigned words. Collective."""
    first, second = _PAIR.unpack(comm.core.all_gather(_PAIR.pack(first, second), op)[0])
    return first, second
