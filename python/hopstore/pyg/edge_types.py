"""Finds the edge type that a user names, and the types that mirror one."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from typing import Any

from hopstore.pyg.source import EdgeKey

_Typed = tuple[str, str, str]
_REVERSE = "rev_"


def canonical(op: str, name: str, given: Any, known: Collection[EdgeKey]) -> _Typed:
    """Return the type that a triple, or as in PyG a relation or two node types, stands for."""
    parts = tuple(given.split("__")) if isinstance(given, str) else given
    typed = [key for key in known if key is not None]
    if isinstance(parts, tuple | list):
        matches = [key for key in typed if tuple(parts) in (key, key[1:2], key[::2])]
        if len(matches) > 1:
            matches = [key for key in matches if len(parts) == 2 and key[1] == "to"]
        if len(matches) == 1:
            return matches[0]
    raise ValueError(
        f"[{op}] Expected {name} to name one of the edge types {typed}, got {given!r}."
    )


def mirrors(op: str, known: Sequence[EdgeKey]) -> list[tuple[int, int, bool]]:
    """Return the `_core.Mirror` steps that make a sample bidirectional, by PyG's rules."""
    steps = []
    for index, key in enumerate(known):
        if key is None:
            return [(0, 0, False)]
        if key[1].startswith(_REVERSE):
            continue
        opposite = _opposite(key, known)
        if (twin := _twin(key)) in known:
            steps.append((index, known.index(twin), True))
        elif key[0] == key[2]:
            steps.append((index, index, False))
        elif len(opposite) == 1:
            steps.append((index, known.index(opposite[0]), False))
        else:
            warnings.warn(
                f"[{op}] {key} stays directional: it has no type {twin}, and {len(opposite)} "
                "types run the other way.",
                stacklevel=2,
            )
    return steps


def hiding(target: EdgeKey, known: Sequence[EdgeKey]) -> tuple[list[int], list[int]]:
    """Return the types in which a link may be an edge, and those in which its reverse may be.

    Without a type that is named as its reverse, that is its own if it joins one type of node, and
    else every type that runs the other way and is not named as the reverse of another.
    """
    if target is None:
        return [0], [0]
    reverses = [_twin(target)] if _twin(target) in known else []
    if not reverses and target[0] != target[2]:
        reverses = [key for key in _opposite(target, known) if _twin(key) not in known]
    forward = [index for index, key in enumerate(known) if key == target]
    backward = [known.index(key) for key in reverses]
    return (forward + backward,) * 2 if target[0] == target[2] else (forward, backward)


def _twin(key: _Typed) -> _Typed:
    src, relation, dst = key
    is_reverse = relation.startswith(_REVERSE)
    return dst, relation.removeprefix(_REVERSE) if is_reverse else _REVERSE + relation, src


def _opposite(key: _Typed, known: Sequence[EdgeKey]) -> list[_Typed]:
    return [other for other in known if other is not None and other[::2] == key[::-2]]
