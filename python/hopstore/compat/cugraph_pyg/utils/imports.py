"""Imports whose failure waits for the first use."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn


class MissingModule:
    """Stands for a module that is not installed."""

    def __init__(self, mod_name: str) -> None:
        self.name = mod_name

    def __getattr__(self, attr: str) -> NoReturn:
        if attr.startswith("__") or attr == "name":  # Such as copy and inspect look for.
            raise AttributeError(attr)
        raise RuntimeError(
            f"[import_optional] Expected {self.name} to be installed, since {attr} of it is used."
        )


def import_optional(mod: str, default_mod_class: Callable[..., Any] = MissingModule) -> Any:
    """Return the module, or `default_mod_class(mod_name=mod)` if it cannot be found."""
    try:
        return import_module(mod)
    except ModuleNotFoundError:
        return default_mod_class(mod_name=mod)
