"""WholeGraph's rules for lists of binary and Parquet files. The readers are in `hopstore.io`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hopstore import _arrays, _checks, _core, _gpu
from hopstore.comm import Communicator
from hopstore.compat._warning import warn
from hopstore.compat.pylibwholegraph.binding._enums import dtype_of_name
from hopstore.io import filling
from hopstore.io.array_file import describe_raw
from hopstore.table import Table

if TYPE_CHECKING:
    from hopstore.io.parquet_file import ParquetFile

_OP = "create_wholememory_tensor_from_filelist"

_ALIASES = {"bin": "binary", "raw": "binary", "pq": "parquet"}
_PARQUET_SUFFIXES = (".parquet", ".pq")
_REFUSED_SUFFIXES = (".pt", ".pth", ".npy")
_ADVICE_FOR_VECTORS = " Pass last_dim_size=0 for a 1-D tensor."
_BATCH_ROWS = 65_536
_BATCH_BYTES = 16 << 20


@dataclass(frozen=True)
class Plan:
    paths: list[str]
    file_format: str  # "binary" or "parquet".
    shape: tuple[int, ...]


def resolve(
    filelist: Any,
    dtype: Any,
    *,
    last_dim_size: int | None = None,
    file_format: str = "binary",
    expected_entry_count: int | None = None,
    expected_shape: Sequence[int] | None = None,
    fail_on_dtype_mismatch: bool = False,
    columns: Any = None,
) -> Plan:
    """Find the tensor that the files make, from their metadata. Every failure is a ValueError."""
    with _as_value_errors():
        paths = path_list(_OP, filelist)
        kind = _resolve_file_format(paths, file_format)
        name, expected = _dtype_name(dtype), _expected_shape(expected_shape)
        width = _width(last_dim_size)
        if kind == "parquet":
            files = _parquet_files(_OP, paths, columns, width)
            if width is None:
                count = len(files[0].names)
                width = count if count > 1 or (expected and len(expected) == 2) else 0
            rows = sum(file.rows for file in files)
        else:
            if columns is not None:
                raise ValueError(f"[{_OP}] columns is only supported for Parquet, got {kind}.")
            width = _binary_width(width, expected)
            rows = sum(describe_raw(_OP, path, name, width).rows for path in paths)

        shape = (rows, width) if width else (rows,)
        if expected_entry_count is not None:
            count = _checks.integer(_OP, "expected_entry_count", expected_entry_count)
            if count != rows:
                raise ValueError(
                    f"[{_OP}] expected_entry_count is {count}, but the files have {rows} rows."
                )
        if expected not in (None, shape):
            raise ValueError(f"[{_OP}] expected_shape is {expected}, but the files make {shape}.")
        if kind == "parquet":
            for file in files:
                file.check_nulls(_OP, range(file.rows), decode=False)
            _compare_dtypes(files, name, fail=fail_on_dtype_mismatch)
        return Plan(paths, kind, shape)


def resolve_matrix(op: str, filelist: Any, dtype: Any, **options: Any) -> Plan:
    """The same for an embedding, of which one Parquet column makes the shape (N, 1)."""
    try:
        plan = resolve(filelist, dtype, **options)
    except ValueError as error:
        text = str(error).replace(_OP, op).removesuffix(_ADVICE_FOR_VECTORS)
        raise ValueError(text) from None
    if len(plan.shape) == 2:
        return plan
    if options["last_dim_size"] is None and options["expected_shape"] is None:
        return Plan(plan.paths, plan.file_format, (*plan.shape, 1))
    raise ValueError(
        f"[{op}] Expected a 2-D shape, with a positive last_dim_size, got {plan.shape}."
    )


def raw_files(op: str, paths: list[str], dtype: str, width: int) -> list[_core.RowFile]:
    with _as_value_errors():
        return [_core.RowFile(path, describe_raw(op, path, dtype, width).rows, 0) for path in paths]


def part_count(op: str, given: Any, comm: Communicator) -> int:
    """Return the number of part files, which by default is that of the ranks."""
    count = _checks.integer(op, "part_count", comm.size if given is None else given)
    if not 0 < count < 1 << 16:
        raise ValueError(f"[{op}] Expected part_count in [1, 65535], got {count}.")
    return count


def load_parquet(
    op: str, table: Table, comm: Communicator, filelist: Any, *, columns: Any = None
) -> None:
    """Fill a sharded table, casting as torch does. Collective.

    No rank writes before all have checked shapes and nulls. Only `resolve` warns of other dtypes.
    """
    with comm.together(op), _as_value_errors():
        width = table.shape[1] if len(table.shape) > 1 else 0
        files = _parquet_files(op, path_list(op, filelist), columns, width)
        if (rows := sum(file.rows for file in files)) != len(table):
            raise ValueError(
                f"[{op}] Expected Parquet files with the tensor's {len(table)} rows, got {rows}."
            )
        for index, first, own in filling.overlaps((f.rows for f in files), table.local_range):
            files[index].check_nulls(op, range(own.start - first, own.stop - first), decode=True)
        where = table.core.placement
        if where.gpu >= 0 or where.pinned:  # This rank's kernels may still read any rank's rows.
            gpu = _gpu.placement(op, "cuda").gpu if where.pinned else where.gpu
            _gpu.stream_for(gpu).wait(gpu)
        filling.require_same_files(op, comm, files)
        comm.require_same(op, columns=files[0].names)
        filling.fill(op, table, files, exact=False)
        _core.note_own_writes(op, table.core, _gpu.stream_for(where.gpu))


def path_list(op: str, filelist: Any) -> list[str]:
    """Return one path or several as a list, which is not empty."""
    with _as_value_errors():
        return filling.path_list(op, "filelist", filelist)


def _resolve_file_format(filelist: Any, file_format: str) -> str:
    kind = file_format.lower() if isinstance(file_format, str) else ""
    kind = _ALIASES.get(kind, kind)
    if kind not in ("binary", "parquet", "auto"):
        raise ValueError(
            f"[{_OP}] file_format must be one of 'binary', 'parquet' and 'auto', got "
            f"{file_format!r}."
        )
    examples: dict[str, str] = {}
    for path in path_list(_OP, filelist):
        suffix = Path(path).suffix.lower()
        if suffix in _REFUSED_SUFFIXES:
            raise ValueError(
                f"[{_OP}] {suffix} files are not supported, got {path}. Convert it to raw rows or "
                "Parquet; hopstore.Table.from_files also reads .npy."
            )
        examples.setdefault("parquet" if suffix in _PARQUET_SUFFIXES else "binary", path)
    if kind == "binary" and "parquet" in examples:
        warn(
            f"[{_OP}] {examples['parquet']} is read as raw bytes, since file_format is 'binary'. "
            "Pass file_format='parquet' or 'auto' to decode it."
        )
    if kind == "auto" and len(examples) > 1:
        raise ValueError(
            f"[{_OP}] Expected files of the same format, got {' and '.join(examples.values())}."
        )
    return next(iter(examples)) if kind == "auto" else kind


def _get_filelist_entry_count(
    filelist: Any, file_format: str, dtype: Any, last_dim_size: int | None
) -> int:
    return _resolve_filelist_shape(filelist, file_format, dtype, last_dim_size)[0]


def _resolve_filelist_shape(
    filelist: Any,
    file_format: str,
    dtype: Any,
    last_dim_size: int | None,
    expected_shape: Sequence[int] | None = None,
    fail_on_dtype_mismatch: bool = False,
    columns: Any = None,
) -> tuple[int, ...]:
    return resolve(
        filelist,
        dtype,
        last_dim_size=last_dim_size,
        file_format=file_format,
        expected_shape=expected_shape,
        fail_on_dtype_mismatch=fail_on_dtype_mismatch,
        columns=columns,
    ).shape


def _iter_parquet_tensors(
    filename: Any,
    dtype: Any,
    dim: int,
    last_dim_size: int | None,
    row_start: int = 0,
    row_end: int | None = None,
    columns: Any = None,
) -> Iterator[Any]:
    """Yield a file's rows as CPU tensors. `row_end` may lie beyond the last."""
    torch = _checks.require_module(_OP, "torch", extra="torch")
    with _as_value_errors():
        name = _dtype_name(dtype)
        if dim not in (1, 2):
            raise ValueError(f"[{_OP}] Expected dim to be 1 or 2, got {dim!r}.")
        width = _width(last_dim_size) if dim == 2 else 0
        [file] = _parquet_files(_OP, path_list(_OP, [filename]), columns, width)
        start = _checks.integer(_OP, "row_start", row_start)
        end = max(start, file.rows) if row_end is None else _checks.integer(_OP, "row_end", row_end)
        if not 0 <= start <= end:
            raise ValueError(f"[{_OP}] Expected 0 <= row_start <= row_end, got {start} and {end}.")
        count, end = len(file.names), min(end, file.rows)
        step = min(max(_BATCH_BYTES // (8 * count), 1), _BATCH_ROWS)
        for first in range(start, end, step):
            rows = range(first, min(first + step, end))
            batch = torch.empty((len(rows), count)[:dim], dtype=getattr(torch, name))
            table = Table.from_array(batch, copy=False).core
            target = filling.Target(
                _OP, file.path, rows, table, _core.Stream(), exact=False, memory=filling.MEMORY
            )
            for task in file.tasks(target):
                task()
            yield batch


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, TypeError) as error:
        raise ValueError(getattr(error, "strerror", None) or str(error)) from None


def _dtype_name(dtype: Any) -> str:
    dtype_of_name(_OP, name := _arrays.dtype_name(dtype))
    return name


def _width(last_dim_size: Any) -> int | None:
    width = None if last_dim_size is None else _checks.integer(_OP, "last_dim_size", last_dim_size)
    if width is not None and width < 0:
        raise ValueError(f"[{_OP}] Expected last_dim_size to be 0 or more, got {width}.")
    return width


def _expected_shape(shape: Any) -> tuple[int, ...] | None:
    sizes = None if shape is None else tuple(_checks.integers(_OP, "expected_shape", shape))
    if sizes is not None and (len(sizes) not in (1, 2) or min(sizes) < 0):
        raise ValueError(f"[{_OP}] expected_shape is {sizes}, but must be 1 or 2 sizes.")
    return sizes


def _binary_width(width: int | None, expected: tuple[int, ...] | None) -> int:
    if width is not None:
        return width
    if expected is None:
        raise ValueError(
            f"[{_OP}] last_dim_size is required for binary files.{_ADVICE_FOR_VECTORS}"
        )
    return expected[1] if len(expected) == 2 else 0


def _parquet_files(op: str, paths: list[str], columns: Any, width: int | None) -> list[ParquetFile]:
    """Describe the chosen columns of each file, in the tensor's order."""
    from hopstore.io.parquet_file import column_list, describe_parquet

    names = None if columns is None else column_list(op, columns)
    files = [describe_parquet(op, path) for path in paths]
    files = [file.select(op, names or file.names).with_scalars(op) for file in files]
    count = len(files[0].names) if width is None else max(width, 1)
    for file in files:
        if len(file.names) != count:
            shape = "(N,)" if width == 0 else f"(N, {count})"
            raise ValueError(
                f"[{op}] {file.path} has {len(file.names)} columns, which do not make the "
                f"expected shape {shape}."
            )
    return [_in_order_of(op, files[0], file) for file in files]


def _in_order_of(op: str, first: ParquetFile, file: ParquetFile) -> ParquetFile:
    """Match columns by name. Other names go by position, as upstream, unless one has moved."""
    known = set(first.names)
    if known == set(file.names):
        return file.select(op, first.names)
    for ours, theirs in zip(first.names, file.names, strict=True):
        if theirs != ours and theirs in known:
            raise ValueError(
                f"[{op}] Expected the same column names, or else the same order, got {theirs!r} in "
                f"{file.path} where {first.path} has {ours!r}."
            )
    return file


def _compare_dtypes(files: list[ParquetFile], dtype: str, *, fail: bool) -> None:
    others = {each: file.path for file in files for each in file.dtypes if each != dtype}
    if not others:
        return
    found = ", ".join(f"{each} in {path}" for each, path in others.items())
    text = f"[{_OP}] Parquet columns ({found}) do not match requested dtype torch.{dtype}."
    if fail:
        raise ValueError(text)
    warn(f"{text} They are cast to it.")
