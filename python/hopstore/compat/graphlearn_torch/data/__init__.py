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
from hopstore.compat.graphlearn_torch.data.table_dataset import (
    TableDataset,
    rebuild_table_dataset,
    reduce_table_dataset,
)
from hopstore.compat.graphlearn_torch.data.unified_tensor import UnifiedTensor
from hopstore.compat.graphlearn_torch.data.vineyard_utils import (
    VineyardGid2Lid,
    get_frag_vertex_num,
    get_frag_vertex_offset,
    load_edge_feature_from_vineyard,
    load_vertex_feature_from_vineyard,
    vineyard_to_csr,
)

__all__ = [
    "CSRTopo",
    "Dataset",
    "DeviceGroup",
    "Feature",
    "Graph",
    "TableDataset",
    "Topology",
    "UnifiedTensor",
    "VineyardGid2Lid",
    "get_frag_vertex_num",
    "get_frag_vertex_offset",
    "load_edge_feature_from_vineyard",
    "load_vertex_feature_from_vineyard",
    "random_split",
    "rebuild_dataset",
    "rebuild_feature",
    "rebuild_graph",
    "rebuild_table_dataset",
    "reduce_dataset",
    "reduce_feature",
    "reduce_graph",
    "reduce_table_dataset",
    "sort_by_in_degree",
    "vineyard_to_csr",
]
