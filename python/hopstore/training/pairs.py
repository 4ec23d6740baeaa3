"""Numbers for pairs of nodes, by which edges are compared."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_Ids = NDArray[np.int64]


@dataclass(frozen=True)
class Pairs:
    num_sources: int
    num_destinations: int
    is_one_type: bool  # Then an edge and its reverse join the same pair.

    def __post_init__(self) -> None:
        if self.num_sources * self.num_destinations >= 1 << 63:
            raise ValueError(
                f"[train] Expected fewer than 2^63 pairs of nodes for --task link, got "
                f"{self.num_sources} x {self.num_destinations}."
            )

    def keys(self, src: _Ids, dst: _Ids) -> _Ids:
        if self.is_one_type:
            src, dst = np.minimum(src, dst), np.maximum(src, dst)
        return src * self.num_destinations + dst

    def distinct(self, src: _Ids, dst: _Ids) -> tuple[_Ids, _Ids]:
        """Return these edges without repeats. An edge and its reverse both stay."""
        keys = np.sort(src * self.num_destinations + dst)
        return np.divmod(keys[np.diff(keys, prepend=-1) > 0], self.num_destinations)


def is_among(keys: _Ids, known: _Ids) -> NDArray[np.bool_]:
    """`known` is sorted, and not empty."""
    found: NDArray[np.bool_] = known.take(np.searchsorted(known, keys), mode="clip") == keys
    return found
