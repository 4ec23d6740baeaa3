"""Finds the files of an Open Graph Benchmark dataset, in each of its four raw layouts."""

import re
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from hopstore.io.manifest import UNTYPED
from hopstore.io.sheets.archives import Archive
from hopstore.io.sheets.finding import expand
from hopstore.io.sheets.rows import input_error, show
from hopstore.io.sheets.sheet import ReadOptions, Wanted
from hopstore.io.sheets.side_by_side import open_bare
from hopstore.io.sheets.stored import StoredFile
from hopstore.io.sheets.streams import ByteStream

BARE = ReadOptions("features", header=False, delimiter=",")

_JOINT = "___"  # Between the names of a relation.
_MAX_TYPES = 1 << 16


@dataclass(frozen=True)
class Kind:
    """A type of node or edge. `files` go by their meaning: edges, feat, label, year, weight."""

    count: int
    declared_in: Path
    files: dict[str, Path]


class Layout:
    """`unused` has the files and arrays in raw/ that no type takes."""

    def __init__(self, raw: Path) -> None:
        self.nodes: dict[str, Kind] = {}
        self.edges: dict[tuple[str, str, str], Kind] = {}
        self._raw = raw
        # By name without the suffixes, so that files that were unpacked are found too.
        self._files: dict[str, Path] = {}
        for path in expand(".", raw):
            name = re.sub(r"(\.csv(\.gz)?|\.npz)$", "", path.relative_to(raw).as_posix())
            if path.suffix == ".npz":
                self._files |= {f"{name}:{key}": Path(f"{path}:{key}") for key in _keys(path)}
            else:
                self._files[name] = path
        if "num-node-dict" in self._files:
            self._typed_text()
        elif any(name.startswith("num_nodes_dict:") for name in self._files):
            self._typed_binary()
        elif any(name.startswith("data:") for name in self._files):
            self._plain_binary()
        elif {"edge", "num-node-list"} & self._files.keys():
            self._plain_text()
        else:
            expected = "edge.csv.gz, data.npz, num-node-dict.csv.gz or num_nodes_dict.npz"
            raise input_error(raw, f"Expected an OGB dataset, with {expected}, got none of them.")
        self._files.pop("nodetype-has-label", None)
        self.unused = list(self._files.values())

    def _plain_text(self) -> None:
        own = {"feat": "node-feat", "label": "node-label", "year": "node_year"}
        self.nodes[UNTYPED[0]] = self._kind("num-node-list", own)
        self.edges[UNTYPED] = self._text_edges("")

    def _plain_binary(self) -> None:
        own = {"feat": "data:node_feat", "label": "node-label:node_label", "year": "data:node_year"}
        self.nodes[UNTYPED[0]] = self._kind("data:num_nodes_list", own)
        own = {each: f"data:edge_{each}" for each in ("feat", "year", "weight")}
        self.edges[UNTYPED] = self._kind("data:num_edges_list", own, "data:edge_index")

    def _typed_text(self) -> None:
        names, *counts = _small(path := self._take("num-node-dict"), 3)
        for i, name in enumerate(names):
            own = {
                "feat": f"node-feat/{name}/node-feat",
                "label": f"node-label/{name}/node-label",
                "year": f"node-feat/{name}/node_year",
            }
            count = _count(path, [row[i] for row in counts])
            self.nodes[name] = Kind(count, path, self._take_any(own))
        for names in _small(path := self._take("triplet-type-list"), _MAX_TYPES):
            relation = self._relation(path, names)
            self.edges[relation] = self._text_edges(f"relations/{_JOINT.join(names)}/")

    def _typed_binary(self) -> None:
        for name in self._keys_of("num_nodes_dict"):
            own = {"feat": "node_feat", "label": "node-label", "year": "node_year"}
            own = {meaning: f"{file}:{name}" for meaning, file in own.items()}
            self.nodes[name] = self._kind(f"num_nodes_dict:{name}", own)
        for name in self._keys_of("num_edges_dict"):
            relation = self._relation(self._files[f"num_edges_dict:{name}"], name.split(_JOINT))
            own = {each: f"edge_{each}:{name}" for each in ("feat", "year", "weight")}
            edges = f"edge_index_dict:{name}"
            self.edges[relation] = self._kind(f"num_edges_dict:{name}", own, edges)

    def _text_edges(self, folder: str) -> Kind:
        own = {"feat": "edge-feat", "year": "edge_year", "weight": "edge_weight"}
        own = {meaning: folder + name for meaning, name in own.items()}
        return self._kind(f"{folder}num-edge-list", own, f"{folder}edge")

    def _kind(self, count: str, optional: dict[str, str], edges: str | None = None) -> Kind:
        path = self._take(count)
        files = {} if edges is None else {"edges": self._take(edges)}
        counts = [value for row in _small(path, 2) for value in row]
        return Kind(_count(path, counts), path, files | self._take_any(optional))

    def _relation(self, path: Path, names: list[str]) -> tuple[str, str, str]:
        if len(names) != 3 or not {names[0], names[2]} <= self.nodes.keys():
            expected = f"a relation between two of the node types {show(list(self.nodes))}"
            raise input_error(path, f"Expected {expected}, got {show(names)}.")
        return names[0], names[1], names[2]

    def _keys_of(self, archive: str) -> list[str]:
        return [name.partition(":")[2] for name in self._files if name.startswith(f"{archive}:")]

    def _take(self, name: str) -> Path:
        if name not in self._files:
            file = name.replace(":", ".npz:", 1) if ":" in name else f"{name}.csv.gz"
            raise input_error(self._raw, f"Expected {file}, got no such file.")
        return self._files.pop(name)

    def _take_any(self, names: dict[str, str]) -> dict[str, Path]:
        return {meaning: self._take(n) for meaning, n in names.items() if n in self._files}


def _keys(path: Path) -> list[str]:
    with closing(ByteStream(path)) as stream, closing(Archive(StoredFile.of(stream))) as archive:
        return archive.keys


def _small(path: Path, most: int) -> list[list[str]]:
    """The first `most` rows of a file, as text."""
    found: list[list[str]] = []
    with closing(open_bare(path, BARE)) as sheet:
        positions = range(min(sheet.columns.width, _MAX_TYPES))
        for rows in sheet.batches(Wanted(positions)):
            columns = [rows.text(i, most - len(found)).to_pylist() for i in positions]
            found += map(list, zip(*columns, strict=True))
            if len(found) == most:
                break
    return found


def _count(path: Path, values: list[str]) -> int:
    if len(values) > 1:
        raise input_error(
            path,
            "Expected the size of one graph, got those of several. A dataset holds one graph, so "
            "those for graph property prediction (ogbg) cannot be imported.",
        )
    if not values or not re.fullmatch("[0-9]{1,18}", values[0]):
        raise input_error(path, f"Expected a count, got {show(values[0]) if values else 'none'}.")
    return int(values[0])
