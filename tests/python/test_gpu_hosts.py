"""Tables and graphs on simulated GPUs across hosts, with tests/simulator/mock_nccl.cpp as NCCL."""

import ctypes
import gc
import os
import threading
from pathlib import Path

import numpy as np
import pytest
import simulated
import torch
from backends import GPU, to_gpu, to_numpy
from host_checks import partitions, write_datasets
from host_support import run_hosts
from numpy.testing import assert_array_equal
from typed_support import plain

import hopstore as hs
from hopstore.pyg import LinkNeighborLoader, NeighborLoader

pytestmark = pytest.mark.gpu


@pytest.fixture
def mock(simulator, tmp_path):
    path = Path(simulated.FOLDER, "libmock_nccl.so")
    if not path.exists():
        pytest.skip("needs nccl.h, against which the mock is built")
    return {"HOPSTORE_NCCL_LIBRARY": str(path), "MOCK_NCCL_FOLDER": str(tmp_path)}


def _start_gpu(machine):
    """Returns the mock. Each `machine` has GPUs of its own."""
    os.environ["HOPSTORE_SIMULATOR_MACHINE"] = str(machine)
    assert hs.num_gpus() > 0
    ctypes.CDLL(str(simulated.core_path()), ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(os.environ["HOPSTORE_NCCL_LIBRARY"])


def _check_tables(comm, place):
    own = np.random.default_rng(comm.rank)
    for partition in partitions(comm, 300, 0):
        rows = np.arange(1500, dtype=np.float32).reshape(300, 5)
        table = hs.Table.from_array(rows, device=place).shard(comm, partition)
        assert (table.device, table.spans_hosts) == (place, True)
        for _ in range(2):
            for ids in own.integers(300, size=own.choice([0, 1, 900])), own.permutation(300):
                assert_array_equal(table[ids], rows[ids])
                assert_array_equal(to_numpy(table[to_gpu(ids)]), rows[ids])
                assert_array_equal(to_numpy(table.gather(to_gpu(ids), dtype="int64")), rows[ids])
            view = table.view(slice(50, None), slice(1, 3))
            assert_array_equal(to_numpy(view[to_gpu(ids % 250)]), rows[50:, 1:3][ids % 250])
            table.cache_remote(2000, np.arange(300)[::-1])
            for carry in np.asarray, to_gpu:
                rows, mine = rows + 1, np.arange(comm.rank, 300, comm.size)
                table.scatter(carry(mine), carry(rows[mine]))
                assert_array_equal(to_numpy(table[to_gpu(ids)]), rows[ids])
    zeros = hs.Table.zeros((9, 2), comm=comm, device=place)
    assert not zeros[:].any()


def _check_samples(comm, place):
    rng = np.random.default_rng(0)
    src, dst, weight = *rng.integers(60, size=(2, 900)), rng.random(900)
    whole = hs.Graph.from_edges(src, dst, 60, weight)
    placed = hs.Graph.from_edges(src, dst, 60, weight, device=place)
    if place != "cpu":
        with pytest.raises(NotImplementedError, match="graph across hosts to be on the cpu"):
            placed.shard(comm)
    graph = placed.shard(comm, device="cpu")
    seeds = np.arange(3 * comm.rank)
    for carry, weighted in (np.asarray, False), (to_gpu, False), (to_gpu, True):
        found = graph.sample(carry(seeds), [3, 2], seed=1, weighted=weighted)
        wanted = whole.sample(seeds, [3, 2], seed=1, weighted=weighted)
        for name in ("nodes", "edge_index", "edge_ids"):
            assert_array_equal(to_numpy(getattr(found, name)), getattr(wanted, name))


def _check_epochs(comm, path, place):
    for kind, extra in (NeighborLoader, {}), (LinkNeighborLoader, {"neg_sampling": "binary"}):
        options = {"batch_size": 8, "shuffle": True, "seed": 1, "comm": comm, **extra}
        wanted = [plain(batch) for batch in kind(hs.open(path), [3, 2], **options)]
        dataset = hs.open(path, comm=comm)
        dataset.x = hs.open(path).x.shard(comm, device=place)
        loader = kind(dataset, [3, 2], device=GPU, **options)
        batches = list(loader)
        assert all(batch.x.is_cuda and batch.edge_index.is_cuda for batch in batches)
        assert [plain(batch.cpu()) for batch in batches] == wanted


def _read_everywhere(comm, path, machines):
    nccl = _start_gpu(machines[comm.rank])
    for place in "cpu", "pinned", GPU:
        _check_tables(comm, place)
        _check_samples(comm, place)
        _check_epochs(comm, path, place)
        has_own_gpu = len(set(machines)) == comm.size
        assert (nccl.mock_nccl_bytes_sent() > 0) == (place == GPU and has_own_gpu)
    assert simulated.controls.counter("misuses") == 0


@pytest.mark.parametrize("machines", [(0, 1, 2), (0, 0)], ids=["own GPUs", "one GPU"])
def test_reads_equal_the_cpus_and_take_nccl_if_each_rank_has_a_gpu(mock, tmp_path, machines):
    write_datasets(tmp_path)
    run_hosts(range(len(machines)), _read_everywhere, tmp_path / "2.hop", machines, env=mock)


def _meet_by_id(launched, path):
    nccl = _start_gpu(launched.rank)

    def meet(ranks, timeout=60):
        unique = ranks.all_gather(hs._core.unique_id_for_hosts())[0]
        return hs.Communicator(unique, ranks.size - 1 - ranks.rank, ranks.size, timeout)

    assert meet(launched.split(launched.host)).engine is None
    assert nccl.mock_nccl_live_comms() == 0
    comm = meet(launched)
    assert (comm.engine, comm.hosts) == ("nccl", (0, 1, 1))

    parts = [bytes(range(251)) * (20_000 * rank) for rank in range(3)]  # Up to two pieces.
    assert comm.all_gather(parts[comm.rank]) == parts
    assert comm.split(0, -comm.rank).all_gather(bytes([comm.rank])) == [b"\2", b"\1", b"\0"]
    if pair := comm.split(0 if comm.rank < 2 else None):
        _check_tables(pair, GPU)
    _check_samples(comm, "cpu")
    with pytest.raises(NotImplementedError, match="several threads, got nccl"):
        iter(NeighborLoader(hs.open(path, comm=comm), [2]))

    # The mock would end the process at a call from this thread.
    thread = threading.Thread(target=comm.split(0).close)
    thread.start()
    thread.join()

    os.environ["HOPSTORE_ENGINE"] = "nccl"
    hasty = meet(launched, timeout=1)
    if launched.rank == 0:
        with pytest.raises(hs.CommError, match="with ranks 0, 1 within the timeout of 1 s"):
            hasty.barrier()
    launched.barrier()
    with pytest.raises(hs.CommError, match=r"remote process exited|has failed"):
        hasty.barrier()
        hasty.barrier()

    os.environ["MOCK_NCCL_REFUSES"] = "1"
    with pytest.raises(hs.CommError, match=r"invalid usage.*HOPSTORE_NCCL_LIBRARY=none"):
        hs.Table.zeros(9, comm=launched, device=GPU)
    comm.close()
    del pair
    gc.collect()
    torch.cuda.synchronize()
    assert nccl.mock_nccl_live_comms() == simulated.controls.counter("misuses") == 0


def test_an_id_spans_hosts_through_nccl(mock, tmp_path):
    write_datasets(tmp_path)
    run_hosts((0, 0, 1), _meet_by_id, tmp_path / "2.hop", env=mock)
