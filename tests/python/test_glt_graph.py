"""GraphLearn's topologies and graphs."""

import copy
import itertools
import pickle
import warnings

import numpy as np
import pytest
import torch
from glt_sampling_support import each_place, refused, sent

import hopstore as hs
from hopstore.compat import _placement
from hopstore.compat import graphlearn_torch as glt
from hopstore.compat.graphlearn_torch.data import CSRTopo, Graph, Topology

ROW, COL = [0, 0, 1, 1, 2, 2, 2, 3], [0, 1, 1, 3, 2, 3, 4, 5]


def lists(arrays):
    return [None if array is None else array.tolist() for array in arrays]


def pointer(ids, count=None):
    count = max(ids, default=-1) + 1 if count is None else count
    return [sum(i < node for i in ids) for node in range(count + 1)]


def columns(edges):
    return [[edge[i] for edge in edges] for i in range(4)]


def in_layout(edges, layout, count=None):
    """(row side, column side, ids, weights) of (row, col, id, weight)s that are in its order."""
    row, col, ids, weights = columns(edges)
    row = pointer(row, count) if layout == "CSR" else row
    return [row, pointer(col, count) if layout == "CSC" else col, ids, weights]


def sorted_for(edges, layout):
    return sorted(edges, key=lambda e: e[:2] if layout == "CSR" else e[1::-1])


def test_every_pair_of_layouts():
    rng = np.random.default_rng(0)
    cases = itertools.product(["COO", "CSR", "CSC"], ["CSR", "CSC"], [0, 1, 4, 40], [False, True])
    for given, stored, count, has_ids in cases:
        row, col = rng.integers(7, size=(2, count)).tolist()
        if given != "COO":  # Grouped, but not sorted within a group.
            (row if given == "CSR" else col).sort()
        ids = rng.integers(99, size=count).tolist() if has_ids else range(count)
        edges = list(zip(row, col, ids, rng.integers(9, size=count).tolist(), strict=True))
        *sides, ids, weights = map(np.array, in_layout(edges, given, count=9))
        topo = Topology(sides, ids if has_ids else None, weights, given.lower(), stored.lower())

        kept = edges if given == stored else sorted_for(edges, stored)
        own = in_layout(kept, stored, count=9 if given == stored else None)
        indptr, indices = own[:2] if stored == "CSR" else own[1::-1]
        arrays = topo.indptr, topo.indices, topo.edge_ids, topo.edge_weights
        assert lists(arrays) == [indptr, indices, *own[2:]]
        assert [array.dtype for array in arrays] == [torch.int64] * 3 + [torch.float32]
        assert (topo.row_count, topo.edge_count, topo.layout) == (len(indptr) - 1, count, stored)
        assert topo.degrees.tolist() == np.diff(indptr).tolist()
        assert lists(topo.to_coo()) == columns(kept)
        for layout, got in ("CSR", topo.to_csr()), ("CSC", topo.to_csc()):
            other = in_layout(sorted_for(kept, layout), layout)
            assert lists(got) == (own if layout == stored else other)
        if stored == "CSR":
            older = CSRTopo(tuple(sides), ids if has_ids else None, given)
            assert lists(older.to_coo()) == lists(topo.to_coo()[:3])
            assert lists(older.to_csc()) == lists(topo.to_csc()[:3])


def test_the_sort_is_stable_at_any_size_skew_and_thread_count():
    rng = np.random.default_rng(1)
    for count, rows, cols in (150_000, 5000, 40), (70_000, 300_000, 2**62), (70_000, 2, 2**23):
        row = (rng.random(count) ** 4 * rows).astype(np.int64)
        col = rng.integers(cols, size=count)
        order = np.lexsort((col, row))
        for threads in 1, 3:
            hs.set_num_threads(threads)
            topo = CSRTopo(np.stack([row, col], axis=1).T)
            np.testing.assert_array_equal(topo.edge_ids, order)
            np.testing.assert_array_equal(topo.indices, col[order])
            np.testing.assert_array_equal(topo.degrees, np.bincount(row))


