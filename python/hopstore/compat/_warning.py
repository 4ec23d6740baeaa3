"""Warnings that point at the user's line."""

import sys
import warnings


def warn(text: str) -> None:
    """Blame the first caller outside hopstore and PyG."""
    level, frame = 1, sys._getframe()
    inside = "hopstore.", "torch_geometric."
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(inside):
        level, frame = level + 1, frame.f_back
    warnings.warn(text, stacklevel=level)
