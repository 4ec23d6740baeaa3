"""Trials that every rank runs at once: sharded tables, loading from files, and their peers."""

import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import workload
from numpy.typing import NDArray
from timing import Trial, proc_bytes

import hopstore as hs

ROWS_A_RANK = 700_000


@cache
def comm() -> hs.Communicator:
    return hs.init()


def each(value: float) -> list[float]:
    return [float(text) for text in comm().all_gather(repr(value).encode())]


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """Start on all ranks together. Return this rank's result and the slowest one's seconds."""
    comm().barrier()
    start = time.perf_counter()
    result = work()
    return result, max(each(time.perf_counter() - start))


def _share(rank: int) -> range:
    step = -(-workload.num_nodes() // comm().size)
    return range(workload.num_nodes())[rank * step : (rank + 1) * step]


def gathering(gather: Callable[[Any], Any], among: range) -> Trial:
    import torch

    def trial(rng: np.random.Generator) -> dict[str, float]:
        ids = torch.from_numpy(rng.integers(among.start, among.stop, ROWS_A_RANK))
        rows, seconds = timed(lambda: gather(ids))
        workload.check_rows("x", ids, rows)
        return {"value": 1e3 * seconds}

    return trial


@cache
def gloo() -> Any:
    import exchange
    import torch

    torch.set_num_threads(hs.get_num_threads())
    return exchange.group()


@cache
def _distributed_tensor() -> Any:
    import torch

    gloo()
    wholegraph = import_module("hopstore.compat.pylibwholegraph.torch")
    return wholegraph.create_wholememory_tensor_from_filelist(
        wholegraph.get_global_communicator(),
        "distributed",
        "cpu",
        workload.parts("bin"),
        torch.float32,
        workload.FEATURES,
    )


def gather(shift: int | None = None) -> Trial:
    """From all shards, or from that of the rank `shift` places on."""
    owner = (comm().rank + (shift or 0)) % comm().size
    among = range(workload.num_nodes()) if shift is None else _share(owner)
    return gathering(_distributed_tensor().gather, among)


def gloo_gather() -> Trial:
    """Ids go to their owners, and rows come back. Every large buffer is reused."""
    import exchange

    gloo()
    rows = exchange.ShardedRows("x", ROWS_A_RANK)
    return gathering(lambda ids: rows.gather(exchange.route(ids)), range(workload.num_nodes()))


def dataset_memory(sharded: bool) -> Trial:
    """The growth of all ranks' proportional memory over the dataset's size, once each read all."""

    def held() -> float:
        comm().barrier()
        return sum(each(proc_bytes("Pss:", "smaps_rollup")))

    def trial(rng: np.random.Generator) -> dict[str, float]:
        before = held()
        path = workload.folder() / "graph.hop"
        ds, seconds = timed(lambda: hs.open(path, comm=comm() if sharded else None))
        assert ds.x is not None and ds.y is not None
        tables = ds.x, ds.y, ds.graph.indptr, ds.graph.indices
        for table in tables:
            table.whole().reshape(-1)[::256].sum()  # A value of every page.
        copies = (held() - before) / sum(table.nbytes for table in tables)
        ids = workload.draw_nodes(rng, 2000)
        workload.check_rows("x", ids, ds.x[ids])
        return {"value": copies, "s to open": seconds}

    return trial


def _loading(load: Callable[[], NDArray[Any]], rows: range, total: int) -> Trial:
    """GB/s of all ranks, which load `total` rows together, and this one `rows`."""

    def trial(_: np.random.Generator) -> dict[str, float]:
        loaded, seconds = timed(load)
        workload.check_rows("x", np.arange(rows.start, rows.stop), loaded)
        return {"value": total * loaded[0].nbytes / seconds / 1e9}

    return trial


def load_binary(threads: int) -> Trial:
    def load() -> Any:
        hs.set_num_threads(threads)
        paths = workload.parts("bin")
        return hs.Table.from_files(paths, "float32", workload.FEATURES, comm=comm()).local()

    return _loading(load, _share(comm().rank), workload.num_nodes())


def plain_read(reuse: bool) -> Trial:
    """Each rank reads its bytes with one call a file, into a NumPy array."""
    own = _share(comm().rank)
    kept = np.empty((len(own), workload.FEATURES), np.float32)

    def load() -> NDArray[Any]:
        out = kept if reuse else np.empty_like(kept)
        skip, left = own.start * out[0].nbytes, out.data.cast("B")
        for path in workload.parts("bin"):
            with path.open("rb") as file:
                file.seek(skip)
                left = left[file.readinto(left) :]
            skip = max(skip - path.stat().st_size, 0)
        return out

    return _loading(load, own, workload.num_nodes())


def load_parquet() -> Trial:
    rows = workload.parquet_rows()
    return _loading(
        lambda: hs.Table.from_files(workload.parts("parquet")).local(), range(rows), rows
    )


def pyarrow_stack() -> Trial:
    import pyarrow.parquet as pq

    def load() -> NDArray[Any]:
        table = pq.read_table(workload.parts("parquet"))
        return np.stack([column.to_numpy() for column in table.columns], axis=1)

    return _loading(load, range(workload.parquet_rows()), workload.parquet_rows())


def parquet_memory() -> Trial:
    """MiB at the peak, beyond the table. What the allocators keep from earlier rounds counts."""
    import_module("pyarrow.parquet")
    before = proc_bytes("VmRSS")

    def trial(_: np.random.Generator) -> dict[str, float]:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        table = hs.Table.from_files(workload.parts("parquet"))
        peak = proc_bytes("VmHWM") - before - table.nbytes
        workload.check_rows("x", np.arange(workload.parquet_rows()), table.local())
        workload.mapped.cache_clear()  # Or the pages that the check read count in the next round.
        return {"value": peak / 2**20}

    return trial
