"""hopstore's side of the benchmark, and the plain copies that it is held against."""

import itertools
import subprocess
import sys
from functools import cache
from typing import Any

import numpy as np
import timing
import workload
from numpy.typing import NDArray
from timing import Trial

import hopstore as hs


@cache
def _graph(kind: str) -> hs.Graph:
    if kind == "shuffled":
        src, dst = workload.mapped("shuffled")
        return hs.Graph.from_edges(src, dst, workload.num_nodes())
    if kind == "stored":
        return hs.open(workload.folder() / "graph.hop").graph
    indptr, indices = workload.mapped("indptr"), workload.mapped("indices")
    if kind == "padded":  # Ten copies that no seed reaches.
        nodes, edges = workload.num_nodes(), len(indices)
        indptr = np.concatenate([[0], *(indptr[1:] + copy * edges for copy in range(11))])
        indices = (indices + nodes * np.arange(11, dtype=np.int32)[:, None]).ravel()
    return hs.Graph.from_csc(indptr, indices)


@cache
def _x(row_bytes: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the rows, and room for a gather's."""
    x = workload.x_in_rows_of(row_bytes).copy()
    return x, np.ones_like(x[: workload.GATHERED_ROWS * 400 // row_bytes])


def sample(threads: int, graph: str = "sorted") -> Trial:
    built, numbers = _graph(graph), itertools.count()

    def run(seeds: NDArray[np.int64]) -> hs.Sample:
        hs.set_num_threads(threads)
        return built.sample(seeds, workload.FANOUTS, seed=next(numbers))

    return timing.sampling(run, lambda s: (s.nodes[s.src], s.nodes[s.dst]))


def sample_by(way: str) -> Trial:
    """One thread, and a way other than the uniform one."""
    graph, numbers = _graph("sorted"), itertools.count()
    options: dict[str, Any] = {"disjoint": way == "disjoint", "weighted": "weighted" in way}
    values: Any = None
    if options["weighted"]:
        values = workload.weights()
        if way == "weighted, half zero":
            values[np.random.default_rng(3).random(len(values), dtype=np.float32) < 0.5] = 0
        graph, values = graph.with_weights(values), values > 0
    if "time" in way:
        values = workload.mapped("times") if way == "time" else workload.random_times()
        graph, values = graph.with_times(values), values <= workload.SEED_TIME
        options["seed_time"] = np.full(workload.BATCH_SIZE, workload.SEED_TIME)

    def run(seeds: NDArray[np.int64]) -> hs.Sample:
        hs.set_num_threads(1)
        return graph.sample(seeds, workload.FANOUTS, seed=next(numbers), **options)

    usable = None if values is None else values.__getitem__
    return timing.sampling(run, lambda s: (s.nodes[s.src], s.nodes[s.dst]), usable=usable)


def sample_typed() -> Trial:
    import cases_pyg

    from hopstore.pyg import NeighborSampler

    trial = cases_pyg.sample_typed(NeighborSampler)
    hs.set_num_threads(1)
    return trial


def gather(threads: int, row_bytes: int = 400) -> Trial:
    table = hs.Table.from_array(workload.x_in_rows_of(row_bytes))

    def run(ids: NDArray[np.int64]) -> Any:
        hs.set_num_threads(threads)
        return table[ids]

    return timing.gathering(run, row_bytes)


def memcpy(row_bytes: int = 400) -> Trial:
    x, out = _x(row_bytes)

    def run(ids: NDArray[np.int64]) -> Any:
        out[: len(ids)] = x[ids[0] : ids[0] + len(ids)]
        return out[: len(ids)]

    return timing.gathering(run, row_bytes, by_id=False)


def numpy_take(reuse: bool, row_bytes: int = 400) -> Trial:
    x, out = _x(row_bytes)
    if reuse:  # Any mode but "raise" keeps NumPy from buffering the output.
        return timing.gathering(lambda ids: x.take(ids, 0, out[: len(ids)], mode="clip"), row_bytes)
    return timing.gathering(lambda ids: x.take(ids, 0), row_bytes)


def load(stored: bool = False) -> Trial:
    from cases_pyg import check_batch, make_data

    from hopstore.pyg import NeighborLoader

    data = hs.open(workload.folder() / "graph.hop") if stored else make_data()
    loader = NeighborLoader(
        data, workload.FANOUTS, batch_size=workload.BATCH_SIZE, sampler=timing.FreshSeeds()
    )
    return timing.loading(loader, check_batch)


def serve() -> Trial:
    import cases_pyg

    from hopstore.pyg import NeighborLoader

    return cases_pyg.serve(NeighborLoader)


def step(fuse: str | None) -> Trial:
    import learning
    from cases_pyg import make_data

    from hopstore.nn import GraphSAGE
    from hopstore.pyg import NeighborLoader

    model = GraphSAGE(workload.FEATURES, workload.HIDDEN, len(workload.FANOUTS), workload.CLASSES)
    seeds = timing.FreshSeeds(learning.STEPS)
    loader = NeighborLoader(
        make_data(), workload.FANOUTS, batch_size=workload.BATCH_SIZE, sampler=seeds, fuse=fuse
    )
    return learning.stepping(
        model,
        loader,
        lambda batch: (model(batch), batch.y[: batch.batch_size]),
        lambda batch: learning.check_logits(model, batch),
    )


def embedding() -> Trial:
    import learning

    from hopstore.nn import Embedding

    table = Embedding(*workload.EMBEDDING, "adam", learning.LR)
    return learning.embedding_steps(table, table.step)


def load_links() -> Trial:
    import cases_pyg

    from hopstore.pyg import LinkNeighborLoader

    return cases_pyg.load_links(loader_class=LinkNeighborLoader)


def build() -> Trial:
    src, dst = workload.mapped("shuffled").astype(np.int64)
    return timing.building(
        lambda: hs.Graph.from_edges(src, dst, workload.num_nodes()),
        lambda graph: (graph.indptr, graph.indices, graph.edge_ids),
    )


def start(setup: str, timed: str) -> Trial:
    """Seconds for the statement `timed` in a new interpreter, after `setup`."""
    code = (
        f"import sys, time; {setup}; start = time.perf_counter(); {timed}; "
        "print(time.perf_counter() - start)"
    )
    command = [sys.executable, "-c", code, str(workload.folder() / "graph.hop")]
    return lambda _: {"value": float(subprocess.check_output(command))}
