"""`vineyard_utils` and `Dataset.load_vineyard`, against a real vineyardd on a private socket."""

import dataclasses
import json
import os
import pickle
import random
import socket
import subprocess
import sys
from importlib.util import find_spec
from itertools import pairwise, product
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
import vineyard_support as support
from vineyard_support import Layout, modern, random_graph

from hopstore.compat import graphlearn_torch as glt
from hopstore.compat.graphlearn_torch.data import (
    Dataset,
    VineyardGid2Lid,
    get_frag_vertex_num,
    get_frag_vertex_offset,
    vineyard_to_csr,
)
from hopstore.compat.graphlearn_torch.data import load_edge_feature_from_vineyard as edge_columns
from hopstore.compat.graphlearn_torch.data import load_vertex_feature_from_vineyard as columns

KNOWS, CREATED = ("person", "knows", "person"), ("person", "created", "software")


@pytest.fixture(scope="module")
def store():
    if find_spec("vineyard") is None:
        pytest.skip("needs the vineyard extra")
    with support.daemon() as sock:
        store = support.Store(sock)
        yield store
        store.client.close()


@pytest.fixture(scope="module")
def at(store):
    """The socket, and the id of upstream's fixture."""
    return store.sock, store.put(Layout(modern()).fragment())


def unsigned(ids):
    return ids.numpy().view(np.uint64).tolist()


def listed(csr):
    indptr, indices, edge_ids = csr
    assert {each.dtype for each in csr} == {torch.int64} and indptr[0] == 0
    assert indptr[-1] == len(indices) == len(edge_ids)
    pairs = list(zip(unsigned(indices), edge_ids.tolist(), strict=True))
    return [pairs[start:stop] for start, stop in pairwise(indptr)]


def check_dataset(sock, fid, graph, directed=True):
    """Load all of a lone fragment, and find `graph` again by its "id" and "key" columns."""
    etypes = sorted({(e[0], name, e[2]) for name, edges in graph.edges.items() for e in edges})
    for edge_dir in "out", "in":
        dataset = Dataset(edge_dir=edge_dir)
        dataset.load_vineyard(
            fid,
            sock,
            etypes,
            edge_weights=dict.fromkeys(etypes, "weight"),
            node_features={label: list(own)[1:] for label, own in graph.vertices.items()},
            edge_features=(dict.fromkeys(etypes, ("key",)),),
            node_labels=dict.fromkeys(graph.vertices, "id"),
        )
        ids = dataset.node_labels
        for label, own in graph.vertices.items():
            rows = dataset.node_features[label][torch.arange(len(ids[label]))].tolist()
            found = [(v, *row) for v, row in zip(ids[label].tolist(), rows, strict=True)]
            assert sorted(found) == sorted(zip(*own.values(), strict=True))
        for etype in etypes:
            source, name, destination = etype
            row, col, edge_ids, weights = dataset.graph[etype].topo.to_coo()
            keys = dataset.edge_features[etype][edge_ids][:, 0].tolist()
            found = zip(
                ids[source][row].tolist(), ids[destination][col].tolist(), keys, strict=True
            )
            every = support.incident(graph, name, "out", directed)
            assert sorted(found) == sorted(
                (*e[1:4:2], e[4]) for e in every if e[:4:2] == etype[::2]
            )
            assert weights.equal(torch.tensor(graph.edge_columns[name]["weight"])[keys])
            assert dataset.graph[etype].mode == "CPU" and not dataset.edge_features[etype].with_gpu


def check_upstreams_counts(sock, fid):
    for edge_dir, expected in {"out": [(4, 2, 2), (4, 2, 4)], "in": [(4, 1, 2), (2, 3, 4)]}.items():
        dataset = Dataset(edge_dir=edge_dir)
        dataset.load_vineyard(fid, sock, [KNOWS, CREATED])
        assert [
            (g.row_count, g.col_count, g.edge_count) for g in dataset.graph.values()
        ] == expected
        assert dataset.node_features is dataset.edge_features is dataset.node_labels is None


