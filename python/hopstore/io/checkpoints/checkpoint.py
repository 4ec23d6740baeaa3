"""An open checkpoint."""

import os
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from hopstore.io.checkpoints import arguments
from hopstore.io.checkpoints.blocks import Reader
from hopstore.io.checkpoints.manifest import CHECKPOINT, WEIGHT, Manifest, Saved, parse
from hopstore.io.folder import Folder, read_folder
from hopstore.table import Table


def open_checkpoint(path: str | os.PathLike[str]) -> "Checkpoint":
    """Read a checkpoint's manifest and arrays, and check each table's size. Not collective."""
    op = "open_checkpoint"
    return read_folder(arguments.checked_path(op, path), op, Checkpoint, CHECKPOINT)


@dataclass(frozen=True)
class TableInfo:
    """A saved table, or an embedding's weights. `optimizer` is None for a plain table."""

    shape: tuple[int, ...]
    dtype: str
    optimizer: str | None


class Checkpoint:
    """From `open_checkpoint` or `load_checkpoint`. It keeps its files open, so it stays valid if
    the checkpoint is replaced or removed.

    Attributes:
        path: Where it was opened.
        meta: What was saved as `meta`.
        arrays: The saved arrays by name, checked.
        tables: The `shape`, `dtype` and `optimizer` of each table, by name.
    """

    def __init__(self, folder: Folder) -> None:
        self.path = folder.path
        self._text = folder.manifest_text()
        self._manifest = manifest = parsed(folder, self._text)
        self.meta: Any = manifest.meta
        self.tables = {
            name: TableInfo(each.files[WEIGHT].shape, each.files[WEIGHT].dtype, each.optimizer)
            for name, each in manifest.tables.items()
        }
        self._readers = {
            name: {role: Reader(folder, stored) for role, stored in each.files.items()}
            for name, each in manifest.tables.items()
        }
        self.arrays: dict[str, NDArray[Any]] = {}
        for name, stored in manifest.arrays.items():
            reader = Reader(folder, stored)
            reader.check(folder.operation, stored.rows)
            self.arrays[name] = reader.array(folder.operation)

    def table(self, name: str, ids: Any = None) -> Table:
        """Check a table's rows, or an embedding's weights, and map them read-only.

        `ids` is the Dataset or NodeSet whose nodes the rows must be.
        """
        op = "Checkpoint.table"
        rows = self._saved(op, name).files[WEIGHT].rows
        if ids is not None:
            self._require_ids(op, name, arguments.node_set(op, name, ids, len(rows))._fingerprint)
        reader = self._readers[name][WEIGHT]
        reader.check(op, rows)
        return reader.map()

    def _saved(self, op: str, name: str) -> Saved:
        if name not in self._manifest.tables:
            raise ValueError(
                f"[{op}] {self.path}: Expected one of its tables, {list(self._manifest.tables)}, "
                f"got {name!r}."
            )
        return self._manifest.tables[name]

    def _require_ids(self, op: str, name: str, fingerprint: str) -> None:
        saved = self._saved(op, name).ids
        if saved is None:
            raise ValueError(
                f"[{op}] {self.path}: Expected a fingerprint of the node ids of {name!r}, got a "
                "table that was saved without ids. Leave ids out to take its rows as they are."
            )
        if saved != fingerprint:
            raise ValueError(
                f"[{op}] {self.path}: Expected the node ids that {name!r} was saved with "
                f"(fingerprint {saved[:12]}), got other ids or another order ({fingerprint[:12]})."
            )

    def __reduce__(self) -> Any:
        raise TypeError("[pickle] A Checkpoint belongs to its process. Open it in each.")

    def __repr__(self) -> str:
        tables = ", ".join(f"{name!r}: {t.dtype}{list(t.shape)}" for name, t in self.tables.items())
        return f"Checkpoint({str(self.path)!r}, tables={{{tables}}}, arrays={len(self.arrays)})"


def parsed(folder: Folder, text: bytes) -> Manifest:
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(folder.describe(CHECKPOINT.manifest, error)) from None
