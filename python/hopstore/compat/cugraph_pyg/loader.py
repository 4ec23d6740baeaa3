"""cugraph-pyg's loaders, which this release lacks."""

from hopstore.compat.cugraph_pyg._lacking import not_offered

NodeLoader = not_offered("NodeLoader")
NeighborLoader = not_offered("NeighborLoader")
LinkLoader = not_offered("LinkLoader")
LinkNeighborLoader = not_offered("LinkNeighborLoader")
