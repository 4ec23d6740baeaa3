"""torch, imported at its first use, since the drop-ins must import without it."""

import sys
from typing import TYPE_CHECKING, Any

from hopstore import _checks

__all__ = ["torch"]

if TYPE_CHECKING:
    import torch
else:

    class _Deferred:
        def __getattr__(self, name: str) -> Any:
            if name.startswith("__") and name != "__version__":  # Such as `inspect` asks for.
                raise AttributeError(name)
            module = sys.modules.get("torch")
            return getattr(module or _checks.require_module("compat", "torch", extra="torch"), name)

    torch = _Deferred()
