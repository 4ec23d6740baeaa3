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
    from hopstore.io.checkpoints.checkpoint import Checkpoint, open_checkpoint
    from hopstore.io.checkpoints.load import load_checkpoint
    from hopstore.io.checkpoints.save import save_checkpoint
    from hopstore.io.dataset import Dataset
    from hopstore.io.dataset import open_dataset as open
    from hopstore.io.saving.save import save

__version__: str = _core.version

__all__ = [
    "Checkpoint",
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
    "load_checkpoint",
    "num_gpus",
    "open",
    "open_checkpoint",
    "save",
    "save_checkpoint",
    "set_num_threads",
    "set_pool_limit",
]

_LAZY = {
    "Checkpoint": ("hopstore.io.checkpoints.checkpoint", "Checkpoint"),
    "Dataset": ("hopstore.io.dataset", "Dataset"),
    "load_checkpoint": ("hopstore.io.checkpoints.load", "load_checkpoint"),
    "open": ("hopstore.io.dataset", "open_dataset"),
    "open_checkpoint": ("hopstore.io.checkpoints.checkpoint", "open_checkpoint"),
    "save": ("hopstore.io.saving.save", "save"),
    "save_checkpoint": ("hopstore.io.checkpoints.save", "save_checkpoint"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'hopstore' has no attribute {name!r}")
        module, attribute = _LAZY[name]
        return getattr(import_module(module), attribute)
