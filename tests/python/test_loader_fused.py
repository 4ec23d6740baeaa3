"""`fuse="mean"`: the same sample, with the first layer's means in place of the last hop's rows."""

import numpy as np
import pytest
import torch
from host_support import run_hosts
from loader_support import loader_on, on_cpu, random_data
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import scatter

import hopstore as hs
from hopstore.pyg import LinkNeighborLoader, NeighborLoader

OPTIONS = {"batch_size": 16, "seed": 0, "input_nodes": torch.arange(40)}


def assert_fused(fused, plain):
    """`plain` is the same loader's batch without `fuse`, or with torch's own gather."""
    is_typed = isinstance(plain, HeteroData)
    assert fused.num_nodes == plain.num_nodes
    for store, wanted in zip(fused.stores, plain.stores, strict=True):
        assert set(store.keys()) - {"x_mean", "num_nodes"} == set(wanted.keys()) - {"num_nodes"}
        for key, value in wanted.items():
            value = value[: sum(wanted["num_sampled_nodes"][:-1])] if key == "x" else value
            assert torch.equal(torch.as_tensor(store[key]), torch.as_tensor(value)), key
    for key in plain.edge_types if is_typed else [None]:
        src, dst = (plain[key[0]], plain[key[2]]) if is_typed else (plain, plain)
        store = fused[key] if is_typed else fused
        if "x" not in src:
            assert "x_mean" not in store
            continue
        (rows, targets), count = store.edge_index.long(), sum(dst.num_sampled_nodes[:-1])
        means = scatter(src.x[rows].float(), targets, 0, count, "mean")
        torch.testing.assert_close(store.x_mean, means, atol=1e-5, rtol=0)


def assert_epochs(fused, plain):
    pairs = list(zip(fused, plain, strict=True))
    assert pairs
    for one, other in pairs:
        assert_fused(on_cpu(one), on_cpu(other))


@pytest.mark.parametrize("options", [{}, {"disjoint": True}, {"replace": True}])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_fused_batch_is_the_same_sample(backend, options, dtype):
    data = random_data(200, 500)  # Some nodes have no edges.
    data.x, data.edge_index = data.x.to(dtype), data.edge_index.to(torch.int32)
    fused = loader_on(backend, data, [3, 2], fuse="mean", **OPTIONS, **options)
    assert_epochs(fused, NeighborLoader(data, [3, 2], **OPTIONS, **options))


def typed_data():
    data, draw = HeteroData(), torch.Generator().manual_seed(0)
    data["a"].x, data["b"].x = torch.rand(40, 3, generator=draw), torch.arange(30).view(15, 2)
    data["c"].num_nodes = 5
    for src, dst, count in (
        ("a", "a", 90),
        ("b", "a", 60),
        ("c", "a", 9),
        ("a", "b", 40),
        ("b", "c", 0),
    ):
        ends = [torch.randint(data[end].num_nodes, [count], generator=draw) for end in (src, dst)]
        data[src, "to", dst].edge_index = torch.stack(ends)
    data["b"].x = data["b"].x.short()
    return data


def test_each_edge_type_gets_the_means_of_its_sources(device):
    options = OPTIONS | {"input_nodes": "a", "device": device}
    fused, plain = (NeighborLoader(typed_data(), [2, 2], fuse=f, **options) for f in ("mean", None))
    assert_epochs(fused, plain)


def test_links_calls_and_worker_processes_are_fused_too():
    data, options = random_data(), {"batch_size": 700, "seed": 0, "neg_sampling": "binary"}
    assert_epochs(*(LinkNeighborLoader(data, [2], fuse=f, **options) for f in ("mean", None)))
    fused, plain = (NeighborLoader(data, [3, 2], fuse=f, **OPTIONS) for f in ("mean", None))
    assert_fused(fused([5, 5, 7]), plain([5, 5, 7]))
    workers = {"num_workers": 1, "worker_init_fn": abs}
    assert_epochs(NeighborLoader(data, [3, 2], fuse="mean", **OPTIONS, **workers), plain)


@pytest.mark.parametrize("is_table", [False, True])
def test_means_that_were_made_before_a_write_are_made_again(is_table):
    data = random_data()
    data.x = hs.Table.from_array(data.x) if is_table else data.x
    for step, batch in enumerate(NeighborLoader(data, [3, 2], fuse="mean", **OPTIONS)):
        assert step == 0 or batch.x_mean.max() == batch.x.min() == step
        data.x[torch.arange(200)] = torch.full((200, 5), step + 1.0)


def test_features_that_train_get_their_gradients():
    gradients = []
    for fuse in "mean", None:
        data = random_data()
        data.x.requires_grad_()
        batch = next(iter(NeighborLoader(data, [3], fuse=fuse, **OPTIONS)))
        rows, targets = batch.edge_index
        means = batch.x_mean if fuse else scatter(batch.x[rows], targets, 0, 16, "mean")
        (means * batch.x[:16]).sum().backward()
        gradients.append(data.x.grad)
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"subgraph_type": "induced"}, "subgraph_type='directional'"),
        ({"subgraph_type": "bidirectional"}, "subgraph_type='directional'"),
        ({"data": random_data(x_mean=torch.zeros(5))}, "x_mean to be free"),
        ({"num_neighbors": []}, "at least one hop"),
        ({"transform_sampler_output": lambda out: out}, "transform_sampler_output"),
        ({"data": Data(edge_index=torch.tensor([[0], [1]]), num_nodes=2)}, "called x"),
        ({"data": Data(["a", "b"], torch.tensor([[0], [1]]), num_nodes=2)}, "dense array"),
    ],
)
def test_what_cannot_be_fused_is_refused_at_once(changes, text):
    with pytest.raises(ValueError, match=text):
        NeighborLoader(**{"data": random_data(), "num_neighbors": [2], "fuse": "mean"} | changes)


def _load_across_hosts(comm, path):
    seeds = torch.arange(40 * (comm.rank != 1))
    options, sent = OPTIONS | {"input_nodes": seeds}, []
    plain = list(NeighborLoader(hs.open(path), [5, 20], **options))
    for cache in None, "100KiB":
        dataset = hs.open(path, comm=comm, remote_cache=cache)
        for fuse in "mean", None:
            loader = NeighborLoader(dataset, [5, 20], fuse=fuse, **options)
            for batch, wanted in zip(loader, plain, strict=True):
                assert_fused(batch, wanted) if fuse else None
            comm.barrier()
    for fuse in "mean", None:
        loader = NeighborLoader(hs.open(path, comm=comm), [5, 20], fuse=fuse, **OPTIONS)
        assert len(list(loader)) == 3
        sent.append(loader.stats()["bytes_sent"])
    return sent


def test_across_hosts_the_means_are_close_and_less_is_sent(tmp_path):
    data = random_data(5000, 100_000)
    data.x = torch.from_numpy(np.random.default_rng(0).random((5000, 200), np.float32))
    hs.save(data, tmp_path / "d.hop")
    for fused, plain in run_hosts((0, 1), _load_across_hosts, tmp_path / "d.hop"):
        assert fused < plain / 2
