"""WholeMemoryTensor on real ranks."""

import gc
import itertools
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import simulated
import torch
from backends import GPU
from gpu_support import copy_late
from wholegraph_support import (
    LOCATIONS,
    TYPES,
    assert_equal,
    every_size,
    holding,
    refuses,
    rows_of,
    run,
)

import hopstore as hs
import hopstore.compat.pylibwholegraph.torch as wg
from hopstore.compat.pylibwholegraph.torch import wholememory_ops

DTYPES = ["float16", "bfloat16", "float32", "float64", "int8", "int16", "int32", "int64"]
X = np.arange(11 * 6).reshape(11, 6) - 30  # Every dtype holds these.


def _every_kind(comm, device):
    rank, size = comm.get_rank(), comm.get_size()
    ids, mine = np.array([10, 0, 3, 3, 7]), np.arange(11)[::-1][rank::size].copy()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for i, (kind, location, name) in enumerate(itertools.product(TYPES, LOCATIONS, DTYPES)):
            x, dtype = X if (i + i // 8) % 2 else X[:, 0], getattr(torch, name)
            assert comm.support_type_location(kind, location)
            tensor = wg.create_wholememory_tensor(comm, kind, location, x.shape, dtype)
            assert (tensor.shape, tensor.dtype, tensor.dim()) == (x.shape, dtype, x.ndim)
            tensor.scatter(torch.tensor(x[mine]).to(dtype), torch.tensor(mine))
            comm.barrier()
            rows = tensor.gather(torch.tensor(ids, dtype=torch.int32 if i % 3 else torch.int64))
            assert (rows.dtype, str(rows.device)) == (dtype, device)
            assert_equal(rows, x[ids])
            own, first = tensor.get_local_tensor(host_view=location == "cpu")
            share = -(-11 // size)
            assert first == rank * share
            assert_equal(own, x[first : first + share])
            wg.destroy_wholememory_tensor(tensor)
    assert ["host memory" in str(w.message) for w in caught] == [True] * (device == "cpu")


@every_size
def test_every_type_location_and_dtype_matches_numpy(size, device):
    run(size, device, _every_kind)


def _views(comm, device):
    rank, cuts = comm.get_rank(), [0, 1, 8, 11]
    for kind, location in itertools.product(TYPES, LOCATIONS):
        on_host = location == "cpu"
        tensor = holding(comm, X, kind, location, strides=[8, 1], tensor_entry_partition=(1, 7, 3))
        view = tensor.get_sub_tensor([2, 1], [-1, 4]).get_sub_tensor([1, -1], [7, -1])
        assert (view.shape, view.stride(), view.storage_offset()) == ((6, 3), (8, 1), 25)
        assert_equal(rows_of(view), X[3:9, 1:4])
        own, first = view.get_local_tensor(on_host)
        assert first == [0, 0, 5][rank]
        assert_equal(own, X[3:9, 1:4][first : [0, 5, 6][rank]])

        if kind == "continuous" or (kind == "chunked" and on_host):
            assert_equal(view.get_global_tensor(on_host), X[3:9, 1:4])
        else:
            refuses(ValueError, view.get_global_tensor, on_host)
        if kind in ("continuous", "chunked"):
            chunks, firsts = tensor.get_all_chunked_tensor(on_host)
            assert firsts == cuts[:-1]
            for chunk, (begin, end) in zip(chunks, itertools.pairwise(cuts), strict=True):
                assert_equal(chunk, X[begin:end])
        else:
            refuses(ValueError, tensor.get_all_chunked_tensor, on_host)
        if device != "cpu" and not on_host:
            refuses(ValueError, tensor.get_local_tensor, True)
        if device == "cpu" or not (on_host and simulated.FOLDER):  # It cannot map pinned memory.
            own, _ = tensor.get_local_tensor()
            assert str(own.device) == device
            assert_equal(own + 1, X[cuts[rank] : cuts[rank + 1]] + 1)

        comm.barrier()
        view.scatter(torch.full((1, 3), 99), torch.tensor([rank]))
        comm.barrier()
        expected = X.copy()
        expected[3:6, 1:4] = 99
        wg.destroy_wholememory_tensor(view)
        assert_equal(rows_of(tensor), expected)
    for starts, ends in [([2, 0], [2, -1]), ([0], [1]), ([0, 0], [12, -1]), ([-2, 0], [-1, -1])]:
        refuses(ValueError, tensor.get_sub_tensor, starts, ends)

    assert len(holding(comm, X[:2]).get_local_tensor()[0]) == [1, 1, 0][rank]
    assert rows_of(holding(comm, X[:0])).shape == (0, 6)
    assert (
        holding(comm, X[:, 0], tensor_entry_partition=np.uintp([9, 1, 1])).table.partition[0] == 9
    )


def test_views_and_partitions(device):
    run(3, device, _views)


def _rules(comm, device):
    floats = holding(comm, X, "distributed", dtype=torch.float32)
    ints = holding(comm, X[:, 0] * 9, "chunked", "cpu")
    assert_equal(floats.gather(torch.tensor([4, -1, 2])), [X[4], [0] * 6, X[2]])
    assert_equal(floats.gather(torch.arange(11)[::5]), X[::5])
    assert_equal(floats.gather([1], force_dtype=torch.float16), X[1:2])
    assert floats.gather(np.array([1]), force_dtype=torch.float16).dtype == torch.float16
    assert floats.gather([]).shape == (0, 6)
    assert_equal(ints.gather([0], force_dtype=torch.int8), (X[:1, 0] * 9).astype("int8"))
    assert wholememory_ops.wholememory_gather_forward_functor(
        floats.wmb_tensor, torch.tensor([1]), True
    ).requires_grad

    for error in (IndexError, ValueError):
        refuses(error, floats.gather, [11]).match("got 11")
        refuses(error, floats.scatter, torch.ones(1, 6), [11]).match("got 11")
    refuses(RuntimeError, floats.gather, [0], force_dtype=torch.int32)
    refuses(RuntimeError, ints.scatter, torch.ones(1), [0])
    refuses(ValueError, floats.gather, [0], force_dtype=torch.uint8)
    refuses(TypeError, floats.gather, None)
    for ids in (torch.zeros(1, 1, dtype=torch.int64), torch.zeros(1), torch.tensor(1)):
        refuses(AssertionError, floats.gather, ids)
    for shape in [(2, 6), (1, 5), (6,)]:
        refuses(AssertionError, floats.scatter, torch.ones(shape), [0])

    floats.scatter(torch.tensor(X[:3].T.copy(), dtype=torch.float64).T, [5, -1, 5])
    assert_equal(floats.gather([5, 10]), X[[2, 10]])
    if comm.get_rank() == 1:  # Neither a gather nor this type's scatter needs the other rank.
        wholememory_ops.wholememory_scatter_functor(torch.tensor([[7]]), [0], ints.wmb_tensor)
        wholememory_ops.wholememory_scatter_functor(torch.tensor([8]), [1], ints)
        floats.gather([0])
    comm.barrier()
    assert_equal(ints.gather([0, 1]), [7, 8])

    place = "cpu" if device == "cpu" else "pinned"
    table = hs.Table.from_shards(X[comm.get_rank() :][:1], comm.native, device=place)
    wrapped = wg.WholeMemoryTensor.from_table(table, comm, "continuous", "cpu")
    assert_equal(rows_of(wrapped), X[:2])
    for other in (hs.Table.zeros(4), hs.Table.zeros(4, "uint8", comm=comm.native)):
        refuses(ValueError, wg.WholeMemoryTensor.from_table, other, comm, "chunked", "cpu")


def test_the_rules_of_gather_and_scatter(device):
    run(2, device, _rules)


def _shared_mappings():
    gc.collect()
    return Path("/proc/self/maps").read_text().count("memfd:hopstore")


def _lifetimes(comm, device):
    gc.freeze()
    before = _shared_mappings()
    tensor = holding(comm, X, location="cpu")
    view, whole = tensor.get_sub_tensor([1, 0], [-1, -1]), tensor.get_global_tensor(True)
    wg.destroy_wholememory_tensor(tensor)
    wg.destroy_wholememory_tensor(tensor)
    assert tensor.wmb_tensor is None
    for dead in (tensor, view):
        refuses(ValueError, dead.gather, [0]).match("destroyed")
    assert_equal(whole, X)
    assert _shared_mappings() > before
    del whole
    assert _shared_mappings() == before

    tensor = holding(comm, X)
    own, first = tensor.get_local_tensor()
    wg.finalize()
    refuses(ValueError, tensor.gather, [0]).match("destroyed")
    assert_equal(own, X[first:][: len(own)])


def test_torch_views_outlive_their_tensor_and_the_memory_goes_with_them(device):
    run(2, device, _lifetimes)


def _files(comm, device, folder, writers):
    x, rank, size = X.astype("int32"), comm.get_rank(), comm.get_size()
    load = wg.create_wholememory_tensor_from_filelist
    raw = [folder / "a.bin", folder / "b.bin"]
    tensor = load(comm, "distributed", "cuda", raw, torch.int32, 6, 9)
    assert tensor.stride() == (9, 1)
    assert_equal(rows_of(tensor), x)
    assert_equal(rows_of(load(comm, "chunked", "cpu", raw[0], torch.int32, 0)), x[:4].ravel())
    cuts = [11 - size + 1] + [1] * (size - 1)
    options = {"file_format": "auto", "tensor_entry_partition": cuts, "columns": ["c5", "c0"]}
    chosen = load(comm, "continuous", "cuda", folder / "x.parquet", torch.int32, **options)
    assert chosen.table.partition == tuple(cuts)
    assert_equal(rows_of(chosen), x[:, [5, 0]])

    tensor.get_sub_tensor([2, 1], [-1, 3]).to_file_prefix(folder / "view")
    parts = [np.fromfile(path, "int32") for path in wg.get_part_file_list(folder / "view", size)]
    np.testing.assert_array_equal(np.concatenate(parts), x[2:, 1:3].ravel())

    target = holding(comm, np.full((12, 6), -99, "int32"))
    target.from_file_prefix(folder / "old", writers)
    assert_equal(rows_of(target), [*x, [-99] * 6])
    refuses(ValueError, target.from_filelist, raw * 2)
    refuses(ValueError, target.from_filelist, folder / "x.parquet", 0, "parquet").match("12")
    rest = target.get_sub_tensor([1, 0], [-1, -1])
    refuses(ValueError, rest.from_filelist, folder / "x.parquet", 1, "auto").match("robin")
    rest.from_filelist(folder / "x.parquet", file_format="parquet")
    assert_equal(rows_of(target), [x[0], *x])

    target.from_filelist(raw, round_robin_size=1)
    assert_equal(target.get_local_tensor()[0][: len(x[rank::size])], x[rank::size])


@every_size
def test_files(size, device, tmp_path):
    x = X.astype("int32")
    x[:4].tofile(tmp_path / "a.bin")
    x[4:].tofile(tmp_path / "b.bin")
    for part, rows in enumerate(np.array_split(x, 3)):
        rows.tofile(tmp_path / f"old_part_{part}_of_3")
    pq.write_table(pa.table({f"c{i}": x[:, i] for i in range(6)}), tmp_path / "x.parquet", 4)
    run(size, device, _files, tmp_path, 3)


def test_files_are_checked_before_the_communicator(tmp_path):
    X.tofile(path := tmp_path / "x.bin")
    arguments = None, "continuous", "cpu", [path], torch.int64
    for options, text in [
        ({}, "last_dim_size is required"),
        ({"last_dim_size": 6, "expected_entry_count": 3}, "expected_entry_count is 3"),
        ({"last_dim_size": 6, "last_dim_strides": 5}, "last_dim_strides"),
        ({"last_dim_size": 6}, "communicator, got None"),
    ]:
        with pytest.raises(ValueError, match=text):
            wg.create_wholememory_tensor_from_filelist(*arguments, **options)


def _one_rank_wrong(comm, device, folder):
    is_wrong, good = comm.get_rank() == 1, folder / "x.bin"

    def fails(call, right, wrong, error, text):
        # The others get a CommError for an exception that hopstore has no type for.
        expected = hs.CommError if error is AssertionError and not is_wrong else error
        refuses(expected, call, **{**right, **(wrong if is_wrong else {})}).match(text)
        comm.barrier()

    common = {"comm": comm, "memory_type": "chunked", "memory_location": "cpu"}
    right = {**common, "sizes": [6, 2], "dtype": torch.int64, "strides": [4, 1]}
    for wrong, error, text in [
        ({"memory_type": "odd"}, ValueError, "'odd'"),
        ({"memory_type": "continuous"}, ValueError, "memory"),
        ({"memory_location": "disk"}, ValueError, "'disk'"),
        ({"sizes": [1, 2, 3]}, ValueError, "1 or 2 sizes"),
        ({"sizes": [6, 3]}, ValueError, "sizes"),
        ({"sizes": [-6, 2]}, ValueError, "-6"),
        ({"sizes": 6}, TypeError, "sizes"),
        ({"dtype": torch.bool}, ValueError, "bool"),
        ({"strides": [1, 1]}, AssertionError, "strides"),
        ({"strides": [4, 2]}, AssertionError, "strides"),
        ({"tensor_entry_partition": [3, 3]}, ValueError, "partition"),
        ({"tensor_entry_partition": [3, 3, 0]}, ValueError, "partition"),
    ]:
        fails(wg.create_wholememory_tensor, right, wrong, error, text)

    load = wg.create_wholememory_tensor_from_filelist
    right = {**common, "filelist": good, "dtype": torch.int64, "last_dim_size": 6}
    fails(load, right, {"filelist": folder / "absent"}, ValueError, "absent")
    fails(load, right, {"last_dim_size": 5}, ValueError, r"x\.bin")

    tensor = holding(comm, X + 1, "hierarchy")
    right = {"input_tensor": torch.tensor(X[:1] + 1), "indice": [0]}
    fails(tensor.scatter, right, {"indice": [0, 1]}, AssertionError, "shape")
    fails(tensor.scatter, right, {"indice": [11]}, ValueError, "got 11")
    fails(tensor.from_filelist, {"filelist": good}, {"file_format": "csv"}, ValueError, "one of")
    fails(tensor.from_filelist, {"filelist": good}, {"filelist": "absent"}, ValueError, "absent")
    right = {"file_prefix": folder / "out"}
    fails(tensor.to_file_prefix, right, {"file_prefix": folder / "no/out"}, OSError, "no/out")
    tensor.to_file_prefix(**right)
    fails(tensor.from_file_prefix, right, {"part_count": 0}, ValueError, "part_count")
    assert_equal(rows_of(tensor), X + 1)


def test_a_fault_on_one_rank_fails_on_all_and_leaves_them_in_step(device, tmp_path):
    X.tofile(tmp_path / "x.bin")
    run(3, device, _one_rank_wrong, tmp_path)


def _late_write(comm, device):
    tensor = wg.create_wholememory_tensor(comm, "distributed", "cuda", [2], torch.int64)
    own, value = tensor.get_local_tensor()[0], torch.tensor([7], device=device)
    assert rows_of(tensor).tolist() == [0, 0]  # The first call is slow.
    comm.barrier()
    if comm.get_rank() == 1:
        copy_late(own, value)
    comm.barrier()
    if comm.get_rank() == 0:
        assert rows_of(tensor).tolist() == [0, 7]
    comm.native.barrier()


@pytest.mark.gpu
def test_a_barrier_waits_for_writes_through_a_view():
    run(2, GPU, _late_write)
