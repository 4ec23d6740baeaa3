"""What a loader asks of its ranks."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import torch

from hopstore import _arrays, _core, _gpu
from hopstore.comm import Communicator, require_comm
from hopstore.pyg.source import Source


def together(op: str, comm: Communicator | None) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if comm is None else require_comm(op, comm).together(op)


def refuse_samplers(op: str, options: dict[str, Any]) -> None:
    for name in ("sampler", "batch_sampler"):
        if options.get(name) is not None:
            raise ValueError(
                f"[{op}] Expected no {name} with comm, as the loader deals out the seeds, got a "
                f"{type(options[name]).__name__}. Leave out one of the two."
            )


def describe_seeds(op: str, *lists: torch.Tensor) -> str:
    """Return a text that differs if the ids do."""
    marks = (
        _core.fingerprint(
            op, "seeds", _arrays.to_core(op, "seeds", ids), 1 << 62, _gpu.DEFAULT_STREAM
        )
        for ids in lists
    )
    return (
        f"{len(lists[0])} seeds with the fingerprint {'-'.join(f'{mark:016x}' for mark in marks)}"
    )


def require_same_epochs(
    op: str, comm: Communicator, source: Source, seeds: tuple[str, str], options: Mapping[str, Any]
) -> None:
    """Raise on all ranks unless they agree on all that decides an epoch's batches. Collective.

    `seeds` is their argument's name, and `describe_seeds` of them.
    """
    nodes = {key: own.count for key, own in source.nodes.items()}
    edges = {key: own.graph.num_edges for key, own in source.edges.items()}
    comm.core.require_same(
        op, "graph", f"{nodes.get(None, nodes)} nodes with {edges.get(None, edges)} edges"
    )
    comm.core.require_same(op, f"{seeds[0]}, which the loader deals out", seeds[1])
    comm.require_same(op, **options)
