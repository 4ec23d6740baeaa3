"""What cugraph-pyg offers its own modules and tests."""

from hopstore.compat.cugraph_pyg.utils import imports

__all__ = ["imports"]
