"""Opens a stored dataset: graphs and their tables, mapped from their files."""

from __future__ import annotations

import os
import reprlib
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from hopstore._sizes import parse_size
from hopstore.comm import Communicator, require_comm
from hopstore.graph import Graph
from hopstore.io.folder import Folder, read_folder
from hopstore.io.manifest import UNTYPED, EdgeKey
from hopstore.io.sets import EdgeSet, NodeSet
from hopstore.io.sharding import checked_options, shard_dataset
from hopstore.table import Table

if TYPE_CHECKING:
    from collections.abc import Callable

    import numpy as np
    from numpy.typing import NDArray

T = TypeVar("T")

_TYPES_SHOWN = 20


def open_dataset(
    path: str | os.PathLike[str],
    *,
    comm: Communicator | None = None,
    cache: int | str | None = None,
    topology: str = "sharded",
    remote_cache: int | str | None = None,
) -> Dataset:
    """Maps the dataset at `path`, in a time that does not depend on its size.

    Checks the manifest and each file's size and header; `hopstore verify` checks the contents.
    The result stays valid if the dataset is replaced or removed.

    With `cache`, a size such as "2GiB", every `x` and `edge_attr` stays on disk and is read-only,
    and their hot rows together take no more memory than that.

    With `comm` it is collective. Several ranks each read their share of the graphs and tables into
    shared memory, where all of them see every row and every scatter. Tables that `cache` keeps on
    disk are not shared, and each rank's cache gets an equal part of its host's.

    Across hosts, `topology="host"` keeps all edges once on each host, and `remote_cache` is a size
    within which each keeps the other hosts' node rows that are most likely to be sampled.
    """
    op = "open"
    if comm is None:
        checked_options(op, topology, remote_cache)
        return _open(op, path, cache, ranks=1)
    with require_comm(op, comm).together(op):
        budget = checked_options(op, topology, remote_cache)
        dataset = _open(op, path, cache, ranks=comm.hosts.count(comm.host))
        if comm.size > 1:
            features = cache is None
            shard_dataset(op, dataset, comm, features=features, topology=topology, budget=budget)
        return dataset


def _open(op: str, path: str | os.PathLike[str], cache: int | str | None, *, ranks: int) -> Dataset:
    if cache is None:
        return read_folder(path, op, Dataset)
    from hopstore._disk import keep_on_disk

    budget = parse_size(op, "cache", cache) // ranks
    dataset = read_folder(path, op, Dataset)
    places: list[tuple[object, str]] = [(n, "x") for n in dataset._nodes.values()]
    places += [(edges, "edge_attr") for edges in dataset._edges.values()]
    places = [place for place in places if getattr(*place) is not None]
    if places:
        tables = keep_on_disk([getattr(*place) for place in places], budget)
        for place, table in zip(places, tables, strict=True):
            setattr(*place, table)
    return dataset


class SeveralTypesError(AttributeError, ValueError):
    """What belongs to one type was asked of a dataset that has several."""


class _OfOnlyType(Generic[T]):
    """An attribute of a dataset that stands for one of its only node type or edge type."""

    def __init__(self, kind: str, name: str) -> None:
        self._kind, self._name = kind, name

    def __get__(self, dataset: Dataset | None, owner: type | None = None) -> T:
        found: Any = self if dataset is None else getattr(self._holder(dataset), self._name)
        value: T = found
        return value

    def __set__(self, dataset: Dataset, value: T) -> None:
        setattr(self._holder(dataset), self._name, value)

    def _holder(self, dataset: Dataset) -> NodeSet | EdgeSet:
        sets: dict[Any, Any] = dataset._nodes if self._kind == "node" else dataset._edges
        first: NodeSet | EdgeSet = next(iter(sets.values()))
        if dataset.is_typed:
            key = repr(next(iter(sets))).strip("()")
            raise SeveralTypesError(
                f"[Dataset] Expected one node type and one edge type for {self._name}, got a typed "
                f"dataset with the {self._kind} types {_shown(list(sets))}. Pick one, as in "
                f"ds[{key}].{self._name}."
            )
        return first


