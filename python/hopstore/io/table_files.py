"""`Table.from_files`: tells the formats apart, and finds the table that the files make."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hopstore import _arrays, _checks, _core, _gpu
from hopstore.comm import Communicator, allocating, checked_partition
from hopstore.io.array_file import NPY_MAGIC, describe_npy, describe_raw
from hopstore.io.filling import Source, fill, open_regular, path_list, require_same_files
from hopstore.table import Table

_OP = "Table.from_files"

_PANDAS_INDEX = re.compile(r"__index_level_[0-9]+__")

# Any bytes of the right length would pass for raw rows.
_OTHER_FORMAT = re.compile(
    r"\.(arrow|bz2|csv|feather|gz|h5|hdf5|json|npz|pkl|pt|pth|safetensors|tsv|xz|zip|zst)"
)


def table_from_files(
    paths: Any,
    *,
    dtype: Any,
    width: int | None,
    columns: Any,
    device: Any,
    comm: Communicator | None,
    partition: Sequence[int] | None,
) -> Table:
    def make() -> Table:
        counts = checked_partition(_OP, comm, partition)
        where = _gpu.placement(_OP, device)
        name = None if dtype is None else _arrays.dtype_name(dtype)
        if name is not None and name not in _arrays.DTYPES:
            raise TypeError(f"[{_OP}] Expected dtype to be one of {_core.dtypes()}, got {name}.")
        size = None if width is None else _checks.integer(_OP, "width", width)
        if size is not None and size < 0:
            raise ValueError(f"[{_OP}] Expected a width of 0 or more, got {size}.")

        files, names = _describe(path_list(_OP, "paths", paths), name, size, columns)
        shape = [sum(file.rows for file in files), *_row_shape(files, size)]
        shape, name = _checks.integers(_OP, "the shape", shape), name or _common_dtype(files)
        stream = _gpu.stream_for(where.gpu)
        if comm is None:
            table = Table(_core.Table.zeros(shape, name, where, stream))
        else:
            require_same_files(_OP, comm, files)
            comm.require_same(_OP, columns=names)
            table = Table(_core.zeros_on_ranks(_OP, comm.core, shape, name, where, counts, stream))
        fill(_OP, table, files)
        return table

    return allocating(_OP, comm, make)


def _format_of(path: str) -> str:
    with open_regular(_OP, path) as (stream, size):
        head = stream.read(len(NPY_MAGIC))
        stream.seek(max(size - 4, 0))
        tail = stream.read()
    suffix = Path(path).suffix.lower()
    # Only its name can tell a file that was cut within its first bytes from a few raw values.
    if head == NPY_MAGIC or (suffix == ".npy" and NPY_MAGIC.startswith(head)):
        return ".npy"
    if suffix in (".parquet", ".pq") and b"PAR1".startswith(head[:4]):
        return "Parquet"
    # Raw values may spell four letters. A page and a footer both start with the fifth byte.
    if head[:5] == b"PAR1\x15" or (size > 4 and head[:4] == tail and tail in (b"PAR1", b"PARE")):
        return "Parquet"
    if _OTHER_FORMAT.fullmatch(suffix):
        raise ValueError(
            f"[{_OP}] {path}: Expected raw rows, .npy or Parquet, got a {suffix} file. Convert it, "
            "or rename it if it holds raw rows."
        )
    return "raw"


def _describe(
    paths: list[str], dtype: str | None, width: int | None, columns: Any
) -> tuple[list[Source], Sequence[str]]:
    """Return the files that have rows, or else the first, and the Parquet columns."""
    formats = {path: _format_of(path) for path in paths}
    found: dict[str, Source] = {}
    for path, kind in formats.items():
        if kind != "Parquet" and columns is not None:
            raise ValueError(f"[{_OP}] {path}: Expected Parquet, since columns is set, got {kind}.")
        if kind == ".npy":
            found[path] = describe_npy(_OP, path, dtype)
        elif kind == "raw" and dtype is not None and width is not None:
            found[path] = describe_raw(_OP, path, dtype, width)
        elif kind == "raw":
            raise ValueError(
                f"[{_OP}] {path} is neither .npy nor Parquet. Expected dtype and width for raw "
                f"rows, got {dtype} and {width}. A width of 0 makes a 1-D table."
            )
    names: Sequence[str] = ()
    if parquet := [path for path in formats if path not in found]:
        has_rows = any(file.rows for file in found.values())
        names, matched = _match_columns(parquet, columns, needed=not has_rows)
        found.update((file.path, file) for file in matched)
    files = [found[path] for path in paths if path in found]
    return [file for file in files if file.rows] or files[:1], names


def _match_columns(
    paths: list[str], columns: Any, *, needed: bool
) -> tuple[Sequence[str], Sequence[Source]]:
    """Leaves out files without rows, since writers guess their types, unless one is `needed`."""
    from hopstore.io.parquet_file import column_list, describe_parquet, listing

    def data_columns(names: Sequence[str]) -> list[str]:
        return [name for name in names if not _PANDAS_INDEX.fullmatch(name)]

    files = [describe_parquet(_OP, path) for path in paths]
    files = [file for file in files if file.rows] or (files[:1] if needed else [])
    if columns is not None:
        names = column_list(_OP, columns)
    else:
        names = data_columns(files[0].names) if files else []
        for file in files:
            if odd := sorted(set(names) ^ set(data_columns(file.names))):
                raise ValueError(
                    f"[{_OP}] Expected the same columns in {files[0].path} and {file.path}, got "
                    f"{listing(odd)} in only one. Choose with columns=."
                )
    return names, [file.select(_OP, names).with_lists(_OP) for file in files]


def _row_shape(files: Sequence[Source], width: int | None) -> tuple[int, ...]:
    if width is None:
        shape, rule = files[0].row_shape, f"like {files[0].path}"
    else:
        shape, rule = (width,) if width else (), f"since width is {width}"
    for file in files:
        is_one_value = width is not None and {shape, file.row_shape} == {(), (1,)}
        if file.row_shape != shape and not is_one_value and file.rows:
            raise ValueError(
                f"[{_OP}] {file.path}: Expected rows of shape {shape}, {rule}, got "
                f"{file.row_shape}."
            )
    return shape


def _common_dtype(files: Sequence[Source]) -> str:
    """Return the smallest dtype that holds every column exactly."""
    dtypes = {dtype: file.path for file in files for dtype in file.dtypes}
    common = np.result_type(*dtypes)
    for dtype in ("int64", "uint64"):
        if dtype in dtypes and common.kind == "f":
            raise ValueError(
                f"[{_OP}] Expected dtype to be set, since none holds all of {', '.join(dtypes)} "
                f"exactly. The {dtype} is in {dtypes[dtype]}."
            )
    return common.name
