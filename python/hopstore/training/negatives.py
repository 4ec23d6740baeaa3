"""Negatives for held-out links that a node's degree does not give away."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from hopstore.training.draws import Use, seed_for, shuffled
from hopstore.training.pairs import Pairs, is_among

_Ids = NDArray[np.int64]

_NEGATIVES = 20
_MAX_REACH = 20  # Places on either side in the order of degrees, and at most a twentieth of all.
_TRIES = 4  # Before the reach doubles.
_LAST_TRIES = 64  # Among all nodes.


def matched_negatives(
    sources: _Ids, true: _Ids, degrees: _Ids, pairs: Pairs, known: _Ids, seed: int
) -> _Ids:
    """Return [links, negatives]: destinations whose degrees are next to that of the `true` one.

    None forms a `known` pair with the link's source, or is that source. It is -1 if none was found.
    """
    count = len(degrees)
    order = shuffled(count, seed, Use.TIES)
    order = order[np.argsort(degrees[order], kind="stable")]
    place = np.empty(count, np.int64)
    place[order] = np.arange(count)

    reaches = [min(_MAX_REACH, count // _MAX_REACH + 1)]
    while reaches[-1] < count:
        reaches.append(2 * reaches[-1])
    # Unlike a Generator's methods, the raw bits are the same in every release of NumPy.
    bits = np.random.PCG64(seed_for(seed, Use.NEGATIVES))
    negatives = np.full(len(sources) * _NEGATIVES, -1)
    missing = np.arange(len(negatives))
    for reach in [*np.repeat(reaches, _TRIES), *[count] * _LAST_TRIES]:
        src, centre = sources[missing // _NEGATIVES], place[true[missing // _NEGATIVES]]
        low, end = np.maximum(centre - reach, 0), np.minimum(centre + reach + 1, count)
        random = (bits.random_raw(len(missing)) >> np.uint64(1)).astype(np.int64)
        drawn = order[low + random % (end - low)]
        refused = is_among(pairs.keys(src, drawn), known) | (pairs.is_one_type & (src == drawn))
        negatives[missing[~refused]] = drawn[~refused]
        missing = missing[refused]
    return negatives.reshape(-1, _NEGATIVES)
