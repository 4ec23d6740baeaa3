"""Node batches follow the rules of sampling, with types, weights, time and subgraphs."""

import json
import os
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import permutations
from math import prod

import numpy as np
import process_support
import pytest
import torch
from backends import OF_GRAPHS, as_params
from torch_geometric.data import Data, HeteroData
from typed_support import Rules, ends_of, only, placed, plain, random_graph, star, stores_of

from hopstore.pyg import NeighborLoader

WAYS = [
    {},
    {"disjoint": True},
    {"weight_attr": "weight"},
    {"weight_attr": "weight", "disjoint": True},
    {"time_attr": "born"},
    {"time_attr": "born", "temporal_strategy": "last"},
    {"time_attr": "stamp"},
    {"time_attr": "stamp", "temporal_strategy": "last"},
]


def random_case(seed, way):
    """A graph, the arguments that `Rules` takes too, and the seeds' arguments."""
    rng = np.random.default_rng(seed)
    data = random_graph(rng, rng.random() < 0.75, torch.int32 if seed % 3 == 0 else torch.long)
    (nodes, edges), hops = stores_of(data), rng.choice([0, 1, 2, 2, 3, 3])
    lists = {key: rng.choice([-1, 0, 1, 2, 2, 3, 9], hops).tolist() for key in edges}
    is_dict = None not in edges and rng.random() < 0.6
    rules = {
        "num_neighbors": dict(reversed(lists.items())) if is_dict else next(iter(lists.values())),
        "replace": rng.random() < 0.4,
        **way,
    }
    key = ends_of(next(iter(edges)))[1]
    ids = torch.tensor(rng.integers(len(nodes[key].x), size=5))
    seeds = {"input_nodes": (key, ids), "batch_size": 5, "seed": seed}
    if "time_attr" in way and (way["time_attr"] != "born" or "born" not in nodes[key] or seed % 2):
        seeds["input_time"] = torch.tensor(rng.integers(-5, 6, 5)) * 2**40
    return data, rules, seeds


@pytest.mark.parametrize("way", WAYS, ids=lambda way: "-".join(map(str, way.values())))
def test_batches_of_random_graphs_follow_the_rules(way):
    for seed in range(8):
        data, rules, seeds = random_case(seed + 100 * WAYS.index(way), way)
        before, (key, ids) = plain(data), seeds["input_nodes"]
        given = times = seeds.get("input_time")
        if given is None:
            times = stores_of(data)[0][key].born[ids] if "time_attr" in way else ids
        loader = NeighborLoader(data, **rules, **seeds)

        for batch in (*loader, loader(range(5))):
            Rules(data, **rules).check(batch, key, ids.tolist(), times.tolist())
            nodes, edges = stores_of(batch)
            dtypes = {store.edge_index.dtype for store in stores_of(data)[1].values()}
            assert {store.n_id.dtype for store in nodes.values()} == dtypes
            assert {store.edge_index.dtype for store in edges.values()} == dtypes
            assert {store.e_id.dtype for store in edges.values()} == {torch.long}
            for other, store in nodes.items():
                assert ("input_id" in store) == ("batch_size" in store) == (other == key)
                assert ("seed_time" in store) == (other == key and given is not None)
            assert given is None or torch.equal(nodes[key].seed_time, given)
        assert plain(data) == before


@pytest.mark.parametrize("backend", as_params(OF_GRAPHS[1:]))
@pytest.mark.filterwarnings("ignore:.*stays directional")
def test_a_gpu_gives_the_cpus_bits(backend):
    subgraphs = [{"subgraph_type": "induced"}, {"subgraph_type": "bidirectional"}]
    for seed, way in enumerate(WAYS + subgraphs):
        data, rules, seeds = random_case(seed + 10 * len(backend.name), way)
        loader = NeighborLoader(placed(backend, data), **rules, **seeds, device=backend.device)
        reference = NeighborLoader(data, **rules, **seeds)
        for got, expected in zip(
            [*loader, loader([3, 1])], [*reference, reference([3, 1])], strict=True
        ):
            tensors = [v for store in got.stores for v in store.values() if torch.is_tensor(v)]
            assert {str(tensor.device) for tensor in tensors} == {backend.device}
            assert plain(got) == plain(expected)


def pairs_of(store):
    return list(map(tuple, store.edge_index.T.tolist()))


