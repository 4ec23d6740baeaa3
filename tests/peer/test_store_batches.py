"""Batches from our stores equal those that PyG makes from the same graph as a `Data`."""

import graphs
import pytest
from comparing import assert_same_batches, ours, pyg


def as_stores(name, typed, attr, with_edge_attr):
    """Return a pair of stores, and a graph with no more than they hold."""
    data = graphs.load(name, typed, attr or "destination")
    del data.title, data.scale, data.edge_weight
    features, edges = ours.FeatureStore(), ours.GraphStore()
    for store in data.edge_stores:
        size = store.size() if typed else (data.num_nodes,) * 2
        edges.put_edge_index(tuple(store.edge_index), store._key, "coo", is_sorted=True, size=size)
        for key in ("edge_attr", "edge_time", "edge_weight"):
            if with_edge_attr and key in store:
                features.put_tensor(store[key], store._key, key, None)
            else:
                del store[key]
    for store in data.node_stores:
        store.num_nodes = store.num_nodes
        for key in store.node_attrs():
            features.put_tensor(store[key], store._key, key, None)
    return (features, edges), data


@pytest.mark.parametrize("attr", [None, "node_time"])
def test_pygs_loaders_with_our_sampler(name, typed, attr):
    stores, data = as_stores(name, typed, attr, with_edge_attr=False)
    sampling = {"num_neighbors": [-1, -1], "time_attr": attr, "is_sorted": True}
    sampler = ours.NeighborSampler(stores, **sampling)

    nodes = {"input_nodes": graphs.some_nodes(data, 40)[0], "batch_size": 32}
    assert_same_batches(
        pyg.NodeLoader(stores, sampler, **nodes), pyg.NeighborLoader(data, **sampling, **nodes)
    )
    pairs, _ = graphs.some_links(data, 10)
    links = {
        "edge_label_index": pairs if typed else (None, pairs),
        "edge_label_time": attr and graphs.some_times(data, attr, 10),
        "batch_size": 6,
    }
    assert_same_batches(
        pyg.LinkLoader(stores, sampler, **links),
        pyg.LinkNeighborLoader(data, **sampling, **links | {"edge_label_index": pairs}),
    )


@pytest.mark.parametrize("attr", [None, "node_time", "edge_time"])
def test_our_loaders(name, typed, attr):
    stores, data = as_stores(name, typed, attr, with_edge_attr=True)
    times = attr and graphs.some_times(data, attr, 10)
    options = {"num_neighbors": [-1, -1], "time_attr": attr, "is_sorted": True, "batch_size": 6}

    nodes = {"input_nodes": graphs.some_nodes(data, 10)[0], "input_time": times, **options}
    assert_same_batches(ours.NeighborLoader(stores, **nodes), pyg.NeighborLoader(data, **nodes))
    links = {
        "edge_label_index": graphs.some_links(data, 10)[0],
        "edge_label_time": times,
        **options,
    }
    assert_same_batches(
        ours.LinkNeighborLoader(stores, **links), pyg.LinkNeighborLoader(data, **links)
    )


def test_pyg_lib_over_our_stores(name):
    """Without types, since PyG visits those of a store in an order that changes by process."""
    stores, data = as_stores(name, False, None, with_edge_attr=False)
    options = {"input_nodes": graphs.some_nodes(data, 40)[0], "batch_size": 32, "is_sorted": True}
    assert_same_batches(
        ours.NeighborLoader(stores, [-1, -1], **options),
        pyg.NeighborLoader(stores, [-1, -1], **options),
    )
