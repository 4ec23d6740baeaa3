"""Opens a stored dataset: a graph and its tables, mapped from their files."""

from __future__ import annotations

import os
import zlib
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hopstore._numpy import np
from hopstore.comm import Communicator, require_comm
from hopstore.graph import Graph
from hopstore.io.folder import Folder, read_folder
from hopstore.io.ids import IdIndex, decode_ids
from hopstore.io.manifest import MANIFEST, SPLITS, EdgeType, Manifest, NodeType
from hopstore.table import Table

if TYPE_CHECKING:
    from numpy.typing import NDArray


def open_dataset(path: str | os.PathLike[str], *, comm: Communicator | None = None) -> Dataset:
    """Maps the dataset at `path`, in a time that does not depend on its size.

    Checks the manifest and each file's size and header; `hopstore verify` checks the contents.
    The result stays valid if the dataset is replaced or removed.

    With `comm` it is collective. Several ranks each read their share of the graph, `x`, `y` and
    `edge_attr` into shared memory, where all of them see every row and every scatter.
    """
    op = "open"
    if comm is None:
        return read_folder(path, op, Dataset)
    with require_comm(op, comm).together(op):
        dataset = read_folder(path, op, Dataset)
        if comm.size > 1:
            require_same_dataset(op, comm, dataset)
            dataset._shard(comm)
        return dataset


def require_same_dataset(op: str, comm: Communicator, dataset: Dataset) -> None:
    """Collective. The manifest has each file's checksum, so copies of one dataset are the same."""
    own = f"{zlib.crc32(repr(dataset.manifest).encode()):08x}{str(dataset.path)!r}"
    opened = [each.decode() for each in comm.core.all_gather(own.encode(), op)]
    for rank, other in enumerate(opened):
        if other[:8] != opened[0][:8]:
            raise ValueError(
                f"[{op}] Expected every rank to open the same dataset, got {opened[0][8:]} on rank "
                f"0 and {other[8:]} on rank {rank}, whose manifests differ."
            )


class Dataset:
    """A stored dataset, from `hopstore.open`. Pickles to child processes without a copy.

    Attributes:
        path: Where it was opened.
        graph: The edges, by destination.
        x: [num_nodes, ...] Node features, or None.
        y: [num_nodes] Classes as int64, -1 where there is no label; or None.
        edge_attr: [num_edges, ...] Edge features by edge id, or None.
        classes: Class names in class order, or None.
        time, time_unit: None; this release opens no dataset that has times.
        manifest: What the folder held when it was opened.
    """

    def __init__(self, folder: Folder) -> None:
        self.path = folder.path.absolute()
        self.manifest = folder.manifest()
        nodes, edges = served_types(folder, self.manifest)
        self._tables = {
            role: folder.map(entry) for role, entry in {**nodes.arrays, **edges.arrays}.items()
        }
        try:
            self.graph = Graph.from_tables(
                self._tables["indptr"], self._tables["indices"], self._tables.get("edge_ids")
            )
        except (ValueError, IndexError) as error:
            raise ValueError(folder.describe(blame(edges, error), error)) from None
        self.num_nodes = nodes.num_nodes
        self.num_edges = edges.num_edges
        self.x: Table | None = self._tables.get("x")
        self.y: Table | None = self._tables.get("y")
        self.edge_attr: Table | None = self._tables.get("edge_attr")
        self.classes = nodes.classes
        self.time: Table | None = None
        self.time_unit: str | None = None

    def _shard(self, comm: Communicator) -> None:
        """Moves the large arrays to shared memory. Each mapping goes as soon as it is copied."""
        for role in ("indptr", "indices", "edge_ids"):
            self._tables.pop(role, None)
        self.graph = self.graph.shard(comm)
        nodes, edges = self.graph.partition, self.graph.indices.partition
        for role, partition in (("x", nodes), ("y", nodes), ("edge_attr", edges)):
            if role in self._tables:
                setattr(self, role, self._tables.pop(role).shard(comm, partition))

    @cached_property
    def split(self) -> dict[str, NDArray[np.int64]]:
        """The rows of "train", "val" and "test"; an empty dict if the dataset has no split."""
        stored = {name: self._tables[name].whole() for name in SPLITS if name in self._tables}
        if not stored:
            return {}
        return {name: stored.get(name, np.empty(0, dtype=np.int64)) for name in SPLITS}

    @property
    def ids(self) -> NDArray[Any]:
        """The original ids in row order, read-only: integers, or str objects."""
        return self._index.ids

    def rows(self, ids: Any) -> NDArray[np.int64]:
        """The rows of these original ids, in the shape of `ids`. KeyError if one is unknown."""
        return self._index.rows(ids)

    @cached_property
    def _index(self) -> IdIndex:
        entry = self.manifest.node_types[0].arrays.get("ids")
        if entry is None:
            return IdIndex(np.arange(self.num_nodes, dtype=np.int64))
        try:
            return IdIndex(decode_ids(self._tables["ids"], entry))
        except ValueError as error:
            raise ValueError(f"[ids] {self.path / entry.file}: {error}") from None

    def __getstate__(self) -> dict[str, Any]:
        # Cached arrays would travel by value; the child derives its own from the mapped files.
        return {key: value for key, value in vars(self).items() if key not in ("split", "_index")}

    def __repr__(self) -> str:
        parts = [repr(str(self.path)), f"num_nodes={self.num_nodes}", f"num_edges={self.num_edges}"]
        for name, table in (("x", self.x), ("y", self.y), ("edge_attr", self.edge_attr)):
            if table is not None:
                parts.append(f"{name}={table.dtype}{list(table.shape)}")
        if self.classes is not None:
            parts.append(f"classes={len(self.classes)}")
        if self.split:
            parts.append("split=" + "/".join(str(len(rows)) for rows in self.split.values()))
        return f"Dataset({', '.join(parts)})"


def served_types(folder: Folder, manifest: Manifest) -> tuple[NodeType, EdgeType]:
    """The one node type and edge type. Refuses what the format allows but `Dataset` lacks."""
    nodes, edges = manifest.node_types[0], manifest.edge_types[0]
    labels = nodes.arrays.get("y")
    if len(manifest.node_types) > 1 or len(manifest.edge_types) > 1:
        feature = "several node or edge types"
    elif "weight" in edges.arrays:
        feature = "edge weights"
    elif "time" in nodes.arrays or "time" in edges.arrays or manifest.time_unit is not None:
        feature = "times"
    elif labels is not None and (labels.dtype != "int64" or len(labels.shape) != 1):
        feature = f"labels of {labels.dtype} {list(labels.shape)}"
    else:
        return nodes, edges
    problem = f"Expected a dataset that this release can serve, got one with {feature}."
    raise NotImplementedError(folder.describe(MANIFEST, f"{problem} Upgrade hopstore."))


def blame(edges: EdgeType, error: Exception) -> str:
    """The file of the array that an error of `Graph` names first."""
    text = str(error)
    named = sorted((role for role in edges.arrays if role in text), key=text.index)
    return edges.arrays[named[0] if named else "indptr"].file
