"""Without torch or PyG, names can still be imported, and say what they need when used."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any, NoReturn

from hopstore import _checks


def missing_dependency() -> str | None:
    return next((name for name in ("torch", "torch_geometric") if find_spec(name) is None), None)


def needing(module: str, name: str) -> Any:
    """Stand for a class or function that needs `module`, which is not installed."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        _checks.require_module(name, module, extra="pyg")
        raise ImportError(f"[{name}] Expected {module} to be installed before this import.")

    return type(name, (), dict.fromkeys(("__new__", "from_tensor", "from_file"), refuse))
