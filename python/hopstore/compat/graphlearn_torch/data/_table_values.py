"""Turns the two columns of an edge or node table into tensors."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hopstore.compat._torch import torch
from hopstore.compat._warning import warn
from hopstore.compat.graphlearn_torch import _tensors
from hopstore.compat.graphlearn_torch.data._table_sources import OP, Source, read
from hopstore.io.importing.ids import IdReader
from hopstore.io.importing.numbers import BlockReader, read_numbers
from hopstore.io.sheets.rows import Rows, is_text
from hopstore.table import Table

_ID = "a node id that is a plain integer in [0, 2^63)"


class Nodes(NamedTuple):
    ids: torch.Tensor  # Ascending.
    features: torch.Tensor  # A row for each, in shared memory.


def read_edges(source: Source) -> tuple[torch.Tensor, torch.Tensor]:
    batches = read(source, lambda rows: (_ids(rows, 0), _ids(rows, 1)))
    row, col = (_joined([each[side] for each in batches]) for side in (0, 1))
    return torch.from_numpy(row), torch.from_numpy(col)


def read_nodes(source: Source) -> Nodes:
    batches = read(source, _parsed)
    if not batches:
        return Nodes(torch.empty(0, dtype=torch.int64), torch.empty(0, 0))
    ids = _joined([rows.values[0].to_numpy() for rows in batches])
    order = np.argsort(ids, kind="stable")
    ids = ids[order]
    if len(repeats := np.flatnonzero(ids[1:] == ids[:-1])):
        (rows, first), (later, second) = (_find(batches, order[repeats[0] + i]) for i in (0, 1))
        raise later.error(second, 0, "each node id once", f"It is also in {rows.place(first, 0)}.")
    places = np.empty_like(order)
    places[order] = np.arange(len(order))

    blocks, start = BlockReader("float32"), 0
    table = Table.zeros((len(ids), blocks.read(batches[0], [1]).shape[1]))
    if table.shape[1] == 1 and (columns := batches[0].columns).width > 2:
        warn(
            f"[{OP}] {columns.path}: Each node gets one feature, from {columns.label(1)}, and the "
            "later columns are ignored. Several features go in that one column, as in '0.5:2:-1'."
        )
    batches.reverse()
    while batches:  # Each is let go once it is in place.
        block = blocks.read(batches.pop(), [1])
        table.whole()[places[start : start + len(block)]] = block
        start += len(block)
    return Nodes(torch.from_numpy(ids), _tensors.tensor_of(table))


def _joined(parts: list[NDArray[np.int64]]) -> NDArray[np.int64]:
    return np.concatenate([np.empty(0, np.int64), *parts])


def _find(batches: list[Rows], row: Any) -> tuple[Rows, int]:
    stops = np.cumsum([len(each) for each in batches])
    at = int(stops.searchsorted(row, "right"))
    return batches[at], int(row - stops[at]) + len(batches[at])


def _ids(rows: Rows, position: int) -> NDArray[np.int64]:
    values = IdReader(takes_floats=False).read(rows, position)
    if values.type != pa.int64():
        row = next((i for i, text in enumerate(values.to_pylist()) if not _is_id(text)), 0)
        raise rows.error(row, position, _ID)
    ids: NDArray[np.int64] = values.to_numpy()
    if ids.min() < 0:
        raise rows.error(int((ids < 0).argmax()), position, _ID)
    return ids


def _is_id(text: str) -> bool:
    return re.fullmatch("0|[1-9][0-9]{0,18}", text) is not None and int(text) < 1 << 63


def _parsed(rows: Rows) -> Rows:
    """Return the batch with int64 ids, and with lists of numbers in place of "0.1:2:-3e-2"."""
    ids, features = pa.array(_ids(rows, 0)), rows.values[1]
    if features.null_count:
        raise rows.error(pc.index(features.is_null(), True).as_py(), 1, "features")
    if is_text(features.type):
        lists = pc.split_pattern(rows.text(1).cast(pa.large_string()), ":")
        words = pc.ascii_trim_whitespace(lists.flatten())
        lines = np.repeat(rows.line_numbers(), pc.list_value_length(lists).to_numpy())
        advice = "Features are decimals with ':' between them."
        numbers = read_numbers(Rows(rows.columns, {1: words}, lines), 1, advice)
        # What float32 cannot hold stays as it is, so that `BlockReader` can show it.
        if (np.abs(numbers) <= np.finfo(np.float32).max).all():
            numbers = numbers.astype(np.float32)
        features = pa.LargeListArray.from_arrays(lists.offsets.cast(pa.int64()), pa.array(numbers))
    return replace(rows, values={0: ids, 1: features})
