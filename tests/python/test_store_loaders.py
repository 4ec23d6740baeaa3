"""Loaders over pairs of stores, against the same loaders over the equal Data or HeteroData."""

import pickle

import numpy as np
import pytest
import torch
import torch_geometric.data as pyg
from store_support import EDGE, LAYOUTS, in_layout
from torch_geometric.loader import LinkLoader, NodeLoader
from typed_support import ends_of, plain, random_graph, stores_of

from hopstore.pyg import (
    FeatureStore,
    GraphStore,
    LinkNeighborLoader,
    NeighborLoader,
    NeighborSampler,
)

both_kinds = pytest.mark.parametrize("is_typed", [False, True])


class DictFeatures(pyg.FeatureStore):
    def __init__(self):
        super().__init__()
        self.held, self.calls = {}, []

    def _put_tensor(self, tensor, attr):
        self.held[attr.group_name, attr.attr_name] = tensor.numpy()

    def _get_tensor(self, attr):
        whole = self.held[attr.group_name, attr.attr_name]
        return whole if attr.index is None else whole[attr.index.numpy()]

    def _multi_get_tensor(self, attrs):
        self.calls.append(len(attrs))
        return super()._multi_get_tensor(attrs)

    def _get_tensor_size(self, attr):
        return self._get_tensor(attr).shape

    def get_all_tensor_attrs(self):
        return [pyg.TensorAttr(*key) for key in self.held]

    _remove_tensor = None


class DictGraphs(pyg.GraphStore):
    def __init__(self):
        super().__init__()
        self.held = {}

    def _put_edge_index(self, edge_index, attr):
        self.held[attr.edge_type, attr.layout] = edge_index, attr

    def _get_edge_index(self, attr):
        return self.held[attr.edge_type, attr.layout][0]

    def get_all_edge_attrs(self):
        return [attr for _, attr in self.held.values()]

    _remove_edge_index = None


def graph_in(layout, seed, is_typed, dtype=torch.long):
    """A graph whose edges are in the layout's order, and its node and edge type to start from."""
    data = random_graph(np.random.default_rng(seed), is_typed, dtype)
    nodes, edges = stores_of(data)
    for key, store in edges.items():
        order = in_layout(store.edge_index, layout, [len(nodes[e].x) for e in ends_of(key)])[1]
        store.edge_index = store.edge_index[:, order]
    for store in nodes.values():
        store.num_nodes = len(store.x)
    return data, next(iter(nodes)), max(edges, key=lambda key: edges[key].edge_index.size(1))


def as_stores(data, stores=None, layout="coo", has_size=True, of_edges=True):
    features, graphs = stores or (FeatureStore(), GraphStore())
    nodes, edges = stores_of(data)
    for key, store in edges.items():
        size = tuple(len(nodes[end].x) for end in ends_of(key))
        pair = in_layout(store.edge_index, layout, size)[0]
        graphs.put_edge_index(pair, key, layout, size=size if has_size else None)
    names = [(nodes, ("x", "born")), (edges, ("edge_attr", "stamp", "weight") * of_edges)]
    for kind, own in names:
        for key, store in kind.items():
            for name in set(own) & set(store):
                features.put_tensor(store[name], key, name, None)
    return features, graphs


def epochs(data, node_type, edge_type, **options):
    """Batches of every way of sampling."""
    options |= {"batch_size": 70, "seed": 3}
    count = len(NeighborLoader(data, [], node_type, **options).dataset)
    links = len(LinkNeighborLoader(data, [], edge_type, **options).dataset)
    times = torch.arange(max(count, links)) % 7 * 2**40 - 2**41
    loaders = [
        NeighborLoader(data, [2, 2], node_type, shuffle=True, **options),
        NeighborLoader(data, [2, 1], node_type, weight_attr="weight", **options),
        NeighborLoader(data, [2], node_type, time_attr="born", **options),
        NeighborLoader(data, [2], node_type, times[:count], time_attr="stamp", **options),
        NeighborLoader(data, [1], node_type, subgraph_type="induced", **options),
        LinkNeighborLoader(data, [2], edge_type, neg_sampling="triplet", **options),
        LinkNeighborLoader(data, [2], edge_type, None, times[:links], time_attr="stamp", **options),
    ]
    return [plain(batch) for loader in loaders for batch in loader]


@both_kinds
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_pair_gives_the_batches_of_the_equal_data(layout, is_typed):
    number = LAYOUTS.index(layout)
    data, *types = graph_in(layout, number + 1, is_typed, [torch.long, torch.int32][number % 2])
    expected = epochs(data, *types)
    for kinds, has_size in [
        ((FeatureStore, GraphStore), True),
        ((FeatureStore, GraphStore), False),
        ((DictFeatures, DictGraphs), number == 0),
        ((DictFeatures, GraphStore) if number % 2 else (FeatureStore, DictGraphs), number != 0),
    ]:
        stores = as_stores(data, [kind() for kind in kinds], layout, has_size)
        assert epochs(stores, *types) == expected


