"""Names of what is not offered, which can be imported and raise when they are used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn


def refuse(name: str) -> NoReturn:
    raise NotImplementedError(
        f"[{name}] hopstore's graphlearn_torch samples from nodes on one host, and lacks this. "
        "hopstore.pyg has loaders for links, subgraphs and ranks."
    )


def lacking(name: str) -> Any:
    """Return a class that cannot be made."""
    return type(name, (), {"__new__": lambda *_, **__: refuse(name)})


def all_lacking(module: str) -> Callable[[str], Any]:
    """Return the `__getattr__` of a module of which nothing is offered."""

    def find(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return lacking(name)

    return find
