"""Hands data frames and sparse matrices to the importer."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from hopstore._sizes import parse_size
from hopstore.io.blocks import is_scipy_sparse
from hopstore.io.draft import Draft
from hopstore.io.importing.importer import import_dataset
from hopstore.io.importing.plan import Files, NodePlan, Plan, Source
from hopstore.io.importing.schema import Keys, _edge_plan, _node_plan
from hopstore.io.manifest import UNTYPED, Manifest
from hopstore.io.saving.arrays import NODE_KEYWORDS, nodes_of
from hopstore.io.sheets.matrices import CooSheet
from hopstore.io.sheets.rows import show
from hopstore.io.sheets.sheet import ReadOptions, Role
from hopstore.io.sheets.tables import TableSheet
from hopstore.io.writer import write_nodes

_OF_NODES = ("id", "label", "targets", "feature_columns", "node_time", "features", "features_id")
_OF_ANY = ("time_unit", "time_format")


class _Keywords(Keys):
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
        if isinstance(given, list | tuple) and given:
            sources = [_source(f"{name}[{i}]", each, role) for i, each in enumerate(given)]
        else:
            sources = [_source(name, given, role)]
        return Files(sources, ReadOptions(role))


def import_frames(
    data: Any, path: str | os.PathLike[str], dtype: str | None, options: Mapping[str, Any]
) -> list[str]:
    """Returns the importer's warnings."""
    options, arrays = dict(options), {}
    memory = parse_size("save", "memory", options.pop("memory")) if "memory" in options else None
    if isinstance(data, Mapping):
        plan = _typed_plan(data, options)
    else:
        arrays = _take_arrays(data, options)
        plan = _plan(data, options)

    def add_arrays(draft: Draft, manifest: Manifest) -> Manifest:
        if not arrays:
            return manifest
        (read,) = manifest.node_types
        for key in arrays.keys() & read.arrays.keys():
            raise ValueError(f"[save] Expected {key} from the frames or as {key}=, got both.")
        added = write_nodes(draft, "nodes0", nodes_of(read.name, read.num_nodes, arrays), dtype)
        classes = read.classes if added.classes is None else added.classes
        nodes = replace(read, classes=classes, arrays=added.arrays | read.arrays)
        return replace(manifest, node_types=[nodes])

    plan = replace(plan, dtype=dtype, memory=memory)
    return import_dataset(path, plan, amend=add_arrays).warnings


def _take_arrays(data: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Remove and return the keywords that go by row. With a frame, a split lists ids."""
    is_matrix = is_scipy_sparse(data)
    has_rows = is_matrix and isinstance(options.get("split"), Mapping)
    names = [key for key in NODE_KEYWORDS if key in options and (key != "split" or has_rows)]
    if names and not is_matrix and not options.keys() & {"nodes", "num_nodes"}:
        raise ValueError(
            f"[save] Expected nodes= or num_nodes= to say which node each row of {names[0]} is, "
            "got neither."
        )
    if "x" in names and "nodes" in options and "features" not in options:
        options.setdefault("feature_columns", "")
    return {key: options.pop(key) for key in names}


def _plan(data: Any, options: Mapping[str, Any]) -> Plan:
    if not all(map(_is_frame, data if isinstance(data, list | tuple) and data else [data])):
        raise TypeError(
            "[save] Expected PyG's Data or HeteroData, a hopstore Graph or Dataset, a SciPy sparse "
            f"matrix, a data frame or a mapping of frames, got a {type(data).__name__}."
        )
    keys = _Keywords({**options, "edges": data})
    nodes = _node_plan(UNTYPED[0], keys, files="nodes", time="node-time")
    edges = _edge_plan(UNTYPED, keys, files="edges")
    keys.refuse_others()
    return Plan([nodes], [edges])


def _typed_plan(data: Mapping[Any, Any], options: dict[str, Any]) -> Plan:
    """A keyword holds for each type that has a frame, unless the type's own entry sets it."""
    listed = options.pop("nodes", {})
    if not isinstance(listed, Mapping):
        raise TypeError(
            f"[save] Expected nodes to map node types to frames, got a {type(listed).__name__}."
        )
    of_nodes = {key: options.pop(key) for key in (*_OF_NODES, "split") if key in options}
    if of_nodes and not listed:
        raise ValueError(f"[save] Expected nodes= along with {next(iter(of_nodes))}=, got none.")
    of_nodes |= {key: options[key] for key in _OF_ANY if key in options}
    if "node_time" in of_nodes:
        of_nodes["time"] = of_nodes.pop("node_time")

    nodes, edges = {}, []
    for name, entry in listed.items():
        if not isinstance(name, str) or not name:
            raise TypeError(f"[save] Expected a node type's name to be a word, got {show(name)}.")
        own = _entry(entry)
        keys = _Keywords(own if own.get("frame") is None else of_nodes | own, f"nodes[{name!r}]")
        nodes[name] = _node_plan(name, keys, files="frame", time="time")
        keys.refuse_others()
    for kind, entry in data.items():
        is_triple = isinstance(kind, tuple) and len(kind) == 3
        if not is_triple or not all(isinstance(part, str) and part for part in kind):
            raise TypeError(
                "[save] Expected each key to be (source type, name, destination type), got "
                f"{show(kind)}. Frames of nodes go in nodes=."
            )
        for end in kind[::2]:
            nodes.setdefault(end, NodePlan(end))
        keys = _Keywords(options | _entry(entry), f"edges[{kind}]")
        edges.append(_edge_plan(kind, keys, files="frame"))
        keys.refuse_others()
    return Plan(list(nodes.values()), edges)


def _entry(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {str(key).replace("-", "_"): value for key, value in given.items()}
    return {"frame": given}


def _is_frame(value: Any) -> bool:
    ways = ("__arrow_c_stream__", "to_arrow", "__dataframe__")
    return is_scipy_sparse(value) or any(hasattr(type(value), way) for way in ways)


def _source(name: str, value: Any, role: Role) -> Source:
    if not _is_frame(value):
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
