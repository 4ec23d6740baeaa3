"""Turns Python arguments into the plain values that the core takes."""

import operator
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any


def _index(op: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"[{op}] Expected {name} to be an integer, got {value!r}.") from None


def integer(op: str, name: str, value: Any, *, bits: int = 64) -> int:
    """Return `value` as an int that fits a signed word."""
    number = _index(op, name, value)
    if not -(1 << (bits - 1)) <= number < 1 << (bits - 1):
        raise ValueError(f"[{op}] Expected {name} to fit in {bits} bits, got {number}.")
    return number


def integers(op: str, name: str, values: Any) -> list[int]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"[{op}] Expected {name} to be a list of integers, got {values!r}.")
    return [integer(op, f"each of {name}", value) for value in values]


def real(op: str, name: str, value: Any) -> float:
    """Take any number, also as an array of one."""
    if not isinstance(value, str | bytes):
        with suppress(TypeError, ValueError, RuntimeError, OverflowError):
            return float(value)
    raise TypeError(f"[{op}] Expected {name} to be a number, got {value!r}.")


def seed(op: str, name: str, value: Any) -> int:
    """Return the low 64 bits of any integer."""
    return _index(op, name, value) % (1 << 64)


def refuse_unsupported(op: str, **options: tuple[Any, Any]) -> None:
    """Raise for the first option whose (value, only supported value) differ."""
    for name, (value, supported) in options.items():
        if value is supported or (isinstance(value, str | int) and value == supported):
            continue
        shown = repr(value) if isinstance(value, str | int) else f"a {type(value).__name__}"
        raise NotImplementedError(
            f"[{op}] This release supports only {name}={supported!r}, got {shown}."
        )


def require_module(op: str, module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency. One that is installed but broken raises its own error."""
    if find_spec(module) is None:
        raise ModuleNotFoundError(
            f"[{op}] {module} is needed but not installed. Run: pip install 'hopstore[{extra}]'",
            name=module,
        )
    return import_module(module)
