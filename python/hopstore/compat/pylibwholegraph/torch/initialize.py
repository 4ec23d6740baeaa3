"""Starts and ends a job."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from hopstore import _checks, _torch_group
from hopstore.compat import _placement
from hopstore.compat._torch import torch
from hopstore.compat.pylibwholegraph.binding import _communicator, wholememory_binding
from hopstore.compat.pylibwholegraph.torch import comm, utils
from hopstore.compat.pylibwholegraph.torch.comm import WholeMemoryCommunicator

DEFAULT_MASTER = {"MASTER_ADDR": "localhost", "MASTER_PORT": "12335"}

_kept_store: list[Any] = []


def init(
    world_rank: int, world_size: int, local_rank: int, local_size: int, wm_log_level: str = "info"
) -> None:
    """Not collective. The caller starts `torch.distributed`."""
    level = utils.str_to_wmb_wholememory_log_level(wm_log_level)
    _communicator.check_init(level)
    _check_rank("init", world_rank, world_size)
    comm.set_world_info(world_rank, world_size, local_rank, local_size)
    wholememory_binding.init(0, level)


def init_torch_env(
    world_rank: int, world_size: int, local_rank: int, local_size: int, wm_log_level: str = "info"
) -> None:
    """Collective. Also select a GPU, if there is one, and start torch's group, if there is none."""
    init_torch_env_and_create_wm_comm(
        world_rank, world_size, local_rank, local_size, wm_log_level=wm_log_level
    )


def init_torch_env_and_create_wm_comm(
    world_rank: int,
    world_size: int,
    local_rank: int,
    local_size: int,
    distributed_backend_type: str = "nccl",
    wm_log_level: str = "info",
) -> tuple[WholeMemoryCommunicator, WholeMemoryCommunicator]:
    """Do as `init_torch_env`, and return the global communicator and the node's."""
    op, distributed = "init_torch_env", torch.distributed
    backend = _select_gpu(
        _checks.integer(op, "local_rank", local_rank), _checks.integer(op, "local_size", local_size)
    )
    if not distributed.is_initialized():
        _check_rank(op, world_rank, world_size)
        os.environ.update(RANK=str(world_rank), WORLD_SIZE=str(world_size))
        for name, value in DEFAULT_MASTER.items():
            if name not in os.environ and world_rank == 0:
                print(f"[{op}] {name} is not set, so it is {value}.")
            os.environ.setdefault(name, value)
        distributed.init_process_group(backend, init_method="env://")
    comm.set_world_info(world_rank, distributed.get_world_size(), local_rank, local_size)
    world = comm.get_global_communicator()
    with world.native.together(op):
        if (world_rank, world_size) != (world.get_rank(), world.get_size()):
            raise ValueError(
                f"[{op}] Expected rank {world.get_rank()} of {world.get_size()}, as in torch's "
                f"running group, got {world_rank!r} of {world_size!r}."
            )
        _communicator.check_init(utils.str_to_wmb_wholememory_log_level(wm_log_level))
        world.distributed_backend = distributed_backend_type
    os.environ.update(RANK=str(world_rank), WORLD_SIZE=str(world_size))
    init(world_rank, world_size, local_rank, local_size, wm_log_level)
    return world, comm.get_local_node_communicator()


def finalize() -> None:
    """Collective. Destroy all communicators, their tensors, and torch's process groups.

    Everything else ends before the one wait, so a rank that is still in another call raises.
    """
    world = comm.take_global_communicator()
    try:
        comm.reset_communicators()
        wholememory_binding.finalize()
        spans_hosts = world is not None and world.num_hosts > 1
        with _keeping_store() if spans_hosts else contextlib.nullcontext():
            _torch_group.destroy_default_group()
        if world is not None and world.is_open:
            # Or a fast rank's next init could join the store that rank 0 is about to close.
            world.core.barrier("finalize")
    finally:
        if world is not None:
            world.close()


@contextlib.contextmanager
def _keeping_store() -> Iterator[None]:
    """Leave torch's store open when its groups end, and have the next ones take unused keys.

    Across hosts the last barrier needs that store, so nothing could tell a rank that it has closed.
    """
    state: Any = torch.distributed.distributed_c10d
    if not state.is_initialized():
        yield
        return
    _kept_store[:], count = [state._get_default_store()], state._world.group_count
    yield
    state._world.group_count = count


def _check_rank(op: str, rank: int, size: int) -> None:
    if not 0 <= _checks.integer(op, "world_rank", rank) < _checks.integer(op, "world_size", size):
        raise ValueError(f"[{op}] Expected 0 <= world_rank < world_size, got {rank} and {size}.")


def _select_gpu(local_rank: int, local_size: int) -> str:
    """Return the backend of torch's group. NCCL refuses ranks that share a GPU."""
    if not _placement.has_gpu():
        return "gloo"
    count = torch.cuda.device_count()
    torch.set_num_threads(1)
    torch.cuda.set_device(local_rank % count)
    is_shared = local_size > count or "HOPSTORE_HOST_ID" in os.environ  # Its hosts are one machine.
    return "nccl" if not is_shared and torch.distributed.is_nccl_available() else "gloo"
