"""ds-tensors in this process. test_dislib_dask.py checks the same properties on a cluster."""

import collections
import gc
import itertools
import pickle
import runpy
import sys
import threading
import tracemalloc
import types
import weakref
from importlib.util import find_spec
from pathlib import Path

import dislib_support as support
import numpy as np
import pytest
import torch
from dislib_support import KINDS, assert_holds, flat, refuses
from process_support import run

import hopstore as hs
from hopstore.blocks.mixing import Mixing
from hopstore.compat import dislib as ds
from hopstore.compat.dislib.data import tensor as dt


@pytest.mark.parametrize("check", support.PROPERTIES, ids=lambda check: check.__name__)
def test_operations_agree_with_numpy(check, tmp_path):
    for seed in range(16):
        hs.set_num_threads(1 + seed % 3)
        check(np.random.default_rng(seed), KINDS[seed % 2], tmp_path)


def test_blocks_of_any_dtype_and_layout_are_shuffled_and_rechunked():
    for whole in support.any_dtype():
        support.assert_any_dtype_moves(whole)


def test_attributes_and_text():
    x = ds.random_tensors("np", (3, 3, 3, 11, 11))
    assert str(x) == (
        "ds-tensor(tensors=(...), tensors_shape=(3, 11, 11), n_tensors=9, num_samples=27, "
        "shape=(3, 3))"
    )
    assert x.dtype == np.float64 and np.array(x.collect()).shape == (3, 3, 3, 11, 11)
    assert ds.random_tensors("torch", (2, 3, 4)).dtype == torch.float64
    assert ds.random_tensors("torch", (2, 3, 4), "torch.float").dtype == torch.float
    assert [row.tensors for row in x._iterator("rows")] == [[row] for row in x.tensors]
    assert flat(list(x._iterator(1))[2].tensors) == [row[2] for row in x.tensors]
    assert dt.Tensor._merge_tensors(x.tensors, 1).shape == (3, 99, 11)

    names = dt.Tensor([["a", "b"]], (2, 2), np.float64, 4)
    assert (names.shape, names.n_tensors, names[0, 1].tensors) == ((1, 2), 2, [["b"]])
    refuses(ValueError, "Expected arrays", dt.Tensor._merge_tensors, names)
    empty = dt._empty_tensor((2, 1), (3,))
    empty[1, 0] = np.ones(3)
    assert empty.tensors[0] == [None] and empty.number_samples == 3

    lists = [[np.ones(2), np.ones(2)]]
    declared = ds.create_ds_tensor(lists, (1, 2), (1, 2), "anything")
    assert declared.collect() is lists
    assert (declared.tensor_shape, declared.dtype) == ((1, 2), "anything")
    assert_holds(dt.rechunk_tensor(declared, 3), "np", [[np.ones(3), np.ones(1)]])


def test_rearranging_carries_the_number_of_samples_over():
    x = ds.from_ds_array(ds.array(np.ones((4, 6)), (2, 3)))
    same = dt.change_shape(x, (1, 4)), dt.rechunk_tensor(x, 3), dt.shuffle(x), x + x, x * 2
    assert [result.number_samples for result in same] == [4] * 5


def test_blocks_live_as_long_as_anything_refers_to_them():
    x = ds.random_tensors("np", (2, 2, 3))
    values, kept, other = np.array(x.collect()), x.tensors[0][0], weakref.ref(x.tensors[1][1])
    list(x._iterator()), x[1]
    gc.collect()
    assert_holds(x, "np", values)
    del x
    assert other() is None and kept.tolist() == values[0, 0].tolist()


def test_assigned_blocks_are_separate_copies():
    x, value = ds.from_array(np.zeros((2, 2, 3))), np.ones(3)
    x[[0, 1], [0, 1]] = value
    x[0, 0, 0] = value[1] = 5
    assert np.array(x.collect()).ravel().tolist() == [5] + [1] * 11


