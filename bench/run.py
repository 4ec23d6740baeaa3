"""Measures hopstore and its peers in turns, and prints the results as Markdown.

Each contender runs in a process and environment of its own, and only one runs at a time.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

from plan import SECTIONS, WORKERS, Entry, Section
from prepare import prepare_larger, prepare_times
from report import Figures, ratios_of, report
from starting import start
from turns import take_turns


def start_worker(name: str, peers: Path) -> subprocess.Popen[str]:
    library, variables = WORKERS[name]
    python = (
        sys.executable if library in ("hopstore", "disk") else peers / library / "bin" / "python"
    )
    return subprocess.Popen(
        [python, Path(__file__).with_name("worker.py"), library],
        env={**os.environ, "DGLBACKEND": "pytorch", "PYTHONWARNINGS": "ignore", **variables},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def run_trial(worker: subprocess.Popen[str], entry: Entry, seed: list[int]) -> dict[str, float]:
    assert worker.stdin is not None and worker.stdout is not None
    request = {"case": entry.case, "arguments": entry.arguments, "seed": seed}
    print(json.dumps(request), file=worker.stdin, flush=True)
    reply = worker.stdout.readline()
    if not reply:
        sys.exit(f"The worker {entry.worker!r} failed at {request}.")
    return dict(json.loads(reply))


def measure(section: Section, peers: Path) -> Figures:
    with contextlib.ExitStack() as stack:
        workers: dict[str, subprocess.Popen[str]] = {}

        def trial(name: str, seed: list[int]) -> dict[str, float]:
            entry = section.entries[name]
            if entry.worker not in workers:
                workers[entry.worker] = stack.enter_context(start_worker(entry.worker, peers))
            return run_trial(workers[entry.worker], entry, seed)

        return take_turns(section, trial)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="holds the pyg and dgl prefixes")
    parser.add_argument("--ratios", type=Path, help="a JSON file whose sections are updated")
    args = start(parser, SECTIONS)
    if "time" in args.only:
        prepare_times()
    if "larger" in args.only:
        prepare_larger(args.scale)
    for name in args.only:
        figures = measure(SECTIONS[name], args.peers)
        print("\n".join(report(SECTIONS[name], figures)), flush=True)
        if args.ratios is not None:
            known = json.loads(args.ratios.read_text()) if args.ratios.exists() else {}
            known[name] = ratios_of(SECTIONS[name], figures)
            args.ratios.write_text(json.dumps(known, indent=2, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
