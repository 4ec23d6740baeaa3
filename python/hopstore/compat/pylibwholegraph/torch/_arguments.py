"""Brings the ops' arguments to the device of their results."""

from __future__ import annotations

from typing import Any

from hopstore import _arrays, _core, _gpu
from hopstore.compat import _placement
from hopstore.compat._torch import torch
from hopstore.compat.pylibwholegraph._errors import expect


def as_tensor(op: str, name: str, value: Any) -> torch.Tensor:
    """Return a tensor on the current GPU, if one is in use, and else on the CPU."""
    if not isinstance(value, torch.Tensor):
        try:
            is_empty_list = isinstance(value, list) and not value
            value = torch.as_tensor(value, dtype=torch.int64 if is_empty_list else None)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f"[{op}] Expected {name} to be a tensor: {error}") from None
    tensor: torch.Tensor = value
    if tensor.is_cpu and _placement.gpu_in_use() < 0:
        return tensor
    return tensor.to(_placement.result_device())


def vector(op: str, name: str, value: Any) -> torch.Tensor:
    tensor = as_tensor(op, name, value)
    if tensor.dim() != 1:
        expect(op, False, f"{name} to be 1-D", f"the shape {tuple(tensor.shape)}")
    return tensor


def indices(op: str, value: Any) -> torch.Tensor:
    ids = vector(op, "the indices", value)
    expect(op, ids.dtype in (torch.int32, torch.int64), "int32 or int64 indices", ids.dtype)
    return ids


def to_core(op: str, **tensors: torch.Tensor) -> tuple[list[_core.Array], _core.Stream]:
    stream = _gpu.stream_for(-1, *tensors.values())
    return [_arrays.to_core(op, name, tensor, stream) for name, tensor in tensors.items()], stream
