"""checkpoint.json: what a checkpoint holds."""

import math
import re
from dataclasses import asdict, dataclass
from typing import Any

from hopstore.io import fields, npy
from hopstore.io.fields import Kind, Layout, members, require

CHECKPOINT = Kind(
    noun="checkpoint",
    writer="save_checkpoint",
    advice="",
    manifest="checkpoint.json",
    format="hopstore-checkpoint",
    version=1,
    data_file=re.compile(r"(table|array)[0-9]{1,9}\.ckpt\.npy"),
)
WEIGHT = "weight"  # The role of a plain table's rows too.


@dataclass(frozen=True)
class Stored(Layout):
    """One array, with a checksum for each `block_rows` rows. A scalar is one row."""

    block_rows: int
    crc32s: tuple[str, ...]

    @property
    def rows(self) -> range:
        return range(self.shape[0] if self.shape else 1)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * npy.item_size(self.dtype)

    def offset(self, row: int) -> int:
        return npy.DATA_OFFSET + row * self.row_bytes

    def blocks(self, rows: range) -> range:
        """The blocks that hold any bytes of `rows`."""
        if not rows or not self.row_bytes:
            return range(0)
        return range(rows[0] // self.block_rows, rows[-1] // self.block_rows + 1)

    def within(self, block: int, rows: range) -> range:
        """Those of `rows` that are in `block`."""
        first = block * self.block_rows
        return range(max(first, rows.start), min(first + self.block_rows, rows.stop))


@dataclass(frozen=True)
class Saved:
    """A table, or an embedding with its optimizer's state."""

    optimizer: str | None
    ids: str | None
    files: dict[str, Stored]  # By role.


@dataclass(frozen=True)
class Manifest:
    tables: dict[str, Saved]
    arrays: dict[str, Stored]
    meta: Any

    def files(self) -> list[Stored]:
        of_tables = [each for saved in self.tables.values() for each in saved.files.values()]
        return [*of_tables, *self.arrays.values()]


def serialize(manifest: Manifest) -> bytes:
    return fields.to_document(CHECKPOINT, asdict(manifest))


def parse(text: bytes) -> Manifest:
    """Checks every field. Raises ValueError, to which the caller adds operation and file."""
    document = fields.from_document(CHECKPOINT, text, ("tables", "arrays", "meta"))
    fields.require_unchanged(text)
    manifest = Manifest(
        {name: _saved(*item) for name, item in _named(document["tables"], "tables").items()},
        {name: _stored(*item, 0) for name, item in _named(document["arrays"], "arrays").items()},
        document["meta"],
    )
    fields.distinct([each.file for each in manifest.files()], "files")
    return manifest


def _named(value: Any, where: str) -> dict[str, tuple[Any, str]]:
    require(isinstance(value, dict), where, "an object", value)
    return {name: (item, f"{where}[{name!r}]") for name, item in value.items()}


def _saved(value: Any, where: str) -> Saved:
    members(value, where, ("optimizer", "ids", "files"))
    optimizer, ids = value["optimizer"], value["ids"]
    require(isinstance(optimizer, str | None), f"{where}.optimizer", "null or a name", optimizer)
    if ids is not None:
        fields.hexadecimal(ids, f"{where}.ids", 64)
    files = _named(value["files"], f"{where}.files")
    require(WEIGHT in files, f"{where}.files", f"an object with {WEIGHT!r}", list(files))
    return Saved(optimizer, ids, {role: _stored(*item, 1) for role, item in files.items()})


def _stored(value: Any, where: str, least_dimensions: int) -> Stored:
    keys = ("file", "dtype", "shape", "size", "block_rows", "crc32s")
    members(value, where, keys)
    file, dtype, shape, size, block_rows, crc32s = (value[key] for key in keys)

    # The pattern admits no slash, so no name leads out of the folder.
    plain = isinstance(file, str) and bool(CHECKPOINT.data_file.fullmatch(file))
    require(plain, f"{where}.file", "a name in the folder, like table0.ckpt.npy", file)
    dtypes = tuple(npy.DESCRIPTORS)
    require(dtype in dtypes, f"{where}.dtype", f"one of {dtypes}", dtype)
    shape = fields.sizes(shape, f"{where}.shape", least_dimensions, fields.MAX_DIMENSIONS)
    size, expected = fields.count(size, f"{where}.size"), npy.file_size(dtype, shape)
    require(size == expected, f"{where}.size", f"{expected} for its shape and dtype", size)
    block_rows = fields.count(block_rows, f"{where}.block_rows")
    require(block_rows > 0, f"{where}.block_rows", "positive", block_rows)

    require(isinstance(crc32s, list), f"{where}.crc32s", "a list", crc32s)
    checksums = tuple(fields.hexadecimal(each, f"each of {where}.crc32s", 8) for each in crc32s)
    stored = Stored(file, dtype, shape, size, block_rows, checksums)
    blocks = len(stored.blocks(stored.rows))
    require(len(checksums) == blocks, f"{where}.crc32s", f"{blocks} checksums", crc32s)
    return stored
