"""Builds graphs, each once for all loaders on the same edges, weights or times.

They are found by a fingerprint, since torch does not count every write. Taking it costs a small
part of a build, and a loader does so only for arrays that are new to it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from hopstore import _arrays, _core, _gpu
from hopstore.graph import Graph, on_host, require_times, timed, weighted
from hopstore.pyg.indexing import as_tensor
from hopstore.table import Table

_built: weakref.WeakValueDictionary[tuple[Any, ...], Graph] = weakref.WeakValueDictionary()

# The graph of each pair of tensors, by its id, when it was last read.
_latest: weakref.WeakValueDictionary[tuple[Any, ...], Graph] = weakref.WeakValueDictionary()

readings = 0  # Counts the writes to `_latest`.

# What each graph with weights or times was made from, whose id is in its key.
_bases: weakref.WeakKeyDictionary[Graph, Graph] = weakref.WeakKeyDictionary()


def graph_of(op: str, name: str, ends: Any, size: tuple[int, int], device: str) -> Graph:
    """Return the graph on `device` of a pair of tensors, which errors call `name`."""
    global readings
    src, dst = (end.to("cpu" if device == "pinned" else device) for end in ends)
    marks = [_fingerprint(op, f"{name}[{i}]", end, size[i]) for i, end in enumerate((src, dst))]
    key = *marks, len(src), len(dst), size, device
    graph = _shared(key, lambda: Graph.from_edges(src, dst, size, device=device))
    _latest[id(ends), size, device] = graph
    readings += 1
    return graph


def latest_graph(ends: Any, size: tuple[int, int], device: str) -> Graph | None:
    """Return the last `graph_of` these very ends, which the caller has held since it asked."""
    return _latest.get((id(ends), size, device))


def with_values(op: str, name: str, graph: Graph, values: Any, kind: str) -> Graph:
    """Return `graph` with `values` as its "weights", "times" or "source times"."""
    is_sharded = graph.spans_hosts and isinstance(values, Table)
    given = values if kind == "weights" else require_times(op, name, values)
    array: Any = values if is_sharded else as_array(op, name, given)

    def make() -> Graph:
        if kind == "weights":
            made = weighted(op, name, graph, array)
        else:
            made = timed(op, name, graph, array, of_sources=kind == "source times")
        _bases[made] = graph
        return made

    if graph.spans_hosts:
        return make()  # It is collective, so no rank may find one that another has dropped.
    host = np.ascontiguousarray(_arrays.to_core(op, name, array.cpu()))
    raw = host.reshape(-1).view(np.uint32 if host.nbytes % 4 == 0 else np.uint8)
    mark = _fingerprint(op, name, raw, 1 << 32)
    return _shared((id(graph), kind, array.dtype, array.shape, mark), make)


def as_array(op: str, name: str, values: Any) -> torch.Tensor:
    """Return numbers that are in a tensor, a table, an array or a list as a tensor to read."""
    if not isinstance(values, Table):
        return as_tensor(op, name, values)
    whole = values if values.core.is_flat else on_host(values)
    tensor: torch.Tensor = _arrays.to_torch(whole.core.whole())
    return tensor


def _shared(key: tuple[Any, ...], make: Callable[[], Graph]) -> Graph:
    graph = _built.get(key)
    if graph is None:
        graph = _built[key] = make()
    return graph


def _fingerprint(op: str, name: str, ids: Any, limit: int) -> int:
    stream = _gpu.stream_for(-1, ids)
    return _core.fingerprint(op, name, _arrays.to_core(op, name, ids), limit, stream)
