"""Reads the files of one dataset or checkpoint through a descriptor of its folder.

A path may come to name another folder at any moment; the descriptor never does.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

from hopstore.io import npy, staging
from hopstore.io.fields import Kind, Layout
from hopstore.io.manifest import DATASET, Manifest, parse
from hopstore.table import Table, map_file

T = TypeVar("T")

MAX_MANIFEST_BYTES = 256 << 20
_ATTEMPTS = 100


class Folder:
    """An open folder. Errors name `operation` and the file."""

    def __init__(self, path: Path, fd: int, operation: str, kind: Kind) -> None:
        self.path = path
        self.kind = kind
        self.operation = operation
        self._fd = fd

    def describe(self, file: str, problem: object) -> str:
        return f"[{self.operation}] {self.path / file}: {problem}"

    def was_replaced(self) -> bool:
        try:
            return not os.path.samestat(os.fstat(self._fd), self.path.stat())
        except FileNotFoundError:
            return True

    @contextmanager
    def open(self, file: str) -> Iterator[BinaryIO]:
        irregular = self.describe(file, "Expected a regular file, got a link, folder or device.")
        try:
            # O_NONBLOCK, or a named pipe in a file's place would hang the call.
            fd = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._fd)
        except FileNotFoundError:
            problem = f"Expected this file of a hopstore {self.kind.noun}, but it is missing."
            raise FileNotFoundError(self.describe(file, problem)) from None
        except OSError as error:
            if error.errno == errno.ELOOP:
                raise ValueError(irregular) from None
            raise type(error)(self.describe(file, f"{error.strerror}.")) from None
        try:
            if not stat.S_ISREG(os.fstat(fd).st_mode):
                raise ValueError(irregular)
            with os.fdopen(fd, "rb", closefd=False) as stream:
                yield stream
        finally:
            os.close(fd)

    def manifest_text(self) -> bytes:
        with self.open(self.kind.manifest) as stream:
            size = os.fstat(stream.fileno()).st_size
            if size > MAX_MANIFEST_BYTES:
                problem = f"Expected at most {MAX_MANIFEST_BYTES} bytes, got {size}."
                raise ValueError(self.describe(self.kind.manifest, problem))
            return stream.read()

    def manifest(self) -> Manifest:
        text = self.manifest_text()
        try:
            return parse(text)
        except ValueError as error:
            raise ValueError(self.describe(self.kind.manifest, error)) from None

    @contextmanager
    def open_checked(self, entry: Layout) -> Iterator[BinaryIO]:
        """Opens a file after checking its size, and an array's header."""
        with self.open(entry.file) as stream:
            size = os.fstat(stream.fileno()).st_size
            if size != entry.size:
                state = "incomplete (truncated)" if size < entry.size else "too long"
                problem = f"Expected {entry.size} bytes, got {size}: the file is {state}."
                raise ValueError(self.describe(entry.file, problem))
            is_array = entry.file.endswith(".npy")
            if is_array and stream.read(npy.DATA_OFFSET) != npy.header(entry.dtype, entry.shape):
                problem = (
                    f"Expected the .npy header of {entry.dtype} {list(entry.shape)}, as the "
                    "manifest says, got another: the file is damaged."
                )
                raise ValueError(self.describe(entry.file, problem))
            yield stream

    def map(self, entry: Layout) -> Table:
        """Maps an array's rows, or a Parquet file's bytes, after checking size and header."""
        name = str(self.path / entry.file)
        with self.open_checked(entry) as stream:
            fd = stream.fileno()
            if entry.file.endswith(".parquet"):
                return map_file(fd, name=name, offset=0, shape=(entry.size,), dtype="uint8")
            return map_file(
                fd, name=name, offset=npy.DATA_OFFSET, shape=entry.shape, dtype=entry.dtype
            )


def read_folder(
    path: str | os.PathLike[str], operation: str, read: Callable[[Folder], T], kind: Kind = DATASET
) -> T:
    """Calls `read` on the folder at `path`, and again if a writer replaces it meanwhile."""
    path = Path(path)
    for _ in range(_ATTEMPTS):
        fd = _open_folder(path, operation, kind)
        folder = Folder(path, fd, operation, kind)
        try:
            return read(folder)
        except OSError as error:
            vanished = isinstance(error, FileNotFoundError) or error.errno == errno.ESTALE
            if not (vanished and folder.was_replaced()):
                raise
        finally:
            os.close(fd)
    raise OSError(
        f"[{operation}] {path}: Expected a {kind.noun}, got one replaced during {_ATTEMPTS} "
        "attempts."
    )


def _open_folder(path: Path, operation: str, kind: Kind) -> int:
    expected = f"[{operation}] {path}: Expected the folder of a hopstore {kind.noun}"
    # The second look at `path` is for a two-step swap that ended during the search.
    for locate in (Path, staging.parked, Path):
        try:
            if (found := locate(path)) is not None:
                return os.open(found, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            continue
        except NotADirectoryError:
            raise NotADirectoryError(f"{expected}, got a file.{kind.advice}") from None
    raise FileNotFoundError(f"{expected}, but the path does not exist.")
