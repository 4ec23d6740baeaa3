"""Has a section's contenders take turns."""

import os
from collections.abc import Callable

import numpy as np
from plan import Section
from report import Figures


def take_turns(section: Section, trial: Callable[[str, list[int]], dict[str, float]]) -> Figures:
    """Call `trial(name, seed)` for each entry in each round. Round 0 warms up, and is left out."""
    names = list(section.entries)
    figures: Figures = {name: [] for name in names}
    for number in range(0 if section.warm_up else 1, section.rounds + 1):
        # A new order each round, so that nobody always follows the same contender.
        for turn in np.random.default_rng(number).permutation(len(names)).tolist():
            result = trial(names[turn], [number, turn])
            if number > 0:
                figures[names[turn]].append(result)
    return figures


def use_two_cores() -> None:
    """The targets are for two cores, also on a machine with more."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
