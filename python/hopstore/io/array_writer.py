"""Writes one array of a stored dataset, a block of rows at a time."""

import errno
import math
import os
import shutil
import zlib
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore._sizes import show_size
from hopstore.io import npy
from hopstore.io.manifest import Entry

_CHUNK_BYTES = 8 << 20
_SYNC_BYTES = 64 << 20
_POLYNOMIAL = 0xEDB88320


class ArrayWriter:
    """The number of rows need not be known until `finish`. bfloat16 comes as its bits."""

    def __init__(
        self, path: Path, dtype: str, row_shape: tuple[int, ...], helpers: Executor
    ) -> None:
        self.dtype = dtype
        self.row_shape = row_shape
        self.rows = 0
        self._path = path
        self._helpers = helpers
        self._row_bytes = math.prod(row_shape) * npy.item_size(dtype)
        self._step = max(1, _CHUNK_BYTES // max(1, self._row_bytes))
        self._crc32 = self._unsynced = 0
        self._syncing: Future[None] | None = None
        self._file = path.open("xb", buffering=0)
        self._file.seek(npy.DATA_OFFSET)

    def append(self, rows: NDArray[Any]) -> None:
        if rows.shape[1:] != self.row_shape:
            raise ValueError(f"[write] Expected rows of {self.row_shape}, got {rows.shape[1:]}.")
        if self.dtype == "bfloat16":
            rows = rows.view(np.uint16)
        for start in range(0, len(rows), self._step):
            # Copies only rows that are strided or of another dtype, and then one chunk at a time.
            part = rows[start : start + self._step]
            chunk = np.ascontiguousarray(part, npy.DESCRIPTORS[self.dtype]).reshape(-1).view("u1")
            # Both zlib and the write release the GIL, so a second core takes the checksum.
            checksum = self._helpers.submit(zlib.crc32, chunk.data, self._crc32)
            self._write(chunk.data)
            self._crc32 = checksum.result()
        self.rows += len(rows)

    def fill(self, rows: int, value: float = 0) -> None:
        """Append rows of one value until there are `rows`."""
        self.require_room(rows)
        one = np.array(value, npy.DESCRIPTORS[self.dtype])
        self.append(np.broadcast_to(one, (rows - self.rows, *self.row_shape)))

    def require_room(self, rows: int) -> None:
        """Refuse at once a total of `rows` that the disk cannot take."""
        wanted = (rows - self.rows) * self._row_bytes
        if wanted > _SYNC_BYTES and wanted > (free := shutil.disk_usage(self._path.parent).free):
            problem = (
                f"{self._path.name} needs {show_size(wanted)} for {[rows, *self.row_shape]} of "
                f"{self.dtype}, and the disk has {show_size(free)} left"
            )
            raise OSError(errno.ENOSPC, problem)

    def finish(self) -> Entry:
        shape, size = (self.rows, *self.row_shape), self.rows * self._row_bytes
        header = npy.header(self.dtype, shape)
        self._file.seek(0)
        self._write(memoryview(header))
        if self._syncing is not None:
            self._syncing.result()
        os.fsync(self._file.fileno())
        self.close()
        crc32 = followed_by(zlib.crc32(header), size) ^ self._crc32
        return Entry(self._path.name, self.dtype, shape, len(header) + size, f"{crc32:08x}")

    def close(self) -> None:
        if self._syncing is not None:
            self._syncing.exception()
        self._file.close()

    def _write(self, data: memoryview) -> None:
        self._unsynced += len(data)
        while len(data) > 0:
            data = data[self._file.write(data) :]
        # Otherwise the disk would be idle until the end, and everything else from then on.
        if self._unsynced >= _SYNC_BYTES and (self._syncing is None or self._syncing.done()):
            if self._syncing is not None:
                self._syncing.result()
            self._syncing = self._helpers.submit(os.fdatasync, self._file.fileno())
            self._unsynced = 0


def followed_by(crc32: int, size: int) -> int:
    """What a checksum adds, by exclusive or, to that of `size` bytes that follow its own.

    That is its product with x^(8 size) modulo the polynomial, in bits that run from x^0 downward.
    """
    power = 1 << (31 - 8)
    while size:
        if size & 1:
            crc32 = _product(crc32, power)
        power, size = _product(power, power), size >> 1
    return crc32


def _product(a: int, b: int) -> int:
    product = 0
    for bit in reversed(range(32)):
        product ^= b if a >> bit & 1 else 0
        b = b >> 1 ^ (_POLYNOMIAL if b & 1 else 0)
    return product
