"""Hands data frames and sparse matrices to the importer."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hopstore._sizes import parse_size
from hopstore.io.blocks import is_scipy_sparse
from hopstore.io.draft import Draft, drafting
from hopstore.io.folder import Folder, read_folder
from hopstore.io.importing.importer import import_dataset
from hopstore.io.importing.plan import NodePlan, Plan
from hopstore.io.importing.schema import edge_plan, node_plan
from hopstore.io.manifest import UNTYPED, NodeType
from hopstore.io.saving.arrays import NODE_KEYWORDS, nodes_of
from hopstore.io.saving.keywords import Keywords, is_frame
from hopstore.io.sheets.rows import show
from hopstore.io.writer import write_nodes

_OF_NODES = ("id", "label", "targets", "feature_columns", "node_time", "features", "features_id")
_OF_ANY = ("time_unit", "time_format")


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
    plan = replace(plan, dtype=dtype, memory=memory)
    if not arrays:
        return import_dataset(path, plan).warnings
    # The import is only a part of the draft, so `path` changes once all is there.
    with drafting(path) as draft:
        imported = draft.folder / "imported"
        try:
            warnings = import_dataset(imported, plan).warnings
        except OSError as error:
            if error.errno is not None:  # `drafting` words it again, with the user's path.
                error.strerror = os.strerror(error.errno)
            raise
        manifest = read_folder(imported, "save", Folder.manifest)
        for entry in manifest.entries():
            (imported / entry.file).rename(draft.folder / entry.file)
        shutil.rmtree(imported)
        (nodes,) = manifest.node_types
        draft.finish(replace(manifest, node_types=[_with_arrays(draft, nodes, arrays, dtype)]))
    return warnings


def _with_arrays(
    draft: Draft, read: NodeType, arrays: Mapping[str, Any], dtype: str | None
) -> NodeType:
    for key in arrays.keys() & read.arrays.keys():
        raise ValueError(f"[save] Expected {key} from the frames or as {key}=, got both.")
    added = write_nodes(draft, "nodes0", nodes_of(read.name, read.num_nodes, arrays), dtype)
    classes = read.classes if added.classes is None else added.classes
    return replace(read, classes=classes, arrays=added.arrays | read.arrays)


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
    if not all(map(is_frame, data if isinstance(data, list | tuple) and data else [data])):
        raise TypeError(
            "[save] Expected PyG's Data or HeteroData, a hopstore Graph or Dataset, a SciPy sparse "
            f"matrix, a data frame or a mapping of frames, got a {type(data).__name__}."
        )
    keys = Keywords({**options, "edges": data})
    nodes = node_plan(UNTYPED[0], keys, files="nodes", time="node-time")
    edges = edge_plan(UNTYPED, keys, files="edges")
    keys.refuse_others()
    if not nodes.time and not edges.time and options.keys() & set(_OF_ANY):
        raise keys.error("Expected time= along with time_unit= or time_format=, got none.")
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
        keys = Keywords(own if own.get("frame") is None else of_nodes | own, f"nodes[{name!r}]")
        nodes[name] = node_plan(name, keys, files="frame", time="time")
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
        keys = Keywords(options | _entry(entry), f"edges[{kind}]")
        edges.append(edge_plan(kind, keys, files="frame"))
        keys.refuse_others()
    return Plan(list(nodes.values()), edges)


def _entry(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {str(key).replace("-", "_"): value for key, value in given.items()}
    return {"frame": given}
