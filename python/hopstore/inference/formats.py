"""Writes named columns to Parquet or to a .npy of records, a block of rows at a time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

_BLOCK_BYTES = 4 << 20

Columns: TypeAlias = Mapping[str, NDArray[Any]]
"""Strings are objects, and a column may have two dimensions."""


def write_parquet(file: BinaryIO, empty: Columns, blocks: Iterable[Columns]) -> None:
    """`empty` has the columns without rows."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def column(values: NDArray[Any]) -> Any:
        if values.ndim > 1:
            return pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), values.shape[1])
        return pa.array(values, pa.string() if values.dtype == object else None)

    def table(columns: Columns) -> Any:
        return pa.table({name: column(values) for name, values in columns.items()})

    with pq.ParquetWriter(file, table(empty).schema, use_dictionary=["class"]) as writer:
        for block in blocks:
            writer.write_table(table(block))


def write_npy(
    file: BinaryIO, empty: Columns, blocks: Iterable[Columns], rows: int, lengths: Mapping[str, int]
) -> None:
    """`lengths` has the most characters of each column of strings, which thus needs no pickle."""
    record = np.dtype(
        [
            (
                name,
                f"<U{max(lengths[name], 1)}" if each.dtype == object else each.dtype,
                each.shape[1:],
            )
            for name, each in empty.items()
        ]
    )
    header = {"descr": record.descr, "fortran_order": False, "shape": (rows,)}
    np.lib.format.write_array_header_1_0(file, header)
    step = max(1, _BLOCK_BYTES // record.itemsize)  # One long string makes every record long.
    for block in blocks:
        count = len(next(iter(block.values())))
        for start in range(0, count, step):
            records = np.empty(min(step, count - start), record)
            for name, values in block.items():
                records[name] = values[start : start + step]
            file.write(records.tobytes())
