"""Hands a region to another process as a file descriptor, never as its bytes.

`multiprocessing` passes the descriptor itself, so the sender may drop its table at once. Any other
pickler writes down where the descriptor can be opened again, which holds for the same user on the
same host while the sender has the table, or while a stored dataset's file is unchanged. A GPU's
descriptor cannot be opened again, so only `multiprocessing` passes one.
"""

import contextlib
import copyreg
import os
from collections.abc import Iterator
from importlib import import_module
from multiprocessing.reduction import DupFd, ForkingPickler
from pathlib import Path
from typing import Any

from hopstore import _core
from hopstore._cache_stats import CacheStats

_OP = "unpickle"


def _identity(file: int | str, is_file: bool) -> tuple[str, int, int, int]:
    """Return what tells this file from any that later takes its name or number."""
    status = os.stat(file)  # noqa: PTH116 (Path takes no descriptor)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return boot, status.st_dev, status.st_ino, status.st_mtime_ns if is_file else 0


def _map(fd: int, is_file: bool, size: int, pinned: bool) -> _core.Region:
    if is_file:
        return _core.Region.map_file(_OP, fd, "A stored table's file", size)
    return _core.Region.attach_shared(_OP, fd, size, pinned)


def _describe(region: _core.Region) -> tuple[Any, ...]:
    paths = [f"/proc/{os.getpid()}/fd/{region.fd}"]
    if region.is_file:
        paths.append(str(Path(f"/proc/self/fd/{region.fd}").readlink()))
    return _reopen, (
        paths,
        _identity(region.fd, region.is_file),
        region.is_file,
        region.size,
        region.is_pinned,
    )


@contextlib.contextmanager
def _closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        if fd >= 0:
            os.close(fd)


def _open_same(paths: list[str], identity: tuple[Any, ...], is_file: bool) -> int:
    """Return a new descriptor of that very file, or -1 if no path leads to it."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError, PermissionError, ProcessLookupError):
            if _identity(path, is_file) != identity:
                continue
            with _closing(os.open(path, os.O_RDONLY if is_file else os.O_RDWR)) as fd:
                if _identity(fd, is_file) == identity:
                    return os.dup(fd)
    return -1


def _reopen(
    paths: list[str], identity: tuple[Any, ...], is_file: bool, size: int, pinned: bool
) -> _core.Region:
    with _closing(_open_same(paths, identity, is_file)) as fd:
        if fd >= 0:
            return _map(fd, is_file, size, pinned)
    raise OSError(
        f"[{_OP}] A pickled table is a handle to memory that its sender holds, and "
        f"{' or '.join(paths)} no longer leads to it. Keep the table alive until it is received, "
        "on the same host and by the same user; to keep data, store a dataset."
    )


def _send(region: _core.Region) -> tuple[Any, ...]:
    return _receive, (DupFd(region.fd), region.is_file, region.size, region.is_pinned)


def _detach(passed: Any) -> int:
    try:
        return int(passed.detach())
    except (OSError, EOFError) as error:
        raise OSError(
            f"[{_OP}] Expected the process that sent a table to run until it is received, and "
            f"the table to be received once ({error!r})."
        ) from error


def _receive(passed: Any, is_file: bool, size: int, pinned: bool) -> _core.Region:
    with _closing(_detach(passed)) as fd:
        return _map(fd, is_file, size, pinned)


def _file_of(disk: _core.OnDisk) -> tuple[Any, ...]:
    stored, capacity = disk.stored, CacheStats(*disk.stats()).capacity
    return stored.region, stored.offset, stored.shape, stored.dtype, disk.name, capacity


def _on_disk(file: tuple[Any, ...], cache_fd: int) -> _core.Table:
    region, offset, shape, dtype, name, capacity = file
    with _closing(cache_fd):
        stored = _core.Table.in_region(region, offset, shape, dtype, [])
        return _core.table_on_disk(_OP, stored, name, capacity, cache_fd)


def _describe_disk(disk: _core.OnDisk) -> tuple[Any, ...]:
    path = f"/proc/{os.getpid()}/fd/{disk.cache_fd}"
    return _reopen_disk, (_file_of(disk), path, _identity(disk.cache_fd, False))


def _reopen_disk(file: tuple[Any, ...], path: str, identity: tuple[Any, ...]) -> _core.Table:
    """If the sender's cache is gone, an empty one of its size takes its place."""
    return _on_disk(file, _open_same([path], identity, False))


def _send_disk(disk: _core.OnDisk) -> tuple[Any, ...]:
    return _receive_disk, (_file_of(disk), DupFd(disk.cache_fd))


def _receive_disk(file: tuple[Any, ...], passed: Any) -> _core.Table:
    return _on_disk(file, _detach(passed))


def _send_gpu(memory: _core.SharedGpuMemory) -> tuple[Any, ...]:
    passed = [DupFd(fd) for fd in memory.fds]
    return _receive_gpu, (passed, memory.tile_bytes, memory.size, memory.counter)


def _receive_gpu(
    passed: list[Any], tile_bytes: list[int], size: int, counter: _core.Region
) -> _core.SharedGpuMemory:
    with contextlib.ExitStack() as stack:
        fds = [stack.enter_context(_closing(_detach(item))) for item in passed]
        return _core.SharedGpuMemory.receive(_OP, fds, tile_bytes, size, counter)


def _refuse_gpu(memory: _core.SharedGpuMemory) -> tuple[Any, ...]:
    raise TypeError(
        "[pickle] Expected a handle to a GPU's memory to be sent by multiprocessing, got another "
        "pickler. Pass it to a Process, a Queue or a Pipe."
    )


def register_on_gpu(kind: type, sender: str) -> None:
    """Have `multiprocessing` send those of a kind that are on a GPU by one of `_gpu_handles`."""

    def send(value: Any) -> Any:
        if value._gpu < 0:
            return value.__reduce__()
        return getattr(import_module("hopstore._gpu_handles"), sender)(value)

    ForkingPickler.register(kind, send)


def register() -> None:
    """Make regions picklable, and files with their caches, which arrive as tables of all rows."""
    copyreg.pickle(_core.Region, _describe)
    ForkingPickler.register(_core.Region, _send)
    copyreg.pickle(_core.SharedGpuMemory, _refuse_gpu)
    ForkingPickler.register(_core.SharedGpuMemory, _send_gpu)
    copyreg.pickle(_core.OnDisk, _describe_disk)
    ForkingPickler.register(_core.OnDisk, _send_disk)
