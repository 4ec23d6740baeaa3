"""The ds-tensor."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hopstore.blocks import arrays, elementwise, remote, runners
from hopstore.blocks.forms import count_samples, form_of, forms_of, is_block
from hopstore.blocks.jobs import Block
from hopstore.compat.dislib import _arguments


class Tensor:
    """A grid of blocks, each a whole NumPy array or torch tensor with samples along its axis 0.

    `shape` is that of the grid, and `tensor_shape` that of a regular block. `tensors[i][j]` is
    always an array: on Dask, reading it fetches that block. Memory is freed with its last
    reference, whatever `delete` says.
    """

    def __init__(
        self,
        tensors: Any,
        tensor_shape: Any,
        dtype: Any,
        number_samples: int,
        shape: Any = None,
        delete: bool = True,
    ) -> None:
        self.tensors = tensors
        self.tensor_shape = tensor_shape
        self.dtype = dtype
        self.number_samples = number_samples
        if shape is None:
            shape = len(tensors), len(tensors[0]) if len(tensors) else 0
        self.shape = shape
        self.n_tensors = shape[0] * shape[1]
        self._delete = delete

    def __str__(self) -> str:
        return (
            f"ds-tensor(tensors=(...), tensors_shape={self.tensor_shape!r}, "
            f"n_tensors={self.n_tensors!r}, num_samples={self.number_samples!r}, "
            f"shape={self.shape!r})"
        )

    __repr__ = __str__

    def collect(self) -> Any:
        """Return `tensors` as lists of arrays. Blocks on Dask's workers move to this process."""
        away = {i: row for i, row in enumerate(self.tensors) if isinstance(row, remote.Row)}
        blocks = [block for row in away.values() for block in row.blocks]
        fetched = iter(remote.arrays_of("Tensor.collect", blocks, keep=True))
        for i, row in away.items():
            self.tensors[i] = [next(fetched) for _ in range(len(row))]
        return self.tensors

    def apply_to_tensors(self, func: Callable[[Any], Any]) -> Tensor:
        """Return a ds-tensor of `func(block)`. It gets copies, several at a time."""
        op = "Tensor.apply_to_tensors"
        if not callable(func):
            raise TypeError(f"[{op}] Expected a function, got {func!r}.")
        return self._measured(op, elementwise.apply(op, func, blocks_in(op, self)))

    def __getitem__(self, key: Any) -> Tensor:
        """Two indices select blocks, which stay shared. Further ones copy from inside each."""
        op = "Tensor.__getitem__"
        parts = key if isinstance(key, tuple) else (key,)
        rows, columns = self._positions(op, (*parts, slice(None), slice(None)), from_end=True)
        if not rows or not columns:
            return Tensor([[np.empty((0, 0))]], (0, 0), np.dtype(np.float64), 0)
        blocks = [remote.blocks_of(self.tensors[i])[j] for i in rows for j in columns]
        selected = on_grid(blocks, len(columns), self.tensor_shape, self.dtype)
        if len(parts) <= 2:
            return selected
        return selected._measured(op, elementwise.index(op, blocks, parts[2:]))

    def __setitem__(self, key: Any, value: Any) -> None:
        """Replace blocks by copies of `value`, or with further indices write inside each."""
        op = "Tensor.__setitem__"
        if not isinstance(key, tuple) or len(key) < 2:
            raise NotImplementedError(f"[{op}] Expected a row and a column, got {key!r}.")
        if len(key) == 2:
            got = tuple(value.shape) if arrays.is_array(value) else f"a {type(value).__name__}"
            if got != tuple(self.tensor_shape):
                raise ValueError(
                    f"[{op}] Expected an array of shape {self.tensor_shape}, got {got}."
                )
        rows, columns = self._positions(op, key, from_end=False)
        lines = [remote.blocks_of(self.tensors[i]) for i in dict.fromkeys(rows)]
        places = [(line, j) for line in lines for j in dict.fromkeys(columns)]
        old = [line[j] for line, j in places]
        if len(key) > 2:
            if old:
                elementwise.assign(op, old, key[2:], value)
            return
        dtypes = [form_of(block).dtype if is_block(block) else value.dtype for block in old]
        new = [elementwise.converted(op, value, dtype) for dtype in dtypes]
        if all(isinstance(self.tensors[i], remote.Row) for i in rows):
            new = runners.current().keep(op, new)
        for (line, j), block in zip(places, new, strict=True):
            line[j] = block
        self.number_samples += count_samples(new) - count_samples(old)

    def __add__(self, other: Tensor) -> Tensor:
        return self._combined("Tensor.__add__", operator.add, other)

    def __sub__(self, other: Tensor) -> Tensor:
        return self._combined("Tensor.__sub__", operator.sub, other)

    def __mul__(self, other: Any) -> Tensor:
        return self._scaled("Tensor.__mul__", operator.mul, other)

    def __truediv__(self, other: Any) -> Tensor:
        return self._scaled("Tensor.__truediv__", operator.truediv, other)

    def __pow__(self, power: Any) -> Tensor:
        return self._scaled("Tensor.__pow__", operator.pow, power)

    def _iterator(self, axis: int | str = 0) -> Iterator[Tensor]:
        if axis in (0, "rows"):
            return (self[i] for i in range(self.shape[0]))
        if axis in (1, "columns"):
            return (self[:, j] for j in range(self.shape[1]))
        raise ValueError(f"[Tensor._iterator] Expected 0, 1, 'rows' or 'columns', got {axis!r}.")

    @staticmethod
    def _merge_tensors(tensors: Any, axis_to_merge: int = 0) -> Any:
        """Join a nested list of blocks, in row-major order."""
        if not arrays.is_array(first := tensors[0][0]):
            raise ValueError(
                f"[Tensor._merge_tensors] Expected arrays, got a {type(first).__name__}."
            )
        return arrays.concatenate([block for row in tensors for block in row], axis_to_merge)

    def _positions(self, op: str, key: tuple[Any, ...], *, from_end: bool) -> list[list[int]]:
        axes = zip(("rows", "columns"), key, grid_of(op, self), strict=False)
        return [_arguments.positions(op, *axis, from_end=from_end) for axis in axes]

    def _combined(self, op: str, function: Callable[[Any, Any], Any], other: Any) -> Tensor:
        ours, theirs = [(grid_of(op, x), tuple(x.tensor_shape)) for x in (self, other)]
        if ours != theirs:
            raise ValueError(
                f"[{op}] Expected equal grids and tensor shapes, got {ours} and {theirs}."
            )
        blocks = elementwise.combine(op, function, blocks_in(op, self), blocks_in(op, other))
        return like(op, self, blocks)

    def _scaled(self, op: str, function: Callable[[Any, Any], Any], scalar: Any) -> Tensor:
        if not np.isscalar(scalar):
            raise NotImplementedError(f"[{op}] Expected a scalar, got a {type(scalar).__name__}.")
        return like(op, self, elementwise.with_scalar(op, function, blocks_in(op, self), scalar))

    def _measured(self, op: str, blocks: Sequence[Block]) -> Tensor:
        """Return blocks that were made from ours, with the shape that a regular one took."""
        form = form_of(blocks[regular_in(op, self)])
        return on_grid(blocks, grid_of(op, self)[1], form.shape, form.dtype)


