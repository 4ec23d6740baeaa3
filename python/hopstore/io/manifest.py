"""manifest.json: what a stored dataset holds. docs/format.md is the specification."""

import re
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

from hopstore.io import fields, npy
from hopstore.io.fields import Kind, Layout, members, require

MANIFEST = "manifest.json"
FORMAT_VERSION = 1
SPLITS = ("train", "val", "test")
TIME_UNITS = ("s", "ms", "us", "ns")
UNTYPED = ("node", "to", "node")  # The edge type of a graph that has no names of its own.
DATA_FILE = re.compile(r"(nodes|edges)[0-9]{1,9}\.[a-z_]{1,32}\.(npy|parquet)")
DATASET = Kind(
    noun="dataset",
    writer="write",
    advice=" `hopstore import` makes datasets from files.",
    manifest=MANIFEST,
    format="hopstore",
    version=FORMAT_VERSION,
    data_file=DATA_FILE,
)

EdgeKey: TypeAlias = tuple[str, str, str]


@dataclass(frozen=True)
class Entry(Layout):
    """One file. `size` and `crc32` cover all of it, header included."""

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
    return fields.to_document(DATASET, asdict(manifest))


def parse(text: bytes) -> Manifest:
    """Checks every field. Raises ValueError, to which the caller adds operation and file."""
    document = fields.from_document(DATASET, text, ("node_types", "edge_types", "time_unit"))
    unit = document["time_unit"]
    require(unit is None or unit in TIME_UNITS, "time_unit", f"null or in {TIME_UNITS}", unit)
    nodes = [_node_type(*item) for item in _items(document, "node_types")]
    sizes = {each.name: each.num_nodes for each in nodes}
    edges = [_edge_type(*item, sizes) for item in _items(document, "edge_types")]
    manifest = Manifest(nodes, edges, unit)
    fields.distinct([each.name for each in nodes], "node types")
    fields.distinct([each.key for each in edges], "edge types")
    fields.distinct([entry.file for entry in manifest.entries()], "files")
    return manifest


def _items(document: dict[str, Any], key: str) -> list[tuple[Any, str]]:
    items = document[key]
    require(isinstance(items, list) and len(items) > 0, key, "a list of one or more", items)
    return [(item, f"{key}[{i}]") for i, item in enumerate(items)]


@dataclass(frozen=True)
class _Rule:
    """What one array may be. `rows` of None allows any number."""

    rows: int | None
    dtypes: tuple[str, ...] = tuple(npy.DESCRIPTORS)
    flat: bool = True
    suffix: str = ".npy"


def _node_type(value: Any, where: str) -> NodeType:
    members(value, where, ("name", "num_nodes", "classes", "arrays"))
    name, classes = value["name"], value["classes"]
    require(isinstance(name, str), f"{where}.name", "a string", name)
    are_names = isinstance(classes, list) and all(isinstance(each, str) for each in classes)
    require(classes is None or are_names, f"{where}.classes", "null or strings", classes)
    count = fields.count(value["num_nodes"], f"{where}.num_nodes")
    rules = {
        "x": _Rule(count, flat=False),
        "y": _Rule(count, flat=False),
        "time": _Rule(count, ("int64",)),
        "ids": _Rule(count, ("int64", "uint64", "string"), suffix=".parquet"),
        **{split: _Rule(None, ("int64",)) for split in SPLITS},
    }
    return NodeType(name, count, classes, _arrays(value["arrays"], f"{where}.arrays", rules, ()))


def _edge_type(value: Any, where: str, sizes: dict[str, int]) -> EdgeType:
    members(value, where, ("src", "name", "dst", "num_edges", "arrays"))
    require(isinstance(value["name"], str), f"{where}.name", "a string", value["name"])
    for end in ("src", "dst"):
        known = isinstance(value[end], str) and value[end] in sizes
        require(known, f"{where}.{end}", "the name of a node type", value[end])
    count = fields.count(value["num_edges"], f"{where}.num_edges")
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
    members(value, where, required, [role for role in rules if role not in required])
    return {role: _entry(item, f"{where}.{role}", rules[role]) for role, item in value.items()}


def _entry(value: Any, where: str, rule: _Rule) -> Entry:
    keys = ("file", "dtype", "shape", "size", "crc32")
    members(value, where, keys)
    file, dtype, shape, size, crc32 = (value[key] for key in keys)

    # The pattern admits no slash, so no name leads out of the folder.
    plain = isinstance(file, str) and bool(DATA_FILE.fullmatch(file)) and file.endswith(rule.suffix)
    require(plain, f"{where}.file", f"a name in the folder, like nodes0.x{rule.suffix}", file)
    require(dtype in rule.dtypes, f"{where}.dtype", f"one of {rule.dtypes}", dtype)
    fields.hexadecimal(crc32, f"{where}.crc32", 8)

    shape = fields.sizes(shape, f"{where}.shape", 1, 1 if rule.flat else fields.MAX_DIMENSIONS)
    require(rule.rows in (None, shape[0]), f"{where}.shape[0]", str(rule.rows), shape[0])
    size = fields.count(size, f"{where}.size")
    if rule.suffix == ".npy":
        expected = npy.file_size(dtype, shape)
        require(size == expected, f"{where}.size", f"{expected} for its shape and dtype", size)
    return Entry(file, dtype, shape, size, crc32)
