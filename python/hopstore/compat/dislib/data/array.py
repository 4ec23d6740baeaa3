"""A ds-array that is only good for `from_ds_array`, for those without dislib."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore.compat.dislib import _arguments


class Array:
    """A matrix that is tiled into blocks."""

    def __init__(
        self,
        blocks: list[list[Any]],
        top_left_shape: tuple[int, int],
        reg_shape: tuple[int, int],
        shape: tuple[int, ...],
        sparse: bool,
        delete: bool = True,
    ) -> None:
        self._blocks = blocks
        self._n_blocks = len(blocks), len(blocks[0])
        self._top_left_shape = top_left_shape
        self._reg_shape = reg_shape
        self._sparse = sparse
        self._delete = delete
        self.shape = shape

    def collect(self, squeeze: bool = True) -> NDArray[Any]:
        """Return the matrix, dense. With `squeeze`, without its axes of length 1."""
        whole = np.block([[dense(block) for block in row] for row in self._blocks])
        return whole.squeeze() if squeeze else whole


def dense(block: Any) -> Any:
    if np.isscalar(block):  # The only block of dislib's `array[i, j]`.
        return np.full((1, 1), block)
    return block.toarray() if hasattr(block, "toarray") else block


def array(x: Any, block_size: tuple[int, int]) -> Array:
    """Copy a matrix into blocks, from the top left. Those at the edges may be smaller."""
    op = "array"
    height, width = _arguments.pair(op, "block_size", block_size)
    sparse = hasattr(x, "tocsr")
    x = x.tocsr() if sparse else np.asarray(x)
    if x.ndim == 1 and 1 in (height, width):
        x = x.reshape((1, -1) if height == 1 else (-1, 1))
    if x.ndim != 2:
        raise ValueError(
            f"[{op}] Expected a matrix, or a vector and blocks of one row or column, got the shape "
            f"{x.shape} and blocks of {(height, width)}."
        )
    if height > x.shape[0] or width > x.shape[1]:
        raise ValueError(f"[{op}] Expected blocks within {x.shape}, got {(height, width)}.")
    blocks = [
        [x[top : top + height, left : left + width].copy() for left in range(0, x.shape[1], width)]
        for top in range(0, x.shape[0], height)
    ]
    return Array(blocks, (height, width), (height, width), x.shape, sparse)
