"""Moves the rows of one file of a checkpoint, a block at a time on several threads."""

import math
import os
import weakref
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore import _arrays, _core, _gpu
from hopstore.io import npy
from hopstore.io.array_file import cut
from hopstore.io.array_writer import followed_by
from hopstore.io.checkpoints.manifest import Stored
from hopstore.io.filling import MAX_THREADS, run_all
from hopstore.io.folder import Folder
from hopstore.table import Table, map_file

BLOCK_BYTES = 2 << 20


def planned(file: str, dtype: str, shape: Sequence[int]) -> Stored:
    """Describe a file that has no checksums yet."""
    step = _rows_at_once(math.prod(shape[1:]) * npy.item_size(dtype))
    return Stored(file, dtype, tuple(shape), npy.file_size(dtype, shape), step, ())


def create(folder: Path, stored: Stored) -> None:
    """Make the file at its full size, so that no writer has to extend it. A writer syncs it."""
    with (folder / stored.file).open("xb") as stream:
        stream.write(npy.header(stored.dtype, stored.shape))
        stream.truncate(stored.size)


def write(
    op: str, folder: Path, stored: Stored, rows: range, source: _core.Table, first: int
) -> list[int]:
    """Write and sync `rows`; return their checksum in each block. `source` starts at `first`."""
    blocks, stream = stored.blocks(rows), _gpu.stream_for(source.placement.gpu)
    checksums = [0] * len(blocks)

    def write_block(block: int) -> None:
        part = stored.within(block, rows)
        values = _buffer(stored, part)
        out = _core.Array.from_buffer(op, values, stored.dtype)
        source.gather_into(_ids(op, part, first), out, stream)
        data, at = _bytes(values), stored.offset(part.start)
        checksums[block - blocks.start] = zlib.crc32(data)
        while data:
            done = os.pwrite(fd, data, at)
            data, at = data[done:], at + done

    # Write-only, or NFS may write back whole pages, with stale bytes of another host's rows.
    fd = os.open(folder / stored.file, os.O_WRONLY)
    try:
        _for_each(write_block, blocks)
        os.fsync(fd)
    finally:
        os.close(fd)
    return checksums


def with_checksums(stored: Stored, shares: Iterable[tuple[range, list[int]]]) -> Stored:
    """Join what `write` returned for each run of rows, in row order."""
    joined: dict[int, int] = {}
    for rows, checksums in shares:
        for block, crc32 in zip(stored.blocks(rows), checksums, strict=True):
            size = len(stored.within(block, rows)) * stored.row_bytes
            joined[block] = followed_by(joined[block], size) ^ crc32 if block in joined else crc32
    return replace(stored, crc32s=tuple(f"{crc32:08x}" for crc32 in joined.values()))


class Reader:
    """An open file of the right size and header. It stays readable if the folder is replaced."""

    def __init__(self, folder: Folder, stored: Stored) -> None:
        self.stored = stored
        self._path = folder.path / stored.file
        self._step = _rows_at_once(stored.row_bytes)
        with folder.open_checked(stored) as stream:
            self._fd = os.dup(stream.fileno())
        weakref.finalize(self, os.close, self._fd)

    def check(self, op: str, rows: range) -> None:
        """Compare the checksums of the blocks that hold `rows`."""
        _for_each(partial(self._check_block, op), self.stored.blocks(rows))

    def fill(self, op: str, rows: range, target: _core.Table, first: int) -> None:
        """Copy `rows` to `target`, which starts at the row `first`."""
        stream = _gpu.stream_for(target.placement.gpu)

        def fill_from(start: int) -> None:
            part = range(start, min(start + self._step, rows.stop))
            values = _core.Array.from_buffer(op, self._read(op, part), self.stored.dtype)
            target.scatter(_ids(op, part, first), values, stream)

        if self.stored.row_bytes:
            _for_each(fill_from, rows[:: self._step])

    def array(self, op: str) -> NDArray[Any]:
        values = self._read(op, self.stored.rows).reshape(self.stored.shape)
        if self.stored.dtype != "bfloat16":
            return values
        bits = _core.Array.from_buffer(op, values.reshape(-1), "bfloat16")
        return _arrays.to_numpy(bits).reshape(values.shape).copy()

    def map(self) -> Table:
        """Return the rows as a read-only table."""
        name, shape, dtype = str(self._path), self.stored.shape, self.stored.dtype
        mapped = map_file(self._fd, name=name, offset=npy.DATA_OFFSET, shape=shape, dtype=dtype)
        return Table(_core.Table.borrow(mapped.core.whole(), writable=False, pinned=False))

    def _check_block(self, op: str, block: int) -> None:
        rows, crc32 = self.stored.within(block, self.stored.rows), 0
        for part in cut(rows, self._step):
            crc32 = zlib.crc32(_bytes(self._read(op, part)), crc32)
        if f"{crc32:08x}" != (expected := self.stored.crc32s[block]):
            raise ValueError(
                f"[{op}] {self._path}: Expected checksum {expected} for rows {rows[0]} to "
                f"{rows[-1]}, got {crc32:08x}: the file is damaged."
            )

    def _read(self, op: str, rows: range) -> NDArray[Any]:
        # Read, not mapped: a bad disk block is then an error that names the file, not a bus error.
        values = _buffer(self.stored, rows)
        data, at = _bytes(values), self.stored.offset(rows.start)
        while data:
            try:
                done = os.preadv(self._fd, [data], at)
            except OSError as error:
                raise OSError(error.errno, f"[{op}] {self._path}: {error.strerror}.") from None
            if done == 0:
                raise ValueError(
                    f"[{op}] {self._path}: Expected {self.stored.size} bytes, got at most {at}: "
                    "the file is incomplete (truncated)."
                )
            data, at = data[done:], at + done
        return values


def _rows_at_once(row_bytes: int) -> int:
    return max(1, BLOCK_BYTES // max(row_bytes, 8))  # Each row also takes an id.


def _buffer(stored: Stored, rows: range) -> NDArray[Any]:
    return np.empty((len(rows), *stored.shape[1:]), npy.DESCRIPTORS[stored.dtype])


def _bytes(values: NDArray[Any]) -> memoryview:
    return values.reshape(-1).view("u1").data


def _ids(op: str, rows: range, first: int) -> _core.Array:
    ids = np.arange(rows.start - first, rows.stop - first, dtype=np.int64)
    return _core.Array.from_buffer(op, ids, "int64")


def _for_each(work: Callable[[int], None], items: range) -> None:
    threads = min(_core.num_threads(), MAX_THREADS, len(items))
    run_all((partial(work, item) for item in items), threads)
