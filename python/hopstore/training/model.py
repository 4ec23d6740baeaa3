"""GraphSAGE (Hamilton, Ying and Leskovec, 2017), with a mean for each edge type."""

from __future__ import annotations

from types import SimpleNamespace

from torch import Tensor, nn
from torch.nn import functional

from hopstore.nn import GraphSAGE, SortedEdges, aggregate
from hopstore.nn.linears import sum_of_linears
from hopstore.training.batches import Batch
from hopstore.training.reach import Reach


class Sage(nn.Module):
    """Gives the seeds' outputs, for each target type. On a plain graph `net` is a `GraphSAGE`.

    A sample's nodes and edges are ordered by hop, so each layer computes only a prefix of the types
    and of their rows: those that the next one reads.

    A layer has no parameters for other types, and skips none that a batch lacks. So every step
    gives every parameter a gradient, as DistributedDataParallel needs.
    """

    def __init__(
        self, reach: Reach, *, embedding_dim: int, hidden: int, outputs: int, dropout: float
    ) -> None:
        super().__init__()
        self.reach, self._dropout = reach, dropout
        self.sizes = {"embedding_dim": embedding_dim, "hidden": hidden, "outputs": outputs}
        widths = [nodes.width or embedding_dim for nodes in reach.nodes]
        self.net: nn.Module
        if len(reach.nodes) == len(reach.edges) == 1:
            self.net = GraphSAGE(widths[0], hidden, reach.hops, outputs, dropout)
            return
        self.net = nn.ModuleDict({"convs": (convs := nn.ModuleList())})
        for layer in range(reach.hops):
            count, width = self.num_types(layer), self.width(layer)
            linears = {
                _named("lin_l", j): nn.Linear(widths[edges.src], width)
                for j, edges in enumerate(reach.edges)
                if edges.dst < count
            }
            for i in range(count):
                linears[_named("lin_r", i)] = nn.Linear(widths[i], width, bias=False)
            convs.append(nn.ModuleDict(linears))
            widths = [hidden] * count

    def num_types(self, layer: int) -> int:
        """How many of the first node types a layer computes."""
        return sum(nodes.depth < self.reach.hops - layer for nodes in self.reach.nodes)

    def width(self, layer: int) -> int:
        return self.sizes["hidden" if layer + 1 < self.reach.hops else "outputs"]

    def edge_types_into(self, position: int) -> list[int]:
        return [j for j, edges in enumerate(self.reach.edges) if edges.dst == position]

    def convolve(self, layer: int, position: int, own: Tensor, means: dict[int, Tensor]) -> Tensor:
        """Return a layer's rows for some nodes of one type, from their `means` by edge type."""
        conv = self.net.get_submodule(f"convs.{layer}")
        terms = [(getattr(conv, _named("lin_l", j)), rows) for j, rows in means.items()]
        terms.append((getattr(conv, _named("lin_r", position)), own))
        return sum_of_linears(terms, relu=layer + 1 < self.reach.hops)

    def forward(self, batch: Batch) -> list[Tensor]:
        if isinstance(self.net, GraphSAGE):
            return [self.net(_as_plain(batch))]
        xs, made = batch.x, batch.means
        for layer in range(self.reach.hops):
            if layer > 0:
                xs = {i: functional.dropout(x, self._dropout, self.training) for i, x in xs.items()}
            xs = {i: self._rows(batch, layer, i, xs, made) for i in range(self.num_types(layer))}
            made = {}
        return list(xs.values())

    def _rows(
        self, batch: Batch, layer: int, i: int, xs: dict[int, Tensor], made: dict[int, Tensor]
    ) -> Tensor:
        hops, means = self.reach.hops - layer, {}
        count = sum(batch.nodes_per_hop[i][:hops])
        for j in self.edge_types_into(i):
            if j in made:
                means[j] = made[j]
            else:
                index = batch.edge_index[j][:, : sum(batch.edges_per_hop[j][:hops])]
                means[j] = aggregate(xs[self.reach.edges[j].src], SortedEdges(index, count))
        return self.convolve(layer, i, xs[i][:count], means)


def _named(name: str, position: int) -> str:
    """The first type's modules have PyG's names, and the others' add their number."""
    return f"{name}{position or ''}"


def _as_plain(batch: Batch) -> SimpleNamespace:
    return SimpleNamespace(
        x=batch.x[0],
        x_mean=batch.means.get(0),
        edge_index=batch.edge_index[0],
        num_nodes=len(batch.nodes[0]),
        num_sampled_nodes=batch.nodes_per_hop[0],
        num_sampled_edges=batch.edges_per_hop[0],
    )
