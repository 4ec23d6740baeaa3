"""`Table.aggregate`, against a plain loop."""

import numpy as np
import pytest
import torch
from backends import GPU, numpy_dtype, to_numpy
from host_checks import partitions
from host_support import run_hosts
from numpy.testing import assert_allclose, assert_array_equal
from torch_geometric.data import Data

import hopstore as hs

REDUCES = "sum", "mean", "max"


def reduced(rows, ids, offsets, reduce, weights=None):
    dtype = np.float32 if rows.itemsize < 4 or rows.dtype == np.float32 else np.float64
    out = np.zeros((len(offsets) - 1, *rows.shape[1:]), dtype)
    for segment in range(len(out)):
        places = range(offsets[segment], offsets[segment + 1])
        for i in places:
            term = rows[ids[i]].astype(dtype) * dtype(1 if weights is None else weights[i])
            fold = np.maximum if reduce == "max" else np.add
            out[segment] = term if i == places[0] else fold(out[segment], term)
        if reduce == "mean" and places:
            out[segment] /= dtype(len(places))
    return out


def draw_segments(rng, rows, count, sizes=(0, 0, 1, 2, 5, 23)):
    offsets = np.concatenate([[0], rng.choice(sizes, size=count).cumsum()])
    return rng.integers(rows, size=offsets[-1]), offsets, rng.standard_normal(offsets[-1])


@pytest.mark.parametrize(
    ("dtype", "row"),
    [
        ("float32", (37,)),
        ("float32", ()),
        ("float16", (2, 9)),
        ("bfloat16", (8,)),
        ("float64", (5,)),
        ("int8", (3,)),
        ("int64", ()),
        ("bool", (2,)),
        ("float32", (0,)),
    ],
)
def test_every_backend_folds_each_segment_in_order(table_backend, dtype, row):
    rng, carry = np.random.default_rng(0), table_backend.array
    rows = (9 * rng.standard_normal((40, *row)) - 5).astype(numpy_dtype(dtype))
    table = table_backend.table(rows)
    for count in 0, 1, 30:
        ids, offsets, weights = draw_segments(rng, 40, count)
        for reduce in REDUCES:
            for given in None, weights:
                factors = None if given is None else carry(given)
                found = table.aggregate(carry(ids), carry(offsets), reduce, factors)
                wanted = reduced(rows, ids, offsets, reduce, given)
                assert_array_equal(table_backend.to_numpy(found), wanted, strict=True)


@pytest.mark.parametrize("threads", [1, 3])
def test_borrowed_rows_of_any_layout_and_uneven_segments_on_any_threads(threads):
    hs.set_num_threads(threads)
    rng = np.random.default_rng(1)
    whole = rng.standard_normal((50, 600), np.float32)
    odd = np.frombuffer(b"." + whole.tobytes(), np.float32, offset=1).reshape(50, 600)
    ids, offsets, _ = draw_segments(rng, 50, 60, sizes=(0, 0, 0, 3, 400))
    for rows in whole, whole[::-1, ::2], np.asfortranarray(whole), odd:
        found = hs.Table.from_array(rows, copy=False).aggregate(ids, offsets)
        assert_array_equal(found, reduced(rows, ids, offsets, "mean"))


def test_a_maximum_keeps_nan_and_the_result_is_of_the_ids_kind(device):
    table = hs.Table.from_array(np.float32([-3, np.nan, -1, -np.inf]), device=device)
    ids = torch.tensor([0, 1, 2, 0, 2, 3], device=device)
    found = table.aggregate(ids, [0, 3, 5, 5, 6], "max")
    assert found.device == ids.device
    assert_array_equal(to_numpy(found), [np.nan, -1, 0, -np.inf])
    assert table.aggregate([0, 2], [0, 2]).tolist() == [-2]


