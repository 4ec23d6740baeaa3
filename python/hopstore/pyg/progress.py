"""How far an epoch has come, so that another loader can go on from there."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sized

from hopstore import _core
from hopstore._dealing import Positions, Request

Job = tuple[Positions, int]  # And the batch's seed.


class Progress:
    """Feeds an epoch its requests, which it reads ahead, and counts the batches handed over.

    `key` is (seed, epoch), `done` counts those of an earlier run too, and so does `steps`.
    """

    def __init__(
        self, key: tuple[int, int], done: int, requests: Iterator[Request], steps: int | Sized
    ) -> None:
        self.key = key
        self.done = self._first = done
        self.is_finished = False
        self._source = requests
        self._steps = steps
        self._given: deque[Request] = deque()  # To the epoch, and not handed over yet.
        self._waiting: deque[Request] = deque()  # Read for `rest`, and not given yet.
        self._failure: Exception | None = None  # Of the source, after those.

    def length(self) -> int:
        """Return how many batches this run of the epoch has."""
        return (self._steps if isinstance(self._steps, int) else len(self._steps)) - self._first

    def requests(self) -> Iterator[Request]:
        """Yield all that come before the source ends or fails."""
        while self._waiting or self._read():
            self._given.append(self._waiting.popleft())
            yield self._given[-1]

    def jobs(self) -> Iterator[Job]:
        for number, positions in self.requests():
            yield positions, _core.batch_seed(*self.key, number)

    def hand_over(self) -> None:
        self._given.popleft()
        self.done += 1

    def end(self) -> None:
        """Note that the consumer has asked for a batch after the last. A failure belongs here."""
        if self._failure is not None:
            raise self._failure
        self.is_finished = True

    def rest(self, limit: int) -> list[Positions] | None:
        """Return the positions of all batches that were not handed over. The epoch goes on.

        It is None if the epoch has more than `limit` batches in all.
        """
        while self.done + len(self._given) + len(self._waiting) <= limit:
            if not self._read():
                break
        else:
            return None
        if self._failure is not None:
            raise self._failure
        return [positions for _, positions in (*self._given, *self._waiting)]

    def _read(self) -> bool:
        if self._failure is not None:
            return False
        try:
            self._waiting.append(next(self._source))
        except StopIteration:
            return False
        except Exception as error:
            self._failure = error
            return False
        return True
