"""Tensors that all ranks hold together."""

from typing import TYPE_CHECKING

from hopstore.compat.cugraph_pyg import _lacking

__all__ = ["DistEmbedding", "DistMatrix", "DistTensor", "empty", "is_empty"]

if TYPE_CHECKING or (_missing := _lacking.missing_dependency()) is None:
    from hopstore.compat.cugraph_pyg.tensor.dist_matrix import DistMatrix
    from hopstore.compat.cugraph_pyg.tensor.dist_tensor import DistEmbedding, DistTensor
    from hopstore.compat.cugraph_pyg.tensor.utils import empty, is_empty
else:
    globals().update({name: _lacking.needing(_missing, name) for name in __all__})
