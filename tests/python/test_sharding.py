"""Tables and graphs that ranks hold together."""

import copy
import gc
import os
import pickle
import signal

import numpy as np
import pytest
import simulated
import torch
from backends import numpy_dtype, to_gpu, to_numpy
from numpy.testing import assert_array_equal
from process_support import kibibytes
from rank_support import SIZES, run_ranks

import hopstore as hs

MIB = 1 << 20

# A real GPU takes seconds to start in each rank, so those tests have fewer sizes.
each_place = pytest.mark.parametrize(
    ("size", "place"),
    [(size, "cpu") for size in SIZES]
    + [
        pytest.param(size, place, marks=pytest.mark.gpu)
        for size, place in [(1, "cuda"), (2, "cuda"), (4, "cuda"), (3, "pinned")]
    ],
)
each_memory = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def device_of(comm, place):
    """Gives the ranks different GPUs, if there are several that can read each other."""
    if place != "cuda":
        return place
    has_peers = hs._core.WholeMemory(comm.core, 1, 1).supports(0)
    gpu = comm.rank % hs.num_gpus() if has_peers else 0
    torch.cuda.set_device(gpu)
    return f"cuda:{gpu}"


def noise(shape, dtype, seed=0):
    kind = numpy_dtype(dtype)
    bits = np.random.default_rng(seed).bytes(int(np.prod(shape)) * kind.itemsize)
    values = np.frombuffer(bits, kind).reshape(shape)
    return values.view("u1") % 2 == 1 if dtype == "bool" else values.copy()


def assert_same_bits(got, expected):
    got = to_numpy(got)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.tobytes() == expected.tobytes()


def assert_holds(comm, table, x, partition):
    first = sum(partition[: comm.rank])
    assert table.partition == tuple(partition)
    assert table.local_range == range(first, first + partition[comm.rank])
    assert_same_bits(table.local(), x[first : first + partition[comm.rank]])
    assert_same_bits(table.whole(), x)
    ids = np.random.default_rng(comm.rank).permutation(len(x))[:5000]
    assert_same_bits(table[ids], x[ids])


