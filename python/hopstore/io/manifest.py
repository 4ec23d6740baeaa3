"""manifest.json: what a stored dataset holds. docs/format.md is the specification."""

import json
import math
import re
import reprlib
import zlib
from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

from hopstore.io import npy

MANIFEST = "manifest.json"
FORMAT_VERSION = 1
SPLITS = ("train", "val", "test")
TIME_UNITS = ("s", "ms", "us", "ns")
UNTYPED = ("node", "to", "node")  # The edge type of a graph that has no names of its own.
DATA_FILE = re.compile(r"(nodes|edges)[0-9]{1,9}\.[a-z_]{1,32}\.(npy|parquet)")

EdgeKey: TypeAlias = tuple[str, str, str]

_MAX_DIMENSIONS = 8
_CHECKSUM = re.compile(rb'"manifest_crc32": "([0-9a-f]{8})"\n}\n\Z')


@dataclass(frozen=True)
class Entry:
    """One file. `size` and `crc32` cover all of it, header included."""

    file: str
    dtype: str
    shape: tuple[int, ...]
    size: int
    crc32: str


@dataclass(frozen=True)
class NodeType:
    name: str
    num_nodes: int
    classes: list[str] | None
    arrays: dict[str, Entry]


@dataclass(frozen=True)
class EdgeType:
    src: str
    name: str
    dst: str
    num_edges: int
    arrays: dict[str, Entry]

    @property
    def key(self) -> EdgeKey:
        return self.src, self.name, self.dst


@dataclass(frozen=True)
class Manifest:
    node_types: list[NodeType]
    edge_types: list[EdgeType]
    time_unit: str | None = None

    def entries(self) -> list[Entry]:
        types: list[NodeType | EdgeType] = [*self.node_types, *self.edge_types]
        return [entry for each in types for entry in each.arrays.values()]


def serialize(manifest: Manifest) -> bytes:
    document = {"format": "hopstore", "format_version": FORMAT_VERSION, **asdict(manifest)}
    text = json.dumps({**document, "manifest_crc32": ""}, indent=2).encode()
    head = text[: text.rindex(b'"manifest_crc32"')]
    return head + b'"manifest_crc32": "%08x"\n}\n' % zlib.crc32(head)


def is_unchanged(text: bytes) -> bool:
    """Whether a manifest's bytes match the checksum that ends it."""
    found = _CHECKSUM.search(text)
    return found is not None and int(found[1], 16) == zlib.crc32(text[: found.start()])


