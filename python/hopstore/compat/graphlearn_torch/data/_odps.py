"""Downloads a MaxCompute table through pyodps' tunnel."""

from __future__ import annotations

import logging
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from importlib import import_module
from itertools import pairwise
from typing import Any, TypeVar

from hopstore import _checks

_log = logging.getLogger(__name__)
_URL = re.compile(r"odps://([^/]+)/tables/([^/=]+)((?:/[^/=,]+=[^/=,]+(?:,[^/=,]+=[^/=,]+)*)*)/?")

_Result = TypeVar("_Result")


def download(
    op: str, url: str, entry: Any, threads: int, convert: Callable[[Any, int], list[_Result]]
) -> list[_Result]:
    """Join `convert(batch, its first row)` over the first two columns' batches, in row order.

    `entry` is an `odps.ODPS`, or None for the one that the process is set up with.
    """
    if (parts := _URL.fullmatch(url)) is None:
        raise ValueError(
            f"[{op}] Expected odps://PROJECT/tables/NAME, with /KEY=VALUE for each level of a "
            f"partition, got {url!r}."
        )
    project, name, partition = parts[1], parts[2], parts[3][1:].replace("/", ",") or None
    odps = sys.modules.get("odps") or _checks.require_module(op, "odps", extra="odps")
    tunnels = getattr(odps, "tunnel", None) or import_module("odps.tunnel")
    entry = _default_entry(op, url, odps) if entry is None else entry
    with _naming(op, url):
        tunnel = tunnels.TableTunnel(entry, project=project)
        session = tunnel.create_download_session(name, partition_spec=partition)
        count, columns = int(session.count), list(getattr(session.schema, "names", ()))[:2] or None
    failed = threading.Event()

    def batches(start: int, stop: int) -> Iterator[Any]:
        with _naming(op, url), session.open_arrow_reader(start, stop - start, columns=columns) as r:
            yield from r

    def read(start: int, stop: int) -> list[_Result]:
        results, row = [], start
        try:
            with closing(batches(start, stop)) as stream:  # type: ignore[type-var]
                for batch in stream:
                    if failed.is_set():
                        return []
                    results += convert(batch, row) if batch.num_rows else []
                    row += batch.num_rows
            if row != stop:
                raise RuntimeError(
                    f"[{op}] {url}: Expected {stop - start:,} rows from row {start:,}, got "
                    f"{row - start:,}. Unset odps.options.table_read_limit if it is set."
                )
        except BaseException:
            failed.set()
            raise
        return results

    threads = max(min(threads, count), 1)
    bounds = [count * i // threads for i in range(threads + 1)]
    with ThreadPoolExecutor(threads, "hopstore-read") as pool:
        try:
            ranges = [pool.submit(read, *each) for each in pairwise(bounds) if count]
            results = [result for each in ranges for result in each.result()]
        finally:
            failed.set()  # After Ctrl-C too, the others stop at their next batch.
    _log.info("[%s] %s: %s rows.", op, url, f"{count:,}")
    return results


def _default_entry(op: str, url: str, odps: Any) -> Any:
    """A bare `ODPS()` is never made, since it would turn to a public endpoint."""
    with _naming(op, url):
        entry = odps.ODPS.from_global()
        if entry is None and os.environ.get("ODPS_ENDPOINT") != "":  # So would an empty one.
            with suppress(TypeError):  # There is an endpoint but no token.
                entry = odps.ODPS.from_environments()
    if entry is None:
        raise RuntimeError(
            f"[{op}] {url}: Expected a MaxCompute account, got none. Pass odps=odps.ODPS(...), "
            "call its to_global(), or set ODPS_ENDPOINT and an STS or bearer token."
        )
    return entry


@contextmanager
def _naming(op: str, url: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # pyodps lets those of its HTTP client through beside its own.
        problem = f"Expected a table that can be read, got {type(error).__name__}: {error}"
        raise RuntimeError(f"[{op}] {url}: {problem}") from error