@pytest.mark.parametrize("option", [{"subgraph_type": "induced"}, {"directed": False}])
def test_induced_has_every_edge_between_the_sampled_nodes(option):
    for seed in range(8):
        data, rules, seeds = random_case(seed + 8 * ("directed" in option), WAYS[seed % 2 * 2])
        (sampled,) = NeighborLoader(data, **rules, **seeds)
        (batch,) = NeighborLoader(data, **rules, **seeds, **option)

        nodes, edges = stores_of(batch)
        for key, store in stores_of(sampled)[0].items():
            assert torch.equal(nodes[key].n_id, store.n_id)
            assert "num_sampled_nodes" not in nodes[key]
        for key, store in stores_of(data)[1].items():
            sources, rows = (nodes[end].n_id.tolist() for end in ends_of(key))
            expected = [
                ((sources.index(src), row), edge)
                for row, node in enumerate(rows)
                for edge, (src, dst) in enumerate(pairs_of(store))
                if dst == node and src in sources
            ]
            assert (
                list(zip(pairs_of(edges[key]), edges[key].e_id.tolist(), strict=True)) == expected
            )
            assert torch.equal(edges[key].edge_attr, edges[key].e_id)
            assert "num_sampled_edges" not in edges[key]


def test_bidirectional_mirrors_types_as_pyg_does():
    for seed in range(24):
        data, rules, seeds = random_case(seed, WAYS[seed % 8])
        with warnings.catch_warnings(record=True) as ours:
            warnings.simplefilter("always")
            (batch,) = NeighborLoader(data, **rules, **seeds, subgraph_type="bidirectional")
        with warnings.catch_warnings(record=True) as theirs:
            warnings.simplefilter("always")
            mirror = lambda out: out.to_bidirectional()  # noqa: E731
            (expected,) = NeighborLoader(data, **rules, **seeds, transform_sampler_output=mirror)

        assert len(ours) == len(theirs)
        if isinstance(data, Data):  # PyG may give an edge the id of its opposite.
            assert pairs_of(batch) == pairs_of(expected)
        else:
            assert plain(batch) == plain(expected)


def test_a_sampled_edge_keeps_its_id_and_only_an_added_reverse_borrows():
    data = Data(edge_index=torch.tensor([[0, 1, 2, 2], [1, 0, 0, 0]]), num_nodes=3)
    data.edge_attr = torch.arange(4)
    batch = only(data, [-1, -1], [0], subgraph_type="bidirectional")
    assert pairs_of(batch) == [(1, 0), (2, 0), (0, 1), (0, 2)]
    assert batch.e_id.tolist() == batch.edge_attr.tolist() == [1, 2, 0, 2]
    assert "num_sampled_nodes" not in batch and "num_sampled_edges" not in batch


def counts_of(batch, width):
    return Counter(map(tuple, batch.e_id.view(-1, width).sort().values.tolist()))


def assert_frequencies(counts, chances):
    """Each count is within 4.5 deviations of what its chance gives."""
    total = sum(counts.values())
    assert set(counts) <= set(chances)
    for outcome, chance in chances.items():
        assert abs(counts[outcome] - total * chance) <= 4.5 * (total * chance * (1 - chance)) ** 0.5


@pytest.mark.parametrize("replace", [False, True])
def test_weights_0_1_3(replace):
    data, options = star(3, edge_weight=[0.0, 1, 3]), {"weight_attr": "edge_weight"}
    counts = only(data, [1], [0] * 40_000, replace=replace, **options).e_id.bincount()
    assert counts[0] == 0 and abs(counts[1] - 10_000) <= 400 and abs(counts[2] - 30_000) <= 400
    assert set(only(data, [3], [0] * 9, replace=replace, **options).e_id.tolist()) == {1, 2}
    assert only(data, [3], [0], replace=replace, **options).num_sampled_edges == [2 + replace]
    assert only(data, [-1], [0], replace=replace, **options).e_id.tolist() == [0, 1, 2]
    data.edge_weight = torch.zeros(3)
    assert only(data, [3], [0], replace=replace, **options).e_id.tolist() == []


@pytest.mark.parametrize(
    "weights",
    [
        torch.tensor([1.0, 2, 0, 3, 4, 9]),
        torch.tensor([1, 2, 0, 3, 4, 9]),
        torch.tensor([3e38, 1e-38, 2e-38, 0, 4e-38, 1e-38]),
        torch.tensor([1e308, 1e308, 5e-324, 1e-323, 0, 2e-323], dtype=torch.double),
    ],
    ids=["plain", "integers", "extreme", "double"],
)
def test_each_next_draw_is_in_proportion_among_the_edges_left(weights):
    exact, chances = [Fraction(weight) for weight in weights.tolist()], Counter()
    for order in permutations(range(6), 3):
        left = [sum(exact) - sum(exact[edge] for edge in order[:i]) for i in range(3)]
        chances[tuple(sorted(order))] += prod(
            exact[e] / rest for e, rest in zip(order, left, strict=True)
        )
    batch = only(star(6, w=weights), [3], [0] * 20_000, weight_attr="w")
    assert_frequencies(counts_of(batch, 3), {key: float(p) for key, p in chances.items()})


def test_types_are_drawn_independently_and_uniformly_without_weights():
    data = HeteroData(a={"num_nodes": 3})
    for relation in "uvw":
        data["a", relation, "a"].edge_index = star(2).edge_index
    data["w"].weight = torch.tensor([1.0, 3])
    batch = only(data, [1], ("a", [0] * 20_000), weight_attr="weight")
    counts = Counter(zip(*(batch[relation].e_id.tolist() for relation in "uvw"), strict=True))
    assert_frequencies(counts, {key: (1, 3)[key[2]] / 16 for key in np.ndindex(2, 2, 2)})


