"""Link batches equal PyG's. With negatives, PyG is handed the ones that hopstore drew."""

import graphs
import pytest
import torch
from comparing import assert_same_batch, assert_same_batches, link_loaders, ours, pyg, store_of
from torch_geometric.sampler import NegativeSampling, neighbor_sampler

WAYS = {
    "default": {},
    "disjoint": {"disjoint": True},
    "weighted": {"weight_attr": "edge_weight"},
    "node_time": {"time_attr": "node_time"},
    "edge_time": {"time_attr": "edge_time", "temporal_strategy": "last", "num_neighbors": [4, 3]},
}


@pytest.fixture(params=[(False, 0), (True, 0), (True, 1)], ids=["plain", "typed0", "typed1"])
def form(request):
    """Whether there are types, and which is predicted. Type 1 joins one node type, but in imdb."""
    return request.param


def arguments(name, form, way, count=20):
    """Return a loader's arguments, and the store of the links' type."""
    attr = WAYS[way].get("time_attr")
    data = graphs.load(name, form[0], attr or "destination")
    links, edges = graphs.some_links(data, count, form[1])
    return {
        "data": data,
        "num_neighbors": [-1, -1] if way == "default" else [-1],
        "edge_label_index": links,
        "edge_label_time": attr and graphs.some_times(data, attr, count).abs(),
        "batch_size": 13,
        "is_sorted": True,
        **WAYS[way],
    }, edges


def replay(monkeypatch, batch, edge_type, negatives):
    """Make the batch's negatives the next that PyG draws."""
    links = store_of(batch, edge_type)
    src, dst = (store_of(batch, edge_type and edge_type[end]) for end in (0, 2))
    if negatives.is_binary():
        pairs = links.edge_label_index[:, len(links.input_id) :]
        drawn = {"src": src.n_id[pairs[0]], "dst": dst.n_id[pairs[1]]}
    else:
        # PyG deals its draws to the links in turn if the batch is disjoint, and else in blocks.
        ids = dst.n_id[dst.dst_neg_index]
        drawn = {"dst": (ids.t() if "batch" in dst else ids).flatten()}
    monkeypatch.setattr(neighbor_sampler, "neg_sample", lambda *_, endpoint: drawn[endpoint])


def assert_same_given_the_negatives(monkeypatch, got, expected, edge_type):
    assert len(got) == len(expected)
    batches = iter(expected)
    for batch in got:
        replay(monkeypatch, batch, edge_type, expected.neg_sampling)
        assert_same_batch(batch, next(batches))


@pytest.mark.parametrize("way", WAYS)
def test_without_negatives(name, form, way):
    options, _ = arguments(name, form, way)
    assert_same_batches(*link_loaders(**options, edge_label=torch.arange(20)))


def test_every_edge_as_a_link(name, typed):
    data = graphs.load(name, typed)
    links = data.edge_types[0] if typed else None
    assert_same_batches(*link_loaders(data, [-1], links, batch_size=2**17, is_sorted=True))


def test_the_labels_of_the_input_are_removed(name, form):
    options, edges = arguments(name, form, "default")
    edges.edge_label_index, edges.edge_label = edges.edge_index[:, :3], torch.ones(3)
    edges.edge_label_time = torch.arange(3)
    assert_same_batches(*link_loaders(**options))


def test_bidirectional(name, form):
    options, _ = arguments(name, form, "default")
    merged = () if form[0] else ("e_id", "edge_attr", "edge_time", "edge_weight")
    for got, expected in zip(*link_loaders(**options, subgraph_type="bidirectional"), strict=True):
        assert_same_batch(got, expected, but=merged)


@pytest.mark.parametrize("negatives", ["binary 1", "binary 2", "triplet 1", "triplet 3"])
@pytest.mark.parametrize("way", ["default", "disjoint", "node_time", "edge_time"])
def test_with_negatives(monkeypatch, name, form, way, negatives):
    options, edges = arguments(name, form, way)
    mode, amount = negatives.split()
    loaders = link_loaders(**options, neg_sampling=NegativeSampling(mode, int(amount)))
    assert_same_given_the_negatives(monkeypatch, *loaders, edges._key)


