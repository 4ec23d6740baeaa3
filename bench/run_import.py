"""Measures `hopstore import` beside pandas and PyG in turns, and prints the results as Markdown.

Each trial is a new process, timed from after its libraries are loaded.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from make_graph import NODES, make_graph
from plan import Entry, Ratio, Section
from pyarrow import csv
from report import report
from turns import take_turns, use_two_cores

SECTION = Section(
    "Shuffled edges from CSV to CSC, 2 cores",
    "s",
    is_rate=False,
    rounds=3,
    warm_up=False,
    entries={
        "hopstore": Entry("hopstore", "whole"),
        "hopstore, `--memory 1GiB`": Entry("hopstore", "whole", {"memory": "1GiB"}),
        "hopstore, a tenth of the graph": Entry("hopstore", "tenth"),
        "pandas and PyG": Entry("pyg", "whole", {"engine": "c"}),
        "pandas on pyarrow, and PyG": Entry("pyg", "whole", {"engine": "pyarrow"}),
    },
    ratios=[
        Ratio("hopstore", ["pandas and PyG"], 3),
        Ratio("hopstore, `--memory 1GiB`", ["pandas and PyG"], 3),
        Ratio("hopstore", ["hopstore, a tenth of the graph"], 1 / 12),
        Ratio("hopstore", ["pandas on pyarrow, and PyG"]),
    ],
)


def prepare(folder: Path, scale: float) -> None:
    """Write a graph's edges in random order, and what a result is checked against."""
    if (folder / "edges.csv").exists():  # It is written last, and whole or not at all.
        return
    folder.mkdir(parents=True, exist_ok=True)
    indptr, indices = make_graph(round(NODES * scale), seed=0)
    degrees, order = np.diff(indptr), np.random.default_rng(0).permutation(len(indices))
    src, dst = indices[order], np.repeat(np.arange(len(degrees), dtype=np.int32), degrees)[order]
    probed = np.arange(0, len(src), 9973)
    np.savez(folder / "facts.npz", degrees=degrees, ids=probed, src=src[probed], dst=dst[probed])
    csv.write_csv(pa.table({"src": src, "dst": dst}), folder / "edges.tmp")
    (folder / "edges.tmp").rename(folder / "edges.csv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder for the generated data")
    parser.add_argument("--peers", type=Path, required=True, help="holds the pyg prefix")
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full node count")
    args = parser.parse_args()

    use_two_cores()
    scales = {"whole": args.scale, "tenth": args.scale / 10}
    folders = {case: args.data / f"csv-{scale:g}" for case, scale in scales.items()}
    for case, folder in folders.items():
        prepare(folder, scales[case])

    def trial(name: str, _: list[int]) -> dict[str, float]:
        entry = SECTION.entries[name]
        folder = folders[entry.case]
        shutil.rmtree(folder / "graph.hop", ignore_errors=True)
        os.sync()  # Nobody pays for another's writes.
        with (folder / "edges.csv").open("rb") as file:  # All find the file in the page cache.
            while file.read(1 << 24):
                pass
        python = sys.executable if entry.worker == "hopstore" else args.peers / "pyg/bin/python"
        script = Path(__file__).with_name("cases_import.py")
        command = [python, script, entry.worker, folder, *entry.arguments.values()]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
        return dict(json.loads(done.stdout.splitlines()[-1]))

    print("\n".join(report(SECTION, take_turns(SECTION, trial))))


if __name__ == "__main__":
    main()
