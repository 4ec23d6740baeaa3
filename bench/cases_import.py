"""One trial of run_import.py: who runs, on which folder, and with what setting."""

import json
import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import workload
from timing import proc_bytes

# Gives indptr, indices, edge ids, and the id of each row.
Result: TypeAlias = Callable[[], tuple[Any, Any, Any, Any]]


def with_hopstore(folder: Path, memory: str | None = None) -> Callable[[], Result]:
    """The dataset is on the disk, synced, when the time is taken."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # As the command sets it.
    import hopstore as hs
    from hopstore.cli import main

    import_module("hopstore.io.importing.importer")
    out, flags = folder / "graph.hop", [] if memory is None else ["--memory", memory]

    def result() -> tuple[Any, Any, Any, Any]:
        ds = hs.open(out)
        return ds.graph.indptr, ds.graph.indices, ds.graph.edge_ids, ds.ids

    def run() -> Result:
        status = main(["import", str(out), "--edges", str(folder / "edges.csv"), *flags])
        workload.require(status == 0, "a dataset")
        return result

    return run


def with_pyg(folder: Path, engine: str) -> Callable[[], Result]:
    """It takes ids for row numbers, and stores nothing."""
    import torch
    from torch_geometric.data import Data
    from torch_geometric.sampler.utils import to_csc

    pandas = import_module("pandas")

    def run() -> Result:
        frame = pandas.read_csv(folder / "edges.csv", engine=engine)
        edge_index = torch.from_numpy(np.ascontiguousarray(frame.to_numpy().T))
        del frame
        count = int(edge_index.max()) + 1
        indptr, indices, edge_ids = to_csc(Data(edge_index=edge_index, num_nodes=count))
        return lambda: (indptr, indices, edge_ids, np.arange(count))

    return run


def check(folder: Path, result: Result) -> None:
    indptr, indices, edge_ids, ids = map(np.asarray, result())
    facts = np.load(folder / "facts.npz")
    workload.require(len(indices) == facts["degrees"].sum(), "every edge")
    workload.require(np.array_equal(np.diff(indptr), facts["degrees"][ids]), "each node's degree")
    at = np.flatnonzero(edge_ids % facts["ids"][1] == 0)
    at = at[np.argsort(edge_ids[at])]
    ends = ids[indices[at]], ids[np.searchsorted(indptr, at, side="right") - 1]
    workload.require(np.array_equal(ends, [facts["src"], facts["dst"]]), "each edge at its id")


def main() -> None:
    who, folder, *settings = sys.argv[1:]
    make: Any = with_hopstore if who == "hopstore" else with_pyg
    run = make(Path(folder), *settings)
    start = time.perf_counter()
    result = run()
    figures = {"value": time.perf_counter() - start, "peak GB": proc_bytes("VmHWM") / 1e9}
    check(Path(folder), result)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
