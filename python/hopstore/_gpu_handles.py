"""Sends tables and graphs on GPUs through `multiprocessing`, as handles to the same memory.

CUDA can pass an ordinary allocation only with a handle that is void once its sender frees it or
dies. So rows first move, once, to memory that travels as descriptors and lives until its last user
lets go. A program that sends nothing keeps ordinary allocations, which are smaller and take none.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hopstore import _arrays, _core, _gpu, _pickling
from hopstore._numpy import np
from hopstore.graph import Graph, from_all_tables
from hopstore.table import Table, require_one_host

if TYPE_CHECKING:
    from numpy.typing import NDArray

_OP = "pickle"

_moving_graph = threading.Lock()
os.register_at_fork(after_in_child=_moving_graph._at_fork_reinit)  # type: ignore[attr-defined]


def send_table(table: Table) -> tuple[Any, ...]:
    require_one_host(_OP, table)
    with table._in_place(), contextlib.suppress(NotImplementedError):  # The GPU cannot share.
        if table._may_move and _is_ours(table._core) and table._core.can_move():
            moved = _shareable(table._core)
            if table._core.can_move():  # An epoch may have started meanwhile.
                table._core, table._may_move = moved, False
    core = table.core
    parts = [(_memory_of(p), p.offset, p.shape, p.dtype, p.strides) for p in core.parts()]
    if any(part[0] is None for part in parts):
        return _pickling.reduce(table)
    row_map = core.row_map(_OP)
    places = None if row_map is None else np.asarray(row_map)
    return attach, (parts, places, (table._gpu, core.gpus), (core.rank_offsets, core.rank))


def send_graph(graph: Graph) -> Any:
    """A graph never changes, so whoever still reads its old tables gets the same."""
    with _moving_graph, contextlib.suppress(NotImplementedError):
        whole = graph._with_aliases or graph
        held = whole._tables()
        if any(_memory_of(part) is None for t in held.values() for part in t.core.parts()):
            tables = {name: Table(_shareable(table.core)) for name, table in held.items()}
            for target in (graph, whole):
                own = {name: tables[name] for name in target._tables()}
                moved = from_all_tables(own, graph.num_sources)
                target.core, target._weights = moved.core, moved._weights
    return graph.__reduce__()


@_gpu.retry_when_full
def _shareable(core: _core.Table) -> _core.Table:
    return core.shareable_copy(_OP) if _is_ours(core) else core


def _is_ours(core: _core.Table) -> bool:
    return not any(part.region.is_borrowed for part in core.parts())


def _memory_of(part: _core.Table) -> _core.SharedGpuMemory | _core.Region | None:
    region = part.region
    return region if region.is_attachable() else region.gpu_memory


def attach(
    parts: Sequence[tuple[Any, ...]],
    row_map: NDArray[np.int64] | None,
    gpus: tuple[int, Sequence[int]],
    owners: tuple[Sequence[int], int],
) -> Table:
    op, (reader, group) = "unpickle", gpus
    tables = []
    for memory, *layout in parts:
        region = memory if isinstance(memory, _core.Region) else memory.map(op, reader)
        tables.append(_core.Table.in_region(region, *layout))
    places = None if row_map is None else _arrays.to_core(op, "row_map", row_map)
    core = _core.Table.from_parts(tables, places).owned_as(*owners)
    return Table(core.in_group(op, group) if len(group) > 1 else core)
