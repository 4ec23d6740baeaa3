"""Runs a function in a new process for each rank."""

import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import wait

from hopstore.compat.pylibwholegraph._errors import expect

_GRACE_SECONDS = 5.0


def multiprocess_run(
    world_size: int, func: Callable[[int, int], object], inline_single_process: bool = False
) -> None:
    """Spawn `func(rank, world_size)`. Soon after one fails, those that still run are killed."""
    op = "multiprocess_run"
    expect(op, world_size > 0, "a positive world_size", world_size)
    if world_size == 1 and inline_single_process:
        func(0, 1)
        return
    context = multiprocessing.get_context("spawn")
    ranks = [context.Process(target=func, args=(rank, world_size)) for rank in range(world_size)]
    try:
        for process in ranks:
            process.start()
        while running := [process.sentinel for process in ranks if process.is_alive()]:
            if any(process.exitcode for process in ranks):
                break
            wait(running)
        deadline = time.monotonic() + _GRACE_SECONDS
        for process in ranks:
            process.join(max(deadline - time.monotonic(), 0))
    finally:
        for process in ranks:
            if process.is_alive():
                process.kill()
                process.join()
    statuses = [process.exitcode for process in ranks]
    expect(op, not any(statuses), "every rank to exit with status 0", statuses)
