"""The errors that upstream's callers expect."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class OutOfRangeError(IndexError, ValueError):
    """An id that is not a row: Python's IndexError, and WholeGraph's INVALID_INPUT."""


def raises_out_of_range(call: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    @functools.wraps(call)
    def translating(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return call(*args, **kwargs)
        except IndexError as error:
            raise OutOfRangeError(*error.args) from None

    return translating


def expect(op: str, holds: bool, rule: str, got: object) -> None:
    """Stand for one of upstream's asserts, also under `python -O`."""
    if not holds:
        raise AssertionError(f"[{op}] Expected {rule}, got {got}.")