def test_upstreams_fixture_has_its_counts_and_rows(at):
    check_upstreams_counts(*at)
    software = 1 << 56
    expected = [[], [(software, 3)], [(software, 2), (software + 1, 1)], [(software, 0)]]
    assert listed(vineyard_to_csr(*at, "person", "created", "out")) == expected
    assert listed(vineyard_to_csr(*at, 1, 0, 1)) == listed(vineyard_to_csr(*at, elid=1)) == expected
    assert listed(vineyard_to_csr(*at)) == [[], [], [], [(0, 0), (2, 1)]]
    by_keyword = {"v_label_name": "software", "e_label_name": "created", "edge_dir": "in"}
    assert listed(vineyard_to_csr(*at, **by_keyword)) == [[(1, 3), (2, 2), (3, 0)], [(2, 1)]]


@pytest.mark.parametrize(
    "count, bits, directed", [(1, 32, False), (2, 64, True), (3, 32, True), (5, 64, False)]
)
def test_each_call_agrees_with_the_graph_that_was_dealt(store, count, bits, directed):
    graph = random_graph(count, size=6)
    layout = Layout(graph, count, bits, directed)
    for number in {0, count - 1}:
        at = store.sock, store.put(layout.fragment(number))
        for v, label in enumerate(graph.vertices):
            for edge_dir in "out", "in":
                rows = layout.rows(number, label, "mixed", edge_dir)
                found = listed(vineyard_to_csr(*at, label, "mixed", edge_dir))
                assert found == [[(gid, edge) for _, edge, gid in row] for row in rows]
            rows = layout.rows(number, label, "mixed", "out")
            assert listed(vineyard_to_csr(*at, 1, v)) == [[e[:2] for e in row] for row in rows]

        inner = layout.inner(number, "c")
        gids = np.array([layout.global_id("c", each) for each in inner], np.uint64).view(np.int64)
        assert columns(*at, ["id"], "c").tolist() == [[each] for each in inner]
        assert edge_columns(*at, ["key"], "mixed")[:, 0].tolist() == layout.edge_rows(
            number, "mixed"
        )
        rows_of = VineyardGid2Lid(*at, "c")
        assert len(rows_of) == get_frag_vertex_num(*at, "c") == len(inner)
        assert rows_of[torch.from_numpy(gids)].tolist() == list(range(len(inner)))
        assert (gids - get_frag_vertex_offset(*at, "c")).tolist() == list(range(len(inner)))


@pytest.mark.parametrize("bits, directed", [(64, True), (32, False)])
def test_a_lone_fragment_loads_with_offsets_as_node_ids(store, bits, directed):
    graph = random_graph(bits)
    fid = store.put(Layout(graph, 1, bits, directed).fragment())
    check_dataset(store.sock, fid, graph, directed)


def test_a_label_above_0_is_sampled_to_any_depth(store):
    graph = random_graph(1)
    dataset, etype = Dataset(), ("b", "plain", "b")
    fid = store.put(Layout(graph).fragment())
    dataset.load_vineyard(fid, store.sock, [etype], None, {"b": ["id"]}, {etype: ["key"]})
    assert isinstance(dataset.graph, glt.data.Graph)

    sampler = glt.sampler.NeighborSampler(dataset.graph, [-1, -1], with_edge=True)
    sample = sampler.sample_from_nodes(torch.tensor([0, 1]))
    ids, keys = dataset.node_features[sample.node][:, 0], dataset.edge_features[sample.edge][:, 0]
    found = list(zip(ids[sample.col].tolist(), ids[sample.row].tolist(), strict=True))
    assert min(sample.num_sampled_edges) > 0
    assert found == [graph.edges["plain"][key][1::2] for key in keys]