def test_a_table_on_disk_is_read_a_part_at_a_time(tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.integers(9, size=(20, 1 << 16)).astype(np.float32)  # A part is 256 of them.
    hs.save(Data(torch.from_numpy(rows), torch.zeros(2, 0).long()), tmp_path / "d.hop")
    table = hs.open(tmp_path / "d.hop", cache="2MiB").x
    offsets = np.array([0, 0, 100, 250, 255, 520, 520, 521])
    ids, weights = rng.integers(20, size=521), rng.integers(3, size=521)
    for reduce, given in ("sum", weights), ("mean", None), ("max", -weights / 7), ("mean", weights):
        found = table.aggregate(ids, offsets, reduce, given)
        assert_array_equal(found[:, ::999], reduced(rows[:, ::999], ids, offsets, reduce, given))
    assert table.cache_stats.hits > 0


@pytest.mark.parametrize(
    ("changes", "error", "text"),
    [
        ({"ids": [0, 4]}, IndexError, r"\[aggregate\].*\[0, 4\).*got 4"),
        ({"ids": [0.0, 1.0]}, TypeError, "ids"),
        ({"offsets": [0, 1]}, ValueError, r"number of ids \(2\).*from 0 to 1"),
        ({"offsets": [1, 2]}, ValueError, "from 1 to 2"),
        ({"offsets": [0, 3, 2]}, ValueError, "2 after 3 at position 2"),
        ({"offsets": np.arange(0)}, ValueError, "Got none"),
        ({"offsets": [[0, 2]]}, ValueError, "offsets"),
        ({"offsets": [0.0, 2.0]}, TypeError, "offsets"),
        ({"weights": [1.0]}, ValueError, r"one weight per id \(2\), got shape \(1,\)"),
        ({"reduce": "min"}, ValueError, "got 'min'"),
    ],
)
def test_bad_arguments_are_refused(backend, changes, error, text):
    arguments = {"ids": [0, 1], "offsets": [0, 2]} | changes
    arguments["ids"] = backend.array(np.array(arguments["ids"]))
    with pytest.raises(error, match=text):
        backend.table(np.ones((4, 2))).aggregate(**arguments)


def _check_across_hosts(comm, place):
    rng, own = np.random.default_rng(0), np.random.default_rng(comm.rank)
    for partition, dtype in zip(partitions(comm, 300, 0), ["f4", "f2", "i8"], strict=False):
        rows = (9 * rng.standard_normal((300, 50)) - 20).astype(dtype)
        table = hs.Table.from_array(rows).shard(comm, partition, place)
        # Owners reduce long segments, and send the few rows that many short ones share.
        for limit, sizes in (300, (0, 40)), (4, (0, 1, 2)), (300, (0,)):
            for reduce in REDUCES:
                ids, offsets, weights = draw_segments(own, limit, 25 * (comm.rank != 1), sizes)
                ids, weights = (
                    ids * (299 // limit + 1) % 300,
                    weights if own.random() < 0.5 else None,
                )
                found = table.aggregate(ids, offsets, reduce, weights)
                assert_allclose(found, reduced(rows, ids, offsets, reduce, weights), atol=2e-3)
            table.cache_remote(3000, np.arange(300)[::-7])
        view = table.view(slice(100, 250), slice(3, 5))
        wanted = reduced(rows[100:250, 3:5], [0, 149, 7], [0, 3], "max")
        assert_array_equal(view.aggregate([0, 149, 7], [0, 3], "max"), wanted)
    with pytest.raises(ValueError, match="offsets that rise"):
        table.aggregate([1], [0, 1 + (comm.rank == 1)])

    table = hs.Table.zeros((3000, 100), comm=comm)

    def sent(ids, offsets):
        before = comm.traffic()["bytes_sent"]
        table.aggregate(ids, offsets)
        return comm.traffic()["bytes_sent"] - before

    assert sent(np.arange(3000), np.arange(0, 3001, 100)) < table.nbytes / 10
    assert sent(np.tile([0, 2999], 1500), np.arange(3001)) < table.nbytes / 50


@pytest.mark.parametrize(
    ("hosts", "place"),
    [((0, 1), "cpu"), ((0, 1, 0, 2), "cpu"), pytest.param((0, 1), GPU, marks=pytest.mark.gpu)],
)
def test_across_hosts_the_smaller_of_rows_and_partial_results_travels(hosts, place):
    run_hosts(hosts, _check_across_hosts, place, env={"HOPSTORE_NCCL_LIBRARY": "none"})
