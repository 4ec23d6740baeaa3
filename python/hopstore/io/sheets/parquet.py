"""Parquet files, of any width and with row groups of any size.

A decoder holds megabytes for each column that it reads. Where those would add up to too much, a row
group is decoded in bands of columns into a scratch file, and read back from there by rows.
"""

import itertools
import os
from collections import Counter
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from hopstore.io.parquet_file import decoder_bytes, group_rows, open_reader, reading, require_footer
from hopstore.io.sheets.rows import is_list
from hopstore.io.sheets.sheet import BATCH_BYTES, Role
from hopstore.io.sheets.stored import StoredFile, scratch
from hopstore.io.sheets.tables import SchemaSheet
from hopstore.io.sheets.typed import (
    PEEK_ROWS,
    batch_rows,
    in_step,
    no_rows,
    plain,
    require_row_width,
    row_bytes,
)

_DECODER_BYTES = 32 << 20  # Of all columns together.


class ParquetSheet(SchemaSheet):
    def __init__(self, file: StoredFile, role: Role) -> None:
        self._file = file
        self._name = str(file.path)
        with file.open() as stream:
            require_footer("import", self._name, stream, file.size)
        with reading("import", self._name):
            self._reader = open_reader(file.location)
            schema, self._groups = self._reader.schema_arrow, group_rows(self._reader.metadata)
            self._names, self._types = schema.names, schema.types
        if not any(self._groups):
            raise no_rows(file.path)
        self._counts = Counter(self._names)
        self._row_bytes: dict[int, float] = {}
        super().__init__(file.path, schema, role, f"Parquet{file.note}", sum(self._groups))

    def close(self) -> None:
        self._reader.close(force=True)
        self._file.close()

    def _first(self, fields: list[int]) -> list[pa.Array]:
        self._measure(fields)
        count = min(PEEK_ROWS, self._step(fields))
        group = next(i for i, rows in enumerate(self._groups) if rows)
        bands = self._bands(fields, self._groups[group])
        arrays = [each for band in bands for each in next(self._decode([group], band, count))]
        count = min(map(len, arrays))
        return [each[:count] for each in arrays]

    def _fields(self, fields: list[int]) -> Iterator[list[pa.Array]]:
        self._measure(fields)
        step = self._step(fields)
        filled = [i for i, rows in enumerate(self._groups) if rows]
        bands_of = {rows: self._bands(fields, rows) for rows in set(self._groups)}
        for is_whole, run in itertools.groupby(
            filled, lambda group: len(bands_of[self._groups[group]]) == 1
        ):
            if is_whole:
                yield from self._decode(list(run), fields, step)
            else:
                for group in run:
                    yield from self._by_bands(group, bands_of[self._groups[group]], step)

    def _by_bands(self, group: int, bands: list[list[int]], step: int) -> Iterator[list[pa.Array]]:
        with scratch(self._file.path) as file:
            runs = [_spill(file, self._decode([group], band, step)) for band in bands]
            file.flush()
            for batches in in_step(runs):
                yield [column for batch in batches for column in batch.columns]

    def _decode(self, groups: list[int], fields: list[int], step: int) -> Iterator[list[pa.Array]]:
        names, count = [self._names[each] for each in fields], 0
        with reading("import", self._name):
            for batch in self._reader.iter_batches(
                step, groups, columns=list(dict.fromkeys(names)), use_threads=False
            ):
                count += len(batch)
                arrays = [self._column(batch, each) for each in fields]
                for each in arrays:  # The reader checks neither UTF-8 nor a dictionary's indices.
                    each.validate(full=True)
                yield [plain(each) for each in arrays]
            if count != sum(self._groups[each] for each in groups):
                raise ValueError("It has other rows than it declares.")

    def _column(self, batch: pa.RecordBatch, field: int) -> pa.Array:
        name = self._names[field]
        if self._counts[name] == 1:
            return batch.column(name)
        namesakes = [i for i, each in enumerate(batch.schema.names) if each == name]
        return batch.column(namesakes[self._names[:field].count(name)])

    def _measure(self, fields: list[int]) -> None:
        """Learn what a row of each field takes. For text and lists that means decoding some."""
        filled = [i for i, rows in enumerate(self._groups) if rows]
        for field in (each for each in fields if each not in self._row_bytes):
            if pa.types.is_primitive(kind := self._types[field]) and not pa.types.is_null(kind):
                self._row_bytes[field] = max(kind.bit_width // 8, 4)
                continue
            (first,) = next(self._decode(filled[:1], [field], 1))
            if is_list(first.type):
                require_row_width(self._file.path, len(first.flatten()))
            count = min(PEEK_ROWS, max(int(BATCH_BYTES // max(row_bytes(first), 1)), 1))
            (head,) = next(self._decode(filled[:1], [field], count))
            # The decoder spends 4 bytes on the levels of each value in a list.
            levels = 4 * len(head.flatten()) / len(head) if is_list(head.type) else 0
            self._row_bytes[field] = row_bytes(head) + levels

    def _step(self, fields: list[int]) -> int:
        return batch_rows(sum(self._row_bytes[each] for each in fields), len(fields))

    def _bands(self, fields: list[int], rows: int) -> list[list[int]]:
        bands: list[list[int]] = []
        room = 0
        for field in fields:
            if (cost := decoder_bytes(rows * self._row_bytes[field])) > room:
                bands.append([])
                room = _DECODER_BYTES
            bands[-1].append(field)
            room -= cost
        return bands


def _spill(file: IO[bytes], batches: Iterator[list[pa.Array]]) -> Iterator[pa.RecordBatch]:
    """Write all batches now, and return what reads them back once `file` is flushed."""
    spans, schema = [], None
    for arrays in batches:
        batch = pa.RecordBatch.from_arrays(arrays, [""] * len(arrays))
        schema, start = batch.schema, file.tell()
        spans.append((file.write(batch.serialize()), start))
    return (
        pa.ipc.read_record_batch(pa.py_buffer(os.pread(file.fileno(), *span)), schema)
        for span in spans
    )
