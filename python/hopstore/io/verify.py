"""Reads all of a stored dataset and reports each damaged file."""

import os
import zlib
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from hopstore.graph import Graph
from hopstore.io.dataset import blame, served_types
from hopstore.io.folder import Folder, read_folder
from hopstore.io.ids import decode_ids
from hopstore.io.manifest import MANIFEST, SPLITS, EdgeType, Entry, NodeType, is_unchanged
from hopstore.table import Table

_CHUNK_BYTES = 4 << 20


def find_damage(path: str | os.PathLike[str]) -> list[str]:
    """Returns a message for each damaged file; none if the dataset is sound.

    Raises, as `hopstore.open` does, if there is no manifest to check the files against.
    """
    return read_folder(path, "verify", _find_damage)


def _find_damage(folder: Folder) -> list[str]:
    manifest = folder.manifest()
    damage = []
    if not is_unchanged(folder.manifest_text()):
        problem = "Expected it to match its own checksum, got a file changed since it was written."
        damage.append(folder.describe(MANIFEST, problem))

    sound: dict[str, Table] = {}
    for entry in manifest.entries():
        try:
            table = folder.map(entry)
            _check_checksum(folder, entry)
            sound[entry.file] = table
        except (ValueError, OSError) as error:
            if isinstance(error, OSError) and folder.was_replaced():
                raise
            damage.append(str(error))

    try:
        nodes, edges = served_types(folder, manifest)
    except NotImplementedError:
        if damage:
            return damage
        raise
    faults = [*_node_faults(nodes, sound), *_graph_faults(edges, sound)]
    return damage + [folder.describe(file, problem) for file, problem in faults]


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


def _node_faults(nodes: NodeType, sound: dict[str, Table]) -> Iterator[tuple[str, object]]:
    for role, entry in nodes.arrays.items():
        if entry.file not in sound:
            continue
        table = sound[entry.file]
        try:
            if role == "y":
                limit = 2**63 if nodes.classes is None else len(nodes.classes)
                _check_range("labels", table.whole(), -1, limit)
            elif role in SPLITS:
                _check_range("rows", table.whole(), 0, nodes.num_nodes)
            elif role == "ids":
                _check_distinct(decode_ids(table, entry))
        except ValueError as error:
            yield entry.file, error


def _check_range(what: str, values: NDArray[Any], low: int, high: int) -> None:
    for extreme in (int(values.min()), int(values.max())) if len(values) else ():
        if not low <= extreme < high:
            raise ValueError(f"Expected {what} in [{low}, {high}), got {extreme}.")


def _check_distinct(ids: NDArray[Any]) -> None:
    import pyarrow as pa
    import pyarrow.compute as pc

    distinct = pc.count_distinct(pa.array(ids)).as_py() if len(ids) else 0
    if distinct != len(ids):
        raise ValueError(f"Expected {len(ids)} distinct ids, got {distinct}.")


def _graph_faults(edges: EdgeType, sound: dict[str, Table]) -> Iterator[tuple[str, object]]:
    tables = {role: sound[each.file] for role, each in edges.arrays.items() if each.file in sound}
    if "indptr" in tables and "indices" in tables:
        try:
            graph = Graph.from_tables(tables["indptr"], tables["indices"], tables.get("edge_ids"))
            graph.validate()
        except (ValueError, IndexError) as error:
            yield blame(edges, error), error
