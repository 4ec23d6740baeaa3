"""The fast path: hands lines of bare numbers to the core, which refuses anything else."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hopstore import _core
from hopstore.io.sheets.rows import Columns, Rows
from hopstore.io.sheets.sheet import Wanted


class PlainParser:
    """`integers` are those of `wanted.numbers` that start out as integers."""

    def __init__(
        self, columns: Columns, delimiter: str, wanted: Wanted, integers: Collection[int]
    ) -> None:
        self._columns = columns
        self._delimiter = delimiter
        self._singles = sorted({*wanted.exact, *wanted.numbers})
        self._block = np.array(wanted.block, np.intp)
        self._layouts = [_Layout(columns.width, wanted, [*wanted.exact, *integers])]
        if integers:
            self._layouts.append(_Layout(columns.width, wanted, list(wanted.exact)))

    def parse(
        self, text: NDArray[np.uint8], lines: int | NDArray[np.int64], *, allow_points: bool
    ) -> Rows | None:
        """`lines` is the line of each row, or that of the first if there are no gaps."""
        view = _view(text)
        places = range(lines, lines + _core.count_lines(view)) if isinstance(lines, int) else lines
        if 2 * len(text) < len(places) * self._columns.width:  # Nothing is allocated for those.
            return None
        for layout in self._layouts:
            if layout.num_reals and not allow_points and (text == ord(".")).any():
                continue
            integers = np.empty((layout.num_integers, len(places)), np.int64)
            reals = np.empty((len(places), layout.num_reals), np.float64)
            if _core.parse_plain(
                view, self._delimiter, layout.kinds, _view(integers), _view(reals)
            ):
                self._layouts.sort(key=lambda each: each is not layout)
                values = {i: pa.array(layout.column(i, integers, reals)) for i in self._singles}
                block = layout.block(self._block, integers, reals) if len(self._block) else None
                return Rows(self._columns, values, places, block)
        return None


class _Layout:
    """Which columns are read as what, and where the core puts each."""

    def __init__(self, width: int, wanted: Wanted, integers: list[int]) -> None:
        kinds = np.full(width, ord("-"), np.uint8)
        kinds[[*wanted.numbers, *wanted.block]] = ord("f")
        kinds[integers] = ord("i")
        self.kinds = kinds.tobytes().decode()
        self.num_integers, self.num_reals = self.kinds.count("i"), self.kinds.count("f")
        self._is_real = kinds == ord("f")
        self._slots = (
            np.where(self._is_real, np.cumsum(self._is_real), np.cumsum(kinds == ord("i"))) - 1
        )

    def column(self, position: int, integers: NDArray[Any], reals: NDArray[Any]) -> NDArray[Any]:
        slot = self._slots[position]
        return np.asarray(reals[:, slot] if self._is_real[position] else integers[slot])

    def block(
        self, positions: NDArray[np.intp], integers: NDArray[Any], reals: NDArray[Any]
    ) -> NDArray[Any]:
        slots, is_real = self._slots[positions], self._is_real[positions]
        if is_real.all() and (np.diff(slots) == 1).all():
            return reals[:, slots[0] : slots[-1] + 1]
        block = np.empty((len(reals), len(positions)))
        block[:, is_real] = reals[:, slots[is_real]]
        block[:, ~is_real] = integers[slots[~is_real]].T
        return block


def _view(array: NDArray[Any]) -> _core.Array:
    return _core.Array.from_buffer("import", array, array.dtype.name)
