"""Ends torch's process groups without gloo's deadlock."""

import sys
from typing import Any


def destroy_default_group() -> None:
    """Do what `destroy_process_group()` does, if there is a group.

    A gloo backend's destructor joins its worker threads, and a worker that has just finished a
    collective needs the GIL to drop its tensors. In torch 2.7 a group is destroyed with the GIL
    held, so the two wait for each other. A backend's own Python object is destroyed without the
    GIL, so here those outlive the groups. A group that the caller still holds, as a
    DistributedDataParallel model does, ends when the caller drops it.
    """
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return
    backends = _backends(distributed)
    distributed.destroy_process_group()
    backends.clear()


def _backends(distributed: Any) -> list[Any]:
    groups = distributed.distributed_c10d._world.pg_map
    return [group._get_backend(device) for group in groups for device in group._device_types]
