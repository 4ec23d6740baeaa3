"""What is in a batch."""

import numpy as np
import pytest
import torch
import torch_geometric
from backends import HOST
from dataset_support import write_random
from loader_support import assert_batch_of, devices_of, loader_on, on_cpu, random_data
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import ZipLoader
from torch_geometric.nn import GraphSAGE

import hopstore as hs
from hopstore.pyg import NeighborLoader


def first(data, *args, backend=HOST, **kwargs):
    batch = next(iter(loader_on(backend, data, *args, **kwargs)))
    assert devices_of(batch) == {backend.device}
    return batch if backend is HOST else on_cpu(batch)


@pytest.fixture
def small():
    return Data(edge_index=torch.tensor([[3, 1, 2, 4, 0, 2], [1, 0, 0, 3, 2, 1]]), num_nodes=5)


def test_a_batch_has_exactly_pygs_fields(backend, small):
    batch = first(small, [-1, -1], input_nodes=[0], backend=backend)
    plain = {key: getattr(value, "tolist", lambda v=value: v)() for key, value in batch}
    assert plain == {
        "edge_index": [[1, 2, 3, 2, 0], [0, 0, 1, 1, 2]],
        "num_nodes": 4,
        "n_id": [0, 1, 2, 3],
        "e_id": [1, 2, 0, 5, 4],
        "num_sampled_nodes": [1, 2, 1],
        "num_sampled_edges": [2, 3],
        "input_id": [0],
        "batch_size": 1,
    }


@pytest.mark.parametrize(("fanouts", "counts"), [([], [1]), ([0, -1], [1, 0, 0])])
def test_no_hops_give_the_seeds_alone(backend, small, fanouts, counts):
    batch = first(small, fanouts, backend=backend)
    assert (batch.num_sampled_nodes, batch.edge_index.shape) == (counts, (2, 0))


def test_repeated_seeds_both_have_their_edges(backend):
    data = random_data(10, 40)
    batch = first(data, [-1], input_nodes=[5, 5, 2], batch_size=3, backend=backend)
    assert (batch.batch_size, batch.n_id[:3].tolist()) == (3, [5, 5, 2])
    incoming = (data.edge_index[1] == 5).nonzero().flatten().tolist()
    assert [batch.e_id[batch.edge_index[1] == row].tolist() for row in (0, 1)] == [incoming] * 2
    assert_batch_of(data, batch)


def test_nodes_without_edges_are_seeds_too(backend):
    data = random_data(10, 6)
    data.edge_index %= 4
    batches = list(loader_on(backend, data, [2], batch_size=4, shuffle=True))
    assert sorted(torch.cat([b.n_id[: b.batch_size] for b in batches]).tolist()) == list(range(10))
    for batch in batches:
        assert_batch_of(data, batch)
    assert first(Data(x=data.x), [2], backend=backend).edge_index.shape == (2, 0)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("replace", [False, True])
def test_batches_that_are_kept_stay_right(backend, dtype, replace):
    data = random_data(20_000, 200_000)
    data.edge_index = data.edge_index.to(dtype)
    loader = loader_on(
        backend, data, [5, 5], input_nodes=range(4000), batch_size=200, replace=replace
    )
    batches = [*loader, loader([0, 5])]
    assert len(batches) == len(loader) + 1 == 21
    for batch in batches:
        assert (batch.n_id.dtype, batch.edge_index.dtype) == (dtype, dtype)
        assert_batch_of(data, batch)
    assert (len(batches[0].e_id.unique()) < len(batches[0].e_id)) == replace


def test_every_kind_of_attribute_is_sliced_or_shared(backend, tmp_path):
    class Custom(Data):
        pass

    stored = np.memmap(tmp_path / "m", np.float16, "w+", shape=(200, 2))
    stored[:] = np.arange(400).reshape(200, 2)
    by_node = {
        "mask": torch.arange(200) % 3 == 0,
        "halves": torch.rand(200, 2, 3).bfloat16(),
        "columns": torch.rand(4, 200).T,
        "waves": torch.rand(200, dtype=torch.cfloat),
        "stored": stored,
        "n_id": torch.arange(200) + 1000,
    }
    shared = {"name": "g", "meta": {"a": 1}, "other": torch.rand(7), "scalar": torch.tensor(1)}
    data = Custom(**random_data().to_dict(), **by_node, **shared, num_edges=2000)
    data.pair_index = torch.randint(9, (3, 200))
    data.words = np.array([f"w{i}" for i in range(200)])
    data.edge_names = [f"e{i}" for i in range(2000)]
    data.batch = torch.zeros(200)

    batch = first(data, [3, 3], batch_size=8, backend=backend)

    nodes, edges = batch.y, batch.e_id
    assert type(batch) is Custom and "batch" not in batch
    for key, value in by_node.items():
        assert torch.equal(batch[key], torch.as_tensor(value)[nodes]), key
    if backend is HOST:
        assert all(batch[key] is value for key, value in shared.items())
    assert (batch.name, batch.meta, batch.scalar) == ("g", {"a": 1}, 1)
    assert torch.equal(batch.other, data.other)
    assert torch.equal(batch.pair_index, data.pair_index[:, nodes])
    assert batch.words.tolist() == [f"w{i}" for i in nodes]
    assert batch.edge_names == [f"e{i}" for i in edges]
    assert (batch["num_edges"], data["num_edges"]) == (len(edges), 2000)


