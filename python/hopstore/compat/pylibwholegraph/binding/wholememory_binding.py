"""The low-level module, which upstream's code imports as `wmb`."""

from hopstore.compat.pylibwholegraph.binding._communicator import (
    PyWholeMemoryComm,
    destroy_communicator,
    equal_partition_plan,
    finalize,
    fork_get_gpu_count,
    init,
)
from hopstore.compat.pylibwholegraph.binding._embedding import PyWholeMemoryEmbedding
from hopstore.compat.pylibwholegraph.binding._enums import (
    WholeMemoryAccessType,
    WholeMemoryDataType,
    WholeMemoryDistributedBackend,
    WholeMemoryLogLevel,
    WholeMemoryMemoryLocation,
    WholeMemoryMemoryType,
    WholeMemoryOptimizerType,
)
from hopstore.compat.pylibwholegraph.binding._env import (
    WrappedLocalTensor,
    wholememory_env_test_cython_op,
)
from hopstore.compat.pylibwholegraph.binding._handle import PyWholeMemoryHandle, free, malloc
from hopstore.compat.pylibwholegraph.binding._tensor import (
    PyWholeMemoryTensor,
    create_wholememory_array,
    create_wholememory_matrix,
    destroy_wholememory_tensor,
    py_get_wholememory_tensor_count,
)

__all__ = [
    "PyWholeMemoryComm",
    "PyWholeMemoryEmbedding",
    "PyWholeMemoryHandle",
    "PyWholeMemoryTensor",
    "WholeMemoryAccessType",
    "WholeMemoryDataType",
    "WholeMemoryDistributedBackend",
    "WholeMemoryLogLevel",
    "WholeMemoryMemoryLocation",
    "WholeMemoryMemoryType",
    "WholeMemoryOptimizerType",
    "WrappedLocalTensor",
    "create_wholememory_array",
    "create_wholememory_matrix",
    "destroy_communicator",
    "destroy_wholememory_tensor",
    "equal_partition_plan",
    "finalize",
    "fork_get_gpu_count",
    "free",
    "init",
    "malloc",
    "py_get_wholememory_tensor_count",
    "wholememory_env_test_cython_op",
]
