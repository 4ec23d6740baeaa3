"""Finds the files that a name stands for."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from hopstore.io.sheets.rows import input_error


def expand(name: str, base: Path = Path()) -> list[Path]:
    """The files of a path, a glob, a folder or `file.npz:key`, relative to `base`, in order."""
    if not name or "\0" in name:
        raise ValueError(f"[import] Expected the name of a file, got {name!r}.")
    if name.startswith("~") and not os.path.lexists(base / name):
        head, _, rest = name.partition("/")
        if (home := os.path.expanduser(head)) != head:  # noqa: PTH111
            base, name = Path(home), rest
    path = base / name
    if os.path.lexists(without_key(path)[0]) or not glob.has_magic(name):
        return _files_of(path)
    for pattern, key in [(name, None), *_keyed(name)]:
        # The base is kept out of the pattern, since it may have brackets and stars of its own.
        found = glob.glob(pattern, root_dir=base, recursive=True)  # noqa: PTH207
        is_asked = Path(pattern).name.startswith(("_", "."))
        paths = [base / each for each in found if is_asked or _is_part(Path(each).name)]
        files = dict.fromkeys(each for path in sorted(paths, key=_natural) for each in _parts(path))
        if files:
            return [each if key is None else Path(f"{each}:{key}") for each in files]
    raise FileNotFoundError(f"[import] {path}: Expected at least one file to match, got none.")


def without_key(path: Path) -> tuple[Path, str | None]:
    """The file and the key of `file.npz:key`. A file that has a colon in its name comes first."""
    if not os.path.lexists(path):
        for file, key in _keyed(str(path)):
            if os.path.exists(file) and not os.path.isdir(file):  # noqa: PTH110, PTH112
                return Path(file), key
    return path, None


def _keyed(name: str) -> list[tuple[str, str]]:
    colons = [at for at in range(len(name) - 2, 0, -1) if name[at] == ":"]
    return [(name[:at], name[at + 1 :]) for at in colons]


def _files_of(path: Path) -> list[Path]:
    if files := list(_parts(path)):
        return files
    raise input_error(path, "Expected a folder of files, got one without any.")


def _parts(path: Path) -> Iterator[Path]:
    """A file, or those in a folder and below it, without what their writers leave beside them."""
    if not os.path.isdir(path):  # noqa: PTH112
        yield path
        return
    try:
        entries = sorted((each for each in path.iterdir() if _is_part(each.name)), key=_natural)
    except OSError as error:
        problem = f"Expected a readable folder, got: {error.strerror}."
        raise type(error)(f"[import] {path}: {problem}") from None
    for entry in entries:
        if entry.is_symlink() and entry.is_dir():  # It may lead back up.
            raise input_error(entry, "Expected a file or a folder, got a link to a folder.")
        yield from _parts(entry)


def _is_part(name: str) -> bool:
    return not name.startswith((".", "_")) and not name.endswith(".crc")


def _natural(path: Path) -> list[tuple[list[int | str], str]]:
    """Sorts part-2 before part-10."""
    return [
        ([int(run) if i % 2 else run for i, run in enumerate(re.split("([0-9]+)", part))], part)
        for part in path.parts
    ]
