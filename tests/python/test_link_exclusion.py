"""`exclude_targets`, and which edge types mirror which."""

import copy
import warnings
from collections import Counter

import pytest
import torch
from link_support import (
    FOLLOWS,
    KINDS,
    RATED,
    RATES,
    as_pairs,
    contents,
    global_pairs,
    graph,
    loader,
    one_batch,
    store,
)
from torch_geometric.data import Data, HeteroData

TIMES = torch.arange(12) * 8
WAYS = {
    "all": ([-1, -1], {}),
    "some": ([2, 2], {}),
    "replace": ([3, 2], {"replace": True}),
    "negatives": ([2, 2], {"neg_sampling": "binary"}),
    "disjoint": ([2, 2], {"disjoint": True, "neg_sampling": "triplet"}),
    "induced": ([1], {"subgraph_type": "induced"}),
    "bidirectional": ([2], {"subgraph_type": "bidirectional"}),
    "weights": ([50, 50], {"weight_attr": "weight"}),
    "edge times": ([2, 2], {"time_attr": "when", "edge_label_time": TIMES}),
    "node times": ([2, 2], {"time_attr": "born", "edge_label_time": TIMES}),
    "last": ([2, 2], {"time_attr": "when", "edge_label_time": TIMES, "temporal_strategy": "last"}),
}


def without(data, removed):
    """A copy that lacks the pairs which `removed` lists for each edge type."""
    data = copy.copy(data)
    for key, pairs in removed.items():
        own = store(data, key)
        kept = [i for i, pair in enumerate(as_pairs(own.edge_index)) if pair not in pairs]
        assert len(kept) < 90
        own.edge_index = own.edge_index[:, kept]
        for name in ("edge_attr", "weight", "when"):
            own[name] = own[name][kept]
    return data


@pytest.mark.parametrize("link_type", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("way", WAYS)
def test_a_batch_is_that_of_the_graph_without_its_links(link_type, way):
    data, (fanouts, options) = graph(link_type), WAYS[way]
    reverse = {RATES: RATED, RATED: RATES}.get(link_type, link_type)
    pairs = torch.cat(
        [
            store(data, link_type).edge_index[:, :8],
            store(data, reverse).edge_index[:, 8:12].flip(0),
        ],
        dim=1,
    )
    removed = {link_type: as_pairs(pairs)}
    removed[reverse] = removed.get(reverse, []) + as_pairs(pairs.flip(0))

    batch = one_batch(data, link_type, fanouts, pairs, exclude_targets=True, **options)
    wanted = one_batch(without(data, removed), link_type, fanouts, pairs, **options)

    # `edge_attr` has the edges' ids in the whole graph.
    assert contents(batch, without=["e_id"]) == contents(wanted, without=["e_id"])
    assert all(torch.equal(own.e_id, own.edge_attr) for own in batch.stores if "e_id" in own)


def star(leaves):
    spokes = torch.stack([torch.arange(1, leaves + 1), torch.zeros(leaves, dtype=torch.long)])
    return Data(edge_index=torch.cat([spokes, spokes.flip(0)], dim=1), num_nodes=leaves + 1)


def test_each_batch_of_a_star_lacks_its_own_spoke_only():
    made = loader(star(3), None, [-1, -1], [[1, 2], [0, 0]], exclude_targets=True, batch_size=1)
    assert [sorted(global_pairs(batch, None, "edge_index")) for batch in made] == [
        [(0, 2), (0, 3), (2, 0), (3, 0)],
        [(0, 1), (0, 3), (1, 0), (3, 0)],
    ]
    kept = one_batch(star(3), None, [-1], [[1], [0]])
    assert {(1, 0), (0, 1)} <= set(global_pairs(kept, None, "edge_index"))


@pytest.mark.parametrize(("fanout", "replace"), [(1, False), (2, False), (2, True)])
@pytest.mark.parametrize("hidden_weight", [1, 1e30])
def test_the_other_edges_share_the_draws_by_weight(fanout, replace, hidden_weight):
    data, count = star(4), 4000
    data.weight = torch.tensor([1, hidden_weight, 2, 5] * 2).float()
    options = {"weight_attr": "weight", "replace": replace, "disjoint": True}
    batch = one_batch(
        data, None, [fanout], [[2] * count, [0] * count], exclude_targets=True, **options
    )

    shares = {0: 1 / 8, 2: 2 / 8, 3: 5 / 8}
    if fanout == 2 and not replace:
        shares = {
            edge: (own + sum(p * own / (1 - p) for e, p in shares.items() if e != edge)) / 2
            for edge, own in shares.items()
        }
    counts = Counter(batch.e_id.tolist())
    assert counts.total() == fanout * count
    assert {edge: n / counts.total() for edge, n in counts.items()} == pytest.approx(
        shares, abs=0.03
    )


VIEWS, VIEWED = ("user", "views", "item"), ("item", "rev_views", "user")
SOLD, SHOWN = ("item", "sold_to", "user"), ("item", "shown_to", "user")
FOLLOWED, BLOCKS = ("user", "rev_follows", "user"), ("user", "blocks", "user")


def complete(types):
    data = HeteroData(user={"num_nodes": 2}, item={"num_nodes": 2})
    for key in types:
        data[key].edge_index = torch.tensor([[0, 0, 1, 1], [0, 1, 0, 1]])
    return data


@pytest.mark.parametrize(
    ("link_type", "missing"),
    [
        (RATES, {RATES: [(0, 1)], RATED: [(1, 0)], SOLD: [], VIEWS: [], VIEWED: [], FOLLOWS: []}),
        (RATED, {RATES: [(1, 0)], RATED: [(0, 1)], VIEWS: []}),
        (RATES, {RATES: [(0, 1)], SOLD: [(1, 0)], SHOWN: [(1, 0)], VIEWS: [], VIEWED: []}),
        (FOLLOWS, {FOLLOWS: [(0, 1), (1, 0)], BLOCKS: [], RATES: []}),
        (FOLLOWS, {FOLLOWS: [(0, 1), (1, 0)], FOLLOWED: [(0, 1), (1, 0)], BLOCKS: []}),
    ],
)
def test_only_the_links_type_and_its_reverses_lose_edges(link_type, missing):
    batch = one_batch(complete(missing), link_type, [-1] * 4, [[0], [1]], exclude_targets=True)

    every = {(0, 0), (0, 1), (1, 0), (1, 1)}
    for key, pairs in missing.items():
        reached = set(batch[key[2]].n_id.tolist())
        wanted = {pair for pair in every - set(pairs) if pair[1] in reached}
        assert set(global_pairs(batch, key, "edge_index")) == wanted, key


@pytest.mark.parametrize(
    "types",
    [
        [RATED, FOLLOWS, RATES],
        [RATES, SOLD],
        [RATES, VIEWS, SOLD],
        [RATES, VIEWED, VIEWS],
        [VIEWS, RATES, VIEWED],
        [FOLLOWED, RATES, FOLLOWS, BLOCKS],
    ],
    ids=lambda types: "-".join(key[1] for key in types),
)
def test_types_are_mirrored_as_pyg_mirrors_them(types):
    torch.manual_seed(0)
    data = HeteroData(user={"num_nodes": 12}, item={"num_nodes": 12})
    for key in types:
        data[key].edge_index = torch.randint(12, (2, 40))

    def outcome(**options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            batch = one_batch(data, RATES, [2, 1], [[0, 5], [1, 7]], **options)
        return contents(batch), bool(caught)

    by_pyg = outcome(transform_sampler_output=lambda out: out.to_bidirectional())
    assert outcome(subgraph_type="bidirectional") == by_pyg
