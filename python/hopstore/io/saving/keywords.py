"""The keywords of `hopstore.save` as a schema's keys, with frames where that has files."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from hopstore.io.blocks import is_scipy_sparse
from hopstore.io.importing.plan import Files, Source
from hopstore.io.importing.schema import Keys
from hopstore.io.sheets.matrices import CooSheet
from hopstore.io.sheets.rows import is_position
from hopstore.io.sheets.sheet import ReadOptions, Role
from hopstore.io.sheets.tables import TableSheet

_COLUMN_KEYS = {
    "edges": ("src", "dst", "weight", "time", "edge-features"),
    "nodes": ("id", "label", "targets", "feature-columns", "node-time"),
    "features": ("features-id", "feature-columns"),
    "split": (),
}


class Keywords(Keys):
    """Keys whose files are frames. `title` is what messages call the main one, if it has a type."""

    def __init__(self, values: Mapping[str, Any], title: str = "") -> None:
        super().__init__(values, f"{title}: " if title else "")
        self._title = title

    def error(self, problem: str) -> ValueError:
        for key in sorted({*self._asked, *self._values}, key=len, reverse=True):
            problem = problem.replace(key, key.replace("-", "_"))
        return super().error(problem)

    def files(self, key: str, role: Role, *, is_main: bool = False) -> Files | None:
        self._asked.append(key)
        if (given := self._values.get(key)) is None:
            return None
        name = self._title if key == "frame" else " of ".join(filter(None, [key, self._title]))
        if role == "split" and isinstance(given, Mapping):
            given = _split_table(name, given)
        frames = {name: given}
        if isinstance(given, list | tuple) and given:
            frames = {f"{name}[{i}]": each for i, each in enumerate(given)}
        keys = (*_COLUMN_KEYS[role], *["time"] * (key == "frame"))
        for title, frame in frames.items():
            self._require_clear_positions(title, frame, keys)
        return Files([_source(*each, role) for each in frames.items()], ReadOptions(role))

    def _require_clear_positions(self, title: str, frame: Any, keys: tuple[str, ...]) -> None:
        """A number is a position, where a user of pandas may well mean a column of that name."""
        names = getattr(frame, "column_names" if hasattr(frame, "num_rows") else "columns", ())
        moved = {str(name) for i, name in enumerate(names) if str(name) != str(i)}
        for key in keys:
            given = self._values.get(key)
            for column in map(str, given if isinstance(given, list | tuple) else [given]):
                if is_position(column) and column in moved:
                    raise ValueError(
                        f"[save] {title}: Expected {key.replace('-', '_')} to be a name or a "
                        f"position, got {column}, which is both, of two columns. Rename them."
                    )


def is_frame(value: Any) -> bool:
    ways = ("__arrow_c_stream__", "to_arrow", "iloc")
    has_columns = getattr(value, "ndim", 2) == 2 and any(hasattr(type(value), way) for way in ways)
    return has_columns or (is_scipy_sparse(value) and len(value.shape) == 2)


def _source(name: str, value: Any, role: Role) -> Source:
    if not is_frame(value):
        raise TypeError(
            f"[save] Expected {name} to be a data frame or a SciPy sparse matrix, got a "
            f"{type(value).__name__}."
        )
    if is_scipy_sparse(value):
        entries = value.tocoo()
        return lambda: CooSheet(entries.row, entries.col, entries.data, entries.shape, name)
    try:
        # pyarrow's own way with pandas keeps the index, and needs no recent pandas.
        is_pandas = hasattr(value, "iloc")
        table = pa.Table.from_pandas(value) if is_pandas else _to_arrow(value)
    except (pa.ArrowException, ValueError, TypeError, OverflowError, AttributeError) as error:
        reason = "; ".join(map(str, error.args))
        raise ValueError(
            f"[save] {name}: Expected a frame of distinct columns, each of one type, got: {reason}."
        ) from None
    return lambda: TableSheet(table, name, role)


def _to_arrow(frame: Any) -> pa.Table:
    # polars gives its strings as views through the C interface, and plainly through `to_arrow`.
    return pa.table(frame.to_arrow() if hasattr(type(frame), "to_arrow") else frame)


def _split_table(name: str, split: Mapping[str, Any]) -> pa.Table:
    try:
        ids = [each for part in split.values() for each in np.asarray(part, object).tolist()]
        names = [key for key, part in split.items() for _ in range(len(part))]
        is_huge = any(isinstance(each, int) and each >= 2**63 for each in ids)
        return pa.table({"id": pa.array(ids, pa.uint64() if is_huge else None), "split": names})
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise TypeError(f"[save] Expected {name} to map names to ids, got: {error}.") from None
