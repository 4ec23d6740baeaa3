"""Turns `num_neighbors` into a list of fan-outs for each edge type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch_geometric.sampler import NumNeighbors
from torch_geometric.typing import EdgeTypeStr

from hopstore import _checks
from hopstore.pyg.edge_types import canonical
from hopstore.pyg.source import EdgeKey, named

_NAME = "num_neighbors"


def as_num_neighbors(op: str, given: Any) -> NumNeighbors:
    """Return a checked copy of a list, a dict by edge type, or PyG's own class."""
    values, default = (
        (given.values, given.default) if isinstance(given, NumNeighbors) else (given, None)
    )
    if not isinstance(values, Mapping):
        return NumNeighbors(_checks.integers(op, _NAME, values))
    lists = {}
    for key, counts in values.items():
        if (edge_type := _edge_type(op, key)) in lists:
            raise ValueError(f"[{op}] Expected {_NAME} to name {edge_type} once, got it twice.")
        lists[edge_type] = _checks.integers(op, named(_NAME, edge_type), counts)
    return NumNeighbors(lists, None if default is None else _checks.integers(op, _NAME, default))


def _edge_type(op: str, key: Any) -> tuple[str, str, str]:
    """Return the triple that PyG takes a key for."""
    try:
        edge_type: tuple[str, str, str] = EdgeTypeStr(key).to_tuple()
    except ValueError:
        raise ValueError(
            f"[{op}] Expected the keys of {_NAME} to be edge types, got {key!r}."
        ) from None
    return edge_type


def by_type(op: str, given: NumNeighbors, known: Sequence[EdgeKey]) -> list[list[int]]:
    """Return a list for each of the graph's edge types, all of `given.num_hops` entries."""
    if not isinstance(given.values, dict):
        return [list(given.values) for _ in known]
    if None in known:
        raise ValueError(
            f"[{op}] Expected {_NAME} to be a list, as the graph has one edge type, got "
            f"{given.values}."
        )
    lists: dict[EdgeKey, list[int]] = {key.to_tuple(): v for key, v in given.values.items()}
    for unknown in sorted(lists.keys() - set(known), key=str):
        canonical(op, f"each key of {_NAME}", unknown, known)  # It raises, and lists the types.
    if given.default is None and (missing := [key for key in known if key not in lists]):
        raise ValueError(
            f"[{op}] Expected {_NAME} to name every edge type, but it misses {missing}."
        )
    for key in known:
        if len(lists.setdefault(key, given.default)) != given.num_hops:
            raise ValueError(
                f"[{op}] Expected the same number of hops ({given.num_hops}) for each edge type in "
                f"{_NAME}, got {lists[key]} for {key}."
            )
    return [lists[key] for key in known]