class Dataset:
    """A stored dataset, from `hopstore.open`. Pickles to child processes without a copy.

    `ds["movie"]` is a `NodeSet`, and `ds["actor", "acts_in", "movie"]` or `ds["acts_in"]` an
    `EdgeSet`. With one of each, their attributes are also the dataset's, where `time` is that of
    the edges and `node_time` that of the nodes.

    Attributes:
        path: Where it was opened.
        num_nodes, num_edges: Of all types together.
        time_unit: Of all times: "s", "ms", "us", "ns", or None if it is not known.
        manifest: What the folder held when it was opened.
    """

    graph = _OfOnlyType[Graph]("edge", "graph")
    edge_attr = _OfOnlyType[Table | None]("edge", "edge_attr")
    weight = _OfOnlyType[Table | None]("edge", "weight")
    time = _OfOnlyType[Table | None]("edge", "time")
    x = _OfOnlyType[Table | None]("node", "x")
    y = _OfOnlyType[Table | None]("node", "y")
    node_time = _OfOnlyType[Table | None]("node", "time")
    classes = _OfOnlyType[list[str] | None]("node", "classes")
    split: _OfOnlyType[dict[str, NDArray[np.int64]]] = _OfOnlyType("node", "split")
    ids: _OfOnlyType[NDArray[Any]] = _OfOnlyType("node", "ids")
    rows: _OfOnlyType[Callable[[Any], NDArray[np.int64]]] = _OfOnlyType("node", "rows")

    __iter__ = None  # Or `__getitem__` would be asked for 0, 1, ...

    def __init__(self, folder: Folder) -> None:
        self.path = folder.path.absolute()
        self.manifest = manifest = folder.manifest()
        self._nodes = {each.name: NodeSet(folder, each) for each in manifest.node_types}
        self._edges = {
            each.key: EdgeSet(folder, each, self._nodes[each.src].num_nodes)
            for each in manifest.edge_types
        }
        self.num_nodes = sum(each.num_nodes for each in manifest.node_types)
        self.num_edges = sum(each.num_edges for each in manifest.edge_types)
        self.time_unit = manifest.time_unit

    @property
    def node_types(self) -> list[str]:
        return list(self._nodes)

    @property
    def edge_types(self) -> list[EdgeKey]:
        return list(self._edges)

    @property
    def is_typed(self) -> bool:
        """Whether there are several node types or several edge types."""
        return len(self._nodes) > 1 or len(self._edges) > 1

    @overload
    def __getitem__(self, key: tuple[str, ...]) -> EdgeSet: ...
    @overload
    def __getitem__(self, key: str) -> Any: ...
    def __getitem__(self, key: str | tuple[str, ...]) -> NodeSet | EdgeSet:
        """A node type by its name, or an edge type by its triple, its relation or its two ends."""
        found = self._find(key)
        if len(found) > 1:
            raise KeyError(
                f"[Dataset] Expected the name of one edge type, got {key!r}, which may be any of "
                f"{_shown([each.type for each in found])}."
            )
        if not found:
            raise KeyError(
                f"[Dataset] Expected one of the node types {_shown(self.node_types)} or the edge "
                f"types {_shown(self.edge_types)}, got {reprlib.repr(key)}."
            )
        return found[0]

    def __contains__(self, key: object) -> bool:
        return len(self._find(key)) > 0

    def _find(self, key: object) -> list[NodeSet | EdgeSet]:
        if isinstance(key, str) and key in self._nodes:
            return [self._nodes[key]]
        parts: Any = tuple(key) if isinstance(key, tuple | list) else (key,)
        if not all(isinstance(part, str) for part in parts):
            return []
        if parts in self._edges:
            return [self._edges[parts]]
        return [each for kind, each in self._edges.items() if parts in (kind[1:2], kind[::2])]

    def to_pyg(self) -> Any:
        """A copy in memory as PyG's `Data`, or as `HeteroData` if the types have names.

        Edges are in the order of their ids, and the split becomes `train_mask`, `val_mask` and
        `test_mask`. Weights are `edge_weight`. Times are `time`, but those of edges are `edge_time`
        where nodes have times too, or a `Data` has as many edges as nodes.
        """
        from hopstore.pyg.reading_dataset import to_pyg

        return to_pyg(self)

    def __copy__(self) -> Dataset:
        """One over the same tables, whose attributes can be set apart from this one's."""
        made = _shallow(self)
        made._nodes = {name: _shallow(nodes) for name, nodes in self._nodes.items()}
        made._edges = {key: _shallow(edges) for key, edges in self._edges.items()}
        return made

    def __repr__(self) -> str:
        parts = [repr(str(self.path)), f"num_nodes={self.num_nodes}", f"num_edges={self.num_edges}"]
        if self.is_typed or self.edge_types != [UNTYPED]:
            parts.append(f"node_types={_shown(self.node_types)}")
            parts.append(f"edge_types={_shown(self.edge_types)}")
        if not self.is_typed:
            parts += self[self.node_types[0]]._contents(time="node_time")
            parts += self[self.edge_types[0]]._contents()
        return f"Dataset({', '.join(parts)})"


def _shallow(holder: T) -> T:
    made = object.__new__(type(holder))
    vars(made).update(vars(holder))
    return made


def _shown(types: list[Any]) -> str:
    more = len(types) - _TYPES_SHOWN
    return str(types[:_TYPES_SHOWN]) + f" and {more:,} more" * (more > 0)
