"""Writes the benchmark's graph, features, shuffled edge list and stored dataset, once."""

import os
from pathlib import Path

import numpy as np
import workload
from make_graph import NODES, make_graph

import hopstore as hs
from hopstore.io.writer import write_dataset


def prepare(folder: Path, scale: float) -> None:
    os.environ["HOPSTORE_BENCH_DATA"] = str(folder)
    if (folder / "graph.hop").exists():  # It is written last, and whole or not at all.
        return
    folder.mkdir(parents=True, exist_ok=True)
    indptr, indices = make_graph(round(NODES * scale), seed=0)
    rng = np.random.default_rng(0)
    x = rng.random((len(indptr) - 1, workload.FEATURES), dtype=np.float32)
    y = rng.integers(workload.CLASSES, size=len(x))
    np.save(folder / "indptr.npy", indptr)
    np.save(folder / "indices.npy", indices)
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", y)
    order = rng.permutation(len(indices))
    np.save(folder / "shuffled.npy", np.stack([indices[order], workload.destinations()[order]]))
    write_dataset(folder / "graph.hop", hs.Graph.from_csc(indptr, indices), x=x, y=y)


def prepare_larger(scale: float) -> None:
    """Write the graph of four times the size, without features."""
    folder = workload.folder() / "larger"
    if (folder / "indices.npy").exists():
        return
    folder.mkdir(exist_ok=True)
    indptr, indices = make_graph(round(4 * NODES * scale), seed=0)
    np.save(folder / "indptr.npy", indptr)
    np.save(folder / "draft.npy", indices)
    (folder / "draft.npy").rename(folder / "indices.npy")


def prepare_times() -> None:
    """Write random times of the edges, sorted within each node, as pyg-lib needs them."""
    path = workload.folder() / "times.npy"
    if path.exists():
        return
    graph = hs.Graph.from_csc(
        workload.mapped("indptr"), workload.mapped("indices"), time=workload.random_times()
    )
    draft = path.with_suffix(".tmp.npy")
    np.save(draft, np.asarray(graph.times))
    draft.rename(path)


def prepare_files() -> None:
    """Write the features again as raw files, and as Parquet with pyarrow's defaults."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    x, raw, parquet = workload.mapped("x"), workload.parts("bin"), workload.parts("parquet")
    if parquet[-1].exists():  # It is written last, and whole or not at all.
        return
    for path, rows in zip(raw, np.array_split(x, len(raw)), strict=True):
        rows.tofile(path)
    first = x[: workload.parquet_rows()]
    for path, rows in zip(parquet, np.array_split(first, len(parquet)), strict=True):
        draft = path.with_suffix(".tmp")
        pq.write_table(pa.table({f"x{i}": column for i, column in enumerate(rows.T)}), draft)
        draft.rename(path)
