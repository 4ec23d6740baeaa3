"""GraphSAGE (Hamilton, Ying and Leskovec, 2017)."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from hopstore import _checks
from hopstore.nn.aggregation import own_rows_and_means
from hopstore.nn.edges import Hops
from hopstore.nn.linears import sum_of_linears

_OP = "GraphSAGE"


class SageLayer(nn.Module):
    """The neighbours' mean through `lin_l`, plus a node's own row through `lin_r`."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lin_l = nn.Linear(in_channels, out_channels)
        self.lin_r = nn.Linear(in_channels, out_channels, bias=False)

    def forward(self, own: Tensor, means: Tensor, relu: bool = False) -> Tensor:
        dtype = self.lin_l.weight.dtype
        return sum_of_linears(
            [(self.lin_l, means.to(dtype)), (self.lin_r, own.to(dtype))], relu=relu
        )


class GraphSAGE(nn.Module):
    """PyG's model of this name with its defaults, which has the same `state_dict`.

    Each layer computes only the rows that the next one reads.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.in_channels = _positive("in_channels", in_channels)
        self.hidden_channels = _positive("hidden_channels", hidden_channels)
        self.num_layers = _positive("num_layers", num_layers)
        last = hidden_channels if out_channels is None else out_channels
        self.out_channels = _positive("out_channels", last)
        self.dropout = _checks.real(_OP, "dropout", dropout)
        if not 0 <= self.dropout <= 1:
            raise ValueError(f"[{_OP}] Expected dropout in [0, 1], got {dropout}.")
        hidden = [self.hidden_channels] * (self.num_layers - 1)
        widths = zip([self.in_channels, *hidden], [*hidden, self.out_channels], strict=True)
        self.convs = nn.ModuleList(SageLayer(*pair) for pair in widths)

    def reset_parameters(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Linear):
                module.reset_parameters()

    def forward(self, batch: Any, x: Tensor | None = None) -> Tensor:
        """Return the seeds' logits, from a loader's batch, which may have `fuse="mean"`.

        `x` takes the place of the batch's features, with a row for each of its nodes.
        """
        hops, depth = Hops(batch), self.num_layers
        means = getattr(batch, "x_mean", None) if x is None else None
        x = self._checked(getattr(batch, "x", None) if x is None else x)
        if means is None or not hops.nodes or not len(x) == len(means) == sum(hops.nodes[:-1]):
            first, *later = hops.edges_of_layers(range(depth, 0, -1))
            own, means = own_rows_and_means(_with_rows(x, batch.num_nodes), first)
        elif hops.is_intact and depth < len(hops.nodes):
            count, later = sum(hops.nodes[:depth]), hops.edges_of_layers(range(depth - 1, 0, -1))
            own, means = x[:count], means[:count]
        else:
            raise ValueError(
                f"[{_OP}] Expected a fused batch to have a hop for each layer ({depth}) and the "
                f"edges that were sampled, got {len(hops.nodes) - 1} hops"
                + ("." if hops.is_intact else " whose edges were changed.")
            )
        for conv, edges in zip(self.convs, later, strict=False):
            hidden = functional.dropout(conv(own, means, True), self.dropout, self.training)
            own, means = own_rows_and_means(hidden, edges)
        logits: Tensor = self.convs[-1](own, means)
        return logits

    def _checked(self, x: Any) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"[{_OP}] Expected x to be a tensor, got {type(x).__name__}.")
        if x.dim() != 2 or x.size(1) != self.in_channels:
            raise ValueError(
                f"[{_OP}] Expected x of shape [nodes, {self.in_channels}], got {list(x.shape)}."
            )
        return x.to(next(self.parameters()).dtype)


def _with_rows(x: Tensor, count: int) -> Tensor:
    if len(x) != count:
        raise ValueError(f"[{_OP}] Expected a row of x for each node ({count}), got {len(x)}.")
    return x


def _positive(name: str, value: Any) -> int:
    number = _checks.integer(_OP, name, value)
    if number < 1:
        raise ValueError(f"[{_OP}] Expected {name} of 1 or more, got {number}.")
    return number
