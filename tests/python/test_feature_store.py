"""hopstore.pyg.FeatureStore against NumPy, alone and on ranks."""

import copy
import pickle
import time

import backends
import numpy as np
import pytest
import torch
from rank_support import run_ranks
from store_support import (
    COUNTS,
    EDGE,
    X,
    assert_rows,
    check_node_loader,
    index_kinds,
    on_ranks,
    own_rows,
    shared_bytes,
)
from torch_geometric.data import TensorAttr
from torch_geometric.data.feature_store import AttrView

import hopstore as hs
from hopstore.pyg import FeatureStore, feature_store


def test_it_has_the_whole_interface_of_pyg():
    store, ids = FeatureStore(), torch.tensor([4, 1])
    assert store.put_tensor(X, group_name="paper", attr_name="x", index=None) is True
    store[EDGE, "weight", None] = torch.from_numpy(X[:, 0])
    store[None, "y"] = [5, 6]

    listed = store.get_all_tensor_attrs()
    assert listed == [TensorAttr("paper", "x"), TensorAttr(EDGE, "weight"), TensorAttr(None, "y")]
    listed[0].index = ids
    assert not store.get_all_tensor_attrs()[0].is_set("index")
    assert_rows(store.get_tensor(listed[0]), X[ids])
    assert listed[0].index is ids
    assert store.get_tensor_size(listed[1]) == (11,) and not listed[1].is_set("index")
    assert store.get_tensor_size("paper", "x") == (11, 3)

    view = store.view("paper")
    assert view == AttrView(store, TensorAttr("paper"))
    for rows in (view.x[ids], view["x"][ids.numpy()], store["paper", "x"][ids], view.x()[ids]):
        assert_rows(rows, X[ids])
    attrs = [TensorAttr("paper", "x", ids.numpy()), TensorAttr(EDGE, "weight", ids)]
    x, weight, missing = store.multi_get_tensor([*attrs, ("paper", "z", ids)], convert_type=True)
    assert type(x) is np.ndarray and (x == X[ids]).all() and missing is None
    assert_rows(weight, X[ids, 0])

    assert store.update_tensor(-X[ids], "paper", "x", ids) is True
    assert_rows(store["paper", "x", slice(0, 3)], X[:3] * np.float32([[1], [-1], [1]]))
    assert store.update_tensor(X[:2, :1], "paper", "x", None) is True
    assert_rows(store["paper", "x", None], X[:2, :1])

    assert store.remove_tensor("paper", "x", None) is True
    assert store.remove_tensor("paper", "x", None) is False
    del store[EDGE, "weight"]
    assert store.get_all_tensor_attrs() == [TensorAttr(None, "y")]
    assert store["paper", "x", ids] is None and store.get_tensor_size("paper", "x") is None
    with pytest.raises(KeyError, match=r"one of \[\(None, 'y'\)\], got \('paper', 'x'\)"):
        store.table("paper", "x")


def test_every_kind_of_index_reads_and_writes_what_numpy_does(device):
    store = FeatureStore(device=device)
    for whole in (X, X[:, 0], X.reshape(11, 1, 3)):
        for index, same in index_kinds():
            expected = whole.copy()
            store["n", "x", None] = whole
            assert_rows(store["n", "x", index], expected[same])
            assert str(store["n", "x", index].device) == device
            expected[same] = -1 - expected[same]
            store["n", "x", index] = expected[same]
            assert_rows(store["n", "x", None], expected)


def test_it_keeps_and_returns_copies_but_holds_a_table_itself():
    store, x, table = FeatureStore(), torch.ones(4, 2, requires_grad=True), hs.Table.from_array(X)
    store["n", "x", None], store["n", "table", None], store["n", "back", None] = x, table, X[::-1]
    x.data.zero_()
    store["n", "x", None].zero_()
    twin = copy.copy(store)
    del twin["n", "x"]

    assert_rows(store["n", "x", None], np.ones((4, 2), np.float32))
    assert_rows(store["n", "back", None], X[::-1])
    assert store.table("n", "table") is table is twin.table("n", "table")


def test_a_put_in_blocks_keeps_the_last_of_repeated_ids(monkeypatch):
    monkeypatch.setattr(feature_store, "_BLOCK_BYTES", 2 * X[0].nbytes)
    store, ids, expected = FeatureStore(), [3, 1, 3, 0, 2, 2, 9, 8, 7, 10, 3], np.zeros_like(X)
    for row, i in zip(X, ids, strict=True):
        expected[i] = row
    store["n", "x", ids] = X
    assert_rows(store["n", "x", None], expected)


