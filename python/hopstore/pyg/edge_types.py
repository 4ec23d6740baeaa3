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
    typed = [key for key in known if key is not None]
    parts = given
    if isinstance(given, str):
        parts = [given] if any(key[1] == given for key in typed) else given.split("__")
    if isinstance(parts, tuple | list):
        matches = [key for key in typed if tuple(parts) in (key, key[1:2], key[::2])]
        if len(matches) == 1:
            return matches[0]
        if len(parts) == 2 and (plain := (parts[0], "to", parts[1])) in matches:
            return plain
        if matches:
            raise ValueError(
                f"[{op}] Expected {name} to name one edge type, got {given!r}, which may be any of "
                f"{matches}."
            )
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
    # PyG mirrors the edges as they were sampled, so a type is read before its twin adds to it.
    return sorted(steps, key=lambda step: step[2])


def hiding(target: EdgeKey, known: Sequence[EdgeKey]) -> tuple[list[int], list[int]]:
    """Return the types in which a link may be an edge, and those in which its reverse may be.

    The reverse of `target` is its twin, whose name differs by "rev_". Without one, a type between
    two node types has as reverses all that run the other way and have no twin of their own. Within
    one node type, a type holds links in both directions.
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
