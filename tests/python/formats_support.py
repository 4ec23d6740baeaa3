"""Shared by the tests of the importer's binary formats."""

import gzip
import io
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hopstore.io.sheets import arrow, json_lists, npy_array, parquet, typed
from hopstore.io.sheets.opening import open_sheet
from hopstore.io.sheets.sheet import ReadOptions, Wanted
from hopstore.io.sheets.text import encoding


def saved(write, *args, **options):
    """The bytes that `write` puts in the file that it takes first."""
    write(out := io.BytesIO(), *args, **options)
    return out.getvalue()


def npy(array):
    return saved(np.save, array)


def npz(**arrays):
    return saved(np.savez, **arrays)


def _parquet(out, table, **options):
    pq.write_table(table, out, **options)


def _arrow(out, table, start, rows=None, **options):
    with start(out, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)


TABLES = {
    "Parquet": lambda table: saved(_parquet, table),
    "Parquet in groups": lambda table: saved(_parquet, table, row_group_size=3, compression="gzip"),
    "Arrow file": lambda table: saved(_arrow, table, pa.ipc.new_file, 9),
    "lz4 Arrow file": lambda table: saved(_arrow, table, pa.ipc.new_file, compression="lz4"),
    "Arrow stream": lambda table: saved(_arrow, table, pa.ipc.new_stream),
    "gzipped zstd Arrow stream": lambda table: gzip.compress(
        saved(_arrow, table, pa.ipc.new_stream, 2, compression="zstd")
    ),
}


@pytest.fixture
def small_batches(monkeypatch):
    """Makes tiny files take the paths of huge ones."""
    monkeypatch.setattr(typed, "BATCH_BYTES", 256)
    monkeypatch.setattr(parquet, "_DECODER_BYTES", 140_000)
    monkeypatch.setattr(arrow, "_WHOLE_BYTES", 100)
    monkeypatch.setattr(npy_array, "_SHORT_COLUMN_BYTES", 40)
    monkeypatch.setattr(npy_array, "_BAND_BYTES", 200)
    monkeypatch.setattr(json_lists, "_BATCH_CHARACTERS", 24)
    monkeypatch.setattr(encoding, "_STEP", 8)


def read(folder, content, role="nodes", **options):
    """Each column of a file as a list, by its name or else its position."""
    (path := folder / "file").write_bytes(content)
    with closing(open_sheet(path, ReadOptions(role, **options))) as sheet:
        positions = range(sheet.columns.width)
        batches = list(sheet.batches(Wanted(positions)))
    return {
        sheet.columns.name(i) or i: [
            each for rows in batches for each in rows.values[i].to_pylist()
        ]
        for i in positions
    }
