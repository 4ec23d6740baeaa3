import os
import pickle

import numpy as np
import process_support
import pytest
import torch
from backends import to_numpy
from numpy.testing import assert_array_equal

import hopstore as hs


@pytest.mark.parametrize("seed", range(12))
def test_the_build_equals_a_stable_argsort(backend, seed):
    rng = np.random.default_rng(seed)
    hs.set_num_threads([1, 2, 8][seed % 3])
    num_nodes = int(10 ** rng.uniform(0.5, 5.5))
    edges = (num_nodes * rng.random((200_000, 2)) ** rng.choice([1, 30])).astype(
        rng.choice(["int32", "int64"])
    )
    src, dst = backend.array(edges).T if seed % 2 else torch.as_tensor(backend.array(edges)).T

    graph = hs.Graph.from_edges(src, dst, device=backend.place)

    order = np.argsort(edges[:, 1], kind="stable")
    assert (graph.num_nodes, graph.num_edges) == (edges.max() + 1, len(edges))
    assert_array_equal(to_numpy(graph.edge_ids), order)
    assert_array_equal(to_numpy(graph.indices), edges[order, 0])
    degrees = np.bincount(edges[:, 1], minlength=graph.num_nodes)
    assert_array_equal(to_numpy(graph.indptr), [0, *np.cumsum(degrees)])
    assert {graph.device, graph.indptr.device, graph.edge_ids.device} == {backend.place}
    assert (graph.indptr.dtype, graph.indices.dtype) == ("int64", "uint32")


def test_edges_that_are_in_order_need_no_ids(backend):
    graph = backend.graph([4, 2, 0, 0], [1, 1, 1, 3], num_nodes=6)
    graph.validate()
    assert (to_numpy(graph.indptr).tolist(), graph.edge_ids) == ([0, 0, 3, 3, 4, 4, 4], None)
    assert to_numpy(graph.indices).tolist() == [4, 2, 0, 0]


def test_from_csc_copies_and_numbers_edges_by_position(backend):
    indptr, indices = map(backend.array, (np.array([0, 2, 2, 3], np.int32), np.array([2, 1, 0])))
    graph = hs.Graph.from_csc(indptr, indices, device=backend.place)
    indices[:] = 99
    sample = graph.sample(backend.array([2, 0]), [-1])
    assert (graph.device, graph.edge_ids) == (backend.place, None)
    assert (sample.nodes.tolist(), sample.edge_ids.tolist()) == ([2, 0, 1], [2, 0, 1])


def tables_of(graph):
    names = "indptr", "indices", "edge_ids", "weights", "times"
    return [None if (t := getattr(graph, name)) is None else to_numpy(t).tolist() for name in names]


def test_weights_and_times_follow_their_edges_however_they_are_given(backend):
    rng = np.random.default_rng(0)
    src, dst, weight = rng.integers(40, size=300), rng.integers(9, size=300), rng.random(300)
    born = rng.integers(-5, 5, 40) * 2**50
    time, order = born[src], np.lexsort((born[src], dst))
    indptr = [0, *np.cumsum(np.bincount(dst))]
    expected = [indptr, *(a.tolist() for a in (src[order], order, weight[order], time[order]))]
    bare, array = backend.graph(src, dst, (40, 9)), backend.array

    for graph in (
        hs.Graph.from_edges(
            array(src), array(dst), (40, 9), array(weight), array(time), device=backend.place
        ),
        bare.with_times(array(time)).with_weights(array(weight)),
        bare.with_source_times(born).with_weights(np.ones(300)).with_weights(weight),
    ):
        graph.validate()
        assert (graph.num_sources, graph.num_nodes, graph.device) == (40, 9, backend.place)
        assert tables_of(graph) == tables_of(graph.to("cpu")) == expected
        assert_array_equal(graph.to_edges(), [src, dst])
    assert (bare.weights, bare.times) == (None, None)
    assert repr(graph.to("cpu")) == "Graph(num_nodes=(40, 9), num_edges=300, times, weights)"
    with pytest.raises(ValueError, match="one type of node, got 40 sources and 9"):
        graph.sample(array([0]), [1])
    with pytest.raises(ValueError, match="Add the times first"):
        graph.with_times(time)


