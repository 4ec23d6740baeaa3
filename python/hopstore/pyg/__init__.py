"""Drop-in loaders and stores for PyTorch Geometric that need neither pyg-lib nor torch-sparse."""

from hopstore._checks import require_module

require_module("hopstore.pyg", "torch", extra="pyg")
require_module("hopstore.pyg", "torch_geometric", extra="pyg")

from hopstore.pyg.feature_store import FeatureStore  # noqa: E402
from hopstore.pyg.graph_store import GraphStore  # noqa: E402
from hopstore.pyg.link_loader import LinkNeighborLoader  # noqa: E402
from hopstore.pyg.neighbor_loader import NeighborLoader  # noqa: E402
from hopstore.pyg.sampler import NeighborSampler  # noqa: E402

__all__ = ["FeatureStore", "GraphStore", "LinkNeighborLoader", "NeighborLoader", "NeighborSampler"]
