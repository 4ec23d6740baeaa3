"""A graph with its features, labels and split. A dict by type makes any of them heterogeneous."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any

from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch import _ipc, _tensors, utils
from hopstore.compat.graphlearn_torch._arguments import (
    AttributesAsItems,
    by_type,
    checked_direction,
    checked_edge_types,
    node_types_of,
    older_order,
)
from hopstore.compat.graphlearn_torch._errors import expect
from hopstore.compat.graphlearn_torch.data._splits import random_split
from hopstore.compat.graphlearn_torch.data._topology import Topology, reversed_edges
from hopstore.compat.graphlearn_torch.data.feature import Feature
from hopstore.compat.graphlearn_torch.data.graph import Graph, checked_mode
from hopstore.compat.graphlearn_torch.typing import EdgeType, NodeType

__all__ = ["Dataset", "random_split", "rebuild_dataset", "reduce_dataset"]

_log = logging.getLogger(__name__)


class Dataset(AttributesAsItems, _ipc.Shareable):
    """Passing it to another process shares its memory. The `init_` methods do nothing with None."""

    _REBUILT = (
        *("graph", "node_features", "edge_features", "node_labels", "edge_dir"),
        *("train_idx", "val_idx", "test_idx", "_directed"),
    )

    def __init__(
        self,
        graph: Any = None,
        node_features: Any = None,
        edge_features: Any = None,
        node_labels: Any = None,
        edge_dir: str = "out",
        node_split: Any = None,
    ) -> None:
        self.graph = graph
        self.node_features = node_features
        self.edge_features = edge_features
        self.node_labels: Any = _squeezed("Dataset", "node_labels", node_labels)
        self.edge_dir = checked_direction("Dataset", edge_dir)
        self.train_idx: Any = None
        self.val_idx: Any = None
        self.test_idx: Any = None
        self._directed = False
        Dataset.init_node_split(self, node_split)

    @older_order(2, "layout", "graph_mode", "directed", "device")
    def init_graph(
        self,
        edge_index: Any = None,
        edge_ids: Any = None,
        edge_weights: Any = None,
        layout: Any = "COO",
        graph_mode: str = "ZERO_COPY",
        directed: bool = False,
        device: Any = None,
    ) -> None:
        """`layout` is that of `edge_index`. `directed` changes only what `sort_func` is given."""
        op = "Dataset.init_graph"
        if edge_index is None:
            return
        mode = checked_mode(op, "graph_mode", graph_mode)
        stored = "CSR" if checked_direction(op, self.edge_dir) == "out" else "CSC"
        if isinstance(edge_index, Mapping):
            checked_edge_types(op, edge_index)
            layout = dict.fromkeys(edge_index, layout) if isinstance(layout, str) else layout

        def make(edges: Any, edge_ids: Any, edge_weights: Any, layout: Any) -> Graph:
            given = "COO" if layout is None else layout
            graph = Graph(Topology(edges, edge_ids, edge_weights, given, stored), mode, device)
            graph.lazy_init()
            return graph

        others = {"edge_ids": edge_ids, "edge_weights": edge_weights, "layout": layout}
        self.graph, self._directed = by_type(op, make, edge_index, **others), bool(directed)

    def init_node_features(
        self,
        node_feature_data: Any = None,
        id2idx: Any = None,
        sort_func: Callable[..., Any] | None = None,
        split_ratio: Any = 0.0,
        device_group_list: Any = None,
        device: Any = None,
        with_gpu: bool = True,
        dtype: Any = None,
    ) -> None:
        """`sort_func(data, split_ratio, topo)` reorders a homogeneous graph's rows, unless `id2idx`
        is given. `dtype=None` keeps the data's."""
        op, data = "Dataset.init_node_features", node_feature_data
        if data is None:
            return
        if sort_func is not None and id2idx is None:
            if isinstance(data, Mapping):
                _log.warning("[%s] Features by type are not sorted: sort_func is left out.", op)
            elif isinstance(self.graph, Graph):
                topo = self.graph._stored
                topo = reversed_edges(topo) if self._directed else topo
                data, id2idx = sort_func(
                    _tensors.as_tensor(op, "the data", data), split_ratio, topo
                )
        placement = device_group_list, device, with_gpu
        self.node_features = _features(op, data, id2idx, split_ratio, placement, dtype)

    def init_edge_features(
        self,
        edge_feature_data: Any = None,
        id2idx: Any = None,
        split_ratio: Any = 0.0,
        device_group_list: Any = None,
        device: Any = None,
        with_gpu: bool = True,
        dtype: Any = None,
    ) -> None:
        """The rows are by edge id."""
        if edge_feature_data is not None:
            op, placement = "Dataset.init_edge_features", (device_group_list, device, with_gpu)
            made = _features(op, edge_feature_data, id2idx, split_ratio, placement, dtype)
            self.edge_features = made

    def init_node_labels(self, node_label_data: Any = None, id2idx: Any = None) -> None:
        """With `id2idx` the labels become int64 `Feature`s on the host."""
        op, data = "Dataset.init_node_labels", node_label_data
        if data is not None and id2idx is not None:
            self.node_labels = _features(op, data, id2idx, 0.0, (None, None, False), torch.int64)
        elif data is not None:
            self.node_labels = _squeezed(op, "node_label_data", data)

    def init_node_split(self, node_split: Any = None) -> None:
        """`node_split` is (train, val, test)."""
        op = "Dataset.init_node_split"
        if node_split is None:
            return
        is_listed = isinstance(node_split, tuple | list)
        found = f"{len(node_split)} items" if is_listed else type(node_split).__name__
        expect(op, is_listed and len(node_split) == 3, "(train, val, test)", found)
        self.train_idx, self.val_idx, self.test_idx = _squeezed(op, "a split", tuple(node_split))

    def random_node_split(self, num_val: float, num_test: float) -> None:
        """Split the nodes that have labels, by counts or by fractions."""
        op, labels = "Dataset.random_node_split", self.node_labels
        expect(op, labels is not None, "labels, which count the nodes", "none")
        split = by_type(op, lambda each: random_split(each.shape[0], num_val, num_test), labels)
        if isinstance(labels, Mapping):
            split = [{key: parts[i] for key, parts in split.items()} for i in range(3)]
        self.init_node_split(split)

    def build(
        self,
        edge_index: Any,
        feature_data: Any = None,
        sort_func: Callable[..., Any] | None = None,
        split_ratio: Any = 0.0,
        label: Any = None,
        device: Any = None,
        graph_mode: str = "ZERO_COPY",
        directed: bool = False,
    ) -> None:
        """Set the graph, the node features and the labels."""
        self.init_graph(edge_index, graph_mode=graph_mode, directed=directed, device=device)
        self.init_node_features(feature_data, None, sort_func, split_ratio, device=device)
        self.init_node_labels(label)

    def load_vineyard(
        self,
        vineyard_id: Any,
        vineyard_socket: str,
        edges: list[EdgeType],
        edge_weights: Any = None,
        node_features: Any = None,
        edge_features: Any = None,
        node_labels: Any = None,
    ) -> None:
        """Read a fragment's `edges`, and the columns that the other arguments name by type."""
        from hopstore.compat.graphlearn_torch.data.vineyard_utils import _load_dataset

        columns = edge_weights, node_features, edge_features, node_labels
        _load_dataset(self, vineyard_id, vineyard_socket, edges, *columns)

    def get_graph(self, etype: EdgeType | None = None) -> Any:
        return _entry("get_graph", self.graph, etype)

    def get_node_feature(self, ntype: NodeType | None = None) -> Any:
        return _entry("get_node_feature", self.node_features, ntype)

    def get_edge_feature(self, etype: EdgeType | None = None) -> Any:
        return _entry("get_edge_feature", self.edge_features, etype)

    def get_node_label(self, ntype: NodeType | None = None) -> Any:
        return _entry("get_node_label", self.node_labels, ntype)

    def get_edge_types(self) -> list[EdgeType] | None:
        return list(self.graph) if isinstance(self.graph, Mapping) else None

    def get_node_types(self) -> list[NodeType] | None:
        return node_types_of(self.graph) if isinstance(self.graph, Mapping) else None

    def share_ipc(self) -> tuple[Any, ...]:
        labels = utils.share_memory(self.node_labels)
        split = utils.share_memory((self.train_idx, self.val_idx, self.test_idx))
        held = self.graph, self.node_features, self.edge_features
        handle = _ipc.Handle((*held, labels, self.edge_dir, split))
        vars(handle)["directed"] = self._directed  # Upstream's tuple has no place for it.
        return handle

    @classmethod
    def from_ipc_handle(cls, ipc_handle: tuple[Any, ...]) -> Dataset:
        count = len(ipc_handle)
        expect("Dataset.from_ipc_handle", count in (4, 6), "a handle of 4 or 6 items", count)
        dataset = cls.__new__(cls)
        Dataset.__init__(dataset, *ipc_handle)
        dataset._directed = getattr(ipc_handle, "directed", False)
        return dataset


