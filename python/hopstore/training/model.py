"""GraphSAGE (Hamilton, Ying and Leskovec, 2017), with a mean for each edge type."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

from hopstore.training.batches import Batch
from hopstore.training.reach import Reach

_VECTOR_WIDTH = 16


class SageLayer(nn.Module):
    """A node's own row through its type's `lin_r`, plus each mean through its edge type's `lin_l`.

    The first type's modules have just those names, as in PyG, and the others' add their number.
    """

    def __init__(
        self, ends: list[tuple[int, int]], widths: list[int], num_types: int, out_channels: int
    ) -> None:
        """Compute the first `num_types` node types, from edge types with these `ends`."""
        super().__init__()
        self._ends = ends
        self.of_edges = [nn.Linear(widths[src], out_channels) for src, _ in ends]
        self.of_nodes = [nn.Linear(width, out_channels, bias=False) for width in widths[:num_types]]
        for name, modules in (("lin_l", self.of_edges), ("lin_r", self.of_nodes)):
            for number, module in enumerate(modules):
                self.add_module(f"{name}{number or ''}", module)

    def forward(
        self, xs: Sequence[torch.Tensor], batch: Batch, starts: Sequence[torch.Tensor], hops: int
    ) -> list[torch.Tensor]:
        """Compute the nodes that the first `hops` hops expand."""
        outs = [
            lin(xs[i][: sum(batch.nodes_per_hop[i][:hops])]) for i, lin in enumerate(self.of_nodes)
        ]
        for i, ((src, dst), lin) in enumerate(zip(self._ends, self.of_edges, strict=True)):
            sources = batch.edge_index[i][0, : sum(batch.edges_per_hop[i][:hops])]
            own = starts[i][: len(outs[dst])]
            outs[dst] = outs[dst] + lin(
                functional.embedding_bag(sources, xs[src], own, mode="mean")
            )
        return outs


class Sage(nn.Module):
    """Gives the logits of a batch's seeds. On a plain graph it is PyG's `GraphSAGE`.

    A sample's nodes and edges are ordered by hop, so each layer computes only a prefix of the types
    and of their rows: those that the next one reads.

    A layer has no parameters for other types, and skips none that a batch lacks. So every step
    gives every parameter a gradient, as DistributedDataParallel needs.
    """

    def __init__(self, reach: Reach, hidden: int, num_classes: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self._destinations = [edges.dst for edges in reach.edges]
        self.convs = nn.ModuleList()
        widths = [nodes.width or _VECTOR_WIDTH for nodes in reach.nodes]
        for hops in range(reach.hops, 0, -1):
            num_types = sum(nodes.depth < hops for nodes in reach.nodes)
            ends = [(edges.src, edges.dst) for edges in reach.edges if edges.dst < num_types]
            self.convs.append(
                SageLayer(ends, widths, num_types, hidden if hops > 1 else num_classes)
            )
            widths = [hidden] * num_types
        self.vectors = nn.ParameterDict(  # In place of the features of a type that has none.
            {str(i): torch.randn(_VECTOR_WIDTH) for i, n in enumerate(reach.nodes) if not n.width}
        )

    def forward(self, batch: Batch) -> torch.Tensor:
        xs = [
            batch.x[i] if i in batch.x else self.vectors[str(i)].repeat(len(ids), 1)
            for i, ids in enumerate(batch.nodes)
        ]
        starts = []  # Of each edge type: where the edges into each expanded node begin.
        for index, dst in zip(batch.edge_index, self._destinations, strict=True):
            expanded = torch.arange(sum(batch.nodes_per_hop[dst][:-1]), device=index.device)
            starts.append(torch.searchsorted(index[1], expanded))
        for layer, conv in enumerate(self.convs):
            if layer > 0:
                xs = [functional.dropout(x.relu(), self.dropout, self.training) for x in xs]
            xs = conv(xs, batch, starts, len(self.convs) - layer)
        return xs[0]
