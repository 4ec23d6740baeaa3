"""Reads edge weights, and chooses the dtype that stores them."""

import numpy as np
from numpy.typing import NDArray

from hopstore.io.importing.numbers import read_numbers
from hopstore.io.importing.report import Warn
from hopstore.io.sheets.rows import Rows

_ADVICE = "--edge-features takes numbers of any sign."


class Weights:
    """A matrix's values are weights unasked, and are left out if they cannot be."""

    def __init__(self, warn: Warn, *, is_asked: bool) -> None:
        self.is_usable = True
        self.dtype = "float32"  # Until it would lose a weight, or round a count.
        self._warn = warn
        self._is_asked = is_asked

    def read(self, rows: Rows, position: int) -> NDArray[np.float64]:
        weights = read_numbers(rows, position).astype(np.float64, copy=False)
        if self.is_usable and not (sound := (weights >= 0) & np.isfinite(weights)).all():
            row = int(sound.argmin())
            if self._is_asked:
                raise rows.error(row, position, "a finite weight of 0 or more", _ADVICE)
            self.is_usable = False
            self._warn(
                f"{rows.place(row, position)}: {weights[row]} cannot be a weight, so the values "
                f"are not stored. {_ADVICE}"
            )
        if ((weights > 2**24) | ((weights > 0) & (weights < np.finfo(np.float32).tiny))).any():
            self.dtype = "float64"
        return weights
