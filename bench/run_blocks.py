"""Measures a ds-tensor's shuffle beside NumPy's, and the caller's memory on Dask, as Markdown.

Each trial is a new process, so no pool or allocator has memory ready for it.
"""

import argparse
import logging
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray
from plan import TUNED, Entry, Ratio, Section
from report import MISSED, Figures, report
from timing import proc_bytes
from turns import take_turns, use_two_cores
from workload import require

from hopstore.compat.dislib.data.tensor import create_ds_tensor, load_dataset, shuffle

NBYTES = 2e9
ROWS, COLUMNS = 8, 8
WIDTHS = {"images of 12 KiB": 3 * 32 * 32, "rows of 400 bytes": 100}

# Who shuffles, and the environment of its process. NumPy allocates the results of both.
SMALL_PAGES = {"HOPSTORE_HUGE_PAGES": "0", "NUMPY_MADVISE_HUGEPAGE": "0"}
WORKERS = {
    "hopstore": {},
    "hopstore, no huge pages": SMALL_PAGES,
    "NumPy": {},
    "NumPy, tuned": TUNED,
    "NumPy, no huge pages": SMALL_PAGES,
}
COMPARED = [
    ("hopstore", "NumPy", 1.5),
    ("hopstore", "NumPy, tuned", None),
    ("hopstore, no huge pages", "NumPy, no huge pages", None),
]
COPIES = "extra copies at the peak"
MOST_COPIES = 1.05  # The result is one. The rest is for the permutation and for whole pages.

SHUFFLE = Section(
    f"A shuffle of {ROWS * COLUMNS} blocks of float32, 2 cores",
    "s",
    is_rate=False,
    rounds=3,
    warm_up=False,
    entries={
        f"{who}, {name}": Entry(who, "shuffle", {"width": width})
        for name, width in WIDTHS.items()
        for who in WORKERS
    },
    ratios=[
        Ratio(f"{ours}, {name}", [f"{peer}, {name}"], target)
        for name in WIDTHS
        for ours, peer, target in COMPARED
    ],
)
ON_DASK = Section(
    "Load, multiply and shuffle on two Dask workers: the growth of the caller's peak memory",
    "% of the data",
    is_rate=False,
    rounds=3,
    warm_up=False,
    entries={"hopstore": Entry("hopstore", "dask", {"width": 100})},
    ratios=[],
    limits={"hopstore": 10},
)


def make_block(number: int, length: int, width: int) -> NDArray[np.float32]:
    """Each sample is filled with its own number, which float32 holds exactly."""
    ids = np.arange(number * length, (number + 1) * length, dtype=np.float32)
    return np.repeat(ids, width).reshape(length, width)


def ranges_of(block: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.stack([block.min(axis=1), block.max(axis=1)], axis=1)


def check(ranges: list[NDArray[np.float32]], length: int) -> None:
    first, last = np.concatenate(ranges).T
    ids = np.arange(ROWS * COLUMNS * length)
    require(all(len(block) == length for block in ranges), "blocks of the same lengths")
    require(np.array_equal(np.sort(first), ids) and np.array_equal(first, last), "each sample once")
    require(abs(np.corrcoef(first, ids)[0, 1]) < 6 / np.sqrt(len(ids)), "a random order")


def measure(work: Callable[[], Any]) -> tuple[Any, float, int]:
    """Return the result, the seconds, and the peak memory beyond what was held before."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = proc_bytes("VmRSS"), time.perf_counter()
    result = work()
    return result, time.perf_counter() - start, proc_bytes("VmHWM") - before


def in_process(who: str, length: int, width: int, seed: int) -> dict[str, float]:
    blocks = [make_block(number, length, width) for number in range(ROWS * COLUMNS)]

    def with_numpy() -> Any:
        whole = np.concatenate(blocks)
        order = np.random.default_rng(seed).permutation(len(whole))
        return np.split(whole.take(order, axis=0), len(blocks))

    def with_hopstore() -> Any:
        x = create_ds_tensor([blocks], blocks[0].shape, None)
        return shuffle(x, random_state=seed).collect()[0]

    result, seconds, peak = measure(with_hopstore if who.startswith("hopstore") else with_numpy)
    check([ranges_of(block) for block in result], length)
    return {"value": seconds, COPIES: peak / sum(b.nbytes for b in blocks)}


def on_dask(folder: Path, length: int, width: int, seed: int) -> dict[str, float]:
    """The caller's process also runs the scheduler, as it does in any LocalCluster."""
    for row in range(ROWS):
        np.save(folder / f"{row}.npy", make_block(row, COLUMNS * length, width) / 2)
    distributed = import_module("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    )
    with cluster, distributed.Client(cluster):
        x, seconds, peak = measure(lambda: shuffle(load_dataset(COLUMNS, folder) * 2, None, seed))
        ranges = x.apply_to_tensors(ranges_of).collect()
    check([block for row in ranges for block in row], length)
    share = 100 * peak / (ROWS * COLUMNS * length * width * 4)
    return {"value": share, "growth MB": peak / 1e6, "s": seconds}


def copies_verdict(figures: Figures) -> str:
    most = max(result[COPIES] for name in WIDTHS for result in figures[f"hopstore, {name}"])
    verdict = "met" if most <= MOST_COPIES else MISSED
    return f"hopstore: at most {most:.3f} extra copies. The limit of {MOST_COPIES} is {verdict}.\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="where the generated files go for a while")
    parser.add_argument("--scale", type=float, default=1.0, help="share of 2 GB")
    args = parser.parse_args()
    if not 0 < args.scale <= 3:  # Beyond that, float32 cannot number the samples.
        parser.error(f"expected a scale in (0, 3], got {args.scale}")

    use_two_cores()
    if args.data:
        args.data.mkdir(parents=True, exist_ok=True)

    def trial(name: str, turn: list[int]) -> dict[str, float]:
        entry = (SHUFFLE.entries | ON_DASK.entries)[name]
        width = entry.arguments["width"]
        length = max(1, round(NBYTES * args.scale / (ROWS * COLUMNS * width * 4)))
        seed = int(np.random.default_rng(turn).integers(2**62))
        with (
            mock.patch.dict(os.environ, WORKERS[entry.worker]),
            tempfile.TemporaryDirectory(dir=args.data) as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            if entry.case == "dask":
                return process.submit(on_dask, Path(folder), length, width, seed).result()
            return process.submit(in_process, entry.worker, length, width, seed).result()

    figures = take_turns(SHUFFLE, trial)
    print(*report(SHUFFLE, figures), copies_verdict(figures), sep="\n", flush=True)
    print(*report(ON_DASK, take_turns(ON_DASK, trial)), sep="\n")


if __name__ == "__main__":
    main()