def _squeezed(op: str, name: str, data: Any) -> Any:
    def convert(value: Any) -> Any:
        return value if isinstance(value, Feature) else _tensors.as_tensor(op, name, value)

    return utils.squeeze(_tensors.each(data, convert))


def _features(
    op: str, data: Any, id2idx: Any, ratios: Any, placement: tuple[Any, Any, bool], dtype: Any
) -> Any:
    def make(values: Any, id2idx: Any, split_ratio: Any) -> Feature:
        rows = _tensors.as_tensor(op, "the data", values)
        ratio = 0.0 if split_ratio is None else split_ratio
        return Feature(rows, id2idx, ratio, *placement, rows.dtype if dtype is None else dtype)

    if isinstance(data, Mapping) and not isinstance(ratios, Mapping):
        ratios = dict.fromkeys(data, ratios)
    return by_type(op, make, data, id2idx=id2idx, split_ratio=ratios)


def _entry(method: str, held: Any, key: Any) -> Any:
    if not isinstance(held, Mapping):
        return held
    expect(f"Dataset.{method}", key is not None, f"one of the types {list(held)}", None)
    return held.get(key)


def rebuild_dataset(ipc_handle: tuple[Any, ...]) -> Dataset:
    return Dataset.from_ipc_handle(ipc_handle)


def reduce_dataset(dataset: Dataset) -> tuple[Any, ...]:
    return _ipc.reduction(dataset, Dataset, rebuild_dataset)


ForkingPickler.register(Dataset, reduce_dataset)
