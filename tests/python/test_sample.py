from collections import Counter
from itertools import product
from math import comb

import numpy as np
import pytest
import torch
from backends import DEVICE, HOST
from numpy.testing import assert_array_equal

import hopstore as hs


def star(degree):
    """Edge i runs from node i + 1 to node 0."""
    return hs.Graph.from_edges(np.arange(1, degree + 1), np.zeros(degree, np.int64))


def draws(degree, fanout, count, **options):
    """[count, fanout] The picks of `count` copies of a star's centre."""
    sample = star(degree).sample(np.zeros(count, np.int64), [fanout], **options)
    return sample.edge_ids.reshape(count, fanout)


def assert_uniform(counts):
    """A chi-squared test, in both directions, at about five deviations."""
    counts = np.asarray(counts, float)
    statistic, freedom = ((counts - counts.mean()) ** 2).sum() / counts.mean(), len(counts) - 1
    assert abs(statistic - freedom) < 5 * (2 * freedom) ** 0.5


def bits_of(backend, sample):
    arrays = map(backend.to_numpy, (sample.nodes, sample.src, sample.dst, sample.edge_ids))
    return np.concatenate(
        [*arrays, sample.nodes_per_hop + sample.edges_per_hop], dtype="i8", casting="no"
    )


def check_against_the_rules(src, dst, seeds, fanouts, replace, sample):
    """Replays the sample's picks in a plain loop, which must then give the same sample."""
    picks = iter(sample.edge_ids.tolist())
    nodes, edges, nodes_per_hop, edges_per_hop = list(seeds), [], [len(seeds)], []
    for fanout in fanouts:
        end, before = len(nodes), len(edges)
        for position in range(end - nodes_per_hop[-1], end):
            incoming = np.flatnonzero(dst == nodes[position]).tolist()
            repeats = replace and fanout >= 0 and incoming
            count = (
                len(incoming) if fanout < 0 else fanout if repeats else min(fanout, len(incoming))
            )
            chosen = [next(picks) for _ in range(count)]
            assert set(chosen) <= set(incoming)
            assert repeats or len(set(chosen)) == count
            for edge in chosen:
                if src[edge] not in nodes:
                    nodes.append(src[edge])
                edges.append((nodes.index(src[edge]), position))
        nodes_per_hop.append(len(nodes) - end)
        edges_per_hop.append(len(edges) - before)
    assert sample.nodes.tolist() == nodes
    assert list(zip(sample.src.tolist(), sample.dst.tolist(), strict=True)) == edges
    assert (sample.nodes_per_hop, sample.edges_per_hop) == (nodes_per_hop, edges_per_hop)


@pytest.mark.parametrize("seed", range(80))
def test_a_sample_follows_the_rules(backend, seed):
    rng = np.random.default_rng(seed)
    num_nodes, spread = rng.integers(1, 80), rng.choice([1, 1000])
    src, dst = spread * rng.integers(num_nodes, size=(2, rng.integers(600)))
    seeds = (spread * rng.integers(num_nodes, size=rng.integers(8))).tolist()
    fanouts = rng.choice([-1, 0, 1, 2, 3, 5, 20, 70], size=rng.integers(5)).tolist()
    graph = backend.graph(src, dst, num_nodes * spread)
    options = {"seed": seed, "replace": seed % 3 == 0}

    sample = graph.sample(backend.array(seeds), fanouts, **options)

    check_against_the_rules(src, dst, seeds, fanouts, options["replace"], sample)
    on_host = HOST.graph(src, dst, num_nodes * spread).sample(seeds, fanouts, **options)
    assert_array_equal(bits_of(backend, sample), bits_of(HOST, on_host))


def test_repeated_seeds_each_keep_a_row_and_their_edges(backend):
    graph = backend.graph([3, 1, 2, 4, 0, 2], [1, 0, 0, 3, 2, 1])
    sample = graph.sample(torch.tensor([0, 0], device=backend.device), [-1, -1])
    assert isinstance(sample.nodes, torch.Tensor)
    assert sample.nodes.tolist() == [0, 0, 1, 2, 3]
    assert sample.edge_index.tolist() == [[2, 3, 2, 3, 4, 3, 0], [0, 0, 1, 1, 2, 2, 3]]


def test_each_pair_of_four_edges_is_equally_likely():
    by_position = draws(4, 2, 60_000)
    graph = star(4)
    by_seed = [graph.sample([0], [2], seed=seed).edge_ids for seed in range(60_000)]
    for picks in (by_position, by_seed):
        counts = Counter(map(tuple, np.sort(picks).tolist()))
        assert len(counts) == 6
        assert all(abs(count - 10_000) <= 400 for count in counts.values())


@pytest.mark.parametrize(("degree", "fanout"), [(12, 5), (20, 18), (68, 66)])
def test_every_subset_is_equally_likely(degree, fanout):
    subsets = comb(degree, fanout)
    keys = np.random.default_rng(0).integers(2**50, size=degree)
    counts = np.unique(keys[draws(degree, fanout, 40 * subsets)].sum(1), return_counts=True)[1]
    assert len(counts) == subsets
    assert_uniform(counts)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("fanout", [1, 10, 500])
