"""The nodes' original ids: stored as Parquet, read on first use, looked up and fingerprinted."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hopstore._numpy import np
from hopstore.io.manifest import Entry
from hopstore.table import Table

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BATCH = 1 << 18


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
    with _reading(file, entry) as reader:
        column = reader.read(use_threads=False).column("id")
    _require_ids(entry, column.type, len(column), column.null_count)
    ids: NDArray[Any] = column.to_numpy()
    return ids


def stored_batches(file: Table, entry: Entry) -> Iterator[Any]:
    """Yields the ids in a mapped Parquet file as Arrow arrays. Raises like `decode_ids`."""
    with _reading(file, entry) as reader:
        kind, count = reader.schema_arrow.field("id").type, reader.metadata.num_rows
        _require_ids(entry, kind, count, 0)
        for batch in reader.iter_batches(_BATCH, columns=["id"], use_threads=False):
            _require_ids(entry, kind, count, batch.column(0).null_count)
            yield batch.column(0)


def row_batches(count: int) -> Iterator[NDArray[np.int64]]:
    """Yields the ids of nodes that go by their row numbers."""
    return (np.arange(i, min(i + _BATCH, count), dtype="<i8") for i in range(0, count, _BATCH))


def fingerprint_stored(file: Table, entry: Entry) -> str:
    """Hashes the ids in a mapped Parquet file, a batch at a time. Raises like `decode_ids`."""
    columns = stored_batches(file, entry)
    if entry.dtype == "string":
        return _fingerprint_strings(columns)
    return _fingerprint_integers(column.to_numpy() for column in columns)


def fingerprint_rows(count: int) -> str:
    """Hashes the ids of nodes that go by their row numbers."""
    return _fingerprint_integers(row_batches(count))


# docs/checkpoints.md specifies these two.
def _fingerprint_integers(batches: Iterable[NDArray[Any]]) -> str:
    import hashlib

    values, sign = hashlib.sha256(), b"+"
    for batch in batches:
        values.update(batch.data)
        sign = b"-" if (batch < 0).any() else sign  # -1 and 2^64 - 1 have the same bytes.
    values.update(sign)
    return values.hexdigest()


def _fingerprint_strings(columns: Iterable[Any]) -> str:
    import hashlib

    text, lengths = hashlib.sha256(), hashlib.sha256()
    for column in columns:
        wide = column.cast("large_string")
        _, starts, content = wide.buffers()
        offsets = np.frombuffer(starts, "<i8", len(wide) + 1, 8 * wide.offset)
        lengths.update(np.diff(offsets).data)
        text.update(memoryview(content or b"")[offsets[0] : offsets[-1]])
    return hashlib.sha256(lengths.digest() + text.digest()).hexdigest()


@contextmanager
def _reading(file: Table, entry: Entry) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    content = file.whole()
    # All of it is about to be read anyway, and damaged Parquet can decode to wrong ids.
    crc32 = f"{zlib.crc32(content.data):08x}"
    if crc32 != entry.crc32:
        raise ValueError(f"Expected checksum {entry.crc32}, got {crc32}: the file is damaged.")
    try:
        yield pq.ParquetFile(pa.BufferReader(pa.py_buffer(content)), pre_buffer=False)
    except (pa.ArrowException, OSError, KeyError) as error:
        raise ValueError(f"Expected Parquet with a column 'id', got: {error}") from None


def _require_ids(entry: Entry, kind: Any, rows: int, nulls: int) -> None:
    dtype, count = str(kind).removeprefix("large_"), rows - nulls
    if (dtype, count, nulls) != (entry.dtype, entry.shape[0], 0):
        raise ValueError(f"Expected {entry.shape[0]} ids of {entry.dtype}, got {count} of {dtype}.")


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
