"""Draws the README's chart from the ratios that `run.py --ratios` wrote."""

import argparse
import json
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

# A label, a section of the plan, and the peers of which the fastest counts.
BARS = [
    ("Training step, over PyG", "step-pyg", ["PyG"]),
    ("over tuned PyG", "step-pyg", ["PyG, tuned"]),
    ("over tuned DGL", "step-dgl", ["DGL, tuned"]),
    ("Whole batches, over PyG", "load-pyg", ["PyG, 0 workers", "PyG, 2 workers"]),
    ("over tuned PyG", "load-pyg", ["PyG, 0 workers, tuned", "PyG, 2 workers, tuned"]),
    ("over tuned DGL", "load-dgl", ["DGL, tuned"]),
    ("Sampling, over pyg-lib", "sample", ["pyg-lib"]),
    ("over DGL", "sample", ["DGL fused"]),
    ("A batch of 32 seeds, over PyG", "serve", ["PyG"]),
    ("Embedding step, over torch", "embedding", ["torch"]),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratios", type=Path)
    parser.add_argument("chart", type=Path)
    args = parser.parse_args()

    sections = json.loads(args.ratios.read_text())
    ratios = [
        min(
            sections[name][f"hopstore / {peer}"]
            for peer in peers
            if f"hopstore / {peer}" in sections[name]
        )
        for _, name, peers in BARS
    ]
    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "hopstore"})
    figure = Figure((7, 3.4), layout="constrained")
    axes = figure.subplots()
    colours = ["#8fb4d9" if label.startswith("over") else "#1f5f9e" for label, _, _ in BARS]
    axes.bar_label(axes.barh(range(len(BARS)), ratios, color=colours), fmt="%.1fx", padding=3)
    axes.set_yticks(range(len(BARS)), [label for label, _, _ in BARS])
    axes.invert_yaxis()
    axes.axvline(1, color="gray", linewidth=0.8)
    axes.set_xlabel("hopstore's speed over the peer's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(args.chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
