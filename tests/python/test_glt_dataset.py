"""GraphLearn's Dataset, in one process and in several."""

import itertools
import json
import os
import subprocess
import sys
import textwrap
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import process_support
import pytest
import torch
from glt_sampling_support import TYPES, refused, sent

from hopstore.compat import graphlearn_torch as glt
from hopstore.compat.graphlearn_torch.data import Dataset, Feature, Graph

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
EDGES = torch.tensor([[0, 0, 0, 1, 2], [1, 2, 3, 3, 3]])
IDS = torch.arange(4)


class Named(Dataset):
    def __init__(self, name):
        super().__init__(edge_dir="in")
        self.name = name


class NamedGraph(Graph):
    pass


def test_init_graph_takes_both_orders_of_arguments():
    dataset = Dataset()
    assert dataset.init_graph(([0, 2], [5, 4]), [7, 6], "CSR", "cpu", True) is None
    graph = dataset.graph
    assert (graph.mode, graph.topo.indices.tolist(), graph.topo.edge_weights) == (
        "CPU",
        [5, 4],
        None,
    )
    for method in ("graph", "node_features", "edge_features", "node_labels", "node_split"):
        getattr(dataset, f"init_{method}")(None)
    assert dataset.get_graph(TYPES[0]) is dataset["graph"] is graph
    assert dataset.get_node_feature() is dataset.get_edge_feature("x") is dataset.train_idx is None
    assert dataset.get_node_types() is dataset.get_edge_types() is dataset["absent"] is None

    dataset = Dataset(edge_dir="in")
    dataset.init_graph(EDGES, None, np.arange(5), "COO", "CPU", False)
    topo = dataset.graph.topo
    assert (topo.layout, topo.indptr.tolist(), topo.edge_count) == ("CSC", [0, 0, 1, 2, 5], 5)
    assert topo.edge_weights.dtype == torch.float32


def test_typed_datasets():
    dataset, (buys, near, _, tags) = Dataset(), TYPES
    dataset.init_graph({tags: EDGES, buys: ([0, 1], [3])}, {buys: [9]}, {buys: "CSR"}, "CPU")
    assert dataset.get_graph(buys).topo.edge_ids.tolist() == [9]
    assert dataset.get_graph(tags).topo.edge_ids.tolist() == list(range(5))
    assert (dataset.get_edge_types(), dataset.get_node_types()) == ([tags, buys], ["t", "i", "u"])
    dataset.init_graph({near: EDGES}, edge_weights={near: np.ones(5)}, graph_mode="CPU")
    assert (dataset.get_edge_types(), dataset.get_node_types()) == ([near], ["i"])

    dataset.init_node_features({"i": IDS, "u": IDS.double()}, {"u": IDS.flip(0)}, None, {"i": 0.5})
    items, users = map(dataset.get_node_feature, "iu")
    assert (items.split_ratio, items.dtype, items[IDS].tolist()) == (0.5, torch.int64, [0, 1, 2, 3])
    assert (users.split_ratio, users.dtype, users[IDS].tolist()) == (0, torch.float64, [3, 2, 1, 0])
    dataset.init_edge_features({near: np.ones((5, 2))}, split_ratio=0.2, dtype=torch.float16)
    links = dataset.get_edge_feature(near)
    assert (links.split_ratio, links.dtype) == (0.2, torch.float16)
    dataset.init_node_labels({"i": np.ones((4, 1))})
    assert dataset.get_node_label("i").shape == (4,)
    for get in "graph", "node_feature", "edge_feature", "node_label":
        assert getattr(dataset, f"get_{get}")("other") is None
        with refused("got None"):
            getattr(dataset, f"get_{get}")()


def test_sort_func_gets_the_reversed_graph_just_if_it_is_directed(caplog):
    out, into = [3, 1, 1], [0, 1, 1, 3]

    def degrees_given(dataset, data=IDS, **options):
        seen = []

        def sort(rows, ratio, topo, /):
            seen.append((topo.layout, topo.degrees.tolist()))
            return glt.data.sort_by_in_degree(rows, ratio, topo)

        dataset.init_node_features(data, sort_func=sort, split_ratio=0.5, **options)
        assert dataset.get_node_feature("i")[IDS].tolist() == IDS.tolist()
        return seen

    for edge_dir, layout, own, other in ("out", "CSR", out, into), ("in", "CSC", into, out):
        for directed in False, True:
            dataset = Dataset(node_labels=IDS, edge_dir=edge_dir)
            assert degrees_given(dataset) == []
            dataset.init_graph(EDGES, directed=directed, graph_mode="CPU")
            for each in dataset, sent(dataset):
                assert degrees_given(each) == [(layout, other if directed else own)]
            assert degrees_given(Dataset(dataset.graph)) == [(layout, own)]
            assert dataset.graph.edge_count == 5 and dataset.node_labels.tolist() == IDS.tolist()
    assert degrees_given(dataset, id2idx=IDS) == [] and not caplog.text
    assert degrees_given(dataset, {"i": IDS}) == [] and "not sorted" in caplog.text


