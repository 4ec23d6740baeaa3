"""cugraph_pyg.tensor against NumPy."""

import copy
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from rank_support import run_ranks
from store_support import (
    WHOLEGRAPH_DTYPES,
    X,
    assert_rows,
    index_kinds,
    on_ranks,
    shared_bytes,
    without_gpu,
)

from hopstore.compat.cugraph_pyg.tensor import (
    DistEmbedding,
    DistMatrix,
    DistTensor,
    empty,
    is_empty,
)

PLACES = [(location, backend) for location in ("cpu", "cuda") for backend in ("nccl", "vmm")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    torch.save(torch.tensor(X), folder / "x.pt")
    torch.save(torch.tensor(X), folder / "old.pt", _use_new_zipfile_serialization=False)
    torch.save({"x": torch.tensor(X)}, folder / "dict.pt")
    (folder / "cut.pt").write_bytes((folder / "x.pt").read_bytes()[:200])
    np.save(folder / "x.npy", np.asfortranarray(X))
    X[:4].tofile(folder / "a.bin")
    X[4:].tofile(folder / "b.bin")
    pq.write_table(pa.table(dict(zip("abc", X.T, strict=True))), folder / "x.parquet")
    pq.write_table(pa.table({"a": X[:, 0]}), folder / "a.parquet")
    return folder


def _tensors(comm, device):
    share = -(-11 // comm.size)
    own = slice(comm.rank * share, (comm.rank + 1) * share)
    for i, dtype in enumerate(WHOLEGRAPH_DTYPES):
        location, backend = PLACES[(i + comm.size) % 4]
        kind, whole = [(DistTensor, X), (DistTensor, X[:, 1]), (DistEmbedding, X)][i % 3]
        source = torch.tensor(whole).to(dtype).to(device)
        tensor = kind.from_tensor(tensor=source, device=location, backend=backend)
        assert (tensor.shape, tensor.dim) == (whole.shape, whole.ndim)
        assert (tensor.dtype, tensor.device) == (dtype, location)
        assert (tensor.get_local_offset(), tensor.get_comm().get_rank()) == (own.start, comm.rank)
        assert tensor.get_local_tensor(host_view=location == "cpu").tolist() == whole[own].tolist()
        rows = tensor[torch.tensor([10, 0, 4])]
        assert (rows.dtype, str(rows.device)) == (dtype, device)
        assert rows.tolist() == whole[[10, 0, 4]].tolist()

        comm.barrier()
        tensor[torch.tensor([-1, 10 - comm.rank])] = -torch.tensor(whole[[0, comm.rank]]).double()
        if backend == "vmm":
            comm.barrier()
        expected = np.concatenate([whole[: 11 - comm.size], -whole[: comm.size][::-1]])
        assert tensor[:].tolist() == expected.tolist()

    book = [1] * (comm.size - 1) + [12 - comm.size]
    tensor = DistTensor(shape=[11, 3], dtype=torch.float32, partition_book=book)
    assert_rows(tensor[:], np.zeros_like(X))
    comm.barrier()
    tensor.load_from_local_tensor(X[comm.rank :][: book[comm.rank]])
    comm.barrier()
    for index, same in index_kinds():
        tensor.load_from_global_tensor(X.astype(np.float64))
        assert_rows(tensor[index], X[same])
        expected = X.copy()
        expected[same] = -1 - X[same]
        tensor[index] = expected[same]
        assert_rows(tensor[:], expected)


def _matrices(comm):
    pairs = np.random.default_rng(0).integers(100, size=(2, 9))
    for backend in ("nccl", "vmm"):
        matrix = DistMatrix(tuple(torch.tensor(pairs)), device="cuda", backend=backend)
        assert (matrix.shape, matrix.dtype, matrix._format) == ((9, 9), torch.int64, "coo")
        assert_rows(matrix[torch.tensor([8, 0])], pairs[:, [8, 0]])
        balanced = np.array_split(pairs, comm.size, axis=1)[comm.rank]
        assert_rows(matrix.local_coo, balanced)
        assert_rows(matrix.local_row, balanced[1])
        share = -(-9 // comm.size)
        assert_rows(
            torch.stack(matrix.get_local_tensor()), pairs[:, comm.rank * share :][:, :share]
        )
        comm.barrier()
        if backend == "vmm" and comm.rank == 0:  # With the other backend it would wait.
            matrix[4] = [-1, -2]
        comm.barrier()
        assert matrix[4].tolist() == ([-1, -2] if backend == "vmm" else pairs[:, 4].tolist())

    matrix = DistMatrix(shape=(9, 9), dtype=torch.int32)
    own = slice(comm.rank, None, comm.size)
    for values in (torch.tensor(pairs[:, own]), tuple(pairs[::-1, own])):
        matrix[own] = values
        pairs = pairs[::-1] if isinstance(values, tuple) else pairs
        assert_rows(matrix[:], pairs.astype(np.int32))
    csc = DistMatrix((torch.arange(3), torch.arange(7)), format="csc")
    assert csc.shape == (3, 7)
    assert csc.local_col.tolist() == np.array_split(range(3), comm.size)[comm.rank].tolist()
    with pytest.raises(ValueError, match="format 'coo'"):
        csc[[0]] = [[1], [1]]


def _reads(folder):
    parts, float32 = [str(folder / "a.bin"), folder / "b.bin"], {"dtype": torch.float32}
    for name in ("x.pt", "old.pt", "x.npy"):
        assert_rows(DistTensor.from_file(str(folder / name))[:], X)
    for tensor, expected in [
        (DistTensor(parts, (999, 3), **float32), X),
        (DistTensor(parts, (999,), **float32), X.ravel()),
        (DistEmbedding.from_file(parts, last_dim_size=3, **float32), X),
        (DistTensor(folder / "x.parquet", **float32), X),
        (DistTensor(folder / "x.parquet", columns=["c", "a"], **float32), X[:, [2, 0]]),
        (DistTensor(folder / "a.parquet", **float32), X[:, 0]),
        (DistEmbedding(folder / "a.parquet", **float32), X[:, :1]),
    ]:
        assert_rows(tensor[:], expected)


def _works(comm, device, folder):
    _tensors(comm, device)
    _matrices(comm)
    _reads(folder)


@on_ranks
def test_tensors_matrices_and_files_match_numpy(size, device, files):
    run_ranks(size, _works, device, files, env=without_gpu(device))


def _refuses(comm, folder):
    float32, ids, wrong = {"dtype": torch.float32}, torch.arange(3), comm.rank == 1
    for kind, arguments, error, text in [
        (DistTensor, {}, ValueError, "a shape and a dtype"),
        (DistTensor, {"shape": (11, 3)}, ValueError, "a shape and a dtype"),
        (DistTensor, {"shape": (1, 2, 3), **float32}, ValueError, "1-D or 2-D"),
        (DistTensor, {"src": 5}, ValueError, "got a int"),
        (DistTensor, {"src": X[:10]}, ValueError, r"\[10, 3\] on rank 1"),
        (DistTensor, {"shape": (11, 3), **float32}, ValueError, "same src"),
        (DistTensor, {"src": X > 0}, ValueError, "bool"),
        (DistTensor, {"src": X, "device": "disk"}, ValueError, "disk"),
        (DistTensor, {"src": X, "backend": "mpi"}, ValueError, "'nccl' or 'vmm'"),
        (DistTensor, {"src": X, "backend": "nvshmem"}, NotImplementedError, "nvshmem"),
        (DistTensor, {"src": X, "partition_book": [5, 5]}, ValueError, "partition"),
        (DistTensor, {"src": X, "expected_shape": [11]}, ValueError, r"expected_shape is \(11,\)"),
        (DistTensor, {"src": "invalid.txt"}, ValueError, "files and a dtype"),
        (DistTensor, {"src": folder / "no.npy"}, ValueError, "no.npy"),
        (DistTensor, {"src": folder / "cut.pt"}, ValueError, "cut.pt to hold a tensor"),
        (DistTensor, {"src": folder / "dict.pt"}, ValueError, "got a dict"),
        (DistEmbedding, {"src": X[:, 0]}, ValueError, "a 2-D shape"),
        (DistEmbedding, {"src": X, "cache_policy": 1}, TypeError, "cache_policy"),
        (DistEmbedding, {"src": X, "round_robin_size": 2}, ValueError, "round_robin"),
        (DistMatrix, {}, ValueError, "two lengths"),
        (DistMatrix, {"src": (ids,)}, ValueError, "pair of 1-D"),
        (DistMatrix, {"src": (ids, ids[:2])}, ValueError, "one length"),
        (DistMatrix, {"src": (ids, ids), "format": "dense"}, ValueError, "'dense'"),
        (DistMatrix, {"src": (ids, ids), "backend": "nvshmem"}, NotImplementedError, "nvshmem"),
        (DistMatrix, {"src": ("col.pt", "row.pt")}, NotImplementedError, "files"),
    ]:
        with pytest.raises(error, match=text):
            kind(**(arguments if wrong else {"src": (ids, ids) if kind is DistMatrix else X}))

    with pytest.raises(ValueError, match="last_dim_size is required"):
        DistTensor([folder / "a.bin"], last_dim_size=None if wrong else 3, **float32)

    tensor, matrix = DistTensor(X), DistMatrix((ids, ids))
    with pytest.raises(IndexError, match="got 11") as raised:
        tensor[[11 if wrong else 1]] = -X[:1]
    assert isinstance(raised.value, ValueError)
    with pytest.raises(ValueError, match="one row for each"):
        tensor[[1]] = X[: 1 + wrong]
    with pytest.raises(ValueError, match=r"shape \(11, 3\), got \(10, 3\)"):
        tensor.load_from_global_tensor(-X[wrong:])
    for rows in (X, X[: 6 - comm.rank].astype(np.float64)):
        with pytest.raises(ValueError, match="this rank's shape and dtype"):
            tensor.load_from_local_tensor(rows)
    for bad in ([[7], [7, 7]], torch.ones(3, 1), 7):
        with pytest.raises(ValueError, match=r"one row for each|pair"):
            matrix[[1]] = bad if wrong else [[7], [7]]
    assert_rows(tensor[:], X)
    assert matrix[:].tolist() == [[0, 1, 2]] * 2

    with pytest.warns(UserWarning, match="do not match requested dtype"):
        assert DistTensor(X, dtype=torch.int8).dtype == torch.float32
    with pytest.raises(ValueError, match="do not match requested dtype"):
        DistTensor(X, dtype=torch.int8, fail_on_dtype_mismatch=True)
    for unused in ({"columns": "a"}, {"last_dim_size": 2}, {"file_format": "parquet"}):
        with pytest.warns(UserWarning, match="are ignored") as caught:
            assert DistEmbedding.from_file(folder / "x.npy", **unused).shape == X.shape
        assert [warning.filename for warning in caught] == [__file__]


def test_what_is_wrong_on_one_rank_fails_on_all_and_changes_nothing(files):
    run_ranks(2, _refuses, files, env=without_gpu())


def _lives(comm):
    described = "shape=(11, 3), dtype=torch.float32, device='cpu')"
    tensor = DistEmbedding.from_tensor(X, name="user")
    assert (tensor.name, repr(tensor)) == ("user", f"DistEmbedding(name=user, {described}")
    assert repr(DistTensor(X)) == f"DistTensor({described}"
    received = pickle.loads(pickle.dumps(tensor))
    copy.copy(tensor)[[comm.rank]] = -X[[comm.rank]]
    assert_rows(received[:2], -X[:2])
    with pytest.raises(ValueError, match="only be indexed for reading"):
        received[[0]] = X[:1]

    start = shared_bytes()
    view = DistTensor(torch.ones(1 << 20)).get_local_tensor()
    assert shared_bytes() > start and view.min() == 1
    del view
    assert shared_bytes() == start


def test_a_tensor_pickles_as_a_handle_and_is_freed_with_its_last_view():
    run_ranks(2, _lives, env=without_gpu())


def test_empty_tensors():
    assert [(tuple(t.shape), t.dtype) for t in (empty(), empty(dim=2))] == [
        ((0,), torch.int32),
        ((0, 1), torch.int32),
    ]
    assert is_empty(empty(2)) and is_empty(X[:, :0]) and not is_empty(torch.tensor(0))
    for call in (lambda: empty(3), lambda: is_empty(None)):
        with pytest.raises(ValueError, match="Expected"):
            call()