def test_one_fragment_of_several_loads_with_global_ids(store):
    layout, etype = Layout(random_graph(2), 2), ("a", "mixed", "c")
    dataset = Dataset()
    fid = store.put(layout.fragment(1))
    dataset.load_vineyard(fid, store.sock, [etype], None, {"c": ["id"]}, None, {"c": "id"})
    dataset = pickle.loads(ForkingPickler.dumps(dataset))

    rows = layout.rows(1, "a", "mixed", "out")
    expected = [[(gid, edge) for local, edge, gid in row if local >> 56 == 2] for row in rows]
    assert listed(dataset.graph[etype].export_topology()) == expected
    assert dataset.graph[etype].col_count == len({gid for row in expected for gid, _ in row})
    inner = layout.inner(1, "c")
    gids = torch.tensor([layout.global_id("c", each) - (1 << 64) for each in inner])
    assert dataset.node_features["c"][gids][:, 0].tolist() == inner
    assert dataset.node_labels["c"][gids].tolist() == inner
    with pytest.raises(ValueError, match="one fragment of several"):
        sampler = glt.sampler.NeighborSampler(dataset.graph, [1])
        sampler.sample_from_nodes(glt.sampler.NodeSamplerInput(torch.tensor([0]), "a"))
    for stray in 0, layout.global_id("c", layout.inner(0, "c")[0]), int(gids[0]) - 1:
        with pytest.raises(IndexError, match=f"own vertices.*got {stray}"):
            dataset.node_features["c"][torch.tensor([stray])]


def test_a_group_stands_for_its_fragment_on_this_instance(store):
    layout = Layout(modern(), 2)
    parts = [layout.fragment(1), layout.fragment(0)]

    def read(*instances):
        fid = store.put(support.group(parts, instances))
        return columns(store.sock, fid, ["id"], "person")[:, 0].tolist()

    assert (read(0, 7), read(7, 0)) == ([1], [2, 6, 4])
    with pytest.warns(UserWarning, match=f"only the first.*{store.put(parts[0])}"):
        assert read(0, 0) == [2, 6, 4]
    with pytest.raises(RuntimeError, match=r"instance of vineyard, 0, got fragments on \[3, 7\]"):
        read(7, 3)


def test_an_id_has_several_spellings(store, at):
    number = int(at[1][1:], 16)
    for fid in number, str(number), np.uint64(number), store.vineyard.ObjectID(number):
        assert get_frag_vertex_num(Path(at[0]), fid, "software") == 2
    rows_of = VineyardGid2Lid(*at, "software")
    assert rows_of[(1 << 56) + 1] == 1 and rows_of[np.array([[1 << 56]])].tolist() == [[0]]


def test_columns_are_cast_or_promoted_in_the_order_asked(store):
    graph = modern()
    graph.vertices["person"] |= {
        "small": pa.array([1, 2, 3, 4], pa.int32()),
        "single": pa.array([0.25, 0.5, 0.75, 1], pa.float32()),
        "flag": [True, False, False, True],
        "pair": pa.array([[1, 2], [3, 4], [5, 6], [7, 8]], pa.list_(pa.float32(), 2)),
        "name": list("wxyz"),
        "holed": [1, 2, 3, None],
        "huge": [0, 1 << 31, 0, 0],
        "nan": [0, 0, float("nan"), 0],
    }
    at = store.sock, store.put(Layout(graph).fragment())

    def same(found, expected, dtype):
        assert found.dtype == dtype and found.tolist() == expected

    same(columns(*at, ["age", "id"]), [[27, 2], [35, 6], [32, 4], [29, 1]], torch.float32)
    same(columns(*at, [], 1, "int32"), [[3, 10], [5, 20]], torch.int32)
    same(columns(*at, ["score"], dtype="int64"), [[0], [1], [2], [3]], torch.int64)
    same(columns(*at, ["small"], "person"), [[1], [2], [3], [4]], torch.int32)
    same(columns(*at, ["small", "score"], "person")[3:], [[4, 3.5]], torch.float64)
    found = columns(*at, vcols=["single", "pair", "flag"], v_label_name="person")
    same(found[2:], [[0.75, 5, 6, 0], [1, 7, 8, 1]], torch.float32)
    same(edge_columns(*at, [], "knows"), [[0, 0.5], [1, 1]], torch.float64)
    same(edge_columns(*at, ["key"], elid=1, dtype="float64"), [[0], [1], [2], [3]], torch.float64)
    for name, got in [
        ("name", "string"),
        ("holed", "a null in row 3"),
        ("huge", "2147483648 in row 1"),
        ("nan", "nan in row 2"),
    ]:
        with pytest.raises(RuntimeError, match=f"person's column '{name}'.*got {got}"):
            columns(*at, ["id", name], dtype="int32")


