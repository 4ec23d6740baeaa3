"""Ranks on several hosts go through their epochs at their own pace."""

import os
import pickle
import threading
import time

import numpy as np
import pytest
import torch
from host_support import run_hosts
from loader_support import assert_batch_of, fingerprint, random_data

import hopstore as hs
from hopstore.pyg import LinkNeighborLoader, NeighborLoader


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("hosts") / "random.hop"
    hs.save(random_data(), path)
    return path


def loader_of(dataset, count, **options):
    return NeighborLoader(dataset, [3, 3], torch.arange(count), batch_size=5, seed=1, **options)


def _go_at_their_own_pace(comm, path):
    dataset, whole = hs.open(path, comm=comm), hs.open(path)
    data, total = whole.to_pyg(), torch.ones(1)

    # Each rank's seeds are its own, and one has none.
    count = [200, 0, 13][comm.rank]
    for shuffle in False, True:
        loader = loader_of(dataset, count, shuffle=shuffle)
        assert fingerprint(loader) == fingerprint(loader_of(whole, count, shuffle=shuffle))
        torch.distributed.all_reduce(total)

    # One leaves early and keeps its iterator, another drops it, and both wait in torch's call.
    epoch = iter(loader_of(dataset, 200))
    for _ in range([40, 2, 0][comm.rank]):
        assert_batch_of(data, next(epoch))
    if comm.rank == 2:
        del epoch
    torch.distributed.all_reduce(total)
    if comm.rank == 1:
        assert len(list(epoch)) == 38

    # Two loaders at once, with reads and torch's calls between their batches.
    pair = loader_of(dataset, 61, comm=comm), loader_of(dataset, 61, comm=comm, shuffle=True)
    for batches in zip(*pair, strict=True):
        torch.distributed.all_reduce(total)
        assert dataset.y[[comm.rank]].tolist() == [comm.rank]
        for batch in batches:
            assert_batch_of(data, batch)

    # Fewer seeds than ranks.
    assert [b.batch_size for b in loader_of(dataset, 2, comm=comm)] == [int(comm.rank < 2)]

    # A rank that pauses for longer than the timeout has not failed.
    brief = hs.open(path, comm=hs.init(timeout=1.5))
    epoch = iter(loader_of(brief, 100))
    time.sleep(2 if comm.rank == 1 else 0)
    assert len(list(epoch)) == 20
    comm.barrier()

    # Nor have those that wait in their next call, and serve an epoch that takes longer than that.
    for _ in loader_of(brief, 100 * (comm.rank == 0)):
        time.sleep(0.125)
    assert len(list(loader_of(brief, 5))) == 1
    comm.barrier()

    # A rank that has stopped still joins the reads of those in an epoch.
    epoch = iter(loader_of(dataset, 200 * (comm.rank > 0)))
    for _ in range(5):
        next(epoch, None)
        assert dataset.y[[199, 0]].tolist() == [199, 0]


def test_uneven_empty_and_abandoned_epochs_finish(path):
    run_hosts((0, 1, 1), _go_at_their_own_pace, path, group=True)


def _write_while_loading(comm, path):
    dataset = hs.open(path, comm=comm, remote_cache="2KiB")
    own = np.array(dataset.x.local_range)
    dataset.x[own] = np.zeros((len(own), 5), np.float32)
    for step, batch in enumerate(loader_of(dataset, 80, comm=comm)):
        assert (batch.x == step).all()
        dataset.x[own] = np.full((len(own), 5), step + 1, np.float32)


def test_rows_that_were_read_ahead_of_a_scatter_are_read_again(path):
    run_hosts((0, 1), _write_while_loading, path)


def _serve_without_seeds(comm, path):
    dataset, whole = hs.open(path, comm=comm), hs.open(path)
    loader = loader_of(dataset, 100 * (comm.rank == 0))
    epoch = iter(loader)
    # Rows arrive while the consumer is away, as they do during a model's step.
    deadline = time.monotonic() + 30
    while comm.rank == 0 and loader.stats()["remote_rows"] == 0:
        assert time.monotonic() < deadline
        time.sleep(0.001)
    assert loader.stats()["batches"] == 0
    remote = sum(int((batch.n_id >= 100).sum()) for batch in epoch)
    comm.barrier()
    remote = int(comm.all_gather(b"%d" % remote)[0])
    assert comm.rank == 0 or loader.stats()["bytes_sent"] > remote * (20 + 8) > 0
    assert pickle.loads(pickle.dumps(loader._stats)).report() == loader.stats()

    links = torch.tensor([[0, 1, 2, 3], [5, 6, 7, 8]])[:, : 4 * (comm.rank == 0)]
    by_time = {"time_attr": "time", "edge_label_time": torch.full(links.shape[1:], 99)}
    strict = {"strict_negatives": True}
    for options in strict, by_time, {**strict, "sampler": [] if comm.rank else None}:
        options = {"batch_size": 2, "neg_sampling": "binary", "seed": 1, **options}
        found, wanted = (LinkNeighborLoader(d, [2], links, **options) for d in (dataset, whole))
        assert fingerprint(found) == fingerprint(wanted)


def test_a_rank_without_seeds_or_links_serves_ahead_of_the_consumer_and_counts_it(tmp_path):
    hs.save(random_data(time=torch.arange(2000) % 9), tmp_path / "timed.hop")
    run_hosts((0, 1), _serve_without_seeds, tmp_path / "timed.hop")


def _run_many_epochs(comm, path):
    dataset = hs.open(path, comm=comm)
    # A tensor of the user's beside the tables, which only the consumer may read.
    data = hs.open(path).to_pyg()
    data.x = dataset.x
    for loader in loader_of(dataset, 20, comm=comm), loader_of(data, 20, comm=comm):
        for _ in range(15):
            for batch in loader:
                assert torch.equal(batch.y, batch.n_id)
                assert torch.equal(batch.x, hs.open(path).x[batch.n_id])
            comm.barrier()
    return threading.active_count(), len(os.listdir("/proc/self/fd"))  # noqa: PTH208


def test_epochs_reuse_their_connections(path):
    for threads, descriptors in run_hosts((0, 1), _run_many_epochs, path):
        assert threads < 10 and descriptors < 120


def _return_before_the_other(comm, path):
    epoch = iter(loader_of(hs.open(path, comm=comm), 200))
    if comm.rank == 0:
        return len([next(epoch)])
    time.sleep(0.3)
    return len(list(epoch))


def test_a_process_answers_the_others_before_it_exits(path):
    assert run_hosts((0, 1), _return_before_the_other, path) == [1, 40]


def _differ_in_hops(comm, path):
    dataset = hs.open(path, comm=comm)
    with pytest.raises(ValueError, match=r"same sampler and tables, got 1 hops.* and 2 hops"):
        iter(NeighborLoader(dataset, [2] * (comm.rank + 1)))
    with pytest.raises(TypeError, match="needs no worker processes"):
        iter(loader_of(dataset, 9, num_workers=1, worker_init_fn=print))
    assert len(list(loader_of(dataset, 9, num_workers=2))) == 2


def test_loaders_that_cannot_work_together_are_refused(path):
    run_hosts((0, 1), _differ_in_hops, path)
