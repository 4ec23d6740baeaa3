"""Every rank hears of a fault on another host, within the timeout and with its cause."""

import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import process_support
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
    start = time.monotonic()
    text = _load_until(comm, path, lambda: comm.rank == 2 and os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(hs.CommError, match="rank 2 has exited, was killed"):
        comm.barrier()
    assert time.monotonic() - start < comm.timeout / 2
    return text


def test_a_killed_rank_is_named_on_all_others(path):
    texts = run_hosts((0, 1, 1, 2), _lose_a_rank, path, group=True, killed=[2])
    assert all("rank 2 has exited, was killed" in texts[rank] for rank in (0, 1, 3)), texts


def _lose_a_link(comm, path, unplug):
    near, brief = comm.split(int(comm.rank == 2)), hs.init(timeout=2)
    text = _load_until(brief, path, lambda: comm.rank == 2 and subprocess.run(unplug))
    assert not brief.is_open
    with pytest.raises(hs.CommError, match=r"\[barrier\].*has failed: \[.*link is down"):
        brief.barrier()  # It does not wait for a timeout of its own.
    near.barrier()  # Rank 0 holds the store, in which rank 1 may look for the cause.
    return text


def test_a_cut_link_is_named_on_all_ranks(path):
    network = require_network()
    unplug = [*network.switch.prefix, "ip", "link", "set", "port2", "nomaster"]
    try:
        texts = run_hosts((0, 1, 2), _lose_a_link, path, unplug)
    finally:
        network.plug(2, is_in=True)
    assert all("timeout of 2 s" in text and "link is down" in text for text in texts), "\n".join(
        texts
    )
    assert all("rank 2 did not" in text for text in texts[:2]), "\n".join(texts)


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


def _differ(comm, path):
    """Rank 1 reads another variant of the graph, or in another way."""
    weights, seeds, other = np.arange(2000.0), np.arange(200), comm.rank == 1

    def refused(text, read):
        graph = hs.open(path, comm=comm.split(0)).graph
        with pytest.raises(hs.CommError, match=f"same call, got .*{text}"):
            read(graph)

    def variants(graph, add):
        return [add(graph, weights.astype(int)), add(graph, 2000 - weights.astype(int))][other]

    two = r"graph ([\d/]+) on rank \d and sample .* graph (?!\1 )"
    refused(two, lambda g: variants(g, hs.Graph.with_weights).sample(seeds, [2], weighted=True))
    refused(two, lambda g: variants(g, hs.Graph.with_times).sample(seeds, [2], seed_time=seeds))
    refused("sample of 2 hops", lambda g: g.sample(seeds, [2, 2] if other else [2]))
    refused("sample of 2 hops", lambda g: g.sample(seeds, [2, 2] if other else []))
    refused("by weight", lambda g: g.with_weights(weights).sample(seeds, [2], weighted=other))
    stored = hs.open(path.with_name("weighted.hop"), comm=comm.split(0))
    with pytest.raises(hs.CommError, match=r"same call, got .*sample by weight"):
        stored.graph.sample(seeds, [2], weighted=other)
    stored = hs.open(path.with_name("weighted.hop"), comm=(own := comm.split(0)))
    with pytest.raises(hs.CommError, match=r"same call, got .*first use of a dataset's weights"):
        stored.weight if other else own.barrier()

    dataset = hs.open(path, comm=comm)
    with pytest.raises(ValueError, match="same graph"):
        variants(dataset.graph, hs.Graph.with_times).with_weights(weights)
    dataset = hs.open(path.with_name("weighted.hop"), comm=comm)
    names = None, "edge_weight", "edge_attr"
    loaders = [NeighborLoader(dataset, [2], weight_attr=name) for name in names]
    with pytest.raises(ValueError, match=r"same sampler and tables.* 1 hops by weight"):
        iter(loaders[other])
    del loaders[0]
    with pytest.raises(ValueError, match=r"same sampler and tables, got .*graph [\d/]+"):
        iter(loaders[other])


def _read_on_two_threads(comm):
    rows = np.arange(20)
    own = comm.split(0)
    table = hs.Table.from_array(rows).shard(own)
    with ThreadPoolExecutor(1) as pool, own.together():  # As between the rounds of a gather.
        for call in lambda: table[:], lambda: table.scatter([0], [9]), own.barrier:
            with pytest.raises(hs.CommError, match="one collective call at a time"):
                pool.submit(call).result()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: table[:].tolist()).result() == rows.tolist()

    def read(seed):
        ids, done = np.random.default_rng(seed).integers(20, size=50), 0
        while done < 20:
            try:
                assert table[ids].tolist() == ids.tolist()
                done += 1
            except hs.CommError as error:
                assert "one collective call at a time" in str(error)
                time.sleep(0.001)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(read, range(2)))


def _misuse(comm, path):
    _differ(comm, path)
    _read_on_two_threads(comm)


def test_other_graphs_other_ways_and_second_threads_are_refused(path):
    hs.save(random_data(edge_weight=torch.rand(2000)), path.with_name("weighted.hop"))
    run_hosts((0, 1), _misuse, path)


def test_sys_exit_in_mid_epoch_does_not_keep_the_others_waiting(path, tmp_path):
    code = """
        import os, sys, time
        import torch.distributed
        import hopstore as hs
        from hopstore.pyg import NeighborLoader

        rank = int(os.environ["HOPSTORE_HOST_ID"])
        torch.distributed.init_process_group("gloo", sys.argv[2], rank=rank, world_size=2)
        comm = hs.init(timeout=100)
        for step, _ in enumerate(NeighborLoader(hs.open(sys.argv[1], comm=comm), [2], comm=comm)):
            if (step, rank) == (3, 1):
                sys.exit("The loss is NaN.")
            start = time.monotonic()
            try:
                torch.distributed.all_reduce(torch.ones(1))
            except RuntimeError:
                print(step, time.monotonic() - start < 50)
                break
    """
    ranks = []
    for rank in "01":
        (tmp_path / rank).mkdir()
        environment = {"HOPSTORE_HOST_ID": rank, "GLOO_SOCKET_IFNAME": "lo"}
        store = f"file://{tmp_path}/store"
        ranks.append(process_support.start(tmp_path / rank, code, path, store, env=environment))
    try:
        (out, err), (_, last_words) = (rank.communicate(timeout=200) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert out == "3 True\n", err + last_words
    assert [rank.returncode for rank in ranks] == [0, 1] and "The loss is NaN." in last_words


@pytest.mark.parametrize(
    ("last_line", "ending"),
    [("pass", "FINISHED"), ("raise SystemExit(1)", "EXITED"), ("1 / 0", "FAILED")],
)
def test_an_exit_handler_knows_how_the_script_has_ended(tmp_path, last_line, ending):
    code = f"""
        import atexit
        from hopstore._ending import ScriptWatch

        atexit.register(lambda watch: print(watch.ending().name), ScriptWatch())
        {last_line}
    """
    with process_support.start(tmp_path, code) as process:
        assert process.communicate(timeout=200)[0] == f"{ending}\n"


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
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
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
