"""Blocks of uniform values. Each is a function of a seed, so a lost one comes back the same."""

from __future__ import annotations

import functools
import math
import sys
from typing import Any

import numpy as np

from hopstore.blocks import arrays, runners
from hopstore.blocks.arrays import Array, Form
from hopstore.blocks.jobs import Block, Job


def uniform(op: str, count: int, form: Form) -> list[Block]:
    """Return blocks in [0, 1). Their seed comes from the global generator of their library."""
    digits = _digits(op, form)
    if form.is_torch:
        seed = int(sys.modules["torch"].randint(2**62, (), device="cpu"))
    else:
        seed = int(np.random.randint(2**62, dtype=np.int64))
    jobs = [Job(functools.partial(_draw, form, digits, seed, number)) for number in range(count)]
    return runners.current().run(op, jobs)


def _digits(op: str, form: Form) -> int:
    """Return the significant bits of a float."""
    dtype: Any = form.dtype
    if form.is_torch and dtype.is_floating_point:
        return 1 - round(math.log2(sys.modules["torch"].finfo(dtype).eps))
    if not form.is_torch and dtype.kind == "f":
        return int(np.finfo(dtype).nmant) + 1
    if not form.is_torch and dtype.name == "bfloat16":
        return 8
    raise ValueError(f"[{op}] Expected a floating-point dtype, got {dtype}.")


def _draw(form: Form, digits: int, seed: int, number: int) -> Array:
    generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(number,)))
    wide: Any = np.float32 if digits <= 24 else np.float64
    values = generator.random(form.shape, wide)
    if digits < 24:  # Rounding to nearest would give some ones.
        values = np.floor(values * 2**digits) / 2**digits
    if form.is_torch:
        return sys.modules["torch"].from_numpy(values).to(form.dtype)
    return values if values.dtype == form.dtype else arrays.converted(values, form.dtype)
