"""Sends objects through `multiprocessing` as the handles that their `share_ipc` returns."""

from __future__ import annotations

from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any, ClassVar

from hopstore import _arrays
from hopstore.compat.graphlearn_torch import _tensors
from hopstore.table import Table


class Handle(tuple[Any, ...]):
    """What `share_ipc` returns. `multiprocessing` sends its tensors as the tables under them.

    torch would copy them to /dev/shm under its sharing strategy "file_system".
    """

    def _send(self) -> tuple[Any, ...]:
        return type(self), (_as_tables(tuple(self)),), vars(self)


ForkingPickler.register(Handle, Handle._send)


class _TensorOf:
    """Arrives as a tensor that views `table`."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def __reduce__(self) -> tuple[Any, ...]:
        return _tensors.tensor_of, (self.table,)


def _as_tables(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_as_tables, value))
    if type(value) is dict:
        return {key: _as_tables(item) for key, item in value.items()}
    if not _arrays.is_tensor(value) or value.requires_grad:
        return value
    return value if (table := _tensors.find_table(value)) is None else _TensorOf(table)


class Shareable:
    """A class with `share_ipc` and `from_ipc_handle`, whose subclasses cross processes as it does.

    `from_ipc_handle` should not call a subclass's constructor, which may take other arguments.
    """

    _REBUILT: ClassVar[tuple[str, ...]] = ()
    """The attributes that `from_ipc_handle` sets. Those that a subclass adds are pickled."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        ForkingPickler.register(cls, _keeping_type)  # It matches the exact class alone.


def reduction(value: Any, base: Any, rebuild: Callable[[Any], Any]) -> tuple[Any, ...]:
    """Return what upstream's reducer for `base` does, or for a subclass what keeps its type."""
    return (rebuild, (value.share_ipc(),)) if type(value) is base else _keeping_type(value)


def _keeping_type(value: Any) -> tuple[Any, ...]:
    added = {name: item for name, item in vars(value).items() if name not in value._REBUILT}
    return type(value).from_ipc_handle, (value.share_ipc(),), added
