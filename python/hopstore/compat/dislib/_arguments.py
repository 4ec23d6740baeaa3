"""Reads dislib's arguments: sizes, positions in a grid, dtypes and seeds."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from hopstore import _arrays, _checks


def pair(op: str, name: str, value: Any) -> tuple[int, int]:
    try:
        first, second = map(operator.index, value)
    except (TypeError, ValueError):
        first = second = 0
    if min(first, second) < 1:
        raise ValueError(f"[{op}] Expected {name} to be two integers of 1 or more, got {value!r}.")
    return first, second


def count(op: str, name: str, value: Any) -> int:
    if (number := _checks.integer(op, name, value)) < 1:
        raise ValueError(f"[{op}] Expected {name} to be 1 or more, got {number}.")
    return number


def positions(op: str, name: str, key: Any, size: int, *, from_end: bool = True) -> list[int]:
    """Return the rows or columns of a grid that `key` selects, in its order."""
    try:
        if isinstance(key, slice):
            return list(range(size)[key])
        plain = key.tolist() if hasattr(key, "tolist") else key
        listed = list(plain) if isinstance(plain, list | tuple | range) else [plain]
        flags = [isinstance(entry, bool | np.bool_) for entry in listed]
        if isinstance(plain, list) and len(listed) == size and all(flags):
            return [position for position, flag in enumerate(listed) if flag]
        numbers = None if any(flags) else [operator.index(entry) for entry in listed]
    except (TypeError, ValueError):
        numbers = None
    if numbers is None:
        raise IndexError(
            f"[{op}] Expected the grid's {name} as an integer, a list of them, a mask or a slice, "
            f"got {key!r}."
        )
    lowest = -size if from_end else 0
    for number in numbers:
        if not lowest <= number < size:
            raise IndexError(f"[{op}] Expected {name} in [{lowest}, {size}), got {number}.")
    return [number % size for number in numbers]


def dtype(op: str, value: Any, *, torch: bool) -> Any:
    """Return torch's or NumPy's dtype for that of either, or for its name."""
    if isinstance(value, str):
        # Of torch's short names, only this one means something else to NumPy.
        value = "float32" if value == "torch.float" else value.rpartition(".")[2]
    name = _arrays.dtype_name(np.float64 if value is None else value)
    if torch:
        library = _checks.require_module(op, "torch", extra="torch")
        if isinstance(found := getattr(library, name, None), library.dtype):
            return found
    elif name == "bfloat16":
        return np.dtype(_checks.require_module(op, "ml_dtypes", extra="bfloat16").bfloat16)
    elif name in np.sctypeDict:
        return np.dtype(name)
    raise ValueError(f"[{op}] Expected a floating-point dtype, got {value!r}.")


def seed(op: str, random_state: Any) -> int:
    """Return a seed for None, an integer or a generator of NumPy's, which it advances."""
    if random_state is None:
        random_state = np.random.default_rng()
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(16), "little")
    return _checks.seed(op, "random_state", random_state)