def test_equally_many_nodes_and_edges_are_told_apart_by_name():
    data = random_data(50, 50, names=list(range(50)), edge_names=list(range(50)))
    batch = first(data, [3, 3], batch_size=20)
    assert_batch_of(data, batch)
    assert (batch.names, batch.edge_names) == (batch.n_id.tolist(), batch.e_id.tolist())


def test_an_edge_index_object_gives_a_plain_tensor():
    plain, wrapped = random_data(), random_data()
    wrapped.edge_index = EdgeIndex(wrapped.edge_index)
    batch = first(wrapped, [3], batch_size=8)
    assert type(batch.edge_index) is torch.Tensor
    assert_batch_of(plain, batch)


def test_gradients_reach_learned_features(backend):
    data = random_data()
    data.x = torch.nn.Parameter(data.x)
    batch = first(data, [3], batch_size=8, backend=backend)
    batch.x.sum().backward()
    assert data.x.grad[:, 0].nonzero().flatten().tolist() == sorted(batch.n_id.tolist())


@pytest.mark.parametrize(
    ("arguments", "seeds", "input_id"),
    [
        ({"input_nodes": range(8, 2, -2)}, [8, 6, 4], [0, 1, 2]),
        ({"input_nodes": np.array([7, 1], np.int32)}, [7, 1], [0, 1]),
        ({"input_nodes": torch.arange(10) % 4 == 1}, [1, 5, 9], [1, 5, 9]),
        ({"input_nodes": np.arange(10) > 7, "input_id": torch.tensor([3, 4])}, [8, 9], [3, 4]),
        ({"input_id": torch.arange(10) + 5}, list(range(10)), list(range(5, 15))),
    ],
)
def test_input_nodes_and_input_id(backend, arguments, seeds, input_id):
    arguments = {k: v.to(backend.device) if torch.is_tensor(v) else v for k, v in arguments.items()}
    batch = first(random_data(10, 30), [2], batch_size=10, backend=backend, **arguments)
    assert (batch.n_id[: batch.batch_size].tolist(), batch.input_id.tolist()) == (seeds, input_id)


def test_hooks_run_in_pygs_order(backend):
    data = random_data()

    def mark(batch):
        assert devices_of(batch) == {backend.device}
        batch.total = batch.x.max() + batch.batch_size
        return batch

    def renumber(out):
        out.node = (out.node + 1) % 200
        return out

    loader = loader_on(backend, data, [2], transform=mark, transform_sampler_output=renumber)
    for batch in map(on_cpu, (next(iter(loader)), loader([0]))):
        assert batch.n_id[0] == 1
        assert batch.total == data.x[batch.n_id].max() + 1


def test_a_dataset_gives_its_features_and_labels(tmp_path):
    write_random(tmp_path / "d.hop")
    ds = hs.open(tmp_path / "d.hop")
    loader = NeighborLoader(ds, [3, 2], input_nodes=ds.split["train"], batch_size=10, seed=0)
    for batch in (*loader, loader(range(10))):
        assert batch.n_id[:10].tolist() == ds.split["train"].tolist()
        assert torch.equal(batch.x, torch.tensor(ds.x.local())[batch.n_id])
        assert torch.equal(batch.y, torch.tensor(ds.y.local())[batch.n_id])
        assert batch.validate()
    assert loader.data is ds


