"""Tells what kind of graph `hopstore.save` was given, and words all errors for it."""

import os
import re
import sys
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hopstore import _arrays
from hopstore.graph import Graph
from hopstore.io.dataset import Dataset
from hopstore.io.manifest import UNTYPED
from hopstore.io.saving.arrays import NODE_KEYWORDS, nodes_of, require_row_order
from hopstore.io.writer import EdgeArrays, NodeArrays, write_types

_DTYPES = ("float32", "float16", "bfloat16", "float64")
_INNER_OPERATION = re.compile(r"\[(?:write|import|Graph\.from_edges)\]")
# Quoted text is the user's, and is matched only to be passed over.
_FLAG = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|(?<![\w-])--(no-)?([a-z]+(?:-[a-z]+)*)( '')?""")
_ADVISED = re.compile(r"((?:[Pp]ass|Is|, or) [a-z_]+=) (?!and |or )([^\s,.?]+)")


def save(data: Any, path: str | os.PathLike[str], *, dtype: Any = None, **options: Any) -> None:
    """Stores `data` at `path`, whole or not at all, replacing a dataset that is there.

    `dtype` is that of the stored `x` and `edge_attr`, such as "float16" or "bfloat16". What cannot
    be stored is named in a warning. The other keywords depend on `data`:

    - PyG's `Data` or `HeteroData`: `classes` and `ids` (by node type if it has types), `time_unit`.
    - A `Graph`: `x`, `y`, `split`, `classes`, `ids`, `node_time`, `edge_attr`, `time_unit`.
    - A `Dataset`: none.
    - A SciPy sparse matrix, whose values are weights: `x`, `y`, `split`, `classes`, `ids`, and
      those of frames.
    - A data frame of edges, or a mapping from edge types to frames: `nodes`, and the flags of
      `hopstore import`.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"[save] Expected a path after the data, got a {type(path).__name__}.")
    name = None if dtype is None else _arrays.dtype_name(dtype)
    if name not in (None, *_DTYPES):
        raise ValueError(f"[save] Expected dtype to be in {_DTYPES}, got {name!r}.")
    with _worded_for_save():
        notes = _save(data, path, name, {k: v for k, v in options.items() if v is not None})
    for note in notes:
        warnings.warn(f"[save] {_as_keywords(note)}", stacklevel=2)


def _save(
    data: Any, path: str | os.PathLike[str], dtype: str | None, options: Mapping[str, Any]
) -> list[str]:
    """Returns the warnings."""
    notes: list[str] = []
    pyg, unit = sys.modules.get("torch_geometric.data"), options.get("time_unit")
    if isinstance(data, Dataset):
        _refuse_others(data, options, ())
        (nodes, edges), unit = _arrays_of(data), data.time_unit
    elif isinstance(data, Graph):
        _refuse_others(data, options, (*NODE_KEYWORDS, "node_time", "edge_attr", "time_unit"))
        nodes = [nodes_of(UNTYPED[0], data.num_nodes, options)]
        ids = range(data.num_nodes) if nodes[0].ids is None else nodes[0].ids
        require_row_order(options, lambda: ids)
        _require_whole_and_sound(data)  # It may be a stored one.
        edges = [EdgeArrays(UNTYPED, data, options.get("edge_attr"))]
    elif pyg is not None and isinstance(data, pyg.Data | pyg.HeteroData):
        from hopstore.pyg.saving import arrays_of

        _refuse_others(data, options, ("classes", "ids", "time_unit"))
        nodes, edges, notes = arrays_of(data, options)
    else:
        from hopstore.io.saving.frames import import_frames

        return import_frames(data, path, dtype, options)
    write_types(path, nodes, edges, time_unit=unit, dtype=dtype)
    return notes


def _arrays_of(dataset: Dataset) -> tuple[list[NodeArrays], list[EdgeArrays]]:
    nodes = []
    for stored in dataset.manifest.node_types:
        own = dataset[stored.name]
        ids = own.ids if "ids" in stored.arrays else None
        nodes.append(
            NodeArrays(own.type, own.num_nodes, own.x, own.y, own.time, own.classes, own.split, ids)
        )
    edges = [dataset[key] for key in dataset.edge_types]
    for own in edges:
        _require_whole_and_sound(own.graph)
    return nodes, [EdgeArrays(own.type, own.graph, own.edge_attr) for own in edges]


def _require_whole_and_sound(graph: Graph) -> None:
    if graph.spans_hosts:
        raise ValueError(
            "[save] Expected a graph whose edges are all on this host, got one that is sharded "
            "across hosts. Open the dataset without comm, and save it on one rank."
        )
    graph.validate()  # Or its damage would be stored under a sound checksum.


def _refuse_others(data: Any, options: Mapping[str, Any], known: Collection[str]) -> None:
    for key in options:
        if key not in known:
            raise TypeError(
                f"[save] Expected the keywords for a {type(data).__name__} "
                f"({', '.join(['dtype', *known])}), got {key!r}."
            )


@contextmanager
def _worded_for_save() -> Iterator[None]:
    def reworded(text: Any) -> Any:
        found = _INNER_OPERATION.match(text) if isinstance(text, str) else None
        return f"[save]{_as_keywords(text[found.end() :])}" if found else text

    try:
        yield
    except (ValueError, TypeError, IndexError, OSError, MemoryError) as error:
        error.args = tuple(map(reworded, error.args))
        if isinstance(error, OSError) and error.strerror:
            error.strerror = reworded(error.strerror)
        raise


def _as_keywords(text: str) -> str:
    """Spells the importer's flags as keywords."""

    def keyword(found: re.Match[str]) -> str:
        negated, flag, empty = found.groups()
        if flag is None:
            return found[0]
        if flag == "schema":
            return "a mapping such as {('user', 'rates', 'item'): edges}"
        value = "False" if negated else "''" if empty else "True" if flag == "undirected" else ""
        return f"{flag.replace('-', '_')}={value}"

    def advised(found: re.Match[str]) -> str:
        value = found[2]
        return found[1] + (value if value.isdigit() or value == "COL" else repr(value))

    return _ADVISED.sub(advised, _FLAG.sub(keyword, text))
