"""`hs.save` from PyG, graphs, datasets, matrices and frames, and `to_pyg` back."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from dataset_support import contents, edge_list, require, run, run_import
from stored_support import FORMAT_V1_TYPED, everything, plain, random_typed

import hopstore as hs
from hopstore import _core
from hopstore.io import blocks, npy
from hopstore.io.verify import find_damage

require("pyarrow", "torch_geometric")

import pyarrow as pa  # noqa: E402
from torch_geometric.data import Data, HeteroData  # noqa: E402

EDGES = torch.tensor([[2, 0, 1, 0, 0], [0, 1, 0, 1, 0]])


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Saves and opens. The only warning allowed is one that matches `warns`."""
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 16)

    def save(data, warns=None, **options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            hs.save(data, tmp_path / "d.hop", **options)
        ours = [each for each in caught if "[" in str(each.message)[:1]]
        assert [each.filename for each in ours] == [__file__] * bool(warns), list(map(str, ours))
        for part in warns or ():
            assert part in str(ours[0].message)
        assert find_damage(tmp_path / "d.hop") == []
        return hs.open(tmp_path / "d.hop")

    return save


def test_pyg_data_comes_back(saved):
    for seed in range(3):
        data = random_typed(seed, node_times=seed == 1)
        before = plain(data)
        assert plain(saved(data).to_pyg()) == before == plain(data)

        one = Data(**data["user"], **data["follows"])
        one["edge_time" if seed == 1 else "time"] = torch.arange(60) % 7
        back = saved(one).to_pyg()
        assert type(back) is Data and plain(back) == plain(one)

    named = HeteroData({"a": {"num_nodes": 3}, ("a", "r", "a"): {"edge_index": EDGES}})
    ds = saved(named, classes={}, ids={"a": ["x", "y", "z"]})
    assert plain(ds.to_pyg()) == plain(named) and ds.rows("z") == 2
    for count in (0, 2):
        empty = Data(x=torch.ones(count, 0), edge_index=EDGES[:, :0], num_nodes=count)
        assert plain(saved(empty).to_pyg()) == plain(empty)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_tables_keep_their_dtype_however_they_are_held(saved):
    dense = torch.tensor([[0, 3], [0, 0], [1, 0]])
    for name in npy.DESCRIPTORS:
        x = dense.to(getattr(torch, name))
        assert plain(saved(Data(x=x, edge_index=EDGES)).to_pyg()) == plain(
            Data(x=x, edge_index=EDGES, num_nodes=3)
        )
    x = dense.float()
    repeated = torch.sparse_coo_tensor([[2, 0, 0], [0, 1, 1]], [1.0, 1.0, 2.0], (3, 2))
    for held in (
        *(x.to_sparse(), x.to_sparse(1), x.to_sparse_csr(), x.to_sparse_csc(), repeated),
        *(x.T.contiguous().T, x.numpy(), hs.Table.from_array(x), torch.nn.Parameter(x)),
    ):
        assert torch.equal(saved(Data(x=held, edge_index=EDGES.int())).to_pyg().x, x)


def test_edges_from_a_matrix(saved):
    matrix = torch.tensor([[0, 2.0, 0], [0, 0, 3], [0, 0, 0]])
    for held in (matrix, matrix.to_sparse(), matrix.to_sparse_csr(), matrix.to_sparse_csc()):
        for name, edges in (("adj_t", [[1, 2], [0, 1]]), ("adj", [[0, 1], [1, 2]])):
            back = saved(Data(**{name: held})).to_pyg()
            assert (back.edge_index.tolist(), back.edge_weight.tolist()) == (edges, [2, 3])
    ds = saved(HeteroData({("a", "r", "b"): {"adj_t": (matrix[:2] > 0).float().to_sparse()}}))
    assert (ds["a"].num_nodes, ds["b"].num_nodes, ds["r"].weight) == (3, 2, None)


def test_labels_become_classes_and_count_the_nodes(saved):
    for y in (torch.tensor([[1], [0], [1], [0]]), torch.tensor([1, 0, 1, 0]).byte()):
        ds = saved(Data(edge_index=EDGES, y=y, valid_mask=y > 0), classes=["no", "yes"])
        assert (ds.y.dtype, ds.y[:].tolist(), ds.classes) == ("int64", [1, 0, 1, 0], ["no", "yes"])
        assert ds.split["val"].tolist() == [0, 2]


def test_labels_and_ids_as_pandas_holds_them(saved):
    pd = pytest.importorskip("pandas")
    graph = hs.Graph.from_edges(*EDGES)
    for y, classes, wanted in (
        (pd.Series(["b", None, "a"]), None, ([1, -1, 0], ["a", "b"])),
        (pd.Series(["b", None, "a"], dtype="string"), ["b", "a"], ([0, -1, 1], ["b", "a"])),
        (pd.Series([1, None, 0], dtype="Int8"), torch.arange(2), ([1, -1, 0], ["0", "1"])),
        (pd.Series([True, None, False], dtype="boolean"), None, ([1, -1, 0], None)),
        (pd.Series([1, None, 0], dtype="category"), None, ([1, -1, 0], None)),
        (pa.chunked_array([[1, None], [0]]), None, ([1, -1, 0], None)),
        (pa.array([1.0, None, 0.0]).fill_null(0.5), None, ([1, 0.5, 0], None)),
        (pd.DataFrame({"y": ["b", None, "a"]}), None, ([1, -1, 0], ["a", "b"])),
        (pd.DataFrame({"y": [1, None, 0]}), ["a", "b"], ([1, -1, 0], ["a", "b"])),
        ([True, None, False], None, ([1, -1, 0], None)),
        (pa.array(["", None, "a"]), ["", "a"], ([0, -1, 1], ["", "a"])),
    ):
        ds = saved(graph, y=y, classes=classes, ids=pd.Categorical(list("cab")))
        assert (ds.y[:].tolist(), ds.classes, ds.ids.tolist()) == (*wanted, list("cab"))
    ds = saved(Data(edge_index=EDGES, y=np.array(list("bab"))), ids=[2**63, 1, 2])
    assert (ds.y[:].tolist(), ds.classes, ds.ids[0]) == ([1, 0, 1], ["a", "b"], 2**63)

    edges, nodes = pd.DataFrame({"src": ["a"], "dst": ["b"]}), pd.DataFrame({"id": list("cab")})
    y = pd.Series([0, 1, 2], list("abc"))
    assert saved(edges, nodes=nodes, y=y.loc[nodes.id]).y[:].tolist() == [2, 0, 1]
    assert saved(graph, ids=dict.fromkeys("abc").keys(), y=y).ids.tolist() == list("abc")
    for data, options in (
        (edges, {"nodes": nodes, "y": y}),
        (graph, {"ids": nodes.id, "split": {"train": y > 0}}),
        (graph, {"x": pd.DataFrame({"a": [0.5, 0.25, 1]}).sort_values("a")}),
    ):
        with pytest.raises(ValueError, match="index that lists their ids in another order"):
            saved(data, **options)


def test_features_from_a_frame_of_mixed_columns_and_ids_of_any_strings(saved):
    pd = pytest.importorskip("pandas")
    graph, ids = hs.Graph.from_edges(*EDGES), ["a\0b", "a\0c", "d"]
    x = pd.DataFrame({"flag": [True, False, True], "size": np.float32([1, 2.5, 3])})
    ds = saved(graph, x=x, ids=np.array(ids))
    assert (ds.x.dtype, ds.x[:].tolist()) == ("float32", [[1, 1], [0, 2.5], [1, 3]])
    assert ds.ids.tolist() == ids
    ds = saved(graph, x=x.assign(size=pd.array([1, None, 3])), ids=pa.array(ids, pa.string_view()))
    np.testing.assert_array_equal(ds.x[:], [[1, 1], [0, np.nan], [1, 3]])
    assert ds.ids.tolist() == ids
    with pytest.raises(TypeError, match=r"\[save\] Expected x to hold numbers.* column 'name'"):
        saved(graph, x=x.assign(name=ids))


def test_to_pyg_copies_an_array_that_was_set_in_place_of_a_table(saved):
    ds = saved(Data(x=torch.ones(3, 1), edge_index=EDGES))
    for ds.x in (torch.eye(3), np.eye(3)):
        ds.to_pyg().x.zero_()
        assert ds.to_pyg().x.tolist() == np.eye(3).tolist()


def test_tables_on_disk_are_copied_by_gathers_and_only_if_they_fit(saved, tmp_path, monkeypatch):
    x = torch.arange(12.0).view(3, 4).bfloat16()
    ds = hs.open(saved(Data(x=x, edge_index=EDGES)).path, cache=0)
    assert saved(ds).to_pyg().x.equal(x) and ds.x.cache_stats.misses == 3
    assert ds.to_pyg().x.equal(x) and ds.x.cache_stats.misses == 6

    monkeypatch.setattr(_core, "system_info", lambda: SimpleNamespace(available_bytes=100))
    with pytest.raises(MemoryError, match=r"\[to_pyg\] .*got 100 B of free memory"):
        ds.to_pyg()


def test_one_warning_names_all_that_is_left_out(saved):
    data = Data(x=torch.ones(3, 1), edge_index=EDGES, pos=torch.ones(3, 2), y=torch.ones(1))
    data.update({"name": "g", "train_mask": torch.ones(3, 10).bool(), "time": torch.rand(3)})
    data.edge_weight = -torch.ones(5)
    ds = saved(data, ["[save] Not stored", "pos", "y;", "name", "[3, 10]", "whole", "not negative"])
    assert sorted(ds.to_pyg().keys()) == ["edge_index", "num_nodes", "x"]

    typed = random_typed(0)
    typed.title, typed["item"].n_id = "t", torch.arange(11)
    saved(typed, ["title", "n_id of 'item'"])


def test_dtype_rounds_features_and_refuses_overflow(saved, tmp_path):
    x = torch.tensor([[0.1, torch.nan], [-torch.inf, 1e-9], [65504, 3]])
    for name in ("float16", "bfloat16"):
        for given in (x, x.bfloat16().clamp(max=6e4), x.to_sparse()):
            data = Data(x=given, edge_index=EDGES, edge_attr=EDGES.T, y=x, num_nodes=3)
            back = saved(data, dtype=getattr(torch, name)).to_pyg()
            data.x, data.edge_attr = (
                t.to(getattr(torch, name)) for t in (given.to_dense(), EDGES.T)
            )
            assert plain(back) == plain(data)
    before = contents(tmp_path / "d.hop")
    with pytest.raises(ValueError, match=r"\[save\].* x .*float16 can hold, got 131008 in row 2"):
        saved(Data(x=x * 2, edge_index=EDGES), dtype="float16")
    assert contents(tmp_path / "d.hop") == before and len(list(tmp_path.iterdir())) == 1


def test_a_dataset_is_saved_over_itself_and_its_copy_is_the_users(saved, tmp_path):
    wanted = everything(hs.open(FORMAT_V1_TYPED))
    ds = saved(hs.open(FORMAT_V1_TYPED, cache=0))
    before = contents(tmp_path / "d.hop")
    for store in ds.to_pyg().stores:
        for value in filter(torch.is_tensor, store.values()):
            value.zero_()
    assert contents(tmp_path / "d.hop") == before

    wider = saved(ds, dtype="float64")
    np.testing.assert_equal([everything(ds), everything(wider)], [wanted] * 2)
    assert wider["user"].x.dtype == wider["rates"].edge_attr.dtype == "float64"


def test_a_damaged_graph_is_not_saved(saved):
    path = saved(Data(edge_index=EDGES, num_nodes=3)).path
    with (path / "edges0.indices.npy").open("r+b") as file:
        file.seek(npy.DATA_OFFSET)
        file.write(b"\x07")
    for data in (hs.open(path), hs.open(path).graph):
        with pytest.raises(IndexError, match=r"indices in \[0, 3\), got 7"):
            saved(data)


def test_a_sparse_matrix_with_arrays(saved):
    sparse = pytest.importorskip("scipy.sparse")
    dense = np.array([[0, 2, 0], [0.5, 0, 0], [0, 4, 0]])
    split = {"train": [2, 0], "valid": np.array([False, True, False])}
    for kind in (sparse.coo_matrix, sparse.csr_array, sparse.csc_matrix, sparse.lil_array):
        ds = saved(kind(dense), x=kind(dense), y=np.array([5, -1, 2]), split=split)
        found = np.zeros((3, 3))
        found[tuple(ds.graph.to_edges())] = ds.weight[:]
        np.testing.assert_equal([found, ds.x[:], ds.y[:]], [dense, dense, np.array([5, -1, 2])])
        assert {k: v.tolist() for k, v in ds.split.items()} == {
            "train": [2, 0],
            "val": [1],
            "test": [],
        }
    ds = saved(kind(dense), undirected=True, y=["b", "a", "b"], ids=[7, 8, 9], x=dense, dtype="f2")
    assert (ds.num_edges, ds.classes, ds.y[:].tolist()) == (4, ["a", "b"], [1, 0, 1])
    assert (ds.rows(9), ds.x.dtype) == (2, "float16")
    assert saved(kind(-dense), ["[save] edges", "edge_features= takes"]).weight is None
    with pytest.raises(ValueError, match=r"\[save\].*2 x 3 matrix.*with a mapping such as"):
        saved(kind(dense[:2]))


def test_frames_give_what_their_files_give(saved, tmp_path):
    pd = pytest.importorskip("pandas")
    edges = pd.DataFrame({"w": [1.5, 2, 0], "a": ["x", "007", "x"], "b": ["007", "y", "y"]})
    edges["at"] = pd.to_datetime(["2021-03-01", "2020-01-01", "2020-06-01"])
    nodes = pd.DataFrame({"id": ["y", "x", "007"], "f": [1.0, 2, 3], "kind": ["p", "q", "p"]})
    split = pd.DataFrame({"id": ["x", "y"], "split": ["train", "test"]})
    flags = {"src": "a", "dst": "b", "weight": "w", "time": "at", "label": "kind"}
    files = {"edges": edges, "nodes": nodes, "split": split}
    outcome = run_import(
        tmp_path,
        *(part for key, value in flags.items() for part in (f"--{key}", value)),
        **{key: frame.to_csv(index=False) for key, frame in files.items()},
    )
    assert outcome.status == 0, outcome.err
    wanted = everything(hs.open(tmp_path / "out.hop"))

    for given in (
        (edges, nodes, split),
        ([edges[:1], edges[1:]], nodes.set_index("id"), {"train": ["x"], "test": ["y"]}),
        [pa.Table.from_pandas(frame) for frame in files.values()],
    ):
        ds = saved(given[0], nodes=given[1], split=given[2], **flags)
        np.testing.assert_equal(everything(ds), wanted)
    ds = saved(edges, src="a", dst="b", nodes=nodes, x=np.eye(3, dtype=np.int8), label="kind")
    assert (ds.x[:].tolist(), ds.classes) == (np.eye(3).tolist(), ["p", "q"])
    assert edge_list(saved(edges[["a", "b"]], ["1 of 3 nodes"], nodes=nodes[:2]))[0] == ("x", "007")
    with pytest.raises(ValueError, match=r"\[save\] edges: Expected .* one type.*column a"):
        saved(pd.DataFrame({"a": [1, "x"], "b": [1, 2]}))


def test_typed_frames(saved):
    rates = pa.table({"film": [7, 5, 7], "by": ["b", "a", "a"], "stars": [1, 5, 3]})
    films = pa.table({"id": [5, 7], "genre": ["u", "v"], "year": [1990, 2000]})
    ds = saved(
        {
            ("user", "rates", "film"): {
                "frame": rates,
                "src": "by",
                "dst": "film",
                "weight": "stars",
            }
        },
        nodes={"film": {"frame": films, "label": "genre"}},
        reverse=True,
    )
    assert ds.edge_types == [("user", "rates", "film"), ("film", "rev_rates", "user")]
    assert (ds["user"].ids.tolist(), ds["film"].x[:].tolist()) == (["b", "a"], [[1990], [2000]])
    assert ds["rates"].graph.to_edges().tolist() == [[0, 1, 1], [1, 0, 1]]
    assert (ds["rev_rates"].weight[:].tolist(), ds["film"].classes) == ([1, 5, 3], ["u", "v"])
    assert run("verify", ds.path).status == 0


def test_bad_input_is_refused_in_the_words_of_save(tmp_path):
    graph, frame = hs.Graph.from_edges(*EDGES), pa.table({"a": [1, 2], "b": [2, 3]})
    for data, options, message in (
        (EDGES, {}, "Data or HeteroData.*got a Tensor"),
        ("edges.csv", {}, "got a str"),
        (HeteroData(), {}, "with an edge type"),
        (Data(x=torch.ones(2, 1), edge_index=EDGES), {}, r"edge_index\[0\].*got 2"),
        (Data(edge_index=EDGES, edge_attr=torch.ones(4)), {}, r"edge_attr per edge \(5\)"),
        (Data(edge_index=EDGES, y=torch.tensor([0, -100, 1])), {}, "-1 for no label, got -100"),
        (Data(edge_index=EDGES), {"x": 1}, "keywords for a Data .*got 'x'"),
        (random_typed(0), {"ids": [1]}, "ids by node type"),
        (graph, {"dtype": "int8"}, "dtype to be in"),
        (graph, {"time_unit": "s"}, "got no times"),
        (graph, {"split": [0]}, "split to map"),
        (graph, {"split": {"train": [True]}}, r"one entry per node \(3\)"),
        (graph, {"split": {"train": [1, 1, 0]}}, "each row once, got 1 again. If it is a mask"),
        (graph, {"ids": {"a": 2, "b": 1, "c": 0}}, "ids to be a list in row order, got a dict"),
        (graph, {"ids": {"a", "b", "c"}}, "got a set"),
        (graph, {"y": [0, 1, 0], "classes": {0: "a", 1: "b"}}, "list in class order, got a dict"),
        (graph, {"y": [0, 0.5, 1], "classes": ["a", "b"]}, "whole numbers along with.*got 0.5"),
        (graph, {"y": [0, 1, 0], "classes": 2}, "list in class order"),
        (graph, {"y": [0, 1, 0], "classes": ["a", "a"]}, "distinct classes"),
        (graph, {"y": list("abc"), "classes": ["a", "b"]}, "among classes, got 'c'"),
        (graph, {"node_time": [0.5] * 3}, "integer times"),
        (hs.Graph.from_edges([0], [1], (1, 2)), {}, "Two types of node"),
        (frame, {"weight": "--w"}, "edges: Expected weight= to be .*got '--w'"),
        (frame, {"edge_feature": "a"}, "got 'edge_feature'. Is 'edge_features' meant"),
        (frame, {"label": "a"}, "nodes= along with label="),
        (frame, {"nodes": "nodes.csv"}, "nodes to be a data frame"),
        (frame, {"x": np.ones(3)}, "nodes= or num_nodes="),
        (frame, {"x": np.ones(3), "num_nodes": 4}, r"row of x per node \(4\)"),
        (frame, {"nodes": pa.table({"id": [1, 1]})}, "nodes, row 1, column 0"),
        ({"user": frame}, {}, "got 'user'. Frames of nodes go in nodes="),
        (frame, {"time_unit": "s"}, "time= along with time_unit="),
        (frame.rename_columns(["1", "2"]), {"src": 1}, "src to be a name or a position, got 1"),
        (frame, {"nodes": pa.table({"index": [1], "uid": [1]})}, "Pass id='uid', or id=0 if"),
        ({}, {}, "at least one edge type"),
    ):
        with pytest.raises((ValueError, TypeError, IndexError), match=rf"^\[save\] .*{message}"):
            hs.save(data, tmp_path / "d.hop", **options)
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "d.hop").write_text("mine")
    with pytest.raises(OSError, match=r"\[save\]"):
        hs.save(graph, tmp_path / "d.hop")