def test_labels_and_splits_keep_their_first_axis():
    dataset = Dataset(node_labels=np.ones((1, 1), "int8"), node_split=([[3]], {"a": IDS[:1]}, None))
    assert (dataset.node_labels.shape, dataset.node_labels.dtype) == ((1,), torch.int8)
    assert (dataset.train_idx.shape, dataset.val_idx["a"].shape, dataset.test_idx) == (
        (1,),
        (1,),
        None,
    )
    dataset.init_node_labels(torch.tensor([[4.0], [5.0]]), id2idx=[1, 0])
    labels = dataset.get_node_label()
    assert (type(labels), labels.with_gpu, labels.dtype) == (Feature, False, torch.int64)
    assert sent(dataset).node_labels[IDS[:2]].tolist() == [[5], [4]]


def test_random_splits():
    torch.manual_seed(0)
    order, small = torch.randperm(10).tolist(), torch.randperm(4).tolist()
    for labels in torch.zeros(10), {"a": torch.zeros(10), "b": torch.zeros(4)}:
        dataset = Dataset(node_labels=labels)
        torch.manual_seed(0)
        dataset.random_node_split(0.27, 1)
        parts = dataset.val_idx, dataset.test_idx, dataset.train_idx
        if isinstance(labels, dict):
            assert [part["b"].tolist() for part in parts] == [small[:1], small[1:2], small[2:]]
            parts = [part["a"] for part in parts]
        assert [part.tolist() for part in parts] == [order[:3], order[3:4], order[4:]]
    assert [len(part) for part in glt.data.random_split(5, 0, 1.0)] == [0, 0, 5]


def test_bad_arguments_are_named():
    dataset = Dataset(node_labels=IDS)
    for call, text in [
        (lambda: Dataset(edge_dir="both"), "'both'"),
        (lambda: dataset.init_graph(EDGES, graph_mode="UVA"), "graph_mode.*'UVA'"),
        (lambda: dataset.init_graph({"near": EDGES}), "'near'"),
        (lambda: dataset.init_graph({TYPES[0]: EDGES}, np.arange(5)), "edge_ids.*ndarray"),
        (lambda: dataset.init_node_features({"a": IDS}, IDS), "id2idx.*Tensor"),
        (lambda: dataset.init_node_features(IDS, split_ratio=2), "split_ratio.*2"),
        (lambda: dataset.init_node_split((IDS, IDS)), "2 items"),
        (lambda: dataset.random_node_split(3, 2), "at most 4.*3 and 2"),
        (lambda: dataset.random_node_split(-1, 2), "num_val.*-1"),
        (lambda: Dataset().random_node_split(1, 1), "labels"),
        (lambda: Dataset.from_ipc_handle((None,) * 5), "got 5"),
    ]:
        with refused(text) as caught:
            call()
        assert isinstance(caught.value, ValueError) and isinstance(caught.value, AssertionError)
    assert dataset.graph is dataset.node_features is None


@pytest.fixture(params=["file_descriptor", "file_system"])
def sharing_strategy(request):
    before = torch.multiprocessing.get_sharing_strategy()
    torch.multiprocessing.set_sharing_strategy(request.param)
    yield
    torch.multiprocessing.set_sharing_strategy(before)


@pytest.mark.usefixtures("sharing_strategy")
def test_handles_share_memory_and_subclasses_keep_their_type():
    for kind, name in (Dataset, "dataset"), (Graph, "graph"):
        assert ForkingPickler._extra_reducers[kind] is getattr(glt.data, f"reduce_{name}")
    for dataset in Dataset(edge_dir="in"), Named("cora"):
        dataset.build(EDGES, IDS.float(), label=IDS.clone(), graph_mode="CPU")
        dataset.graph = NamedGraph(dataset.graph.topo, "CPU")
        dataset.init_edge_features(torch.zeros(5))
        dataset.random_node_split(1, 1)
        dataset.node_features.id2index = IDS.clone()
        twin = sent(sent(dataset))
        assert (type(twin), type(twin.graph), twin.edge_dir) == (type(dataset), NamedGraph, "in")
        assert twin["name"] == dataset["name"]
        for read in [
            lambda d: d.graph.topo.edge_ids,
            lambda d: d.node_features.feature_tensor,
            lambda d: d.node_features.id2index,
            lambda d: d.edge_features.feature_tensor,
            lambda d: d.node_labels,
            lambda d: d.test_idx,
        ]:
            read(dataset)[0] = 77
            assert read(twin)[0] == 77
            descriptor = read(dataset).untyped_storage()._get_shared_fd()
            assert "memfd:" in str(Path(f"/proc/self/fd/{descriptor}").readlink())

    rebuild, (handle,) = glt.data.reduce_dataset(plain := Dataset(*dataset.share_ipc()))
    assert rebuild is glt.data.rebuild_dataset and len(handle) == 6 and handle[4] == "in"
    assert rebuild(handle).val_idx is plain.val_idx
    short = Dataset.from_ipc_handle(handle[:4])
    assert (short.graph, short.edge_dir, short.val_idx) == (plain.graph, "out", None)


