"""One hop of sampling, with WholeGraph's random numbers. Collective only across hosts."""

from __future__ import annotations

import functools
import random
from typing import Any

from hopstore import _arrays, _checks, _core
from hopstore.compat._reading import Reading
from hopstore.compat._torch import torch
from hopstore.compat.pylibwholegraph._errors import expect, raises_out_of_range
from hopstore.compat.pylibwholegraph.binding._tensor import require_tensor
from hopstore.compat.pylibwholegraph.torch import _arguments
from hopstore.table import Table


def unweighted_sample_without_replacement(
    wm_csr_row_ptr_tensor: Any,
    wm_csr_col_ptr_tensor: Any,
    center_nodes_tensor: Any,
    max_sample_count: int,
    random_seed: int | None = None,
    need_center_local_output: bool = False,
    need_edge_output: bool = False,
) -> tuple[torch.Tensor, ...]:
    """Return offsets and neighbours, then if asked each edge's centre, then its position."""
    op = "unweighted_sample_without_replacement"
    return _sample(
        op,
        _vector(op, "the row pointer", wm_csr_row_ptr_tensor),
        _vector(op, "the columns", wm_csr_col_ptr_tensor),
        None,
        center_nodes_tensor,
        max_count=max_sample_count,
        seed=random.getrandbits(64) if random_seed is None else random_seed,
        with_centers=need_center_local_output,
        with_edges=need_edge_output,
    )


def weighted_sample_without_replacement(
    wm_csr_row_ptr_tensor: Any,
    wm_csr_col_ptr_tensor: Any,
    wm_csr_weight_ptr_tensor: Any,
    center_nodes_tensor: Any,
    max_sample_count: int,
    random_seed: int | None = None,
    need_center_local_output: bool = False,
    need_edge_output: bool = False,
) -> tuple[torch.Tensor, ...]:
    """The same, with edges drawn in proportion to their weights."""
    op = "weighted_sample_without_replacement"
    columns = _vector(op, "the columns", wm_csr_col_ptr_tensor)
    weights = _vector(op, "the weights", wm_csr_weight_ptr_tensor)
    edges, got = columns.shape[0], weights.shape[0]
    expect(op, got == edges, f"one weight per edge ({edges})", got)
    return _sample(
        op,
        _vector(op, "the row pointer", wm_csr_row_ptr_tensor),
        columns,
        weights,
        center_nodes_tensor,
        max_count=max_sample_count,
        seed=random.getrandbits(64) if random_seed is None else random_seed,
        with_centers=need_center_local_output,
        with_edges=need_edge_output,
    )


def generate_random_positive_int_cpu(
    random_seed: int, sub_sequence: int, output_random_value_count: int
) -> torch.Tensor:
    op = "generate_random_positive_int_cpu"
    return _generate(op, random_seed, sub_sequence, output_random_value_count, torch.int32)


def generate_exponential_distribution_negative_float_cpu(
    random_seed: int, sub_sequence: int, output_random_value_count: int
) -> torch.Tensor:
    op = "generate_exponential_distribution_negative_float_cpu"
    return _generate(op, random_seed, sub_sequence, output_random_value_count, torch.float32)


def _vector(op: str, name: str, tensor: Any) -> Table:
    table = require_tensor(op, name, tensor).table
    expect(op, len(table.shape) == 1, f"{name} to be 1-D", table.shape)
    return table


@raises_out_of_range
def _sample(
    op: str,
    row_ptr: Table,
    columns: Table,
    weights: Table | None,
    centers: Any,
    *,
    max_count: int,
    seed: int,
    with_centers: bool,
    with_edges: bool,
) -> tuple[torch.Tensor, ...]:
    reading = Reading(op, row_ptr, columns, columns if weights is None else weights)
    with reading.checking():
        given = _arguments.vector(op, "the centres", centers)
        [nodes], stream = _arguments.to_core(op, centers=given)
        sample = functools.partial(
            _core.wholegraph_sample,
            op,
            row_ptr=row_ptr.core,
            columns=columns.core,
            weights=None if weights is None else weights.core,
            centers=nodes,
            max_count=_checks.integer(op, "max_sample_count", max_count),
            seed=_checks.seed(op, "random_seed", seed),
            with_centers=bool(with_centers),
            with_edges=bool(with_edges),
            stream=stream,
        )
    return tuple(map(_arrays.to_torch, reading.run(sample)))


def _generate(op: str, seed: int, subsequence: int, count: int, dtype: torch.dtype) -> torch.Tensor:
    if _checks.integer(op, "the count", count) < 0:
        raise ValueError(f"[{op}] Expected a count of 0 or more, got {count}.")
    out = torch.empty(count, dtype=dtype, device="cpu")
    stream = _checks.seed(op, "random_seed", seed), _checks.seed(op, "sub_sequence", subsequence)
    _core.wholegraph_random(op, *stream, _arrays.to_core(op, "out", out))
    return out
