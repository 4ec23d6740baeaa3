"""A private vineyardd, property graphs as plain lists, and fragments of them laid out by hand."""

import json
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from hopstore.compat.graphlearn_torch.data._vineyard_client import extension


@dataclass
class PropertyGraph:
    """`vertices[label]` has columns by name, "id" among them. `edges[label]` lists (source's label,
    its id, destination's label, its id), and `edge_columns[label]` has "key", the row number."""

    vertices: dict
    edges: dict
    edge_columns: dict


def modern():
    """The fixture of upstream's tests."""
    return PropertyGraph(
        {
            "person": {"id": [2, 6, 4, 1], "age": [27, 35, 32, 29], "score": [0.5, 1.5, 2.5, 3.5]},
            "software": {"id": [3, 5], "size": [10, 20]},
        },
        {
            "knows": [("person", 1, "person", 2), ("person", 1, "person", 4)],
            "created": [("person", s, "software", d) for s, d in [(1, 3), (4, 5), (4, 3), (6, 3)]],
        },
        {
            "knows": {"key": [0, 1], "weight": [0.5, 1.0]},
            "created": {"key": [0, 1, 2, 3], "weight": [0.25, 1.0, 0.75, 0.125]},
        },
    )


def random_graph(seed, size=12):
    """Three labels of vertex. The edge label "mixed" joins three pairs of them."""
    rng = np.random.default_rng(seed)
    ids = dict(zip("abc", rng.permutation(3 * size).reshape(3, -1).tolist(), strict=True))
    vertices = {
        label: {"id": own, "f0": rng.random(size).tolist(), "f1": rng.random(size).tolist()}
        for label, own in ids.items()
    }
    edges = {
        label: [
            (s, int(rng.choice(ids[s])), d, int(rng.choice(ids[d])))
            for s, d in pairs
            for _ in range(2 * size)
        ]
        for label, pairs in {"plain": ["bb"], "mixed": ["ab", "ac", "cc"]}.items()
    }
    columns = {
        label: {"key": list(range(len(own))), "weight": rng.random(len(own)).tolist()}
        for label, own in edges.items()
    }
    return PropertyGraph(vertices, edges, columns)


def incident(graph, label, edge_dir, directed=True):
    """Return (own label, own id, other label, other id, key) for each edge, as one side has it."""
    out = [(*edge, key) for key, edge in enumerate(graph.edges[label])]
    into = [(*each[2:4], *each[:2], each[4]) for each in out]
    return out + into if not directed else out if edge_dir == "out" else into


@contextmanager
def daemon():
    """Yield the socket of a vineyardd that has no port and keeps its metadata to itself."""
    program = Path(find_spec("vineyard").origin).parent / "bdist" / "vineyardd"
    with tempfile.TemporaryDirectory() as folder:  # pytest's paths are too long for a socket.
        sock, log = Path(folder, "socket"), Path(folder, "log")
        command = [program, f"--socket={sock}", "--meta=local", "--norpc", "--size=256M"]
        with log.open("w") as output:
            process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + 60
            while not _listens(sock):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.01)
            yield str(sock)
        finally:
            process.kill()
            process.wait()


def _listens(sock):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(sock)) == 0


class Store:
    """Puts trees into the daemon: a dict is an object, and bytes are a blob."""

    def __init__(self, sock):
        self.sock = sock
        self.vineyard = extension("test")
        self.client = self.vineyard._connect(sock)
        self._known = {}

    def put(self, tree):
        return repr(self._object(tree))

    def _object(self, tree):
        if id(tree) not in self._known:
            made = self._blob(tree) if isinstance(tree, bytes) else self._meta(tree)
            self._known[id(tree)] = tree, made if isinstance(tree, bytes) else made.id
        return self._known[id(tree)][1]

    def _blob(self, content):
        if not content:
            return self.client.create_empty_blob()
        blob = self.client.create_blob(len(content))
        blob.copy(0, content)
        return blob.seal(SimpleNamespace(ipc_client=self.client))

    def _meta(self, tree):
        meta = self.vineyard.ObjectMeta()
        for key, value in tree.items():
            if isinstance(value, dict | bytes):
                meta.add_member(key, self._object(value))
            else:
                meta[key] = value
        return self.client.create_metadata(meta)


def array(values):
    """The tree of an Arrow array, under the names that vineyard's C++ library gives."""
    kind, tree = values.type, {"length_": len(values)}
    if pa.types.is_fixed_size_list(kind):
        own = {"list_size_": kind.list_size, "values_": array(values.flatten())}
        return tree | own | {"typename": "vineyard::FixedSizeListArray"}
    if pa.types.is_string(kind):
        return tree | {"typename": "vineyard::BaseBinaryArray<arrow::LargeStringArray>"}
    name = {"int32": "int", "uint32": "uint"}.get(str(kind), kind)
    name = "BooleanArray" if kind == pa.bool_() else f"NumericArray<{name}>"
    if pa.types.is_fixed_size_binary(kind):
        name, tree["byte_width_"] = "FixedSizeBinaryArray", kind.byte_width
    bitmap, content = (b"" if each is None else each.to_pybytes() for each in values.buffers())
    tree |= {"offset_": values.offset, "null_count_": values.null_count}
    return tree | {"typename": f"vineyard::{name}", "buffer_": content, "null_bitmap_": bitmap}