def test_upstreams_example_and_argument_forms():
    for edges in torch.tensor([ROW, COL]), np.array([ROW, COL], "int32"), (ROW, np.float32(COL)):
        topo = CSRTopo(edges)
        assert topo.indptr.tolist() == topo["indptr"].tolist() == [0, 2, 4, 7, 8]
    by_column = [[0, 0, 1, 2, 1, 2, 2, 3], [0, 1, 3, 4, 6, 7, 8], [0, 1, 2, 4, 3, 5, 6, 7]]
    assert lists(topo.to_csc()) == by_column
    assert lists(Topology((ROW, COL), None, "COO", "CSC").to_csc()) == [*by_column, None]
    assert Topology(by_column[:2], None, "CSC", layout="CSR").indices.tolist() == COL
    topo["note"] = 3
    assert (topo.note, topo["absent"]) == (3, None) and not isinstance(topo, Topology)

    indices = np.array(COL)
    assert CSRTopo(([0, 8], indices), layout="CSR").indices.data_ptr() == indices.ctypes.data


def test_bad_edges_are_named():
    for arguments, text in [
        ([torch.zeros(3, 2)], r"shape \(3, 2\)"),
        ([(ROW, COL, COL)], "3 items"),
        ([(ROW, COL[1:])], "8 and 7"),
        ([([0, -2], [1, 1])], "row.*-2 at position 1"),
        ([([0, 2], [-1, 1])], "col.*-1 at position 0"),
        ([([0.5], [1])], "whole numbers, got 0.5"),
        ([(ROW, COL), [1]], r"edge_ids.*\(8\), got 1"),
        ([([0], [0]), [-4]], "edge_ids.*-4"),
        ([(ROW, COL), None, [1.0]], r"edge_weights.*\(8\), got 1"),
        ([([], []), None, None, "CSR"], "indptr.*none"),
        ([([1, 8], COL), None, None, "CSR"], "1 to 8"),
        ([([0, 9], COL), None, None, "CSR"], "0 to 9"),
        ([(ROW, [0, 9, 8]), None, None, "CSC"], "8 after 9 at position 2"),
        ([([0, 1], [-3]), None, None, "CSR"], "indices.*-3"),
    ]:
        with refused(text):
            Topology(*arguments)
    for options in {"input_layout": "ELL"}, {"layout": "COO"}:
        with pytest.raises(RuntimeError, match=r"got '(ELL|COO)'"):
            Topology((ROW, COL), **options)
    with refused("'GPU'"):
        Graph(CSRTopo((ROW, COL)), "GPU")
    with refused("got list"):
        Graph([ROW, COL])


def test_sharing_is_in_place_and_only_multiprocessing_passes_handles():
    indices = torch.tensor(COL)
    topo = Topology(([0, 8], indices), None, np.ones(8), "CSR")
    assert not indices.is_shared()
    assert topo.share_memory_() is None
    assert topo.indices is indices and all(array.is_shared() for array in topo.to_csr())
    graph = Graph(topo, "CPU")
    graph.lazy_init()
    twins = [sent(topo), sent(graph).topo]
    copies = [pickle.loads(pickle.dumps(topo)), copy.deepcopy(graph).topo]
    indices[0] = 7
    assert [int(each.indices[0]) for each in twins + copies] == [7, 7, 0, 0]


@each_place
def test_a_graph_counts_and_offers_both_topologies(mode):
    for topo in CSRTopo((ROW, COL)), Topology((ROW, COL), layout="CSC"), CSRTopo(([], [])):
        graph = Graph(topo=topo, mode=mode.lower())
        assert (graph.mode, graph.device) == (mode, None)
        counts = topo.row_count, len(set(topo.indices.tolist())), topo.edge_count
        assert (graph.row_count, graph.col_count, graph.edge_count) == counts
        assert graph.device == (None if mode == "CPU" else 0)
        handler = graph.graph_handler
        assert (handler.get_row_count(), handler.get_col_count(), handler.get_mode()) == (
            *counts[:2],
            mode,
        )
        assert graph.lazy_init() is None and graph.graph_handler is handler
        assert (type(graph.topo), type(graph.csr_topo)) == (Topology, CSRTopo)
        assert graph.topo.indices is topo.indices is graph.export_topology()[1]
        assert lists(graph.csr_topo.to_csr()) == lists(topo.to_csr()[:3])
        assert graph.share_ipc() == (topo, mode)
        rebuild, (handle,) = glt.data.reduce_graph(graph)
        assert rebuild is glt.data.rebuild_graph
        for twin in rebuild(handle), sent(graph):
            assert (twin.mode, twin.device, twin.edge_count) == (mode, None, topo.edge_count)
    assert Graph(CSRTopo(([0, 0, 1], [2**62, 5, 5])), mode).col_count == 2


