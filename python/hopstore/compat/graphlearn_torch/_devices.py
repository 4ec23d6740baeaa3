"""Reads upstream's devices, all of which stand for the host where there is no GPU."""

from __future__ import annotations

import numbers
from typing import Any

from hopstore.compat import _placement
from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch._errors import ArgumentError, expect


def rank_of(op: str, device: Any) -> int | None:
    """Return the GPU that a rank, a name or a `torch.device` names: -1 for the CPU, and None for
    whichever is current. It starts no GPU."""
    if isinstance(device, numbers.Integral):
        rank = int(device)
    elif device is None:
        return None
    else:
        try:
            named = torch.device(device.lower() if isinstance(device, str) else device)
        except (RuntimeError, TypeError):
            named = None
        if named is None or named.type not in ("cpu", "cuda"):
            raise ArgumentError(f"[{op}] Expected the CPU or a GPU as device, got {device!r}.")
        if named.type == "cpu" or named.index is None:
            return -1 if named.type == "cpu" else None
        rank = named.index
    if _placement.has_gpu():
        count = torch.cuda.device_count()
        expect(op, 0 <= rank < count, f"a device in [0, {count})", device)
    return rank


def gpu_of(op: str, device: Any) -> int:
    """Return the GPU to use for `device`, or -1 if that is the CPU or this process has none."""
    rank = rank_of(op, device)
    if rank == -1 or (current := _placement.gpu_in_use()) < 0:
        return -1
    return current if rank is None else rank


def warn_without_gpu() -> None:
    """Say, once in a process, that what was meant for a GPU stays in host memory."""
    _placement.table_device("cuda")


def torch_device(gpu: int) -> torch.device:
    return torch.device("cpu") if gpu < 0 else torch.device("cuda", gpu)
