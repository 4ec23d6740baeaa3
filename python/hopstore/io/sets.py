"""The nodes of one type and the edges of one type, in an open dataset."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hopstore import _arrays
from hopstore._numpy import np
from hopstore.comm import Communicator
from hopstore.graph import Graph, from_all_tables
from hopstore.io.folder import Folder
from hopstore.io.ids import (
    IdIndex,
    decode_ids,
    fingerprint_rows,
    fingerprint_stored,
    row_batches,
    stored_batches,
)
from hopstore.io.manifest import SPLITS, EdgeType, NodeType
from hopstore.table import Table

if TYPE_CHECKING:
    from numpy.typing import NDArray

GRAPH_TABLES = {
    "indptr": "indptr",
    "indices": "indices",
    "edge_ids": "edge_ids",
    "weight": "weights",
    "time": "times",
}
"""What a `Graph` calls each of the arrays that it is stored as."""

_CHUNK = 1 << 20


class NodeSet:
    """The nodes of one type, which are the rows of its tables.

    Attributes:
        type: Its name.
        x: [num_nodes, ...] Features, or None.
        y: [num_nodes] Classes as int64, -1 where there is no label; targets of any other dtype or
            shape; or None.
        classes: Class names in class order, or None.
        time: [num_nodes] int64, or None.
    """

    def __init__(self, folder: Folder, stored: NodeType) -> None:
        self.type = stored.name
        self.num_nodes = stored.num_nodes
        self.classes = stored.classes
        self._path = folder.path.absolute()
        self._entries = stored.arrays
        self._tables = {role: folder.map(entry) for role, entry in stored.arrays.items()}
        self.x: Table | None = self._tables.pop("x", None)
        self.y: Table | None = self._tables.pop("y", None)
        self.time: Table | None = self._tables.pop("time", None)

    @cached_property
    def split(self) -> dict[str, NDArray[np.int64]]:
        """The rows of "train", "val" and "test"; an empty dict if there is no split."""
        return dict(self._stored_split)

    @cached_property
    def _stored_split(self) -> dict[str, NDArray[np.int64]]:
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
        entry = self._entries.get("ids")
        if entry is None:
            return IdIndex(np.arange(self.num_nodes, dtype=np.int64))
        with self._naming(entry.file):
            return IdIndex(decode_ids(self._tables["ids"], entry))

    @cached_property
    def _fingerprint(self) -> str:
        """A hash of the original ids in row order, for checkpoints."""
        entry = self._entries.get("ids")
        if entry is None:
            return fingerprint_rows(self.num_nodes)
        with self._naming(entry.file):
            return fingerprint_stored(self._tables["ids"], entry)

    def _id_batches(self) -> Iterator[NDArray[Any]]:
        """Yields `ids` in parts, without keeping them. The first part is empty."""
        entry = self._entries.get("ids")
        dtype = "int64" if entry is None else entry.dtype
        yield np.empty(0, object if dtype == "string" else dtype)
        if entry is None:
            yield from row_batches(self.num_nodes)
            return
        with self._naming(entry.file):
            for batch in stored_batches(self._tables["ids"], entry):
                yield batch.to_numpy(zero_copy_only=False)

    @contextmanager
    def _naming(self, file: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"[ids] {self._path / file}: {error}") from None

    def _shard(self, comm: Communicator, *, features: bool) -> None:
        """Moves the large arrays to shared memory. Each mapping goes as soon as it is copied."""
        for role in ("x", "y", "time") if features else ("y", "time"):
            if (table := getattr(self, role)) is not None:
                setattr(self, role, table.shard(comm))

    def __getstate__(self) -> dict[str, Any]:
        # Cached arrays would travel by value; the child derives its own from the mapped files.
        derived = {"_stored_split", "_index"}
        if _same_items(self.split, self._stored_split):
            derived.add("split")
        return {key: value for key, value in vars(self).items() if key not in derived}

    def _contents(self, time: str = "time") -> list[str]:
        parts = _shapes({"x": self.x, "y": self.y, time: self.time})
        if self.classes is not None:
            parts.append(f"classes={len(self.classes)}")
        if self.split:
            parts.append("split=" + "/".join(str(len(rows)) for rows in self.split.values()))
        return parts

    def __repr__(self) -> str:
        parts = [repr(self.type), f"num_nodes={self.num_nodes}", *self._contents()]
        return f"NodeSet({', '.join(parts)})"


class EdgeSet:
    """The edges of one type. Its tables go by edge id.

    If its graph is sharded across hosts, the first use of `weight` or `time` is collective.

    Attributes:
        type: (source type, relation, destination type).
        edge_attr: [num_edges, ...] Features, or None.
    """

    def __init__(self, folder: Folder, stored: EdgeType, num_sources: int) -> None:
        self.type = stored.key
        self.num_edges = stored.num_edges
        tables = {role: folder.map(entry) for role, entry in stored.arrays.items()}
        self.edge_attr: Table | None = tables.pop("edge_attr", None)
        try:
            self.graph = from_all_tables({GRAPH_TABLES[k]: tables[k] for k in tables}, num_sources)
        except (ValueError, IndexError) as error:
            raise ValueError(folder.describe(stored.arrays["indptr"].file, error)) from None

    @property
    def graph(self) -> Graph:
        """The edges by destination, with their weights and times."""
        return self._graph

    @graph.setter
    def graph(self, graph: Graph) -> None:
        self._graph = graph
        self._by_id: dict[str, Table | None] = {}

    @property
    def weight(self) -> Table | None:
        """[num_edges] float32 or float64, or None. Read-only, and made at first use like `time`."""
        return self._in_id_order("weights")

    @property
    def time(self) -> Table | None:
        """[num_edges] int64, or None. Read-only: a copy, unless the edges are stored by id."""
        return self._in_id_order("times")

    def _in_id_order(self, name: str) -> Table | None:
        if name not in self._by_id:
            values, ids = getattr(self.graph, name), self.graph.edge_ids
            if values is not None and ids is not None:
                with self.graph._together("Dataset"):
                    values = _placed(name, values, ids)
            self._by_id[name] = values
        table = self._by_id[name]
        if table is not None:
            table._frozen = True  # The graph would not follow a write. Pickling forgets this.
        return table

    def _shard(self, comm: Communicator, holders: Communicator, *, features: bool) -> None:
        """`holders` are the ranks that share one copy of the graph."""
        with comm.together("open"):
            self.graph = graph = self.graph.shard(holders)
        if features and self.edge_attr is not None:
            partition = graph.indices.partition if holders is comm else None
            self.edge_attr = self.edge_attr.shard(comm, partition)

    def _contents(self) -> list[str]:
        graph = self.graph
        return _shapes({"edge_attr": self.edge_attr, "weight": graph.weights, "time": graph.times})

    def __repr__(self) -> str:
        parts = [repr(self.type), f"num_edges={self.num_edges}", *self._contents()]
        return f"EdgeSet({', '.join(parts)})"


def _same_items(given: object, stored: dict[str, Any]) -> bool:
    """Whether `given` is a dict of the very objects that `stored` has."""
    return (
        isinstance(given, dict)
        and given.keys() == stored.keys()
        and all(given[name] is value for name, value in stored.items())
    )


def _placed(name: str, values: Table, edge_ids: Table) -> Table:
    """Return a table in host memory that has `values[i]` in row `edge_ids[i]`."""
    comm = values._hosts
    if comm is None:
        table = Table.zeros(values.shape, values.dtype)
        given, ids, most = values.to("cpu").whole(), edge_ids.to("cpu").whole(), len(values)
    else:
        comm.core.barrier(f"first use of a dataset's {name}")
        table = Table.zeros(values.shape, values.dtype, comm=comm)
        given, ids, most = values.local(), edge_ids.local(), max(values.partition)
    for start in range(0, most, _CHUNK):
        part = slice(start, start + _CHUNK)
        rows = _arrays.checked_ids("Dataset", "the stored edge_ids", ids[part], len(table))
        table.scatter(np.asarray(rows), given[part])
    return table


def _shapes(tables: dict[str, Table | None]) -> list[str]:
    return [f"{name}={t.dtype}{list(t.shape)}" for name, t in tables.items() if t is not None]
