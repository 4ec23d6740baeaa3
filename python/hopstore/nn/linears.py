"""The dense part of a layer: a sum of matrix products, and a ReLU.

On the CPU, a large one works through its rows in blocks that stay in the cache from the first
product to the ReLU.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from hopstore.nn.buffers import empty

_BLOCK_ROWS = 4096


def sum_of_linears(terms: Sequence[tuple[nn.Linear, Tensor]], *, relu: bool) -> Tensor:
    """Return the sum of each `linear(rows)`, for equally many rows."""
    linears, inputs = zip(*terms, strict=True)
    if len(inputs[0]) > _BLOCK_ROWS and inputs[0].is_cpu and all(map(_is_plain, linears)):
        biases = [each.bias for each in linears if each.bias is not None]
        bias = sum(biases, linears[0].weight.new_zeros(linears[0].out_features))
        weights = [each.weight for each in linears]
        whole: Tensor = _Blockwise.apply(relu, bias, *inputs, *weights)
        return whole
    out: Tensor = linears[0](inputs[0])
    for linear, rows in terms[1:]:
        out = out + linear(rows)
    return out.relu() if relu else out


def _is_plain(linear: nn.Module) -> bool:
    """Whether calling it is nothing but its product, in its own dtype."""
    has_hooks = linear._forward_hooks or linear._forward_pre_hooks or linear._backward_hooks
    return type(linear) is nn.Linear and not has_hooks and not _casts(linear)


def _casts(linear: nn.Linear) -> bool:
    probe = linear.weight.new_empty(0, 0)
    return (probe @ probe).dtype != probe.dtype  # As under autocast, in any release of torch.


def _blocks(rows: int) -> list[slice]:
    return [slice(start, start + _BLOCK_ROWS) for start in range(0, rows, _BLOCK_ROWS)]


class _Blockwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, relu: bool, bias: Tensor, *factors: Tensor) -> Tensor:
        inputs, weights = factors[: len(factors) // 2], factors[len(factors) // 2 :]
        out = empty(len(inputs[0]), bias)
        for rows in _blocks(len(out)):
            block = out[rows].copy_(bias)
            for x, weight in zip(inputs, weights, strict=True):
                block.addmm_(x[rows], weight.T)
            if relu:
                block.relu_()
        ctx.save_for_backward(out if relu else None, *factors)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        out, *factors = ctx.saved_tensors
        count, wanted = len(factors) // 2, ctx.needs_input_grad[2:]
        inputs, weights = factors[:count], factors[count:]
        of_inputs = [empty(len(x), x) if wanted[i] else None for i, x in enumerate(inputs)]
        of_weights = [
            torch.zeros_like(weight) if wanted[count + i] else None
            for i, weight in enumerate(weights)
        ]
        of_bias, masked = gradient.new_zeros(gradient.size(1)), empty(_BLOCK_ROWS, gradient)
        for rows in _blocks(len(gradient)):
            block = gradient[rows]
            if out is not None:
                block = torch.ops.aten.threshold_backward.grad_input(
                    block, out[rows], 0, grad_input=masked[: len(block)]
                )
            of_bias += block.sum(0)
            for x, weight, of_x, of_weight in zip(
                inputs, weights, of_inputs, of_weights, strict=True
            ):
                if of_x is not None:
                    torch.mm(block, weight, out=of_x[rows])
                if of_weight is not None:
                    of_weight.addmm_(block.T, x[rows])
        return None, of_bias, *of_inputs, *of_weights
