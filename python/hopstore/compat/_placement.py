"""Where the drop-ins keep data and put results, with a GPU or without."""

from __future__ import annotations

import functools

from hopstore import _core
from hopstore.compat._torch import torch
from hopstore.compat._warning import warn


@functools.cache
def has_gpu() -> bool:
    return torch.cuda.is_available() and _core.num_gpus() > 0


def gpu_in_use() -> int:
    """Return torch's current GPU, or -1 unless both torch and hopstore see one.

    The forked child of a process that has started CUDA, such as a DataLoader's worker, has none.
    """
    if not has_gpu() or torch.cuda._is_in_bad_fork() or _core.num_gpus() == 0:
        return -1
    return torch.cuda.current_device()


def result_device() -> torch.device:
    gpu = gpu_in_use()
    return torch.device("cpu") if gpu < 0 else torch.device("cuda", gpu)


def table_device(location: str) -> str:
    """Return hopstore's device for upstream's location "cpu" or "cuda"."""
    if location not in ("cpu", "cuda"):
        raise ValueError(f"[compat] Expected the location 'cpu' or 'cuda', got {location!r}.")
    if (gpu := gpu_in_use()) >= 0:
        return "pinned" if location == "cpu" else f"cuda:{gpu}"
    if location == "cuda":
        _warn_of_host_memory()
    return "cpu"


@functools.cache
def _warn_of_host_memory() -> None:
    reason = _core.why_no_gpu() if torch.cuda.is_available() else "torch sees none."
    warn(f"[compat] No GPU is in use, so 'cuda' data is kept in host memory: {reason}")
