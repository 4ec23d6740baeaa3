"""Measures sharded tables and loading from files against their peers, and prints Markdown.

Each section starts its own ranks, which take every turn together.
"""

import argparse

from launch import run_on_ranks
from plan import Entry, Ratio, Section
from prepare import prepare_files
from starting import start


def _entry(case: str, **arguments: object) -> Entry:
    return Entry("ranks", case, arguments)


def _binary(who: str, threads: int, **others: Entry) -> Section:
    return Section(
        f"Raw files in the page cache to a new table, {who}",
        "GB/s",
        is_rate=True,
        rounds=5,
        entries={
            "hopstore": _entry("load_binary", threads=threads),
            **others,
            "plain read": _entry("plain_read", reuse=False),
            "plain read, reused buffer": _entry("plain_read", reuse=True),
        },
        ratios=[
            Ratio("hopstore", ["plain read"], 0.7),
            *(Ratio(name, ["plain read"]) for name in others),
            Ratio("hopstore", ["plain read, reused buffer"]),
        ],
    )


# Each section comes with its number of ranks.
SECTIONS = {
    "gather": (
        2,
        Section(
            "Gather of 700,000 400-byte rows a rank on the distributed type, 2 ranks",
            "ms",
            is_rate=False,
            rounds=11,
            entries={
                "hopstore": _entry("gather"),
                "hopstore, own shard": _entry("gather", shift=0),
                "hopstore, the other's shard": _entry("gather", shift=1),
                "torch on gloo, reused buffers": _entry("gloo_gather"),
            },
            ratios=[
                Ratio("hopstore", ["torch on gloo, reused buffers"], 5),
                Ratio("hopstore, the other's shard", ["hopstore, own shard"], 1 / 1.15),
            ],
        ),
    ),
    "memory": (
        4,
        Section(
            "Summed proportional memory of 4 ranks that each read a whole dataset",
            "copies",
            is_rate=False,
            rounds=3,
            entries={
                "`hs.open(comm=)`": _entry("dataset_memory", sharded=True),
                "`hs.open`": _entry("dataset_memory", sharded=False),
            },
            ratios=[],
            warm_up=False,
            limits={"`hs.open(comm=)`": 1.25},
        ),
    ),
    "binary": (
        1,
        _binary("1 rank on 2 cores", 2, **{"hopstore, 1 thread": _entry("load_binary", threads=1)}),
    ),
    "binary-ranks": (2, _binary("2 ranks", 1)),
    "parquet": (
        1,
        Section(
            "Parquet files of 100 columns to a new table, 1 rank on 2 cores",
            "GB/s",
            is_rate=True,
            rounds=3,
            entries={
                "hopstore": _entry("load_parquet"),
                "pyarrow and `numpy.stack`": _entry("pyarrow_stack"),
            },
            ratios=[Ratio("hopstore", ["pyarrow and `numpy.stack`"], 1)],
        ),
    ),
    "parquet-memory": (
        1,
        Section(
            "Peak memory beyond the table, loading those files",
            "MiB",
            is_rate=False,
            rounds=3,
            entries={"hopstore": _entry("parquet_memory")},
            ratios=[],
            warm_up=False,
            limits={"hopstore": 112},
        ),
    ),
}


def main() -> None:
    args = start(argparse.ArgumentParser(description=__doc__), SECTIONS)
    prepare_files()
    for name in args.only:
        size, section = SECTIONS[name]
        run_on_ranks(section, size)


if __name__ == "__main__":
    main()
