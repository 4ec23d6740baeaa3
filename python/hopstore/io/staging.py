"""Puts a finished folder in the place of a dataset or checkpoint, so that it is whole or absent.

Each writer owns a hidden workspace beside the target. It holds `lock`, locked for as long as the
writer lives, and `new`, the folder being written. Where two folders cannot be exchanged in one
step, the previous one is parked there as `old`.
"""

import ctypes
import errno
import fcntl
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hopstore.io.fields import Kind
from hopstore.io.manifest import DATASET

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP)
_ATTEMPTS = 16


def check_target(path: Path, kind: Kind = DATASET) -> None:
    """Refuses a target whose replacement would delete anything but a folder of `kind`."""
    try:
        names = {entry.name for entry in path.iterdir()}
    except FileNotFoundError:
        return None
    except NotADirectoryError:
        problem = "a file"
    else:
        arrays = {name for name in names if kind.data_file.fullmatch(name)}
        # Data files without a readable manifest are a damaged one, which writing repairs.
        is_ours = bool(arrays) or _has_our_manifest(path, kind)
        foreign = sorted(names - arrays - ({kind.manifest, ".DS_Store"} if is_ours else set()))
        if not foreign:
            return _require_replaceable(path, kind)
        problem = f"a folder that holds {foreign[0]!r}"
    raise FileExistsError(
        f"[{kind.writer}] {path}: Expected a new path, an empty folder or a hopstore {kind.noun} "
        f"with nothing else in it, got {problem}. It is left as it is; choose another path."
    )


def _require_replaceable(path: Path, kind: Kind) -> None:
    with suppress(FileNotFoundError):  # Another writer is between two steps.
        is_mount = os.path.ismount(os.path.realpath(path))
        if is_mount or path.samefile(os.curdir):
            raise FileExistsError(
                f"[{kind.writer}] {path}: Expected a folder that can be replaced whole, got "
                f"{'a mount point' if is_mount else 'the working directory'}. Name one inside it."
            )


def try_staging(path: Path, kind: Kind) -> None:
    """Raises now what `staged` would for a place that cannot be written."""
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    workspace, lock = _claim(target, kind)
    _discard(workspace, target)
    os.close(lock)


@contextmanager
def staged(path: Path, kind: Kind = DATASET) -> Iterator[Path]:
    """Yields an empty folder that takes the place of `path` if the block ends without error.

    The caller syncs the files that it writes there.
    """
    check_target(path, kind)
    with _workspace_for(path, kind) as (workspace, target):
        yield workspace / "new"
        _sync(workspace / "new")
        _publish(workspace, target, kind)


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """The same for one file, which the caller makes and syncs. Its folder is free for scratch."""
    with _workspace_for(path, DATASET) as (workspace, target):
        yield workspace / "new" / "file"
        (workspace / "new" / "file").replace(target)


@contextmanager
def _workspace_for(path: Path, kind: Kind) -> Iterator[tuple[Path, Path]]:
    """Yields one with an empty `new`, and the real target, which the block is to replace."""
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    _sweep(target)
    workspace, lock = _claim(target, kind)
    try:
        (workspace / "new").mkdir()
        yield workspace, target
        _sync(target.parent)
    finally:
        _discard(workspace, target)
        os.close(lock)


def joined(path: Path, workspace: str) -> Path:
    """Where this process finds the folder that another has staged for `path` in `workspace`."""
    return Path(os.path.realpath(path)).with_name(workspace) / "new"


def write_synced(path: Path, content: bytes) -> None:
    with path.open("xb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def parked(path: Path) -> Path | None:
    """The folder that belongs at `path` while a two-step swap is, or died, between its steps."""
    for workspace in _workspaces(Path(os.path.realpath(path))):
        if _is_mid_swap(workspace):
            return workspace / "old"
    return None


def _has_our_manifest(path: Path, kind: Kind) -> bool:
    if not (path / kind.manifest).is_file():
        return False
    with (path / kind.manifest).open("rb") as stream:
        return f'"format": "{kind.format}"'.encode() in stream.read(64)


def _prefix(target: Path) -> str:
    # The checksum keeps targets apart once long names are cut to fit the file system's limit.
    return f".{target.name[:48]}.{zlib.crc32(os.fsencode(target.name)):08x}.tmp-"


def _workspaces(target: Path) -> list[Path]:
    prefix = _prefix(target)
    try:
        found = [each for each in target.parent.iterdir() if each.name.startswith(prefix)]
    except OSError:
        return []
    return [each for each in found if not each.is_symlink()]


def _is_mid_swap(workspace: Path) -> bool:
    return (workspace / "old").exists() and (workspace / "new").exists()


def _lock(workspace: Path, *, owner: bool) -> int | None:
    """Returns a descriptor that holds the workspace, or None if another process took it."""
    try:
        fd = os.open(workspace / "lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # A sweep may have removed the file between our opening and locking it.
        if os.path.samestat(os.fstat(fd), (workspace / "lock").stat()):
            return fd
    except (BlockingIOError, FileNotFoundError):
        pass
    except OSError:
        # Without locks on this file system, writing is safe as long as nobody sweeps.
        if owner:
            return fd
    os.close(fd)
    return None


def _claim(target: Path, kind: Kind) -> tuple[Path, int]:
    for _ in range(_ATTEMPTS):
        workspace = target.with_name(_prefix(target) + os.urandom(6).hex())
        workspace.mkdir()
        lock = _lock(workspace, owner=True)
        if lock is not None:
            return workspace, lock
    raise OSError(
        f"[{kind.writer}] {target}: Expected to lock a folder beside it, got each one taken."
    )


def _sweep(target: Path) -> None:
    """Removes the workspaces of writers that died."""
    for workspace in _workspaces(target):
        with suppress(OSError):  # Another user's leftovers are no reason to fail.
            lock = _lock(workspace, owner=False)
            if lock is not None:
                _discard(workspace, target)
                os.close(lock)


def _discard(workspace: Path, target: Path) -> None:
    # What an error leaves here, a parked dataset above all, waits for the next sweep.
    with suppress(OSError):
        if _is_mid_swap(workspace):
            # Renaming first means that a half-deleted `old` is never taken for a dataset.
            (workspace / "old").rename(workspace / "trash" if target.exists() else target)
        for name in ("new", "old", "trash"):
            shutil.rmtree(workspace / name, ignore_errors=True)
        (workspace / "lock").unlink()
        workspace.rmdir()


def _publish(workspace: Path, target: Path, kind: Kind) -> None:
    new, old = workspace / "new", workspace / "old"
    for _ in range(_ATTEMPTS):  # Repeats only when another writer gets in between two steps.
        check_target(target, kind)
        try:
            new.rename(target)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
        with suppress(FileNotFoundError):
            if _exchange(new, target):
                return
            if old.exists():
                old.rename(workspace / "trash")
                shutil.rmtree(workspace / "trash")
            target.rename(old)
    raise OSError(f"[{kind.writer}] {target}: Expected to replace it, got outrun by other writers.")


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step; False if the C library or the file system cannot."""
    renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if renameat2 is None:
        return False
    if renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0:
        return True
    code = ctypes.get_errno()
    if code in _UNSUPPORTED:
        return False
    raise OSError(code, os.strerror(code), str(second))


def _sync(folder: Path) -> None:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    finally:
        os.close(fd)
