"""Reads a folder of `.npy` or `.pt` files into blocks, where the work runs."""

from __future__ import annotations

import functools
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hopstore import _checks
from hopstore.blocks import arrays, rows, runners
from hopstore.blocks.arrays import Array
from hopstore.blocks.jobs import Block, Job


class File(NamedTuple):
    path: Path
    shape: tuple[int, ...]
    version: tuple[int, int]
    is_mapped: bool  # torch cannot map its older format.


def find(op: str, folder: Path) -> list[File]:
    """Return the files in the order of their names."""
    runner = runners.current()
    (paths,) = runner.ask(op, [functools.partial(_list, op, folder.absolute())])
    return runner.ask(op, [functools.partial(_inspect, op, path) for path in paths])


def read(op: str, files: list[File], count: int) -> list[Block]:
    """Cut each file into `count` blocks of equal length, as far as its samples last."""
    runner = runners.current()
    unmapped = [file for file in files if not file.is_mapped]
    whole = [Job(functools.partial(_read, op, file, slice(None))) for file in unmapped]
    wholes = dict(zip(unmapped, runner.run(op, whole, repeatable=False), strict=True))
    jobs = []
    for file in files:
        length = -(-file.shape[0] // count)
        for run in (slice(k * length, (k + 1) * length) for k in range(count)):
            if file.is_mapped:
                jobs.append(Job(functools.partial(_read, op, file, run)))
            else:
                jobs.append(Job(functools.partial(rows.join, op, 0, [run]), [wholes[file]]))
    return runner.run(op, jobs, repeatable=False)


def _list(op: str, folder: Path) -> list[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        text = f"[{op}] Expected a directory that can be read ({error.strerror})"
        raise OSError(error.errno, text, str(folder)) from None
    named = [p for p in paths if p.suffix in (".npy", ".pt") and not p.name.startswith(".")]
    usable = [path for path in named if not path.is_dir()]
    if not usable:
        raise NotImplementedError(f"[{op}] Expected .npy or .pt files in {folder}, got none.")
    for path in usable:
        if path.suffix != usable[0].suffix:
            raise ValueError(
                f"[{op}] Expected files of one format in {folder}, got {usable[0].name} and "
                f"{path.name}."
            )
    return usable


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _inspect(op: str, path: Path) -> File:
    version, is_mapped = _version(path), path.suffix == ".npy" or zipfile.is_zipfile(path)
    return File(path, tuple(_open(op, path, is_mapped).shape), version, is_mapped)


def _open(op: str, path: Path, is_mapped: bool) -> Array:
    torch = _checks.require_module(op, "torch", extra="torch") if path.suffix == ".pt" else None
    try:
        if torch is None:
            found = np.lib.format.open_memmap(path, mode="r")  # It refuses Python objects.
        else:
            found = torch.load(str(path), map_location="cpu", weights_only=True, mmap=is_mapped)
    except (MemoryError, PermissionError, FileNotFoundError):
        raise
    except Exception as error:  # What a damaged file raises is not documented.
        raise ValueError(f"[{op}] {path}: Expected one array, and no pickle: {error}") from None
    if not arrays.is_array(found) or not found.shape:
        got = "one without axes" if arrays.is_array(found) else f"a {type(found).__name__}"
        raise ValueError(f"[{op}] {path}: Expected one array of samples, got {got}.")
    return found


def _read(op: str, file: File, run: slice) -> Array:
    _require_unchanged(op, file)
    part = _open(op, file.path, file.is_mapped)[run]
    block = np.array(part, order="C") if isinstance(part, np.ndarray) else part.detach().clone()
    _require_unchanged(op, file)
    return block


def _require_unchanged(op: str, file: File) -> None:
    if _version(file.path) != file.version:
        raise RuntimeError(
            f"[{op}] {file.path}: Expected the file that was first opened, got one that has "
            "changed since. Load it again."
        )
