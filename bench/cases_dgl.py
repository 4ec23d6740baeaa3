"""DGL's fused sampler and its DataLoader."""

import itertools
from functools import cache
from typing import Any

import dgl
import learning
import numpy as np
import timing
import torch
import workload
from numpy.typing import NDArray
from timing import Trial


@cache
def _graph() -> Any:
    indptr, indices = (torch.tensor(workload.mapped(name)).long() for name in ("indptr", "indices"))
    return dgl.graph(("csc", (indptr, indices, torch.arange(len(indices))))).formats("csc")


def _ends(blocks: list[Any]) -> tuple[Any, Any]:
    ends = [(b.srcdata[dgl.NID][b.edges()[0]], b.dstdata[dgl.NID][b.edges()[1]]) for b in blocks]
    return torch.cat([src for src, _ in ends]), torch.cat([dst for _, dst in ends])


def sample() -> Trial:
    graph = _graph()
    mapping: dict[str, Any] = {}
    torch.set_num_threads(1)
    dgl.utils.set_num_threads(1)

    def run(seeds: NDArray[np.int64]) -> list[Any]:
        # DGL's NeighborSampler takes this path only with several threads.
        blocks, nodes = [], torch.from_numpy(seeds)
        for fanout in workload.FANOUTS:
            blocks.append(graph.sample_neighbors_fused(nodes, fanout, mapping=mapping))
            nodes = blocks[-1].srcdata[dgl.NID]
        return blocks

    return timing.sampling(run, _ends)


class _Epochs:
    def __init__(self, batches: int) -> None:
        self._graph, self._seeds = _graph(), timing.FreshSeeds(batches)
        for name in ("x", "y"):
            self._graph.ndata[name] = torch.tensor(workload.mapped(name))
        self._sampler = dgl.dataloading.NeighborSampler(
            workload.FANOUTS[::-1], prefetch_node_feats=["x"], prefetch_labels=["y"]
        )

    def __iter__(self) -> Any:
        nodes = torch.tensor(list(self._seeds))
        loader = dgl.dataloading.DataLoader(
            self._graph, nodes, self._sampler, batch_size=workload.BATCH_SIZE
        )
        for _, _, blocks in loader:
            yield blocks, blocks[0].srcdata["x"], blocks[-1].dstdata["y"]


def _check(batch: Any) -> None:
    blocks, x, y = batch
    seeds = blocks[-1].dstdata[dgl.NID]
    workload.check_edges(*_ends(blocks), seeds)
    workload.check_rows("x", blocks[0].srcdata[dgl.NID], x)
    workload.check_rows("y", seeds, y)


def load() -> Trial:
    return timing.loading(_Epochs(timing.EPOCH_BATCHES), _check)


def step() -> Trial:
    widths = [workload.FEATURES, workload.HIDDEN, workload.HIDDEN, workload.CLASSES]
    layers = torch.nn.ModuleList(
        dgl.nn.SAGEConv(*pair, "mean") for pair in itertools.pairwise(widths)
    )

    def forward(batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
        blocks, hidden, y = batch
        for layer, block in zip(layers[:-1], blocks, strict=False):
            hidden = layer(block, hidden).relu_()
        return layers[-1](blocks[-1], hidden), y

    return learning.stepping(layers, _Epochs(learning.STEPS), forward, _check)
