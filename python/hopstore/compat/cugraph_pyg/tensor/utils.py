"""Tensors without elements."""

from typing import Any

import torch


def is_empty(a: Any) -> bool:
    if not hasattr(a, "shape"):
        raise ValueError(f"[is_empty] Expected a tensor or an array, got a {type(a).__name__}.")
    return 0 in a.shape


def empty(dim: int = 1) -> torch.Tensor:
    """Return what a rank without rows may put: int32, of the shape (0,) or (0, 1)."""
    if dim not in (1, 2):
        raise ValueError(f"[empty] Expected dim to be 1 or 2, got {dim!r}.")
    return torch.empty((0,) if dim == 1 else (0, 1), dtype=torch.int32)