def test_random_blocks_are_uniform_below_one_and_follow_the_global_seed():
    dtypes = ["float16", "bfloat16", np.float32, torch.float64, "torch.float32"]
    for kind, dtype in itertools.product(KINDS, dtypes):
        draws = []
        for seed in (1, 1, None):
            if seed:
                (torch.manual_seed if kind == "torch" else np.random.seed)(seed)
            x = ds.random_tensors(kind, (2, 1, 10_000), dtype)
            draws.append(np.array([block.tolist() for block in flat(x.tensors)], float))
        assert str(x.dtype).removeprefix("torch.") in str(dtype)
        assert (draws[0] == draws[1]).all() and (draws[0] != draws[2]).mean() > 0.9
        assert (draws[0][0] != draws[0][1]).mean() > 0.9
        assert draws[0].min() >= 0 and draws[0].max() < 1 and abs(draws[0].mean() - 0.5) < 0.01


def test_every_permutation_is_equally_likely():
    hs.set_num_threads(1)
    x = ds.create_ds_tensor([[np.array([0, 1]), np.array([2]), np.array([3])]], (2,), None)
    orders = (np.concatenate(dt.shuffle(x, None, seed).tensors[0]) for seed in range(360))
    counts = np.array(list(collections.Counter(map(tuple, orders)).values()))
    assert len(counts) == 24 and ((counts - 15) ** 2 / 15).sum() < 50  # The 99.9% point.

    # What one group deals to another is hypergeometric, also beyond NumPy's limit for that.
    size = 10**9
    dealt = np.array([Mixing([size, size], seed).counts[0, 0] for seed in range(300)])
    scores = (dealt - size / 2) / np.sqrt(size / 8)
    assert abs(scores.mean()) < 0.2 and 0.85 < scores.std() < 1.15


def test_a_shuffle_of_many_blocks_depends_on_its_seed_alone():
    def order(make, whole, seed):
        return np.concatenate(flat(dt.shuffle(make(whole, (10, 10)), None, seed).collect()))

    states = pickle.dumps(np.random.get_state()), torch.get_rng_state()
    first = order(ds.from_array, np.arange(5003), 7)
    assert sorted(first) == list(range(5003))
    assert abs(np.corrcoef(first, range(5003))[0, 1]) < 0.05
    assert (order(ds.from_pt_tensor, torch.arange(5003), np.int64(7)) == first).all()
    for seed in (8, None, np.random.RandomState(7), np.random.default_rng(7)):
        assert (order(ds.from_array, np.arange(5003), seed) != first).mean() > 0.99
    assert pickle.dumps(np.random.get_state()) == states[0]
    assert torch.equal(torch.get_rng_state(), states[1])


def test_a_shuffle_takes_one_copy_of_the_samples():
    whole = np.ones((10_000, 100), np.float32)
    x = ds.from_array(whole, (4, 4))
    dt.shuffle(x)  # Imports take memory too.
    tracemalloc.start()
    try:
        dt.shuffle(x)
        assert 1 <= tracemalloc.get_traced_memory()[1] / whole.nbytes < 1.1
    finally:
        tracemalloc.stop()


def test_blocks_of_several_dtypes_are_promoted_but_cat_follows_the_first():
    x = ds.create_ds_tensor([[np.array([1, 2], "i1"), np.array([0.5, 300])]], (2,), None)
    assert sorted(np.concatenate(dt.shuffle(x).tensors[0])) == [0.5, 1, 2, 300]
    assert_holds(dt.rechunk_tensor(x, 4), "np", [[np.array([1, 2, 0.5, 300])]])
    for kind in KINDS:
        parts = [support.wrap(kind, [[np.ones(1, dtype)]]) for dtype in ("f4", "f8")]
        assert_holds(dt.cat(parts, 0), kind, [[np.ones(2, "f4")]])


def test_work_runs_on_threads_in_the_callers_modes():
    hs.set_num_threads(2)
    both = threading.Barrier(2, timeout=60)
    x = ds.from_pt_tensor(torch.ones(1, 2, 3, requires_grad=True))
    assert sorted(map(int, flat(x.apply_to_tensors(lambda _: both.wait()).tensors))) == [0, 1]
    assert (x * 2).tensors[0][1].requires_grad
    with torch.no_grad():
        assert not (x * 2).tensors[0][1].requires_grad


