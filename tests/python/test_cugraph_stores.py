"""cugraph_pyg's feature stores against NumPy, and the rest of the package's names."""

import pickle
import sys
import warnings

import numpy as np
import process_support
import pytest
import torch
from rank_support import run_ranks
from store_support import (
    EDGE,
    WHOLEGRAPH_DTYPES,
    X,
    assert_rows,
    check_node_loader,
    index_kinds,
    on_ranks,
    own_rows,
    shared_bytes,
    without_gpu,
)
from torch_geometric.data import TensorAttr

from hopstore.compat.cugraph_pyg.data import FeatureStore, WholeFeatureStore
from hopstore.compat.cugraph_pyg.tensor import DistEmbedding, DistTensor, empty
from hopstore.compat.cugraph_pyg.utils.imports import MissingModule, import_optional
from hopstore.compat.pylibwholegraph import torch as wgth

ALL = slice(None)


def _stores(comm, device):
    types, locations = ["distributed", "chunked", "continuous"], ["cpu", "cuda"]
    stores = [WholeFeatureStore(kind, location) for kind in types for location in locations]
    stores += [FeatureStore(location=location) for location in locations]
    for i, store in enumerate(stores):
        dtype = WHOLEGRAPH_DTYPES[(i + comm.size) % 8]
        for whole in (X, X[:, 0]):
            own = torch.tensor(own_rows(comm, whole)).to(dtype)
            assert store.put_tensor(own if len(own) else empty(whole.ndim), EDGE, "x", None) is True
            rows = store[EDGE, "x", torch.tensor([10, 0, -1, 7])]
            assert (rows.dtype, str(rows.device)) == (dtype, device)
            assert rows.tolist() == [
                *whole[[10, 0]].tolist(),
                *(whole[[0, 7]].T * [0, 1]).T.tolist(),
            ]
            assert store.get_tensor_size(EDGE, "x") == whole.shape
        assert store.get_all_tensor_attrs() == [TensorAttr(EDGE, "x")]
        assert store["n", "x", None] is None and store.get_tensor_size("n", "x") is None
        assert [store.remove_tensor(EDGE, "x", None) for _ in range(2)] == [True, False]

    order = np.random.default_rng(0).permutation(11)
    ids = own_rows(comm, order)
    for store in stores[0], stores[-1]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            store["n", "x", ids] = X[ids]
        is_whole = isinstance(store, WholeFeatureStore)
        blamed = [w.filename for w in caught if "index is ignored" in str(w.message)]
        assert blamed == [__file__] * is_whole
        expected = X[order] if is_whole else X.copy()
        for index, same in index_kinds():
            assert_rows(store["n", "x", index], expected[same])
        expected[: comm.size] *= -1
        store.update_tensor(expected[[0, comm.rank]], "n", "x", [-1, comm.rank])
        assert_rows(store["n", "x", ALL], expected)
        if is_whole:
            assert_rows(store["n", "x", None], expected)

    store["n", "y"] = own_rows(comm, np.arange(11))
    x, y = store["n", "x", None], store["n", "y", None]
    assert (type(x), type(y), x.device, y.shape) == (DistEmbedding, DistTensor, "cuda", (11,))
    share = -(-11 // comm.size)
    assert y.get_local_tensor().tolist() == list(range(11))[comm.rank * share :][:share]
    assert_rows(x[order], expected[order])
    comm.barrier()
    if comm.rank == 0:
        y[[10]] = [-5]
    store["n", "same", None] = y
    assert store["n", "y", 10] == store["n", "same", 10] == -5


@on_ranks
def test_slices_join_in_rank_order_and_rows_are_set_in_place(size, device):
    run_ranks(size, _stores, device, env=without_gpu(device))


def _refuses(comm):
    rows, last = torch.ones(2, 3), comm.rank == comm.size - 1
    for store in (WholeFeatureStore(), FeatureStore()):
        store["n", "x", None] = rows
        cases = [
            (None, rows[:, :2], None, "one shape of a row"),
            (None, rows.double(), None, "one dtype"),
            (None, rows[None], None, "1-D or 2-D|dimensions"),
            (None, torch.tensor(1.0), None, "1-D or 2-D|dimensions"),
            (None, rows.bool(), None, "bool"),
            (None, rows * 1j, None, "complex"),
            ([0, 1], rows, [0, 6], "got 6"),
            ([0, 1], rows, [[0, 1]], "1-D index"),
            ([0, 1], rows, [0], "one row for each"),
        ]
        if isinstance(store, FeatureStore):
            cases.append((None, empty(1), None, "dimensions"))
        for index, bad_rows, bad_index, text in cases:
            with pytest.raises(ValueError, match=text) as raised:
                store["n", "x", bad_index if last else index] = bad_rows if last else rows * 2
            assert isinstance(raised.value, IndexError) == (text == "got 6")
            assert_rows(store["n", "x", ALL], np.ones((6, 3), np.float32))
        for index in ([6], 6, -1, [True]):
            with pytest.raises(IndexError) as raised:
                store["n", "x", index]
            assert isinstance(raised.value, ValueError)

    with pytest.raises(ValueError, match="at least one rank"):
        store["n", "x", None] = rows[:0]
    with pytest.raises(ValueError, match="one row for each"):
        store["n", "y", [0] if last else [0, 1]] = rows
    assert store.get_all_tensor_attrs() == [TensorAttr("n", "x")]
    store = WholeFeatureStore()
    store["n", "x", None] = rows[:0]
    assert store["n", "x", None].shape == (0, 3)


def test_what_is_wrong_on_one_rank_fails_on_all_and_changes_nothing():
    run_ranks(3, _refuses, env=without_gpu())


def _lives(comm, store):
    store[None, "x", None] = own_rows(comm, X)
    store[None, "y", None] = own_rows(comm, np.arange(11))
    check_node_loader(store)
    if comm.rank == 0:
        check_node_loader(store, num_workers=1, multiprocessing_context="fork")
    received = pickle.loads(pickle.dumps(store))
    assert_rows(received[None, "x", None][[3, 1]], X[[3, 1]])
    with pytest.raises(ValueError, match="can only be read"):
        received[None, "x", None] = X

    rows, start = torch.ones(1 << 20), shared_bytes()
    for _ in range(3):
        store["n", "x", None] = rows
        view = store["n", "x", None].get_local_tensor()
    assert (shared_bytes() - start) // (2 * rows.nbytes) == 1
    del store["n", "x"]
    assert view.min() == 1
    del view
    assert shared_bytes() == start

    wgth.finalize()
    assert_rows(store[None, "x", ALL], X)


def test_a_store_made_before_its_ranks_serves_workers_and_frees_what_it_drops():
    run_ranks(2, _lives, FeatureStore(), group=True, env=without_gpu())


def test_the_stores_check_their_arguments():
    for make in (
        lambda: WholeFeatureStore("flat"),
        lambda: WholeFeatureStore(location="flat"),
        lambda: FeatureStore(location="flat"),
    ):
        with pytest.raises(ValueError, match="'flat'"):
            make()
    with pytest.warns(UserWarning, match="memory_type is ignored"):
        FeatureStore("distributed")


def test_an_optional_import_fails_at_its_first_use():
    assert import_optional("sys") is sys
    missing = import_optional("no_such_module.part")
    assert isinstance(missing, MissingModule) and pickle.loads(pickle.dumps(missing))
    with pytest.raises(RuntimeError, match=r"no_such_module\.part to be installed"):
        missing.zeros(1)


def test_it_imports_under_its_own_name_without_torch(tmp_path):
    out = process_support.run(
        tmp_path,
        """
        import sys

        sys.modules["torch"] = None
        import hopstore.compat

        hopstore.compat.install()
        import cugraph_pyg
        from cugraph_pyg.data import WholeFeatureStore
        from cugraph_pyg.tensor import DistTensor

        assert cugraph_pyg.__version__ and isinstance(cugraph_pyg.__git_commit__, str)
        for use in WholeFeatureStore, DistTensor.from_file, cugraph_pyg.loader.NeighborLoader:
            try:
                use()
            except ModuleNotFoundError as error:
                print(error)
        """,
    )
    assert out.count("torch is needed but not installed") == 3
