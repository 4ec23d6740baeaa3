"""Graphs, features, and the dataset that holds them."""

from hopstore.compat.graphlearn_torch.data.dataset import (
    Dataset,
    random_split,
    rebuild_dataset,
    reduce_dataset,
)
from hopstore.compat.graphlearn_torch.data.feature import (
    DeviceGroup,
    Feature,
    rebuild_feature,
    reduce_feature,
)
from hopstore.compat.graphlearn_torch.data.graph import (
    CSRTopo,
    Graph,
    Topology,
    rebuild_graph,
    reduce_graph,
)
from hopstore.compat.graphlearn_torch.data.reorder import sort_by_in_degree
from hopstore.compat.graphlearn_torch.data.unified_tensor import UnifiedTensor

__all__ = [
    "CSRTopo",
    "Dataset",
    "DeviceGroup",
    "Feature",
    "Graph",
    "Topology",
    "UnifiedTensor",
    "random_split",
    "rebuild_dataset",
    "rebuild_feature",
    "rebuild_graph",
    "reduce_dataset",
    "reduce_feature",
    "reduce_graph",
    "sort_by_in_degree",
]
