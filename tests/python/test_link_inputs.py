"""The forms that the link loader's arguments may take, and those that it refuses."""

import inspect
import pickle

import numpy as np
import pytest
import torch
import torch_geometric.loader
from dataset_support import write_random
from link_support import (
    FOLLOWS,
    RATED,
    RATES,
    as_pairs,
    contents,
    global_pairs,
    graph,
    loader,
    negatives_of,
    one_batch,
)
from rank_support import run_ranks
from torch_geometric import EdgeIndex, Index
from torch_geometric.data import Data
from torch_geometric.sampler import BaseSampler, NegativeSampling

import hopstore as hs
from hopstore.pyg import LinkNeighborLoader, NeighborSampler

PAIRS = torch.tensor([[7, 2, 7], [3, 9, 0]])


def test_the_signature_is_pygs_with_keywords_added():
    def positional(kind):
        parameters = inspect.signature(kind.__init__).parameters.values()
        return [(p.name, p.kind, p.default) for p in parameters if p.kind != p.KEYWORD_ONLY]

    assert positional(LinkNeighborLoader) == positional(torch_geometric.loader.LinkNeighborLoader)


def test_the_loader_has_what_callers_of_pygs_read():
    data = graph(None)
    made = LinkNeighborLoader(data, [2], PAIRS, neg_sampling="triplet", dataset=[], collate_fn=id)

    assert isinstance(made, torch_geometric.loader.LinkNeighborLoader)
    assert (repr(made), len(made), made.dataset) == ("LinkNeighborLoader()", 3, range(3))
    assert made.data is data and made.edge_label_index is PAIRS
    assert made.neg_sampling.is_triplet() and made.link_sampler.num_neighbors.values == [2]


def test_a_pickled_loader_gives_the_same_batches():
    made = loader(graph(RATES), RATES, [2], PAIRS, neg_sampling="binary", strict_negatives=True)
    copied = pickle.loads(pickle.dumps(made))
    assert list(map(contents, copied)) == list(map(contents, made))


FORMS = {
    "int32": PAIRS.int(),
    "uint8": PAIRS.to(torch.uint8),
    "transposed": PAIRS.T.contiguous().T,
    "array": PAIRS.numpy(),
    "reversed array": PAIRS.flip(1).numpy()[:, ::-1],
    "lists": PAIRS.tolist(),
    "two tensors": tuple(PAIRS),
    "mixed rows": [PAIRS[0].numpy(), (3, 9, 0)],
    "EdgeIndex": EdgeIndex(PAIRS),
    "two Index": tuple(map(Index, PAIRS)),
}


@pytest.mark.parametrize("form", FORMS)
def test_links_come_in_any_form(form):
    for link_type in (None, RATES):
        batch = one_batch(graph(link_type), link_type, [1], FORMS[form])
        assert global_pairs(batch, link_type) == as_pairs(PAIRS)


@pytest.mark.parametrize("form", [list, np.array, Index, lambda ids: torch.tensor(ids).int()])
def test_labels_times_and_ids_come_in_any_form(form):
    values = form([5, 6, 7])
    options = {"edge_label": values, "edge_label_time": values, "input_id": values}
    batch = loader(graph(None), None, [1], PAIRS, time_attr="when", **options)([2, 0])

    assert batch.edge_label_time.dtype == torch.long
    for name in options:
        assert (type(batch[name]), batch[name].tolist()) == (torch.Tensor, [7, 5])


@pytest.mark.parametrize("pairs", [[[], []], torch.empty(2, 0), PAIRS[:, :0]])
def test_no_links_make_no_batches(pairs):
    options = {"edge_label": [], "edge_label_time": [], "time_attr": "born"}
    assert list(loader(graph(None), None, [1], pairs, neg_sampling="binary", **options)) == []


@pytest.mark.parametrize("given", [None, (None, None)])
@pytest.mark.parametrize("kind", [torch.clone, EdgeIndex])
def test_no_pairs_mean_every_edge_in_order(given, kind):
    data = graph(None)
    data.edge_index = kind(data.edge_index)
    (batch,) = LinkNeighborLoader(data, [1], given, batch_size=90)

    assert global_pairs(batch, None) == as_pairs(data.edge_index)
    assert type(batch.edge_label_index) is type(batch.edge_index) is torch.Tensor


