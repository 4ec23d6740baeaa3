"""Writing a dataset and opening it again."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
import zlib
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
from dataset_support import contents, edge_list, edit_manifest, require, write_random

import hopstore as hs
from hopstore.io import array_writer, npy
from hopstore.io.verify import find_damage
from hopstore.io.writer import write_dataset

require("pyarrow")

FORMAT_V1 = Path(__file__).parents[1] / "fixtures" / "format_v1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "d.hop"


def triangle():
    return hs.Graph.from_edges(np.array([0, 1, 2]), np.array([1, 2, 0]))


def test_a_dataset_of_format_version_1_opens_whole():
    ds = hs.open(FORMAT_V1)

    assert (ds.num_nodes, ds.num_edges) == (4, 5)
    assert ds.ids.tolist() == ["ada", "007", "zoë", "dan"]
    assert ds.graph.indptr.local().tolist() == [0, 2, 4, 5, 5]
    assert ds.graph.indices.local().tolist() == [2, 3, 0, 1, 1]
    assert ds.graph.edge_ids.local().tolist() == [2, 3, 0, 4, 1]
    assert (ds.x.dtype, ds.y.dtype) == ("float32", "int64")
    assert ds.x.local().tolist() == [[0.5, 1.0], [-2.0, 3.0], [4.0, 0.25], [0.0, 0.0]]
    assert ds.y.local().tolist() == [1, 0, 1, -1]
    assert ds.classes == ["cat", "dog"]
    assert {k: v.tolist() for k, v in ds.split.items()} == {"train": [2], "val": [0], "test": [1]}
    assert (ds.edge_attr, ds.time, ds.time_unit) == (None, None, None)
    assert find_damage(FORMAT_V1) == []


def test_what_is_written_is_read_back(path):
    given = write_random(path)
    ds = hs.open(path)

    ids = given["ids"]
    assert edge_list(ds) == [
        (ids[s], ids[d]) for s, d in zip(given["src"], given["dst"], strict=True)
    ]
    np.testing.assert_array_equal(ds.x[np.arange(50)], given["x"])
    np.testing.assert_array_equal(ds.y.local(), given["y"])
    for name, rows in given["split"].items():
        np.testing.assert_array_equal(ds.split[name], rows, strict=True)
    assert repr(ds) == (
        f"Dataset({str(path)!r}, num_nodes=50, num_edges=400, x=float32[50, 3], y=int64[50], "
        "classes=3, split=10/5/5)"
    )


@pytest.mark.parametrize("num_nodes", [0, 3])
def test_a_graph_without_edges_or_tables(path, num_nodes):
    nothing = np.empty(0, dtype=np.int64)
    write_dataset(path, hs.Graph.from_edges(nothing, nothing, num_nodes=num_nodes))
    ds = hs.open(path)

    assert (ds.num_nodes, ds.num_edges) == (num_nodes, 0)
    assert (ds.x, ds.y, ds.classes, ds.split) == (None, None, None, {})
    assert ds.ids.tolist() == list(range(num_nodes))
    assert find_damage(path) == []


@pytest.mark.parametrize("dtype", [name for name in npy.DESCRIPTORS if name != "bfloat16"])
def test_features_keep_dtype_and_bits_and_numpy_reads_them(path, dtype):
    x = (np.arange(24).reshape(3, 4, 2) % 5).astype(dtype)
    write_dataset(path, triangle(), x=hs.Table.from_array(x))

    np.testing.assert_array_equal(hs.open(path).x.local(), x, strict=True)
    stored = np.load(path / "nodes0.x.npy", mmap_mode="r")
    np.testing.assert_array_equal(stored, x)
    assert stored.offset == 4096


def test_bfloat16_is_stored_as_its_bits(path):
    torch = pytest.importorskip("torch")
    x = torch.tensor([[1.5], [-2.0], [3e38]], dtype=torch.bfloat16)
    write_dataset(path, triangle(), x=hs.Table.from_array(x))

    assert torch.equal(hs.open(path).x[torch.arange(3)], x)
    bits = x.view(torch.int16).numpy().view(np.uint16)
    np.testing.assert_array_equal(np.load(path / "nodes0.x.npy"), bits, strict=True)


def test_strided_big_endian_features_are_written_in_chunks(path, monkeypatch):
    monkeypatch.setattr(array_writer, "_CHUNK_BYTES", 16)
    x = np.arange(24, dtype=">f4").reshape(8, 3).T[:, ::2]
    write_dataset(path, triangle(), x=x)

    np.testing.assert_array_equal(hs.open(path).x.local(), x)
    assert find_damage(path) == []


@pytest.mark.parametrize(
    ("ids", "unknown"),
    [
        ([2**53 + 1, -4, 2**53], [7, 2**63, "-4", 2.0**53]),
        (np.array([2**64 - 1, 0, 2**63], dtype=np.uint64), [-1, 2**64, 1]),
        (["7", "007", "zoë"], ["07", 7]),
    ],
)
def test_rows_finds_ids_and_names_an_unknown_one(path, ids, unknown):
    write_dataset(path, triangle(), ids=ids)
    ds = hs.open(path)
    ids = np.array(ids, dtype=object).tolist()

    assert ds.ids.tolist() == ids
    assert ds.rows([ids[2], ids[0], ids[2]]).tolist() == [2, 0, 2]
    np.testing.assert_array_equal(ds.rows(ds.ids), np.arange(3), strict=True)
    assert ds.rows(ids[1]) == 1
    assert ds.rows([]).shape == (0,)
    for each in unknown:
        with pytest.raises(KeyError, match=rf"\[rows\].*got {each!r}"):
            ds.rows([ids[0], each])


@pytest.mark.parametrize(
    ("tables", "error", "message"),
    [
        ({"x": np.zeros((2, 4))}, ValueError, r"row of x per node \(3\), got shape \[2, 4\]"),
        ({"x": np.zeros(3, dtype=complex)}, TypeError, "got complex128"),
        ({"y": np.zeros(3)}, TypeError, "y to hold integers"),
        ({"y": np.array([0, 1, 2]), "classes": ["a", "b"]}, IndexError, r"\[-1, 2\), got 2"),
        ({"classes": ["a"]}, ValueError, "y=None"),
        ({"split": {"train": [3]}}, IndexError, r"\[0, 3\), got 3"),
        ({"split": {"valid": [0]}}, ValueError, "got 'valid'"),
        ({"ids": [1, 1, 2]}, ValueError, "2 of them distinct"),
        ({"ids": [1.5, 2.5, 3.5]}, TypeError, "got double"),
    ],
)
def test_bad_tables_are_refused_and_nothing_is_left(path, tables, error, message):
    with pytest.raises(error, match=rf"\[write\].*{message}"):
        write_dataset(path, triangle(), **tables)
    assert list(path.parent.iterdir()) == []


def test_writing_to_a_view_never_reaches_the_file(path):
    write_random(path)
    before = contents(path)
    ds = hs.open(path)

    ds.x.local()[:] = 0
    ds.split["train"][:] = 0

    assert contents(path) == before


def test_edge_features_are_served(path):
    write_dataset(path, triangle())
    attr = np.array([[1, 2], [3, 4], [5, 6]], dtype=np.int16)
    content = npy.header("int16", attr.shape) + attr.tobytes()
    (path / "edges0.edge_attr.npy").write_bytes(content)
    entry = {
        "file": "edges0.edge_attr.npy",
        "dtype": "int16",
        "shape": [3, 2],
        "size": len(content),
        "crc32": f"{zlib.crc32(content):08x}",
    }
    edit_manifest(path, lambda m: m["edge_types"][0]["arrays"].update(edge_attr=entry))

    np.testing.assert_array_equal(hs.open(path).edge_attr.local(), attr, strict=True)


def test_setting_a_copys_parts_leaves_the_dataset_as_it_was(path):
    write_dataset(path, hs.Graph.from_edges([0], [1]), x=np.eye(2), y=np.arange(2))
    dataset = hs.open(path)
    graph, x, other = dataset.graph, dataset.x, copy.copy(dataset)
    other.graph, other.x = hs.Graph.from_edges([1], [0]), None
    assert dataset.graph is graph and dataset.x is x and other.y is dataset.y


@pytest.mark.parametrize("change", ["assign", "replace", "add", "remove"])
def test_a_changed_split_goes_with_the_dataset(path, change):
    write_random(path)
    ds, rows = hs.open(path), np.array([3, 1])
    if change == "assign":
        ds.split = {"train": rows, "val": rows[:1], "test": rows[1:]}
    elif change == "remove":
        del ds.split["test"]
    else:
        ds.split["train" if change == "replace" else "calibration"] = rows

    twin = pickle.loads(pickle.dumps(ds))
    for other in (twin, pickle.loads(pickle.dumps(twin)), copy.deepcopy(ds), copy.copy(ds)):
        np.testing.assert_equal(other.split, ds.split)


def test_comm_must_be_a_communicator():
    with pytest.raises(TypeError, match=r"\[open\] Expected comm to come from hopstore.init"):
        hs.open(FORMAT_V1, comm=object())


def test_open_imports_neither_pyarrow_nor_torch():
    code = (
        "import sys, hopstore; repr(hopstore.open(sys.argv[1]));"
        "print(sorted({'pyarrow', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, FORMAT_V1], text=True) == "[]\n"


def _read_in_child(connection):
    ds = connection.recv()
    connection.send((ds.x[np.array([7])], ds.ids[7], ds.split["val"], ds.graph.num_edges))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_gets_the_open_dataset_even_after_it_was_replaced(path, method):
    given = write_random(path, num_nodes=20_000)
    ds = hs.open(path)
    assert len(ds.ids) == 20_000 and ds.split  # Now cached, and still not to be sent.
    write_random(path, seed=1)
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    child = context.Process(target=_read_in_child, args=(theirs,))
    child.start()
    theirs.close()

    handle = ForkingPickler.dumps(ds)
    ours.send_bytes(handle)
    row, node_id, val, num_edges = ours.recv()
    child.join()

    assert len(handle) < 8192
    np.testing.assert_array_equal(row, given["x"][[7]])
    np.testing.assert_array_equal(val, given["split"]["val"])
    assert (node_id, num_edges, child.exitcode) == (given["ids"][7], 160_000, 0)
