"""hopstore: the data layer for training graph neural networks.

Importing it loads none of NumPy, torch and pyarrow. The PyG loaders are in `hopstore.pyg`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hopstore import _core
from hopstore._core import CommError, GpuError
from hopstore.comm import Communicator, init
from hopstore.graph import Graph, Sample
from hopstore.settings import (
    get_num_threads,
    get_pool_limit,
    num_gpus,
    set_num_threads,
    set_pool_limit,
)
from hopstore.table import Table

if TYPE_CHECKING:
    from hopstore.io.dataset import Dataset
    from hopstore.io.dataset import open_dataset as open
    from hopstore.io.saving.save import save

__version__: str = _core.version

__all__ = [
    "CommError",
    "Communicator",
    "Dataset",
    "GpuError",
    "Graph",
    "Sample",
    "Table",
    "get_num_threads",
    "get_pool_limit",
    "init",
    "num_gpus",
    "open",
    "save",
    "set_num_threads",
    "set_pool_limit",
]

_LAZY = {
    "Dataset": ("hopstore.io.dataset", "Dataset"),
    "open": ("hopstore.io.dataset", "open_dataset"),
    "save": ("hopstore.io.saving.save", "save"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'hopstore' has no attribute {name!r}")
        module, attribute = _LAZY[name]
        return getattr(import_module(module), attribute)
