"""Blocks as Dask's workers hold them, and the tasks that run there.

Dask makes a lost result again from its recipe. A user's function or a changed file may then give
other values, while blocks that came from the old ones live on. So such a result carries a digest,
and whoever opens it checks that against the one that the caller first saw.
"""

from __future__ import annotations

import hashlib
import sys
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore.blocks import arrays
from hopstore.blocks.arrays import Array, Form


@dataclass
class Parcel:
    """torch's blocks travel as NumPy's bits: a pickled view of a tensor takes all of its base."""

    contents: Any
    form: Form
    is_bits: bool
    stamp: bytes | None = None

    def __sizeof__(self) -> int:
        """Dask places and spills by this."""
        return int(getattr(self.contents, "nbytes", 0)) or sys.getsizeof(self.contents)


def digest(bits: NDArray[Any]) -> bytes:
    hashed = hashlib.sha1(repr((bits.shape, bits.dtype)).encode(), usedforsecurity=False)
    if bits.nbytes:
        hashed.update(np.ascontiguousarray(bits).reshape(-1).view(np.uint8).data)
    return hashed.digest()


def pack(array: Array, *, stamped: bool = False) -> Parcel:
    form, bits = arrays.form_of(array), arrays.as_bits(array)
    if bits is None:  # Without a digest, no second run is taken for the first.
        return Parcel(array, form, False, uuid.uuid4().bytes if stamped else None)
    return Parcel(bits, form, True, digest(bits) + str(form.dtype).encode() if stamped else None)


def check(op: str, parcel: Parcel, stamp: bytes | None) -> None:
    if parcel.stamp != stamp:
        raise RuntimeError(
            f"[{op}] A block of shape {parcel.form.shape} was lost with its Dask worker, and came "
            "out different when it was made again: its file has changed, or the function that "
            "made it does not repeat itself. Make the tensor again."
        )


def unpack(op: str, parcel: Parcel, stamp: bytes | None) -> Array:
    check(op, parcel, stamp)
    if not parcel.is_bits:
        return parcel.contents
    # What came off the network may be neither aligned nor writable, and torch needs both.
    bits = np.require(parcel.contents, requirements=["A", "W"] if parcel.form.is_torch else [])
    return arrays.from_bits(bits, parcel.form.dtype)


@dataclass
class Recipe:
    """A job without its blocks. Dask would look inside a tuple for its own keys and tasks."""

    op: str
    function: Callable[..., Any]
    stamps: Sequence[bytes | None]
    repeatable: bool = True


def make(recipe: Recipe, parcels: Sequence[Parcel]) -> Parcel:
    pairs = zip(parcels, recipe.stamps, strict=True)
    result = recipe.function(*(unpack(recipe.op, parcel, stamp) for parcel, stamp in pairs))
    return pack(arrays.as_block(recipe.op, result), stamped=not recipe.repeatable)


def answer(recipe: Recipe) -> Any:
    return recipe.function()


def describe(parcel: Parcel) -> tuple[Form, bytes | None]:
    return parcel.form, parcel.stamp
