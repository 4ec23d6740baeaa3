"""Ends torch's process groups without gloo's deadlock.

A gloo backend's destructor waits for its worker threads, and a worker that has just finished a
collective needs the GIL to drop its tensors. In torch 2.7 a group is destroyed with the GIL held,
so the two wait for each other.
"""

import contextlib
import sys
import threading
import time
from pathlib import Path
from typing import Any

_PATIENCE_SECONDS = 1.0


def destroy_default_group() -> None:
    """Do what `destroy_process_group()` does, if there is a group."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return
    # A backend's own Python object is destroyed without the GIL, so those outlive the groups.
    backends = _backends(distributed)
    distributed.destroy_process_group()
    backends.clear()
    # A group that the caller still holds, as a DistributedDataParallel model does, ends later and
    # with the GIL. Its workers must be idle by then.
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while _has_busy_worker() and time.monotonic() < deadline:
        time.sleep(0.001)


def _backends(distributed: Any) -> list[Any]:
    groups = distributed.distributed_c10d._world.pg_map
    return [group._get_backend(device) for group in groups for device in group._device_types]


def _has_busy_worker() -> bool:
    """Look at all threads that are not Python's, since torch 2.7 gives its workers no name.

    Reading releases the GIL, so one that waits for it shows as running.
    """
    pythons = {str(thread.native_id) for thread in threading.enumerate()}
    pythons.add(str(threading.get_native_id()))  # The list's may be from before a fork.
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # It has just ended.
            state = (task / "stat").read_bytes().rpartition(b") ")[2][:1]
            if state == b"R" and task.name not in pythons:
                return True
    return False