@pytest.mark.parametrize(
    ("name", "link_type"),
    [
        (RATES, RATES),
        (list(RATED), RATED),
        ("follows", FOLLOWS),
        (("rates",), RATES),
        (("item", "user"), RATED),
        ("user__rates__item", RATES),
        (("item", "item"), ("item", "to", "item")),
        ("looks__like", ("item", "looks__like", "item")),
    ],
)
@pytest.mark.filterwarnings("ignore:.*underscores")
def test_an_edge_type_may_be_named_in_short(name, link_type):
    data = graph(RATES)
    for relation in ("looks__like", "to"):
        data["item", relation, "item"].edge_index = PAIRS.flip(0)
    every = data[link_type].edge_index

    for given, pairs in [(name, every), ((name, None), every), ([name, PAIRS], PAIRS)]:
        (batch,) = LinkNeighborLoader(data, [], given, batch_size=90)
        assert global_pairs(batch, link_type) == as_pairs(pairs)


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"neg_sampling": "binary"}, 3),
        ({"neg_sampling": ("binary", np.float32(0.5))}, 2),
        ({"neg_sampling": {"mode": "triplet", "amount": 2.0}}, 6),
        ({"neg_sampling": NegativeSampling("binary", 1e-9)}, 1),
        ({"neg_sampling": {"mode": "binary", "src_weight": [1] * 30}}, 3),
        ({"neg_sampling": "triplet", "neg_sampling_ratio": 1.5}, 5),
        ({"neg_sampling": ("triplet", 4), "neg_sampling_ratio": 0.0}, 12),
        ({"neg_sampling_ratio": torch.tensor(0), "strict_negatives": True}, 0),
    ],
)
def test_negatives_are_asked_for_in_any_form(options, count):
    assert len(negatives_of(one_batch(graph(None), None, [], PAIRS, **options), None)) == count


def test_a_stored_dataset_gives_the_batches_of_its_data(tmp_path):
    stored = write_random(tmp_path / "d.hop", with_ids=False)
    data = Data(x=torch.tensor(stored["x"]), y=torch.tensor(stored["y"]), num_nodes=50)
    data.edge_index = torch.tensor(np.stack([stored["src"], stored["dst"]]))
    options = {"neg_sampling": "binary", "exclude_targets": True, "strict_negatives": True}

    for pairs in (None, PAIRS):
        made, wanted = (
            loader(own, None, [2, 2], pairs, batch_size=150, shuffle=True, **options)
            for own in (hs.open(tmp_path / "d.hop"), data)
        )
        assert list(map(contents, made)) == list(map(contents, wanted))


def load_shards(comm, path):
    options = {"neg_sampling": "triplet", "exclude_targets": True, "strict_negatives": True}
    sharded, whole = (
        list(map(contents, loader(dataset, None, [2, 2], batch_size=100, comm=comm, **options)))
        for dataset in (hs.open(path, comm=comm), hs.open(path))
    )
    return len(sharded), sharded == whole


def test_a_sharded_dataset_gives_the_same_batches(tmp_path):
    write_random(tmp_path / "d.hop", with_ids=False)
    assert run_ranks(2, load_shards, tmp_path / "d.hop") == [(2, True)] * 2


def test_a_ready_sampler_brings_its_own_options():
    data, options = graph(None), {"exclude_targets": True, "strict_negatives": True}
    sampler = NeighborSampler(data, [3, 3], **options)
    batch = one_batch(data, None, [1], neg_sampling="binary", neighbor_sampler=sampler)
    assert contents(batch) == contents(
        one_batch(data, None, [3, 3], neg_sampling="binary", **options)
    )


class OwnSampler(BaseSampler):
    sample_from_nodes = sample_from_edges = None


class OwnNegatives(NegativeSampling):
    def sample(self, num_samples, endpoint, num_nodes=None):
        return torch.zeros(num_samples, dtype=torch.long)


def weighted(src=None, dst=None):
    return {"neg_sampling": NegativeSampling("binary", 1, src, dst)}