@pytest.mark.parametrize(
    ("index", "error", "text"),
    [
        ([0, 11], IndexError, r"\[0, 11\), got 11"),
        (-1, IndexError, "got -1"),
        (2**64, ValueError, "fit in 64 bits"),
        (np.array([2**63], np.uint64), IndexError, r"2\*\*63"),
        ([True, False], IndexError, r"mask of shape \(11,\), got \(2,\)"),
        (True, IndexError, "mask of shape"),
        (torch.zeros(2), TypeError, "integers or bools, got torch.float32"),
        ([[1]], ValueError, "1-D index"),
        ((0, 1), TypeError, "rows alone"),
        ("x", TypeError, "rows alone"),
    ],
)
def test_a_bad_index_is_refused(index, error, text):
    store = FeatureStore()
    store["n", "x", None] = X
    with pytest.raises(error, match=text):
        store["n", "x", index]
    with pytest.raises(error, match=text):
        store["n", "x", index] = np.zeros((*np.shape(index), 3))
    assert_rows(store["n", "x", None], X)


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="comm to come from"):
        FeatureStore(comm=0)
    with pytest.raises(ValueError, match="got 'disk'"):
        FeatureStore(device="disk")
    with pytest.raises(TypeError, match="strings or tuples"):
        FeatureStore()[list(EDGE), "x", None] = X


def _joins(comm, device):
    store = FeatureStore(comm, device)
    for i, name in enumerate(hs._core.dtypes()):
        whole = (X[:, 0], X, X.reshape(11, 3, 1))[(i + comm.size) % 3]
        own = torch.tensor(own_rows(comm, whole)).to(getattr(torch, name))
        store[EDGE, name, None] = own if len(own) else torch.empty(0)
        rows, expected = store[EDGE, name, [10, 0, 7, 7]].cpu(), whole[[10, 0, 7, 7]]
        assert rows.dtype == own.dtype
        assert rows.tolist() == (expected != 0 if name == "bool" else expected).tolist()
        assert store.get_tensor_size(EDGE, name) == whole.shape
    assert store.table(EDGE, "bool").partition == tuple(COUNTS[comm.size])

    store["n", "none", None] = X[:0]
    assert_rows(store["n", "none", None], X[:0])

    order = np.random.default_rng(0).permutation(11)
    store["n", "x", own_rows(comm, order)] = own_rows(comm, X[order])
    assert_rows(store["n", "x", None], X)
    store["n", "one", comm.size - 1 - comm.rank] = X[comm.rank]
    assert_rows(store["n", "one", None], X[: comm.size][::-1])
    store["n", "table", None] = hs.Table.from_array(X).shard(comm)
    assert_rows(store["n", "table", None], X)

    ids, expected = own_rows(comm, order)[:2], X.copy()
    for rows in np.split(order, np.cumsum(COUNTS[comm.size])[:-1]):
        expected[rows[:2]] *= -1
    store.update_tensor(-X[ids].astype(np.float64) if len(ids) else [], "n", "x", ids)
    assert_rows(store["n", "x", None], expected)

    table = store.table("n", "x")  # Each rank passes a view of rows that another overwrites.
    store["n", "x", [10 - i for i in table.local_range]] = table.local()
    assert_rows(store["n", "x", None], expected[::-1])


@on_ranks
def test_ranks_join_their_rows_and_set_any(size, device):
    run_ranks(size, _joins, device)


def _orders(comm):
    store = FeatureStore(comm)
    store["n", "x", None] = np.zeros(1, np.int64)
    for step in range(1, 2 * comm.size + 1):
        if comm.rank == step % comm.size:
            time.sleep(0.02)  # The others are in the next put by now.
        assert store["n", "x", None].tolist() == [step - 1] * comm.size
        store["n", "x", (comm.rank + 1) % comm.size] = step
        assert store["n", "x", None].tolist() == [step] * comm.size


def test_a_put_is_seen_at_once_and_overtakes_no_read():
    run_ranks(3, _orders)


