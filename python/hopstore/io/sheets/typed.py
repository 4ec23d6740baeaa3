"""What the sheets of typed formats share: rows counted from 0, and Arrow's plain types."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hopstore.io.sheets.rows import Columns, Rows, input_error, is_list
from hopstore.io.sheets.sheet import BATCH_BYTES, MAX_WIDTH, NoRowsError, Sheet, Wanted

PEEK_ROWS = 200
WIDE_BATCH_BYTES = 8 << 20

_Batch = TypeVar("_Batch", bound=Sized)


class TypedSheet(Sheet):
    """Counts what `_read` yields. `total` is the number of rows that the file declares."""

    def __init__(self, columns: Columns, description: str, total: int) -> None:
        self.columns = columns
        self._description = description
        self._total = total
        self._count = 0

    @abstractmethod
    def _read(self, wanted: Wanted) -> Iterator[Rows]:
        """Yield all rows. Batches may be empty."""

    def batches(self, wanted: Wanted) -> Iterator[Rows]:
        self._count = 0
        for rows in filter(len, self._read(wanted)):
            self._count += len(rows)
            yield rows
        if self._count == 0 and self.matrix is None:
            raise no_rows(self.columns.path)

    def summary(self) -> str:
        return f"{self._count:,} rows, {self._description}"

    def progress(self) -> float | None:
        return self._count / self._total if self._total else None


def no_rows(path: object) -> NoRowsError:
    return NoRowsError(*input_error(path, "Expected at least one row, got none.").args)


def require_row_width(path: object, width: int) -> None:
    if width > MAX_WIDTH:
        raise input_error(path, f"Expected at most {MAX_WIDTH:,} values a row, got {width:,}.")


def batch_rows(row_bytes: float, columns: int = 1) -> int:
    """The rows of a batch. Many columns get a larger one, since each costs time of its own."""
    size = min(max(BATCH_BYTES, columns * BATCH_BYTES // 128), WIDE_BATCH_BYTES)
    return max(int(size // max(row_bytes, 8)), 1)


def row_bytes(values: pa.Array) -> float:
    """What a row of a column takes on average, once it is `plain`."""
    if isinstance(values, pa.DictionaryArray):
        return row_bytes(values.dictionary)
    return float(values.nbytes / max(len(values), 1))


def plain(values: pa.Array) -> pa.Array:
    """The same values without a dictionary, runs, views or an extension type."""
    kind = values.type
    if isinstance(values, pa.ExtensionArray):
        return plain(values.storage)
    if isinstance(values, pa.DictionaryArray):
        if is_view(kind.value_type):
            return plain(values.dictionary).take(values.indices)
        return plain(values.dictionary_decode())
    if isinstance(values, pa.RunEndEncodedArray):
        return plain(pc.run_end_decode(values))
    if is_view(kind):
        return values.cast(pa.large_string() if str(kind) == "string_view" else pa.large_binary())
    is_list_view = str(kind).startswith(("list_view", "large_list_view"))
    if is_list_view or (is_list(kind) and isinstance(kind.value_type, pa.DictionaryType)):
        lengths = pc.list_value_length(values).fill_null(0).cast(pa.int64())
        offsets = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(lengths)])
        mask = values.is_null()
        return pa.LargeListArray.from_arrays(offsets, plain(values.flatten()), mask=mask)
    return values


def is_view(kind: pa.DataType) -> bool:
    return str(kind) in ("string_view", "binary_view")  # Older pyarrow has no such types.


def column_of(values: NDArray[Any]) -> pa.Array:
    """A NumPy array as a column, whose further axes become lists."""
    flat = values.astype(values.dtype.newbyteorder("="), copy=False).ravel()
    if flat.dtype.name == "float16":  # Arrow has few kernels for it.
        flat = flat.astype("float32")
    elif flat.dtype.kind == "M" and flat.dtype.str[3:] not in ("[s]", "[ms]", "[us]", "[ns]"):
        flat = flat.astype("datetime64[us]")
    # Arrow would end a string at its first NUL, and so merge ids.
    text = {"U": pa.large_string(), "S": pa.large_binary()}.get(flat.dtype.kind)
    column = pa.array(flat) if text is None else pa.array(flat.tolist(), text)
    if text is not None:  # NumPy takes any four bytes for a character.
        column.validate(full=True)
    for extent in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, extent)
    return column


def in_step(
    sources: Sequence[Iterable[_Batch]], cut: Callable[[Any, slice], _Batch] = lambda b, at: b[at]
) -> Iterator[list[_Batch]]:
    """Yield equally long pieces of several runs of batches, until one of the runs ends."""
    runs = [filter(len, each) for each in sources]
    held: list[Any] = [()] * len(runs)
    while True:
        held = [each if len(each) else next(run, ()) for each, run in zip(held, runs, strict=True)]
        if (count := min(map(len, held))) == 0:
            return
        yield [each if len(each) == count else cut(each, slice(count)) for each in held]
        held = [() if len(each) == count else cut(each, slice(count, None)) for each in held]
