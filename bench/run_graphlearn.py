"""Measures the GraphLearn drop-in beside torch and the native API, and prints Markdown."""

import argparse
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timing
import torch
import workload
from plan import Entry, Ratio, Section
from prepare import prepare
from report import report
from timing import Trial
from turns import take_turns

import hopstore as hs
from hopstore.compat import graphlearn_torch as glt

_MAPPED, _NATIVE_MAPPED = "`Feature[ids]`, `id2index`", "`Table[map[ids]]`"

SECTIONS = {
    "topology": Section(
        "Shuffled int64 edge list to CSR with sorted rows, 2 cores",
        "s",
        is_rate=False,
        rounds=3,
        warm_up=False,
        entries={"`CSRTopo`": Entry("", "topology"), "torch": Entry("", "torch_sort")},
        ratios=[Ratio("`CSRTopo`", ["torch"], 3)],
    ),
    "feature": Section(
        "Rows of 400 bytes by random ids, 2 cores",
        "GB/s",
        is_rate=True,
        rounds=31,
        entries={
            "`Feature[ids]`": Entry("", "feature"),
            _MAPPED: Entry("", "feature", {"mapped": True}),
            "`Table[ids]`": Entry("", "table"),
            _NATIVE_MAPPED: Entry("", "table", {"mapped": True}),
        },
        ratios=[
            Ratio("`Feature[ids]`", ["`Table[ids]`"], 0.9),
            Ratio(_MAPPED, ["`Table[ids]`"], 0.9),
            Ratio(_MAPPED, [_NATIVE_MAPPED]),
        ],
    ),
}


@functools.cache
def edges() -> torch.Tensor:
    """The rows are the graph's destinations, so that the result has its `indptr`."""
    return torch.from_numpy(workload.mapped("shuffled")[::-1].astype(np.int64, order="C"))


def building(build: Callable[[torch.Tensor], tuple[Any, Any, Any]]) -> Trial:
    def checked(arrays: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        indptr, indices, _ = map(np.asarray, arrays)
        falls = np.flatnonzero(indices[1:] < indices[:-1]) + 1
        workload.require(np.isin(falls, indptr).all(), "each row to be sorted")
        workload.require(all(array.dtype == torch.int64 for array in arrays), "int64")
        return arrays

    return timing.building(functools.partial(build, edges()), checked)


def topology() -> Trial:
    return building(lambda edge_index: glt.data.CSRTopo(edge_index).to_csr())


def torch_sort() -> Trial:
    """One sort, of keys from which the pointer and the columns are then read."""

    def build(edge_index: torch.Tensor) -> tuple[Any, Any, Any]:
        row, col = edge_index
        bits = int(col.max()).bit_length()
        keys, order = (row << bits).bitwise_or_(col).sort(stable=True)
        indptr = torch.searchsorted(keys, torch.arange(int(row.max()) + 2) << bits)
        return indptr, keys.bitwise_and_((1 << bits) - 1), order

    return building(build)


@functools.cache
def stored(mapped: bool) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Return the rows, and if they are out of order where each id's is."""
    x = workload.mapped("x")
    if not mapped:
        return torch.from_numpy(x.copy()), None
    order = np.random.default_rng(0).permutation(len(x))
    return torch.from_numpy(x[order]), torch.from_numpy(np.argsort(order))


def feature(mapped: bool = False) -> Trial:
    rows = glt.data.Feature(*stored(mapped), with_gpu=False)
    return timing.gathering(lambda ids: rows[torch.from_numpy(ids)])


def table(mapped: bool = False) -> Trial:
    x, id2index = stored(mapped)
    rows = hs.Table.from_array(x)
    if id2index is None:
        return timing.gathering(lambda ids: rows[torch.from_numpy(ids)])
    places = hs.Table.from_array(id2index)
    return timing.gathering(lambda ids: rows[places[torch.from_numpy(ids)]])


def measure(section: Section) -> str:
    trials = {name: globals()[e.case](**e.arguments) for name, e in section.entries.items()}
    figures = take_turns(section, lambda name, seed: trials[name](np.random.default_rng(seed)))
    edges.cache_clear()
    stored.cache_clear()
    return "\n".join(report(section, figures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder for the generated data")
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full node count")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    args = parser.parse_args()

    # The targets are for two cores, also on a machine with more.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    torch.set_num_threads(2)
    hs.set_num_threads(2)
    prepare(args.data.absolute() / f"scale-{args.scale:g}", args.scale)
    for name in args.only:
        print(measure(SECTIONS[name]), flush=True)


if __name__ == "__main__":
    main()