def test_from_csc_sorts_by_time_and_keeps_the_ids(backend):
    arrays = [0, 2, 2, 3], [2, 1, 0], np.array([1, 2, 3], np.float16), np.array([9, 8, 7], np.int8)
    graph = hs.Graph.from_csc(*map(backend.array, arrays), device=backend.place)
    assert tables_of(graph) == [[0, 2, 2, 3], [1, 2, 0], [1, 0, 2], [2, 1, 3], [8, 9, 7]]
    assert (graph.weights.dtype, graph.times.dtype) == ("float32", "int64")


def test_a_pickle_keeps_the_sources_weights_and_times():
    graph = hs.Graph.from_edges([5, 1, 2], [0, 0, 0], (7, 1), weight=[0, 1, 3], time=[3, 2, 1])
    twin = pickle.loads(pickle.dumps(graph))
    assert (tables_of(twin), twin.num_sources) == (tables_of(graph), 7)


def test_a_graphs_tables_are_read_only():
    indices = hs.Graph.from_edges([0], [1]).indices
    assert (indices[torch.tensor(0)].item(), indices.local().flags.writeable) == (0, False)
    with pytest.raises(ValueError, match="part of a graph"):
        indices.scatter([0], [1])


def test_a_graph_may_have_no_edges_or_nodes(backend):
    assert backend.graph([], []).sample(backend.array([]), [3]).nodes_per_hop == [0, 0]
    sample = backend.graph([], [], num_nodes=3).sample(backend.array([2]), [3, 3])
    assert (sample.nodes.tolist(), sample.edge_index.shape) == ([2], (2, 0))
    graph = backend.graph([], [], num_nodes=3).with_times([]).with_weights([])
    for options in ({"weighted": True}, {"seed_time": [0]}):
        assert graph.sample(backend.array([2]), [3], **options).nodes.tolist() == [2]
    assert graph.to_edges().shape == (2, 0)


@pytest.mark.parametrize(
    ("build", "arrays", "options", "error", "text"),
    [
        ("from_edges", ([0, 1], [1]), {}, ValueError, "one length, got 2 and 1"),
        ("from_edges", ([0, 5], [1, 1]), {"num_nodes": 5}, IndexError, r"src in \[0, 5\), got 5"),
        ("from_edges", ([0], [-2]), {}, IndexError, "dst.*got -2"),
        ("from_edges", ([0.5], [1]), {}, TypeError, "src to hold integers"),
        ("from_edges", ([[0]], [[1]]), {}, ValueError, "1-D"),
        ("from_edges", ([0], [1]), {"num_nodes": -1}, ValueError, "num_nodes.*got -1"),
        ("from_edges", ([0], [10**15]), {}, MemoryError, "Wanted 8000000000000016 bytes"),
        ("from_edges", ([2], [1]), {"num_nodes": (2, 9)}, IndexError, r"src in \[0, 2\), got 2"),
        ("from_edges", ([1], [2]), {"num_nodes": (9, 2)}, IndexError, r"dst in \[0, 2\), got 2"),
        ("from_edges", ([0], [0]), {"num_nodes": (-1, 2)}, ValueError, "got -1"),
        ("from_edges", ([0], [0]), {"num_nodes": (1, 2, 3)}, TypeError, "num_nodes"),
        ("from_edges", ([0], [1]), {"weight": [-1.0]}, ValueError, "weight.*got -1 for edge 0"),
        ("from_edges", ([0], [1]), {"weight": [np.nan]}, ValueError, "weight.*finite.*nan"),
        ("from_edges", ([0], [1]), {"weight": [1, 2]}, ValueError, r"weight.*edge \(1\)"),
        ("from_edges", ([0], [1]), {"time": [1.0]}, TypeError, "time to hold integer times"),
        ("from_edges", ([0], [1]), {"time": [2**63]}, ValueError, "time to fit int64"),
        ("from_edges", ([0], [1]), {"time": [[1]]}, ValueError, r"time.*edge \(1\)"),
        ("from_csc", ([0, 2, 1, 3], [0] * 3), {}, ValueError, "decrease, got 1 after 2"),
        ("from_csc", ([1, 1], [0]), {}, ValueError, "got 1 to 1"),
        ("from_csc", ([0, 1], [0, 0]), {}, ValueError, r"\(2\), got 0 to 1"),
        ("from_csc", ([0, 1], [1]), {}, IndexError, r"indices in \[0, 1\)"),
        ("from_csc", ([0.0, 1.0], [0]), {}, TypeError, "indptr"),
        ("from_csc", ([0, 1], [0]), {"weight": [np.inf]}, ValueError, "from_csc.*weight.*inf"),
        ("from_csc", ([0, 1], [0]), {"time": [0.5]}, TypeError, "from_csc.*time"),
        ("from_tables", ([0], []), {}, TypeError, "tables"),
    ],
)
def test_bad_graphs_are_refused(device, build, arrays, options, error, text):
    with pytest.raises(error, match=text):
        getattr(hs.Graph, build)(*(torch.tensor(a, device=device) for a in arrays), **options)


