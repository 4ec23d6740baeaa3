"""The nodes' original ids: stored as Parquet, read on first use, and looked up."""

from __future__ import annotations

import zlib
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hopstore._numpy import np
from hopstore.io.manifest import Entry
from hopstore.table import Table

if TYPE_CHECKING:
    from numpy.typing import NDArray


def checked_ids(ids: Any, num_nodes: int) -> tuple[str, Any]:
    """Returns the manifest's dtype and an Arrow array for distinct integer or string ids."""
    import pyarrow as pa
    import pyarrow.compute as pc

    expected = "[write] Expected ids that are all integers of 64 bits or all strings"
    if isinstance(ids, np.ndarray) and ids.dtype.kind in "UT":
        ids = ids.astype(object)  # Arrow would end each at its first NUL.
    try:
        try:
            column = ids if isinstance(ids, pa.Array | pa.ChunkedArray) else pa.array(ids)
        except OverflowError:
            column = pa.array(ids, pa.uint64())
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise TypeError(f"{expected}, got others ({error}).") from None
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if str(column.type) in ("string", "large_string", "string_view"):
        dtype, column = "string", column.cast(pa.large_string())
    elif pa.types.is_integer(column.type) or len(column) == 0:
        dtype = "uint64" if column.type == pa.uint64() else "int64"
        column = column.cast(dtype)
    else:
        raise TypeError(f"{expected}, got {column.type}.")
    distinct = pc.count_distinct(column).as_py()
    if len(column) != num_nodes or distinct != num_nodes:
        raise ValueError(
            f"[write] Expected one distinct id per node ({num_nodes}), got {len(column)} ids, "
            f"{distinct} of them distinct."
        )
    return dtype, column


def decode_ids(file: Table, entry: Entry) -> NDArray[Any]:
    """Reads a mapped Parquet file. Raises ValueError, to which the caller adds the file's name."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    content = file.whole()
    # All of it is about to be read anyway, and damaged Parquet can decode to wrong ids.
    crc32 = f"{zlib.crc32(content.data):08x}"
    if crc32 != entry.crc32:
        raise ValueError(f"Expected checksum {entry.crc32}, got {crc32}: the file is damaged.")
    try:
        reader = pq.ParquetFile(pa.BufferReader(pa.py_buffer(content)), pre_buffer=False)
        column = reader.read(use_threads=False).column("id")
    except (pa.ArrowException, OSError, KeyError) as error:
        raise ValueError(f"Expected Parquet with a column 'id', got: {error}") from None
    dtype, count = str(column.type).removeprefix("large_"), len(column) - column.null_count
    if (dtype, count, column.null_count) != (entry.dtype, entry.shape[0], 0):
        raise ValueError(f"Expected {entry.shape[0]} ids of {entry.dtype}, got {count} of {dtype}.")
    ids: NDArray[Any] = column.to_numpy()
    return ids


class IdIndex:
    """Maps original ids to rows. `ids` holds integers, or str objects, in row order."""

    def __init__(self, ids: NDArray[Any]) -> None:
        self.ids = ids
        self.ids.flags.writeable = False  # The lookups below would go stale.

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        return np.argsort(self.ids, kind="stable")

    @cached_property
    def _row_of(self) -> dict[str, int]:
        return dict(zip(self.ids.tolist(), range(len(self.ids)), strict=True))

    def rows(self, ids: Any) -> NDArray[np.int64]:
        # Left to itself, NumPy turns a list of small and huge integers into floats.
        wanted = np.asarray(ids) if hasattr(ids, "dtype") else np.asarray(ids, dtype=object)
        flat = wanted.reshape(-1)
        rows = self._find_strings(flat) if self.ids.dtype == object else self._find_integers(flat)
        return rows.astype(np.int64, copy=False).reshape(wanted.shape)

    def _find_strings(self, wanted: NDArray[Any]) -> NDArray[Any]:
        try:
            return np.array([self._row_of[each] for each in wanted.tolist()], dtype=np.int64)
        except KeyError as error:
            raise self._unknown(error.args[0]) from None

    def _find_integers(self, wanted: NDArray[Any]) -> NDArray[Any]:
        if len(wanted) == 0:
            return wanted
        if wanted.dtype.kind not in "iu":
            for each in wanted.tolist():
                if isinstance(each, bool) or not isinstance(each, int | np.integer):
                    raise self._unknown(each)
        limits = np.iinfo(self.ids.dtype)
        for extreme in (int(wanted.min()), int(wanted.max())):
            if len(self.ids) == 0 or not limits.min <= extreme <= limits.max:
                raise self._unknown(extreme)
        wanted = wanted.astype(self.ids.dtype, copy=False)
        places = np.searchsorted(self.ids, wanted, sorter=self._order)
        rows = self._order[np.minimum(places, len(self.ids) - 1)]
        missing = self.ids[rows] != wanted
        if missing.any():
            raise self._unknown(int(wanted[missing.argmax()]))
        return rows

    def _unknown(self, value: object) -> KeyError:
        kind = "strings" if self.ids.dtype == object else "integers"
        return KeyError(f"[rows] Expected one of the dataset's ids ({kind}), got {value!r}.")
