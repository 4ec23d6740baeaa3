"""Communicators. The shared ones that cover the same ranks are one object."""

from __future__ import annotations

import os
import sys

import hopstore
from hopstore import _checks
from hopstore.comm import Communicator
from hopstore.compat.pylibwholegraph._errors import expect
from hopstore.compat.pylibwholegraph.binding import _communicator
from hopstore.compat.pylibwholegraph.binding._communicator import PyWholeMemoryComm, require_comm
from hopstore.compat.pylibwholegraph.torch import utils

_shared: dict[str, WholeMemoryCommunicator] = {}

os.register_at_fork(after_in_child=_shared.clear)  # A communicator serves no child.


class WholeMemoryCommunicator:
    def __init__(self, wmb_comm: PyWholeMemoryComm) -> None:
        self._inner = wmb_comm

    @property
    def wmb_comm(self) -> PyWholeMemoryComm | None:
        """The low-level object, or None once it is destroyed."""
        return None if self._inner.is_destroyed else self._inner

    @property
    def native(self) -> Communicator:
        """The same ranks, for hopstore's own API."""
        return self._inner.native

    def get_rank(self) -> int:
        return self._inner.get_rank()

    def get_size(self) -> int:
        return self._inner.get_size()

    def get_clique_info(self) -> tuple[bool, int, int, int, int, int]:
        return self._inner.get_clique_info()

    def barrier(self) -> None:
        self._inner.barrier()

    def support_type_location(self, memory_type: str, memory_location: str) -> bool:
        return self._inner.support_type_location(
            utils.str_to_wmb_wholememory_memory_type(memory_type),
            utils.str_to_wmb_wholememory_location(memory_location),
        )

    def destroy(self) -> None:
        """Free the tensors on it too. It waits for no rank."""
        _communicator.destroy_communicator(self._inner)

    @property
    def distributed_backend(self) -> str:
        return self._inner.get_distributed_backend().name[2:].lower()

    @distributed_backend.setter
    def distributed_backend(self, value: str) -> None:
        backend = utils.str_to_wmb_wholememory_distributed_backend_type(value)
        self._inner.set_distributed_backend(backend)


def _wrap(native: Communicator) -> WholeMemoryCommunicator:
    return WholeMemoryCommunicator(PyWholeMemoryComm(native))


def _cached(name: str) -> WholeMemoryCommunicator | None:
    comm = _shared.get(name)
    return None if comm is None or comm.wmb_comm is None else comm


def _is_of_another_group(comm: WholeMemoryCommunicator) -> bool:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return False
    ranks: tuple[int, int] = distributed.get_rank(), distributed.get_world_size()
    return ranks != (comm.get_rank(), comm.get_size())


def set_world_info(world_rank: int, world_size: int, local_rank: int, local_size: int) -> None:
    """Only the world's size is kept, to be checked. The rest is found out from the launcher."""
    _communicator.declared_size = _checks.integer("init", "world_size", world_size)


def reset_communicators() -> None:
    """Forget the shared communicators and the world's size."""
    _shared.clear()
    _communicator.declared_size = None


def take_global_communicator() -> Communicator | None:
    """Destroy the global communicator, if there is one, but return the native one still open."""
    comm = _cached("global")
    return None if comm is None else comm._inner.detach()


def get_global_communicator(distributed_backend: str = "nccl") -> WholeMemoryCommunicator:
    """The ranks that `hopstore.init` finds. Collective at its first call."""
    op = "get_global_communicator"
    comm = _cached("global")
    if comm is not None and not _is_of_another_group(comm):
        if distributed_backend != "nccl":
            comm.distributed_backend = distributed_backend
        return comm
    comm = _wrap(hopstore.init())
    with comm.native.together(op):
        comm.distributed_backend = distributed_backend
        if (declared := _communicator.declared_size) not in (None, comm.get_size()):
            raise ValueError(
                f"[{op}] Expected the {declared} ranks that init was told of, got "
                f"{comm.get_size()}. Start torch.distributed first, or use init_torch_env."
            )
    _shared.pop("node", None)
    _shared["global"] = comm
    return comm


def get_local_node_communicator() -> WholeMemoryCommunicator:
    """The ranks of this host. If there are several, its first call is collective over the world."""
    world = get_global_communicator()
    if world.native.num_hosts == 1:
        return world
    if (comm := _cached("node")) is None:
        own = world.native.split(world.native.host)
        assert own is not None
        comm = _shared["node"] = _wrap(own) if own.size > 1 else get_local_device_communicator()
    return comm


def get_local_device_communicator() -> WholeMemoryCommunicator:
    """This rank alone."""
    world = get_global_communicator()
    if world.get_size() == 1:
        return world
    comm = _shared["device"] = _cached("device") or _wrap(
        Communicator(Communicator.unique_id(), 0, 1)
    )
    return comm


def get_local_mnnvl_communicator() -> WholeMemoryCommunicator:
    raise RuntimeError(
        "[get_local_mnnvl_communicator] Expected a multi-node NVLink domain, got none."
    )


def create_group_communicator(
    group_size: int = -1, comm_stride: int = 1
) -> WholeMemoryCommunicator:
    """Collective over the world.

    In each block of `group_size * comm_stride` ranks, those that are equal modulo `comm_stride`
    form a group.
    """
    op, world = "create_group_communicator", get_global_communicator().native
    with world.together(op):
        size = _checks.integer(op, "group_size", group_size)
        stride = _checks.integer(op, "comm_stride", comm_stride)
        size = world.size if size == -1 else size
        expect(
            op,
            size > 0 and stride > 0 and world.size % (size * stride) == 0,
            f"group_size * comm_stride to divide the world's {world.size} ranks",
            f"{size} * {stride}",
        )
        world.require_same(op, group_size=size, comm_stride=stride)
        group = world.split(world.rank // (size * stride) * stride + world.rank % stride)
    assert group is not None
    return _wrap(group)


def split_communicator(
    comm: WholeMemoryCommunicator, color: int, key: int = 0
) -> WholeMemoryCommunicator | None:
    """Collective. A rank with a negative `color` takes part, and gets None."""
    op = "split_communicator"
    native = require_comm(op, comm).native
    with native.together(op):
        group = native.split(_checks.integer(op, "color", color), key)
    return None if group is None else _wrap(group)


def destroy_communicator(wm_comm: WholeMemoryCommunicator | None) -> None:
    if wm_comm is not None:
        wm_comm.destroy()


def comm_set_distributed_backend(
    wm_comm: WholeMemoryCommunicator, distributed_backend: str
) -> None:
    wm_comm.distributed_backend = distributed_backend
