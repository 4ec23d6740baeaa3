"""How often each negative is drawn."""

import math
from collections import Counter
from itertools import product

import pytest
import torch
from link_support import RATED, RATES, loader, negatives_of, one_batch
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NegativeSampling

DRAWS = 12_000
USERS, ITEMS = 4, 5
BORN = {"user": [20, 10, 40, 30], "item": [30, 50, 10, 20, 20]}
WEIGHTS = {"user": [1.0, 3, 2, 0], "item": [2.0, 1, 1, 0, 4]}
EDGES = [(0, 0), (1, 2), (1, 2), (1, 4), (2, 1), (3, 3)]
LINKS, LINK_TIMES = [(0, 2), (1, 0)], [20, 50]


def rows(pairs):
    return torch.tensor(pairs).T


def shop(edges, users=USERS, items=ITEMS):
    data = HeteroData(item={"num_nodes": items}, user={"num_nodes": users})
    data[RATES].edge_index = rows(edges)
    return data


def assert_frequencies(drawn, masses):
    """Each count is within 4.5 standard deviations, which makes 0 exact."""
    counts, total = Counter(drawn), sum(masses.values())
    assert counts.keys() <= masses.keys()
    for pair, mass in masses.items():
        share = mass / total
        error = abs(counts[pair] - len(drawn) * share)
        assert error <= 4.5 * math.sqrt(len(drawn) * share * (1 - share)), (pair, counts)


