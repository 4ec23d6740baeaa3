"""Brings the low-level module's views into torch."""

from __future__ import annotations

from typing import Any

from hopstore.compat._torch import torch


def torch_import_from_dlpack(dp: Any) -> torch.Tensor:
    return torch.utils.dlpack.from_dlpack(dp.__dlpack__())