def even(rows, ranks):
    share = -(-rows // ranks)
    return [len(range(rows)[rank * share : (rank + 1) * share]) for rank in range(ranks)]


def uneven(rows, ranks):
    """Rank 0 owns nothing, unless it is alone."""
    return [[rows], [0, rows], [0, 1, rows - 1], [0, rows - 2, 0, 2]][ranks - 1]


def _hold_tables(comm, place):
    device, rank, size = device_of(comm, place), comm.rank, comm.size
    for dtype in hs._core.dtypes():
        x = noise((7, 3), dtype)
        for partition in (None, uneven(7, size)):
            table = hs.Table.zeros((7, 3), dtype, device, comm, partition)
            assert table.device == device
            assert_same_bits(table.whole(), np.zeros_like(x))
            comm.barrier()
            ids = np.arange(7)[rank::size]  # Mostly the rows of others.
            table.scatter(ids, x[ids])
            comm.barrier()
            assert_holds(comm, table, x, partition or even(7, size))
            for ids in ([2, 3, 4, 5], [6, 0, 6], [4]):
                assert_same_bits(table[ids], x[ids])

    # The last has rows across the ends of 2 MiB pages, which are also a GPU's tiles.
    for shape in [(0, 3), (2,), (5, 0), (5, 2, 3), (17_000, 101)]:
        x, rows = noise(shape, "int32"), shape[0]
        source = hs.Table.from_array(x, copy=False)
        for partition in [even(rows, size)] + ([uneven(rows, size)] if rows else []):
            assert_holds(comm, source.shard(comm, partition, device), x, partition)
            own = np.split(x, np.cumsum(partition))[rank]
            joined = hs.Table.from_shards(own if len(own) or not rows else [], comm, device)
            assert_holds(comm, joined, x, partition)
    again = joined.shard(comm)
    assert again.device == device
    assert_holds(comm, again, x, even(rows, size))
    if place != "cpu":
        ids = torch.arange(0, rows, 7).to("cuda" if place == "pinned" else device)
        assert_same_bits(again[ids], x[::7])

    # What prefetches rows must learn of any rank's scatter.
    version = again.core.version
    comm.barrier()
    if rank == 0:
        again[rows - 1] = x[0]
    comm.barrier()
    assert again.core.version != version
    assert_same_bits(again[rows - 1], x[0])
    with pytest.raises(IndexError, match=f"got {rows}"):
        again[[rows]]


@each_place
def test_sharded_tables_equal_numpy(size, place):
    run_ranks(size, _hold_tables, place)


def _view_and_pickle(comm, place):
    x = noise((10, 6), "int16")
    table = hs.Table.from_array(x).shard(comm, [4, 0, 6], device_of(comm, place))
    views = [
        (table, x, [4, 0, 6]),
        (table.view(slice(3, -2), slice(1, 4)), x[3:-2, 1:4], [1, 0, 4]),
        (table.view(slice(2, None)).view(slice(3, 99), slice(5, 6)), x[5:, 5:], [0, 0, 5]),
        (table.view(columns=slice(-2, None)), x[:, -2:], [4, 0, 6]),
        (table.view(slice(7, 2)), x[7:2], [0, 0, 0]),
    ]
    comm.barrier()
    if comm.rank == 1:
        views[1][0][[0, 4]] = np.full((2, 3), 9)
    x[[3, 7], 1:4] = 9
    comm.barrier()
    for view, expected, partition in views:
        assert_holds(comm, view, expected, partition)
        assert_same_bits(copy.deepcopy(view), expected)
        if place == "cpu":
            assert_holds(comm, pickle.loads(pickle.dumps(view)), expected, partition)
        else:
            with pytest.warns(UserWarning, match="as a copy"):
                assert_same_bits(pickle.loads(pickle.dumps(view)), expected)
    comm.barrier()
    if place == "cpu":  # Another rank's handle is to the same memory, and to that rank's rows.
        handle = pickle.loads(comm.all_gather(pickle.dumps(views[1][0]))[0])
        handle.local()[0, comm.rank] = comm.rank
        comm.barrier()
        assert table[3][1:4].tolist() == [0, 1, 2]


@each_memory
def test_views_and_pickles_keep_rows_and_owners(place):
    run_ranks(3, _view_and_pickle, place)


def test_bad_views_are_refused():
    table = hs.Table.zeros(4)
    for part in (1, slice(0, 4, 2)):
        with pytest.raises(TypeError, match="a slice without a step"):
            table.view(part)
    with pytest.raises(ValueError, match=r"with columns, got shape \(4,\)"):
        table.view(columns=slice(0, 1))
    with pytest.raises(ValueError, match="Slice the tensor"):
        hs.Table.from_array(torch.zeros(4), copy=False).view(slice(2))
    with pytest.raises(ValueError, match="part of a graph"):
        hs.Graph.from_edges([0], [1]).indptr.view(slice(2))[0] = 1


def test_a_copy_that_an_earlier_release_pickled_loads():
    class Old:
        def __reduce__(self):
            return hs.table._from_bits, (np.arange(3), "int64", "cpu", None)

    assert pickle.loads(pickle.dumps(Old()))[:].tolist() == [0, 1, 2]


def assert_same_samples(graph, plain, seeds, **options):
    assert (graph.num_nodes, graph.num_edges) == (plain.num_nodes, plain.num_edges)
    got, expected = (g.sample(seeds, [3, -1], seed=5, **options) for g in (graph, plain))
    for name in ("nodes", "edge_index", "edge_ids"):
        assert_array_equal(getattr(got, name), getattr(expected, name))


def _hold_graphs(comm, place, folder):
    device, rank, size = device_of(comm, place), comm.rank, comm.size
    src, dst = np.random.default_rng(0).integers(500, size=(2, 3000))
    seeds = np.arange(rank, 500, 9)
    for ends in (dst, np.sort(dst)):  # A graph of sorted edges stores no ids.
        plain = hs.Graph.from_edges(src, ends, 503)
        own = [np.split(a, np.cumsum(uneven(3000, size)))[rank].tolist() for a in (src, ends)]
        for partition in (None, uneven(503, size)):
            counts = partition or even(503, size)
            for graph in (
                plain.shard(comm, partition, device),
                hs.Graph.from_edges(*own, 503, device=device, comm=comm, partition=partition),
            ):
                graph.validate()
                assert (graph.device, graph.partition) == (device, tuple(counts))
                owners = np.repeat(np.arange(size), counts)[ends]
                assert graph.indices.partition == tuple(np.bincount(owners, minlength=size))
                assert_same_samples(graph, plain, seeds)
    if place == "cpu":
        twin = pickle.loads(pickle.dumps(graph))
        assert twin.partition == graph.partition
        assert_same_samples(twin, plain, seeds)

    weight, time = np.random.default_rng(1).integers(9, size=(2, 3000))
    plain = hs.Graph.from_edges(src, dst, 503, weight, time)
    own = [
        np.split(a, np.cumsum(uneven(3000, size)))[rank].tolist() for a in (src, dst, weight, time)
    ]
    for graph in (
        plain.shard(comm, uneven(503, size), device),
        hs.Graph.from_edges(*own[:2], 503, *own[2:], device=device, comm=comm),
        hs.Graph.from_edges(*own[:2], 503, device=device, comm=comm)
        .with_times(time)
        .with_weights(weight),
    ):
        graph.validate()
        assert_array_equal(graph.to_edges(), [src, dst])
        for options in ({"weighted": True}, {"seed_time": seeds % 9}):
            assert_same_samples(graph, plain, seeds, **options)
            if place == "cpu":
                assert_same_samples(pickle.loads(pickle.dumps(graph)), plain, seeds, **options)
    for graph in (
        hs.Graph.from_edges(src, dst, (700, 503)).shard(comm, device=device),
        hs.Graph.from_edges(*own[:2], (700, 503), device=device, comm=comm),
    ):
        assert (graph.num_sources, graph.num_nodes) == (700, 503)

    sources = np.arange(1, 101)[rank::size]
    star = hs.Graph.from_edges(sources, 0 * sources, device=device, comm=comm)
    assert star.num_nodes == 101
    for seed in range(20):
        sample = star.sample([0], [3], seed=seed)
        assert len(sample.edge_ids) == len(set(sample.edge_ids)) == len(sample.nodes) - 1 == 3

    assert hs.Graph.from_edges([], [], device=device, comm=comm).partition == (0,) * size
    last = rank == size - 1
    edge = hs.Graph.from_edges([1] * last, [0] * last, device=device, comm=comm)
    assert edge.sample([0], [2]).nodes.tolist() == [0, 1]
    table = hs.Table.from_array([[1.5], [2.5]]).shard(comm, device=device)
    paths = [folder / f"{other}.npy" for other in range(size)]
    np.save(paths[rank], to_numpy(table.local()))
    comm.barrier()
    assert hs.Table.from_files(paths, device=device, comm=comm)[[1, 0]].tolist() == [[2.5], [1.5]]


@each_place
def test_sharded_graphs_sample_as_whole_ones_do(size, place, tmp_path):
    run_ranks(size, _hold_graphs, place, tmp_path)


def _pass_bad_arguments(comm):
    def zeros(shape=(4, 2), **options):
        return hs.Table.zeros(shape, comm=comm, **options)

    def join(rows=((1, 2),)):
        return hs.Table.from_shards(rows, comm)

    def edges(src=(0,), dst=(1,), num_nodes=2, **options):
        return hs.Graph.from_edges(src, dst, num_nodes, comm=comm, **options)

    def weighted(weight=(1.0,), time=(1,)):
        return edges(weight=weight, time=time)

    def shard(indices=(0, 1), **options):
        return hs.Graph.from_csc([0, 1, len(indices)], indices).shard(comm, **options)

    for call, bad, error, text in [
        (zeros, {"shape": (5, 2)}, ValueError, r"\(4, 2\).* on rank 0 and .*\(5, 2\).* on rank 2"),
        (zeros, {"shape": ()}, ValueError, "at least one dimension"),
        (zeros, {"shape": (-1,)}, ValueError, r"\(-1,?\)"),
        (zeros, {"dtype": "int8"}, ValueError, "float32 .* on rank 0 and int8"),
        (zeros, {"dtype": "complex64"}, TypeError, "complex64"),
        (zeros, {"device": "tpu"}, ValueError, "got 'tpu'"),
        (zeros, {"partition": [4, 0, 0]}, ValueError, r"cut at \(0, 4, 4, 4\) on rank 2"),
        (zeros, {"partition": [2, 2]}, ValueError, r"each rank \(3\) that sums to 4, got \(2, 2\)"),
        (zeros, {"partition": [5, -1, 0]}, ValueError, "sums to 4"),
        (zeros, {"partition": [2**63 - 1, 2**63 - 1, 6]}, ValueError, "sums to 4"),
        (zeros, {"partition": 3}, TypeError, "a list of integers"),
        (join, {"rows": [[1, 2, 3]]}, ValueError, r"int64 \(1, 3\) on rank 2"),
        (join, {"rows": [[1.0, 2.0]]}, ValueError, r"float64 \(1, 2\) on rank 2"),
        (join, {"rows": 3}, ValueError, "at least one dimension"),
        (join, {"rows": ["a"]}, TypeError, "rows to hold"),
        (edges, {"src": [0, 1]}, ValueError, "one length, got 2 and 1"),
        (edges, {"src": [0.5]}, TypeError, "float64"),
        (edges, {"dst": [2]}, IndexError, "got 2"),
        (edges, {"num_nodes": 3}, ValueError, "same num_nodes, got 2 on rank 0 and 3 on rank 2"),
        (edges, {"weight": [1.0]}, ValueError, "weight"),
        (edges, {"time": [1]}, ValueError, "time"),
        (edges, {"num_nodes": (3, 2)}, ValueError, "on rank 2"),
        (weighted, {"weight": [-1.0]}, ValueError, "not negative, got -1"),
        (weighted, {"weight": [1.0, 2.0]}, ValueError, "one value per edge"),
        (weighted, {"time": [0.5]}, ValueError, "of time .*float64"),
        (weighted, {"weight": [1]}, ValueError, "of weight .*int64"),
        (shard, {"indices": [0, 1, 1]}, ValueError, r"\(3,?\).* on rank 2"),
        (shard, {"partition": [1, 1, 1]}, ValueError, "sums to 2"),
    ]:
        with pytest.raises(error, match=text):
            call(**(bad if comm.rank == 2 else {}))
        call()
    with pytest.raises(MemoryError, match=r"35184372088832 .* \d+ are free.*file"):
        zeros((2**40, 8))

    # A rank that would try again meets one that has another failure.
    failure = [MemoryError, ValueError, IndexError][comm.rank]

    def fail():
        raise failure("own")

    with pytest.raises(failure if comm.rank else (MemoryError, ValueError), match="own"):
        hs.comm.allocating("step", comm, fail)
    zeros()


def test_a_bad_argument_on_one_rank_fails_on_all():
    run_ranks(3, _pass_bad_arguments)


def _read_all(comm):
    before = kibibytes("/proc/self/smaps_rollup", "Anonymous")
    table = hs.Table.zeros((1 << 18, 1024), "uint8", comm=comm)
    table.local()[:] = 1
    comm.barrier()
    assert all(table[start : start + 1024].min() == 1 for start in range(0, len(table), 1024))
    comm.barrier()
    shared = kibibytes("/proc/self/smaps_rollup", "Pss_Shmem")
    comm.barrier()
    private = kibibytes("/proc/self/smaps_rollup", "Anonymous") - before
    del table
    gc.collect()
    assert kibibytes("/proc/self/smaps_rollup", "Pss_Shmem") < 1024
    return shared + private


def test_four_ranks_hold_one_copy():
    assert 255 < sum(run_ranks(4, _read_all)) / 1024 < 1.25 * 256


def _outlive_the_owner(comm, place):
    x = noise((6, MIB), "uint8")
    own = x[2 * comm.rank :][:2]
    device = device_of(comm, place)
    table = hs.Table.from_shards(own if device != "cuda:0" else to_gpu(own), comm, device)
    if comm.rank == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(hs.CommError, match="rank 0"):
        comm.barrier()
    if comm.rank == 1:
        return
    assert_same_bits(table[[0, 3, 5]], x[[0, 3, 5]])
    table[1] = x[4]
    view = table.whole()
    del table
    assert_same_bits(view[1], x[4])


@each_memory
def test_rows_outlive_their_owner(place):
    run_ranks(3, _outlive_the_owner, place, killed=[0])


def _fill_one_gpu(comm):
    device = device_of(comm, "cuda")
    rows = hs._core.gpu_info(torch.cuda.current_device()).total_bytes // MIB + 64
    with pytest.raises(MemoryError, match=r"Wanted \d+ bytes on cuda:.*free") as caught:
        hs.Table.zeros((rows + 4, MIB), "uint8", device, comm, [4, rows])
    assert ("failed on rank 1" in str(caught.value)) == (comm.rank == 0)
    assert hs.Table.from_shards([comm.rank], comm, device)[[1, 0]].tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"on cpu .* on rank 0 and .* on a GPU .* on rank 1"):
        hs.Table.zeros(4, device=device if comm.rank else "cpu", comm=comm)
    if simulated.FOLDER:
        gc.collect()
        assert simulated.controls.counter("misuses") == 0


@pytest.mark.gpu
def test_a_full_gpu_on_one_rank_fails_on_all():
    run_ranks(2, _fill_one_gpu)


def _share_in_vain(comm, text):
    assert not hs._core.WholeMemory(comm.core, 1, 1).supports(comm.rank)
    with pytest.raises(NotImplementedError, match=text):
        hs.Table.zeros((4, MIB), "uint8", comm.rank, comm)
    assert hs.Table.from_shards([comm.rank], comm, "pinned")[[1, 0]].tolist() == [1, 0]
    assert simulated.controls.counter("misuses") == 0


@pytest.mark.gpu
@pytest.mark.usefixtures("simulator", "two_gpus")
@pytest.mark.parametrize(
    ("failure", "text"), [("no_peers", "peer access.*pinned"), ("no_sharing", "can share")]
)
def test_gpus_that_cannot_share_are_refused(failure, text):
    run_ranks(2, _share_in_vain, text, env={"HOPSTORE_SIMULATOR_FAILURE": failure})