def test_a_hub_of_degree_40000_is_sampled_evenly(fanout, replace):
    picks = draws(40_000, fanout, 1_000_000 // fanout, replace=replace).ravel()
    assert abs((picks < 25_536).mean() - 25_536 / 40_000) < 0.002
    assert_uniform(np.bincount(picks, minlength=40_000))


def test_draws_are_independent_of_each_other_and_of_other_positions_and_seeds():
    picks = draws(16, 3, 200_000, replace=True)
    next_seed = draws(16, 3, 200_000, replace=True, seed=1)
    for triple in (picks.T, (picks[:-1:2, 0], picks[1::2, 0], next_seed[:-1:2, 0])):
        assert_uniform(np.bincount(np.ravel_multi_index(triple, (16, 16, 16))))


def test_nearly_all_of_a_hub_is_picked_without_repeats():
    assert len(np.unique(draws(400_000, 399_000, 1))) == 399_000


@pytest.mark.parametrize("replace", [False, True])
def test_the_bits_depend_on_the_seed_and_not_on_threads_or_device(backend, replace):
    rng = np.random.default_rng(0)
    graph = hs.Graph.from_edges(*rng.integers(100_000, size=(2, 2_000_000)))
    seeds, placed = rng.integers(100_000, size=1024), graph.to(backend.place)
    hs.set_num_threads(1)
    expected = graph.sample(seeds, [10, 10], seed=5, replace=replace)
    for threads in (2, 8):
        hs.set_num_threads(threads)
        sample = placed.sample(backend.array(seeds), [10, 10], seed=5, replace=replace)
        assert_array_equal(bits_of(backend, sample), bits_of(HOST, expected))
    other = graph.sample(seeds, [10, 10], seed=6, replace=replace)
    assert not np.array_equal(other.edge_ids[:100], expected.edge_ids[:100])


@pytest.mark.parametrize("way", ["weighted", "disjoint", "uniform", "last"])
def test_weights_trees_and_time_give_the_same_bits_on_any_threads_or_device(backend, way):
    rng = np.random.default_rng(0)
    (src, dst), time = rng.integers(500, size=(2, 8000)), rng.integers(100, size=8000)
    weight, seeds = rng.random(8000) * (time % 2), rng.integers(500, size=1024)
    graph = hs.Graph.from_edges(src, dst, weight=weight, time=time)
    options = {way: True}
    if way in ("uniform", "last"):
        options = {"strategy": way, "seed_time": seeds % 100}
    hs.set_num_threads(1)
    expected = graph.sample(seeds, [3, 2], seed=5, **options)
    hs.set_num_threads(8)
    placed = {k: backend.array(v) if k == "seed_time" else v for k, v in options.items()}
    sample = graph.to(backend.place).sample(backend.array(seeds), [3, 2], seed=5, **placed)

    assert_array_equal(bits_of(backend, sample), bits_of(HOST, expected))
    ids, trees = expected.edge_ids, expected.batch
    assert_array_equal(expected.nodes[expected.edge_index], [src[ids], dst[ids]])
    if way == "weighted":
        assert sample.batch is None and weight[ids].all()
    else:
        assert_array_equal(backend.to_numpy(sample.batch), trees)
        assert_array_equal(trees[:1024], range(1024))
        assert_array_equal(trees[expected.src], trees[expected.dst])
        assert (time[ids] <= seeds[trees[expected.dst]] % 100).all() == (way != "disjoint")


def test_last_takes_the_latest_edges_up_to_each_seeds_time(backend):
    graph = star(4).with_times([30, 10, 40, 20]).to(backend.place)
    seeds, times = backend.array([0, 0, 0]), backend.array([30, 9, 10])
    sample = graph.sample(seeds, [2], seed_time=times, strategy="last")
    assert (sample.edge_ids.tolist(), sample.batch.tolist()) == ([3, 0, 1], [0, 1, 2, 0, 0, 2])
    for arguments, error, text in [
        ({"seed_time": [1.0, 2, 3]}, TypeError, "seed_time to hold integer times"),
        ({"seed_time": [1]}, ValueError, r"seed_time.*\(3\)"),
        ({"seed_time": times, "weighted": True}, ValueError, "no seed times.*weighted"),
    ]:
        with pytest.raises(error, match=text):
            graph.with_weights([1] * 4).sample(seeds, [2], **arguments)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("fanout", "replace"), [*product([-1, 64, 65, 39_000], [False, True]), (10**7, False)]
)
def test_a_gpu_picks_from_a_hub_as_the_cpu_does(fanout, replace):
    arguments = [fanout, 2], 3, replace
    graph, seeds = star(40_000), [0, 7, 0]
    sample = graph.to(DEVICE.place).sample(DEVICE.array(seeds), *arguments)
    assert_array_equal(bits_of(DEVICE, sample), bits_of(HOST, graph.sample(seeds, *arguments)))


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"seeds": [10]}, IndexError, r"\[sample\] Expected seeds in \[0, 10\), got 10"),
        ({"seeds": [-1]}, IndexError, "seeds.*got -1"),
        ({"seeds": [1.0]}, TypeError, "seeds to hold integers"),
        ({"seeds": [[1]]}, ValueError, "seeds to be 1-D"),
        ({"seeds": None}, TypeError, "seeds"),
        ({"fanouts": 3}, TypeError, "fanouts to be a list"),
        ({"fanouts": [1.5]}, TypeError, "fanouts.*1.5"),
        ({"fanouts": [2**62], "replace": True}, MemoryError, "sample"),
        ({"seed": 0.5}, TypeError, "seed to be an integer"),
        ({"weighted": True}, ValueError, "weights"),
        ({"seed_time": [1]}, ValueError, "times"),
        ({"strategy": "last"}, ValueError, "seed times.*last"),
        ({"strategy": "first"}, ValueError, "strategy.*'first'"),
    ],
)
def test_bad_arguments_are_named_and_the_next_sample_works(backend, arguments, error, text):
    graph, arguments = star(9).to(backend.place), {"seeds": [0], "fanouts": [2], **arguments}
    if arguments["seeds"] is not None:
        arguments["seeds"] = backend.array(arguments["seeds"])
    with pytest.raises(error, match=text):
        graph.sample(**arguments)
    assert graph.sample(backend.array([0]), [-1]).nodes.tolist() == list(range(10))
