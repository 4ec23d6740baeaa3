"""cugraph-pyg's graph store, as the native one on WholeGraph's global communicator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric import EdgeIndex
from torch_geometric.data import EdgeAttr, EdgeLayout

from hopstore import pyg
from hopstore.comm import Communicator
from hopstore.compat import _placement
from hopstore.compat.cugraph_pyg import _access
from hopstore.compat.cugraph_pyg.tensor.dist_matrix import DistMatrix, balanced_share
from hopstore.compat.cugraph_pyg.tensor.dist_tensor import DistTensor
from hopstore.compat.pylibwholegraph.torch.comm import get_global_communicator
from hopstore.graph import Graph
from hopstore.pyg import layouts
from hopstore.pyg.graph_store import PUT, node_counts
from hopstore.pyg.source import EdgeKey, Source, named
from hopstore.pyg.topology import with_values

_FINALIZE = "finalize"


class GraphStore(pyg.GraphStore):
    """Each rank puts its own slice of a type's edges, and the slices join in rank order.

    It finds its ranks and its GPU at each put, so it may be made before either is set up.
    """

    def __init__(self, location: str = "cpu", *, is_multi_gpu: bool | None = None) -> None:
        super().__init__()
        if isinstance(location, bool):  # is_multi_gpu used to come first.
            location = "cpu"
        if location not in ("cpu", "cuda"):
            raise ValueError(
                f"[GraphStore] Expected the location 'cpu' or 'cuda', got {location!r}."
            )
        self._location = location
        self._place = (0, 0)  # The rank and the number of ranks, once they are known.
        self._is_final = False
        self._names: dict[str, str] = {}  # finalize's, by argument.
        self._values: dict[tuple[EdgeKey, str], Any] = {}
        self._prepared: list[Graph] = []  # Loaders find them for as long as they are held.

    @property
    def is_multi_gpu(self) -> bool:
        if self._place[1] == 0 and torch.distributed.is_initialized():
            return torch.distributed.get_world_size() > 1
        return (self._place[1] or get_global_communicator().get_size()) > 1

    @property
    def is_homogeneous(self) -> bool:
        return len(node_counts(self.latest())) == 1

    @property
    def yields_data(self) -> bool:
        """Whether batches are a `Data`, as opposed to a `HeteroData`."""
        return len(self._types) == 1 and self.is_homogeneous

    @property
    def _graph(self) -> GraphStore:
        """What a DistributedNeighborSampler takes."""
        return self

    def put_edge_index(self, edge_index: Any, *args: Any, **kwargs: Any) -> bool:
        if not self._has_left_ranks:
            self._comm = get_global_communicator().native
            self._place = self._comm.rank, self._comm.size
            device = _placement.table_device(self._location)
            self._device = device if self._comm.num_hosts == 1 else "cpu"  # The CPU samples it.
        return super().put_edge_index(edge_index, *args, **kwargs)

    def finalize(self, weight_attr: Any = None, time_attr: Any = None) -> GraphStore:
        """Take the edge features that each (feature store, name) gives, and allow no more puts.

        Across hosts it is collective.
        """
        if self._is_final:
            raise RuntimeError(f"[{_FINALIZE}] Expected one call, got a second.")
        names, values, prepared = {}, {}, []
        given = {"weight_attr": (weight_attr, "weights"), "time_attr": (time_attr, "times")}
        for argument, (pair, kind) in given.items():
            if pair is None:
                continue
            found = _edge_features(argument, pair, self.latest())
            name = names[argument] = pair[1]
            for key, value in found.items():
                label = named(f"{argument} {name!r}", key)
                made = with_values(_FINALIZE, label, self.graph(key), value, kind=kind)
                if not made.spans_hosts:  # There each loader makes its own.
                    prepared.append(made)
                values[key, name] = value
        self._names, self._values, self._prepared, self._is_final = names, values, prepared, True
        return self

    def adapt(self, source: Source) -> None:
        for edges in source.edges.values():
            edges.dtype = torch.long
        for (key, name), value in self._values.items():
            source.edges[key].values = {**source.edges[key].values, name: value}

    def own_edges(self, key: EdgeKey) -> torch.Tensor:
        """Return this rank's balanced share of a type's edges, as [2, edges] on the host.

        Across hosts it is collective.
        """
        graph = self.graph(key)
        if graph._hosts is not None:
            return torch.from_numpy(_dealt_edges(graph, graph._hosts))
        share = _access.share_of(graph.num_edges, *self._place)
        return torch.from_numpy(graph.to_edges()[:, share].copy())

    def _put_edge_index(self, edge_index: Any, edge_attr: EdgeAttr) -> bool:
        self._require_open(PUT)
        if isinstance(edge_index, DistMatrix):
            edge_index = edge_index.local_coo
        elif isinstance(edge_index, tuple | list):
            edge_index = [balanced_share(e) if isinstance(e, DistTensor) else e for e in edge_index]
        unsorted = EdgeAttr(edge_attr.edge_type, edge_attr.layout, size=edge_attr.size)
        return super()._put_edge_index(edge_index, unsorted)

    def _remove_edge_index(self, edge_attr: EdgeAttr) -> bool:
        self._require_open("remove_edge_index")
        return super()._remove_edge_index(edge_attr)

    def _read(self, key: EdgeKey, layout: EdgeLayout) -> Any:
        if self._is_final:
            raise AttributeError("[get_edge_index] Expected a store that is not finalized.")
        if key not in self._types:
            return None
        edges, size = self.own_edges(key), self._size(key, EdgeLayout.COO)
        device = _placement.result_device()
        if layout == EdgeLayout.COO:
            return EdgeIndex(edges.to(device), sparse_size=size)
        order = edges[int(layout == EdgeLayout.CSC)].argsort(stable=True)
        return tuple(part.to(device) for part in layouts.in_layout(edges[:, order], layout, size))

    def _listed_size(self, key: EdgeKey, layout: EdgeLayout) -> tuple[int, int] | None:
        stated = self._types[key][layout].stated
        return None if stated == (None, None) else self._size(key, layout)

    def _edge_to_layout(self, attr: EdgeAttr, layout: EdgeLayout, store: bool = False) -> Any:
        """Convert this rank's share. Nothing is stored, since a share is not the graph."""
        sized = EdgeAttr(attr.edge_type, attr.layout, size=self._size(attr.edge_type, attr.layout))
        return super()._edge_to_layout(sized, layout, store=False)

    def _require_open(self, op: str) -> None:
        if self._is_final:
            raise NotImplementedError(f"[{op}] Expected a store that is not finalized.")