def test_empty_labels_give_empty_results(store):
    graph = modern()
    graph.vertices["nobody"] = {"id": [], "x": pa.array([], pa.float32())}
    graph.edges["never"], graph.edge_columns["never"] = [], {"x": pa.array([], pa.int64())}
    at = store.sock, store.put(Layout(graph).fragment())

    assert listed(vineyard_to_csr(*at, "nobody", "knows", "in")) == []
    assert listed(vineyard_to_csr(*at, "software", "never", "out")) == [[], []]
    assert columns(*at, ["x"], "nobody").shape == edge_columns(*at, [], "never").shape == (0, 1)
    dataset, etype = Dataset(), ("nobody", "never", "nobody")
    dataset.load_vineyard(at[1], at[0], [etype], {etype: "x"}, {"nobody": ["x"]}, {etype: []})
    assert (dataset.graph.edge_count, dataset.node_features.shape) == (0, (0, 1))


def test_reading_leaves_the_daemon_and_its_other_clients_as_they_were(store, at):
    def state():
        objects = store.client.list_metadatas("*", False, 10**6, True)
        descriptors = list(Path("/proc/self/fd").iterdir())
        return len(objects), store.client.status.memory_usage, len(descriptors)

    before = state()
    columns(*at, ["score"], "person").zero_()
    vineyard_to_csr(*at)[0].zero_()
    with pytest.raises(RuntimeError):
        columns(*at, ["height"])

    assert state() == before
    assert columns(*at, ["score"], "person")[0] == 0.5 and vineyard_to_csr(*at)[0][-1] == 2


def test_bad_arguments_are_named(store, at, tmp_path):
    sock, fid = at
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.bind(f"{sock}.abandoned")
    compact = store.put(Layout(modern()).fragment() | {"compact_edges_": True})
    other = store.put({"typename": "vineyard::Tensor<int>"})

    def load(*args, **kwargs):
        Dataset().load_vineyard(fid, sock, *args, **kwargs)

    for call, error, message in [
        (lambda: vineyard_to_csr(tmp_path / "none", fid), RuntimeError, "none', got: No such"),
        (lambda: vineyard_to_csr(f"{sock}.abandoned", fid), RuntimeError, "Connection refused"),
        (lambda: vineyard_to_csr(None, fid), TypeError, "socket, got None"),
        (lambda: vineyard_to_csr(sock, "0"), RuntimeError, "holds, got o0000000000000000"),
        (lambda: vineyard_to_csr(sock, "o12"), ValueError, "object id.*got 'o12'"),
        (lambda: vineyard_to_csr(sock, -1), ValueError, "object id.*got -1"),
        (lambda: vineyard_to_csr(sock, other), RuntimeError, "got a vineyard::Tensor"),
        (lambda: vineyard_to_csr(sock, compact), NotImplementedError, "compact_edges=False"),
        (lambda: vineyard_to_csr(*at, 2), RuntimeError, "edge labels.*'created'}, got 2"),
        (lambda: vineyard_to_csr(*at, 0, -1), RuntimeError, "vertex labels.*got -1"),
        (lambda: vineyard_to_csr(*at, "knows", "person", "in"), RuntimeError, "got 'knows'"),
        (lambda: vineyard_to_csr(*at, "person", "knows", "up"), AssertionError, "got 'up'"),
        (lambda: vineyard_to_csr(*at, "person", "knows"), TypeError, "edge_dir, haseid"),
        (lambda: vineyard_to_csr(*at, 0, elid=0), TypeError, r"got \(0, elid=0\)"),
        (lambda: columns(*at, ["height"]), RuntimeError, "'score'], got 'height'"),
        (lambda: columns(*at, [0]), TypeError, r"vcols.*got \[0\]"),
        (lambda: columns(*at, [], 0, "int8"), ValueError, "dtype.*got 'int8'"),
        (lambda: load([]), ValueError, r"edge types, got \[\]"),
        (lambda: load(KNOWS), ValueError, "got 'person'"),
        (lambda: load([CREATED[::-1]]), RuntimeError, r"joins.*got \('software', 'person'\)"),
        (lambda: load([KNOWS], node_labels={"software": "id"}), ValueError, "got 'software'"),
        (lambda: load([KNOWS], node_features=["age"]), ValueError, "dict by type"),
        (lambda: load([KNOWS], {KNOWS: []}), ValueError, "one column of weights"),
    ]:
        with pytest.raises(error, match=rf"^\[[\w.]+\] .*{message}"):
            call()


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "vineyard", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'hopstore\[vineyard\]'"):
        vineyard_to_csr(tmp_path / "socket", "1")


