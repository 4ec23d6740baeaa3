"""Measures the GPU backend and torch in turns, in one process, and prints Markdown."""

import argparse
import os
import sys
import traceback

import cases_gpu
import numpy as np
from plan import Entry, Ratio, Section
from report import MISSED, Figures, report
from turns import take_turns


def _entry(case: str, **arguments: object) -> Entry:
    return Entry("gpu", case, arguments)


def _gather(row_bytes: int) -> Section:
    return Section(
        f"Gather of {row_bytes}-byte rows",
        "GB/s",
        is_rate=True,
        rounds=7,
        entries={
            "hopstore": _entry("gather", row_bytes=row_bytes, device="cuda"),
            "index_select": _entry("index_select", row_bytes=row_bytes),
            "copy on the GPU": _entry("copy", row_bytes=row_bytes, device="cuda"),
            "hopstore, pinned": _entry("gather", row_bytes=row_bytes, device="pinned"),
            "copy from pinned": _entry("copy", row_bytes=row_bytes, device="pinned"),
        },
        ratios=[
            Ratio("hopstore", ["copy on the GPU"], 0.75),
            Ratio("hopstore", ["index_select"], 1),
            Ratio("hopstore, pinned", ["copy from pinned"], 0.8),
        ],
    )


SECTIONS = {
    "gather-400": _gather(400),
    "gather-512": _gather(512),
    "sample": Section(
        "Sampling with relabelling",
        "ms",
        is_rate=False,
        rounds=7,
        entries={
            "hopstore": _entry("sample", device="cuda"),
            "hopstore, pinned graph": _entry("sample", device="pinned"),
            "torch operations": _entry("torch_sample"),
        },
        ratios=[Ratio("hopstore", ["torch operations"], 5)],
        limits={"hopstore": 0.5},
    ),
    "build": Section(
        "Shuffled edge list to CSC",
        "ms",
        is_rate=False,
        rounds=3,
        entries={"hopstore": _entry("build"), "torch operations": _entry("torch_build")},
        ratios=[Ratio("hopstore", ["torch operations"])],
    ),
    "load": Section(
        "Whole batches with features",
        "ms",
        is_rate=False,
        rounds=3,
        entries={
            f"graph {graph}, features {x}": _entry("load", graph=graph, x=x)
            for graph, x in [
                ("cuda", "cuda"),
                ("cuda", "tiered"),
                ("pinned", "pinned"),
                ("cpu", "cpu"),
            ]
        },
        ratios=[],
    ),
}


def measure(section: Section) -> Figures:
    trials = {
        name: getattr(cases_gpu, entry.case)(**entry.arguments)
        for name, entry in section.entries.items()
    }
    return take_turns(section, lambda name, seed: trials[name](np.random.default_rng(seed)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full node count")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--require-targets", action="store_true", help="status 3 if one is missed")
    args = parser.parse_args()
    os.environ["HOPSTORE_BENCH_SCALE"] = str(args.scale)
    status = 0
    for name in args.only:
        try:
            text = "\n".join(report(SECTIONS[name], measure(SECTIONS[name])))
            print(text, flush=True)
            status = status or (3 if args.require_targets and MISSED in text else 0)
        except Exception:  # A GPU is seldom at hand, so the other sections still run.
            print(f"### {SECTIONS[name].title}\n\n```\n{traceback.format_exc()}```\n", flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