@pytest.mark.parametrize(
    "labels",
    [torch.arange(20), torch.arange(20.0).double() + 1, torch.arange(40).view(20, 2).short()],
    ids=["from 0", "from 1", "rows"],
)
def test_labels_and_a_fraction_of_negatives(monkeypatch, form, labels):
    options, edges = arguments("cora", form, "default")
    loaders = link_loaders(**options, edge_label=labels, neg_sampling_ratio=0.4)
    assert_same_given_the_negatives(monkeypatch, *loaders, edges._key)


def test_a_fraction_of_negatives_by_time(monkeypatch, name, form):
    options, edges = arguments(name, form, "edge_time", count=13)
    got, expected = link_loaders(**options, neg_sampling_ratio=1.5)
    [batch] = got
    replay(monkeypatch, batch, edges._key, expected.neg_sampling)
    assert_same_batch(batch, *expected, but=["batch"])  # PyG's parts the two ends of a link.


@pytest.mark.parametrize("negatives", [None, "binary", "triplet"])
@pytest.mark.parametrize("way", ["default", "disjoint"])
def test_int32_ids(monkeypatch, form, way, negatives):
    options, edges = arguments("cora", form, way)
    for store in options["data"].edge_stores:
        store.edge_index = store.edge_index.int()
        store.e_id = torch.arange(store.num_edges)  # Or PyG's is int32 in some cases.
    loaders = link_loaders(**options, neg_sampling=negatives)
    if negatives:
        assert_same_given_the_negatives(monkeypatch, *loaders, edges._key)
    else:
        assert_same_batches(*loaders)


@pytest.mark.parametrize("negatives", [None, "binary", "triplet"])
@pytest.mark.parametrize("way", ["default", "edge_time"])
def test_our_sampler_under_pygs_loader(monkeypatch, name, form, way, negatives):
    options, edges = arguments(name, form, way)
    expected = pyg.LinkNeighborLoader(**options, neg_sampling=negatives)
    loading = {
        key: options.pop(key) for key in ("edge_label_index", "edge_label_time", "batch_size")
    }
    sampler = ours.NeighborSampler(**options)
    got = pyg.LinkLoader(options["data"], sampler, neg_sampling=negatives, **loading)
    if negatives:
        assert_same_given_the_negatives(monkeypatch, got, expected, edges._key)
    else:
        assert_same_batches(got, expected)


@pytest.mark.parametrize("way", ["default", "edge_time"])
def test_excluding_targets_is_pyg_on_the_graph_without_them(name, way):
    options, _ = arguments(name, (False, 0), way, count=13)
    data, pairs = options["data"], options["edge_label_index"]
    data.e_id = torch.arange(data.num_edges)
    [got] = ours.LinkNeighborLoader(**options, exclude_targets=True)

    targets = {frozenset(pair) for pair in pairs.T.tolist()}
    kept = torch.tensor([frozenset(edge) not in targets for edge in data.edge_index.T.tolist()])
    [expected] = pyg.LinkNeighborLoader(**options | {"data": data.edge_subgraph(kept).contiguous()})
    assert_same_batch(got, expected)


@pytest.mark.parametrize("negatives", [("binary", 1), ("triplet", 1), ("triplet", 2)], ids=str)
@pytest.mark.parametrize("way", ["default", "edge_time"])
def test_batches_of_one_link(monkeypatch, form, way, negatives):
    options, edges = arguments("cora", form, way, count=3)
    edges.edge_label_index, edges.edge_label = edges.edge_index[:, :3], torch.ones(3)
    loaders = link_loaders(**options | {"batch_size": 1}, neg_sampling=negatives)
    assert_same_given_the_negatives(monkeypatch, *loaders, edges._key)