def table(columns, rows, batch_rows=3):
    whole = pa.table(columns).take(pa.array(rows, pa.int64()))
    batches = whole.to_batches(batch_rows) if rows else []
    schema = json.dumps({"bytes": list(whole.schema.serialize().to_pybytes())})
    tree = {"typename": "vineyard::Table", "num_rows_": len(rows), "batch_num_": len(batches)}
    tree["schema_"] = {"typename": "vineyard::SchemaProxy", "schema_binary_": schema}
    for i, batch in enumerate(batches):
        arrays = {f"__columns_-{j}": array(column) for j, column in enumerate(batch.columns)}
        tree[f"partitions_-{i}"] = arrays | {"typename": "vineyard::RecordBatch"}
        tree[f"partitions_-{i}"]["row_num_"] = len(batch)
    return tree


class Layout:
    """Deals vertices to `count` fragments by id, and numbers them as vineyard does."""

    def __init__(self, graph, count=1, bits=64, directed=True):
        self.graph, self.count, self.bits, self.directed = graph, count, bits, directed
        self.fragment_shift = bits - {1: 1, 2: 1, 3: 2, 4: 2, 5: 3}[count]
        self.labels = list(graph.vertices)

    def inner(self, fragment, label):
        return [v for v in self.graph.vertices[label]["id"] if v % self.count == fragment]

    def edge_rows(self, fragment, label):
        edges = enumerate(self.graph.edges[label])
        return [key for key, e in edges if fragment in (e[1] % self.count, e[3] % self.count)]

    def outer(self, fragment, label):
        edges = self.graph.edges
        own = [edges[name][key] for name in edges for key in self.edge_rows(fragment, name)]
        ends = {v for edge in own for kind, v in (edge[:2], edge[2:]) if kind == label}
        return sorted(ends - set(self.inner(fragment, label)))

    def local_id(self, fragment, label, vertex):
        offset = (self.inner(fragment, label) + self.outer(fragment, label)).index(vertex)
        return self.labels.index(label) << self.fragment_shift - 7 | offset

    def global_id(self, label, vertex):
        owner = vertex % self.count
        return owner << self.fragment_shift | self.local_id(owner, label, vertex)

    def rows(self, fragment, label, edge_label, edge_dir, vertices=None):
        """For each vertex, its (neighbour's local id, edge id, neighbour's global id) in order."""
        kept = self.edge_rows(fragment, edge_label)
        edges = incident(self.graph, edge_label, edge_dir, self.directed)
        return [
            sorted(
                (self.local_id(fragment, *e[2:4]), kept.index(e[4]), self.global_id(*e[2:4]))
                for e in edges
                if e[:2] == (label, vertex) and e[4] in kept
            )
            for vertex in (self.inner(fragment, label) if vertices is None else vertices)
        ]

    def fragment(self, number=0):
        graph, vid = self.graph, f"uint{self.bits}"
        name = vid.removesuffix("32")  # As vineyard spells it.
        tree = {
            "typename": f"vineyard::ArrowFragment<int64,{name}>",
            **{"fid_": number, "fnum_": self.count, "directed_": self.directed, "vid_type": name},
            **{"vertex_label_num_": len(self.labels), "edge_label_num_": len(graph.edges)},
            "schema_json_": json.dumps(self.schema()),
        }
        for key, listing in ("ivnums_", self.inner), ("ovnums_", self.outer):
            counts = np.array([len(listing(number, label)) for label in self.labels], vid)
            tree[key] = {"typename": f"vineyard::Array<{name}>", "size_": len(counts)}
            tree[key]["buffer_"] = counts.tobytes()
        for e, label in enumerate(graph.edges):
            rows = self.edge_rows(number, label)
            tree[f"__edge_tables_-{e}"] = table(graph.edge_columns[label], rows)
        for v, label in enumerate(self.labels):
            inner, outer = self.inner(number, label), self.outer(number, label)
            rows = [graph.vertices[label]["id"].index(each) for each in inner]
            tree[f"__vertex_tables_-{v}"] = table(graph.vertices[label], rows)
            gids = [self.global_id(label, each) for each in outer]
            tree[f"__ovgid_lists_-{v}"] = array(pa.array(gids, vid))
            for e, edge_label in enumerate(graph.edges):
                for side, edge_dir in [("oe", "out"), ("ie", "in")][: 1 + self.directed]:
                    rows = self.rows(number, label, edge_label, edge_dir, inner + outer)
                    offsets = np.cumsum([0, *map(len, rows)])
                    tree[f"__{side}_offsets_lists_-{v}-{e}"] = array(pa.array(offsets))
                    tree[f"__{side}_lists_-{v}-{e}"] = self.records(e for r in rows for e in r)
        return tree

    def records(self, edges):
        size = self.bits // 8
        packed = [e[0].to_bytes(size, "little") + e[1].to_bytes(8, "little") for e in edges]
        return array(pa.array(packed, pa.binary(size + 8)))

    def schema(self):
        types = [{"id": i, "label": name, "type": "VERTEX"} for i, name in enumerate(self.labels)]
        for i, (name, edges) in enumerate(self.graph.edges.items()):
            pairs = sorted({edge[::2] for edge in edges})
            ends = [{"srcVertexLabel": s, "dstVertexLabel": d} for s, d in pairs]
            types.append({"id": i, "label": name, "type": "EDGE", "rawRelationShips": ends})
        return {"types": types}


def group(fragments, instances):
    tree = {"typename": "vineyard::ArrowFragmentGroup", "total_frag_num": len(fragments)}
    for i, (fragment, instance) in enumerate(zip(fragments, instances, strict=True)):
        tree |= {f"fid_{i}": fragment["fid_"], f"frag_instance_id_{i}": instance}
        tree[f"frag_object_id_{i}"] = fragment
    return tree