def test_pygs_own_code_accepts_the_loader():
    data = random_data()
    loader = NeighborLoader(data, [-1], batch_size=64)
    assert isinstance(loader, torch_geometric.loader.NeighborLoader)
    assert (repr(loader), loader.dataset) == ("NeighborLoader()", range(200))
    model = GraphSAGE(5, 8, num_layers=2).eval()
    torch.testing.assert_close(model.inference(loader), model(data.x, data.edge_index))
    for filter_per_worker in (False, True):
        for pair in ZipLoader(
            [loader, NeighborLoader(data, [2])], filter_per_worker, batch_size=64
        ):
            assert torch.equal(pair[0].input_id, pair[1].input_id)
            assert_batch_of(data, pair[1])


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"input_nodes": [10]}, IndexError, r"input_nodes in \[0, 10\), got 10"),
        ({"input_nodes": [-1]}, IndexError, "input_nodes.*got -1"),
        ({"input_nodes": torch.tensor([1.0])}, TypeError, "input_nodes to hold integers"),
        ({"input_nodes": torch.tensor([[1]])}, ValueError, "input_nodes to be 1-D"),
        ({"input_nodes": torch.ones(9, dtype=bool)}, ValueError, r"mask.*\(10\)"),
        ({"input_nodes": ("paper", None)}, ValueError, "paper"),
        ({"input_id": torch.arange(3)}, ValueError, "input_id"),
        ({"input_time": torch.arange(10)}, ValueError, "time_attr"),
        ({"num_neighbors": {("a", "to", "a"): [1]}}, ValueError, "num_neighbors"),
        ({"num_neighbors": [1.5]}, TypeError, "num_neighbors"),
        ({"is_sorted": True}, ValueError, "is_sorted"),
        ({"batch_size": None}, ValueError, "batch_size"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"seed": 0, "generator": torch.Generator()}, ValueError, "got both"),
        ({"device": "tpu"}, ValueError, "got 'tpu'"),
        ({"device": "pinned"}, ValueError, "the CPU or a GPU, got 'pinned'"),
        ({"no_such_option": 1}, TypeError, "no_such_option"),
        ({"data": "cora.hop"}, TypeError, "got str"),
        ({"data": Data(torch.ones(2), torch.tensor([[0], [2]]))}, IndexError, "edge_index.*got 2"),
        ({"data": Data(torch.ones(2), torch.ones(2, 1))}, TypeError, "edge_index"),
        ({"data": Data(torch.ones(2), torch.ones(3, 1).long())}, ValueError, r"\[3, 1\]"),
        ({"data": Data(torch.ones(2, 3), num_nodes=4)}, ValueError, r"x .* node \(4\)"),
        ({"data": Data(num_nodes=2, adj_t=torch.eye(2).to_sparse())}, NotImplementedError, "adj_t"),
        ({"data": HeteroData()}, ValueError, "HeteroData with a node type"),
        ({"neighbor_sampler": object()}, TypeError, "neighbor_sampler"),
        ({"fuse": "max"}, ValueError, "fuse"),
        ({"subgraph_type": "both"}, ValueError, "subgraph_type.*'both'"),
        ({"subgraph_type": "induced", "disjoint": True}, ValueError, "induced.*disjoint"),
        ({"directed": False, "time_attr": "y"}, ValueError, "induced.*time_attr"),
        ({"temporal_strategy": "first"}, ValueError, "temporal_strategy.*'first'"),
        ({"time_attr": "y", "weight_attr": "edge_attr"}, ValueError, "got both"),
        ({"time_attr": "when"}, ValueError, "time_attr.*got 'when'"),
        ({"time_attr": "x"}, TypeError, "time_attr 'x' to hold integer times"),
        ({"time_attr": "edge_index"}, ValueError, r"'edge_index' of shape \[2, 30\]"),
        ({"time_attr": torch.arange(10)}, TypeError, "time_attr to be an attribute's name"),
        ({"time_attr": "edge_attr"}, ValueError, "input_time to be set"),
        ({"time_attr": "y", "input_time": torch.ones(10)}, TypeError, "input_time.*integer"),
        ({"time_attr": "y", "input_time": [1]}, ValueError, r"input_time.*seed \(10\)"),
        ({"weight_attr": "heft"}, ValueError, "weight_attr.*got 'heft'"),
        ({"weight_attr": "y"}, ValueError, r"weight_attr 'y'.*edge \(30\), got shape"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, error, text):
    with pytest.raises(error, match=text):
        NeighborLoader(**{"data": random_data(10, 30), "num_neighbors": [2], **arguments})


def test_a_strategy_without_time_is_not_ignored_in_silence():
    with pytest.warns(UserWarning, match="temporal_strategy='last' has no effect"):
        NeighborLoader(random_data(), [2], temporal_strategy="last")
