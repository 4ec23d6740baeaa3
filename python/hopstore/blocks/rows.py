"""The samples of several blocks as one table of the core, which moves bytes of any dtype."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore import _arrays, _core, _gpu
from hopstore.blocks import arrays
from hopstore.blocks.arrays import Array

_WORTH_AN_ID = 64  # Bytes of a row. Narrower rows in sequence move faster as one run.


class Rows:
    """Borrows blocks that agree in dtype and in the shape of a sample."""

    def __init__(self, op: str, blocks: Sequence[Array]) -> None:
        self._op, self._dtype = op, blocks[0].dtype
        parts = [bits for bits in map(arrays.as_bits, blocks) if bits is not None]
        if len(parts) < len(blocks) or not any(part.nbytes for part in parts):
            # Python objects, masks, gradients and a GPU's memory are left to their own library.
            self._table, self._source = None, arrays.concatenate(blocks, 0)
            return
        self._source = parts[0]
        borrowed = [
            _core.Table.borrow(_arrays.to_core(op, "blocks", _as_bytes(part)), False, False)
            for part in parts
            if len(part)
        ]
        self._table = _core.Table.from_parts(borrowed)

    def take(self, ids: NDArray[Any], lengths: Sequence[int]) -> list[Array]:
        """Return the samples `ids` as new blocks of these lengths, in one allocation."""
        if self._table is None:
            return split(self._source[ids.astype(np.int64)], lengths)
        # Not from the core's pool, which would keep a whole dataset idle after its last use.
        out = np.empty((len(ids), *self._source.shape[1:]), self._source.dtype)
        if len(ids):
            listed = _arrays.to_core(self._op, "ids", ids)
            target = _arrays.to_core(self._op, "out", _as_bytes(out))
            self._table.gather_into(listed, target, _gpu.DEFAULT_STREAM)
        return [arrays.from_bits(part, self._dtype) for part in split(out, lengths)]


def split(array: Array, lengths: Sequence[int]) -> list[Array]:
    ends = itertools.pairwise([0, *itertools.accumulate(lengths)])
    return [array[begin:end] for begin, end in ends]


def join(op: str, axis: int, runs: Sequence[slice], *blocks: Array) -> Array:
    """Return a new block of one run of each of `blocks`, along `axis`."""
    before = (slice(None),) * axis
    parts = [block[(*before, run)] for block, run in zip(blocks, runs, strict=True)]
    if axis > 0 or math.prod(parts[0].shape[1:]) * parts[0].itemsize < _WORTH_AN_ID:
        return arrays.concatenate(parts, axis)
    count = sum(map(len, parts))
    return Rows(op, parts).take(np.arange(count), [count])[0]


def _as_bytes(bits: NDArray[Any]) -> NDArray[np.uint8]:
    """Return [samples, bytes], which is a copy only if a sample's own bytes are scattered."""
    if not bits[:1].flags.c_contiguous:
        bits = np.ascontiguousarray(bits)
    return bits.reshape(len(bits), -1).view(np.uint8)
