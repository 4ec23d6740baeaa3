"""The benchmark's data and batch, and the checks that a timed result must pass."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FANOUTS = [15, 10, 5]
TYPED_FANOUTS = [8, 5, 3]  # For each of the four edge types between even and odd nodes.
TYPES = ["even", "odd"]
LAST_TIME = 10**9
SEED_TIME = LAST_TIME // 2
LINKS = 1_000_000  # That a link loader draws its batches from.
BATCH_SIZE = 1024
FEATURES = 100
CLASSES = 47
GATHERED_ROWS = 495_000  # About the nodes of a batch.
HIDDEN = 256
SERVED_SEEDS = 32
EMBEDDING = 5_000_000, 128
EMBEDDING_IDS = 500_000


def folder() -> Path:
    """A worker with HOPSTORE_BENCH_PART gets another graph, in a folder of that name."""
    return Path(os.environ["HOPSTORE_BENCH_DATA"], os.environ.get("HOPSTORE_BENCH_PART", ""))


@cache
def mapped(name: str) -> NDArray[Any]:
    """Return "indptr", "indices", "x", "y", "shuffled" or "times" without reading it."""
    return np.asarray(np.load(folder() / f"{name}.npy", mmap_mode="r"))


def num_nodes() -> int:
    return len(mapped("indptr")) - 1


def x_in_rows_of(row_bytes: int) -> NDArray[np.float32]:
    """Return the bytes of x, cut into rows of another width."""
    values, width = mapped("x").reshape(-1), row_bytes // 4
    return values[: len(values) // width * width].reshape(-1, width)


def parts(suffix: str) -> list[Path]:
    """Return the "bin" files that hold x, or the "parquet" files that hold its first rows."""
    return [folder() / f"x-{i}.{suffix}" for i in range(3)]


def parquet_rows() -> int:
    return min(num_nodes(), 1_000_000)


def destinations() -> NDArray[np.int32]:
    return np.repeat(np.arange(num_nodes(), dtype=np.int32), np.diff(mapped("indptr")))


def weights() -> NDArray[np.float32]:
    return np.random.default_rng(1).random(len(mapped("indices")), dtype=np.float32)


def random_times() -> NDArray[np.int32]:
    """Return what "times" holds sorted within each node."""
    return np.random.default_rng(2).integers(LAST_TIME, size=len(mapped("indices")), dtype=np.int32)


def links() -> NDArray[np.int64]:
    """Return [2, LINKS] random edges."""
    return mapped("shuffled")[:, :LINKS].astype(np.int64)


def typed_edges() -> dict[tuple[str, str, str], NDArray[np.int32]]:
    """Return the sorted edges between the nodes of each parity, whose ids are halved."""
    src, dst = mapped("indices"), destinations()
    kinds = (src & 1).astype(np.int8) * 2 + (dst & 1).astype(np.int8)
    return {
        (TYPES[kind // 2], "to", TYPES[kind % 2]): np.stack([src[chosen], dst[chosen]]) >> 1
        for kind in range(4)
        for chosen in [kinds == kind]
    }


def draw_nodes(rng: np.random.Generator, count: int) -> NDArray[np.int64]:
    return rng.choice(num_nodes(), min(count, num_nodes() // 2), replace=False)


def require(condition: Any, what: str) -> None:
    if not condition:
        raise RuntimeError(f"Wrong result: expected {what}.")


def check_edges(
    src: Any, dst: Any, seeds: Any, fanout: int = FANOUTS[0], usable: Any = None
) -> None:
    """Check some of a sample's edges, given in global ids, and that the seeds have theirs.

    `usable` says of a node's slice of the edges which of them may be sampled.
    """
    indptr, indices = mapped("indptr"), mapped("indices")
    src, dst, seeds = np.asarray(src), np.asarray(dst), np.asarray(seeds)

    def sources(node: int) -> NDArray[np.int32]:
        edges = slice(indptr[node], indptr[node + 1])
        return indices[edges] if usable is None else indices[edges][usable(edges)]

    for i in range(0, len(src), len(src) // 200 + 1):
        require(src[i] in sources(dst[i]), "usable edges of the graph")
    wanted = sum(min(len(sources(seed)), fanout) for seed in seeds)
    require(np.isin(dst, seeds).sum() >= wanted, "the full fan-out for each seed")


def check_rows(name: str, ids: Any, rows: Any) -> None:
    step = len(ids) // 2000 + 1
    require(len(rows) == len(ids), f"a row of {name} for each id")
    expected = mapped(name)[np.asarray(ids)[::step]]
    require(np.array_equal(np.asarray(rows)[::step], expected), f"the rows of {name}")
