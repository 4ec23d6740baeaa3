"""Parquet files of numbers: a scalar column for each column of a table, or one column of lists.

A decoder holds a page and a dictionary for each column that it reads, which is megabytes. So a wide
file is read in bands of columns, and each band in batches of rows.
"""

import itertools
import os
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hopstore.io import npy
from hopstore.io.filling import Target, Task, open_regular, overlaps
from hopstore.io.parquet_nulls import null_counts

_BATCH_ROWS = 65_536
_BATCH_BYTES = 1 << 20
_BUFFER_BYTES = 64 << 10
_PAGE_BYTES = 1 << 20  # Where the common writers end a page, and give up on a dictionary.
_MAX_BAND = 32

_DTYPES = {pa.from_numpy_dtype(np.dtype(n)): n for n in npy.DESCRIPTORS if n != "bfloat16"}


@dataclass(frozen=True)
class ParquetFile:
    """Some columns of a file, in the table's order."""

    path: str
    groups: tuple[int, ...]  # The rows of each row group.
    names: tuple[str, ...]
    types: tuple[pa.DataType, ...]
    list_width: int | None = None  # Once `with_lists` has found a column of lists.

    @property
    def rows(self) -> int:
        return sum(self.groups)

    @property
    def row_shape(self) -> tuple[int, ...]:
        if self.list_width is not None:
            return (self.list_width,)
        return (len(self.names),) if len(self.names) > 1 else ()

    @property
    def dtypes(self) -> Sequence[str]:
        is_list = self.list_width is not None
        return [_DTYPES[each.value_type if is_list else each] for each in self.types]

    def select(self, op: str, names: Sequence[str]) -> "ParquetFile":
        types, counts = dict(zip(self.names, self.types, strict=True)), Counter(self.names)
        for name in names:
            if counts[name] == 0:
                raise ValueError(
                    f"[{op}] {self.path} does not contain column {name!r}. It has "
                    f"{listing(self.names)}."
                )
            if counts[name] > 1:
                raise ValueError(
                    f"[{op}] {self.path}: Expected one column {name!r}, got {counts[name]}."
                )
        return replace(self, names=tuple(names), types=tuple(types[name] for name in names))

    def with_scalars(self, op: str) -> "ParquetFile":
        """Check that there are columns, and that each has one number a row."""
        expected = f"[{op}] {self.path}: Expected scalar numeric columns"
        if not self.names:
            raise ValueError(f"{expected}, got no columns.")
        for name, kind in zip(self.names, self.types, strict=True):
            if kind not in _DTYPES:
                raise ValueError(f"{expected}, got {name!r} of {kind}. Choose with columns=.")
        return self

    def with_lists(self, op: str) -> "ParquetFile":
        """The same, but a lone column may hold lists of numbers, each as long as the first."""
        kind = self.types[0] if len(self.types) == 1 else None
        is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        if kind is None or not is_list or kind.value_type not in _DTYPES:
            return self.with_scalars(op)
        if isinstance(kind, pa.FixedSizeListType) or self.rows == 0:
            return replace(self, list_width=getattr(kind, "list_size", 0))
        with reading(op, self.path):
            batches = open_reader(self.path).iter_batches(1, columns=self.names, use_threads=False)
            column = next(batches).column(0)
        self._refuse_nulls(op, self.names[0], column, 0)
        if len(column[0]) == 0:  # A table without columns would leave the other lists unread.
            raise ValueError(
                f"[{op}] {self.path}: Expected lists of 1 or more values, got 0 in column "
                f"{self.names[0]!r}, row 0."
            )
        return replace(self, list_width=len(column[0]))

    def plain_offset(self, dtype: str) -> None:
        return None

    def tasks(self, target: Target) -> Iterator[Task]:
        metadata, local = self._metadata(target.op), threading.local()

        def read(rows: range, band: range, dtype: str) -> None:
            if not hasattr(local, "reader"):  # It takes time in the number of all columns.
                with reading(target.op, self.path):
                    local.reader = open_reader(self.path, metadata)
            names = self.names[band.start : band.stop]
            labels = names * (self.list_width or 1)
            for row, block in self._blocks(target.op, local.reader, rows, names, dtype):
                target.write(row, block, dtype, start=band.start, names=labels)

        dtypes = self.dtypes
        for rows, longest in self._spans(target.rows):
            for band in _bands(dtypes, longest, target.memory):
                yield partial(read, rows, band, dtypes[band.start])

    def check_nulls(self, op: str, rows: range, *, decode: bool) -> None:
        """Refuse the nulls that statistics tell of, and with `decode` also where there are none."""
        metadata = self._metadata(op)
        with open_regular(op, self.path) as (stream, _), reading(op, self.path):
            reader, schema = open_reader(self.path, metadata), metadata.schema
            leaves = enumerate(map(schema.column, range(metadata.num_columns)))
            nullable = {leaf.path: i for i, leaf in leaves if leaf.max_definition_level > 0}
            counts = [dict(enumerate(group)) for group in null_counts(stream)]
        columns = [
            each for each in zip(self.names, self.dtypes, strict=True) if each[0] in nullable
        ]
        for group, _, shared in overlaps(self.groups, rows):
            for name, dtype in columns:
                count = counts[group].get(nullable[name])
                if decode if count is None else count:
                    deque(self._blocks(op, reader, shared, [name], dtype), maxlen=0)

    def _metadata(self, op: str) -> pq.FileMetaData:
        """Read it again, since that of thousands of files is too much to keep."""
        metadata, now = _describe(op, self.path)
        if now.groups != self.groups or now.select(op, self.names).types != self.types:
            raise ValueError(f"[{op}] {self.path} changed while it was being read.")
        return metadata

    def _spans(self, rows: range) -> Iterator[tuple[range, int]]:
        """Cut `rows` at row groups, but join short ones. Each comes with its longest group."""
        start, longest = rows.start, 0
        for group, _, shared in overlaps(self.groups, rows):
            longest = max(longest, self.groups[group])
            values = (shared.stop - start) * (self.list_width or 1)
            if values >= _BATCH_ROWS or shared.stop == rows.stop:
                yield range(start, shared.stop), longest
                start, longest = shared.stop, 0

    def _blocks(
        self, op: str, reader: pq.ParquetFile, rows: range, names: Sequence[str], dtype: str
    ) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield `rows` of columns of one dtype, each block with its first row."""
        groups = list(overlaps(self.groups, rows))
        row, width = groups[0][1], self.list_width or len(names)
        # The decoder spends 4 bytes on each value's levels.
        step = min(max(_BATCH_BYTES // (width * max(npy.item_size(dtype), 4)), 1), _BATCH_ROWS)
        numbers = [group for group, _, _ in groups]
        with reading(op, self.path):
            batches = reader.iter_batches(step, numbers, columns=names, use_threads=False)
        while row < rows.stop:
            with reading(op, self.path):
                batch = next(batches)
            first, row = max(row, rows.start), row + len(batch)
            if first >= row:
                continue
            batch = batch.slice(first - row + len(batch), min(row, rows.stop) - first)
            columns = [batch.column(name) for name in names]
            for name, column in zip(names, columns, strict=True):
                self._refuse_nulls(op, name, column, first)
            if self.list_width is None:
                yield first, np.stack([_values(column, dtype) for column in columns]).T
            else:
                yield first, self._list_rows(op, columns[0], first, dtype)

    def _list_rows(self, op: str, column: pa.Array, first: int, dtype: str) -> NDArray[Any]:
        width = self.list_width or 0
        if isinstance(column.type, pa.FixedSizeListType):
            start = column.offset * width
        else:
            offsets = _values(column.offsets, _DTYPES[column.offsets.type])
            start, lengths = int(offsets[0]), np.diff(offsets)
            if (wrong := lengths != width).any():
                at = int(wrong.argmax())
                raise ValueError(
                    f"[{op}] {self.path}: Expected lists of {width} values, like the first, got "
                    f"{lengths[at]} in column {self.names[0]!r}, row {first + at}."
                )
        values = column.values.slice(start, len(column) * width)
        self._refuse_nulls(op, self.names[0], values, first, width)
        return _values(values, dtype).reshape(len(column), width)

    def _refuse_nulls(
        self, op: str, name: str, values: pa.Array, first: int, width: int = 1
    ) -> None:
        if values.null_count:
            row = first + int(_bits(values, 0).argmin()) // width
            raise ValueError(
                f"[{op}] {self.path}: Expected a number, got a null in column {name!r}, row {row}."
            )


def describe_parquet(op: str, path: str) -> ParquetFile:
    """Describe all columns, of whatever type."""
    return _describe(op, path)[1]


def column_list(op: str, columns: Any) -> list[str]:
    """Return one name, or several, as a list."""
    is_list = isinstance(columns, Iterable) and not isinstance(columns, str | set | frozenset)
    names = list(columns) if is_list else [columns]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"[{op}] Expected columns to be a name or a list of them, got {columns!r}.")
    if not names:
        raise ValueError(f"[{op}] Expected columns to name at least one, got none.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"[{op}] Expected distinct columns, got a duplicate of {name!r}.")
    return names


def listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(map(repr, names[:8])) + more or "none"


def require_footer(op: str, path: str, stream: IO[bytes], size: int) -> None:
    head = stream.read(4)
    stream.seek(max(size - 4, 0))
    if head not in (b"PAR1"[:size], b"PARE"):
        raise ValueError(f"[{op}] {path}: Expected a Parquet file, got one that starts {head!r}.")
    if size < 12 or stream.read() != head:
        raise ValueError(f"[{op}] {path} is incomplete: it lacks Parquet's footer.")


def group_rows(metadata: pq.FileMetaData) -> tuple[int, ...]:
    groups = tuple(metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))
    if min(groups, default=0) < 0 or sum(groups) != metadata.num_rows:
        raise ValueError(f"Its row groups have {sum(groups)} of {metadata.num_rows} rows.")
    return groups


def decoder_bytes(chunk: float) -> int:
    """What reading a column holds, in a row group where it has `chunk` bytes of values."""
    # A page as stored and unpacked, and a dictionary likewise.
    return min(int(3 * chunk), 4 * _PAGE_BYTES) + _BUFFER_BYTES


def _describe(op: str, path: str) -> tuple[pq.FileMetaData, ParquetFile]:
    with open_regular(op, path) as (stream, size):
        require_footer(op, path, stream, size)
    with reading(op, path):
        reader = open_reader(path)
        metadata, schema = reader.metadata, reader.schema_arrow
        groups = group_rows(metadata)
        return metadata, ParquetFile(path, groups, tuple(schema.names), tuple(schema.types))


def open_reader(path: str, metadata: pq.FileMetaData | None = None) -> pq.ParquetFile:
    file = pa.OSFile(os.fspath(Path(path).absolute()))  # pyarrow would take a name for a URL too.
    return pq.ParquetFile(
        file,
        metadata=metadata,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
    )


@contextmanager
def reading(op: str, path: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError, StopIteration) as error:
        if code := getattr(error, "errno", None):
            raise OSError(code, f"[{op}] Cannot read {path}: {os.strerror(code)}.") from None
        cause = str(error).strip() or "It has fewer rows than it declares."
        raise ValueError(f"[{op}] {path} is incomplete or damaged. {cause}") from None


def _bands(dtypes: Sequence[str], rows: int, memory: int) -> Iterator[range]:
    """Cut the columns into runs of one dtype whose decoders fit `memory`, in groups of `rows`."""
    start = 0
    for dtype, run in itertools.groupby(dtypes):
        count = len(list(run))
        cost = decoder_bytes(rows * max(npy.item_size(dtype), 4))
        most = min(max((memory - 3 * _BATCH_BYTES) // cost, 1), _MAX_BAND)
        parts = -(-count // most)
        for i in range(parts):
            yield range(start + count * i // parts, start + count * (i + 1) // parts)
        start += count


def _values(column: pa.Array, dtype: str) -> NDArray[Any]:
    """`to_numpy` for a column without nulls. That one imports pandas, if it is installed."""
    if dtype == "bool":
        return _bits(column, 1)
    offset = column.offset * npy.item_size(dtype)
    return np.frombuffer(column.buffers()[1], dtype, len(column), offset)


def _bits(column: pa.Array, buffer: int) -> NDArray[np.bool_]:
    bits = np.unpackbits(np.frombuffer(column.buffers()[buffer], np.uint8), bitorder="little")
    return bits[column.offset : column.offset + len(column)].view(bool)
