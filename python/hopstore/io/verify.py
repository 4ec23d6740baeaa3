"""Reads all of a stored dataset and reports each damaged file."""

import os
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hopstore.io import scanning
from hopstore.io.fields import require_unchanged
from hopstore.io.folder import Folder, read_folder
from hopstore.io.ids import decode_ids
from hopstore.io.manifest import MANIFEST, SPLITS, EdgeType, Entry, NodeType

_CHUNK_BYTES = 4 << 20
_IDS_A_PASS = 1 << 27  # Edge ids, at a byte each.


def find_damage(path: str | os.PathLike[str]) -> list[str]:
    """Returns a message for each damaged file; none if the dataset is sound.

    Raises, as `hopstore.open` does, if there is no manifest to check the files against.
    """
    return read_folder(path, "verify", _find_damage)


def _find_damage(folder: Folder) -> list[str]:
    manifest = folder.manifest()
    damage = []
    try:
        require_unchanged(folder.manifest_text())
    except ValueError as error:
        damage.append(folder.describe(MANIFEST, error))

    sizes = {each.name: each.num_nodes for each in manifest.node_types}
    types: list[NodeType | EdgeType] = [*manifest.node_types, *manifest.edge_types]
    for each in types:
        indptr = None
        # A node's times can be told from the next one's only by sound offsets.
        for role, entry in sorted(each.arrays.items(), key=lambda item: item[0] != "indptr"):
            try:
                table = folder.map(entry)
                _check_checksum(folder, entry)
            except (ValueError, OSError) as error:
                if isinstance(error, OSError) and folder.was_replaced():
                    raise
                damage.append(str(error))
                continue
            try:
                if role == "ids":
                    _check_distinct(decode_ids(table, entry))
                elif isinstance(each, NodeType):
                    _check_nodes(folder, each, role)
                elif role == "indptr":
                    scanning.require_offsets(table.whole(), each.num_edges)
                    indptr = table.whole()
                else:
                    _check_edges(folder, each, role, sizes[each.src], indptr)
            except ValueError as error:
                damage.append(folder.describe(entry.file, error))
    return damage


def _check_checksum(folder: Folder, entry: Entry) -> None:
    # Read, not mapped: a bad disk block is then an error that names the file, not a bus error.
    crc32 = 0
    with folder.open(entry.file) as stream:
        try:
            while chunk := stream.read(_CHUNK_BYTES):
                crc32 = zlib.crc32(chunk, crc32)
        except OSError as error:
            raise OSError(folder.describe(entry.file, f"{error.strerror}.")) from None
    if f"{crc32:08x}" != entry.crc32:
        problem = f"Expected checksum {entry.crc32}, got {crc32:08x}: the file is damaged."
        raise ValueError(folder.describe(entry.file, problem))


def _check_nodes(folder: Folder, nodes: NodeType, role: str) -> None:
    entry = nodes.arrays[role]
    if role == "y" and scanning.has_classes(entry):
        limit = 2**63 if nodes.classes is None else len(nodes.classes)
        _exhaust(scanning.in_range(folder, entry, "labels", -1, limit))
    elif role in SPLITS:
        _exhaust(scanning.in_range(folder, entry, "rows", 0, nodes.num_nodes))


def _check_edges(
    folder: Folder, edges: EdgeType, role: str, num_sources: int, indptr: NDArray[Any] | None
) -> None:
    entry = edges.arrays[role]
    if role == "indices":
        _exhaust(scanning.in_range(folder, entry, f"rows of {edges.src!r}", 0, num_sources))
    elif role == "edge_ids":
        _check_permutation(folder, entry)
    elif role == "weight":
        _exhaust(scanning.usable_weights(folder, entry))
    elif role == "time" and indptr is not None:
        at = scanning.first_fall(indptr, (times for _, times in scanning.chunks(folder, entry)))
        if at is not None:
            raise ValueError(
                f"Expected times never to fall within a node, got a fall at position {at}."
            )


def _check_permutation(folder: Folder, entry: Entry) -> None:
    """If E ids leave out no number below E, none is repeated."""
    count = entry.shape[0]
    for low in range(0, count, _IDS_A_PASS):
        seen = np.zeros(min(_IDS_A_PASS, count - low), bool)
        for ids in scanning.in_range(folder, entry, "edge ids", 0, count):
            own = ids.astype(np.int64) - low
            seen[own if len(seen) == count else own[(own >= 0) & (own < len(seen))]] = True
        if not seen.all():
            raise ValueError(f"Expected each edge id once, got no edge {low + int(seen.argmin())}.")


def _check_distinct(ids: NDArray[Any]) -> None:
    import pyarrow as pa
    import pyarrow.compute as pc

    distinct = pc.count_distinct(pa.array(ids)).as_py() if len(ids) else 0
    if distinct != len(ids):
        raise ValueError(f"Expected {len(ids)} distinct ids, got {distinct}.")


def _exhaust(checked: Iterator[Any]) -> None:
    deque(checked, maxlen=0)
