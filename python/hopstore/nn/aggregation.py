"""Sums, means and maxima over sorted edges, with gradients. No row is ever copied for an edge, but
for the gradients of a maximum and of weights."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hopstore import _arrays, _gpu
from hopstore.nn.edges import SortedEdges
from hopstore.table import aggregate_array

_OP = "aggregate"


def aggregate(
    x: Tensor, edges: SortedEdges, reduce: str = "mean", weights: Tensor | None = None
) -> Tensor:
    """Return for each target the "sum", "mean" or "max" of its sources' rows of `x`, or zeros.

    `weights` has a factor for each of `edges`, in their order. The result and the gradients are the
    same at every run, on any number of threads.
    """
    if not isinstance(x, Tensor) or not x.is_floating_point():
        got = getattr(x, "dtype", type(x).__name__)
        raise TypeError(f"[{_OP}] Expected x to be a tensor of floats, got {got}.")
    if not isinstance(edges, SortedEdges):
        raise TypeError(f"[{_OP}] Expected SortedEdges, got a {type(edges).__name__}.")
    if weights is not None and not isinstance(weights, Tensor):
        raise TypeError(f"[{_OP}] Expected weights to be a tensor, got a {type(weights).__name__}.")
    out: Tensor = _Aggregate.apply(x, weights, edges, reduce)
    return out


def own_rows_and_means(x: Tensor, edges: SortedEdges) -> tuple[Tensor, Tensor]:
    """Return `x[:edges.num_targets]` and the means, whose gradients then share one tensor."""
    both: tuple[Tensor, Tensor] = _OwnAndMeans.apply(x, edges)
    return both


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weights: Tensor | None, edges: SortedEdges, reduce: str
    ) -> Tensor:
        out = _reduced(x, edges.sources, edges.offsets, reduce, weights)
        ctx.edges, ctx.reduce, ctx.rows = edges, reduce, len(x)
        reads_x = reduce == "max" or ctx.needs_input_grad[1]
        ctx.save_for_backward(x if reads_x else None, weights, out if reduce == "max" else None)
        return out.to(x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None, None]:
        (x, weights, out), edges = ctx.saved_tensors, ctx.edges
        wide = torch.promote_types(gradient.dtype, torch.float32)
        rows, ids = gradient, edges.targets  # Each edge's gradient is `shares` of `rows[ids]`.
        shares = _shares_of_mean(edges, wide) if ctx.reduce == "mean" else None
        if ctx.reduce == "max":
            rows = _of_largest(x, weights, out, edges, gradient)
            ids = torch.arange(len(ids), device=ids.device)
        of_x = of_weights = None
        if ctx.needs_input_grad[0]:
            of_x = _back(rows, ids, edges, ctx.rows, _times(shares, weights)).to(gradient.dtype)
        if ctx.needs_input_grad[1]:
            products = (rows[ids].to(wide) * x[edges.sources]).unsqueeze(-1).flatten(1).sum(1)
            of_weights = products if shares is None else products * shares
        return of_x, of_weights, None, None


class _OwnAndMeans(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, edges: SortedEdges) -> tuple[Tensor, Tensor]:
        ctx.edges, ctx.rows = edges, len(x)
        means = _reduced(x, edges.sources, edges.offsets, "mean", None)
        return x[: edges.num_targets], means.to(x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_own: Tensor, of_means: Tensor) -> tuple[Tensor, None]:
        edges, wide = ctx.edges, torch.promote_types(of_means.dtype, torch.float32)
        of_x = _back(of_means, edges.targets, edges, ctx.rows, _shares_of_mean(edges, wide))
        of_x[: len(of_own)] += of_own
        return of_x.to(of_own.dtype), None


def _reduced(
    x: Tensor, ids: Tensor, offsets: Tensor, reduce: str, weights: Tensor | None
) -> Tensor:
    stream = _gpu.stream_for(-1, x, ids)
    rows = _arrays.to_core(_OP, "x", x, stream)
    out: Tensor = _arrays.to_torch(
        aggregate_array(rows, ids.to(x.device), offsets, reduce, weights, stream)
    )
    return out


def _back(
    rows: Tensor, ids: Tensor, edges: SortedEdges, count: int, shares: Tensor | None
) -> Tensor:
    """Return for each of `count` sources the sum of `shares * rows[ids]` over its edges."""
    order = edges.sources.argsort(stable=True)
    offsets = (edges.sources + 1).bincount(minlength=count + 1).cumsum(0)
    return _reduced(rows, ids[order], offsets, "sum", None if shares is None else shares[order])


def _shares_of_mean(edges: SortedEdges, dtype: torch.dtype) -> Tensor:
    return edges.offsets.diff().to(dtype).reciprocal_()[edges.targets]


def _times(one: Tensor | None, other: Tensor | None) -> Tensor | None:
    return other if one is None else one if other is None else one * other


def _of_largest(
    x: Tensor, weights: Tensor | None, out: Tensor, edges: SortedEdges, gradient: Tensor
) -> Tensor:
    """Return each edge's gradient. Equal maxima share theirs evenly."""
    terms = x[edges.sources].to(out.dtype)
    if weights is not None:
        terms *= weights.to(out.dtype).view(-1, *[1] * (x.dim() - 1))
    wins = (terms == out[edges.targets]).to(out.dtype)
    places = torch.arange(len(wins), device=wins.device)
    ties = _reduced(wins, places, edges.offsets, "sum", None).clamp_(min=1)
    return wins.mul_((gradient / ties)[edges.targets])
