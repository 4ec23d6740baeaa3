"""Turns a section's figures into Markdown."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from plan import Ratio, Section

MISSED = "**missed**"

Figures = dict[str, list[dict[str, float]]]  # Each entry's figures, round by round.


def spread(middle: float, values: list[float]) -> str:
    return f"{middle:.3g} ({min(values):.3g} to {max(values):.3g})"


def _verdict(met: Any) -> str:
    return "met" if met else MISSED


def compare(section: Section, figures: Figures, ratio: Ratio) -> tuple[str, float, list[float]]:
    """Return the best peer, the ratio of the medians, and that of each round."""

    def speeds(name: str) -> np.typing.NDArray[np.float64]:
        values = np.array([result[ratio.time or "value"] for result in figures[name]])
        return values if section.is_rate and not ratio.time else 1 / values

    peer = max(ratio.peers, key=lambda name: float(np.median(speeds(name))))
    middle = float(np.median(speeds(ratio.ours)) / np.median(speeds(peer)))
    return peer, middle, list(speeds(ratio.ours) / speeds(peer))


def ratios_of(section: Section, figures: Figures) -> dict[str, float]:
    compared = ((ratio.ours, *compare(section, figures, ratio)) for ratio in section.ratios)
    return {f"{ours} / {peer}": round(middle, 4) for ours, peer, middle, _ in compared}


def ratio_row(section: Section, figures: Figures, ratio: Ratio) -> str:
    peer, middle, by_round = compare(section, figures, ratio)
    verdict = ""
    if ratio.target is not None:
        verdict = f"{ratio.target:.3g}, {_verdict(middle >= ratio.target)}"
    return f"| {ratio.ours} | {peer} | {spread(middle, by_round)} | {verdict} |"


def report(section: Section, figures: Figures) -> Iterator[str]:
    keys = list(next(iter(figures.values()))[0])
    yield f"### {section.title}\n"
    yield f"| who | {' | '.join([section.unit, *keys[1:]])} |"
    yield "|---" * (1 + len(keys)) + "|"
    for name, results in figures.items():
        columns = [[result[key] for result in results] for key in keys]
        yield f"| {name} | {' | '.join(spread(float(np.median(c)), c) for c in columns)} |"
    for name, limit in section.limits.items():
        met = np.median([result["value"] for result in figures[name]]) < limit
        yield f"\n{name}: the target of under {limit:g} {section.unit} is {_verdict(met)}."
    if section.ratios:
        yield "\n| speed of | over | ratio | target |\n|---|---|---|---|"
        yield from (ratio_row(section, figures, ratio) for ratio in section.ratios)
    yield ""
