"""Finds out which rank of which job this process is, from whatever started it."""

from __future__ import annotations

import itertools
import os
import sys
import time
from typing import Any, NamedTuple

from hopstore import _core

_OP = "init"


class Ranks(NamedTuple):
    unique_id: bytes
    rank: int
    size: int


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

_calls = itertools.count()


def find_ranks(timeout: float) -> Ranks:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return _from_group(distributed, timeout)
    for launcher in _LAUNCHERS:
        if launcher.rank in os.environ or launcher.size in os.environ:
            return _from_variables(launcher)
    return Ranks(_core.create_unique_id(), 0, 1)


def _number(name: str) -> int:
    try:
        return int(os.environ[name])
    except (KeyError, ValueError):
        raise ValueError(
            f"[{_OP}] Expected the launcher to set {name} to an integer, got "
            f"{os.environ.get(name)!r}."
        ) from None


def _from_variables(launcher: _Launcher) -> Ranks:
    size = _number(launcher.size)
    if size == 1:
        rank = _number(launcher.rank) if launcher.rank in os.environ else 0
        return Ranks(_core.create_unique_id(), rank, 1)
    if launcher.local_size in os.environ and (here := _number(launcher.local_size)) != size:
        raise NotImplementedError(
            f"[{_OP}] This release supports only ranks on one host, got {here} of {size} here."
        )
    job = [os.environ[name] for name in launcher.job if name in os.environ] or os.getppid()
    return Ranks(_core.named_unique_id(f"{job} {next(_calls)}"), _number(launcher.rank), size)


def _from_group(distributed: Any, timeout: float) -> Ranks:
    """Meet in the group's store, which unlike a collective needs no GPU and can be given up."""
    rank, size = distributed.get_rank(), distributed.get_world_size()
    if size == 1:
        return Ranks(_core.create_unique_id(), 0, 1)
    store = distributed.distributed_c10d._get_default_store()
    deadline = time.monotonic() + timeout
    try:
        # torchrun's store outlives groups and processes, so it is what counts the calls.
        prefix = f"hopstore/{os.environ.get(_RESTARTS)}"
        call = store.add(f"{prefix}/calls/{rank}", 1)
        keys = [f"{prefix}/{call}/{other}" for other in range(size)]
        store.set(keys[rank], f"{_core.host_identity()} {_core.create_unique_id().hex()}")
        while not (met := store.check(keys)) and time.monotonic() < deadline:
            time.sleep(0.005)
        late = [] if met else [i for i, key in enumerate(keys) if not store.check([key])]
        entries = [] if late else [store.get(key).decode().split() for key in keys]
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
    hosts = [host for host, _ in entries]
    if len(set(hosts)) > 1:
        raise NotImplementedError(
            f"[{_OP}] This release supports only ranks on one host and in one network namespace, "
            f"got {hosts.count(hosts[rank])} of {size} here."
        )
    return Ranks(bytes.fromhex(entries[0][1]), rank, size)
