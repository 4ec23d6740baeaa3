"""The benchmark's data and batch, and the checks that a timed result must pass."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FANOUTS = [15, 10, 5]
BATCH_SIZE = 1024
FEATURES = 100
CLASSES = 47
GATHERED_ROWS = 495_000  # About the nodes of a batch.


def folder() -> Path:
    return Path(os.environ["HOPSTORE_BENCH_DATA"])


@cache
def mapped(name: str) -> NDArray[Any]:
    """Return "indptr", "indices", "x", "y" or "shuffled" without reading it."""
    return np.asarray(np.load(folder() / f"{name}.npy", mmap_mode="r"))


def num_nodes() -> int:
    return len(mapped("indptr")) - 1


def parts(suffix: str) -> list[Path]:
    """Return the "bin" files that hold x, or the "parquet" files that hold its first rows."""
    return [folder() / f"x-{i}.{suffix}" for i in range(3)]


def parquet_rows() -> int:
    return min(num_nodes(), 1_000_000)


def destinations() -> NDArray[np.int32]:
    return np.repeat(np.arange(num_nodes(), dtype=np.int32), np.diff(mapped("indptr")))


def draw_nodes(rng: np.random.Generator, count: int) -> NDArray[np.int64]:
    return rng.choice(num_nodes(), min(count, num_nodes() // 2), replace=False)


def require(condition: Any, what: str) -> None:
    if not condition:
        raise RuntimeError(f"Wrong result: expected {what}.")


def check_edges(src: Any, dst: Any, seeds: Any) -> None:
    """Check some of a sample's edges, given in global ids, and that the seeds have theirs."""
    indptr, indices = mapped("indptr"), mapped("indices")
    src, dst, seeds = np.asarray(src), np.asarray(dst), np.asarray(seeds)
    for i in range(0, len(src), len(src) // 200 + 1):
        require(src[i] in indices[indptr[dst[i]] : indptr[dst[i] + 1]], "edges of the graph")
    wanted = np.minimum(indptr[seeds + 1] - indptr[seeds], FANOUTS[0]).sum()
    require(np.isin(dst, seeds).sum() >= wanted, "the full fan-out for each seed")


def check_rows(name: str, ids: Any, rows: Any) -> None:
    step = len(ids) // 2000 + 1
    require(len(rows) == len(ids), f"a row of {name} for each id")
    expected = mapped(name)[np.asarray(ids)[::step]]
    require(np.array_equal(np.asarray(rows)[::step], expected), f"the rows of {name}")
