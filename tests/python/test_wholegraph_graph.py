"""Sampling, the operations on subgraphs, and GraphStructure."""

import random

import numpy as np
import pytest
import torch
from wholegraph_support import TYPES, assert_equal, holding, refuses, run

import hopstore.compat.pylibwholegraph.torch as wg
from hopstore.compat.pylibwholegraph.torch import graph_ops, wholegraph_ops

integers = wholegraph_ops.generate_random_positive_int_cpu
exponentials = wholegraph_ops.generate_exponential_distribution_negative_float_cpu
unweighted = wholegraph_ops.unweighted_sample_without_replacement
weighted = wholegraph_ops.weighted_sample_without_replacement

DEGREES = [100, 100, 0, 3, 9, 5, 1, 20]
ROW_PTR = np.cumsum([0, *DEGREES])
COLUMNS = np.random.default_rng(0).integers(8, size=ROW_PTR[-1], dtype="int32")
WEIGHTS = np.random.default_rng(1).uniform(0.1, 2, size=ROW_PTR[-1]).astype("float32")


def test_random_numbers_are_wholegraphs():
    assert integers(42, 0, 3).tolist() == [565663470, 1096742736, 357083581]
    assert integers(42, 54, 3).tolist() == [361257055, 1510115443, 1723134838]
    np.testing.assert_allclose(exponentials(42, 0, 3), [-1.2037407, -1.3407638, -0.802224], 1e-6)
    np.testing.assert_allclose(exponentials(42, 54, 2), [-0.7274463, -0.04842734], 1e-6)
    assert (integers(-1, 0, 0).dtype, exponentials(1, 0, 0).dtype) == (torch.int32, torch.float32)
    refuses(ValueError, integers, 0, 0, -1)


def _positions(seed, i, node, count, by_weight):
    """What centre `i` picks of its edges, for a `count` of at most 96."""
    start, degree = ROW_PTR[node], DEGREES[node]
    left = list(range(degree))
    if count <= 0 or degree <= count:
        return left
    if by_weight:
        keys = [exponentials(seed, i * 128 + t, 1).item() / WEIGHTS[start + t] for t in left]
        return sorted(left, key=lambda t: -keys[t])[:count]
    picks = []
    for j in range(count):
        r = integers(seed, i * 32 + j, 1).item() % (degree - j)
        picks.append(left[r])
        left[r] = left[degree - 1 - j]
    return picks


def _hop(seed, centers, count, by_weight):
    picks = [_positions(seed, i, node, count, by_weight) for i, node in enumerate(centers)]
    edges = [ROW_PTR[node] + t for node, some in zip(centers, picks, strict=True) for t in some]
    counts = list(map(len, picks))
    return np.cumsum([0, *counts]), COLUMNS[edges], np.repeat(range(len(counts)), counts), edges


def _graph(comm, kind="chunked", location="cuda"):
    graph = wg.GraphStructure()
    graph.set_csr_graph(holding(comm, ROW_PTR, kind, location), holding(comm, COLUMNS, kind))
    graph.set_edge_attribute("w", holding(comm, WEIGHTS, kind, location))
    return graph


def _one_hop(comm, device):
    seed, centers = 2**63 + comm.get_rank(), [4, 2, 7, 4, 3, 5]
    expected = {(n, w): _hop(seed, centers, n, w) for n in (5, 0, -1) for w in (False, True)}
    for kind, location in zip(TYPES, ["cpu", "cuda"] * 2, strict=True):
        graph = _graph(comm, kind, location)
        csr, weights = (graph.csr_row_ptr.wmb_tensor, graph.csr_col_ind), graph.edge_attributes["w"]
        for (count, by_weight), arrays in expected.items():
            rest = torch.tensor(centers), count, seed, True, True
            found = weighted(*csr, weights, *rest) if by_weight else unweighted(*csr, *rest)
            assert [t.dtype for t in found] == [torch.int32] * 3 + [torch.int64]
            for tensor, array in zip(found, arrays, strict=True):
                assert str(tensor.device) == device
                assert_equal(tensor, array)

    sample = graph.unweighted_sample_without_replacement_one_hop
    *_, edges = found = sample([0, 1], 5, random_seed=42, need_edge_output=True)
    assert len(found) == 3 and len(sample([0], 5)) == 2
    assert_equal(edges, [70, 92, 68, 27, 7, 156, 160, 161, 134, 162])
    random.seed(3)
    drawn = random.Random(3).getrandbits(64)
    assert_equal(sample([0], 5)[1], _hop(drawn, [0], 5, False)[1])
    assert [t.tolist() for t in sample([], 5)] == [[0], []]

    for error in (IndexError, ValueError):
        refuses(error, sample, [8], 5)
    refuses(AssertionError, sample, [[0]], 5)
    refuses(AssertionError, weighted, *csr, weights.get_sub_tensor([1], [-1]), [0], 5)
    refuses(ValueError, weighted, *csr, holding(comm, -WEIGHTS), [0], 5)
    refuses(RuntimeError, unweighted, csr[1], csr[1], [0], 5)
    refuses(TypeError, unweighted, torch.tensor(ROW_PTR), csr[1], [0], 5)


