"""Measures two hosts against pyg-lib and torch's all-to-all, and prints Markdown.

It runs in PyG's environment, so that both sides use one gloo. The hosts are two processes on the
loopback, with one core's worth each.
"""

import argparse
from dataclasses import replace

from launch import run_on_ranks
from plan import TUNED, Entry, Ratio, Section
from starting import start

_GLOO = "torch on gloo, reused buffers"
_PYG = "pyg-lib and all-to-all, reused buffers"
_WAYS: dict[str, dict[str, object]] = {
    "hopstore": {},
    "hopstore, a tenth of the rows cached": {"cached": 0.1},
    "hopstore, topology on each host": {"topology": "host"},
}

_BATCHES = Section(
    "Whole batches with x and y on each of 2 hosts",
    "ms a batch",
    is_rate=False,
    rounds=5,
    entries={
        **{name: Entry("hosts", "batches", way) for name, way in _WAYS.items()},
        _PYG: Entry("hosts", "pyg_batches"),
    },
    ratios=[Ratio(name, [_PYG], 3 if not way else None) for name, way in _WAYS.items()],
)

# Each section comes with its environment variables.
SECTIONS: dict[str, tuple[Section, dict[str, str]]] = {
    "gather": (
        Section(
            "Gather of 700,000 400-byte rows on each of 2 hosts",
            "ms",
            is_rate=False,
            rounds=11,
            entries={"hopstore": Entry("hosts", "gather"), _GLOO: Entry("ranks", "gloo_gather")},
            ratios=[Ratio("hopstore", [_GLOO], 1.5)],
        ),
        {},
    ),
    "batches": (_BATCHES, {}),
    "batches-tuned": (
        replace(
            _BATCHES,
            title=f"{_BATCHES.title}, both tuned",
            entries={name: _BATCHES.entries[name] for name in ("hopstore", _PYG)},
            ratios=[Ratio("hopstore", [_PYG])],
        ),
        TUNED,
    ),
    "traffic": (
        Section(
            "What a host sends for a batch",
            "MB",
            is_rate=False,
            rounds=3,
            entries={name: Entry("hosts", "traffic", way) for name, way in _WAYS.items()},
            ratios=[Ratio("hopstore, a tenth of the rows cached", ["hopstore"], 4 / 3)],
            warm_up=False,
        ),
        {},
    ),
}


def main() -> None:
    args = start(argparse.ArgumentParser(description=__doc__), SECTIONS)
    for name in args.only:
        section, variables = SECTIONS[name]
        run_on_ranks(section, 2, as_hosts=True, variables=variables)


if __name__ == "__main__":
    main()
