"""Shared by the tests of stored datasets, the importer and the command line."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pytest

from hopstore.graph import Graph
from hopstore.io.dataset import open_dataset
from hopstore.io.writer import write_dataset


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def require(*modules):
    """Skips the test, or all of its file, on a machine that lacks one of these."""
    for module in modules:
        if find_spec(module) is None:
            pytest.skip(f"{module} is not installed", allow_module_level=True)


def run(*args):
    """Runs the command line in this process."""
    require("typer", "rich", *(["pyarrow"] if "import" in args else []))
    from hopstore.cli import main

    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main([str(arg) for arg in args])
    return Outcome(status, out.getvalue(), err.getvalue())


def run_import(folder, *flags, **files):
    """Writes each file's text or bytes to `<flag>.txt`, and imports them as `out.hop`."""
    for flag, content in files.items():
        path = folder / f"{flag}.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        flags += (f"--{flag}", path)
    return run("import", folder / "out.hop", *flags)


def imported(folder, *flags, **files):
    """The dataset of a `run_import` that must succeed, and its outcome."""
    outcome = run_import(folder, *flags, **files)
    assert outcome.status == 0, outcome.err
    return open_dataset(folder / "out.hop"), outcome


def refusal(folder, *flags, **files):
    """The one line of a `run_import` that must fail."""
    outcome = run_import(folder, *flags, **files)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1), outcome
    return outcome.err


def edge_list(dataset):
    """(source id, destination id) of each edge, by edge id."""
    graph, ids = dataset.graph, dataset.ids.tolist()
    indptr, indices = graph.indptr.local().tolist(), graph.indices.local().tolist()
    edge_ids = range(graph.num_edges) if graph.edge_ids is None else graph.edge_ids.local().tolist()
    edges = [None] * graph.num_edges
    for node in range(graph.num_nodes):
        for position in range(indptr[node], indptr[node + 1]):
            edges[edge_ids[position]] = (ids[indices[position]], ids[node])
    return edges


def write_random(path, num_nodes=50, seed=0, with_ids=True):
    """Writes a dataset that has every kind of file, and returns what went in."""
    if with_ids:
        require("pyarrow")
    rng = np.random.default_rng(seed)
    src, dst = rng.integers(num_nodes, size=(2, 8 * num_nodes))
    order = rng.permutation(num_nodes)
    tables = {
        "x": rng.normal(size=(num_nodes, 3)).astype(np.float32),
        "y": rng.integers(-1, 3, size=num_nodes),
        "classes": ["a", "b", "c"],
        "split": {"train": order[:10], "val": order[10:15], "test": order[15:20]},
        "ids": [f"n{i}" for i in order] if with_ids else None,
    }
    write_dataset(path, Graph.from_edges(src, dst, num_nodes=num_nodes), **tables)
    return {**tables, "src": src, "dst": dst}


def edit_manifest(path, change):
    document = json.loads((path / "manifest.json").read_text())
    change(document)
    (path / "manifest.json").write_text(json.dumps(document, indent=2) + "\n")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
