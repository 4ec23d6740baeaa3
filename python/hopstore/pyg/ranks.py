"""What a loader asks of its ranks."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from hopstore import _arrays, _core, _gpu
from hopstore.comm import Communicator, require_comm
from hopstore.graph import Graph
from hopstore.pyg.topology import OP


def together(op: str, comm: Communicator | None) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if comm is None else require_comm(op, comm).together(op)


def refuse_samplers(options: dict[str, Any]) -> None:
    for name in ("sampler", "batch_sampler"):
        if options.get(name) is not None:
            raise ValueError(
                f"[{OP}] Expected no {name} with comm, as the loader deals out the seeds, got a "
                f"{type(options[name]).__name__}. Leave out one of the two."
            )


def require_same_epochs(
    comm: Communicator, graph: Graph, seeds: torch.Tensor, **options: Any
) -> None:
    """Raise on all ranks unless they agree on all that decides an epoch's batches. Collective."""
    comm.core.require_same(OP, "graph", f"{graph.num_nodes} nodes with {graph.num_edges} edges")
    ids = _arrays.to_core(OP, "input_nodes", seeds)
    mark = _core.fingerprint(OP, "input_nodes", ids, graph.num_nodes, _gpu.DEFAULT_STREAM)
    what = "input_nodes, which the loader deals out"
    comm.core.require_same(OP, what, f"{len(seeds)} seeds with the fingerprint {mark:016x}")
    comm.require_same(OP, **options)
