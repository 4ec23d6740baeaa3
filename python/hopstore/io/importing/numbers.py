"""Turns columns into numbers, or says where it cannot."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hopstore import _core, _gpu
from hopstore.io.importing.workshop import view
from hopstore.io.sheets.rows import MISSING, NUMBER, Rows, input_error, is_list, is_text, matches
from hopstore.io.sheets.sheet import MAX_WIDTH

DTYPES = ("float32", "float16", "bfloat16", "float64")

_TRUE, _FALSE = "(?i:true)", "(?i:false)"
# Also 0,5 and $1,200 and 12%: a column of those must be refused, not passed over as text.
_NUMBER_LIKE = (
    rf"{NUMBER}|(?i:[-+]?inf)|[0-9]+,[0-9]+[eE][-+]?[0-9]+"
    r"|[-+(\x{2212}'=\"\p{Sc} ]*[.,]?\p{Nd}[\p{Nd}.,'_\x{2019}\p{Zs}]*[-%)\"\p{Sc}]*"
)
_EXPONENT_BITS = {"float16": 0x7C00, "bfloat16": 0x7F80}


def is_numeric(values: pa.Array) -> bool:
    """Whether a column holds numbers or lists of them. Text must start with numbers, or at least
    half of the values that it has must be."""
    if not is_text(values.type):
        kind = values.type
        while is_list(kind):
            kind = kind.value_type
        return _is_number_type(kind)
    with suppress(pa.ArrowInvalid):
        return bool(values[:64].cast(pa.float32()).null_count < len(values[:64]))
    values = values.drop_null()
    numbers = int(matches(values, f"{_NUMBER_LIKE}|{_TRUE}|{_FALSE}").sum())
    return numbers > 0 and 2 * numbers >= len(values) - int(matches(values, MISSING).sum())


def read_numbers(
    rows: Rows, position: int, advice: str = "", *, gaps: bool = False
) -> NDArray[Any]:
    """One number a row; true and false are 1 and 0. With `gaps`, a missing one is NaN."""
    values = rows.values[position]
    if is_text(values.type):
        text = rows.text(position)
        if gaps:
            text = pc.if_else(matches(text, MISSING), pa.scalar("nan", text.type), text)
        try:
            values = _as_floats(text)
        except pa.ArrowInvalid:
            row = int(matches(text, f"{NUMBER}|{_TRUE}|{_FALSE}{'|nan' * gaps}").argmin())
            raise rows.error(row, position, "a number such as -1234.5", advice) from None
    elif not _is_number_type(values.type):
        raise rows.error(0, position, "a number", advice)
    if values.null_count and not gaps:
        raise rows.error(pc.index(values.is_null(), True).as_py(), position, "a number", advice)
    return _to_numpy(values)


class BlockReader:
    """Reads columns side by side as rows of finite numbers, of one width and dtype throughout."""

    def __init__(self, dtype: str | None, advice: str = "", *, gaps: bool = False) -> None:
        self.dtype = dtype  # By default float32, unless the first batch is float16 already.
        self.width: int | None = None
        self._advice = advice
        self._gaps = gaps
        self._widths: list[int] = []  # Of each column.

    def read(self, rows: Rows, positions: Sequence[int]) -> NDArray[Any]:
        block = self._joined(rows, positions)
        if self.width is None:
            self.width = block.shape[1]
            require_width(rows.columns.path, self.width)
        elif block.shape[1] != self.width:
            problem = f"Expected {self.width:,} features a row, got {block.shape[1]:,}."
            raise input_error(rows.columns.path, problem)
        self.dtype = self.dtype or ("float16" if block.dtype == np.float16 else "float32")
        stored = narrowed(block, self.dtype)
        sound = is_finite(stored, self.dtype)
        if not sound.all() and not (sound := sound | (self._gaps & np.isnan(block))).all():
            row, at = np.unravel_index(sound.argmin(), sound.shape)
            position = positions[self.column_of(int(at))]
            expected = f"a finite number that {self.dtype} can hold"
            raise rows.error(int(row), position, expected, self._advice, got=block[row, at].item())
        return stored

    def column_of(self, index: int) -> int:
        """Which of the last batch's columns a value of a row came from."""
        return int(np.searchsorted(np.cumsum(self._widths), index, "right"))

    def _joined(self, rows: Rows, positions: Sequence[int]) -> NDArray[Any]:
        if rows.block is not None:
            self._widths = [1] * len(positions)
            return rows.block
        known = self._widths if len(self._widths) == len(positions) else [None] * len(positions)
        parts = [
            self._lists(rows, position, width)
            if is_list(rows.values[position].type)
            else read_numbers(rows, position, self._advice, gaps=self._gaps)[:, None]
            for position, width in zip(positions, known, strict=True)
        ]
        self._widths = [part.shape[1] for part in parts]
        return parts[0] if len(parts) == 1 else np.concatenate([each.T for each in parts]).T

    def _lists(self, rows: Rows, position: int, width: int | None) -> NDArray[Any]:
        values, depth = rows.values[position], 1
        while is_list(values.type):
            lengths = pc.list_value_length(values).fill_null(-1).to_numpy()
            is_last = not is_list(values.type.value_type)
            length = width // depth if width is not None and is_last else int(lengths[0])
            if (odd := lengths != max(length, 1)).any():
                at = int(odd.argmax())
                got = "none" if lengths[at] < 0 else int(lengths[at])
                expected = f"a list of {length if length > 0 else 'some'} values"
                raise rows.error(at // depth, position, expected, got=got)
            values, depth = values.flatten(), depth * length
        if not _is_number_type(values.type):
            raise rows.error(0, position, "a list of numbers", self._advice)
        if values.null_count and not self._gaps:
            row = pc.index(values.is_null(), True).as_py() // depth
            raise rows.error(row, position, "a list of numbers without nulls")
        return _to_numpy(values).reshape(len(rows), depth)


def require_width(path: object, width: int) -> None:
    if width > MAX_WIDTH:
        raise input_error(path, f"Expected at most {MAX_WIDTH:,} features a row, got {width:,}.")


def narrowed(block: NDArray[Any], dtype: str) -> NDArray[Any]:
    """`block` as `dtype`, rounded to nearest; bfloat16 as its bits."""
    if dtype not in _EXPONENT_BITS or block.dtype.name == dtype:
        with np.errstate(over="ignore"):
            return block.astype(dtype, copy=False)
    native = np.ascontiguousarray(block, block.dtype.newbyteorder("="))
    table = _core.Table.borrow(view(native), writable=False, pinned=False)
    return np.asarray(table.gather(view(np.arange(len(block))), dtype, _gpu.DEFAULT_STREAM))


def is_finite(stored: NDArray[Any], dtype: str) -> NDArray[np.bool_]:
    if dtype not in _EXPONENT_BITS:
        return np.asarray(np.isfinite(stored))
    return np.asarray(stored.view(np.uint16) & _EXPONENT_BITS[dtype] != _EXPONENT_BITS[dtype])


def _is_number_type(kind: pa.DataType) -> bool:
    types = pa.types
    return any(
        test(kind)
        for test in (types.is_integer, types.is_floating, types.is_boolean, types.is_decimal)
    )


def _to_numpy(values: pa.Array) -> NDArray[Any]:
    if pa.types.is_decimal(values.type) or values.null_count:
        values = values.cast(pa.float64(), safe=False)
    return np.asarray(values.to_numpy(zero_copy_only=False))


def _as_floats(text: pa.Array) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        text[:16].cast(pa.float64())  # A cast is slow to fail: it goes on to the end.
        return text.cast(pa.float64())
    for word, digit in ((_TRUE, "1"), (_FALSE, "0")):
        text = pc.replace_substring_regex(text, f"^{word}$", digit)
    return text.cast(pa.float64())
