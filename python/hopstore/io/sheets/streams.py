"""A file's bytes, read once from start to end and decompressed on the way."""

import bz2
import io
import lzma
import os
import re
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from hopstore.io.sheets.rows import input_error

_STEP = 128 << 10
_XZ_MEMORY = 256 << 20  # `xz -9` needs 65 MiB, and a header may ask for gigabytes.
_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
    # pzstd starts with a skippable frame.
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}


class Pieces(io.RawIOBase):
    """Reads from an iterator of bytes, and once that has ended from `then`."""

    def __init__(self, pieces: Iterator[bytes], then: io.BufferedIOBase | None = None) -> None:
        self._pieces = pieces
        self._then = then
        self._held = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        """Fill `buffer`, unless the bytes end."""
        target, count = memoryview(buffer).cast("B"), 0
        while count < len(target):
            if not self._held:
                if (piece := next(self._pieces, None)) is None:
                    return count + (self._then.readinto(target[count:]) if self._then else 0)
                self._held = memoryview(piece)
            part, self._held = self._held[: len(target) - count], self._held[len(target) - count :]
            target[count : count + len(part)] = part
            count += len(part)
        return count

    def peek(self, count: int) -> bytes:
        found = self.read(count) or b""
        self._held = memoryview(found + self._held)
        return found


class ByteStream:
    """Opens `path`, which may be a pipe. Reads are short only at the end.

    A stream that is cut short or damaged raises ValueError, and an unreadable file OSError.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.compression: str | None = None
        with self._errors():
            self._file = path.open("rb")
            try:
                status = os.fstat(self._file.fileno())
                top = self._file.read(16)
            except OSError:
                self._file.close()
                raise
        self._size = status.st_size if stat.S_ISREG(status.st_mode) else None
        self.compression = next((n for n, magic in _MAGIC.items() if re.match(magic, top)), None)
        self._content = raw = Pieces(iter([top]), self._file)
        if self.compression == "zstd":
            self._content = Pieces(_zstd(raw))
        elif self.compression is not None:
            self._content = Pieces(_members(raw, _DECOMPRESSORS[self.compression]))

    @property
    def is_plain_file(self) -> bool:
        """Whether opening `path` again gives the same bytes, with random access."""
        return self._size is not None and self.compression is None

    def peek(self, count: int) -> bytes:
        """The next `count` bytes, which are then still to be read."""
        with self._errors():
            return self._content.peek(count)

    def read(self, count: int) -> bytes:
        with self._errors():
            return self._content.read(count) or b""

    def readinto(self, buffer: memoryview) -> int:
        with self._errors():
            return self._content.readinto(buffer)

    def progress(self) -> float | None:
        """The share of the file that has been read; None for a pipe. Any thread may ask."""
        if not self._size or self._file.closed:
            return None
        return min(1.0, os.lseek(self._file.fileno(), 0, os.SEEK_CUR) / self._size)

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if isinstance(error, OSError) and (error.errno or not self.compression):
                problem = f"Expected a readable file, got: {error.strerror or error}."
                raise type(error)(f"[import] {self.path}: {problem}") from None
            if isinstance(error, EOFError) or "truncated" in str(error).lower():
                got = "one that is incomplete (truncated)"
            elif "memory" in str(error).lower():
                got = "one that needs too much memory to unpack. Unpack it into a pipe or a file"
            else:
                got = f"a damaged one ({error})"
            problem = f"Expected a whole {self.compression} stream, got {got}."
            raise input_error(self.path, problem) from None


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


class _Gzip:
    """zlib, with the interface of bz2's and lzma's decompressors."""

    def __init__(self) -> None:
        self._inner = zlib.decompressobj(16 + zlib.MAX_WBITS)
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        inner = self._inner
        found = inner.decompress(inner.unconsumed_tail + data, max_length)
        self.eof, self.unused_data = inner.eof, inner.unused_data
        self.needs_input = len(found) < max_length
        return found


_DECOMPRESSORS: dict[str, Callable[[], _Decompressor]] = {
    "gzip": _Gzip,
    "bzip2": bz2.BZ2Decompressor,
    "xz": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ, _XZ_MEMORY),
}


def _members(raw: Pieces, start: Callable[[], _Decompressor]) -> Iterator[bytes]:
    """Streams that follow each other. `bz2.open` and `lzma.open` would drop a damaged later one."""
    data = b""
    while data := data or raw.read(_STEP) or b"":
        if not (data := data.lstrip(b"\0")):  # Tapes and xz pad with zeros.
            continue
        member = start()
        while not member.eof:
            if member.needs_input and not (data := data or raw.read(_STEP) or b""):
                raise EOFError
            yield member.decompress(data, 4 * _STEP)
            data = b""
        data = member.unused_data


def _zstd(raw: Pieces) -> Iterator[bytes]:
    stream = pa.CompressedInputStream(pa.PythonFile(raw, mode="r"), "zstd")
    while piece := stream.read(4 * _STEP):
        yield piece
