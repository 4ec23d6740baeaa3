"""cugraph-pyg's loaders."""

from typing import TYPE_CHECKING

from hopstore.compat.cugraph_pyg import _lacking

__all__ = ["LinkLoader", "LinkNeighborLoader", "NeighborLoader", "NodeLoader"]

if TYPE_CHECKING or (_missing := _lacking.missing_dependency()) is None:
    from hopstore.compat.cugraph_pyg.loader.link_loader import LinkLoader
    from hopstore.compat.cugraph_pyg.loader.link_neighbor_loader import LinkNeighborLoader
    from hopstore.compat.cugraph_pyg.loader.neighbor_loader import NeighborLoader
    from hopstore.compat.cugraph_pyg.loader.node_loader import NodeLoader
else:
    globals().update({name: _lacking.needing(_missing, name) for name in __all__})
