"""The native stores and cugraph_pyg across hosts, against the same calls in one process."""

import pickle

import backends
import pytest
import torch
from host_support import run_hosts
from store_support import EDGE
from typed_support import plain
from wholegraph_support import assert_equal, hiding_gpus, refuses

from hopstore import pyg
from hopstore.compat.cugraph_pyg.data import FeatureStore, GraphStore, WholeFeatureStore
from hopstore.compat.cugraph_pyg.loader import LinkNeighborLoader, NeighborLoader
from hopstore.compat.cugraph_pyg.tensor import DistEmbedding, DistMatrix, DistTensor
from hopstore.pyg import feature_store

WRITES = ("author", "writes", "paper")
RANDOM = torch.Generator().manual_seed(0)
X = torch.arange(90.0).view(30, 3)
CITES = torch.randint(30, (2, 101), generator=RANDOM)
WRITTEN = torch.stack([torch.arange(40) % 7, torch.randint(25, (40,), generator=RANDOM)])
FEATURES = {
    ("paper", "x"): X,
    ("paper", "time"): torch.arange(30) % 5 + 2,
    ("author", "x"): -X[:9],  # With spare rows.
    (EDGE, "time"): torch.arange(101) % 7,
    (EDGE, "bias"): torch.arange(101.0) % 4,
    (WRITES, "time"): torch.arange(40) % 7,
    (WRITES, "bias"): torch.arange(40.0) % 3 + 1,
}


def own(comm, whole):
    """Rank 0 has no rows, and the last has most."""
    return whole if comm is None else whole.tensor_split([0, 2][: comm.size - 1])[comm.rank]


def filled(features, graphs, comm):
    graphs[EDGE, "coo"] = own(comm, CITES.T).T
    graphs[WRITES, "coo", False, (7, 30)] = own(comm, WRITTEN.T).T
    for (group, name), rows in FEATURES.items():
        features[group, name, None] = own(comm, rows)
    return features, graphs


def batches(loader):
    return [plain(batch.cpu()) for batch in loader]


def _features(comm, store):
    last = comm.rank == comm.size - 1
    store["paper", "x", None] = own(comm, X)
    ids = own(comm, torch.arange(30).flip(0))
    assert_equal(store["paper", "x", ids], X[ids])
    assert_equal(store["paper", "x", comm.rank], X[comm.rank])
    store["paper", "x", ids] = -X[ids]  # In more blocks on some ranks than on others.
    assert_equal(store["paper", "x", slice(None)], -X)
    refuses(IndexError, store.put_tensor, X[:1], "paper", "x", [30 * last])
    refuses(IndexError, store.get_tensor, "paper", "x", [30 * last])
    refuses(TypeError, store.get_tensor, "paper", "x", [0.5 if last else 0])
    assert_equal(store["paper", "x", slice(None)], -X)
    assert store.get_tensor_size("paper", "x") == X.shape
    refuses(TypeError, pickle.dumps, store).match("all on this host")
    if not isinstance(store, WholeFeatureStore):
        store["paper", "new", ids] = X[ids]
        assert_equal(store["paper", "new", slice(None)], X)


def _tensors(comm, location):
    tensor = DistEmbedding(X, device=location)
    ids = own(comm, torch.arange(30).flip(0))
    tensor[ids] = -X[ids]
    assert_equal(tensor[:], -X)
    first, rows = tensor.get_local_offset(), tensor.get_local_tensor()
    tensor.load_from_local_tensor(X[first : first + len(rows)])
    assert_equal(tensor[ids], X[ids])
    refuses(NotImplementedError, DistTensor, X, backend="vmm").match("hosts")
    refuses(NotImplementedError, WholeFeatureStore("chunked").put_tensor, X, "paper", "x", None)

    store = FeatureStore(location=location)
    store["paper", "x", None] = tensor
    store.table("paper", "x").cache_remote("1MiB", range(30))
    lazy = store["paper", "x", None]
    lazy.load_from_global_tensor(2 * X)
    assert_equal(tensor[:], 2 * X)
    refuses(ValueError, lazy.load_from_local_tensor, rows).match("remote cache")

    share = CITES.tensor_split(comm.size, dim=1)[comm.rank]
    matrix = DistMatrix(shape=(101, 101), dtype=torch.long, device=location)
    ids = own(comm, torch.arange(101))
    matrix[ids] = CITES[:, ids]
    assert_equal(matrix.local_coo, share)
    graphs = GraphStore(location)
    graphs[EDGE, "coo"] = matrix
    assert_equal(graphs[EDGE, "coo"].as_tensor(), share)
    in_order = torch.tensor([[1], [0]])  # It needs no edge ids, and leaves ranks without a share.
    graphs[EDGE, "coo"] = in_order[:, : comm.rank == 1]
    assert_equal(graphs[EDGE, "coo"].as_tensor(), in_order[:, : comm.rank == 0])


def _loaders(comm, location):
    whole = filled(pyg.FeatureStore(), pyg.GraphStore(), None)
    native = filled(pyg.FeatureStore(comm), pyg.GraphStore(comm), comm)
    assert_equal(torch.stack(native[1][EDGE, "coo"]), CITES)
    stores = filled(FeatureStore(location=location), GraphStore(location), comm)
    seeds = "paper", own(comm, torch.arange(30).flip(0)[:13])  # So ranks have unequal epochs.
    links = EDGE, CITES.tensor_split(comm.size, dim=1)[comm.rank]
    stores[1].finalize(weight_attr=(stores[0], "bias"))
    for options in {}, {"weight_attr": "bias"}:
        options |= {"batch_size": 4, "shuffle": True}
        wanted = batches(pyg.NeighborLoader(whole, [2, 2], seeds, seed=comm.rank, **options))
        assert batches(NeighborLoader(stores, [2, 2], seeds, seed=0, **options)) == wanted
        assert (
            batches(pyg.NeighborLoader(native, [2, 2], seeds, seed=comm.rank, **options)) == wanted
        )

    options = {"batch_size": 16, "neg_sampling": "binary"}
    wanted = batches(pyg.LinkNeighborLoader(whole, [2], links, seed=comm.rank, **options))
    assert batches(LinkNeighborLoader(stores, [2], EDGE, seed=0, **options)) == wanted

    options = {"time_attr": "time", "temporal_comparison": "monotonically_decreasing", "seed": 0}
    timed = batches(NeighborLoader(stores, [2], seeds, batch_size=4, **options))
    times = FEATURES["paper", "time"][seeds[1]]
    whole[0].remove_tensor("paper", "time", None)
    options = {"time_attr": "time", "seed": comm.rank, "batch_size": 4}
    for got, batch in zip(
        timed, pyg.NeighborLoader(whole, [2], seeds, times, **options), strict=True
    ):
        batch["paper"].time = FEATURES["paper", "time"][batch["paper"].n_id]
        assert got == plain(batch)


def _script(comm, device):
    feature_store._BLOCK_ROWS = 8
    for store in pyg.FeatureStore(comm, device), FeatureStore(), WholeFeatureStore(location="cuda"):
        _features(comm, store)
    _tensors(comm, "cuda")
    _loaders(comm, "cuda")


@pytest.mark.parametrize(
    ("hosts", "device"),
    [
        ([0, 1], "cpu"),
        ([0, 0, 1], "cpu"),
        pytest.param([0, 1], backends.GPU, marks=pytest.mark.gpu),
    ],
)
def test_stores_tensors_and_loaders_give_what_one_process_does(hosts, device):
    run_hosts(hosts, _script, device, env=hiding_gpus(device))
