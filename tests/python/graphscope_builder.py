"""Has GraphScope load graphs into a vineyardd. It runs in GraphScope's own environment.

usage: graphscope_builder.py SOCKET FOLDER WORKERS, where FOLDER has graphs.json and gets ids.json.
"""

import csv
import json
import os
import sys
from pathlib import Path

import graphscope
from graphscope.config import Config
from graphscope.framework.loader import Loader


def loader(path, columns):
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([columns, *zip(*columns.values())])  # noqa: B905
    return Loader(str(path))


def load(session, folder, spec):
    vertices = {
        label: (loader(folder / f"{label}.csv", columns), None, "id")
        for label, columns in spec["vertices"].items()
    }
    edges = {label: [] for label in spec["edges"]}
    for label, listed in spec["edges"].items():
        for source, destination in sorted({tuple(edge[::2]) for edge in listed}):
            keys = [i for i, edge in enumerate(listed) if edge[::2] == [source, destination]]
            columns = {"src": [listed[i][1] for i in keys], "dst": [listed[i][3] for i in keys]}
            columns |= {n: [c[i] for i in keys] for n, c in spec["edge_columns"][label].items()}
            file = loader(folder / f"{label}-{source}-{destination}.csv", columns)
            edges[label].append((file, None, ("src", source), ("dst", destination)))
    return session.load_from(edges, vertices, generate_eid=False, **spec["options"])


def main(sock, folder, workers):
    config = Config()
    config.vineyard.socket = sock
    session = graphscope.session(config, cluster_type="hosts", num_workers=workers)
    specs = json.loads((folder / "graphs.json").read_text())
    graphs = {name: load(session, folder, spec) for name, spec in specs.items()}
    if workers == 1:
        graphs["consolidated"] = graphs["random"].consolidate_columns("b", ["f0", "f1"], "f")
        graphs["projected"] = graphs["modern"].project({"person": ["age"]}, {"knows": ["weight"]})
    ids = {name: int(graph.vineyard_id) for name, graph in graphs.items()}
    (folder / "ids.json").write_text(json.dumps(ids))
    os._exit(0)  # Closing the session would delete the graphs.


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
