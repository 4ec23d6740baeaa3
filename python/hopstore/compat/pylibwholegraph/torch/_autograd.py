"""Look-ups whose backward pass queues gradients for an embedding's optimizer."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from hopstore import _checks
from hopstore.compat._torch import torch
from hopstore.compat.pylibwholegraph.binding._embedding import require_embedding
from hopstore.compat.pylibwholegraph.torch import _arguments

if TYPE_CHECKING:
    from hopstore.compat.pylibwholegraph.torch.embedding import WholeMemoryEmbedding

if TYPE_CHECKING or find_spec("torch") is not None:
    from torch.autograd import Function
    from torch.nn import Module
else:  # The package must import without torch.

    class Module:
        def __new__(cls, *_: Any, **__: Any) -> Any:
            _checks.require_module(cls.__name__, "torch", extra="torch")
            raise ImportError(f"[{cls.__name__}] Expected torch to be there before this import.")

    Function = Module


class EmbeddingLookupFn(Function):
    @staticmethod
    def forward(
        ctx: Any,
        indice: Any,
        dummy_input: torch.Tensor,
        wm_embedding: WholeMemoryEmbedding,
        is_training: bool = False,
        force_dtype: torch.dtype | None = None,
    ) -> torch.Tensor:
        """`dummy_input` is the embedding's: autograd needs an input that wants a gradient."""
        rows = wm_embedding.gather(indice, is_training=is_training, force_dtype=force_dtype)
        if rows.requires_grad:
            ctx.embedding, ctx.ids = wm_embedding, _arguments.indices("gather", indice).clone()
            return rows.detach()
        ctx.mark_non_differentiable(rows)
        return rows

    @staticmethod
    def backward(ctx: Any, grad_outputs: torch.Tensor) -> tuple[None, ...]:
        ctx.embedding._enqueue(ctx.ids, grad_outputs)
        return (None,) * 5


class WholeMemoryEmbeddingModule(Module):
    """It has no parameters. In training mode, backward queues gradients for the optimizer."""

    def __init__(self, wm_embedding: WholeMemoryEmbedding) -> None:
        super().__init__()
        require_embedding("WholeMemoryEmbeddingModule", wm_embedding)
        self.wm_embedding = wm_embedding

    def forward(self, indice: Any, force_dtype: torch.dtype | None = None) -> torch.Tensor:
        embedding, is_training = self.wm_embedding, self.training and torch.is_grad_enabled()
        rows: torch.Tensor = EmbeddingLookupFn.apply(
            indice, embedding.dummy_input, embedding, is_training, force_dtype
        )
        return rows
