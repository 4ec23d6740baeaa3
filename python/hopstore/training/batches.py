"""Batches of a stored dataset, as plain tensors."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from hopstore import _arrays, _core, _gpu
from hopstore._dealing import Dealing, Positions
from hopstore._epoch import Epoch, Stats
from hopstore.table import Table
from hopstore.training.reach import Reach
from hopstore.training.team import Team

_OP = "train"


@dataclass(frozen=True)
class Seeds:
    """What an epoch's batches grow from: nodes, or links from `rows` to `destinations`."""

    rows: NDArray[np.int64]
    type: int = 0  # Of nodes, as a position in `Reach.nodes`.
    y: Table | None = None
    destinations: NDArray[np.int64] | None = None
    links: _core.LinkOptions | None = None

    def at(self, positions: Positions) -> _core.Seeds:
        ends = [each for each in (self.rows, self.destinations) if each is not None]
        return _core.Seeds(*(_arrays.to_core(_OP, "seeds", each[positions]) for each in ends))


@dataclass
class Batch:
    """The lists follow the types of a `Reach`, and the keys are positions in them."""

    positions: Positions  # Of its seeds, among the epoch's.
    nodes: list[torch.Tensor]  # Rows in the dataset.
    nodes_per_hop: list[list[int]]
    edge_index: list[torch.Tensor]  # [2, edges] Positions in `nodes`, ordered by destination.
    edges_per_hop: list[list[int]]
    x: dict[int, torch.Tensor]  # Features of the expanded nodes; later also embeddings of all.
    means: dict[int, torch.Tensor]  # By edge type: of the sources, for each expanded node.
    y: torch.Tensor  # A class for each seed, if they have any.
    links: list[torch.Tensor]  # The sources and the destinations in `nodes`, negatives last.


@dataclass
class Batches:
    reach: Reach
    fanouts: Sequence[int]
    batch_size: int  # Of all ranks together.
    seed: int
    device: torch.device
    team: Team
    unfused: Collection[int] = ()  # Types whose features come for all nodes, without means.
    stats: Stats = field(default_factory=Stats)  # This rank's, over all epochs.

    def epoch(self, seeds: Seeds, number: int, *, taken: int = 0, steps: int = 0) -> Epoch:
        """Return an iterator over this rank's share of the `Batch`es. Collective across hosts.

        Epoch 0 is for scoring, and the others are shuffled. It goes on after the `steps` in which
        any number of ranks have `taken` some seeds. The same number get the same batches.
        """
        gpu, count = -1 if self.device.type == "cpu" else self.device.index, len(seeds.rows)
        order = (
            np.asarray(_core.epoch_order(count, self.seed, number)) if number else np.arange(count)
        )
        dealing = self._dealing(count - taken)
        requests = [
            (steps * self.team.size + batch, order[taken + at])
            for batch, at in dealing.requests(self.seed, number)
        ]
        labels, labelled = torch.empty(0, dtype=torch.int64), 0
        if seeds.y is not None:  # One read, so that no step waits for labels on other hosts.
            own = np.concatenate([np.empty(0, np.int64), *(at for _, at in requests)])
            labels = torch.from_numpy(seeds.y[seeds.rows[own]])

        def finish(made: _core.Batch, positions: Positions) -> Batch:
            nonlocal labelled
            start, labelled = labelled, labelled + len(positions)
            return self._as_tensors(made, positions, labels[start:labelled])

        tables = [
            _core.TypedTable(x.core, i, i not in self.unfused) for i, x in self._tables().items()
        ]
        return Epoch(
            lambda: _core.Pipeline(self._sampler(seeds, gpu), node_tables=tables, gpu=gpu),
            seeds.at,
            iter(requests),
            finish,
            key=(self.seed, number),
            length=lambda: dealing.steps,
            gpu=gpu,
            stats=self.stats,
        )

    def count(self, seeds: Seeds) -> int:
        return self._dealing(len(seeds.rows)).steps

    def _tables(self) -> dict[int, Table]:
        return {i: nodes.x for i, nodes in enumerate(self.reach.nodes) if nodes.x is not None}

    def _as_tensors(self, made: _core.Batch, positions: Positions, y: torch.Tensor) -> Batch:
        def rows(array: _core.Array, position: int) -> torch.Tensor:
            flat: torch.Tensor = _arrays.to_torch(array).reshape(-1, types[position].width)
            return flat.float()

        sample, types, edges = made.sample, self.reach.nodes, self.reach.edges
        fused = [i for i in self._tables() if i not in self.unfused]
        averaged = [j for i in fused for j, each in enumerate(edges) if each.src == i]
        ends = [each for each in (sample.link_src, sample.link_dst) if each is not None]
        return Batch(
            positions,
            [_arrays.to_torch(each.ids) for each in sample.nodes],
            [each.per_hop for each in sample.nodes],
            [_arrays.to_torch(each.ends) for each in sample.edges],
            [each.per_hop for each in sample.edges],
            {i: rows(x, i) for i, x in zip(self._tables(), made.node_rows, strict=True)},
            {j: rows(x, edges[j].src) for j, x in zip(averaged, made.means, strict=True)},
            y.to(self.device, non_blocking=True),
            [_arrays.to_torch(each).to(self.device) for each in ends],
        )

    def _sampler(self, seeds: Seeds, gpu: int) -> _core.Sampler:
        return _core.Sampler.typed(
            _OP,
            [nodes.count for nodes in self.reach.nodes],
            [_core.EdgeType(e.graph.core, self.fanouts, e.src, e.dst) for e in self.reach.edges],
            num_hops=len(self.fanouts),
            replace=False,
            weighted=False,
            disjoint=False,
            last=False,
            induced=False,
            mirrors=[],
            seed_type=seeds.type,
            links=seeds.links,
            stream=_gpu.stream_for(gpu),
        )

    def _dealing(self, count: int) -> Dealing:
        share = -(-self.batch_size // self.team.size)
        return Dealing(count, share, rank=self.team.rank, ranks=self.team.size)