def changed(tree, path, value):
    """A copy with `value` at `path`, or nothing there for None."""
    key, *rest = path
    value = changed(tree[key], rest, value) if rest else value
    return {k: v for k, v in (tree | {key: value}).items() if v is not None}


def paths(tree):
    for key, value in tree.items():
        yield (key,), value
        if isinstance(value, dict):
            yield from (((key, *path), leaf) for path, leaf in paths(value))


def read_some(at):
    return listed(vineyard_to_csr(*at, "person", "created", "out")), columns(*at, []).tolist()


def test_damage_is_named(store):
    layout = Layout(modern(), 2)
    tree, lists, offsets = layout.fragment(), "__oe_lists_-0-1", "__oe_offsets_lists_-0-1"
    rows = "__vertex_tables_-0", "partitions_-0"
    for path, value, message in [
        ([lists], None, f"the key {lists}, got none"),
        (
            [lists, "length_"],
            1 << 40,
            "buffer_: Expected at least 17,592,186,044,416 bytes, got 48",
        ),
        ([lists, "byte_width_"], 12, "records of 16 bytes, got 12"),
        ([lists], layout.records([(2 << 56, 0)] * 3), "local ids .* got 0x200000000000000"),
        ([lists], layout.records([(1 << 63, 0)] * 3), "local ids .* got 0x8000000000000000"),
        ([lists], layout.records([(9, 0)] * 3), "local ids .* got 0x9"),
        ([lists], layout.records([(0, 1 << 63)] * 3), "edge ids below 3, got 9223372036854775808"),
        ([offsets], support.array(pa.array([0, 2, 1, 3])), "ascending offsets"),
        ([offsets], support.array(pa.array([0, 1, 2, 4])), r"offsets in \[0, 3\]"),
        ([offsets], support.array(pa.array([0, 3])), "at least 4 offsets, got 2"),
        ([offsets, "typename"], "vineyard::NumericArray<double>", "an array of int64"),
        (["__ovgid_lists_-1", "length_"], 1, "2 global ids, got 1"),
        (["fid_"], 2, "got fragment 2 of 2"),
        (["schema_json_"], "{", "JSON, got '{'"),
        (["schema_json_"], '{"types": [1]}', "lists labels"),
        ([rows[0], "schema_", "schema_binary_"], '{"bytes": [1, 2, 3]}', "an Arrow schema"),
        ([*rows, "row_num_"], 2, "batches of 3 rows in all, got 2"),
    ]:
        fid = store.put(changed(tree, path, value))
        with pytest.raises(RuntimeError, match=rf"^\[\w+\] {fid}.*{message}"):
            read_some((store.sock, fid))


def test_any_damage_gives_an_error_or_the_right_result(store):
    tree = Layout(modern(), 2).fragment()
    expected = read_some((store.sock, store.put(tree)))
    unused = ("_-1-", "_-0-0", "__ie", "lists_-0 ", "edge_tables_-0", "vertex_tables_-1")
    cases = [
        (path, value)
        for path, old in paths(tree)
        if not any(mark in f"{path[0]} " for mark in unused) and path[-1] != "typename"
        for value in [None, "text", -1, 1 << 62, 0.5, b"", b"\xff", {"typename": "other"}]
        if value != old and (path, value) != (("fnum_",), 1 << 62)
    ]
    refused = 0
    for path, value in random.Random(0).sample(cases, 120):
        try:
            found = read_some((store.sock, store.put(changed(tree, path, value))))
        except RuntimeError as error:
            assert "Expected" in str(error), (path, value)
            refused += 1
        else:
            assert found == expected, (path, value)
    assert refused > 60


