"""Ways to pass and reach values that upstream's releases have in common, or differ in."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

from hopstore.compat.graphlearn_torch._errors import expect
from hopstore.compat.graphlearn_torch.typing import EdgeType, NodeType

_Method = TypeVar("_Method", bound=Callable[..., Any])


class AttributesAsItems:
    def __getitem__(self, key: str) -> Any:
        return getattr(self, key, None)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, value)


def _is_text(value: Any) -> bool:
    values = list(value.values()) if isinstance(value, Mapping) else [value]
    return bool(values) and all(isinstance(each, str) for each in values)


def older_order(position: int, *names: str) -> Callable[[_Method], _Method]:
    """Let a method take an older release's arguments: if the one at `position`, from 0, is a str or
    a dict of them, it and those after it are `names`."""

    def decorate(method: _Method) -> _Method:
        @functools.wraps(method)
        def call(self: Any, *args: Any, **keywords: Any) -> Any:
            if len(args) <= position or not _is_text(args[position]):
                return method(self, *args, **keywords)
            if len(args) > position + len(names):
                raise TypeError(
                    f"[{method.__qualname__}] Expected at most {position + len(names)} positional "
                    f"arguments with {names[0]}={args[position]!r} among them, got {len(args)}."
                )
            named = dict(zip(names, args[position:], strict=False))
            return method(self, *args[:position], **named, **keywords)

        return cast(_Method, call)

    return decorate


def checked_direction(op: str, edge_dir: Any) -> str:
    expect(op, edge_dir in ("in", "out"), "edge_dir to be 'in' or 'out'", repr(edge_dir))
    return str(edge_dir)


def checked_edge_types(op: str, by_edge_type: Mapping[Any, Any]) -> list[EdgeType]:
    for key in by_edge_type:
        is_triple = isinstance(key, tuple) and len(key) == 3
        expect(op, is_triple, "edge types to be (source, relation, destination)", repr(key))
    return list(by_edge_type)


def node_types_of(edge_types: Iterable[EdgeType]) -> list[NodeType]:
    return list(dict.fromkeys(end for etype in edge_types for end in etype[::2]))


def by_type(op: str, make: Callable[..., Any], data: Any, **others: Any) -> Any:
    """Return `make(data, **others)`, or for a dict of data a dict of those.

    The others are then dicts too, and give None for the types that they leave out.
    """
    is_typed = isinstance(data, Mapping)
    for name, value in others.items():
        fits = value is None or isinstance(value, Mapping) == is_typed
        rule = f"{name} to be a dict by type just if the data is one"
        expect(op, fits, rule, f"a {type(value).__name__} for a {type(data).__name__}")
    if not is_typed:
        return make(data, **others)
    return {
        key: make(item, **{name: (value or {}).get(key) for name, value in others.items()})
        for key, item in data.items()
    }
