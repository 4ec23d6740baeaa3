"""Tells decimal commas from decimal points and from thousands, and rewrites them as points."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hopstore.io.sheets.rows import matches
from hopstore.io.sheets.sheet import ReadOptions
from hopstore.io.sheets.text.records import content_of

_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_OTHER = {".": ",", ",": "."}
_NAMES = {".": "point", ",": "comma"}
_FRACTION = {
    ".": rf"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+){_EXPONENT}",
    ",": rf"[-+]?[0-9]*,[0-9]+{_EXPONENT}",
}
# By decimal mark: numbers with the other one between their thousands.
_GROUPED = {
    mark: rf"[-+]?[1-9][0-9]{{0,2}}(?:[{other}][0-9]{{3}})+(?:[{mark}][0-9]*)?"
    for mark, other in _OTHER.items()
}
_MARKED = "|".join([*_FRACTION.values(), *_GROUPED.values()])

Refusal = Callable[[int, str, str], ValueError]
"""From the index of a value, what was expected, and advice."""


def with_points(values: pa.Array) -> pa.Array:
    """For guesses about columns: whatever may be a number with a comma becomes a number."""
    if not _has(values, ","):
        return values
    for mark, pattern in ((",", _FRACTION[","]), (",", _GROUPED[","]), (".", _GROUPED["."])):
        values = _rewritten(values, matches(values, pattern), mark)
    return values


class Decimals:
    """`mark` is None until the user, the top of the file, or else its first fraction settles it."""

    def __init__(self, options: ReadOptions, delimiter: str) -> None:
        self.mark = options.decimal
        self._is_given = options.decimal is not None
        self._delimiter = delimiter
        flag = f"--{options.flag('decimal')}"
        self._advice = (
            f"Pass {flag} point if 1,234 is over a thousand, or {flag} comma if 1.234 is."
        )

    def survey(self, values: pa.Array) -> None:
        """Weigh the numbers at the top of the file."""
        if self.mark is None:
            marks = [mark for mark in _OTHER if _has(values, mark)]
            self.mark = next((mark for mark in marks if self._proves(values, mark).any()), None)
        if self.mark is None and self._delimiter == ",":
            self.mark = "."

    def convert(self, values: pa.Array, num_rows: int, refuse: Refusal) -> pa.Array:
        """Rewrite columns of `num_rows` that follow each other. Words are left as they are."""

        def first(among: NDArray[np.bool_]) -> int:
            row, column = divmod(
                int(among.reshape(-1, num_rows).T.argmax()), len(among) // num_rows
            )
            return column * num_rows + row

        if not _has(values, ",") and (self.mark == "." or not _has(values, ".")):
            return values
        if not (marked := matches(values, _MARKED)).any():
            return values
        if self.mark is None:
            at = first(marked)
            self.mark = next((m for m in _OTHER if self._proves(values[at : at + 1], m)[0]), None)
            if self.mark is None:
                raise refuse(at, "a number whose decimal mark is clear", self._advice)
        sound = _FRACTION[self.mark] + (f"|{_GROUPED[self.mark]}" if self._is_given else "")
        if (odd := marked & ~matches(values, sound)).any():
            expected = f"a number with a decimal {_NAMES[self.mark]}"
            if self._is_given:
                raise refuse(first(odd), expected, "")
            raise refuse(first(odd), f"{expected} and no other mark", self._advice)
        return _rewritten(values, marked, self.mark)

    def _proves(self, values: pa.Array, mark: str) -> NDArray[np.bool_]:
        fractions = matches(values, _FRACTION[mark])
        # Semicolons come from the countries where 1.234 may be over a thousand.
        if mark == "." and self._delimiter != ";":
            return fractions
        return fractions & ~matches(values, _GROUPED[_OTHER[mark]])


def _has(values: pa.Array, mark: str) -> bool:
    return bool((content_of(values) == ord(mark)).any())


def _rewritten(values: pa.Array, among: NDArray[np.bool_], mark: str) -> pa.Array:
    if not among.any():
        return values
    numbers = pc.replace_substring(values, _OTHER[mark], "")
    return pc.if_else(pa.array(among), pc.replace_substring(numbers, mark, "."), values)