@pytest.mark.gpu
@both_kinds
@pytest.mark.parametrize(
    "places", [("cuda:0", "cuda:0", None), ("pinned", "pinned", "cuda:0"), ("cuda:0", "cpu", "cpu")]
)
def test_stores_anywhere_give_the_batches_of_the_host(places, is_typed):
    data, *types = graph_in("coo", 2, is_typed)
    stores = as_stores(
        data, (FeatureStore(device=places[0]), GraphStore(device=places[1])), has_size=False
    )
    assert epochs(stores, *types, device=places[2]) == epochs(data, *types)
    batch = next(iter(NeighborLoader(stores, [1], types[0], device=places[2])))
    tensors = [v for store in batch.stores for v in store.values() if torch.is_tensor(v)]
    assert {str(tensor.device) for tensor in tensors} == {places[2] or "cuda:0"}


@both_kinds
def test_seeds_may_take_any_form(is_typed):
    data, node_type, edge_type = graph_in("coo", 1, is_typed)
    stores, count = as_stores(data, has_size=False), len(stores_of(data)[0][node_type].x)
    ids, pairs = torch.arange(count)[::2], stores_of(data)[1][edge_type].edge_index[:, :5]

    def seeds(given):
        (batch,) = NeighborLoader(stores, [1], given, batch_size=count)
        store = stores_of(batch)[0][node_type]
        return store.n_id[: store.batch_size].tolist()

    for given in node_type, (node_type, None), pyg.TensorAttr(node_type, "x"):
        assert seeds(given) == list(range(count))
    for given in ids, ids.tolist(), range(0, count, 2), torch.arange(count) % 2 == 0:
        assert seeds((node_type, given)) == ids.tolist()
        assert is_typed or seeds(given) == ids.tolist()
    for given in [edge_type, (edge_type, None), (edge_type, pairs), pairs][: 4 - is_typed]:
        batches = [
            plain(next(iter(LinkNeighborLoader(each, [-1], given, batch_size=5))))
            for each in (stores, data)
        ]
        assert batches[0] == batches[1]


@both_kinds
def test_another_store_is_asked_once_for_each_batch(is_typed):
    data, node_type, _ = graph_in("coo", 1, is_typed)
    features, _ = stores = as_stores(data, (DictFeatures(), DictGraphs()))
    loader = NeighborLoader(stores, [2], (node_type, [0] * 6), batch_size=2, weight_attr="weight")
    batches = iter(loader)
    features.calls.clear()
    assert len(list(batches)) == 3 and features.calls == [len(features.held)] * 3

    features.held[node_type, "x"] = features.held[node_type, "x"] + 5
    assert stores_of(next(iter(loader)))[0][node_type].x[0] == 5


@both_kinds
def test_data_objects_serve_as_stores(is_typed):
    data, node_type, _ = graph_in("coo", 1, is_typed)
    one, other = (next(iter(NeighborLoader(d, [-1], node_type))) for d in (data, (data, data)))
    assert stores_of(one)[0][node_type].x.tolist() == stores_of(other)[0][node_type].x.tolist()


def test_a_subclass_that_reads_differently_is_asked():
    class Doubled(FeatureStore):
        def _get_tensor(self, attr):
            return super()._get_tensor(attr) * 2

    class Reversed(GraphStore):
        def _get_edge_index(self, attr):
            return super()._get_edge_index(attr)[::-1]

    features, graphs = stores = Doubled(), Reversed()
    features[None, "x"], graphs[None, "coo"] = [1, 2, 3], [[0], [2]]
    assert next(iter(NeighborLoader(stores, [-1], [0]))).x.tolist() == [2, 6]


def test_without_types_a_feature_belongs_to_what_it_has_a_row_for():
    features, graphs = stores = FeatureStore(), GraphStore()
    graphs[None, "coo"] = [[1, 0, 0, 1], [0, 1, 1, 1]]
    for name in ("x", "y", "edge_attr", "batch"):
        features[None, name] = [10, 11, 12, 13]
    batch, *_, last = NeighborLoader(stores, [-1])
    assert (batch.x.tolist(), batch.y.tolist()) == ([10, 11], [10, 11])
    assert batch.edge_attr.tolist() == [10] and batch.batch is None and last.x.tolist() == [13]


def test_features_that_do_not_fit_the_graph_are_refused_by_name():
    for edge_type, size, key, rows, text in [
        (None, (3, 3), (None, "y"), 4, r"'y' to have one row per node \(3\), got 4"),
        (None, None, (None, "x"), 1, r"'x' to have one row per node \(3\), got 1"),
        (None, None, (None, "edge_attr"), 5, r"one row per edge \(2\), got 5"),
        (None, None, ("paper", "x"), 3, "group of 'x' to be None"),
        (EDGE, None, (None, "x"), 3, "group of 'x' to be a node type"),
        (EDGE, (4, 4), ("paper", "x"), 3, r"'x' of 'paper' .* node \(4\), got 3"),
        (EDGE, None, (EDGE, "w"), 3, r"'w' of .*cites.* edge \(2\), got 3"),
        (EDGE, None, ("paper", 7), 3, "strings, got 7"),
    ]:
        features, graphs = stores = FeatureStore(), GraphStore()
        graphs[edge_type, "coo", False, size] = [[0, 2], [1, 1]]
        features[key] = torch.zeros(rows)
        with pytest.raises((ValueError, TypeError), match=rf"\[NeighborLoader\].*{text}"):
            NeighborLoader(stores, [1], ends_of(edge_type)[0])


