"""Every rank hears of a fault on another host, within the timeout and with its cause."""

import os
import signal
import subprocess
import threading
import time

import numpy as np
import pytest
import torch
from host_support import require_network, run_hosts
from loader_support import assert_batch_of, random_data

import hopstore as hs
from hopstore.pyg import NeighborLoader

ADVICE = "every rank must take part.*open the dataset without comm"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("hosts") / "random.hop"
    hs.save(random_data(), path)
    return path


def _load_until(comm, path, fault):
    """Returns the error. Every batch before it is whole."""
    data = hs.open(path).to_pyg()
    loader = NeighborLoader(hs.open(path, comm=comm), [3, 3], torch.arange(200).repeat(50))
    with pytest.raises(hs.CommError) as caught:
        for step, batch in enumerate(loader):
            assert_batch_of(data, batch)
            if step == 5:
                fault()
    return str(caught.value)


def _lose_a_rank(comm, path):
    text = _load_until(comm, path, lambda: comm.rank == 2 and os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(hs.CommError, match="rank 2 has exited, was killed"):
        comm.barrier()
    return text


def test_a_killed_rank_is_named_on_all_others(path):
    texts = run_hosts((0, 1, 1, 2), _lose_a_rank, path, group=True, killed=[2])
    assert all("rank 2 has exited, was killed" in texts[rank] for rank in (0, 1, 3)), texts


def _lose_a_link(comm, path, unplug):
    return _load_until(hs.init(timeout=2), path, lambda: comm.rank == 2 and subprocess.run(unplug))


def test_a_cut_link_is_named_on_all_ranks(path):
    network = require_network()
    unplug = [*network.switch.prefix, "ip", "link", "set", "port2", "nomaster"]
    try:
        texts = run_hosts((0, 1, 2), _lose_a_link, path, unplug)
    finally:
        network.plug(2, is_in=True)
    assert all("timeout of 2 s" in text and "link is down" in text for text in texts), texts
    assert all("rank 2 did not" in text for text in texts[:2]), texts


def _read_alone(comm, path):
    reads = [
        lambda dataset: dataset.x[[0, 199]],
        lambda dataset: dataset.graph.sample([0], [2]),
        lambda dataset: iter(NeighborLoader(dataset, [2])),
    ]
    for read in reads:
        own = comm.split(0)
        dataset = hs.open(path, comm=own)
        with pytest.raises(hs.CommError, match=f"same call, got .*barrier.*{ADVICE}"):
            read(dataset) if comm.rank == 0 else own.barrier()

    # The other waits in torch's call, of which hopstore knows nothing.
    dataset = hs.open(path, comm=hs.init(timeout=1))
    if comm.rank == 0:
        with pytest.raises(hs.CommError, match=f"1 s, but rank 1 did not.*{ADVICE}"):
            reads[2](dataset)
    torch.distributed.barrier()


def test_a_read_on_one_rank_alone_says_what_to_do(path):
    run_hosts((0, 1), _read_alone, path, group=True)


def _open_another(comm, paths):
    with pytest.raises(hs.CommError, match=r"same dataset, got .*random\.hop.*other\.hop.* rank 1"):
        hs.open(paths[comm.host], comm=comm)
    with pytest.raises(ValueError, match="same topology"):
        hs.open(paths[0], comm=comm, topology=["host", "sharded"][comm.host])
    with pytest.raises(ValueError, match="'sharded' or 'host', got 'both'"):
        hs.open(paths[0], comm=comm, topology=["host", "both"][comm.host])


def test_hosts_that_open_different_datasets_are_told(path, tmp_path):
    other = random_data()
    other.x[7, 1] += 1
    hs.save(other, tmp_path / "other.hop")
    run_hosts((0, 1), _open_another, [path, tmp_path / "other.hop"])


def _interrupt_a_wait(comm):
    table = hs.Table.zeros(10, comm=comm)
    if comm.rank == 0:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            table[np.arange(10)]
        assert not comm.is_open
    torch.distributed.barrier()
    start = time.monotonic()
    with pytest.raises(hs.CommError):
        table[np.arange(10)]
    assert time.monotonic() - start < comm.timeout / 2


def test_ctrl_c_ends_a_wait_for_another_host():
    run_hosts((0, 1), _interrupt_a_wait, group=True)
