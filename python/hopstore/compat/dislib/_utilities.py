"""Functions that rearrange ds-tensors. None changes its input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hopstore import _checks
from hopstore.blocks import rearranging, remote
from hopstore.blocks.arrays import Form
from hopstore.blocks.forms import form_of, forms_of
from hopstore.compat.dislib import _arguments
from hopstore.compat.dislib._tensor import Tensor, blocks_in, grid_of, like, on_grid, regular_in


class MismatchError(ValueError, AssertionError):
    """Samples and labels do not line up. dislib asserts that they do."""


def change_shape(tensor: Tensor, new_shape: Sequence[int]) -> Tensor:
    """Return the same blocks, in row-major order, on another grid."""
    op = "change_shape"
    blocks = blocks_in(op, tensor)
    return like(op, tensor, blocks, columns_for(op, "new_shape", new_shape, len(blocks)))


def columns_for(op: str, name: str, shape: Any, count: int) -> int:
    rows, columns = _arguments.pair(op, name, shape)
    if rows * columns != count:
        raise ValueError(f"[{op}] Expected {name} to hold {count} blocks, got {shape!r}.")
    return columns


def cat(tensors: Sequence[Tensor], dimension: int) -> Tensor:
    """Join the blocks at each position along their axis `dimension`, in the first's dtype."""
    op = "cat"
    if not isinstance(tensors, Sequence) or len(tensors) < 2:
        got = len(tensors) if isinstance(tensors, Sequence) else f"a {type(tensors).__name__}"
        raise ValueError(f"[{op}] Expected a list of two or more ds-tensors, got {got}.")
    axis = _checks.integer(op, "dimension", dimension)
    grids = [grid_of(op, tensor) for tensor in tensors]
    if len(set(grids)) > 1:
        raise ValueError(f"[{op}] Expected equal grids, got {grids}.")
    forms = [_regular_form(op, tensor) for tensor in tensors]
    along = rearranging.axis_of(op, axis, forms[0])
    rearranging.require_alike(op, forms, along)
    shape = _with_length(forms[0].shape, along, sum(form.shape[along] for form in forms))
    blocks = rearranging.concatenate(op, [blocks_in(op, tensor) for tensor in tensors], axis)
    return on_grid(blocks, grids[0][1], shape)


def rechunk_tensor(tensor: Tensor, new_tensors_shape: int, dimension: int = 0) -> Tensor:
    """Join each row's blocks along `dimension`, and cut them into runs of `new_tensors_shape`."""
    op = "rechunk_tensor"
    size = _arguments.count(op, "new_tensors_shape", new_tensors_shape)
    axis = _checks.integer(op, "dimension", dimension)
    form = _regular_form(op, tensor)
    along = rearranging.axis_of(op, axis, form)
    blocks = rearranging.rechunk(op, [remote.blocks_of(row) for row in tensor.tensors], size, axis)
    columns = len(blocks) // len(tensor.tensors)
    result = on_grid(blocks, columns, _with_length(form.shape, along, size))
    if along == 0:  # Cuts along another axis change the total of the blocks' lengths.
        result.number_samples = tensor.number_samples
    return result


def shuffle(x: Tensor, y: Tensor | None = None, random_state: Any = None) -> Any:
    """Permute all samples uniformly. Return the new `x`, or with `y` both, permuted alike."""
    op = "shuffle"
    tensors = [x] if y is None else [x, y]
    grids = [grid_of(op, tensor) for tensor in tensors]
    if grids[0] != grids[-1]:
        raise MismatchError(f"[{op}] Expected equal grids, got {grids[0]} and {grids[-1]}.")
    lists = [blocks_in(op, tensor) for tensor in tensors]
    lengths = [[form.samples for form in forms_of(op, blocks)] for blocks in lists]
    for number, (ours, theirs) in enumerate(zip(lengths[0], lengths[-1], strict=True)):
        if ours != theirs:
            raise MismatchError(
                f"[{op}] Expected blocks of equal lengths, got {ours} and {theirs} as block "
                f"{number}."
            )
    mixed = rearranging.shuffle(op, lists, _arguments.seed(op, random_state))
    results = tuple(like(op, *pair) for pair in zip(tensors, mixed, strict=True))
    return results[0] if y is None else results


def _regular_form(op: str, tensor: Tensor) -> Form:
    """Return `tensor_shape`, unless it was declared with other axes than the blocks have."""
    form = form_of(blocks_in(op, tensor)[regular_in(op, tensor)])
    declared = tuple(tensor.tensor_shape)
    return form._replace(shape=declared) if len(declared) == len(form.shape) else form


def _with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return *shape[:axis], length, *shape[axis + 1 :]