@pytest.mark.parametrize("mode", ["binary", "triplet"])
@pytest.mark.parametrize("weighted", [False, True], ids=["uniform", "weighted"])
@pytest.mark.parametrize("timed", [False, True], ids=["always", "timed"])
@pytest.mark.parametrize("strict", [False, True], ids=["loose", "strict"])
def test_negatives_follow_the_weights_among_the_pairs_allowed(mode, weighted, timed, strict):
    data, options = shop(EDGES), {"strict_negatives": strict}
    if timed:
        data.set_value_dict("born", {key: torch.tensor(own) for key, own in BORN.items()})
        options |= {"time_attr": "born", "edge_label_time": LINK_TIMES}
    weights = map(torch.tensor, WEIGHTS.values()) if weighted else ()
    options["neg_sampling"] = NegativeSampling(mode, DRAWS // 2, *weights)
    drawn = negatives_of(one_batch(data, RATES, [], rows(LINKS), **options), RATES)

    for link, time in enumerate(LINK_TIMES):
        masses = {}
        for user, item in product(range(USERS), range(ITEMS)):
            own = [
                (WEIGHTS[key][node] if weighted else 1) * (not timed or BORN[key][node] <= time)
                for key, node in (("user", user), ("item", item))
            ]
            mass = own[1] * (own[0] if mode == "binary" else user == LINKS[link][0])
            masses[user, item] = 0 if strict and (user, item) in EDGES + LINKS else mass
        assert_frequencies(drawn[link::2], masses)


@pytest.mark.parametrize("mode", ["binary", "triplet"])
@pytest.mark.parametrize("weighted", [False, True], ids=["uniform", "weighted"])
def test_strict_negatives_are_exact_in_a_nearly_complete_graph(mode, weighted):
    free = [(3, 0), (3, 59), (3, 31), (0, 31), (39, 7)]
    data = shop([pair for pair in product(range(40), range(60)) if pair not in free], 40, 60)
    # The free pairs are also the lightest by far.
    src, dst = torch.full((40,), 1e30), torch.full((60,), 1e30)
    src[[0, 3, 39]], dst[[0, 7, 31, 59]] = torch.tensor([2.0, 1, 3]), torch.tensor([1.0, 2, 3, 4])
    negatives = NegativeSampling(mode, DRAWS, *((src, dst) if weighted else ()))
    batch = one_batch(data, RATES, [], [[3], [5]], neg_sampling=negatives, strict_negatives=True)

    pairs = free if mode == "binary" else free[:3]
    masses = {(s, d): float(src[s] * dst[d]) if weighted else 1 for s, d in pairs}
    assert_frequencies(negatives_of(batch, RATES), masses)


def test_strict_negatives_avoid_later_edges_and_other_batches_links_but_not_reverses():
    data = Data(edge_index=rows([(0, 1), (1, 2)]), when=torch.tensor([0, 99]), num_nodes=3)
    options = {"time_attr": "when", "edge_label_time": [5, 5], "strict_negatives": True}
    batch = loader(data, None, [], [[2, 0], [0, 0]], neg_sampling_ratio=3000, **options)([0])

    free = [(0, 2), (1, 0), (1, 1), (2, 1), (2, 2)]
    assert_frequencies(negatives_of(batch, None), dict.fromkeys(free, 1))


def test_strict_negatives_may_be_edges_of_other_types():
    data = shop([(0, 0)], 1, 2)
    data[RATED].edge_index = rows([(1, 0)])
    data["user", "views", "item"].edge_index = rows([(0, 1)])
    batch = one_batch(data, RATES, [], neg_sampling=("binary", 3), strict_negatives=True)
    assert negatives_of(batch, RATES) == [(0, 1)] * 3


def test_the_only_node_that_is_early_enough_is_always_found():
    born = torch.full((5000,), 8).index_fill(0, torch.tensor(1234), 7)
    data = Data(edge_index=rows([(0, 1)]), born=born, num_nodes=5000)
    options = {"time_attr": "born", "edge_label_time": [7], "neg_sampling_ratio": 50}
    assert negatives_of(one_batch(data, None, [], **options), None) == [(1234, 1234)] * 50


def test_a_type_without_times_gives_negatives_at_any_time():
    data = shop(EDGES)
    data["item"].born = torch.tensor(BORN["item"])
    options = {"time_attr": "born", "edge_label_time": [10], "neg_sampling_ratio": 2000}
    drawn = negatives_of(one_batch(data, RATES, [], [[0], [0]], **options), RATES)
    assert_frequencies(drawn, {(user, 2): 1 for user in range(USERS)})


def test_batches_and_epochs_draw_other_negatives_and_a_seed_repeats_them():
    def epochs():
        made = loader(shop(EDGES), RATES, [], [[0, 0], [1, 1]], neg_sampling_ratio=9, batch_size=1)
        return [tuple(negatives_of(batch, RATES)) for _ in range(2) for batch in made]

    assert len(set(epochs())) == 4
    assert epochs() == epochs()


def test_the_next_epoch_follows_changed_weights_and_edges():
    data, weights = shop([(0, 0)], 1, 4), torch.tensor([1.0, 1, 0, 0])
    negatives = NegativeSampling("triplet", 50, dst_weight=weights)
    made = loader(data, RATES, [], neg_sampling=negatives, strict_negatives=True)

    def drawn():
        return {item for batch in made for _, item in negatives_of(batch, RATES)}

    assert drawn() == {1}
    weights[3] = 1
    assert drawn() == {1, 3}
    data[RATES].edge_index = rows([(0, 1)])
    assert drawn() == {3}


@pytest.mark.parametrize(("mode", "end"), [("binary", "source"), ("triplet", "destination")])
def test_a_link_that_no_node_is_early_enough_for_is_refused_at_once(mode, end):
    data = shop(EDGES)
    data.set_value_dict("born", {key: torch.tensor(own) for key, own in BORN.items()})
    options = {"time_attr": "born", "edge_label_time": [10, 9], "neg_sampling": mode}
    with pytest.raises(ValueError, match=rf"^\[LinkNeighborLoader\].*link 1.*time 9.*no {end}"):
        loader(data, RATES, [1], rows(LINKS), **options)

    (batch,) = loader(data, RATES, [1], rows(LINKS), sampler=[0], **options)
    assert negatives_of(batch, RATES)[0][1] == 2


@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_a_complete_graph_is_refused_at_once_for_strict_negatives(mode):
    data = shop(list(product(range(USERS), range(ITEMS))))
    with pytest.raises(ValueError, match=r"^\[LinkNeighborLoader\].*real edge"):
        loader(data, RATES, [1], neg_sampling=mode, strict_negatives=True)


def test_a_source_with_every_edge_fails_its_batch_of_strict_triplets():
    data = shop([(0, 0), (1, 0), (1, 1)], 2, 2)
    made = loader(data, RATES, [1], neg_sampling="triplet", strict_negatives=True, batch_size=1)
    batches = iter(made)

    assert negatives_of(next(batches), RATES) == [(0, 1)]
    with pytest.raises(ValueError, match="node 1 has a real edge to every destination"):
        next(batches)
