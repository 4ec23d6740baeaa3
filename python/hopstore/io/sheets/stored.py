"""Random access to an input, for the formats that cannot be read from start to end."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from hopstore.io.sheets.streams import ByteStream

_COPY_BYTES = 1 << 20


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
        return cls.copy(stream.path, stream.read, stream.compression)

    @classmethod
    def copy(
        cls, path: Path, read: Callable[[int], bytes], compression: str | None = None
    ) -> "StoredFile":
        with scratch(path) as file:
            while piece := read(_COPY_BYTES):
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


def incomplete(path: object, cause: str = "it ends before its data does") -> ValueError:
    return ValueError(f"[import] {path} is incomplete: {cause}.")


@contextmanager
def scratch(path: Path) -> Iterator[IO[bytes]]:
    """A nameless file for a part of `path`, which says what to do if there is no room."""
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(
            f"[import] {path}: Expected room to unpack it in {tempfile.gettempdir()}, got: "
            f"{error.strerror}. TMPDIR chooses another folder."
        ) from None