def test_a_stated_size_counts_the_nodes_also_beside_spare_rows():
    features, graphs = stores = FeatureStore(), GraphStore()
    graphs[EDGE, "coo", False, (3, 3)] = [[0], [1]]
    features["paper", "x"] = torch.arange(5)
    assert [b["paper"].x.tolist() for b in NeighborLoader(stores, [1], "paper")] == [
        [0],
        [1, 0],
        [2],
    ]


def test_a_node_type_keeps_its_own_batch_vector_unless_batches_are_disjoint():
    for features in FeatureStore(), DictFeatures():
        stores = features, GraphStore()
        stores[1][EDGE, "coo"], features["paper", "batch", None] = [[1], [0]], torch.tensor([7, 8])
        for disjoint, expected in (False, [7, 8]), (True, [0, 0]):
            (batch,) = NeighborLoader(stores, [1], ("paper", [0]), disjoint=disjoint)
            assert batch["paper"].batch.tolist() == expected


def test_batches_may_be_of_another_class():
    kind = type("Mine", (pyg.Data,), {})
    stores = as_stores(graph_in("coo", 1, False)[0])
    assert type(next(iter(NeighborLoader(stores, [1], custom_cls=kind)))) is kind


def stock_pairs(is_typed, **options):
    """PyG's loaders, which fetch no edge features, and ours on the same stores."""
    data, node_type, edge_type = graph_in("coo", 1, is_typed)
    stores = as_stores(data, of_edges=False)
    if options.pop("pickled", False):
        stores = pickle.loads(pickle.dumps(stores))
    ids = torch.arange(len(stores_of(data)[0][node_type].x))
    nodes = node_type if is_typed else ids
    links = edge_type, stores_of(data)[1][edge_type].edge_index[:, :12]
    sampler = pickle.loads(pickle.dumps(NeighborSampler(stores, [-1, -1])))
    by_time = NeighborSampler(stores, [-1, -1], time_attr="born")
    yield (
        NodeLoader(stores, by_time, nodes, batch_size=8, **options),
        NeighborLoader(stores, [-1, -1], nodes, time_attr="born", batch_size=8),
    )
    labels = torch.arange(12.0)
    yield (
        LinkLoader(stores, sampler, links, labels, batch_size=8, **options),
        LinkNeighborLoader(stores, [-1, -1], links, labels, batch_size=8),
    )


def by_type(batch):
    return [{key: plain_store(store) for key, store in kind.items()} for kind in stores_of(batch)]


def plain_store(store):
    return {key: torch.as_tensor(value).tolist() for key, value in store.items()}


@both_kinds
@pytest.mark.parametrize(
    "options", [{"pickled": True}, {"num_workers": 1, "multiprocessing_context": "fork"}]
)
def test_pygs_own_loaders_run_over_our_stores_and_sampler(is_typed, options):
    for stock, ours in stock_pairs(is_typed, **options):
        assert list(map(by_type, stock)) == list(map(by_type, ours))


def test_pygs_link_loader_takes_all_edges_of_a_type_and_draws_negatives():
    data, _, edge_type = graph_in("csc", 1, True)
    stores, pairs = as_stores(data, layout="csc"), data[edge_type].edge_index
    sampler, count = NeighborSampler(stores, [2], weight_attr="weight"), pairs.size(1)
    (batch,) = LinkLoader(stores, sampler, edge_type, neg_sampling="binary", batch_size=count)
    index = batch[edge_type].edge_label_index[:, :count]
    assert [
        batch[end].x[index[i], 0].tolist() for i, end in enumerate(edge_type[::2])
    ] == pairs.tolist()
    assert batch[edge_type].edge_label.tolist() == [1] * count + [0] * count


def test_a_subclasses_filter_fn_does_not_read_anothers_edges_for_each_batch():
    class Filtering(NeighborLoader):
        def filter_fn(self, out):
            return super().filter_fn(out)

    class Counting(DictGraphs):
        def _get_edge_index(self, attr):
            reads.append(attr)
            return super()._get_edge_index(attr)

    reads = []
    stores = as_stores(graph_in("coo", 1, False)[0], (DictFeatures(), Counting()))
    loader = Filtering(stores, [2], [0] * 6, custom_cls=pyg.Data)
    for _ in range(2):
        batches = iter(loader)
        first = next(batches).x[0]
        reads.clear()
        assert len(list(batches)) == 5 and reads == []
        stores[0].held[None, "x"] = stores[0].held[None, "x"] + 5
    assert first == 5