def parse(text: bytes) -> Manifest:
    """Checks every field. Raises ValueError, to which the caller adds operation and file."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"Expected JSON, got a damaged or incomplete file ({error}).") from None
    _require(isinstance(document, dict), "the manifest", "an object", document)
    _require(document.get("format") == "hopstore", "format", "'hopstore'", document.get("format"))
    version = _count(document.get("format_version"), "format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"Expected format version {FORMAT_VERSION}, got the newer version {version}. "
            "Upgrade hopstore to read this dataset."
        )
    _require(version == FORMAT_VERSION, "format_version", str(FORMAT_VERSION), version)
    keys = ("format", "format_version", "node_types", "edge_types", "time_unit", "manifest_crc32")
    _members(document, "the manifest", keys)

    unit = document["time_unit"]
    _require(unit is None or unit in TIME_UNITS, "time_unit", f"null or in {TIME_UNITS}", unit)
    nodes = [_node_type(*item) for item in _items(document, "node_types")]
    sizes = {each.name: each.num_nodes for each in nodes}
    edges = [_edge_type(*item, sizes) for item in _items(document, "edge_types")]
    manifest = Manifest(nodes, edges, unit)
    _distinct([each.name for each in nodes], "node types")
    _distinct([each.key for each in edges], "edge types")
    _distinct([entry.file for entry in manifest.entries()], "files")
    return manifest


def _require(holds: bool, where: str, expected: str, got: object) -> None:
    if not holds:
        raise ValueError(f"Expected {where} to be {expected}, got {reprlib.repr(got)}.")


def _count(value: Any, where: str) -> int:
    _require(type(value) is int and 0 <= value < 2**63, where, "an integer in [0, 2^63)", value)
    return int(value)


def _distinct(values: list[Any], where: str) -> None:
    _require(len(set(values)) == len(values), f"the {where}", "distinct", values)


def _members(
    value: Any, where: str, required: Collection[str], optional: Collection[str] = ()
) -> None:
    _require(isinstance(value, dict), where, "an object", value)
    for key in required:
        if key not in value:
            raise ValueError(f"Expected {key!r} in {where}, got only {reprlib.repr(list(value))}.")
    for key in value:
        known = key in required or key in optional
        _require(known, f"each key of {where}", f"one of {[*required, *optional]}", key)


def _items(document: dict[str, Any], key: str) -> list[tuple[Any, str]]:
    items = document[key]
    _require(isinstance(items, list) and len(items) > 0, key, "a list of one or more", items)
    return [(item, f"{key}[{i}]") for i, item in enumerate(items)]


@dataclass(frozen=True)
class _Rule:
    """What one array may be. `rows` of None allows any number."""

    rows: int | None
    dtypes: tuple[str, ...] = tuple(npy.DESCRIPTORS)
    flat: bool = True
    suffix: str = ".npy"


def _node_type(value: Any, where: str) -> NodeType:
    _members(value, where, ("name", "num_nodes", "classes", "arrays"))
    name, classes = value["name"], value["classes"]
    _require(isinstance(name, str), f"{where}.name", "a string", name)
    are_names = isinstance(classes, list) and all(isinstance(each, str) for each in classes)
    _require(classes is None or are_names, f"{where}.classes", "null or strings", classes)
    count = _count(value["num_nodes"], f"{where}.num_nodes")
    rules = {
        "x": _Rule(count, flat=False),
        "y": _Rule(count, flat=False),
        "time": _Rule(count, ("int64",)),
        "ids": _Rule(count, ("int64", "uint64", "string"), suffix=".parquet"),
        **{split: _Rule(None, ("int64",)) for split in SPLITS},
    }
    return NodeType(name, count, classes, _arrays(value["arrays"], f"{where}.arrays", rules, ()))


def _edge_type(value: Any, where: str, sizes: dict[str, int]) -> EdgeType:
    _members(value, where, ("src", "name", "dst", "num_edges", "arrays"))
    _require(isinstance(value["name"], str), f"{where}.name", "a string", value["name"])
    for end in ("src", "dst"):
        known = isinstance(value[end], str) and value[end] in sizes
        _require(known, f"{where}.{end}", "the name of a node type", value[end])
    count = _count(value["num_edges"], f"{where}.num_edges")
    rules = {
        "indptr": _Rule(sizes[value["dst"]] + 1, ("int64",)),
        "indices": _Rule(count, ("uint32", "int64")),
        "edge_ids": _Rule(count, ("uint32", "int64")),
        "weight": _Rule(count, ("float32", "float64")),
        "time": _Rule(count, ("int64",)),
        "edge_attr": _Rule(count, flat=False),
    }
    arrays = _arrays(value["arrays"], f"{where}.arrays", rules, ("indptr", "indices"))
    return EdgeType(value["src"], value["name"], value["dst"], count, arrays)


def _arrays(
    value: Any, where: str, rules: dict[str, _Rule], required: tuple[str, ...]
) -> dict[str, Entry]:
    _members(value, where, required, [role for role in rules if role not in required])
    return {role: _entry(item, f"{where}.{role}", rules[role]) for role, item in value.items()}


def _entry(value: Any, where: str, rule: _Rule) -> Entry:
    keys = ("file", "dtype", "shape", "size", "crc32")
    _members(value, where, keys)
    file, dtype, shape, size, crc32 = (value[key] for key in keys)

    # The pattern admits no slash, so no name leads out of the folder.
    plain = isinstance(file, str) and bool(DATA_FILE.fullmatch(file)) and file.endswith(rule.suffix)
    _require(plain, f"{where}.file", f"a name in the folder, like nodes0.x{rule.suffix}", file)
    _require(dtype in rule.dtypes, f"{where}.dtype", f"one of {rule.dtypes}", dtype)
    is_hex = isinstance(crc32, str) and bool(re.fullmatch("[0-9a-f]{8}", crc32))
    _require(is_hex, f"{where}.crc32", "8 hexadecimal digits", crc32)

    most = 1 if rule.flat else _MAX_DIMENSIONS
    fits = isinstance(shape, list) and 1 <= len(shape) <= most
    _require(fits, f"{where}.shape", f"a list of at least 1 and at most {most} sizes", shape)
    shape = tuple(_count(extent, f"each size in {where}.shape") for extent in shape)
    _require(rule.rows in (None, shape[0]), f"{where}.shape[0]", str(rule.rows), shape[0])
    size = _count(size, f"{where}.size")
    if rule.suffix == ".npy":
        expected = npy.DATA_OFFSET + math.prod(shape) * npy.item_size(dtype)
        _require(size == expected, f"{where}.size", f"{expected} for its shape and dtype", size)
    return Entry(file, dtype, shape, size, crc32)
