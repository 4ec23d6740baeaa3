"""Finds out which rank of which job this process is, from whatever started it."""

from __future__ import annotations

import datetime
import os
import sys
import time
from typing import Any

from hopstore import _checks, _core

_OP = "init"
_RESTARTS = "TORCHELASTIC_RESTART_COUNT"

_stores: dict[int, Any] = {}  # By process, since a forked child inherits it.


def connect(timeout: float) -> _core.Communicator:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        store = distributed.distributed_c10d._get_default_store()
        return _in_store(store, distributed.get_rank(), distributed.get_world_size(), timeout)
    launch = _core.find_launch()
    if launch.is_torchrun and launch.may_span_hosts and 0 <= launch.rank < launch.size:
        return _in_store(_store_of_launcher(timeout), launch.rank, launch.size, timeout)
    return _core.launched(timeout)


def rank_and_size() -> tuple[int, int]:
    """Return what the launcher's variables say, without meeting the other ranks."""
    launch = _core.find_launch()
    return launch.rank, launch.size


def _store_of_launcher(timeout: float) -> Any:
    """Return the store that `init_process_group` would use, and can still use afterwards."""
    if (process := os.getpid()) not in _stores:
        for name in ("MASTER_ADDR", "MASTER_PORT"):
            if not os.environ.get(name):
                raise ValueError(
                    f"[{_OP}] Expected the launcher to set {name} for ranks on several hosts, got "
                    "none."
                )
        distributed = _checks.require_module(_OP, "torch", extra="torch").distributed
        patience = datetime.timedelta(seconds=min(timeout, 1e6))
        try:
            _stores[process] = next(distributed.rendezvous("env://", timeout=patience))[0]
        except RuntimeError as error:
            raise _core.CommError(
                f"[{_OP}] Expected all ranks to join torch's store at {os.environ['MASTER_ADDR']} "
                f"within the timeout of {timeout:g} s, but they did not. torch says: {error}"
            ) from error
    return _stores[process]


def _in_store(store: Any, rank: int, size: int, timeout: float) -> _core.Communicator:
    """Meet in torch's store, which unlike a collective needs no GPU and can be given up."""
    if size == 1:
        return _core.Communicator(_core.create_unique_id(), 0, 1, timeout)
    deadline = time.monotonic() + timeout
    try:
        # torchrun's store outlives groups and processes, so it is what counts the calls.
        prefix = f"hopstore/{os.environ.get(_RESTARTS)}"
        call = store.add(f"{prefix}/calls/{rank}", 1)
        keys = [f"{prefix}/{call}/{other}" for other in range(size)]
        store.set(keys[rank], f"{_core.create_unique_id().hex()} {_core.host_name()}")
        while not (met := store.check(keys)) and time.monotonic() < deadline:
            time.sleep(0.005)
        late = [] if met else [i for i, key in enumerate(keys) if not store.check([key])]
        entries = [] if late else [store.get(key).split(b" ", 1) for key in keys]
    except RuntimeError as error:
        raise _core.CommError(
            f"[{_OP}] Expected torch's store to answer, but it did not. Rank 0 holds it as a rule, "
            f"and may have exited. torch says: {error}"
        ) from error
    if late:
        raise _core.CommError(
            f"[{_OP}] Expected all {size} ranks to join within the timeout of {timeout:g} s, but "
            f"{'rank' if len(late) == 1 else 'ranks'} {', '.join(map(str, late))} did not."
        )
    if len({host for _, host in entries}) == 1:
        return _core.meet_on_this_host(entries[0][0].decode(), rank, size, timeout)
    from hopstore import _gloo

    return _gloo.connect(store, f"{prefix}/{call}/gloo", rank, size, timeout)
