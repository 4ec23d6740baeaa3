"""The PyG loaders give the same batches from a dataset as from its `to_pyg` in time order."""

import numpy as np
import pytest
import torch
from dataset_support import require
from stored_support import FOLLOWS, RATES, plain, random_typed

import hopstore as hs

require("torch_geometric")

from torch_geometric.data import Data  # noqa: E402
from torch_geometric.sampler import NodeSamplerInput  # noqa: E402

from hopstore.pyg import LinkNeighborLoader, NeighborLoader, NeighborSampler  # noqa: E402


def in_time_order(ds):
    """Return `to_pyg` with each type's edges sorted by time, and their ids as `edge_order`."""
    data = ds.to_pyg()
    for key, store in zip(ds.edge_types, data.edge_stores, strict=True):
        if (times := ds[key].time) is not None:
            order = torch.from_numpy(np.argsort(times[:], kind="stable"))
            store.edge_index, store.edge_order = store.edge_index[:, order], order
            time = "edge_time" if "edge_time" in store else "time"
            for name in set(store) & {"edge_attr", "edge_weight", time}:
                store[name] = store[name][order]
    return data


def values_of(batch):
    for store in batch.edge_stores:
        if "edge_order" in store:
            store.e_id = store.pop("edge_order")
    return plain(batch, "_mask")


def assert_same_batches(ds, kind, **options):
    made, wanted = (
        list(map(values_of, kind(own, [3, 2], batch_size=16, seed=1, **options)))
        for own in (ds, in_time_order(ds))
    )
    assert made == wanted
    assert any(name == "edge_index" and value[1] > [2, 0] for (_, name), value in made[0].items())


def test_typed_batches(tmp_path):
    for seed, time in enumerate(("time", "edge_time")):
        hs.save(random_typed(seed, node_times=time != "time"), tmp_path / "d.hop")
        ds = hs.open(tmp_path / "d.hop", cache="64KiB" if seed else None)
        by_time = {"time_attr": time, "input_time": torch.arange(23) % 5}
        for options in (
            {},
            {"weight_attr": "edge_weight"},
            {"subgraph_type": "bidirectional"},
            by_time,
            {**by_time, "temporal_strategy": "last"},
            *([{"time_attr": "time"}] * seed),
        ):
            assert_same_batches(ds, NeighborLoader, input_nodes="user", **options)
        links = {"neg_sampling": "binary", "exclude_targets": True, "strict_negatives": True}
        rates = RATES, ds[RATES].graph.to_edges()
        for options in (
            {"edge_label_index": rates, **links},
            {
                "edge_label_index": (FOLLOWS, ds[FOLLOWS].graph.to_edges()),
                "weight_attr": "edge_weight",
            },
            {"edge_label_index": rates, "time_attr": time, "edge_label_time": ds[RATES].time},
        ):
            assert_same_batches(ds, LinkNeighborLoader, **options)


def test_batches_without_types(tmp_path):
    rng = np.random.default_rng(0)
    for edges, node_time, name in (
        (80, None, "time"),
        (80, rng.integers(5, size=20), "edge_time"),
        (20, None, "edge_time"),  # As many as nodes.
    ):
        values = {"weight": rng.random(edges), "time": rng.integers(5, size=edges)}
        graph = hs.Graph.from_edges(*rng.integers(20, size=(2, edges)), 20, **values)
        hs.save(graph, tmp_path / "d.hop", x=rng.random((20, 2)), node_time=node_time)
        ds, times = hs.open(tmp_path / "d.hop"), torch.full((20,), 3)

        assert_same_batches(ds, NeighborLoader)
        assert_same_batches(ds, NeighborLoader, weight_attr="edge_weight")
        assert_same_batches(ds, NeighborLoader, time_attr=name, input_time=times)
        asked = "time" if node_time is None else "edge_time"
        (batch,) = NeighborLoader(ds, [-1], batch_size=20, time_attr=asked, input_time=times)
        assert sorted(batch.e_id.tolist()) == np.flatnonzero(values["time"] <= 3).tolist()
        assert batch[name].tolist() == values["time"][batch.e_id].tolist()
        if node_time is not None:
            assert_same_batches(ds, NeighborLoader, time_attr="time")


def test_timed_edges_keep_their_ids_as_links_and_count_as_sorted(tmp_path):
    ends = [[0, 1, 2, 0], [1, 1, 1, 2]]
    hs.save(hs.Graph.from_edges(*ends, time=[3, 2, 1, 0]), tmp_path / "d.hop")
    (batch,) = LinkNeighborLoader(hs.open(tmp_path / "d.hop"), [-1], batch_size=4, is_sorted=True)
    assert batch.n_id[batch.edge_label_index].tolist() == ends
    assert batch.n_id[batch.edge_index][:, batch.e_id.argsort()].tolist() == ends


def test_the_stored_tables_are_sampled_in_place(tmp_path):
    hs.save(random_typed(0), tmp_path / "d.hop")
    ds = hs.open(tmp_path / "d.hop")
    by_weight = {"weight_attr": "edge_weight"}
    for key, options in (
        (RATES, {}),
        (RATES, {"time_attr": "time"}),
        (RATES, by_weight),
        (FOLLOWS, by_weight),
    ):
        sampler = NeighborSampler(ds, [2], **options)
        graph = sampler._graphs(sampler.read())[0][key]
        for table in (graph.indices, graph.edge_ids, graph.times, graph.weights):
            assert table is None or table.core.region.is_file
    with pytest.raises(ValueError, match=r"got 'stars'. The dataset has .*'edge_weight', 'time'"):
        NeighborSampler(ds, [2], weight_attr="stars")
    seeds = NodeSamplerInput(None, torch.arange(23), input_type="user")
    assert (ds[FOLLOWS].weight[sampler.sample_from_nodes(seeds).edge[FOLLOWS]] > 0).all()


def test_dates_are_refused_with_the_way_to_integers():
    dates = np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "datetime64[s]")
    data = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), num_nodes=3, at=torch.arange(3))
    data.time, data.edge_time = dates, dates[:2]
    for options in (
        {"time_attr": "time"},
        {"time_attr": "edge_time"},
        {"time_attr": "at", "input_time": dates},
    ):
        with pytest.raises(TypeError, match=r"integer times, got datetime64\[s\]\. Count"):
            NeighborLoader(data, [1], **options)


@pytest.mark.gpu
def test_stored_graphs_move_to_a_gpu_with_their_weights_and_times(tmp_path):
    hs.save(random_typed(0), tmp_path / "d.hop")
    ds, moved = hs.open(tmp_path / "d.hop"), hs.open(tmp_path / "d.hop")
    for key in moved.edge_types:
        moved[key].graph = moved[key].graph.to("cuda")
    by_time = {"time_attr": "time", "input_time": torch.arange(23) % 5}
    for options in ({"weight_attr": "edge_weight"}, by_time):
        (made,), (wanted,) = (
            NeighborLoader(own, [3, 2], input_nodes="user", batch_size=23, seed=1, **options)
            for own in (moved, ds)
        )
        assert made[RATES].edge_index.is_cuda
        assert plain(made.cpu()) == plain(wanted)
