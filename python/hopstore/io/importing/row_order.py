"""Tells whether a node file's ids contradict its being in the order of a matrix or a mask."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from hopstore.io.sheets.rows import Rows, is_text, matches


class RowOrder:
    """Ids that could all be row numbers must count up from 0 or 1. Any others are labels."""

    def __init__(self) -> None:
        self._count = self._largest = self._base = 0
        self._are_numbers = True
        self._error: Callable[[str], ValueError] | None = None

    def watch(self, rows: Rows, position: int) -> None:
        values = rows.values[position]
        if self._are_numbers and is_text(values.type):
            self._are_numbers = bool(
                matches(values, r"[0-9]{1,10}(\.[0-9]*)?([eE]\+0[0-9])?").all()
            )
        if not self._are_numbers:
            return
        ids = values.cast(pa.float64(), safe=False).to_numpy()
        self._are_numbers = bool(ids.min() >= 0)
        if self._count == 0:
            self._base = int(ids[0] != 0)
        first = self._base + self._count
        if self._error is None and (odd := ids != np.arange(first, first + len(ids))).any():
            row = int(odd.argmax())
            one = Rows(rows.columns, {position: values.take([row])}, rows.line_numbers()[[row]])
            self._error = partial(one.error, 0, position, f"the id {first + row}")
        self._count, self._largest = self._count + len(ids), max(self._largest, int(ids.max()))

    def require(self, advice: str) -> None:
        if self._error is not None and self._are_numbers and self._largest <= self._count:
            raise self._error(advice)
