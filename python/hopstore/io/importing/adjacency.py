"""Writes the arrays of one edge type from edges in any order."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore import _core
from hopstore.io import npy
from hopstore.io.array_writer import ArrayWriter
from hopstore.io.importing.workshop import Workshop, add_sorted, as_bytes
from hopstore.io.manifest import Entry

_NODES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Values:
    """What a batch of edges has beside its ends. Each batch has the same of them."""

    times: NDArray[np.int64] | None = None
    weights: NDArray[np.float64] | None = None
    features: NDArray[Any] | None = None
    feature_dtype: str = "float32"


class Adjacency:
    def __init__(
        self, shop: Workshop, owner: str, first: Values, *, undirected: bool, sharers: int
    ) -> None:
        self._shop = shop
        self._owner = owner
        self._undirected = undirected
        self._has_times = first.times is not None
        self._weight_bytes = 0 if first.weights is None else 8
        self._features: ArrayWriter | None = None
        carried = 0
        if first.features is not None:
            dtype, shape = first.feature_dtype, first.features.shape[1:]
            self._features = shop.draft.array(owner, "edge_attr", dtype, shape)
            # Features go by edge id. That is the order of the file, unless edges are mirrored.
            carried = math.prod(shape) * npy.item_size(dtype) if undirected else 0
        self.sorter = shop.sorter(
            payload_bytes=self._weight_bytes + carried,
            has_times=self._has_times,
            undirected=undirected,
            sharers=sharers,
        )

    def add(self, sources: NDArray[Any], destinations: NDArray[Any], values: Values) -> None:
        carried = [] if values.weights is None else [as_bytes(values.weights)]
        if self._features is not None and values.features is not None:
            if self._undirected:
                carried.append(as_bytes(values.features))
            else:
                self._features.append(values.features)
        payload = np.concatenate(carried, axis=1) if carried else None
        add_sorted(self.sorter, (sources, destinations), values.times, payload)

    def write(self, num_nodes: int, weight_dtype: str | None, title: str) -> dict[str, Entry]:
        """`num_nodes` counts the destinations. Without `weight_dtype`, weights are left out."""
        dtypes = {"indptr": "int64", "indices": "uint32"}
        if not self._undirected and not self.sorter.is_in_order:
            dtypes["edge_ids"] = "uint32" if self.sorter.added <= 1 << 32 else "int64"
        if self._weight_bytes and weight_dtype is not None:
            dtypes["weight"] = weight_dtype
        if self._has_times:
            dtypes["time"] = "int64"
        out = {role: self._shop.draft.array(self._owner, role, d) for role, d in dtypes.items()}
        if self._features is not None:
            out["edge_attr"] = self._features
        out["indptr"].require_room(num_nodes + 1)

        def take(edges: _core.SortedEdges) -> None:
            nodes, payload = np.asarray(edges.nodes), np.asarray(edges.payload)
            _append_offsets(out["indptr"], nodes, np.asarray(edges.degrees), out["indices"].rows)
            columns = {"indices": edges.sources, "edge_ids": edges.ids, "time": edges.times}
            for role in columns.keys() & out.keys():
                out[role].append(np.asarray(columns[role]))
            if "weight" in out:
                out["weight"].append(_from_bytes(payload[:, :8], "float64")[:, 0])
            if self._features is not None and self._undirected:
                rows = _from_bytes(payload[:, self._weight_bytes :], self._features.dtype)
                self._features.append(rows.reshape(-1, *self._features.row_shape))
            self._shop.report.progress(f"Sorting {title}: {out['indices'].rows:,} written")

        self.sorter.drain(take)
        out["indptr"].fill(num_nodes + 1, out["indices"].rows)
        return {role: writer.finish() for role, writer in out.items()}


def _append_offsets(
    indptr: ArrayWriter, nodes: NDArray[np.uint32], degrees: NDArray[np.uint32], first: int
) -> None:
    """Write where each node up to the last of `nodes` starts. Their edges start at `first`."""
    starts = np.cumsum(degrees, dtype=np.int64) - degrees + first
    for low in range(indptr.rows, int(nodes[-1]) + 1, _NODES_AT_ONCE):
        wanted = np.arange(low, min(low + _NODES_AT_ONCE, int(nodes[-1]) + 1), dtype=np.uint32)
        indptr.append(starts[np.searchsorted(nodes, wanted)])


def _from_bytes(rows: NDArray[np.uint8], dtype: str) -> NDArray[Any]:
    return np.ascontiguousarray(rows).view(npy.DESCRIPTORS[dtype])
