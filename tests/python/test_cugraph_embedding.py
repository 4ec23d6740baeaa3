"""cugraph_pyg's DistEmbedding over a WholeMemoryEmbedding."""

import pickle

import numpy as np
import torch
from wholegraph_embedding_support import X, on_layouts, run
from wholegraph_support import assert_equal, refuses

import hopstore.compat.pylibwholegraph.torch as wg
from hopstore.compat.cugraph_pyg.data import FeatureStore
from hopstore.compat.cugraph_pyg.tensor import DistEmbedding


def _trains(world, tensor):
    optimizer = wg.create_wholememory_optimizer(tensor._embedding, "adagrad", {})
    wg.WholeMemoryEmbeddingModule(tensor._embedding)([4, 22]).sum().backward()
    optimizer.step(0.5)
    np.testing.assert_allclose(tensor[[4, 5, 22]].cpu(), X[[4, 5, 22]] - [[0.5], [0], [0.5]], 1e-5)


def _works(world, path):
    rank, size = world.get_rank(), world.get_size()
    dealt = DistEmbedding(X, device="cuda", round_robin_size=3)
    own = [i for i in range(len(X)) if i // 3 % size == rank]
    assert dealt.shape == X.shape
    assert_equal(dealt.get_local_tensor()[: len(own)], X[own])
    dealt[[-1, *own]] = -X[[0, *own]]
    assert_equal(dealt[:], -X)
    refuses(IndexError, dealt.__getitem__, [len(X)]).match("got 23")
    refuses(IndexError, dealt.__setitem__, [len(X)], X[:1]).match("got 23")
    dealt.load_from_global_tensor(X.astype(np.float64))
    _trains(world, dealt)
    read = DistEmbedding.from_file([path], shape=X.shape, dtype=torch.float32, round_robin_size=2)
    assert_equal(read[:], X)

    store = FeatureStore()
    if size > 1:  # Their readers would take ids for rows.
        refuses(NotImplementedError, pickle.dumps, dealt).match("round_robin_size=3")
        refuses(NotImplementedError, store.put_tensor, dealt, "user", "x", None)
    store["user", "x", None] = DistEmbedding(X)
    if world.native.num_hosts > 1:  # It would refuse padded rows, which are a view.
        store.table("user", "x").cache_remote("1MiB", range(len(X)))
    store["item", "x", None] = np.array_split(X, size)[rank]
    for group in "user", "item":
        _trains(world, lazy := store[group, "x", None])
        assert_equal(store[group, "x", [4]], lazy[[4]].cpu())

    if world.native.num_hosts == 1:
        wg.finalize()
        assert_equal(read[:], X)


@on_layouts
def test_it_keeps_its_ids_with_round_robin_and_trains(hosts, device, tmp_path):
    X.tofile(tmp_path / "x.bin")
    run(hosts, device, _works, tmp_path / "x.bin")
