"""GraphLearn's sampler, against plain loops."""

import copy
import itertools
import warnings
from collections import Counter

import numpy as np
import pytest
import torch
from glt_sampling_support import (
    COUNTS,
    TYPES,
    check_layers,
    check_row,
    check_sample,
    device_of,
    each_place,
    random_dataset,
    refused,
    stored_rows,
)

import hopstore as hs
from hopstore.compat import graphlearn_torch as glt
from hopstore.compat.graphlearn_torch.data import CSRTopo, Graph, Topology
from hopstore.compat.graphlearn_torch.sampler import NeighborSampler, NodeSamplerInput


def cases(mode, typed):
    rng = np.random.default_rng(typed)
    for edge_dir in ["out", "in"] * (15 if mode == "CPU" else 2):
        yield rng, edge_dir, *random_dataset(rng, typed, edge_dir, mode)


def random_seeds(rng):
    """With repeats, and some beyond the graph."""
    return rng.choice([*range(16), 2**40, 2**62], rng.integers(9)).tolist()


def random_fanouts(rng, hops):
    return rng.choice([-3, -1, 0, 1, 2, 2, 3], hops).tolist()


def test_upstreams_example():
    indices = [0, 1, 1, 3, 2, 4, 5]
    graph = Graph(CSRTopo(([0, 2, 4, 6, 7, 7, 7], indices), layout="CSR"), "CPU")
    out = NeighborSampler(graph, [2], "CPU", True).sample_from_nodes(torch.arange(5))
    assert (out.node.tolist(), out.row.tolist()) == (list(range(6)), indices)
    assert (out.col.tolist(), out.edge.tolist()) == ([0, 0, 1, 1, 2, 2, 3], list(range(7)))
    assert (out.num_sampled_nodes, out.num_sampled_edges) == ([5, 1], [7])

    older = NeighborSampler(graph, [2], torch.device("cuda:0"), False, False, "random")
    assert (older.with_weight, older.device) == (False, torch.device("cpu"))
    assert older.sample_from_nodes(np.arange(5)).edge is older.sample_one_hop([0], 1).edge is None
    (adj,) = older.sample_pyg_v1([3])[2]
    assert (adj.to("cpu").edge_index.tolist(), adj.to("cpu").e_id) == ([[1], [0]], None)


@each_place
@pytest.mark.parametrize("typed", [False, True])
def test_samples_from_nodes(mode, typed):
    for rng, edge_dir, dataset, edges in cases(mode, typed):
        hops = int(rng.integers(4))
        fanouts = {key: random_fanouts(rng, hops) for key in edges}
        given = fanouts
        if not typed or rng.integers(2):
            given = random_fanouts(rng, hops)
            fanouts = dict.fromkeys(edges, given)
        sampler = NeighborSampler(dataset.graph, given, with_edge=True, edge_dir=edge_dir, seed=1)
        for seed_type in COUNTS if typed else [None] * 3:
            seeds = random_seeds(rng)
            out = sampler.sample_from_nodes(NodeSamplerInput(torch.tensor(seeds), seed_type))
            check_sample(out, edges, edge_dir, seeds, seed_type, fanouts)
            assert out.device == (out.node[seed_type] if typed else out.node).device
            assert out.device == device_of(mode)
            assert not typed or (out.edge_types, out.input_type) == (TYPES, seed_type)


@each_place
def test_one_hop(mode):
    for rng, edge_dir, dataset, edges in cases(mode, typed=True):
        sampler = NeighborSampler(dataset.graph, with_edge=True, edge_dir=edge_dir, seed=2)
        for etype, fanout in zip(TYPES, random_fanouts(rng, 4), strict=True):
            seeds, rows = random_seeds(rng), stored_rows(edges[etype], edge_dir)
            out = sampler.sample_one_hop(seeds, fanout, etype)
            assert {(t.dtype, t.device) for t in vars(out).values()} == {
                (torch.int64, device_of(mode))
            }
            taken = iter(zip(out.nbr.tolist(), out.edge.tolist(), strict=True))
            for seed, count in zip(seeds, out.nbr_num.tolist(), strict=True):
                check_row(list(itertools.islice(taken, count)), rows[seed], fanout)
            assert not list(taken)


@each_place
def test_each_layer_expands_all_nodes_so_far(mode):
    for rng, edge_dir, dataset, edges in cases(mode, typed=False):
        fanouts = random_fanouts(rng, rng.integers(4))
        sampler = NeighborSampler(dataset.graph, fanouts, with_edge=True, edge_dir=edge_dir, seed=3)
        for seeds in random_seeds(rng), random_seeds(rng):
            check_layers(sampler.sample_pyg_v1(seeds), edges[None], edge_dir, seeds, fanouts)


@each_place
def test_draws_are_without_replacement_and_follow_the_weights(mode):
    weights, draws = [1, 2, 5, 0, 0], 4000 if mode == "CPU" else 600
    graph = Graph(Topology(([0] * 5, [4, 3, 2, 1, 0]), [9, 8, 7, 6, 5], weights[::-1]), mode)

    def drawn(fanout, with_weight):
        sampler = NeighborSampler(graph, with_weight=with_weight, seed=4)
        nbr = sampler.sample_one_hop([0] * draws, fanout).nbr
        return Counter(frozenset(row) for row in nbr.view(draws, fanout).tolist())

    for with_weight, w in (False, [1] * 5), (True, weights):
        counts, total = drawn(2, with_weight), sum(w)
        assert all(len(pair) == 2 for pair in counts)
        for a, b in itertools.combinations(range(5), 2):
            chance = w[a] * w[b] / total * (1 / (total - w[a]) + 1 / (total - w[b]))
            assert abs(counts[frozenset((a, b))] - chance * draws) <= 4 * (chance * draws) ** 0.5
    # Edges of weight 0 come last.
    assert set(drawn(4, True)) == {frozenset((0, 1, 2, last)) for last in (3, 4)}
    whole = NeighborSampler(graph, [5], with_edge=True, with_weight=True).sample_from_nodes([0])
    assert whole.edge.tolist() == [5, 6, 7, 8, 9]


