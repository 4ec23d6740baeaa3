"""Sparse optimizers. docs/embeddings.md has their formulas."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from hopstore import _core, _optimizers
from hopstore.compat.pylibwholegraph.binding._embedding import require_embedding
from hopstore.compat.pylibwholegraph.torch.comm import (
    WholeMemoryCommunicator,
    get_global_communicator,
)

if TYPE_CHECKING:
    from hopstore.compat.pylibwholegraph.torch.embedding import WholeMemoryEmbedding


class WholeMemoryOptimizer:
    """Steps its embeddings. `create_wholememory_optimizer` makes one."""

    def __init__(
        self, global_comm: WholeMemoryCommunicator, options: _core.OptimizerOptions
    ) -> None:
        self.global_comm = global_comm
        self.embeddings: list[WholeMemoryEmbedding] = []
        self._options: _core.OptimizerOptions | None = options

    def add_embedding(self, wm_embedding: WholeMemoryEmbedding) -> None:
        """Allocate its state. Collective over its ranks."""
        op = "add_embedding"
        inner = require_embedding(op, wm_embedding)
        with inner.native_comm.together(op):
            inner.set_optimizer(op, self._live_options(op))
        wm_embedding.dummy_input.requires_grad_(True)
        self.embeddings.append(wm_embedding)

    def step(self, lr: float) -> None:
        """Apply each embedding's queue. Collective over the world, also for a rank without any."""
        op = "step"
        with self.global_comm.native.together(op):
            self._live_options(op)
            for embedding in self.embeddings:
                require_embedding(op, embedding)
            for embedding in self.embeddings:
                embedding.apply_gradients(lr)

    def _live_options(self, op: str) -> _core.OptimizerOptions:
        if self._options is None:
            raise ValueError(f"[{op}] Expected a live optimizer, got one that was destroyed.")
        return self._options


def create_wholememory_optimizer(
    embeddings: WholeMemoryEmbedding | Iterable[WholeMemoryEmbedding],
    optimizer_type: str,
    param_dict: Mapping[str, float] | None,
) -> WholeMemoryOptimizer:
    """Collective over the world. If it refuses one embedding, it attaches to none."""
    op, world = "create_wholememory_optimizer", get_global_communicator()
    with world.native.together(op):
        with world.native.together(op):
            if not isinstance(param_dict, Mapping | None):
                raise TypeError(f"[{op}] Expected param_dict to be a dict, got {param_dict!r}.")
            options = _optimizers.options_of(op, optimizer_type, param_dict or {})
            listed = list(embeddings) if isinstance(embeddings, Iterable) else [embeddings]
            for position, embedding in enumerate(listed):
                require_embedding(op, embedding).require_trainable(op)
                if embedding in listed[:position]:
                    raise ValueError(
                        f"[{op}] Expected each embedding once, got one again at {position}."
                    )
        optimizer = WholeMemoryOptimizer(world, options)
        for embedding in listed:
            optimizer.add_embedding(embedding)
    return optimizer


def destroy_wholememory_optimizer(optimizer: Any) -> None:
    """Its embeddings keep their state. It waits for no rank, and may be called twice."""
    if not isinstance(optimizer, WholeMemoryOptimizer):
        raise TypeError(
            "[destroy_wholememory_optimizer] Expected a WholeMemoryOptimizer, got a "
            f"{type(optimizer).__name__}."
        )
    optimizer._options, optimizer.embeddings = None, []
