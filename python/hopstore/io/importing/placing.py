"""Writes features that come in another order than their nodes, or as single entries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore import _core
from hopstore.io import npy
from hopstore.io.array_writer import ArrayWriter
from hopstore.io.importing.numbers import is_finite, narrowed
from hopstore.io.importing.workshop import Workshop, add_sorted, as_bytes

_WINDOW_VALUES = 1 << 20


class RowPlacer:
    """Takes whole rows, each node's at most once."""

    def __init__(self, shop: Workshop, writer: ArrayWriter) -> None:
        self._writer = writer
        self._width = int(np.prod(writer.row_shape))
        self._sorter = shop.sorter(payload_bytes=self._width * npy.item_size(writer.dtype))

    def add(self, nodes: NDArray[np.uint32], rows: NDArray[Any]) -> None:
        add_sorted(self._sorter, (np.zeros_like(nodes), nodes), payload=as_bytes(rows))

    def write(self) -> None:
        writer, step = self._writer, max(1, _WINDOW_VALUES // self._width)

        def take(edges: _core.SortedEdges) -> None:
            nodes = np.asarray(edges.nodes).astype(np.int64)
            rows = np.asarray(edges.payload).view(npy.DESCRIPTORS[writer.dtype])
            for low in range(writer.rows, nodes[-1] + 1, step):
                high = min(low + step, nodes[-1] + 1)
                begin, end = np.searchsorted(nodes, [low, high])
                window = np.zeros((high - low, self._width), rows.dtype)
                window[nodes[begin:end] - low] = rows[begin:end]
                writer.append(window.reshape(-1, *writer.row_shape))

        self._sorter.drain(take)


class EntryPlacer:
    """Takes (node, index) pairs. With values, repeated entries add up, and without they are 1."""

    def __init__(self, shop: Workshop, *, has_values: bool) -> None:
        self._has_values = has_values
        self._sorter = shop.sorter(payload_bytes=8 * has_values)

    def add(self, nodes: NDArray[Any], indices: NDArray[Any], values: NDArray[Any] | None) -> None:
        payload = None if values is None else as_bytes(values.astype(np.float64))
        add_sorted(self._sorter, (indices, nodes), payload=payload)

    def write(self, writer: ArrayWriter, count: int, path: object) -> None:
        """Append `count` rows in all."""
        writer.require_room(count)
        (width,) = writer.row_shape
        window = np.zeros((max(1, _WINDOW_VALUES // width), width))

        def flush() -> None:
            rows = narrowed(window[: count - writer.rows], writer.dtype)
            if not (sound := is_finite(rows, writer.dtype)).all():
                row, index = np.argwhere(~sound)[0]
                raise ValueError(
                    f"[import] {path}: Expected finite numbers that {writer.dtype} can hold, got "
                    f"{window[row, index]} at [{writer.rows + row}, {index}]."
                )
            writer.append(rows)
            window[:] = 0

        def take(edges: _core.SortedEdges) -> None:
            nodes = np.repeat(np.asarray(edges.nodes), np.asarray(edges.degrees))
            indices, begin = np.asarray(edges.sources), 0
            values = np.asarray(edges.payload).view(np.float64)[:, 0] if self._has_values else None
            while begin < len(nodes):
                if nodes[begin] >= writer.rows + len(window):
                    flush()
                    continue
                last = np.uint32(min(writer.rows + len(window), count) - 1)
                end = int(np.searchsorted(nodes, last, "right"))
                at = nodes[begin:end] - np.uint32(writer.rows), indices[begin:end]
                if values is None:
                    window[at] = 1
                else:
                    np.add.at(window, at, values[begin:end])
                begin = end

        self._sorter.drain(take)
        if writer.rows < count:
            flush()
