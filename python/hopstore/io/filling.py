"""Fills a rank's rows of a table from files laid end to end, on several threads."""

import itertools
import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hopstore import _core, _gpu
from hopstore.comm import Communicator
from hopstore.table import Table

Task: TypeAlias = Callable[[], None]

# All decoding threads together hold about this much, so more of them would have too little each.
# Arrow's allocator keeps as much again.
MEMORY = 32 << 20
MAX_THREADS = 8


class Source(Protocol):
    """A file whose metadata has been read."""

    @property
    def path(self) -> str: ...

    @property
    def rows(self) -> int: ...

    @property
    def row_shape(self) -> tuple[int, ...]: ...

    @property
    def dtypes(self) -> Sequence[str]: ...

    def plain_offset(self, dtype: str) -> int | None:
        """Where its rows start, if they are the very bytes that a table of `dtype` holds."""

    def tasks(self, target: "Target") -> Iterable[Task]:
        """Work that decodes `target.rows`, in any order and on any threads."""


@dataclass(frozen=True)
class Target:
    """Where some rows of one file go."""

    op: str
    path: str
    rows: range  # Counted in the file.
    table: _core.Table  # Those rows alone.
    stream: _core.Stream
    exact: bool  # Whether to refuse values that an integer table cannot hold.
    memory: int  # What one task may hold.

    def write(
        self,
        row: int,
        block: NDArray[Any],
        dtype: str,
        *,
        axis: int = 1,
        start: int = 0,
        names: Sequence[str] = (),
    ) -> None:
        """Store rows of `dtype` from the file's `row` on, at `start` along `axis`."""
        first = row - self.rows.start
        part = self.table.slice(0, first, first + len(block))
        if block.ndim > axis and len(part.shape) > axis:
            part = part.slice(axis, start, start + block.shape[axis])
        if dtype != part.dtype and "float" not in part.dtype:
            block, dtype = self._to_integers(row, block, names), part.dtype
        ids = _core.Array.from_buffer(self.op, np.arange(len(block), dtype=np.int64), "int64")
        values = _core.Array.from_buffer(self.op, block.reshape(part.shape), dtype)
        part.scatter(ids, values, self.stream)

    def _to_integers(self, row: int, block: NDArray[Any], names: Sequence[str]) -> NDArray[Any]:
        with np.errstate(invalid="ignore"):
            cast = block.astype(self.table.dtype)
        if self.exact and (changed := cast != block).any():
            at = np.unravel_index(changed.argmax(), block.shape)
            column = f"column {names[at[1]]!r}, " if names else ""
            raise ValueError(
                f"[{self.op}] {self.path}: Expected values that a table of {cast.dtype} can hold, "
                f"got {block[at]} in {column}row {row + at[0]}."
            )
        return cast


def path_list(op: str, name: str, paths: Any) -> list[str]:
    """Return one path, or several, as a list."""
    is_one = isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable)
    if isinstance(paths, set | frozenset):
        raise TypeError(f"[{op}] Expected {name} to have an order, got a set.")
    found = []
    for path in [paths] if is_one else paths:
        if not isinstance(path, str | bytes | os.PathLike):
            raise TypeError(f"[{op}] Expected {name} to be one path or a list, got {path!r}.")
        found.append(text := os.fsdecode(path))
        if "\0" in text or text.encode(errors="replace").decode() != text:
            raise ValueError(f"[{op}] Expected a path in UTF-8 and without NUL, got {text!r}.")
    if not found:
        raise ValueError(f"[{op}] Expected {name} to name at least one file, got none.")
    return found


@contextmanager
def open_regular(op: str, path: str) -> Iterator[tuple[BinaryIO, int]]:
    """Yield a file and its size."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Or a named pipe would hang the call.
    except OSError as error:
        problem = f"[{op}] Cannot open {path}: {error.strerror}."
        raise OSError(error.errno, problem) from None
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"[{op}] Expected a regular file, got {path}.")
        with os.fdopen(fd, "rb", closefd=False) as stream:
            yield stream, status.st_size
    finally:
        os.close(fd)


def require_same_files(op: str, comm: Communicator, files: Sequence[Source]) -> None:
    listed = [_core.RowFile(file.path, file.rows, 0) for file in files]
    _core.require_same_files(op, comm.core, listed)


def overlaps(sizes: Iterable[int], rows: range) -> Iterator[tuple[int, int, range]]:
    """Of pieces laid end to end, yield each that has some of `rows`: its number, its first row,
    and those rows."""
    first = 0
    for index, size in enumerate(sizes):
        if shared := range(max(first, rows.start), min(first + size, rows.stop)):
            yield index, first, shared
        first += size


def fill(op: str, table: Table, files: Sequence[Source], *, exact: bool = True) -> None:
    """Read this rank's rows of `table`. Without `exact`, integers wrap and floats are truncated."""
    if 0 in table.shape:
        return
    held, stream = table.core.own_rows(), _gpu.stream_for(table.core.placement.gpu)
    threads, start = min(_core.num_threads(), MAX_THREADS), table.local_range.start

    def tasks(index: int, first: int, rows: range) -> Iterable[Task]:
        file, within = files[index], range(rows.start - first, rows.stop - first)
        part = held.slice(0, rows.start - start, rows.stop - start)
        return file.tasks(Target(op, file.path, within, part, stream, exact, MEMORY // threads))

    offsets = [file.plain_offset(table.dtype) for file in files]
    own = overlaps((file.rows for file in files), table.local_range)
    for is_plain, group in itertools.groupby(own, lambda each: offsets[each[0]] is not None):
        run = list(group)
        if not is_plain:
            run_all(itertools.chain.from_iterable(itertools.starmap(tasks, run)), threads)
            continue
        plain = [_core.RowFile(files[i].path, files[i].rows, offsets[i] or 0) for i, _, _ in run]
        (_, first, head), (_, _, tail) = run[0], run[-1]
        part = held.slice(0, head.start - start, tail.stop - start)
        _core.read_rows(op, plain, head.start - first, part, stream)


def run_all(tasks: Iterator[Task], threads: int) -> None:
    """Draw tasks only as threads fall free, stop at a failure, and raise that of the earliest."""
    lock, numbers = threading.Lock(), itertools.count()
    failures: dict[int, BaseException] = {}

    def work() -> None:
        number = -1
        try:
            while not failures:
                with lock:
                    number = next(numbers)
                    task = next(tasks, None)
                if task is None:
                    return
                task()
        except BaseException as error:
            failures[number if isinstance(error, Exception) else -1] = error

    helpers = [threading.Thread(target=work, name="hopstore-files") for _ in range(threads - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[min(failures)]
