"""Batches of sampled nodes."""

from hopstore.compat.graphlearn_torch._lacking import lacking
from hopstore.compat.graphlearn_torch.loader.neighbor_loader import NeighborLoader

LinkLoader = lacking("LinkLoader")
LinkNeighborLoader = lacking("LinkNeighborLoader")
SubGraphLoader = lacking("SubGraphLoader")

__all__ = ["LinkLoader", "LinkNeighborLoader", "NeighborLoader", "SubGraphLoader"]