def timed(times):
    return {"time_attr": "when", "edge_label_time": times}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"pairs": [[0], [30]]}, IndexError, r"edge_label_index\[1\].*\[0, 30\).*got 30"),
        ({"pairs": [[-1], [0]]}, IndexError, r"edge_label_index\[0\].*got -1"),
        ({"pairs": PAIRS.float()}, TypeError, "edge_label_index.*float32"),
        ({"pairs": PAIRS.bool()}, TypeError, "edge_label_index.*bool"),
        ({"pairs": PAIRS.to_sparse()}, TypeError, "edge_label_index.*dense"),
        ({"pairs": PAIRS.T}, ValueError, r"edge_label_index of shape \[2, links\], got \[3, 2\]"),
        ({"pairs": PAIRS[0, :2]}, ValueError, r"shape \[2, links\], got \[2\]"),
        ({"pairs": PAIRS.T.tolist()}, ValueError, "edge_label_index.*a list of 3"),
        ({"pairs": [[0, 1], [2]]}, ValueError, r"edge_label_index.*\[2\] and \[1\]"),
        ({"pairs": list(PAIRS[:, 0])}, ValueError, r"edge_label_index.*\[\] and \[\]"),
        ({"pairs": 3}, ValueError, "edge_label_index.*got int"),
        ({"pairs": (RATES, PAIRS)}, ValueError, "one edge type, got.*rates"),
        ({"edge_label": torch.ones(4, 3)}, ValueError, r"one edge_label per link \(3\)"),
        ({"edge_label": 1}, ValueError, r"one edge_label per link \(3\)"),
        ({"edge_label": ["a", "b", "c"]}, TypeError, "edge_label to hold"),
        ({"edge_label": [1, 1, 1], "neg_sampling": "triplet"}, ValueError, "no edge_label"),
        (
            {"edge_label": np.uint8([0, 1, 255]), "neg_sampling": "binary"},
            ValueError,
            "edge_label to stay below 255",
        ),
        ({"input_id": [1, 2]}, ValueError, r"one input_id per link \(3\)"),
        ({"time_attr": "when"}, ValueError, "got only time_attr"),
        ({"edge_label_time": [1, 2, 3]}, ValueError, "got only edge_label_time"),
        (timed([1, 2]), ValueError, r"edge_label_time.*\(3\)"),
        (timed(torch.ones(3)), TypeError, "edge_label_time.*float32"),
        ({**timed([1, 2, 3]), "subgraph_type": "induced"}, ValueError, "induced.*time_attr"),
        ({"neg_sampling": "ternary"}, ValueError, "neg_sampling.*ternary"),
        ({"neg_sampling": 2}, ValueError, "neg_sampling to describe"),
        ({"neg_sampling": ("binary", 0)}, ValueError, "neg_sampling.*positive"),
        ({"neg_sampling": ("triplet", 1.5)}, ValueError, "neg_sampling.*1.5"),
        ({"neg_sampling": OwnNegatives("binary")}, NotImplementedError, "OwnNegatives"),
        ({"neg_sampling_ratio": -1}, ValueError, "neg_sampling_ratio.*-1"),
        ({"neg_sampling_ratio": ""}, ValueError, "neg_sampling_ratio"),
        ({"neg_sampling_ratio": float("nan")}, ValueError, "amount of negatives.*nan"),
        ({"neg_sampling_ratio": float("inf")}, ValueError, "amount of negatives.*inf"),
        (weighted(src=torch.ones(29)), ValueError, r"src_weight.*\(30\).*29"),
        (weighted(dst=-torch.ones(30)), ValueError, "dst_weight.*-1"),
        (weighted(dst=torch.full((30,), torch.nan)), ValueError, "dst_weight.*nan"),
        (weighted(dst=torch.zeros(30)), ValueError, "dst_weight.*above 0"),
        ({"neighbor_sampler": OwnSampler(), "exclude_targets": True}, ValueError, "exclude_t"),
        ({"neighbor_sampler": OwnSampler(), "strict_negatives": True}, ValueError, "strict_n"),
    ],
)
def test_bad_arguments_are_refused_when_the_loader_is_made(options, error, words):
    with pytest.raises(error, match=rf"^\[LinkNeighborLoader\] .*{words}"):
        loader(graph(None), None, [2], **{"pairs": PAIRS, **options})


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        (None, ValueError, "an edge type or.*rates.*got no type"),
        (PAIRS, ValueError, "an edge type or.*got no type"),
        (("user", PAIRS), ValueError, "one of the edge types.*got 'user'"),
        ((("user", "rats", "item"), PAIRS), ValueError, "one of the edge types.*rats"),
        ((("user", "item"), PAIRS), ValueError, "may be any of.*rates.*buys"),
        (("user", "buys", "item"), ValueError, "no edge_index of.*buys"),
        ((RATES, [[12], [0]]), IndexError, r"edge_label_index\[0\].*\[0, 12\)"),
        ((RATED, [[19], [12]]), IndexError, r"edge_label_index\[1\].*\[0, 12\)"),
    ],
)
def test_bad_typed_links_are_refused_by_name(given, error, words):
    data = graph(RATES)
    data["user", "buys", "item"].edge_label_index = PAIRS
    with pytest.raises(error, match=rf"^\[LinkNeighborLoader\] .*{words}"):
        LinkNeighborLoader(data, [2], given)


def test_more_negatives_than_fit_in_memory_are_refused():
    with pytest.raises(MemoryError, match="fewer negatives"):
        one_batch(graph(None), None, [2], neg_sampling_ratio=2**32)


def test_a_position_out_of_range_is_refused():
    with pytest.raises(IndexError, match=r"positions.*\[0, 3\).*got 3"):
        loader(graph(None), None, [2], PAIRS)([0, 3])


def test_links_beyond_a_graph_that_has_shrunk_are_refused():
    data = Data(edge_index=torch.tensor([[0], [1]]), num_nodes=10)
    made = loader(data, None, [2], PAIRS)
    data.num_nodes = 9
    with pytest.raises(IndexError, match=r"\[0, 9\).*got 9"):
        list(made)
