"""Measures the GraphLearn drop-in beside torch and the native API, and prints Markdown."""

import argparse
import contextlib
import os
import subprocess
import sys
from pathlib import Path

from plan import TUNED, WORKERS, Entry, Ratio, Section
from report import Figures, report
from run import run_trial
from starting import start
from turns import take_turns

_VARIABLES = {"plain": {}, "small pages": WORKERS["small pages"][1], "tuned": TUNED}

_TOPOLOGY, _FEATURE, _TABLE = "`CSRTopo`", "`Feature[ids]`", "`Table[ids]`"
_MAPPED, _NATIVE_MAPPED = f"{_FEATURE}, `id2index`", "`Table[map[ids]]`"

SECTIONS = {
    "topology": Section(
        "Shuffled int64 edge list to CSR with sorted rows, in a new process, 2 cores",
        "s",
        is_rate=False,
        rounds=3,
        warm_up=False,
        entries={
            _TOPOLOGY: Entry("plain", "topology"),
            f"{_TOPOLOGY}, no huge pages": Entry("small pages", "topology"),
            "torch": Entry("plain", "torch_sort"),
            "torch, tuned": Entry("tuned", "torch_sort"),
        },
        ratios=[
            Ratio(_TOPOLOGY, ["torch"], 3),
            Ratio(_TOPOLOGY, ["torch, tuned"]),
            Ratio(f"{_TOPOLOGY}, no huge pages", ["torch"]),
        ],
    ),
    "feature": Section(
        "Rows of 400 bytes by random ids, 2 cores",
        "GB/s",
        is_rate=True,
        rounds=31,
        entries={
            _FEATURE: Entry("plain", "feature"),
            _MAPPED: Entry("plain", "feature", {"mapped": True}),
            f"{_FEATURE}, no huge pages": Entry("small pages", "feature"),
            _TABLE: Entry("plain", "table"),
            _NATIVE_MAPPED: Entry("plain", "table", {"mapped": True}),
        },
        ratios=[
            Ratio(_FEATURE, [_TABLE], 0.9),
            Ratio(_MAPPED, [_TABLE], 0.9),
            Ratio(_MAPPED, [_NATIVE_MAPPED]),
        ],
    ),
}


def start_worker(name: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, Path(__file__).with_name("worker.py"), "graphlearn"],
        env={**os.environ, **_VARIABLES[name]},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def measure(section: Section) -> Figures:
    with contextlib.ExitStack() as stack:
        workers: dict[str, subprocess.Popen[str]] = {}

        def trial(name: str, seed: list[int]) -> dict[str, float]:
            entry = section.entries[name]
            if not section.warm_up:  # A program does this once, and workers would keep gigabytes.
                with start_worker(entry.worker) as worker:
                    return run_trial(worker, entry, seed)
            if entry.worker not in workers:
                workers[entry.worker] = stack.enter_context(start_worker(entry.worker))
            return run_trial(workers[entry.worker], entry, seed)

        return take_turns(section, trial)


def main() -> None:
    args = start(argparse.ArgumentParser(description=__doc__), SECTIONS)
    for name in args.only:
        print("\n".join(report(SECTIONS[name], measure(SECTIONS[name]))), flush=True)


if __name__ == "__main__":
    main()
