"""cugraph-pyg's stores."""

from typing import TYPE_CHECKING

from hopstore.compat.cugraph_pyg import _lacking

__all__ = ["FeatureStore", "GraphStore", "WholeFeatureStore"]

if TYPE_CHECKING or (_missing := _lacking.missing_dependency()) is None:
    from hopstore.compat.cugraph_pyg.data.feature_store import FeatureStore, WholeFeatureStore
    from hopstore.compat.cugraph_pyg.data.graph_store import GraphStore
else:
    globals().update({name: _lacking.needing(_missing, name) for name in __all__})