def grid_of(op: str, tensor: Any) -> tuple[int, int]:
    """Return the size of the grid as it is, since users may assign to `tensors`."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"[{op}] Expected a ds-tensor, got a {type(tensor).__name__}.")
    widths = [len(row) for row in tensor.tensors]
    if len(set(widths)) != 1:
        raise ValueError(f"[{op}] Expected rows of equally many blocks, got {widths}.")
    return len(widths), widths[0]


def blocks_in(op: str, tensor: Tensor) -> list[Block]:
    """Return the blocks in row-major order, without fetching any."""
    grid_of(op, tensor)
    return [block for row in tensor.tensors for block in remote.blocks_of(row)]


def regular_in(op: str, tensor: Tensor) -> int:
    """Return the number of a regular block. Slicing may have put a ragged one first."""
    shapes = [form.shape for form in forms_of(op, blocks_in(op, tensor))]
    declared = tuple(tensor.tensor_shape)
    return shapes.index(declared) if declared in shapes else 0


def on_grid(blocks: Sequence[Block], columns: int, tensor_shape: Any, dtype: Any = None) -> Tensor:
    """Make a ds-tensor of blocks in row-major order. `dtype` counts only if they are no arrays."""
    rows = [remote.as_row(blocks[k : k + columns]) for k in range(0, len(blocks), columns)]
    real = form_of(blocks[0]).dtype if is_block(blocks[0]) else dtype
    return Tensor(rows, tensor_shape, real, count_samples(blocks))


def like(op: str, tensor: Tensor, blocks: Sequence[Block], columns: int | None = None) -> Tensor:
    """The same for blocks that hold the samples of `tensor`, whose sizes carry over."""
    result = on_grid(blocks, columns or grid_of(op, tensor)[1], tensor.tensor_shape, tensor.dtype)
    result.number_samples = tensor.number_samples
    return result
