"""Where batches are random, hopstore and pyg-lib draw the same things equally often."""

import collections

import graphs
import pytest
import torch
from comparing import link_loaders, node_loaders, store_of
from scipy.stats import chi2_contingency
from torch_geometric.sampler import NegativeSampling

DRAWS = 4000
LEVEL = 1e-5  # Of each test. There are a few hundred, and all are seeded.

WAYS = {
    "uniform": {},
    "replace": {"replace": True},
    "weighted": {"weight_attr": "edge_weight"},
    "weighted with replace": {"weight_attr": "edge_weight", "replace": True},
    "node time": {"time_attr": "node_time"},
    "edge time": {"time_attr": "edge_time"},
    "edge time with replace": {"time_attr": "edge_time", "replace": True},
    "last with replace": {"time_attr": "edge_time", "temporal_strategy": "last", "replace": True},
}


def p_value(first, second):
    """Of the chi-squared test that two lists have one distribution. Rare outcomes count as one."""
    total = collections.Counter([*first, *second])
    pooled = [
        collections.Counter(outcome if total[outcome] >= 10 else None for outcome in outcomes)
        for outcomes in (first, second)
    ]
    cells = pooled[0] + pooled[1]
    assert len(cells) > 1, "The case has nothing to count."
    return chi2_contingency([[counts[cell] for cell in cells] for counts in pooled]).pvalue


def picks(name, typed, degree, fanout, options):
    """Return, from each library, the edges of one type that many copies of one seed got.

    The seed is the node whose degree is nearest, and its time leaves out a third of its edges.
    """
    attr = options.get("time_attr")
    data = graphs.load(name, typed, attr or "destination")
    edges = data.edge_stores[0]
    src, dst = edges.edge_index
    node = (dst.bincount() - degree).abs().argmin()
    seeds, times = node.repeat(DRAWS), None
    if attr:
        sources = store_of(data, typed and edges._key[0])
        own = (sources.node_time[src] if attr == "node_time" else edges.edge_time)[dst == node]
        times = own[2 * len(own) // 3].repeat(DRAWS)
    fanouts = [fanout]
    if typed:
        seeds = edges._key[2], seeds
        fanouts = {key: [fanout if key == edges._key else 0] for key in data.edge_types}
    for store in data.node_stores:
        del store.x
    results = []
    for [batch] in node_loaders(
        data, fanouts, seeds, times, disjoint=True, batch_size=DRAWS, **options
    ):
        got = store_of(batch, edges._key)
        results.append(got.e_id.split(got.edge_index[1].bincount(minlength=DRAWS).tolist()))
    return [[tuple(sorted(ids.tolist())) for ids in result] for result in results]


@pytest.mark.parametrize("way", WAYS)
def test_sets_of_edges_at_a_small_degree(name, typed, way):
    # A movie has three actors, and a seed's time leaves it two.
    fanout = 1 if (name, typed) == ("imdb", True) and way.endswith("time") else 2
    assert p_value(*picks(name, typed, 7, fanout, WAYS[way])) > LEVEL


@pytest.mark.parametrize("fanout", [5, 40])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["facebook_page_page", "bitcoin_otc", "wiki_vote"])
def test_single_edges_at_a_large_degree(name, way, fanout):
    """One edge of each set, taken at random, so that the counted draws are independent."""
    got, expected = picks(name, False, 100, fanout, WAYS[way])
    assert {len(ids) for ids in got + expected} == {fanout}
    places = torch.randint(fanout, (DRAWS,)).tolist()
    chosen = [[ids[i] for ids, i in zip(sets, places, strict=True)] for sets in (got, expected)]
    assert p_value(*chosen) > LEVEL


@pytest.mark.parametrize(
    ("one", "other"),
    [("uniform", "replace"), ("uniform", "weighted"), ("uniform", "edge time")],
)
def test_the_comparison_tells_ways_apart(one, other):
    got, _ = picks("cora", False, 7, 2, WAYS[one])
    _, expected = picks("cora", False, 7, 2, WAYS[other])
    assert p_value(got, expected) < LEVEL


@pytest.mark.parametrize("way", ["uniform", "replace", "weighted"])
def test_sizes_of_batches_of_several_hops(name, typed, way):
    data = graphs.load(name, typed)
    for store in data.node_stores:
        del store.x
    edges = data.edge_stores[0]
    seeds = edges.edge_index[1].bincount().topk(4).indices
    seeds = (edges._key[2], seeds) if typed else seeds
    loaders = node_loaders(data, [2, 2, 2], seeds, batch_sampler=[[0, 1, 2, 3]] * 200, **WAYS[way])
    sizes = [[sum(len(s.n_id) for s in b.node_stores) for b in loader] for loader in loaders]
    bounds = torch.tensor(sizes).float().quantile(torch.tensor([0.2, 0.4, 0.6, 0.8]))
    assert p_value(*torch.bucketize(torch.tensor(sizes), bounds).tolist()) > LEVEL


@pytest.mark.parametrize("mode", ["binary", "triplet"])
@pytest.mark.parametrize("way", ["uniform", "weighted", "node time"])
def test_negatives(typed, mode, way):
    data = graphs.load("netscience", typed)
    links, edges = graphs.some_links(data, 100)
    keys = [edges._key and edges._key[end] for end in (0, 2)]
    weights, options = [], {}
    if way == "weighted":
        weights = [torch.rand(store_of(data, key).num_nodes).sub(0.5).relu() for key in keys]
    if way == "node time":
        # Nine nodes in ten are old enough, so PyG hardly ever gives up and takes the oldest.
        time = store_of(data, keys[0]).node_time.double().quantile(0.9).long() + 1
        options = {"time_attr": "node_time", "edge_label_time": time.repeat(100)}
    negatives = NegativeSampling(mode, 200, *weights)

    def drawn(batch):
        src, dst = (store_of(batch, key) for key in keys)
        if mode == "triplet":
            return [dst.n_id[dst.dst_neg_index].flatten().tolist()]
        pairs = store_of(batch, edges._key).edge_label_index[:, 100:]
        ends = src.n_id[pairs[0]], dst.n_id[pairs[1]]
        return [ids.tolist() for ids in (*ends, (ends[0] - ends[1]) % 100)]

    [got], [expected] = link_loaders(
        data, [0], links, neg_sampling=negatives, batch_size=100, **options
    )
    for own, other in zip(drawn(got), drawn(expected), strict=True):
        assert p_value(own, other) > LEVEL
