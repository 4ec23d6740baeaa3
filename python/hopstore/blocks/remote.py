"""A block on a Dask worker, which behaves as one array however many grids refer to it."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore.blocks import arrays, parcels, waiting
from hopstore.blocks.arrays import Array, Form
from hopstore.blocks.jobs import Block

_FETCHED_AT_ONCE = 64 << 20  # Bytes. They are held twice while they arrive.


class _Loan:
    """A copy for the caller. It goes with the last view of it, unless it was written to."""

    def __init__(self, bits: NDArray[Any]) -> None:
        self.bits: NDArray[Any] | None = bits
        self._digest = parcels.digest(bits)
        self._lent: weakref.ref[NDArray[np.uint8]] | None = None

    def lend(self) -> NDArray[Any] | None:
        if (bits := self.bits) is None:
            return None
        lent = self._lent() if self._lent else None
        if lent is None:
            # NumPy makes each view's base the last array in the chain, so all keep this one alive.
            lent = np.frombuffer(bits.reshape(-1).view(np.uint8).data, np.uint8)
            self._lent, self.bits = weakref.ref(lent), bits
            weakref.finalize(lent, self._take_back).atexit = False
        return lent.view(bits.dtype).reshape(bits.shape)

    def written(self) -> NDArray[Any] | None:
        bits = self.bits
        return None if bits is None or parcels.digest(bits) == self._digest else bits

    def _take_back(self) -> None:
        if self.written() is None and not (self._lent and self._lent() is not None):
            self.bits = None


class Remote:
    """Once it is collected or its copy is written to, the block lives in this process instead."""

    def __init__(self, client: Any, future: Any, form: Form, stamp: bytes | None) -> None:
        self.client, self.future, self.form, self.stamp = client, future, form, stamp
        self._process = os.getpid()
        self._home: Array = None
        self._loan: _Loan | None = None

    def is_on(self, client: Any) -> bool:
        """Return whether the workers of `client` have the block as it is now."""
        if self._loan is not None and (bits := self._loan.written()) is not None:
            self._settle(arrays.from_bits(bits, self.form.dtype))
        return self._home is None and self.client is client

    def at_hand(self) -> Array:
        """Return the array if it needs no fetch, and else None."""
        if self._home is None and self._loan and (bits := self._loan.lend()) is not None:
            return arrays.from_bits(bits, self.form.dtype)
        return self._home

    def become(self, block: Block) -> None:
        """Take the place of `block`, for all grids that refer to this one."""
        if isinstance(block, Remote):
            vars(self).update(vars(block))
        else:
            self._settle(block)

    def _settle(self, array: Array) -> None:
        self._home, self._loan, self.future, self.client = array, None, None, None

    def _receive(self, op: str, parcel: parcels.Parcel, keep: bool) -> Array:
        parcels.check(op, parcel, self.stamp)
        # A copy, since what arrives shares a buffer with the rest of its message.
        own = arrays.copy(parcel.contents)
        if parcel.is_bits and own.nbytes and not keep:
            self._loan = _Loan(own)
        else:
            self._settle(arrays.from_bits(own, self.form.dtype) if parcel.is_bits else own)
        return self.at_hand()

    def require_reachable(self, op: str) -> None:
        if self._process != os.getpid():
            reason = "this process was forked from its client's. Call collect() before the fork"
        elif self.client.status in ("closing", "closed"):
            reason = "its Dask client has closed. Call collect() before closing it"
        else:
            return
        raise RuntimeError(f"[{op}] Expected a block that can be reached, but {reason}.")


def arrays_of(op: str, blocks: Sequence[Block], *, keep: bool = False) -> list[Array]:
    """Return the blocks as arrays. With `keep` they live in this process from now on."""
    found = {id(b): b.at_hand() if isinstance(b, Remote) else b for b in blocks}
    remotes = list({id(b): b for b in blocks if isinstance(b, Remote)}.values())
    for batch in _batches(op, [block for block in remotes if found[id(block)] is None]):
        for block, parcel in zip(batch, _fetch(op, batch), strict=True):
            found[id(block)] = block._receive(op, parcel, keep)
    for block in remotes if keep else ():
        block.become(found[id(block)])
    return [found[id(block)] for block in blocks]


def _batches(op: str, blocks: Sequence[Remote]) -> list[list[Remote]]:
    batches: list[list[Remote]] = []
    room = 0
    for block in blocks:
        block.require_reachable(op)
        if room <= 0 or block.client is not batches[-1][0].client:
            batches.append([])
            room = _FETCHED_AT_ONCE
        batches[-1].append(block)
        room -= math.prod(block.form.shape) * block.form.dtype.itemsize
    return batches


def _fetch(op: str, batch: Sequence[Remote]) -> list[parcels.Parcel]:
    client, futures = batch[0].client, [block.future for block in batch]
    fetched: list[parcels.Parcel] = waiting.wait(op, client, lambda: client.gather(futures))
    return fetched


class Row(MutableSequence[Any]):
    """A grid's row that has remote blocks. Reading an entry fetches that one."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.blocks = list(blocks)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return arrays_of("tensors", self.blocks[index])
        return arrays_of("tensors", [self.blocks[index]])[0]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.blocks[index] = value

    def __delitem__(self, index: Any) -> None:
        del self.blocks[index]

    def insert(self, index: int, value: Any) -> None:
        self.blocks.insert(index, value)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        return len(self.blocks)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy holds the arrays."""
        return list, (self[:],)

    def __repr__(self) -> str:
        return f"<{len(self)} blocks on Dask's workers>"


def as_row(blocks: Sequence[Block]) -> Any:
    return Row(blocks) if any(isinstance(block, Remote) for block in blocks) else list(blocks)


def blocks_of(row: Any) -> Any:
    """Return a row's own list of blocks, without fetching any."""
    return row.blocks if isinstance(row, Row) else row