@each_place
def test_only_the_mode_cuda_copies_the_edges(mode):
    graph = Graph(CSRTopo((ROW, COL)), mode)
    sampler = glt.sampler.NeighborSampler(graph, [-1])
    assert sampler.sample_from_nodes([3]).node.tolist() == [3, 5]
    graph.csr_topo.indices[-1] = 4
    assert sampler.sample_from_nodes([3]).node.tolist() == [3, 5 if mode == "CUDA" else 4]


@pytest.mark.gpu
def test_graphs_follow_their_devices(two_gpus):
    topo = CSRTopo(torch.tensor([ROW, COL], device="cuda:0"))
    with refused(r"a device in \[0, \d+\), got 99"):
        Graph(topo, "CUDA", 99)
    for mode in "ZERO_COPY", "CUDA":
        graph = Graph(topo, mode)
        with torch.cuda.device(1):
            assert (graph.edge_count, graph.device) == (8, 1)
        for device in "cuda:1", "cuda:0", "cpu":
            node = glt.sampler.NeighborSampler(graph, [-1], device).sample_from_nodes([3]).node
            assert (node.tolist(), node.device) == ([3, 5], torch.device(device))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_all_modes_use_the_host_and_cuda_warns_once():
    _placement._warn_of_host_memory.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for mode in "ZERO_COPY", "CUDA", "CUDA":
            graph = Graph(CSRTopo((ROW, COL)), mode, 3)
            node = glt.sampler.NeighborSampler(graph, [2]).sample_from_nodes([3]).node
            assert (graph.mode, graph.device, node.tolist()) == (mode, 3, [3, 5]) and node.is_cpu
    assert ["host memory" in str(warning.message) for warning in caught] == [True]


def test_sort_by_in_degree():
    rng = np.random.default_rng(2)
    topo = CSRTopo(rng.integers(20, size=(2, 50)))
    nodes, degrees = topo.row_count, topo.degrees.tolist()
    order = sorted(range(nodes), key=lambda node: -degrees[node]) + list(range(nodes, 25))
    for x in torch.arange(50.0).view(2, 25).T, torch.arange(25) * 1j:
        before = x.clone()
        for ratio in 0, 0.5, 1:
            torch.manual_seed(3)
            hot = [order[i] for i in torch.randperm(int(nodes * ratio))]
            torch.manual_seed(3)
            rows, old2new = glt.data.sort_by_in_degree(x, ratio, topo=topo)
            assert torch.equal(rows, x[hot + order[len(hot) :]]) and torch.equal(rows[old2new], x)
        assert torch.equal(glt.data.sort_by_in_degree(x, topo)[0], x[order])
        assert torch.equal(x, before)
    assert glt.data.sort_by_in_degree(x, 0.5, None) == (x, None)
    with refused(rf"{nodes} nodes, got shape \(3,\)"):
        glt.data.sort_by_in_degree(x[:3], 0, topo)
    with refused("1.5"):
        glt.data.sort_by_in_degree(x, 1.5, topo)


def test_typing_and_utils():
    reverse = glt.typing.reverse_edge_type
    assert reverse(("a", "to", "b")) == ("b", "rev_to", "a")
    assert reverse(("b", "rev_to", "a")) == ("a", "to", "b")
    assert reverse(("a", "rev_to", "a")) == ("a", "rev_to", "a")
    assert (glt.typing.as_str(("a", "to", "b")), glt.typing.as_str("a")) == ("a__to__b", "a")
    assert glt.utils.tensor_equal_with_device(
        glt.utils.id2idx([3, 0, 1]), torch.tensor([1, 2, 0, 0])
    )
    assert not glt.utils.tensor_equal_with_device(torch.ones(1), torch.ones(1, device="meta"))
    converted = glt.utils.convert_to_tensor({"a": (np.arange(3)[::-1], None)}, torch.float32)
    assert lists(converted["a"]) == [[2.0, 1.0, 0.0], None]
    with refused("-1"):
        glt.utils.id2idx([-1])