def _refuses(comm):
    store, own = FeatureStore(comm), np.full((2, 3), comm.rank, np.int8)
    store["n", "x", None] = own
    before, ids, new = store["n", "x", None].numpy(), [2 * comm.rank, 2 * comm.rank + 1], own + 9
    joins, sets, makes = (new, "n", "x", None), (new, "n", "x", ids), (new, "n", "y", ids)
    for good, bad, error, text in [
        (joins, (new[:, :2], "n", "x", None), ValueError, "one shape of a row"),
        (joins, (new * 1.0, "n", "x", None), ValueError, "one dtype"),
        (joins, (new * 1j, "n", "x", None), TypeError, "complex"),
        (joins, (None, "n", "x", None), TypeError, "object"),
        (joins, (torch.tensor(1), "n", "x", None), ValueError, "shape"),
        (joins, (new, "n", "y", None), ValueError, "key"),
        (joins, (new, "n", "x"), ValueError, "not fully specified"),
        (joins, sets, ValueError, "join rows without an index"),
        (joins, (hs.Table.from_array(new), "n", "x", None), ValueError, "hold a table"),
        (sets, (new, "n", "x", [0, 99]), IndexError, "got 99"),
        (sets, (new, "n", "x", [0]), ValueError, r"\(1, 3\) in all, got \(2, 3\)"),
        (sets, (new + 0.5, "n", "x", ids), ValueError, "int8"),
        (makes, (new, "n", "y", [0, 99]), IndexError, "got 99"),
        (makes, (new[:, :1], "n", "y", ids), ValueError, "one shape of a row"),
    ]:
        for call in (store.put_tensor, store.update_tensor):
            with pytest.raises(error, match=text):
                call(*(bad if comm.rank == comm.size - 1 else good))
            assert_rows(store["n", "x", None], before)
            assert store.get_all_tensor_attrs() == [TensorAttr("n", "x")]

    with pytest.raises(ValueError, match=r"table.shard\(comm\)"):
        store["n", "x", None] = hs.Table.from_array(own)
    with pytest.raises(ValueError, match="got 'disk'"):
        FeatureStore(comm, "cpu" if comm.rank else "disk")
    if comm.rank == 0:
        del store["n", "x"]
    with pytest.raises(ValueError, match="under a new key"):
        store.put_tensor(*sets)
    store.put_tensor(*joins)
    assert_rows(store["n", "x", None], before + 9)


@pytest.mark.parametrize("size", [2, 4])
def test_a_put_that_is_wrong_on_one_rank_fails_on_all_and_changes_nothing(size):
    run_ranks(size, _refuses)


def _frees(comm):
    store, rows, start = FeatureStore(comm), torch.ones(1 << 20), shared_bytes()
    one = rows.nbytes * comm.size

    def held():
        return (shared_bytes() - start) // one

    for _ in range(3):
        store["n", "x", None] = rows
    assert held() == 1
    view, read = store.table("n", "x").whole(), store["n", "x", None]
    store["n", "x", None] = rows * 2
    assert held() == 2 and view.min() == view.max() == 1
    del view
    assert held() == 1
    del store["n", "x"]
    assert shared_bytes() == start and read.min() == read.max() == 1


def test_a_tensor_is_freed_with_its_key_and_its_last_view():
    run_ranks(2, _frees)


def _serves_workers(comm):
    store = FeatureStore(comm)
    store[None, "x", None] = own_rows(comm, X)
    store[None, "y", None] = own_rows(comm, np.arange(11))
    check_node_loader(store)
    if comm.rank == 0:  # The other rank has no part in it.
        check_node_loader(store, num_workers=1, multiprocessing_context="fork")

    store[None, "large", None] = torch.zeros(1 << 16)
    sent = pickle.dumps(store)
    received = pickle.loads(sent)
    store[None, "large", comm.rank] = 7
    assert len(sent) < 4096 and received[None, "large", slice(3)].tolist() == [7, 7, 0]
    del received[None, "large"]
    check_node_loader(received)
    for twin in (received, pickle.loads(pickle.dumps(received)), copy.deepcopy(store)):
        with pytest.raises(ValueError, match="can only be read"):
            twin[None, "x", None] = X


def test_a_store_of_ranks_serves_the_loader_of_pyg_and_pickles_as_handles():
    run_ranks(2, _serves_workers)


def _loads(_, store):
    check_node_loader(store)
    store[None, "y", 0] = 42


def test_a_new_process_shares_the_memory_of_the_store():
    store = FeatureStore()
    store[None, "x", None], store[None, "y", None] = X, np.arange(11)
    run_ranks(1, _loads, store)
    assert store[None, "y", 0] == 42


@pytest.mark.gpu
@pytest.mark.parametrize("place", ["cpu", "pinned", backends.GPU])
def test_rows_come_back_on_the_gpu_of_the_table_or_of_the_index(place):
    store, ids = FeatureStore(device=place), torch.tensor([3, 1], device=backends.GPU)
    store["n", "x", None] = backends.to_gpu(X)
    store["n", "x", ids] = backends.to_gpu(X[[1, 3]]).double()

    assert store.table("n", "x").device == place
    assert_rows(store["n", "x", ids], X[[1, 3]])
    assert store["n", "x", ids].is_cuda
    assert store["n", "x", ids.cpu()].is_cuda == (place == backends.GPU)
