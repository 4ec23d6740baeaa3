"""Functions that make ds-tensors."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from hopstore import _checks
from hopstore._arrays import is_tensor
from hopstore.blocks import arrays, files, random_blocks, rows, runners
from hopstore.blocks.arrays import Form
from hopstore.blocks.forms import count_samples, form_of
from hopstore.compat._warning import warn
from hopstore.compat.dislib import _arguments
from hopstore.compat.dislib._tensor import Tensor, blocks_in, grid_of, on_grid
from hopstore.compat.dislib._utilities import columns_for
from hopstore.compat.dislib.data.array import dense


def create_ds_tensor(
    tensors: Any, tensors_shape: Any, shape: Any, dtype: Any = np.float64
) -> Tensor:
    """Wrap a nested list of blocks, which stay where they are. A `shape` of None is inferred."""
    op = "create_ds_tensor"
    try:
        result = Tensor(tensors, tensors_shape, dtype, 0)
        grid = grid_of(op, result)
    except TypeError:
        raise TypeError(
            f"[{op}] Expected a list of lists of blocks, got {tensors!r:.80}."
        ) from None
    if shape is not None and _arguments.pair(op, "shape", shape) != grid:
        raise ValueError(f"[{op}] Expected shape to be that of the lists, {grid}, got {shape!r}.")
    result.number_samples = count_samples(blocks_in(op, result))
    return result


def _empty_tensor(shape: Any, tensor_shape: Any, dtype: Any = np.float64) -> Tensor:
    return Tensor([[None] * shape[1] for _ in range(shape[0])], tensor_shape, dtype, 0, shape)


def random_tensors(tensors_type: str, shape: Sequence[int], dtype: Any = None) -> Tensor:
    """Return a grid of `shape[:2]` blocks of `shape[2:]` values, uniform in [0, 1)."""
    op = "random_tensors"
    if tensors_type not in ("np", "torch"):
        raise NotImplementedError(f"[{op}] Expected 'np' or 'torch', got {tensors_type!r}.")
    sizes = tuple(_checks.integers(op, "shape", shape))
    _require_grid_and_block(op, sizes)
    form = Form(sizes[2:], _arguments.dtype(op, dtype, torch=tensors_type == "torch"))
    return on_grid(random_blocks.uniform(op, sizes[0] * sizes[1], form), sizes[1], form.shape)


def from_array(np_array: Any, shape: Sequence[int] | None = None) -> Tensor:
    """Divide an array's samples among a grid of `shape`, or take its first two axes as the grid."""
    if not isinstance(np_array, np.ndarray):
        raise ValueError(f"[from_array] Expected a NumPy array, got a {type(np_array).__name__}.")
    return _divided("from_array", np_array, shape)


def from_pt_tensor(tensor: Any, shape: Sequence[int] | None = None) -> Tensor:
    """The same as `from_array`, for a torch tensor."""
    if not is_tensor(tensor):
        raise ValueError(f"[from_pt_tensor] Expected a tensor, got a {type(tensor).__name__}.")
    return _divided("from_pt_tensor", tensor, shape)


def _divided(op: str, array: Any, shape: Any) -> Tensor:
    if shape is None:
        _require_grid_and_block(op, tuple(array.shape))
        columns, blocks = array.shape[1], [block for row in array for block in row]
    else:
        height, columns = _arguments.pair(op, "shape", shape)
        count, samples = height * columns, len(array) if array.ndim else 0
        if count > samples:
            raise ValueError(
                f"[{op}] Expected no more blocks than samples ({samples}), got the grid {shape!r}."
            )
        each, rest = divmod(samples, count)
        blocks = rows.split(array, [each] * (count - 1) + [each + rest])
    return on_grid(runners.current().keep(op, blocks), columns, tuple(blocks[0].shape))


def _require_grid_and_block(op: str, shape: tuple[int, ...]) -> None:
    if len(shape) < 3 or min(shape[:2]) < 1 or min(shape) < 0:
        raise ValueError(
            f"[{op}] Expected the grid's rows and columns, 1 or more of each, and then the axes "
            f"of a block, got the shape {shape}."
        )


def from_ds_array(ds_array: Any, shape: Sequence[int] | None = None) -> Tensor:
    """Copy each block of a ds-array into a torch block, on the same grid or one of `shape`."""
    op = "from_ds_array"
    if not all(hasattr(ds_array, name) for name in ("_blocks", "_reg_shape", "shape")):
        raise TypeError(f"[{op}] Expected a ds-array, got a {type(ds_array).__name__}.")
    _checks.require_module(op, "torch", extra="torch")
    given = [block for row in ds_array._blocks for block in row]
    columns = len(ds_array._blocks[0])
    if shape is not None:
        columns = columns_for(op, "shape", shape, len(given))
    blocks = runners.current().keep(op, [_torch_block(op, block) for block in given])
    result = on_grid(blocks, columns, tuple(ds_array._reg_shape))
    result.number_samples = ds_array.shape[0]
    result._delete = getattr(ds_array, "_delete", True)
    return result


def _torch_block(op: str, block: Any) -> Any:
    found = dense(block)
    if not isinstance(found, np.ndarray) and _has_pycompss():
        found = dense(import_module("pycompss.api.api").compss_wait_on(block))
    if not isinstance(found, np.ndarray):
        raise TypeError(
            f"[{op}] Expected arrays, sparse matrices or, with PyCOMPSs, its futures, got a "
            f"{type(found).__name__} as a block."
        )
    try:
        return arrays.torch_copy(found)
    except TypeError:
        raise TypeError(f"[{op}] Expected a dtype that torch has, got {found.dtype}.") from None


def _has_pycompss() -> bool:
    return "pycompss.api.api" in sys.modules or find_spec("pycompss") is not None


def load_dataset(number_tensors_per_file: int, path: str | os.PathLike[str]) -> Tensor:
    """Read a directory's `.npy` or `.pt` files, in the order of their names, a grid row each."""
    op = "load_dataset"
    count = _arguments.count(op, "number_tensors_per_file", number_tensors_per_file)
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"[{op}] Expected the path of a directory, got {path!r}.")
    first, *others = files.find(op, Path(path))
    if odd := next((file for file in others if file.shape[1:] != first.shape[1:]), None):
        warn(
            f"[{op}] Samples have the shape {first.shape[1:]} in {first.path} and "
            f"{odd.shape[1:]} in {odd.path}."
        )
    blocks = files.read(op, [first, *others], count)
    return on_grid(blocks, count, form_of(blocks[0]).shape)
