"""The ranks of a job."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

from hopstore import _checks, _core, _gpu, _launch

_Result = TypeVar("_Result")


class Communicator:
    """Processes on one host or several. Every rank must make its calls, in one order.

    No call waits longer than `timeout`. If a rank dies, is late or makes another call, the others
    raise a `CommError` that names it, and so does every later call. It serves one thread at a time,
    and no child process; tables that are sharded over it on one host serve any. A second thread
    gets a `CommError`, which leaves the first undisturbed.
    """

    def __init__(
        self, unique_id: bytes, rank: int, size: int, timeout: float | None = None
    ) -> None:
        """Wait for the others that have `unique_id`. `hopstore.init` does this for a launcher."""
        op = "Communicator"
        self.core = _core.Communicator(
            _as_bytes(op, "unique_id", unique_id),
            _checks.integer(op, "rank", rank, bits=32),
            _checks.integer(op, "size", size, bits=32),
            _seconds(op, timeout),
        )

    @staticmethod
    def _of(core: _core.Communicator) -> Communicator:
        comm = Communicator.__new__(Communicator)
        comm.core = core
        return comm

    @staticmethod
    def unique_id() -> bytes:
        """Return 128 bytes that no other job has, for any process to hand to all ranks."""
        return _core.create_unique_id()

    @property
    def rank(self) -> int:
        return self.core.rank

    @property
    def size(self) -> int:
        return self.core.size

    @property
    def host(self) -> int:
        """This rank's host. Hosts are numbered in the order of their first ranks."""
        return self.core.hosts[self.rank]

    @property
    def hosts(self) -> tuple[int, ...]:
        """Each rank's host."""
        return tuple(self.core.hosts)

    @property
    def num_hosts(self) -> int:
        return max(self.core.hosts) + 1

    @property
    def engine(self) -> str | None:
        """What connects the hosts: "gloo", "mpi" or "nccl". None if there is one."""
        return self.core.engine or None

    def traffic(self) -> dict[str, float]:
        """Return what this rank has moved between hosts so far, apart from its loaders."""
        core = self.core.traffic
        return traffic_report(core.bytes_sent, core.remote_rows, core.cached_rows)

    @property
    def timeout(self) -> float:
        return self.core.timeout

    @property
    def is_open(self) -> bool:
        """False once it is closed or has lost a rank."""
        return self.core.is_open

    def barrier(self) -> None:
        """Wait for all ranks. Each then sees the scatters that the others made before."""
        self.core.barrier("barrier")

    def all_gather(self, data: Any) -> list[bytes]:
        """Return each rank's bytes, in rank order."""
        op = "all_gather"
        with self._checking(op):
            data = _as_bytes(op, "data", data)
        return self.core.all_gather(data, op)

    def all_to_all(self, parts: Sequence[Any]) -> list[bytes]:
        """Send the bytes `parts[r]` to rank `r`, and return what each rank sent to this one."""
        op = "all_to_all"
        with self._checking(op):
            if not isinstance(parts, Iterable):
                raise TypeError(f"[{op}] Expected parts to be a list of bytes, got {parts!r}.")
            parts = [_as_bytes(op, "each part", part) for part in parts]
        return self.core.all_to_all(parts)

    def split(self, color: int | None, key: int = 0) -> Communicator | None:
        """Return the ranks that pass this `color`, ordered by `key` and then by rank.

        A rank that passes None or a negative one takes part, and gets None.
        """
        op = "split"
        with self.together(op):
            core = self.core.split(
                -1 if color is None else _checks.integer(op, "color", color, bits=32),
                _checks.integer(op, "key", key, bits=32),
            )
        return None if core is None else Communicator._of(core)

    @contextlib.contextmanager
    def together(self, op: str = "together") -> Iterator[None]:
        """End a block with a barrier. If it raises on any rank, it raises on all.

        The others get an exception that names the rank and the cause: of the same type if that is
        one that hopstore raises, and else a `CommError`. They stay in step. The block may make
        collective calls, and the one that is waiting gets the exception. Catching it within the
        block does not save the block. Leaving by Ctrl-C or `sys.exit` closes the communicator.
        """
        self.core.begin_step(op)
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Exception) and self.size > 1:
                self.close()
            self.core.end_step(op, error, _text_of(error))
            raise
        self.core.end_step(op, None, "")

    def require_same(self, op: str, **values: Any) -> None:
        """Raise ValueError on every rank, unless all pass values that have the same `repr`."""
        for name, value in values.items():
            self.core.require_same(op, name, repr(value))

    def close(self) -> None:
        """Leave without waiting, as dropping it does. Tables on one host stay usable."""
        self.core.close()

    @contextlib.contextmanager
    def _checking(self, op: str) -> Iterator[None]:
        """Hand a failure to the ranks that wait in the call after the block, without a barrier."""
        try:
            yield
        except Exception:
            with self.together(op):
                raise

    def __enter__(self) -> Communicator:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        hosts = f", hosts={self.num_hosts}, engine={self.engine}" if self.engine else ""
        return f"Communicator(rank={self.rank}, size={self.size}{hosts})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Communicator:
        return self

    def __copy__(self) -> Communicator:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "[pickle] A Communicator belongs to its process. Pass Communicator.unique_id() to the "
            "ranks, or call hopstore.init() in each."
        )


