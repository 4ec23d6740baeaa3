"""Finds the Dask client, and waits on it in a way that ends."""

from __future__ import annotations

import asyncio
import os
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from typing import Any

from hopstore.blocks.jobs import T

PATIENCE = 30.0  # Seconds without any worker. Dask itself would wait for ever.
_LOOK_EVERY = 1.0

_inherited: list[Any] = []  # A forked child has its parent's client, without the client's thread.


def _current_client() -> Any:
    distributed = sys.modules.get("distributed")  # Nobody has a client without importing it.
    try:
        return None if distributed is None else distributed.Client.current()
    except ValueError:
        return None


os.register_at_fork(after_in_child=lambda: _inherited.append(_current_client()))


def active_client() -> Any:
    """Return the client whose workers take new blocks, or None."""
    client = _current_client()
    if client is None or client in _inherited or client.status in ("closing", "closed"):
        return None
    try:
        sys.modules["distributed"].get_worker()
    except ValueError:
        return client
    return None  # A task that waited for other tasks could fill the cluster and stop it.


def wait(op: str, client: Any, start: Callable[[], Awaitable[T]]) -> T:
    """Run `start()` on the client's thread, and return what it gives."""
    if client.asynchronous:
        raise RuntimeError(f"[{op}] Expected a Dask client that blocks, got an asynchronous one.")

    async def watch() -> T:
        work, staffed = asyncio.ensure_future(_work(op, start)), time.monotonic()
        try:
            while not (await asyncio.wait([work], timeout=_LOOK_EVERY))[0]:
                if await _has_workers(client):
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > PATIENCE:
                    raise RuntimeError(
                        f"[{op}] Expected a Dask worker, got none for {PATIENCE:g} s. For a "
                        "cluster that starts slowly, call client.wait_for_workers(1) first."
                    )
            return work.result()
        finally:
            work.cancel()

    result: T = client.sync(watch)
    return result


async def _work(op: str, start: Callable[[], Awaitable[T]]) -> T:
    try:
        return await start()
    except (CancelledError, sys.modules["distributed"].KilledWorker) as error:
        raise RuntimeError(
            f"[{op}] A block was lost with its Dask worker or client, and cannot be made again. "
            "Make the tensor again."
        ) from error


async def _has_workers(client: Any) -> bool:
    try:
        return bool(await asyncio.wait_for(client.nthreads(), PATIENCE))
    except (OSError, RuntimeError, asyncio.TimeoutError):  # The scheduler is gone too.
        return False