@pytest.mark.parametrize("size", [1, 3])
def test_samples_follow_wholegraphs_stream(size, device):
    run(size, device, _one_hop)


def _layers(comm, device):
    graph = _graph(comm)
    assert (graph.node_count, graph.edge_count) == (8, 238)
    for name in (None, "w"):
        sample = graph.multilayer_sample_without_replacement
        nodes, edge_index, row_ptr, columns = sample([6, 3], [2, 4], name, random_seed=5)
        assert [len(part) for part in (nodes, edge_index, row_ptr, columns)] == [3, 2, 2, 2]
        assert_equal(nodes[2], known := [6, 3])
        seeds = random.Random(5)
        for layer, count in [(1, 2), (0, 4)]:
            offsets, found, centers, _ = _hop(seeds.getrandbits(64), known, count, name)
            known = list(dict.fromkeys([*known, *found]))
            mapping = [known.index(node) for node in found]
            assert nodes[layer].dtype == edge_index[layer].dtype == torch.int32
            assert_equal(nodes[layer], known)
            assert_equal(edge_index[layer], [mapping, centers])
            assert_equal(row_ptr[layer], offsets)
            assert_equal(columns[layer], mapping)

    refuses(IndexError, sample, [2**32 + 1], [2]).match(str(2**32 + 1))
    refuses(AssertionError, sample, [0], [2], "absent")
    refuses(AssertionError, graph.set_edge_attribute, "w", graph.csr_col_ind)
    refuses(AssertionError, graph.set_node_attribute, "x", graph.csr_row_ptr)
    refuses(AssertionError, graph.set_csr_graph, graph.csr_col_ind, graph.csr_col_ind)
    refuses(ValueError, wg.GraphStructure().multilayer_sample_without_replacement, [0], [1])
    graph.set_node_attribute("x", features := holding(comm, np.zeros((8, 2))))
    assert graph.node_attributes == {"x": features}


def test_graph_structure_puts_the_seeds_last(device):
    run(2, device, _layers)


def _subgraph_ops(comm, device):
    for dtype in (torch.int32, torch.int64):
        targets, neighbors = (torch.tensor(x, dtype=dtype) for x in ([5, -1, 5], [9, 5, -1, 2, 9]))
        unique, mapping = graph_ops.append_unique(targets, neighbors, True)
        assert (unique.dtype, mapping.dtype, str(unique.device)) == (dtype, torch.int32, device)
        assert_equal(unique, [5, -1, 5, 9, 2])
        assert_equal(mapping, [3, 0, 1, 4, 3])
        assert_equal(graph_ops.append_unique(targets[:0], neighbors), [9, 5, -1, 2])

        row_ptr, columns = (torch.tensor(x, dtype=dtype) for x in ([0, 2, 2, 3], [1, 0, 1]))
        rows, looped = graph_ops.add_csr_self_loop(row_ptr, columns)
        assert (looped.dtype, str(looped.device)) == (dtype, device)
        assert_equal(rows, [0, 3, 4, 6])
        assert_equal(looped, [0, 1, 0, 1, 2, 1])
    refuses(RuntimeError, graph_ops.append_unique, targets.int(), neighbors)
    refuses(AssertionError, graph_ops.append_unique, targets[None], neighbors)
    refuses(ValueError, graph_ops.add_csr_self_loop, row_ptr, columns[:2])


def test_append_unique_and_self_loops(device):
    run(1, device, _subgraph_ops)
