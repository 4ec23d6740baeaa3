"""Random access to an input, for the formats that cannot be read from start to end."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from hopstore.io.sheets.streams import ByteStream

_COPY_BYTES = 1 << 20
_FOLDER: ContextVar[Path | None] = ContextVar("scratch", default=None)


class StoredFile:
    """`path` names it in messages, and `location` opens it again, each time with its own offset."""

    def __init__(self, path: Path, file: IO[bytes], compression: str | None = None) -> None:
        self.path = path
        self.size = os.fstat(file.fileno()).st_size
        self.location = f"/proc/self/fd/{file.fileno()}"
        self.note = f", {compression}" if compression else ""
        self._file = file

    @classmethod
    def of(cls, stream: ByteStream) -> "StoredFile":
        """The file itself, or a temporary copy of what comes from a pipe or is compressed."""
        if stream.is_plain_file:
            return cls(stream.path, stream.path.open("rb"))
        return cls.copy(stream.path, pieces_of(stream), stream.compression)

    @classmethod
    def copy(
        cls, path: Path, pieces: Iterable[bytes | memoryview], compression: str | None = None
    ) -> "StoredFile":
        with scratch(path) as file:
            for piece in pieces:
                file.write(piece)
            file.flush()
            return cls(path, os.fdopen(os.dup(file.fileno()), "rb"), compression)

    def open(self) -> IO[bytes]:
        return Path(self.location).open("rb")

    def read(self, offset: int, count: int) -> bytes:
        if min(offset, count) >= 0 and offset + count <= self.size:
            found = os.pread(self._file.fileno(), count, offset)
            if len(found) == count:
                return found
        raise incomplete(self.path)

    def close(self) -> None:
        self._file.close()


def pieces_of(stream: ByteStream | IO[bytes]) -> Iterator[bytes]:
    while piece := stream.read(_COPY_BYTES):
        yield piece


def incomplete(path: object, cause: str = "it ends before its data does") -> ValueError:
    return ValueError(f"[import] {path} is incomplete: {cause}.")


@contextmanager
def scratch_in(folder: Path) -> Iterator[None]:
    """Keep `scratch` out of TMPDIR, which is often small, or memory."""
    token = _FOLDER.set(folder)
    try:
        yield
    finally:
        _FOLDER.reset(token)


@contextmanager
def scratch(path: Path) -> Iterator[IO[bytes]]:
    """A nameless file for a part of `path`, which says so if there is no room."""
    folder = _FOLDER.get()
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            yield file
    except OSError as error:
        if error.errno is None:
            raise
        place = "beside the dataset" if folder else f"in {tempfile.gettempdir()}"
        problem = f"Expected room to unpack it {place}, got: {error.strerror}."
        raise OSError(f"[import] {path}: {problem}") from None
