"""Carries a communicator's messages between hosts over torch's gloo.

Each communicator has a group and a thread of its own, so its traffic never meets the user's
collectives. Sends and receives name their rank, which is how a failure can name it too.
"""

from __future__ import annotations

import contextlib
import datetime
import os
import threading
import time
from collections.abc import Callable
from multiprocessing.util import Finalize
from typing import Any

import torch
import torch.distributed
from torch.utils.dlpack import from_dlpack

from hopstore import _core
from hopstore._ending import Ending, ScriptWatch

_STORE_SECONDS = 1.0  # The store may be behind the very link that is cut.
_SETTLE_SECONDS = 0.25
_EXIT_SECONDS = 3.0
_UNSURE_SECONDS = 3.0  # How long a rank that may have failed waits to be asked for another batch.
_LONGEST_SECONDS = 1e7
_DATA, _NEVER_SENT = 0, 1  # Tags.

_carriers: set[_Carrier] = set()
_watched_exits: set[int] = set()


class _RankLostError(Exception):
    def __init__(self, rank: int, error: Exception) -> None:
        self.rank = rank
        self.is_late = "timed out" in str(error).lower()


def connect(store: Any, prefix: str, rank: int, size: int, timeout: float) -> _core.Communicator:
    """Return the communicator of the ranks that meet under `prefix` in `store`. Collective."""
    if os.getpid() not in _watched_exits:
        _watched_exits.add(os.getpid())
        _carriers.clear()  # Those of a parent.
        # Unlike `atexit`, it also runs in a forked child.
        Finalize(None, _leave, (ScriptWatch(),), exitpriority=0)
    try:
        carrier = _Carrier(store, prefix, rank, size, timeout)
    except RuntimeError as error:
        raise _core.CommError(f"[init] {_unconnected(error)}") from error
    return carrier.relay.communicator(timeout)


class _Carrier:
    """Does a relay's jobs on a thread, until the relay is closed."""

    def __init__(self, store: Any, prefix: str, rank: int, size: int, timeout: float) -> None:
        self._store, self._prefix, self._rank, self._size = store, prefix, rank, size
        distributed: Any = torch.distributed
        own = distributed.PrefixStore(prefix, store)
        self._group: Any = distributed.ProcessGroupGloo(own, rank, size, _duration(timeout))
        self.relay = _core.Relay("gloo", rank, size)
        self.thread = threading.Thread(target=self._serve, name="hopstore-gloo", daemon=True)
        _carriers.add(self)
        self.thread.start()

    def wake(self) -> None:
        """End a wait of the thread. gloo closes all connections when any wait times out."""
        with contextlib.suppress(RuntimeError, AttributeError):
            other = (self._rank + 1) % self._size
            self._group.recv([torch.empty(1)], other, _NEVER_SENT).wait(_duration(0))

    def _serve(self) -> None:
        has_failed = False
        while (job := self.relay.next()) is not None:
            try:
                if job.members:
                    self.relay.finish(made=self._split(job))
                else:
                    self._exchange(job)
                    self.relay.finish()
            except _RankLostError as lost:
                has_failed = True
                self.relay.finish(self._explain(lost, job.timeout))
            except Exception as error:
                self.relay.finish(_unconnected(error))
            del job  # Its buffers go back to the pool.
        if not has_failed and (failure := self.relay.failure):
            self._first_cause(failure.decode(errors="replace"))
        self._group = None
        _carriers.discard(self)

    def _split(self, job: _core.RelayJob) -> _core.Relay:
        members = job.members
        prefix = f"{self._prefix}/{job.channel}-{members[0]}"
        rank = members.index(self._rank)
        return _Carrier(self._store, prefix, rank, len(members), job.timeout).relay

    def _exchange(self, job: _core.RelayJob) -> None:
        deadline, group, rank = time.monotonic() + job.timeout, self._group, -1
        works = []
        try:
            for start, parts in (group.recv, job.receives), (group.send, job.sends):
                for rank, array in parts:
                    works.append((rank, start([from_dlpack(array.capsule())], rank, _DATA)))
            for rank, work in works:  # noqa: B007
                work.wait(_duration(deadline - time.monotonic()))
        except RuntimeError as error:
            lost = _RankLostError(rank, error)
            self._unfinished = works  # gloo may use their buffers for as long as the group lives.
            raise lost from None

    def _explain(self, lost: _RankLostError, timeout: float) -> str:
        """One rank's loss makes others leave too, so the first to notice tells the rest."""
        own = (
            f"Expected every rank to make this call within the timeout of {timeout:g} s, but rank "
            f"{lost.rank} did not. It is busy elsewhere, or its host or its link is down."
            if lost.is_late
            else f"Expected every rank to take part, but rank {lost.rank} has exited, was killed, "
            "closed the communicator or lost its link."
        )
        # The rank that this one has lost may itself have timed out, at nearly the same moment.
        if lost.is_late:
            _briefly(lambda: self._store.set(self._late_key(self._rank), self._giving_up(own)))
        time.sleep(_SETTLE_SECONDS)
        first = _briefly(lambda: self._timeout_of(lost.rank)) or self._first_cause(own)
        if first is None:
            return own
        return (
            f"{own} Before that, {first}"
            if lost.is_late
            else f"Expected every rank to take part, but {first}"
        )

    def _late_key(self, rank: int) -> str:
        return f"{self._prefix}/late/{rank}"

    def _giving_up(self, own: str) -> str:
        return f"rank {self._rank} gave up: {own}"

    def _timeout_of(self, rank: int) -> str | None:
        key = self._late_key(rank)
        return self._store.get(key).decode(errors="replace") if self._store.check([key]) else None

    def _first_cause(self, own: str) -> str | None:
        """Offer `own`, and return another rank's if that came first."""
        text = self._giving_up(own)
        first = _briefly(lambda: self._store.compare_set(f"{self._prefix}/cause", "", text))
        return None if first in (None, text.encode()) else first.decode(errors="replace")


def _unconnected(error: Exception) -> str:
    return (
        "Expected gloo to connect the ranks, but it did not. GLOO_SOCKET_IFNAME chooses its "
        f"network interface. torch says: {error}"
    )


def _duration(seconds: float) -> datetime.timedelta:
    """To gloo, 0 would mean no limit."""
    return datetime.timedelta(seconds=min(max(seconds, 0.001), _LONGEST_SECONDS))


def _briefly(call: Callable[[], Any]) -> Any:
    """Return what `call` does, or None if it fails or is slow."""
    results = [None]

    def run() -> None:
        with contextlib.suppress(RuntimeError):
            results.append(call())

    thread = threading.Thread(target=run, name="hopstore-store", daemon=True)
    with contextlib.suppress(RuntimeError):  # Python 3.12 starts no thread while it exits.
        thread.start()
        thread.join(_STORE_SECONDS)
    return results[-1]


def _leave(script: ScriptWatch) -> None:
    """Answer the ranks that are still in an epoch, and end the threads while Python still runs."""
    ending = script.ending()
    try:
        patience = _UNSURE_SECONDS if ending is Ending.EXITED else None
        _core.finish_epochs(ending is not Ending.FAILED, patience)
    finally:
        deadline, carriers = time.monotonic() + _EXIT_SECONDS, list(_carriers)
        for carrier in carriers:
            carrier.relay.close()
        for carrier in carriers:
            carrier.thread.join(0.2)
            if carrier.thread.is_alive():
                carrier.wake()
                carrier.thread.join(max(deadline - time.monotonic(), 0))
