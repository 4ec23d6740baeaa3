"""Edges that are ordered by destination, as a sample's are, and which of them each layer needs."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from hopstore import _checks

_OP = "SortedEdges"


class SortedEdges:
    """The edges into the first `num_targets` nodes, from an `edge_index` of shape [2, edges].

    They are sorted, stably, unless they are in order. Edges into other nodes are left out.

    Attributes:
        sources, targets: [edges] The ends of each.
        offsets: [num_targets + 1] Where the edges into each node start, and the end.
        positions: Their places in `edge_index`, as an index for any value of an edge.
    """

    def __init__(self, edge_index: Tensor, num_targets: int) -> None:
        count = _checks.integer(_OP, "num_targets", num_targets)
        if not isinstance(edge_index, Tensor) or edge_index.dtype not in (torch.int32, torch.int64):
            got = getattr(edge_index, "dtype", type(edge_index).__name__)
            raise TypeError(f"[{_OP}] Expected edge_index to be a tensor of integers, got {got}.")
        if edge_index.dim() != 2 or len(edge_index) != 2 or count < 0:
            raise ValueError(
                f"[{_OP}] Expected an edge_index of shape [2, edges] and 0 or more targets, got "
                f"{list(edge_index.shape)} and {count}."
            )
        sources, targets = edge_index[0], edge_index[1].contiguous()
        order = None
        if not _rises(targets):
            targets, order = targets.sort(stable=True)
        self.offsets = offsets_of(targets, count)
        first, end = self.offsets[[0, -1]].tolist()
        if first > 0:
            raise IndexError(f"[{_OP}] Expected targets of 0 or more, got {int(targets[0])}.")
        self.positions: slice | Tensor = slice(end) if order is None else order[:end]
        self.sources, self.targets = sources[self.positions], targets[:end]

    @property
    def num_targets(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return f"SortedEdges(edges={len(self.sources)}, num_targets={self.num_targets})"


def offsets_of(targets: Tensor, count: int) -> Tensor:
    """Return where each of `count` nodes starts in the rising `targets`, and the end."""
    nodes = torch.arange(count + 1, dtype=targets.dtype, device=targets.device)
    return torch.searchsorted(targets, nodes)


def layer_edges(batch: Any, num_layers: int) -> list[SortedEdges]:
    """Return for each layer the edges into the nodes that the next one reads, or into the seeds.

    `batch` has one type of node and of edge. Those nodes are a prefix of its own, so a layer's own
    rows are `x[:edges.num_targets]`. Where the edges are no longer those of the hops, as in an
    induced subgraph, all layers but the last compute every node.
    """
    layers = _checks.integer("layer_edges", "num_layers", num_layers)
    return Hops(batch).edges_of_layers(range(layers, 0, -1))


class Hops:
    """How a batch's nodes and edges divide into hops."""

    def __init__(self, batch: Any) -> None:
        self._batch, self._index = batch, getattr(batch, "edge_index", None)
        if not isinstance(self._index, Tensor):
            raise TypeError(
                f"[layer_edges] Expected a batch with one edge_index, got a {type(batch).__name__}."
            )
        self.nodes = _counts(batch, "num_sampled_nodes")
        self._edges = _counts(batch, "num_sampled_edges")
        # A transform may have changed the edges since they were counted.
        self.is_intact = _follows_hops(self._index, self.nodes, self._edges)

    def edges_of_layers(self, depths: Iterable[int]) -> list[SortedEdges]:
        """A layer's depth is the number of layers from it to the end, so the last has 1."""
        batch, index, nodes = self._batch, self._batch.edge_index, self.nodes
        if self.is_intact:
            return [SortedEdges(index[:, : sum(self._edges[:k])], sum(nodes[:k])) for k in depths]
        if index.numel() > 0 and (last := int(index[1].max())) >= batch.num_nodes:
            raise IndexError(f"[layer_edges] Expected nodes in [0, {batch.num_nodes}), got {last}.")
        # PyG's batch of several graphs has a `ptr`, and its size counts the graphs.
        has_seeds = hasattr(batch, "batch_size") and not hasattr(batch, "ptr")
        seeds = nodes[0] if nodes else batch.batch_size if has_seeds else batch.num_nodes
        return [SortedEdges(index, seeds if k == 1 else batch.num_nodes) for k in depths]


def _counts(batch: Any, name: str) -> list[int]:
    listed = getattr(batch, name, None)
    if hasattr(batch, "ptr"):  # Several samples, joined.
        return []
    return [] if listed is None else _checks.integers("layer_edges", name, listed)


def _follows_hops(index: Tensor, nodes: Sequence[int], edges: Sequence[int]) -> bool:
    """Whether each hop's edges lead into the nodes that it expanded, from those found by then."""
    if sum(edges) != index.size(1) or len(nodes) != len(edges) + 1 or not edges:
        return False
    ends = list(itertools.accumulate(nodes, initial=0))
    for hop, part in enumerate(torch.split(index, list(edges), dim=1)):
        if part.size(1) > 0:
            low, high = part[1].aminmax()
            if (low < ends[hop]) | (high >= ends[hop + 1]) | (part[0].max() >= ends[hop + 2]):
                return False
    return True


def _rises(values: Tensor) -> bool:
    return bool((values[1:] >= values[:-1]).all())
