"""Batches of a stored dataset, as plain tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from hopstore import _arrays, _core, _gpu
from hopstore._dealing import Dealing, Positions
from hopstore._epoch import Epoch, Stats, node_seeds
from hopstore.table import Table
from hopstore.training.reach import Reach
from hopstore.training.team import Team


@dataclass
class Batch:
    """The lists follow the types of a `Reach`, and the seeds are of the first."""

    nodes: list[torch.Tensor]  # Rows in the dataset.
    nodes_per_hop: list[list[int]]
    edge_index: list[torch.Tensor]  # [2, edges] Positions in `nodes`, ordered by destination.
    edges_per_hop: list[list[int]]
    x: dict[int, torch.Tensor]  # A row for each node of the types that have features.
    y: torch.Tensor  # A class for each seed.


@dataclass
class Batches:
    reach: Reach
    y: Table
    fanouts: Sequence[int]
    batch_size: int  # Of all ranks together.
    seed: int
    device: torch.device
    team: Team
    stats: Stats = field(default_factory=Stats)  # This rank's, over all epochs.

    def epoch(self, rows: NDArray[np.int64], number: int, *, shuffle: bool) -> Epoch:
        """Return an iterator over this rank's share of the `Batch`es that grow from `rows`.

        Across hosts it is collective.
        """
        gpu = -1 if self.device.type == "cpu" else self.device.index
        tables = {i: nodes.x for i, nodes in enumerate(self.reach.nodes) if nodes.x is not None}
        dealing = self._dealing(rows, shuffle=shuffle)
        requests = list(dealing.requests(self.seed, number))
        # One read for the epoch, so that no step waits for labels on other hosts.
        own = rows[np.concatenate([np.empty(0, np.int64), *(at for _, at in requests)])]
        labels, taken = torch.from_numpy(self.y[own]), 0

        def finish(made: _core.Batch, positions: Positions) -> Batch:
            nonlocal taken
            nodes, edges = made.sample.nodes, made.sample.edges
            start, taken = taken, taken + len(positions)
            return Batch(
                [_arrays.to_torch(each.ids) for each in nodes],
                [each.per_hop for each in nodes],
                [_arrays.to_torch(each.ends) for each in edges],
                [each.per_hop for each in edges],
                {
                    i: _arrays.to_torch(x).reshape(-1, self.reach.nodes[i].width).float()
                    for i, x in zip(tables, made.node_rows, strict=True)
                },
                labels[start:taken].to(self.device, non_blocking=True),
            )

        return Epoch(
            lambda: _core.Pipeline(
                self._sampler(gpu),
                node_tables=[_core.TypedTable(x.core, i) for i, x in tables.items()],
                gpu=gpu,
            ),
            node_seeds(rows),
            iter(requests),
            finish,
            key=(self.seed, number),
            length=lambda: dealing.steps,
            gpu=gpu,
            stats=self.stats,
        )

    def count(self, rows: NDArray[np.int64]) -> int:
        return self._dealing(rows, shuffle=False).steps

    def _sampler(self, gpu: int) -> _core.Sampler:
        return _core.Sampler.typed(
            "train",
            [nodes.count for nodes in self.reach.nodes],
            [_core.EdgeType(e.graph.core, self.fanouts, e.src, e.dst) for e in self.reach.edges],
            num_hops=len(self.fanouts),
            replace=False,
            weighted=False,
            disjoint=False,
            last=False,
            induced=False,
            mirrors=[],
            seed_type=0,
            links=None,
            stream=_gpu.stream_for(gpu),
        )

    def _dealing(self, rows: NDArray[np.int64], *, shuffle: bool) -> Dealing:
        share = -(-self.batch_size // self.team.size)
        return Dealing(len(rows), share, shuffle, rank=self.team.rank, ranks=self.team.size)
