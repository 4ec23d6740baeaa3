"""Random splits into training, validation and test nodes."""

from __future__ import annotations

import math
import numbers
from typing import Any

from hopstore import _checks
from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch._errors import expect

_OP = "random_split"


def _count(name: str, value: Any, total: int) -> int:
    is_size = isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
    expect(_OP, is_size, f"{name} to be a count or a fraction of 0 or more", repr(value))
    return int(value if isinstance(value, numbers.Integral) else round(total * value))


def random_split(
    num_total: int, num_val: float, num_test: float
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return (train, val, test). An int is a count, and a float a fraction of `num_total`."""
    total = _checks.integer(_OP, "num_total", num_total)
    val, test = _count("num_val", num_val, total), _count("num_test", num_test, total)
    rule = f"at most {total} validation and test nodes in all"
    expect(_OP, val + test <= total, rule, f"{val} and {test}")
    order = torch.randperm(total)
    return order[val + test :].clone(), order[:val].clone(), order[val : val + test].clone()
