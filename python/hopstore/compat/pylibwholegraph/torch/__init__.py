"""WholeGraph's interface for torch."""

from hopstore.compat.pylibwholegraph.torch.comm import (
    WholeMemoryCommunicator,
    create_group_communicator,
    destroy_communicator,
    get_global_communicator,
    get_local_device_communicator,
    get_local_mnnvl_communicator,
    get_local_node_communicator,
    split_communicator,
)
from hopstore.compat.pylibwholegraph.torch.distributed_launch import (
    add_distributed_launch_options,
    distributed_launch,
    get_local_rank,
    get_local_size,
    get_rank,
    get_world_size,
)
from hopstore.compat.pylibwholegraph.torch.embedding import (
    WholeMemoryCachePolicy,
    WholeMemoryEmbedding,
    WholeMemoryEmbeddingModule,
    WholeMemoryOptimizer,
    create_builtin_cache_policy,
    create_embedding,
    create_embedding_from_filelist,
    create_wholememory_cache_policy,
    create_wholememory_optimizer,
    destroy_embedding,
    destroy_wholememory_cache_policy,
    destroy_wholememory_optimizer,
)
from hopstore.compat.pylibwholegraph.torch.graph_structure import GraphStructure
from hopstore.compat.pylibwholegraph.torch.initialize import (
    finalize,
    init,
    init_torch_env,
    init_torch_env_and_create_wm_comm,
)
from hopstore.compat.pylibwholegraph.torch.tensor import (
    WholeMemoryTensor,
    create_wholememory_tensor,
    create_wholememory_tensor_from_filelist,
    destroy_wholememory_tensor,
)
from hopstore.compat.pylibwholegraph.torch.utils import get_part_file_list, get_part_file_name
from hopstore.compat.pylibwholegraph.torch.wholegraph_env import compile_cpp_extension

__all__ = [
    "GraphStructure",
    "WholeMemoryCachePolicy",
    "WholeMemoryCommunicator",
    "WholeMemoryEmbedding",
    "WholeMemoryEmbeddingModule",
    "WholeMemoryOptimizer",
    "WholeMemoryTensor",
    "add_distributed_launch_options",
    "compile_cpp_extension",
    "create_builtin_cache_policy",
    "create_embedding",
    "create_embedding_from_filelist",
    "create_group_communicator",
    "create_wholememory_cache_policy",
    "create_wholememory_optimizer",
    "create_wholememory_tensor",
    "create_wholememory_tensor_from_filelist",
    "destroy_communicator",
    "destroy_embedding",
    "destroy_wholememory_cache_policy",
    "destroy_wholememory_optimizer",
    "destroy_wholememory_tensor",
    "distributed_launch",
    "finalize",
    "get_global_communicator",
    "get_local_device_communicator",
    "get_local_mnnvl_communicator",
    "get_local_node_communicator",
    "get_local_rank",
    "get_local_size",
    "get_part_file_list",
    "get_part_file_name",
    "get_rank",
    "get_world_size",
    "init",
    "init_torch_env",
    "init_torch_env_and_create_wm_comm",
    "split_communicator",
]
