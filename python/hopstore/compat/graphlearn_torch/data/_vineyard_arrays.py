"""Reads vineyard's Arrow arrays and tables.

vineyard's own resolvers read `float` columns as doubles, trust every length, and fail on tables
without batches or with fixed-size lists.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hopstore.compat.graphlearn_torch.data._vineyard_client import Meta

_ALIASES = {"int": "int32", "uint": "uint32", "float": "float32", "double": "float64"}


def dtype_name(name: str) -> str:
    """Return NumPy's name for a C++ type, of which vineyard has several spellings."""
    name = name.removesuffix("_t")
    return _ALIASES.get(name, name)


def records(array: Meta, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a view of an array's items, which are of `dtype`."""
    length, offset = array.count("length_"), array.count("offset_")
    buffer = array.buffer("buffer_", (offset + length) * dtype.itemsize if length else 0)
    return np.frombuffer(buffer, dtype, length, offset * dtype.itemsize if length else 0)


def numbers(array: Meta, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a view of an array that must hold numbers of `dtype`. Booleans are unpacked."""
    if dtype.kind == "b" and array.typename == "vineyard::BooleanArray":
        return _bits(array, "buffer_")
    found = re.fullmatch(r"vineyard::NumericArray<(\w+)>", array.typename)
    if not found or dtype_name(found[1]) != dtype.name:
        raise array.error(f"an array of {dtype.name}", f"a {array.typename}")
    return records(array, dtype)


def _bits(array: Meta, key: str) -> NDArray[np.bool_]:
    offset = array.count("offset_")
    stop = offset + array.count("length_")
    packed = np.frombuffer(array.buffer(key, (stop + 7) // 8), np.uint8)
    return np.unpackbits(packed, count=stop, bitorder="little")[offset:].view(np.bool_)


class PropertyTable:
    """The columns of one label. `hidden` names those that a projection has dropped."""

    def __init__(self, meta: Meta, label: str, hidden: Sequence[str] = ()) -> None:
        self.num_rows = meta.count("num_rows_")
        self._meta = meta
        self._label = label
        self._hidden = hidden

    def read(self, names: Sequence[str], dtype: str | None = None) -> NDArray[Any]:
        """Return a copy of those columns, or of all, side by side. A list takes several places."""
        schema = self._schema()
        known = [name for name in schema.names if name not in self._hidden]
        for name in names:
            if known.count(name) != 1:
                raise self._meta.error(f"one of {self._label}'s columns, {known}", repr(name))
        fields = [schema.names.index(name) for name in names] or [
            i for i, name in enumerate(schema.names) if name in known
        ]
        layouts = [self._layout(schema.field(i)) for i in fields]
        if dtype is None:
            dtype = np.result_type(*(own for own, _ in layouts)).name if layouts else "float32"

        batches = [
            self._meta.member(f"partitions_-{i}", "vineyard::RecordBatch")
            for i in range(self._meta.count("batch_num_"))
        ]
        bounds = [0]
        for batch in batches:
            bounds.append(bounds[-1] + batch.count("row_num_"))
        if bounds[-1] != self.num_rows:
            raise self._meta.error(f"batches of {self.num_rows:,} rows in all", f"{bounds[-1]:,}")
        # The views come first: they prove the sizes that the copy is made by.
        views = [
            [
                self._column(batch, i, schema.names[i], *layout, start)
                for i, layout in zip(fields, layouts, strict=True)
            ]
            for batch, start in zip(batches, bounds, strict=False)
        ]
        result = np.empty((self.num_rows, sum(width or 1 for _, width in layouts)), dtype)
        for columns, start in zip(views, bounds, strict=False):
            at = 0
            for i, values in zip(fields, columns, strict=True):
                self._require_fit(values, result.dtype, schema.names[i], start)
                result[start : start + len(values), at : at + values.shape[1]] = values
                at += values.shape[1]
        return result

    def _schema(self) -> pa.Schema:
        proxy = self._meta.member("schema_", "vineyard::SchemaProxy")
        try:
            if "schema_binary_" in proxy:
                content = bytes(list(proxy.json("schema_binary_")["bytes"]))
            else:
                content = proxy.buffer("buffer_").to_pybytes()
            schema = pa.ipc.read_schema(pa.py_buffer(content))
            schema.names  # noqa: B018 (They may not be UTF-8.)
        except (pa.ArrowException, OSError, LookupError, TypeError, ValueError) as error:
            raise proxy.error("an Arrow schema", f"a damaged one ({error})") from None
        return schema

    def _layout(self, field: pa.Field) -> tuple[np.dtype[Any], int | None]:
        """Return the dtype of a column's numbers, and the size of its lists if it has any."""
        kind, width = field.type, None
        if isinstance(kind, pa.FixedSizeListType) and kind.list_size > 0:
            kind, width = kind.value_type, kind.list_size
        if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()):
            raise self._meta.error(self._numbers_in(field.name), field.type)
        return np.dtype(kind.to_pandas_dtype()), width

    def _column(
        self, batch: Meta, i: int, name: str, dtype: np.dtype[Any], width: int | None, start: int
    ) -> NDArray[Any]:
        array, rows = batch.member(f"__columns_-{i}"), batch.count("row_num_")
        if width is not None:
            if array.typename != "vineyard::FixedSizeListArray":
                raise array.error("a vineyard::FixedSizeListArray", f"a {array.typename}")
            array = array.member("values_")
        width = width or 1
        values = numbers(array, dtype)
        if len(values) != rows * width:
            raise array.error(f"{rows * width:,} values", f"{len(values):,}")
        if array.count("null_count_") and not (valid := _bits(array, "null_bitmap_")).all():
            row = start + int(valid.argmin()) // width
            raise self._meta.error(self._numbers_in(name), f"a null in row {row}")
        return values.reshape(rows, width)

    def _require_fit(
        self, values: NDArray[Any], dtype: np.dtype[Any], name: str, start: int
    ) -> None:
        """Refuse what a cast to an integer would wrap or leave undefined."""
        if dtype.kind != "i" or np.can_cast(values.dtype, dtype) or not values.size:
            return
        limits = np.iinfo(dtype)
        for at in values.argmin(), values.argmax():  # Both find a NaN.
            value = values.flat[at].item()
            if not limits.min - 1 < value < limits.max + 1:
                got = f"{value} in row {start + int(at) // values.shape[1]}"
                raise self._meta.error(f"{self._numbers_in(name)} that {dtype} can hold", got)

    def _numbers_in(self, name: str) -> str:
        return f"numbers in {self._label}'s column {name!r}"