def test_from_ds_array_takes_sparse_sliced_and_pending_blocks(monkeypatch):
    sparse = pytest.importorskip("scipy.sparse")
    matrix = np.arange(20).reshape(5, 4)
    x = ds.from_ds_array(ds.array(sparse.csr_matrix(matrix), (3, 4)), (1, 2))
    assert_holds(x, "torch", [[matrix[:3], matrix[3:]]])
    assert ds.array(range(4), (1, 2)).shape == (1, 4) and ds.array([1, 2], (2, 1)).shape == (2, 1)
    assert (ds.array(matrix, (2, 3)).collect() == matrix).all()

    sliced = ds.array(matrix, (3, 4))
    sliced._blocks, sliced._top_left_shape = [[matrix[:2]], [lambda: matrix[2:]]], (2, 4)
    api = types.SimpleNamespace(compss_wait_on=lambda future: future())
    monkeypatch.setitem(sys.modules, "pycompss.api.api", api)
    x = ds.from_ds_array(sliced)
    assert_holds(x, "torch", [[matrix[:2]], [matrix[2:]]], (3, 4))
    assert x[:, :, :, 0].tensor_shape == (3,)

    element = ds.array([[7]], (1, 1))
    for block in (np.int32(7), lambda: np.int32(7)):  # As indexing one element leaves it.
        element._blocks = [[block]]
        assert_holds(ds.from_ds_array(element), "torch", [[np.array([[7]], np.int32)]])


def test_from_ds_array_takes_an_installed_dislibs_array(tmp_path):
    if not (find_spec("pycompss") and find_spec("dislib")):
        pytest.skip("needs dislib and PyCOMPSs")
    code = """
        import hopstore.compat
        hopstore.compat.install()
        import dislib as ds, numpy as np, scipy.sparse

        assert ds.array.__module__ == "dislib.data.array"
        assert ds.from_ds_array.__module__.startswith("hopstore.")
        matrix = np.arange(63.0).reshape(9, 7)
        for source in (matrix, scipy.sparse.csr_matrix(matrix)):
            whole = ds.array(source, (4, 3))
            for array, wanted in [(whole, matrix), (whole[1:8, 2:], matrix[1:8, 2:])]:
                x = ds.from_ds_array(array)
                assert (x.tensor_shape, x.number_samples) == ((4, 3), len(wanted))
                assert (np.block([[b.numpy() for b in row] for row in x.tensors]) == wanted).all()
            assert ds.from_ds_array(whole[2, 3]).tensors[0][0].tolist() == [[17]]
    """
    run(tmp_path, code)


def test_numpy_blocks_need_neither_torch_nor_dask(tmp_path):
    code = """
        import sys
        sys.modules["torch"] = None
        import numpy as np
        from hopstore.compat.dislib.data.tensor import *

        np.save(sys.argv[1] + "/a.npy", np.arange(8.0))
        x = load_dataset(2, sys.argv[1]) + random_tensors("np", (1, 2, 4)) * 0
        x[0, 0, 0] = 9
        x = rechunk_tensor(shuffle(cat([x, x[:, :, :1]], 0)), 10)
        print(int(x.tensors[0][0].sum()), {"dask", "distributed"} & set(sys.modules))
        try:
            random_tensors("torch", (1, 1, 1))
        except ModuleNotFoundError as error:
            print("pip install 'hopstore[torch]'" in str(error))
    """
    assert run(tmp_path, code, tmp_path).split() == ["50", "set()", "True"]


