"""What all parts of one import share: the draft, the report, and memory."""

import os
import resource
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from hopstore import _core
from hopstore.io.draft import Draft
from hopstore.io.importing.report import Report

# The interpreter, its libraries and the batches in flight.
RESERVED_BYTES = 192 << 20


def default_memory() -> int:
    """Half of what is free, or less if the process has a limit of its own."""
    memory = _core.system_info().available_bytes // 2
    pages = [int(each) for each in Path("/proc/self/statm").read_text().split()]
    for kind, used in ((resource.RLIMIT_AS, pages[0]), (resource.RLIMIT_DATA, pages[5])):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            memory = min(memory, max(0, limit - used * resource.getpagesize()) // 2)
    return memory


def view(array: NDArray[Any]) -> _core.Array:
    return _core.Array.from_buffer("import", array, array.dtype.name)


class MisjudgedError(ValueError):
    """A row shows that those above it were taken wrongly, so the import must start again."""

    def __init__(self, cause: ValueError, subject: str) -> None:
        super().__init__(*cause.args)
        self.subject = subject


class Workshop:
    """`misjudged` has the subject of each `MisjudgedError` of the attempts before."""

    def __init__(
        self, draft: Draft, report: Report, memory: int, stack: ExitStack, misjudged: set[str]
    ) -> None:
        self.misjudged = misjudged
        self.draft = draft
        self.report = report
        self._stack = stack
        self._helper = stack.enter_context(ThreadPoolExecutor(1, "hopstore-sort"))
        self._pending: Future[None] | None = None
        spare = max(memory - RESERVED_BYTES, memory // 8)
        self._sort_bytes = spare // 3
        self.allowance = _core.Allowance(os.fsencode(draft.folder), spare - self._sort_bytes)

    def sorter(
        self,
        *,
        payload_bytes: int,
        has_times: bool = False,
        undirected: bool = False,
        sharers: int = 1,
    ) -> _core.EdgeSorter:
        """`sharers` is how many sorters are filled side by side."""
        return _core.EdgeSorter(
            self.allowance,
            memory=self._sort_bytes // sharers,
            has_times=has_times,
            payload_bytes=payload_bytes,
            undirected=undirected,
        )

    def behind(self, work: Callable[[], None]) -> None:
        """Start `work` on another thread, once the work before it has ended."""
        self.catch_up()
        self._pending = self._helper.submit(work)

    def catch_up(self) -> None:
        """Wait for the work behind, and raise what it raised."""
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()

    def scratch_file(self) -> IO[bytes]:
        return self._stack.enter_context(tempfile.TemporaryFile(dir=self.draft.folder))

    def at_end(self, release: Callable[[], None]) -> None:
        self._stack.callback(release)


def add_sorted(
    sorter: _core.EdgeSorter,
    ends: tuple[NDArray[Any], NDArray[Any]],
    times: NDArray[np.int64] | None = None,
    payload: NDArray[np.uint8] | None = None,
) -> None:
    sources, destinations = (view(np.ascontiguousarray(end, np.uint32)) for end in ends)
    times = np.empty(0, np.int64) if times is None else np.ascontiguousarray(times)
    payload = np.empty(0, np.uint8) if payload is None else payload
    sorter.add(sources, destinations, view(times), view(payload))


def as_bytes(rows: NDArray[Any]) -> NDArray[np.uint8]:
    """[rows, bytes] for a sorter's payload."""
    return np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
