"""Batches of a stored dataset, as plain tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from hopstore import _arrays, _core
from hopstore._dealing import Dealing, Positions
from hopstore._epoch import Epoch, node_seeds
from hopstore.graph import Graph, Sample
from hopstore.table import Table
from hopstore.training.team import Team


@dataclass
class Batch:
    sample: Sample
    x: torch.Tensor  # A row for each of the sample's nodes.
    y: torch.Tensor  # A class for each seed.


@dataclass
class Batches:
    graph: Graph
    x: Table
    y: Table
    fanouts: Sequence[int]
    batch_size: int  # Of all ranks together.
    seed: int
    device: torch.device
    team: Team

    def epoch(self, rows: NDArray[np.int64], number: int, *, shuffle: bool) -> Epoch:
        """Return an iterator over this rank's share of the `Batch`es that grow from `rows`."""

        gpu = -1 if self.device.type == "cpu" else self.device.index
        width = math.prod(self.x.shape[1:])
        dealing = self._dealing(rows, shuffle=shuffle)

        def finish(made: _core.Batch, positions: Positions) -> Batch:
            (nodes,), (edges,) = made.sample.nodes, made.sample.edges
            arrays = [_arrays.to_torch(array) for array in (nodes.ids, edges.ends, edges.ids)]
            return Batch(
                Sample(arrays[0], arrays[1], arrays[2], nodes.per_hop, edges.per_hop),
                _arrays.to_torch(made.node_rows[0]).reshape(-1, width).float(),
                torch.from_numpy(self.y[rows[positions]]).to(self.device, non_blocking=True),
            )

        return Epoch(
            lambda: _core.Pipeline(
                _core.Sampler(self.graph.core, self.fanouts),
                node_tables=[_core.TypedTable(self.x.core)],
                gpu=gpu,
            ),
            node_seeds(rows),
            dealing.requests(self.seed, number),
            finish,
            key=(self.seed, number),
            length=lambda: dealing.steps,
            gpu=gpu,
        )

    def count(self, rows: NDArray[np.int64]) -> int:
        return self._dealing(rows, shuffle=False).steps

    def _dealing(self, rows: NDArray[np.int64], *, shuffle: bool) -> Dealing:
        share = -(-self.batch_size // self.team.size)
        return Dealing(len(rows), share, shuffle, rank=self.team.rank, ranks=self.team.size)