@pytest.mark.usefixtures("sharing_strategy")
def test_lookups_follow_tensors_that_torch_sends_by_themselves():
    feature = Feature(IDS.float(), IDS.clone())
    assert feature[IDS].tolist() == feature.cpu_get(IDS).tolist() == [0, 1, 2, 3]
    sent(feature.feature_tensor)[3] = 7
    assert feature[IDS].tolist() == feature.cpu_get(IDS).tolist() == [0, 1, 2, 7]
    sent(feature.id2index)[0] = 2
    assert feature.cpu_get(IDS).tolist() == [2, 1, 2, 7]


def test_sharing_never_changes_whether_a_tensor_is_for_inference():
    for made_in, shared_in in itertools.product([False, True], repeat=2):
        with torch.inference_mode(made_in):
            given = indptr, indices, x, ids, y = [
                tensor.clone() for tensor in (IDS, IDS[1:], IDS.float(), IDS.flip(0), IDS)
            ]
        with torch.inference_mode(shared_in):
            dataset = Dataset(node_features=Feature(x, ids, with_gpu=False), node_labels=y)
            dataset.init_graph((indptr, indices), layout="CSR", graph_mode="CPU")
            sent(dataset)
        assert {(t.is_shared(), t.is_inference()) for t in given} == {(True, made_in)}
        assert dataset.node_features[[0]].tolist() == [3]


def test_importing_needs_no_extra(tmp_path):
    code = """
        import sys
        from hopstore.compat.graphlearn_torch.data.graph import Graph
        print(*{"torch", "torch_geometric", "odps", "vineyard"} & set(sys.modules))
    """
    assert process_support.run(tmp_path, code).split() == []


_WATCHED = '''
    """Runs the example's ranks, and then has each process say what memory it has."""
    import json, re, sys
    import torch
    import graphlearn_cora as example

    def report(dataset, everyone):
        features, topo = dataset.node_features, dataset.graph.topo
        features.cpu_get(torch.arange(features.size(0))[::7])
        everyone.wait(100)
        mappings = re.findall(
            r"(?m)^(\\w+)-(\\w+) \\S+ \\S+ \\S+ (\\d+) +(.*)\\n(?:.*\\n)*?Pss: +(\\d+)",
            open("/proc/self/smaps").read(),
        )
        arrays = features.feature_tensor, features.id2index, dataset.node_labels, *topo.to_csr()[:3]
        files = [
            next(m[2] for m in mappings if int(m[0], 16) <= array.data_ptr() < int(m[1], 16))
            for array in arrays
        ]
        held = sum(int(m[4]) for m in mappings if "memfd" in m[3])
        everyone.wait(100)
        seen = features.cpu_get([0])[0, 0].item()
        sys.stdout.write(json.dumps({"files": files, "kib": held, "seen": seen}) + "\\n")

    def run(rank, dataset, meeting, everyone):
        example.run(rank, dataset, meeting)
        sys.stdout.flush()
        if rank == 1:
            dataset.node_features.feature_tensor[dataset.node_features.id2index[0], 0] = 77
        report(dataset, everyone)

    if __name__ == "__main__":
        dataset = example.read_cora(example.Path(sys.argv[1]))
        everyone = torch.multiprocessing.get_context("spawn").Barrier(3)
        ranks = torch.multiprocessing.spawn(run, (dataset, sys.argv[2], everyone), 2, join=False)
        report(dataset, everyone)
        while not ranks.join():
            pass
'''


def test_two_spawned_processes_train_cora_on_one_copy(shared_data, tmp_path):
    script = tmp_path / "watched.py"
    script.write_text(textwrap.dedent(_WATCHED))
    paths = os.pathsep.join(filter(None, [str(EXAMPLES), os.environ.get("PYTHONPATH")]))
    arguments = script, shared_data / "cora", f"file://{tmp_path}/meeting"
    done = subprocess.run(
        [sys.executable, "-m", "hopstore.compat", *arguments],
        env={**os.environ, "PYTHONPATH": paths, "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    score, *reports = done.stdout.splitlines()[-4:]
    reports = list(map(json.loads, reports))
    assert float(score.removeprefix("test accuracy: ")) > 0.72
    assert "0" not in reports[0]["files"]  # That is private memory.
    assert all((r["files"], r["seen"]) == (reports[0]["files"], 77) for r in reports)
    assert 1 <= sum(r["kib"] for r in reports) * 1024 / (2708 * 1433 * 4) < 1.2