def _dealt_edges(graph: Graph, comm: Communicator) -> NDArray[np.int64]:
    """Send each edge that this rank stores to the rank whose share it is, so none holds all."""
    nodes, held = graph.indptr.local_range, graph.indices.local_range
    shares = [_access.share_of(graph.num_edges, rank, comm.size) for rank in range(comm.size)]
    with comm.together("get_edge_index"):
        ids = np.arange(held.start, held.stop) if graph.edge_ids is None else graph.edge_ids.local()
        degrees = np.diff(graph.indptr.local(), append=held.stop)
        destinations = np.repeat(np.arange(nodes.start, nodes.stop), degrees)
        order = np.argsort(ids)
        stored = np.stack([ids, graph.indices.local(), destinations], 1, dtype=np.int64)[order]
        cuts = np.searchsorted(stored[:, 0], [share.start for share in shares[1:]])
        parts = comm.all_to_all([part.tobytes() for part in np.split(stored, cuts)])
        arrived = np.frombuffer(b"".join(parts), np.int64).reshape(-1, 3)
    return np.ascontiguousarray(arrived[np.argsort(arrived[:, 0], kind="stable"), 1:].T)


def _edge_features(argument: str, pair: Any, types: Mapping[EdgeKey, Any]) -> dict[EdgeKey, Any]:
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2
    if not is_pair or not hasattr(pair[0], "get_all_tensor_attrs"):
        raise TypeError(
            f"[{_FINALIZE}] Expected {argument} to be (a feature store, a name), got {pair!r}."
        )
    store, name = pair
    found = {
        key: store.table(key, name)
        if isinstance(store, pyg.FeatureStore)
        else store.get_tensor(key, name, None)
        for attr in store.get_all_tensor_attrs()
        if attr.attr_name == name and (key := attr.group_name) in types
    }
    if not found:
        raise ValueError(
            f"[{_FINALIZE}] Expected {argument} to name an edge feature, got {name!r}."
        )
    return found