def test_bad_indices_and_values_are_named_and_change_nothing():
    for kind in KINDS:
        grid = [[np.ones((3, 2)), np.ones((1, 2))]]
        x, block = support.wrap(kind, grid), np.zeros((3, 2))
        for key, text in [
            (1, r"rows in \[-1, 1\), got 1"),
            ((0, [0, -3]), r"columns in \[-2, 2\), got -3"),
            *((key, "integer, a list") for key in ("8", 0.0, None, True, [[0]], slice("a"))),
            ((0, 0, 0, 0, 0), r"shape \(3, 2\)"),
            ((0, slice(None), 2), r"shape \(1, 2\), got \(2,\)"),
            ((0, 0, "a"), "index into a block"),
        ]:
            refuses(IndexError, text, x.__getitem__, key)
        for key, value, error, text in [
            (0, block, NotImplementedError, "a row and a column, got 0"),
            ((9, 9), block[1:], ValueError, r"\(3, 2\), got \(2, 2\)"),
            ((0, 0), block.tolist(), ValueError, "got a list"),
            (([0], [0, 2]), block, IndexError, "got 2"),
            ((-1, 0), block, IndexError, r"\[0, 1\), got -1"),
            ((0, [0, 1], 2, 0), 0, IndexError, r"shape \(1, 2\)"),
            ((0, [0, 1], slice(None)), block, ValueError, r"to \(1, 2\), got \(3, 2\)"),
            ((0, 0, 0), "text", ValueError, "converts to"),
        ]:
            refuses(error, text, x.__setitem__, key, value)
        assert_holds(x, kind, grid)
        narrow = support.wrap(kind, [[np.ones(2, np.int8)]])
        refuses(ValueError, "int8, got nan", narrow.__setitem__, (0, 0, 0), float("nan"))
        refuses(ValueError, "int8, got 300", narrow.__setitem__, (0, 0, 0), 300)
    frozen = ds.from_array(np.broadcast_to(1, (1, 1, 2)))
    refuses(ValueError, "writable", frozen.__setitem__, (0, 0, 0), 2)


def test_bad_arguments_are_named():
    def ones(*shape):
        return ds.from_array(np.ones(shape))

    x, of_torch = ones(2, 2, 3, 4), ds.from_pt_tensor(torch.ones(2, 2, 3, 4))
    ragged, matrix = ds.from_array(np.ones((13, 4)), (2, 2)), ds.array(np.ones((4, 5)), (2, 3))
    for error, text, *call in [
        (ValueError, r"\(2, 1\)", x.__add__, ones(2, 1, 3, 4)),
        (ValueError, r"\(1, 4\)", x.__sub__, ones(2, 2, 1, 4)),
        (ValueError, r"\(4, 4\) as block 3", x.__add__, ragged),
        (TypeError, "one kind", x.__add__, of_torch),
        (TypeError, "ds-tensor, got a int", x.__add__, 1),
        (NotImplementedError, "got a Tensor", x.__mul__, x),
        (NotImplementedError, "got a tuple", x.__pow__, (2, 2)),
        (NotImplementedError, "got a ndarray", x.__truediv__, np.ones(4)),
        (TypeError, "got a NoneType", x.apply_to_tensors, lambda block: None),
        (TypeError, "function, got 3", x.apply_to_tensors, 3),
        (TypeError, "NoneType as block 0", dt._empty_tensor((1, 1), (2,)).__mul__, 2),
        (ValueError, "diagonal", x._iterator, "diagonal"),
        (ValueError, r"\(2, 2\), got \(3, 3\)", ds.create_ds_tensor, x.tensors, (3, 4), (3, 3)),
        (ValueError, r"\[1, 0\]", ds.create_ds_tensor, [[np.ones(1)], []], (1,), None),
        (TypeError, "list of lists", ds.create_ds_tensor, 5, (1,), None),
        (NotImplementedError, "eddl", ds.random_tensors, "eddl", (1, 1, 1)),
        (ValueError, r"\(2, 2\)", ds.random_tensors, "np", (2, 2)),
        (ValueError, "-1", ds.random_tensors, "np", (2, 2, -1)),
        (ValueError, "int32", ds.random_tensors, "np", (1, 1, 1), "int32"),
        (ValueError, "int64", ds.random_tensors, "torch", (1, 1, 1), torch.int64),
        (ValueError, "real", ds.random_tensors, "torch", (1, 1, 1), "real"),
        (ValueError, "got a Tensor", ds.from_array, torch.ones(1, 1, 1)),
        (ValueError, "got a ndarray", ds.from_pt_tensor, np.ones((1, 1, 1))),
        (ValueError, r"\(2, 2\)", ds.from_array, np.ones((2, 2))),
        (ValueError, r"\(2, 0\)", ds.from_array, np.ones(4), (2, 0)),
        (ValueError, r"\(4,\)", ds.from_array, np.ones(4), (4,)),
        (ValueError, r"samples \(4\)", ds.from_array, np.ones(4), (5, 1)),
        (TypeError, "got a ndarray", ds.from_ds_array, np.ones((2, 2))),
        (ValueError, r"4 blocks, got \[3, 1\]", ds.from_ds_array, matrix, [3, 1]),
        (ValueError, "two integers", ds.from_ds_array, matrix, (1, 2, 2)),
        (ValueError, r"\(1, 1, 1\)", ds.array, np.ones((1, 1, 1)), (1, 1)),
        (ValueError, r"\(4,\)", ds.array, np.ones(4), (2, 2)),
        (ValueError, r"got \(3, 1\)", ds.array, np.ones((2, 2)), (3, 1)),
        (ValueError, r"4 blocks, got \(3, 3\)", dt.change_shape, x, (3, 3)),
        (ValueError, "got 1", dt.cat, [x], 0),
        (ValueError, "equal grids", dt.cat, [x, x[0]], 0),
        (ValueError, r"\(3, 5\)", dt.cat, [x, ones(2, 2, 3, 5)], -2),
        (ValueError, r"\(4, 4\)", dt.cat, [x, ragged], 1),
        (ValueError, "axis 2", dt.cat, [x, x], 2),
        (TypeError, "one kind", dt.cat, [x, of_torch], 0),
        (ValueError, "got 0", dt.rechunk_tensor, x, 0),
        (TypeError, r"\(2, 4\)", dt.rechunk_tensor, x, (2, 4)),
        (ValueError, "axis -3", dt.rechunk_tensor, x, 2, -3),
        (ValueError, r"\(4, 4\)", dt.rechunk_tensor, ragged, 2, 1),
        (AssertionError, "equal grids", dt.shuffle, x, x[0]),
        (ValueError, "equal grids", dt.shuffle, x, x[0]),
        (AssertionError, "3 and 4 as block 3", dt.shuffle, x, ragged),
        (ValueError, r"\(2, 3\) and \(2, 2\)", dt.shuffle, ds.from_ds_array(matrix)),
        (ValueError, "axis 0", dt.shuffle, x[:, :, 0, 0]),
        (TypeError, "1.5", dt.shuffle, x, None, 1.5),
    ]:
        refuses(error, text, *call)