def init(timeout: float | None = None) -> Communicator:
    """Return a new communicator of torch's group if started, else torchrun's or mpirun's ranks.

    Without any of those it has one rank. `timeout` is in seconds, and by default HOPSTORE_TIMEOUT
    or 600. Every rank must call it.
    """
    return Communicator._of(_launch.connect(_seconds("init", timeout)))


def traffic_report(bytes_sent: int, remote_rows: int, cached_rows: int) -> dict[str, float]:
    return {
        "bytes_sent": bytes_sent,
        "remote_rows": remote_rows,
        "cache_hit_rate": cached_rows / max(remote_rows, 1),
    }


def require_comm(op: str, comm: Any) -> Communicator:
    if not isinstance(comm, Communicator):
        raise TypeError(f"[{op}] Expected comm to come from hopstore.init, got {comm!r}.")
    return comm


def comm_or_alone(op: str, comm: Any) -> Communicator:
    """Return `comm`, or for None a new one of this process alone."""
    if comm is None:
        return Communicator(_core.create_unique_id(), 0, 1)
    return require_comm(op, comm)


def allocating(op: str, comm: Communicator | None, step: Callable[[], _Result]) -> _Result:
    """Run a step that makes tables, on all ranks together if there is `comm`.

    If a GPU is full, it runs once more with the caches of torch and CuPy emptied.
    """
    if comm is None:
        return _gpu.retry_when_full(step)()
    # The outer block takes a rank that has another failure to those that vote on a retry.
    with require_comm(op, comm).together(op):
        try:
            with comm.together(op):
                return step()
        except MemoryError:
            if not any(comm.core.all_gather(b"1" if _gpu.free_caches() else b"", op)):
                raise
        return step()


def checked_partition(op: str, comm: Communicator | None, partition: Any) -> list[int] | None:
    if partition is not None and comm is None:
        raise ValueError(f"[{op}] Expected comm to be set, since partition is.")
    return None if partition is None else _checks.integers(op, "partition", partition)


def _seconds(op: str, timeout: Any) -> float:
    if timeout is None:
        return _core.default_timeout()
    if hasattr(timeout, "total_seconds"):
        timeout = timeout.total_seconds()
    if not isinstance(timeout, numbers.Real):
        raise TypeError(f"[{op}] Expected timeout to be a number of seconds, got {timeout!r}.")
    if not float(timeout) > 0:
        raise ValueError(f"[{op}] Expected a positive timeout, got {timeout}.")
    return float(timeout)


def _text_of(error: BaseException) -> str:
    """Return what the other ranks are told. Their OSError puts its errno in front again."""
    text = str(error)
    if isinstance(error, OSError) and isinstance(error.errno, int):
        text = text.removeprefix(f"[Errno {error.errno}] ")
    return text.encode(errors="backslashreplace").decode()


def _as_bytes(op: str, name: str, value: Any) -> bytes:
    try:
        return value if type(value) is bytes else memoryview(value).tobytes()
    except TypeError:
        raise TypeError(
            f"[{op}] Expected {name} to be bytes, got a {type(value).__name__}."
        ) from None