def test_weights_apply_at_every_hop_and_to_the_types_that_have_them():
    edges = torch.tensor([[0, 0, 1, 1], [1, 2, 3, 4]])
    heavy = Graph(Topology(edges, None, [1, 1e-30, 1e-30, 1]), "CPU")
    sampler = NeighborSampler(heavy, [1, 1], with_weight=True, seed=5)
    graphs = {("a", "x", "a"): heavy, ("a", "y", "b"): Graph(Topology(edges), "CPU")}
    typed = NeighborSampler(graphs, [1], with_weight=True, seed=5)
    found = set()
    for _ in range(30):
        assert sampler.sample_from_nodes([0]).node.tolist() == [0, 1, 4]
        assert sampler.sample_pyg_v1([0])[1].tolist() == [0, 1, 4]
        node = typed.sample_from_nodes(NodeSamplerInput([0], "a")).node
        found.add((*node["a"].tolist(), *node["b"].tolist()))
    assert found == {(0, 1, 1), (0, 1, 2)}


@each_place
def test_each_sampler_has_a_generator_of_its_own(mode):
    topo = CSRTopo(np.random.default_rng(6).integers(900, size=(2, 20_000)))
    seeds = torch.arange(600 if mode == "CPU" else 20)

    def calls(sampler):
        return [sampler.sample_from_nodes(seeds).edge.tolist() for _ in range(2)]

    def make(seed, mode=mode):
        return NeighborSampler(Graph(topo, mode), [12, 2], with_edge=True, seed=seed)

    hs.set_num_threads(1)
    one, other, unseeded = make(7, "CPU"), make(8), make(None)
    first = calls(one)
    hs.set_num_threads(3)
    assert calls(make(7)) == first != calls(other) and first[0] != first[1]
    assert calls(copy.deepcopy(one)) == calls(one) != first
    torch.manual_seed(0)
    first = calls(unseeded)
    torch.manual_seed(0)
    assert calls(unseeded) == first and first[0] != first[1]


def test_a_direction_that_would_swap_two_node_types_warns():
    buys, near = TYPES[:2]
    for layout, own, other in ("CSR", "out", "in"), ("CSC", "in", "out"):
        graph = Graph(Topology(([0], [1]), layout=layout), "CPU")
        with pytest.warns(UserWarning, match=f"buys.*edge_dir='{other}', got {layout}"):
            NeighborSampler({near: graph, buys: graph}, [1], edge_dir=other)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            for graphs, edge_dir in ({buys: graph}, own), ({near: graph}, other), (graph, other):
                NeighborSampler(graphs, [1], edge_dir=edge_dir)


def test_bad_arguments_are_named():
    graph = Graph(CSRTopo(([0], [1])), "CPU")
    plain, graphs = NeighborSampler(graph, [1]), dict.fromkeys(TYPES[:2], graph)
    typed = NeighborSampler(graphs, [1])
    negative = Graph(Topology(([0], [1]), None, [-2.0]), "CPU")
    for call, text in [
        (lambda: NeighborSampler(graph.topo), "got Topology"),
        (lambda: NeighborSampler({"to": graph}), "got 'to'"),
        (lambda: NeighborSampler(graph, edge_dir="up"), "got 'up'"),
        (lambda: NeighborSampler(graph, with_weight=True), "edge_weights"),
        (lambda: NeighborSampler(graphs, {TYPES[0]: [1], TYPES[1]: [1, 2]}), r"\[1, 2\]"),
        (lambda: NeighborSampler(graphs, {TYPES[0]: [1]}), "none for.*near"),
        (lambda: NeighborSampler(graph).sample_from_nodes([0]), "num_neighbors"),
        (lambda: plain.sample_from_nodes([[0]]), r"shape \(1, 1\)"),
        (lambda: plain.sample_from_nodes([True]), "bools"),
        (lambda: typed.sample_from_nodes([0]), "got None"),
        (lambda: typed.sample_from_nodes(NodeSamplerInput([0], "x")), "got 'x'"),
        (lambda: typed.sample_one_hop([0], 1), "etype"),
        (lambda: typed.sample_pyg_v1([0]), "homogeneous"),
    ]:
        with refused(text):
            call()
    for call in plain.sample_from_nodes, plain.sample_pyg_v1, lambda s: plain.sample_one_hop(s, 1):
        with pytest.raises(IndexError, match="got -5 at position 1"):
            call([0, -5])
    with pytest.raises(ValueError, match=r"edge_weights.*-2"):
        NeighborSampler(negative, [1], with_weight=True).sample_from_nodes([0])

    class OwnHop(NeighborSampler):
        def sample_one_hop(self, *arguments):
            return super().sample_one_hop(*arguments)

    for call in [
        OwnHop(graph, [1]).sample_from_nodes,
        plain.sample_from_edges,
        plain.subgraph,
        plain.sample_prob,
        glt.sampler.NegativeSampling,
        glt.sampler.EdgeSamplerInput,
        glt.loader.LinkNeighborLoader,
        glt.distributed.DistDataset,
        glt.partition.RandomPartitioner,
    ]:
        with pytest.raises(NotImplementedError):
            call([0])
