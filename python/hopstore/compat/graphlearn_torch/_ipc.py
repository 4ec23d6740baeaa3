"""Sends objects through `multiprocessing` as the handles that their `share_ipc` returns."""

from __future__ import annotations

from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any, ClassVar


class Shareable:
    """A class with `share_ipc` and `from_ipc_handle`, whose subclasses cross processes as it does.

    `from_ipc_handle` should not call a subclass's constructor, which may take other arguments.
    """

    _REBUILT: ClassVar[tuple[str, ...]] = ()
    """The attributes that `from_ipc_handle` sets. Those that a subclass adds are pickled."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        ForkingPickler.register(cls, _keeping_type)  # It matches the exact class alone.


def reduction(value: Any, base: type, rebuild: Callable[[Any], Any]) -> tuple[Any, ...]:
    """Return what upstream's reducer for `base` does, or for a subclass what keeps its type."""
    return (rebuild, (value.share_ipc(),)) if type(value) is base else _keeping_type(value)


def _keeping_type(value: Any) -> tuple[Any, ...]:
    added = {name: item for name, item in vars(value).items() if name not in value._REBUILT}
    return type(value).from_ipc_handle, (value.share_ipc(),), added