@pytest.mark.parametrize(
    ("strategy", "replace", "chances"),
    [
        ("uniform", False, {(1, 2): 1 / 3, (1, 4): 1 / 3, (2, 4): 1 / 3}),
        (
            "uniform",
            True,
            {(i, j): (1 + (i < j)) / 9 for i in (1, 2, 4) for j in (1, 2, 4) if i <= j},
        ),
        ("last", False, {(1, 4): 1}),
        ("last", True, {(1, 1): 1 / 4, (1, 4): 1 / 2, (4, 4): 1 / 4}),
    ],
)
def test_draws_by_time_are_uniform_among_those_that_the_strategy_allows(strategy, replace, chances):
    options = {"time_attr": "t", "temporal_strategy": strategy, "replace": replace}
    data, count = star(5, t=[50, 30, 10, 40, 20]), 10_000
    batch = only(data, [2], [0] * count, torch.full((count,), 30), **options)
    assert_frequencies(counts_of(batch, 2), chances)


@pytest.mark.parametrize("options", [{"disjoint": True}, {"weight_attr": "w"}, {"time_attr": "t"}])
def test_a_hub_of_degree_40000_is_sampled_evenly(options):
    data = star(40_000, w=torch.ones(40_000), t=torch.zeros(40_001, dtype=torch.long))
    early = only(data, [10], [0] * 4000, **options).e_id < 25_536
    assert abs(early.float().mean() - 25_536 / 40_000) < 0.01


def test_an_edge_is_taken_up_to_and_at_the_seeds_time():
    data = star(3, t=[10, 20, 30])
    assert only(data, [-1], [0], [20], time_attr="t").t.tolist() == [10, 20]
    twice = only(data, [-1], [0, 0], [10, 30], time_attr="t")
    assert (twice.n_id.tolist(), twice.batch.tolist()) == ([0, 0, 1, 1, 2, 3], [0, 1, 0, 1, 1, 1])
    assert twice.edge_index.tolist() == [[2, 3, 4, 5], [0, 1, 1, 1]]


@pytest.mark.parametrize(("second", "taken"), [(30, [0]), (15, [0, 1])])
def test_the_seeds_time_holds_at_every_hop_and_does_not_tighten(second, taken):
    data = Data(
        edge_index=torch.tensor([[1, 2], [0, 1]]), t=torch.tensor([10, second]), num_nodes=3
    )
    assert only(data, [-1, -1], [0], [20], time_attr="t").e_id.tolist() == taken


def test_input_time_follows_a_mask_and_a_shuffle_and_never_filters_seeds():
    data, mask = star(9, t=torch.arange(10) + 50), torch.arange(10) % 3 == 0
    loader = NeighborLoader(data, [-1], mask, [53, 1, 2, 3], time_attr="t", shuffle=True, seed=1)
    got = {b.input_id.item(): (b.seed_time.item(), b.n_id.tolist()) for b in loader}
    assert got == {0: (53, [0, 1, 2, 3]), 3: (1, [3]), 6: (2, [6]), 9: (3, [9])}


def test_sorted_edges_come_in_stored_order_and_others_are_refused():
    data = star(4, t=[1, 2, 2, 3])
    data.edge_index[0] = torch.tensor([4, 1, 3, 2])
    assert only(data, [-1], [0], [9], time_attr="t", is_sorted=True).e_id.tolist() == [0, 1, 2, 3]
    data.t = data.t.flip(0)
    with pytest.raises(ValueError, match="sorted by destination and then by time"):
        only(data, [-1], [0], [9], time_attr="t", is_sorted=True)


def test_fresh_processes_give_the_same_batches(tmp_path):
    code = """
        import sys
        import torch
        from torch_geometric.data import HeteroData
        from hopstore.pyg import NeighborLoader

        data = HeteroData(hub={"num_nodes": 1})
        for name in "abcde":
            data[name, "to", "hub"].edge_index = torch.tensor([range(20), [0] * 20])
        loader = NeighborLoader(data, [3], ("hub", [0] * 6), num_workers=int(sys.argv[1]), seed=1)
        print([[store.e_id.tolist() for store in batch.edge_stores] for batch in loader])
    """

    def run(index):
        (folder := tmp_path / str(index)).mkdir()
        return process_support.run(folder, code, index % 4 + 1, env={"PYTHONHASHSEED": str(index)})

    count = 10 if os.environ.get("HOPSTORE_LARGE_TESTS") == "1" else 2
    with ThreadPoolExecutor(2) as pool:
        (printed,) = set(pool.map(run, range(count)))
    assert np.shape(json.loads(printed)) == (6, 5, 3)
