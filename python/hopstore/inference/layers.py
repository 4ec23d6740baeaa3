"""Runs a model over the whole graph, a layer at a time, with the hidden layers in files."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from hopstore.inference.means import means_into
from hopstore.io.array_file import cut
from hopstore.table import Table, map_file
from hopstore.training.saved_model import SavedModel

BLOCK_VALUES = 1 << 20


class Layers:
    """Gives the rows of one target type after `count` layers.

    `report` is called with the rows that are done and the number of all, over all layers.
    """

    def __init__(
        self, saved: SavedModel, position: int, count: int, report: Callable[[int, int], None]
    ) -> None:
        self._model, self._reach, self._scalers = (
            saved.model,
            saved.model.reach,
            dict(saved.scalers),
        )
        self._position, self._report, self._layer = position, report, 0
        self._features = {i: n.x for i, n in enumerate(self._reach.nodes) if n.x is not None}
        self._inputs = self._features | saved.embeddings
        self._types = [[position]]  # That each layer computes: those that the next one reads.
        for _ in range(count - 1):
            sources = [e.src for e in self._reach.edges if e.dst in self._types[0]]
            self._types.insert(0, sorted({*self._types[0], *sources}))
        self._done, self._total = 0, sum(self._count(i) for each in self._types for i in each)
        self.width = self._model.width(count - 1)

    def run_hidden(self, folder: Path) -> None:
        """Compute all layers but the last. Their files have no names, so none is ever left."""
        for edges in self._reach.edges:
            edges.graph.validate()
        for i in [i for i, scaler in self._scalers.items() if not scaler.commutes_with_means]:
            width = self._reach.nodes[i].width
            self._inputs[i] = self._stored(i, width, self._own_rows, folder)
            del self._scalers[i]
        for types in self._types[:-1]:
            width = self._model.width(self._layer)
            self._inputs = {i: self._stored(i, width, self._block, folder) for i in types}
            self._layer, self._scalers = self._layer + 1, {}

    def rows(self, rows: range) -> torch.Tensor:
        """Return some of the last layer, after `run_hidden`."""
        # Small blocks that were kept for a concatenation would fragment the heap.
        out = torch.empty(len(rows), self.width)
        for part in cut(range(len(rows)), self._step()):
            out[part.start : part.stop] = self._block(self._position, rows[part.start : part.stop])
        return out

    def _count(self, position: int) -> int:
        return self._reach.nodes[position].count

    def _step(self) -> int:
        widths = [math.prod(each.shape[1:]) for each in self._inputs.values()]
        widest = max(self._model.width(self._layer), *widths)
        return max(1, BLOCK_VALUES // (widest * max(1, len(self._reach.edges))))

    def _stored(
        self, position: int, width: int, make: Callable[[int, range], torch.Tensor], folder: Path
    ) -> Table:
        shape = self._count(position), width
        if shape[0] == 0:
            return Table.zeros(shape)
        with tempfile.TemporaryFile(dir=folder) as file:
            for rows in cut(range(shape[0]), self._step()):
                file.write(make(position, rows).numpy().data)
            file.flush()
            name = f"a hidden layer in {folder}"
            return map_file(file.fileno(), name=name, offset=0, shape=shape, dtype="float32")

    def _own_rows(self, position: int, rows: range) -> torch.Tensor:
        own = _read(self._inputs[position], rows)
        if position in self._scalers:
            self._scalers[position].scale_rows(own)
        return own

    @torch.no_grad()
    def _block(self, position: int, rows: range) -> torch.Tensor:
        own, means = self._own_rows(position, rows), {}
        for j in self._model.edge_types_into(position):
            edges = self._reach.edges[j]
            means[j], with_edges = means_into(edges.graph, self._inputs[edges.src], rows)
            if edges.src in self._scalers:
                self._scalers[edges.src].scale_means(means[j], with_edges)
        out = self._model.convolve(self._layer, position, own, means)
        if not out.isfinite().all():
            row = rows[int((~out.isfinite().all(1)).nonzero()[0])]
            self._require_finite_features()
            raise ValueError(
                f"[predict] Expected finite outputs, got NaN or infinity for "
                f"{self._reach.row_name(position, row)}. Its features or the weights are too large."
            )
        self._done += len(rows)
        self._report(self._done, self._total)
        return out

    def _require_finite_features(self) -> None:
        for i, x in self._features.items():
            for rows in cut(range(len(x)), max(1, BLOCK_VALUES // self._reach.nodes[i].width)):
                if len(broken := (~_read(x, rows).isfinite().all(1)).nonzero()) > 0:
                    raise ValueError(
                        "[predict] Expected finite features, got NaN or infinity in "
                        f"{self._reach.row_name(i, rows[int(broken[0])])}."
                    )


def _read(table: Table, rows: range) -> torch.Tensor:
    found = table.gather(np.arange(rows.start, rows.stop), dtype="float32")
    return torch.from_numpy(found.reshape(len(rows), -1))
