"""What is in a batch of a `HeteroData`, what is refused, and that PyG's models take it."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GraphSAGE, HeteroConv, HGTConv, SAGEConv, to_hetero
from torch_geometric.sampler import NumNeighbors
from torch_geometric.utils import trim_to_layer
from typed_support import only, plain

import hopstore as hs
from hopstore.pyg import NeighborLoader

BUYS, SOLD, LIKE = ("user", "buys", "item"), ("item", "rev_buys", "user"), ("user", "like", "user")


def shop():
    rng, data = np.random.default_rng(0), HeteroData()
    for key, count in (("user", 30), ("item", 20)):
        data[key].x = torch.tensor(rng.random((count, 4))).float()
    data[BUYS].edge_index = torch.tensor(rng.integers([[30], [20]], size=(2, 80)))
    data[SOLD].edge_index = data[BUYS].edge_index.flip(0)
    data[LIKE].edge_index = torch.tensor(rng.integers(30, size=(2, 50)))
    return data


def test_a_batch_has_exactly_pygs_fields():
    data = HeteroData(user={"num_nodes": 3}, item={"y": torch.arange(2), "num_nodes": 2})
    data["tag"].x = torch.ones(4, 2)
    data[BUYS].edge_index = torch.tensor([[2, 0, 1], [1, 1, 0]])
    data[LIKE].edge_index = torch.empty(2, 0)
    batch = only(data, [-1, -1], ("item", [1]))
    shown = lambda value: value.tolist() if torch.is_tensor(value) else value  # noqa: E731
    assert [{k: shown(v) for k, v in store.items()} for store in batch.stores[1:]] == [
        {"num_nodes": 2, "n_id": [2, 0], "num_sampled_nodes": [0, 2, 0]},
        {
            "y": [1],
            "num_nodes": 1,
            "n_id": [1],
            "num_sampled_nodes": [1, 0, 0],
            "input_id": [0],
            "batch_size": 1,
        },
        {"x": [], "n_id": [], "num_sampled_nodes": [0, 0, 0]},
        {"edge_index": [[0, 1], [0, 0]], "e_id": [0, 1], "num_sampled_edges": [2, 0]},
        {"edge_index": [[], []], "e_id": [], "num_sampled_edges": [0, 0]},
    ]
    assert (batch["tag"].x.shape, batch[LIKE].edge_index.dtype) == ((0, 2), torch.long)


def test_every_kind_of_attribute_is_sliced_or_shared():
    class Custom(HeteroData):
        pass

    data = Custom(shop().to_dict())
    users, buys = data["user"], data[BUYS]
    users.names, users.age = [f"u{i}" for i in range(30)], np.arange(30)
    users.stored, users.batch = hs.Table.from_array(np.arange(30)), torch.arange(30)
    users.other, data.overall = torch.rand(7), torch.rand(30)
    data["item"].n_id, data[SOLD].e_id = torch.arange(20) + 100, torch.arange(80) + 100
    buys.pair_index, buys.notes, buys["num_edges"] = buys.edge_index, list(range(80)), 80

    batch = only(data, [3, 3], ("user", [4, 5]))

    ids, edges = batch["user"].n_id.tolist(), batch[BUYS].e_id.tolist()
    assert type(batch) is Custom and batch["user"].batch.tolist() == ids
    assert only(data, [3], ("user", [4, 5]), disjoint=True)["user"].batch.max() == 1
    assert batch["user"].names == [f"u{i}" for i in ids]
    assert batch["user"].age.tolist() == batch["user"].stored.tolist() == ids
    assert batch["user"].other is users.other and batch.overall is data.overall
    assert torch.equal(batch["item"].x, data["item"].x[batch["item"].n_id - 100])
    assert batch[SOLD].e_id.min() >= 100
    assert torch.equal(batch[BUYS].pair_index, buys.edge_index[:, edges])
    assert (batch[BUYS].notes, batch[BUYS].num_edges, buys.num_edges) == (edges, len(edges), 80)


def test_types_that_only_edges_name_are_counted_and_not_added_to_the_data():
    data = HeteroData()
    data[BUYS].edge_index = torch.tensor([[6, 0], [1, 1]], dtype=torch.int32)
    data[LIKE].edge_index = torch.tensor([[0], [8]])
    before, loader = plain(data), NeighborLoader(data, [-1], "user", batch_size=20)
    (batch,) = loader
    assert (batch["user"].n_id.tolist(), batch["item"].num_nodes) == (list(range(9)), 0)
    assert batch[BUYS].edge_index.dtype == torch.long  # The types differ, so the wider one.
    assert plain(data) == before and data.node_types == []


@pytest.mark.parametrize("is_typed", [False, True])
def test_labels_that_a_guessed_node_count_leaves_unsliced_are_reported(is_typed):
    values = {"y": torch.arange(10)}, {"edge_index": torch.tensor([[2], [1]])}
    data = Data(**values[0], **values[1])
    if is_typed:
        data = HeteroData({"user": values[0], LIKE: values[1]})
    seeds = ("user", [1]) if is_typed else [1]
    with pytest.warns(UserWarning, match="all of y.* 10 rows .* only 3 nodes"):
        only(data, [1], seeds)
    (data["user"] if is_typed else data).num_nodes = 10
    assert only(data, [1], seeds).node_stores[0].y.tolist() == [1, 2]


def test_a_graph_may_have_no_edge_types():
    batch = only(HeteroData(user={"x": torch.arange(3)}), [2], ("user", [2, 0]))
    assert (batch["user"].x.tolist(), batch["user"].num_sampled_nodes) == ([2, 0], [2, 0])


@pytest.mark.parametrize(
    ("arguments", "seeds", "input_id"),
    [
        ({"input_nodes": "item"}, list(range(20)), list(range(20))),
        ({"input_nodes": ("item", None), "input_id": range(5, 25)}, [*range(20)], [*range(5, 25)]),
        ({"input_nodes": ("item", torch.arange(20) > 17)}, [18, 19], [18, 19]),
        ({"input_nodes": ("item", range(9, 5, -2))}, [9, 7], [0, 1]),
    ],
)
def test_input_nodes_and_input_id(arguments, seeds, input_id):
    (batch,) = NeighborLoader(shop(), [1], batch_size=20, **arguments)
    items = batch["item"]
    assert (items.n_id[: items.batch_size].tolist(), items.input_id.tolist()) == (seeds, input_id)


def test_fanouts_may_have_a_default_and_change_between_epochs():
    fanouts = NumNeighbors({"user__like__user": [3]}, default=[1])
    loader = NeighborLoader(shop(), fanouts, ("user", [5]), replace=True)
    counts = lambda: [s.num_sampled_edges for s in next(iter(loader)).edge_stores]  # noqa: E731
    assert counts() == [[0], [1], [3]]
    loader.node_sampler.num_neighbors = {LIKE: [0], SOLD: [4], BUYS: [9]}
    assert counts() == [[0], [4], [0]]


def last(value, count):
    return torch.tensor([1] * (count - 1) + [value])


@pytest.mark.parametrize(
    ("values", "arguments", "error", "text"),
    [
        ({}, {"input_nodes": "shop"}, ValueError, r"input_nodes.*\['user', 'item'\], got 'shop'"),
        ({}, {"input_nodes": None}, ValueError, "input_nodes to name one of the node types"),
        ({}, {"input_nodes": torch.arange(2)}, ValueError, "input_nodes to name one of"),
        ({}, {"input_nodes": ("item", [20])}, IndexError, r"input_nodes in \[0, 20\), got 20"),
        ({}, {"num_neighbors": {BUYS: [1], SOLD: [1]}}, ValueError, "misses.*'like'"),
        ({}, {"num_neighbors": {("user", "to", "item"): [1]}}, ValueError, "num_neighbors.*'to'"),
        ({}, {"num_neighbors": {"user": [1]}}, ValueError, "keys of num_neighbors"),
        ({}, {"num_neighbors": {BUYS: [1], SOLD: [1], LIKE: []}}, ValueError, "hops.*'like'"),
        ({}, {"num_neighbors": {LIKE: [1], "user__like__user": [2]}}, ValueError, "like.*twice"),
        ({}, {"num_neighbors": {3: [1]}}, ValueError, "keys of num_neighbors.*got 3"),
        ({}, {"num_neighbors": {BUYS: 1}}, TypeError, "num_neighbors of.*'buys'"),
        ({}, {"is_sorted": True}, ValueError, "edges of.*'buys'.*sorted"),
        ({SOLD: last(-1.0, 80)}, {"weight_attr": "v"}, ValueError, "'v' of.*rev_buys.*edge 79"),
        ({LIKE: last(np.inf, 50)}, {"weight_attr": "v"}, ValueError, "'v' of.*'like'.*got inf"),
        ({LIKE: last(np.nan, 50)}, {"weight_attr": "v"}, ValueError, "'v' of.*'like'.*nan"),
        ({LIKE: torch.ones(50, 1)}, {"weight_attr": "v"}, ValueError, r"'like'.*edge \(50\)"),
        ({LIKE: "heavy"}, {"weight_attr": "v"}, TypeError, "weight_attr 'v' of.*'like'"),
        ({"user": last(1, 30)}, {"weight_attr": "v"}, ValueError, "an edge attribute, got 'v'"),
        ({"item": last(1.0, 20)}, {"time_attr": "v"}, TypeError, "'v' of 'item'.*integer"),
        ({"user": last(1, 29)}, {"time_attr": "v"}, ValueError, r"'v' of 'user'.*node \(30\)"),
        ({LIKE: last(1.0, 50)}, {"time_attr": "v"}, TypeError, "'v' of.*'like'.*integer"),
        ({LIKE: last(1, 50)}, {"time_attr": "v"}, ValueError, "input_time to be set"),
        ({"item": last(1, 20)}, {"time_attr": "v"}, ValueError, "input_time.*nodes of 'user'"),
        ({"user": last(1, 30), LIKE: last(1, 50)}, {"time_attr": "v"}, ValueError, "on both"),
    ],
)
def test_bad_input_is_refused_by_name_when_the_loader_is_made(values, arguments, error, text):
    data = shop()
    for key, value in values.items():
        data[key].v = value
    with pytest.raises(error, match=text):
        NeighborLoader(data, **{"num_neighbors": [2], "input_nodes": "user", **arguments})


def test_an_edge_outside_its_types_is_refused():
    data = shop()
    data[BUYS].edge_index[1, 3] = 20
    with pytest.raises(IndexError, match=r"'buys'.*edge_index\[1\] in \[0, 20\), got 20"):
        NeighborLoader(data, [2], "user")


@pytest.mark.parametrize("kind", ["to_hetero", "HeteroConv", "HGT", "trimmed"])
@pytest.mark.parametrize("disjoint", [False, True])
def test_models_give_the_seeds_what_the_whole_graph_does(kind, disjoint):
    torch.manual_seed(0)
    data = shop()
    if kind == "to_hetero":
        layers = [to_hetero(GraphSAGE(4, 4, num_layers=2), data.metadata())]
    elif kind == "HGT":
        layers = [HGTConv(4, 4, data.metadata()) for _ in range(2)]
    else:
        layers = [HeteroConv({key: SAGEConv(4, 4) for key in data.edge_types}) for _ in range(2)]

    def run(graph, trims):
        x, edges = graph.x_dict, graph.edge_index_dict
        for index, layer in enumerate(layers):
            if trims:
                counts = graph.num_sampled_nodes_dict, graph.num_sampled_edges_dict
                x, edges, _ = trim_to_layer(index, *counts, x, edges)
            x = layer(x, edges)
        return x["user"]

    batch = only(data, [-1, -1], ("user", [7, 3, 7]), disjoint=disjoint)
    assert batch.validate()
    torch.testing.assert_close(run(batch, kind == "trimmed")[:3], run(data, False)[[7, 3, 7]])
