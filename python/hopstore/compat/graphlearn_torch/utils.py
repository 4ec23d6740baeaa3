"""Small functions of tensors. Those that convert also take dicts and tuples of them."""

from __future__ import annotations

from typing import Any

from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch import _tensors
from hopstore.compat.graphlearn_torch._errors import expect

__all__ = ["convert_to_tensor", "id2idx", "share_memory", "squeeze", "tensor_equal_with_device"]


def tensor_equal_with_device(lhs: torch.Tensor, rhs: torch.Tensor) -> bool:
    return lhs.device == rhs.device and torch.equal(lhs, rhs)


def id2idx(ids: Any) -> torch.Tensor:
    """Return each id's position at that id, and 0 at the numbers that are not ids."""
    ids = _tensors.as_ids("id2idx", "ids", ids)
    low, high = (int(ids.min()), int(ids.max())) if len(ids) else (0, -1)
    expect("id2idx", low >= 0, "ids of 0 or more", low)
    positions = torch.zeros(high + 1, dtype=torch.int64, device=ids.device)
    positions[ids] = torch.arange(len(ids), device=ids.device)
    return positions


def convert_to_tensor(data: Any, dtype: torch.dtype | None = None) -> Any:
    return _tensors.each(data, lambda x: _tensors.as_tensor("convert_to_tensor", "data", x, dtype))


def share_memory(data: Any) -> Any:
    """Move the tensors to shared memory, in place."""
    return _tensors.each(data, lambda x: _tensors.share(x) if isinstance(x, torch.Tensor) else x)


def squeeze(data: Any) -> Any:
    """Drop the axes of length 1, but for the first."""

    def squeezed(value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.dim() == 1:
            return value
        return value.squeeze(tuple(range(1, value.dim()))) if value.dim() else value[None]

    return _tensors.each(data, squeezed)