def test_bad_files_are_named_and_nothing_is_unpickled(tmp_path):
    refuses(FileNotFoundError, "absent", dt.load_dataset, 1, tmp_path / "absent")
    refuses(NotImplementedError, "got none", dt.load_dataset, 1, tmp_path)
    refuses(ValueError, "got 0", dt.load_dataset, 0, tmp_path)
    np.save(tmp_path / "a.npy", np.ones((4, 2)))
    np.save(tmp_path / "b.npy", np.ones((6, 3, 3)))
    with pytest.warns(UserWarning, match=r"\(3, 3\) in .*b.npy"):
        assert dt.load_dataset(2, tmp_path).number_samples == 10
    whole = (tmp_path / "b.npy").read_bytes()
    for damaged in (whole[:-8], whole[:20], b"", pickle.dumps(np.ones(2))):
        (tmp_path / "b.npy").write_bytes(damaged)
        refuses(ValueError, "b.npy: Expected one array", dt.load_dataset, 1, tmp_path)
    for value in (np.array([{}]), np.array(1)):
        np.save(tmp_path / "b.npy", value)
        refuses(ValueError, "b.npy: Expected one array", dt.load_dataset, 1, tmp_path)

    torch.save(torch.ones(2), tmp_path / "c.pt")
    refuses(ValueError, "a.npy and c.pt", dt.load_dataset, 1, tmp_path)
    for name in ("a.npy", "b.npy"):
        (tmp_path / name).unlink()
    for value in ({"x": torch.ones(2)}, Path("code")):
        torch.save(value, tmp_path / "c.pt")
        refuses(ValueError, "c.pt: Expected one array", dt.load_dataset, 1, tmp_path)


def test_the_example_learns(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/dislib_cnn.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.9  # A guess gets 0.25.