@pytest.mark.parametrize(
    ("indptr", "indices", "edge_ids", "text"),
    [
        ([0, 9, 2], [1, 0], [0, 1], "indptr"),
        ([0, 1, 2], [7, 0], [0, 1], "indices.*7"),
        ([0, 1, 2], [1, 0], [0, 8], "edge_ids.*8"),
    ],
)
def test_sampling_names_the_damage_that_it_meets(backend, indptr, indices, edge_ids, text):
    graph = hs.Graph.from_tables(*map(backend.table, (indptr, indices, edge_ids)))
    with pytest.raises(ValueError, match=f"damaged.*{text}"):
        graph.sample(backend.array([0]), [2, 2])
    with pytest.raises((ValueError, IndexError), match=text):
        graph.validate()


@pytest.mark.parametrize("skew", [1, 1000])
def test_the_build_needs_at_most_half_its_result_on_top(tmp_path, skew):
    code = """
        import sys
        from pathlib import Path
        import numpy as np
        import hopstore as hs

        def status(field):
            return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) * 1024

        dst = (1e5 * np.random.default_rng(0).random(12_000_000) ** int(sys.argv[1])).astype("i4")
        hs.set_num_threads(2)
        Path("/proc/self/clear_refs").write_text("5")
        before = status("VmRSS:")
        graph = hs.Graph.from_edges(dst[::-1], dst)
        result = graph.indptr.nbytes + graph.indices.nbytes + graph.edge_ids.nbytes
        print((status("VmHWM:") - before) / result)
    """
    assert 1 <= float(process_support.run(tmp_path, code, skew)) <= 1.5


@pytest.mark.skipif(
    os.environ.get("HOPSTORE_LARGE_TESTS") != "1", reason="needs 9 GB: set HOPSTORE_LARGE_TESTS=1"
)
def test_edge_ids_pass_two_to_the_31(tmp_path):
    count = 2**31 + 10
    # Sparse files: their zeros take no room.
    src, dst = (np.memmap(tmp_path / name, np.int32, "w+", shape=count) for name in "ab")
    src[-3:], dst[-3:] = [5, 6, 7], 9

    sample = hs.Graph.from_edges(src, dst, num_nodes=10).sample([9], [-1])

    assert sample.nodes.tolist() == [9, 5, 6, 7]
    assert sample.edge_ids.tolist() == [count - 3, count - 2, count - 1]
