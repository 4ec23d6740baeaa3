"""Finds out which rank of which job this process is, from whatever started it."""

from __future__ import annotations

import datetime
import itertools
import os
import sys
import time
from typing import Any, NamedTuple

from hopstore import _checks, _core

_OP = "init"


class _Launcher(NamedTuple):
    """The names of its variables."""

    rank: str
    size: str
    local_size: str
    job: tuple[str, ...]  # Without any of these, a job's ranks are those with one parent.


_RESTARTS = "TORCHELASTIC_RESTART_COUNT"

_LAUNCHERS = (
    _Launcher(
        "RANK",
        "WORLD_SIZE",
        "LOCAL_WORLD_SIZE",
        ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", _RESTARTS),
    ),
    _Launcher(
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
        ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
    ),
    _Launcher("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", ()),
)

_THIS_HOST = ("", "localhost", "127.0.0.1", "::1")

_calls = itertools.count()
_stores: dict[int, Any] = {}  # By process, since a forked child inherits it.


def connect(timeout: float) -> _core.Communicator:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        store = distributed.distributed_c10d._get_default_store()
        return _in_store(store, distributed.get_rank(), distributed.get_world_size(), timeout)
    for launcher in _LAUNCHERS:
        if launcher.rank in os.environ or launcher.size in os.environ:
            return _from_variables(launcher, timeout)
    return _core.Communicator(_core.create_unique_id(), 0, 1, timeout)


def rank_and_size() -> tuple[int, int]:
    """Return what the launcher's variables say, without meeting the other ranks."""
    for launcher in _LAUNCHERS:
        if launcher.rank in os.environ or launcher.size in os.environ:
            size = _number(launcher.size)
            return _number(launcher.rank) if size != 1 or launcher.rank in os.environ else 0, size
    return 0, 1


def _number(name: str) -> int:
    try:
        return int(os.environ[name])
    except (KeyError, ValueError):
        raise ValueError(
            f"[{_OP}] Expected the launcher to set {name} to an integer, got "
            f"{os.environ.get(name)!r}."
        ) from None


def _from_variables(launcher: _Launcher, timeout: float) -> _core.Communicator:
    rank, size = rank_and_size()
    if size == 1:
        return _core.Communicator(_core.create_unique_id(), rank, 1, timeout)
    if launcher is _LAUNCHERS[0] and 0 <= rank < size and _may_span_hosts(launcher, size):
        return _in_store(_store_of_launcher(timeout), rank, size, timeout)
    # Under mpirun on several hosts, the core turns to MPI by itself.
    job = [os.environ[name] for name in launcher.job if name in os.environ] or os.getppid()
    return _core.Communicator(_core.named_unique_id(f"{job} {next(_calls)}"), rank, size, timeout)


def _may_span_hosts(launcher: _Launcher, size: int) -> bool:
    if "HOPSTORE_HOST_ID" in os.environ:
        return True
    if launcher.local_size in os.environ:
        return _number(launcher.local_size) != size
    return os.environ.get("MASTER_ADDR", "") not in _THIS_HOST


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
        return _core.Communicator(bytes.fromhex(entries[0][0].decode()), rank, size, timeout)
    from hopstore import _gloo

    return _gloo.connect(store, f"{prefix}/{call}/gloo", rank, size, timeout)
