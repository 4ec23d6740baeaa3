"""Decodes a vineyard ArrowFragment: one worker's part of a property graph."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hopstore import _checks
from hopstore.compat._warning import warn
from hopstore.compat.graphlearn_torch.data._vineyard_arrays import (
    PropertyTable,
    dtype_name,
    numbers,
    records,
)
from hopstore.compat.graphlearn_torch.data._vineyard_client import Meta, connect, object_number

_LABEL_BITS = 7  # However many labels there are.

Kind = Literal["vertex", "edge"]


@dataclass(frozen=True)
class Label:
    number: int
    name: str
    hidden: tuple[str, ...]  # The properties that a projection has dropped.
    relations: tuple[tuple[str, str], ...]  # The vertex labels that an edge label joins.


class Adjacency(NamedTuple):
    """A row for each inner vertex. The arrays are copies."""

    indptr: NDArray[np.int64]
    neighbours: NDArray[np.int64]  # Local ids.
    edge_ids: NDArray[np.int64]


@contextmanager
def open_fragment(op: str, sock: Any, object_id: Any) -> Iterator[Fragment]:
    """Yield a fragment, or the one that a group has on this instance of vineyard."""
    number = object_number(op, object_id)
    with connect(op, sock) as client:
        meta = Meta.fetch(op, client, number)
        if meta.typename == "vineyard::ArrowFragmentGroup":
            meta = _own_fragment(meta, client.instance_id)
        if not meta.typename.startswith("vineyard::ArrowFragment<"):
            raise meta.error("an ArrowFragment or a group of them", f"a {meta.typename}")
        yield Fragment(meta)


def _own_fragment(group: Meta, instance: int) -> Meta:
    owners = [group.count(f"frag_instance_id_{i}") for i in range(group.count("total_frag_num"))]
    own = sorted((group.count(f"fid_{i}"), i) for i, at in enumerate(owners) if at == instance)
    if not own:
        expected = f"a group with a fragment on this instance of vineyard, {instance}"
        raise group.error(expected, f"fragments on {sorted(set(owners))}")
    first, *others = (group.member(f"frag_object_id_{i}") for _, i in own)
    if others:
        names = ", ".join(f"o{each.number:016x}" for each in others)
        warn(
            f"[{group.op}] The group has {len(own)} fragments on this instance of vineyard, and "
            f"only the first is read. The others are {names}."
        )
    return first


class Fragment:
    """An id is, from the top bit down: a fragment's number, a vertex label and an offset.

    A local id has no fragment's number. Its offsets count the inner vertices, which the fragment
    owns, and then the outer ones, which are other fragments' ends of its edges.
    """

    def __init__(self, meta: Meta) -> None:
        self._meta = meta
        self.number, self.count = meta.count("fid_"), meta.count("fnum_")
        self.is_directed = meta.flag("directed_")
        if (id_type := dtype_name(meta.text("vid_type"))) not in ("uint64", "uint32"):
            raise meta.error("vid_type to be uint64 or uint32", f"{id_type!r:.80}")
        self._id_type = np.dtype(id_type)
        self._fragment_shift = 8 * self._id_type.itemsize - max((self.count - 1).bit_length(), 1)
        self._label_shift = self._fragment_shift - _LABEL_BITS
        if self.number >= self.count or self._label_shift < 1:
            got = f"fragment {self.number} of {self.count}"
            raise meta.error(f"a fragment's number and count that {id_type} ids can hold", got)
        self._inner, self._outer = self._counts("ivnums_"), self._counts("ovnums_")

    def label(self, kind: Kind, label: Any) -> Label:
        """Find a label by name or by number."""
        if not isinstance(label, str):
            label = _checks._index(self._meta.op, f"the {kind} label, if it is no name,", label)
        labels = self._labels(kind)
        for each in labels:
            if label in (each.name, each.number):
                return each
        known = {each.number: each.name for each in labels}
        raise self._meta.error(f"one of the {kind} labels {known}", repr(label))

    def require_relation(self, source: Label, edge: Label, destination: Label) -> None:
        ends = source.name, destination.name
        is_reversed = not self.is_directed and ends[::-1] in edge.relations
        if edge.relations and ends not in edge.relations and not is_reversed:
            raise self._meta.error(f"ends that {edge.name} joins, {list(edge.relations)}", ends)

    def num_vertices(self, label: Label) -> int:
        return self._inner[label.number]

    def first_global_id(self, label: Label) -> int:
        """Return the global id of offset 0, as int64 has it."""
        return _signed(self.number << self._fragment_shift | label.number << self._label_shift)

    def table(self, kind: Kind, label: Label) -> PropertyTable:
        meta = self._meta.member(f"__{kind}_tables_-{label.number}", "vineyard::Table")
        table = PropertyTable(meta, label.name, label.hidden)
        if kind == "vertex" and table.num_rows != (count := self.num_vertices(label)):
            raise meta.error(f"a row for each of {count:,} vertices", f"{table.num_rows:,}")
        return table

    def adjacency(self, vertex: Label, edge: Label, edge_dir: str) -> Adjacency:
        meta = self._meta
        if "compact_edges_" in meta and meta.flag("compact_edges_"):
            raise NotImplementedError(
                f"[{meta.op}] Expected a fragment with plain lists of edges, got compact ones. "
                "Load the graph with compact_edges=False."
            )
        side = "ie" if edge_dir == "in" and self.is_directed else "oe"
        labels = f"{vertex.number}-{edge.number}"
        offsets = meta.member(f"__{side}_offsets_lists_-{labels}")
        lists = meta.member(f"__{side}_lists_-{labels}", "vineyard::FixedSizeBinaryArray")

        record = np.dtype([("neighbour", self._id_type), ("edge", np.uint64)])
        if (width := lists.count("byte_width_")) != record.itemsize:
            raise lists.error(f"records of {record.itemsize} bytes", width)
        edges, rows = records(lists, record), self.num_vertices(vertex)
        indptr = numbers(offsets, np.dtype(np.int64))[: rows + 1].copy()
        if len(indptr) != rows + 1:
            raise offsets.error(f"at least {rows + 1:,} offsets", len(indptr))
        if indptr[0] < 0 or indptr[-1] > len(edges) or (indptr[1:] < indptr[:-1]).any():
            raise offsets.error(f"ascending offsets in [0, {len(edges):,}]", indptr)
        edges = edges[indptr[0] : indptr[-1]]

        neighbours, edge_ids = edges["neighbour"].astype(np.int64), edges["edge"].astype(np.int64)
        self._require_vertices(lists, neighbours)
        num_edges = self.table("edge", edge).num_rows
        if len(edges) and (last := int(edge_ids.view(np.uint64).max())) >= num_edges:
            raise lists.error(f"edge ids below {num_edges:,}", last)
        return Adjacency(indptr - indptr[0], neighbours, edge_ids)

    def labels_of(self, local_ids: NDArray[np.int64]) -> NDArray[np.int64]:
        return local_ids >> self._label_shift

    def offsets_of(self, local_ids: NDArray[np.int64]) -> NDArray[np.int64]:
        return local_ids & ((1 << self._label_shift) - 1)

    def global_ids(self, local_ids: NDArray[np.int64]) -> NDArray[np.int64]:
        if self.count == 1:
            return local_ids
        result = local_ids | _signed(self.number << self._fragment_shift)
        labels = self.labels_of(local_ids)
        places = self.offsets_of(local_ids) - np.array(self._inner, np.int64)[labels]
        outer = np.flatnonzero(places >= 0)
        for label in np.flatnonzero(np.bincount(labels[outer])).tolist():
            meta = self._meta.member(f"__ovgid_lists_-{label}")
            if len(known := numbers(meta, self._id_type)) != self._outer[label]:
                raise meta.error(f"{self._outer[label]:,} global ids", f"{len(known):,}")
            chosen = outer[labels[outer] == label]
            result[chosen] = known[places[chosen]].astype(np.int64)
        return result

    def _require_vertices(self, lists: Meta, local_ids: NDArray[np.int64]) -> None:
        """A lone fragment has no outer vertices, whatever it claims."""
        totals = [i + o * (self.count > 1) for i, o in zip(self._inner, self._outer, strict=True)]
        labels = self.labels_of(local_ids)
        # An id with an unknown label or a fragment's number meets one of the two zeros.
        sound = self.offsets_of(local_ids) < np.take([0, *totals, 0], labels + 1, mode="clip")
        if not sound.all():
            got = hex(int(local_ids[sound.argmin()]) % (1 << 64))
            raise lists.error("local ids of the fragment's vertices", got)

    def _counts(self, key: str) -> list[int]:
        array, size = self._meta.member(key), self._meta.count("vertex_label_num_")
        if array.count("size_") != size or size > 1 << _LABEL_BITS:
            raise array.error(f"a count for each of {size} vertex labels", array.count("size_"))
        buffer = array.buffer("buffer_", size * self._id_type.itemsize)
        counts: list[int] = np.frombuffer(buffer, self._id_type, size).tolist()
        if max(counts, default=0) > 1 << self._label_shift:
            raise array.error(f"counts of at most 2^{self._label_shift}", max(counts))
        return counts

    def _labels(self, kind: Kind) -> list[Label]:
        schema, size = self._meta.json("schema_json_"), self._meta.count(f"{kind}_label_num_")
        labels = []
        try:
            valid = schema.get("valid_vertices" if kind == "vertex" else "valid_edges")
            for entry in schema["types"]:
                if entry["type"] != kind.upper():
                    continue
                if type(entry["id"]) is not int or not 0 <= entry["id"] < size:
                    raise LookupError(f"label {entry['id']!r} of {size}")
                if not valid or valid[entry["id"]]:
                    name = str(entry["label"])
                    labels.append(Label(entry["id"], name, _hidden(entry), _relations(entry)))
        except (AttributeError, LookupError, TypeError) as error:
            raise self._meta.error("a schema_json_ that lists labels", repr(error)) from None
        return labels


def _hidden(entry: dict[str, Any]) -> tuple[str, ...]:
    pairs = zip(entry.get("propertyDefList", []), entry.get("valid_properties", []), strict=False)
    is_valid = {each["name"]: valid for each, valid in pairs}  # A later one may reuse a name.
    return tuple(name for name, valid in is_valid.items() if not valid)


def _relations(entry: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    pairs = entry.get("rawRelationShips") or []
    return tuple((each["srcVertexLabel"], each["dstVertexLabel"]) for each in pairs)


def _signed(number: int) -> int:
    return number - (number >> 63 << 64)
