"""`hopstore.save_checkpoint`: rank 0 stages the files, all fill them, and rank 0 publishes."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hopstore import _arrays, _core
from hopstore.comm import Communicator
from hopstore.io import staging
from hopstore.io.checkpoints import arguments, blocks
from hopstore.io.checkpoints.manifest import CHECKPOINT, Manifest, Saved, Stored, parse, serialize
from hopstore.io.fields import MAX_DIMENSIONS
from hopstore.io.folder import MAX_MANIFEST_BYTES, Folder, read_folder
from hopstore.table import Table

_OP = CHECKPOINT.writer


def save_checkpoint(
    path: str | os.PathLike[str],
    tables: Mapping[str, Any],
    *,
    comm: Communicator | None = None,
    ids: Mapping[str, Any] | None = None,
    arrays: Mapping[str, Any] | None = None,
    meta: Any = None,
) -> None:
    """Write `tables`, which maps names to Tables and Embeddings, to the folder `path`.

    It replaces an earlier checkpoint there, whole or not at all. Collective with `comm`, which by
    default is that of the embeddings: each rank writes its own rows, to a folder that all share.

    `ids` gives for some names the Dataset or NodeSet whose nodes the rows are, for a load to check.
    `arrays` maps names to small NumPy arrays, and `meta` is anything that JSON holds. Of those two,
    and of a table that is not sharded, rank 0's are saved.
    """
    ranks = arguments.ranks_of(_OP, tables, comm)
    is_first = ranks.rank == 0
    with ranks.together(_OP), _naming(path), ExitStack() as stack:
        where = arguments.checked_path(_OP, path)
        small = _checked_arrays(arrays) if is_first and arrays is not None else {}
        meta = _checked_meta(meta) if is_first else None
        given = arguments.agreed(_OP, ranks, tables, ids)
        fingerprints = {
            name: arguments.fingerprint(_OP, ranks, name, each.nodes)
            for name, each in given.items()
            if each.nodes is not None
        }
        shares = _shares(given, ranks)

        workspace = ""
        if is_first:
            staged = stack.enter_context(staging.staged(where, CHECKPOINT))
            workspace = staged.parent.name
            for share in shares.values():
                blocks.create(staged, share.planned)
        with ranks.together(_OP), _naming(path):  # Rank 0 clears up only once all have stopped.
            folder = _shared_folder(ranks, where, workspace)
            written = {key: share.write(folder) for key, share in shares.items()}
        files = {key: share.joined(ranks, written[key]) for key, share in shares.items()}
        if ranks.num_hosts > 1:
            with ranks.together(_OP):
                for key, share in shares.items():
                    _check_seams(ranks, where, folder, files[key], share.rows)

        if is_first:
            saved = {
                name: Saved(
                    each.optimizer,
                    fingerprints.get(name),
                    {role: files[name, role] for role in each.tables},
                )
                for name, each in given.items()
            }
            stored = {name: _write_array(folder, i, small[name]) for i, name in enumerate(small)}
            _write_manifest(where, folder, Manifest(saved, stored, meta))


@dataclass(frozen=True)
class _Share:
    """A table, and the rows of it that this rank writes."""

    table: Table
    planned: Stored
    rows: range
    has_header: bool

    def write(self, folder: Path) -> list[int]:
        if not self.rows and not self.has_header:
            return []
        with self.table._in_place():
            source, first = arguments.own_rows(self.table)
            return blocks.write(_OP, folder, self.planned, self.rows, source, first)

    def joined(self, comm: Communicator, checksums: list[int]) -> Stored:
        """Collective."""
        own = json.dumps([self.rows.start, self.rows.stop, checksums]).encode()
        found = map(json.loads, comm.core.all_gather(own, _OP))
        return blocks.with_checksums(self.planned, [(range(a, b), crcs) for a, b, crcs in found])


def _shares(given: dict[str, arguments.Given], comm: Communicator) -> dict[tuple[str, str], _Share]:
    shares: dict[tuple[str, str], _Share] = {}
    for name, each in given.items():
        for role, table in each.tables.items():
            planned = blocks.planned(f"table{len(shares)}.ckpt.npy", table.dtype, table.shape)
            rows = table.local_range if len(table.partition) > 1 or comm.rank == 0 else range(0)
            shares[name, role] = _Share(table, planned, rows, has_header=comm.rank == 0)
    return shares


def _checked_arrays(arrays: Any) -> dict[str, tuple[tuple[int, ...], _core.Table]]:
    """Return each array's shape, and its rows."""
    checked = {}
    named = arguments.by_name(_OP, "arrays", arrays)
    for name in arrays:  # In the caller's order, which may be that of a model's layers.
        value, what = named[name], f"arrays[{name!r}]"
        if not isinstance(value, np.ndarray | np.generic):
            raise TypeError(
                f"[{_OP}] Expected {what} to be a NumPy array, got a {type(value).__name__}."
            )
        if value.ndim > MAX_DIMENSIONS:
            raise ValueError(
                f"[{_OP}] Expected {what} to have at most {MAX_DIMENSIONS} axes, got {value.ndim}."
            )
        rows = _arrays.to_core(_OP, what, np.atleast_1d(value))
        checked[name] = value.shape, _core.Table.borrow(rows, writable=False, pinned=False)
    return checked


