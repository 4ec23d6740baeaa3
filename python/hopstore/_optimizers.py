"""Reads a sparse optimizer's name and parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hopstore import _checks, _core


def options_of(op: str, name: Any, parameters: Mapping[str, Any]) -> _core.OptimizerOptions:
    kinds = _core.Optimizer.__members__
    if not isinstance(name, str) or name not in kinds:
        raise ValueError(f"[{op}] Expected an optimizer among {', '.join(kinds)}, got {name!r}.")
    options = _core.OptimizerOptions(kinds[name])
    for key, value in parameters.items():
        options.set(op, str(key), _checks.real(op, key, value))
    return options
