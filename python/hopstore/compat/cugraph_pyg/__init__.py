"""cugraph-pyg's stores, tensors and loaders, over hopstore's own. See docs/cugraph-pyg.md."""

from hopstore.compat.cugraph_pyg import data, loader, sampler, tensor, utils
from hopstore.compat.pylibwholegraph import __git_commit__, __version__

__all__ = ["__git_commit__", "__version__", "data", "loader", "sampler", "tensor", "utils"]