@pytest.fixture
def graphscope(store, tmp_path):
    """Has GraphScope load {name: (graph, options)}, and gives each name's socket and group id."""
    if "HOPSTORE_GRAPHSCOPE" not in os.environ:
        pytest.skip("needs HOPSTORE_GRAPHSCOPE, the Python of an environment with graphscope")
    python = Path(os.environ["HOPSTORE_GRAPHSCOPE"])

    def build(cases, workers):
        specs = {name: dataclasses.asdict(g) | {"options": o} for name, (g, o) in cases.items()}
        (tmp_path / "graphs.json").write_text(json.dumps(specs))
        # GraphScope listens on every interface and detaches its servers. In namespaces of its own
        # it has only a loopback, and they all end with it.
        command = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
        command += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", python]
        command += [Path(__file__).with_name("graphscope_builder.py"), store.sock, tmp_path]
        path = f"{python.parent}:{os.environ['PATH']}"
        env = {"PATH": path, "HOME": tmp_path, "TMPDIR": tmp_path}
        subprocess.run([*command, str(workers)], env=env, cwd=tmp_path, check=True)
        ids = json.loads((tmp_path / "ids.json").read_text())
        return {name: (store.sock, number) for name, number in ids.items()}

    return build


def test_lone_fragments_that_graphscope_built(store, graphscope):
    cases = {
        "modern": (modern(), {}),
        "random": (random_graph(0, size=200), {}),
        "undirected": (random_graph(1), {"directed": False}),
        "uint32": (random_graph(2), {"vid_type": "uint32_t"}),  # It compiles these for minutes.
    }
    at = graphscope(cases, workers=1)

    check_upstreams_counts(*at["modern"])
    meta = store.client.get_meta(store.vineyard.ObjectID(at["modern"][1]))
    assert not meta["frag_object_id_0"]["compact_edges_"]  # It has the key that marks such lists.
    for name, (graph, options) in cases.items():
        check_dataset(*at[name], graph, options.get("directed", True))
        # Vertices have their files' order, so the fragments laid out by hand have the same ids.
        bits = 32 if name == "uint32" else 64
        by_hand = store.put(Layout(graph, 1, bits, options.get("directed", True)).fragment())
        for v in range(len(graph.vertices)):
            found, expected = (
                vineyard_to_csr(*at[name], 1, v),
                vineyard_to_csr(store.sock, by_hand, 1, v),
            )
            assert found[0].equal(expected[0]) and found[1].equal(expected[1])
    assert columns(*at["consolidated"], ["f"], "b").equal(columns(*at["random"], ["f0", "f1"], "b"))
    assert columns(*at["projected"], [], "person").tolist() == [[27], [35], [32], [29]]
    with pytest.raises(RuntimeError, match="got 'software'"):
        get_frag_vertex_num(*at["projected"], "software")
    with pytest.raises(RuntimeError, match="ends that created joins"):
        Dataset().load_vineyard(*at["modern"][::-1], [CREATED[::-1]])


def test_two_fragments_that_graphscope_built(store, graphscope):
    graph = random_graph(3, size=50)
    sock, number = graphscope({"random": (graph, {})}, workers=2)["random"]
    group = store.client.get_meta(store.vineyard.ObjectID(number))
    parts = [(sock, group[f"frag_object_id_{i}"].id) for i in range(2)]

    own = {(at, v): columns(*at, ["id"], v)[:, 0].tolist() for at in parts for v in graph.vertices}
    vertex_of = {
        (get_frag_vertex_offset(*at, label) + row) % (1 << 64): (label, vertex)
        for (at, label), vertices in own.items()
        for row, vertex in enumerate(vertices)
    }
    assert all(own.values()) and len(vertex_of) == 150
    for name, edge_dir in product(graph.edges, ["out", "in"]):
        found = []
        for (at, label), vertices in own.items():
            keys = edge_columns(*at, ["key"], name)[:, 0].tolist()
            rows = listed(vineyard_to_csr(*at, label, name, edge_dir))
            for vertex, row in zip(vertices, rows, strict=True):
                found += [(label, vertex, *vertex_of[gid], keys[edge]) for gid, edge in row]
        assert sorted(found) == sorted(support.incident(graph, name, edge_dir))