def _checked_meta(meta: Any) -> Any:
    try:
        return json.loads(json.dumps(meta))
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"[{_OP}] Expected meta to be JSON, got other values: {error}.") from None


def _shared_folder(comm: Communicator, path: Path, workspace: str) -> Path:
    """Collective. The workspace's name is random, so a rank that finds it has rank 0's folder."""
    folder = staging.joined(path, os.fsdecode(comm.core.all_gather(os.fsencode(workspace), _OP)[0]))
    for rank, found in enumerate(comm.core.all_gather(b"1" * folder.is_dir(), _OP)):
        if not found:
            raise FileNotFoundError(
                f"[{_OP}] {path}: Expected a folder that all ranks share, got one where rank "
                f"{rank}, on host {comm.hosts[rank]}, does not see what rank 0 wrote. Give all "
                "ranks the same path, on a shared file system."
            )
    return folder


def _check_seams(comm: Communicator, path: Path, folder: Path, stored: Stored, rows: range) -> None:
    """Read back both sides of each end of `rows`: some file systems keep only one host's writes."""

    def check(opened: Folder) -> None:
        reader = blocks.Reader(opened, stored)
        for end in (rows.start, rows.stop):
            reader.check(_OP, stored.rows[max(end - 1, 0) : end + 1])

    try:
        if rows:
            read_folder(folder, _OP, check, CHECKPOINT)
    except ValueError as error:
        raise OSError(
            f"[{_OP}] {path}: Expected a file system on which several hosts can write parts of one "
            f"file, got one where host {comm.host} reads other bytes in {stored.file} than were "
            "written."
        ) from error


def _write_array(folder: Path, index: int, array: tuple[tuple[int, ...], _core.Table]) -> Stored:
    shape, rows = array
    planned = blocks.planned(f"array{index}.ckpt.npy", rows.dtype, shape)
    blocks.create(folder, planned)
    checksums = blocks.write(_OP, folder, planned, planned.rows, rows, 0)
    return blocks.with_checksums(planned, [(planned.rows, checksums)])


def _write_manifest(path: Path, folder: Path, manifest: Manifest) -> None:
    text = serialize(manifest)
    try:  # What cannot be opened must not replace what can.
        if len(text) > MAX_MANIFEST_BYTES:
            raise ValueError(
                f"Expected a manifest of at most {MAX_MANIFEST_BYTES} bytes, got {len(text)}. Move "
                "large values from meta to arrays."
            )
        parse(text)
    except ValueError as error:
        raise ValueError(f"[{_OP}] {path}: {error}") from None
    staging.write_synced(folder / CHECKPOINT.manifest, text)


@contextmanager
def _naming(path: object) -> Iterator[None]:
    """The system's message would name a hidden folder that is gone by now, or no file at all."""
    try:
        yield
    except OSError as error:
        if error.errno is None or f"[{_OP}]" in str(error):
            raise
        problem = f"[{_OP}] {path}: Could not write the checkpoint: {error.strerror}."
        raise OSError(error.errno, problem) from None
