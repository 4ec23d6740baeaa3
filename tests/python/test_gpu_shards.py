"""Tables divided over several GPUs, and tables and graphs on GPUs that cross processes."""

import copy
import gc
import pickle
import threading
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import process_support
import pytest
import torch
from backends import GPU, to_numpy
from numpy.testing import assert_array_equal
from rank_support import run_ranks

import hopstore as hs

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:.*as a copy")]
on_two = pytest.mark.usefixtures("two_gpus")

X = np.arange(500, dtype=np.float32).reshape(100, 5)


def sent(value):
    return pickle.loads(ForkingPickler.dumps(value))


@on_two
def test_any_gpu_of_a_group_gathers_and_scatters_as_numpy_does():
    rng = np.random.default_rng(0)
    for case in range(18):
        count, width = int(rng.integers(1, 60)), [1, 3, 16, 200][case % 4]
        x = rng.integers(256, size=(count, width), dtype=np.uint8)
        share, gpus = [0, 1, 0.03, 0.5, 0.8][case % 5], [[0, 1], [1, 0], [1]][case % 3]
        order = rng.permutation(count)[: count // 2] if case % 2 else None
        source = hs.Table.from_array(x, device=["cpu", "pinned", 0, 1][case // 2 % 4])
        table = source.tiered(share, order=order, device=gpus)
        assert table.devices == tuple(f"cuda:{gpu}" for gpu in gpus)
        assert (table.device, table.rows_on_gpu) == (table.devices[0], round(share * count))
        for device in [*table.devices, "cpu", table.device]:
            ids = rng.integers(count, size=30)
            there = torch.tensor(ids, device=device)
            rows = table[there]
            assert rows.device == there.device
            assert_array_equal(to_numpy(rows), x[ids])
            assert_array_equal(to_numpy(table.gather(ids, out=torch.zeros_like(rows))), x[ids])
            x[ids] = new = rng.integers(256, size=(30, width), dtype=np.uint8)
            table.scatter(there, torch.tensor(new, device=device))
    assert torch.cuda.current_device() == 0


@on_two
def test_the_hot_rows_are_dealt_out_in_runs_that_fit_each_gpu():
    table = hs.Table.from_array(X)
    for arguments, sizes in [
        ({"share": 0.07}, [3, 4, 93]),
        ({"nbytes": 219}, [10, 10, 80]),
        ({"nbytes": 800 + 219, "order": [4]}, [10, 10, 80]),
        ({"nbytes": 1 << 50}, [50, 50, 0]),
    ]:
        parts = table.tiered(device=[0, 1], **arguments).core.parts()
        assert [part.shape[0] for part in parts] == sizes


@on_two
def test_copies_and_other_views_keep_the_group():
    table = hs.Table.from_array(X).tiered(0.5, order=[99, 7], device=[0, 1])
    there = table.seen_from("cuda:1")
    with pytest.warns(UserWarning, match="pickled as a copy"):
        copies = [pickle.loads(pickle.dumps(there)), copy.deepcopy(there)]
    views = [there, sent(there), there.seen_from(0).seen_from(1)]
    table[99] = np.full(5, -1)
    for other in copies + views:
        assert repr(other).endswith("device=cuda:1, devices=(cuda:0, cuda:1), rows_on_gpu=50)")
        assert_array_equal(to_numpy(other[torch.arange(99, device=GPU)]), X[:99])
        assert other[99][0] == (-1 if other in views else 495)
        assert other.core.version == (table.core.version if other in views else 0)


@on_two
def test_bad_groups_and_strangers_are_refused():
    table = hs.Table.from_array(X)
    alone = table.tiered(0.5, device=[0])
    for call, text in [
        (lambda: table.tiered(0.5, device=[]), "empty list"),
        (lambda: table.tiered(0.5, device=[0, "cpu"]), "a GPU, got cpu"),
        (lambda: table.tiered(0.5, device=[0, 1, 0]), "cuda:0 twice"),
        (lambda: alone[torch.tensor([0], device="cuda:1")], "got cuda:0 and cuda:1"),
        (lambda: alone.seen_from(1), r"\(cuda:0\), got cuda:1"),
        (lambda: table.seen_from(0), "it has none"),
    ]:
        with pytest.raises(ValueError, match=text):
            call()


def test_a_sent_table_is_the_same_memory_and_outlives_its_sender():
    for make in (lambda t: t.to(GPU), lambda t: t.tiered(0.5), lambda t: t.tiered(1, order=[9])):
        table, x = make(hs.Table.from_array(X)), X.copy()
        table[0] = x[0] = np.full(5, -1)
        version = table.core.version
        twin = sent(table)
        assert (repr(twin), table.core.version) == (repr(table), version)
        twin[9] = twin[99] = x[9] = x[99] = np.full(5, -2)
        assert table.core.version == twin.core.version > version
        assert_array_equal(table[:], x)
        message = ForkingPickler.dumps(twin)
        del table, twin
        assert_array_equal(pickle.loads(message)[:], x)


def test_a_view_keeps_a_table_from_moving_but_not_from_being_sent_again():
    table = hs.Table.from_array(X, device=GPU)
    for hold in (table.local, table.view, lambda: copy.copy(table)):
        held = hold()
        with pytest.warns(UserWarning, match="pickled as a copy"):
            assert_array_equal(sent(table)[:], X)
        del held
    sent(table)
    view, columns = table.local(), sent(table.view(slice(2, 9), slice(1, 3)))
    columns[0] = [-1, -2]
    assert view[2].tolist() == [10, -1, -2, 13, 14]
    with pytest.warns(UserWarning, match="pickled as a copy"):
        assert_array_equal(sent(hs.Table.from_array(view, copy=False))[:], to_numpy(view))


def test_no_write_is_lost_while_another_thread_sends_the_table():
    for _ in range(5):
        table, twins = hs.Table.zeros(40, "int64", GPU), []
        sender = threading.Thread(target=lambda t=table, out=twins: out.append(sent(t)))
        sender.start()
        for row in range(40):
            table[row] = row
        sender.join()
        assert twins[0][:].tolist() == list(range(40))


def test_a_sent_graph_is_held_once(simulator):
    rng = np.random.default_rng(0)
    on_host = hs.Graph.from_edges(*rng.integers(50, size=(2, 400)), weight=rng.random(400))
    before = simulator.counter("device_bytes")
    graph = on_host.to(GPU)
    twins = [sent(graph), sent(graph)]
    torch.cuda.synchronize()
    assert simulator.counter("device_bytes") == before  # It counts ordinary allocations alone.
    maps = Path("/proc/self/maps").read_text().splitlines()
    tiles = {line.split()[4] for line in maps if "simulated-gpu" in line}
    assert len(tiles) == len(graph._tables())
    expected = on_host.sample([3], [4, 4], weighted=True).edge_ids
    for other in (graph, *twins):
        assert other.device == GPU
        assert_array_equal(other.sample([3], [4, 4], weighted=True).edge_ids, expected)


def test_dropping_every_holder_gives_everything_back(simulator):
    def in_use():
        gc.collect()
        torch.cuda.synchronize()
        tiles = [fd for fd in Path("/proc/self/fd").iterdir() if "memfd:" in str(fd.resolve())]
        mapped = Path("/proc/self/maps").read_text().count("simulated-gpu")
        return len(tiles), mapped, simulator.counter("device_bytes")

    before = in_use()
    table = hs.Table.from_array(X).tiered(0.5, order=[3], device=[0, 1])
    sent(table)[torch.tensor([1], device="cuda:1")]
    sent(table.seen_from(1).to(GPU))
    assert in_use() > before
    del table
    ForkingPickler.loads(ForkingPickler.dumps(hs.Table.zeros(1)))  # The last one has been served.
    for _ in range(100):
        if in_use() == before:
            break
    assert in_use() == before


def _send_shards(comm):
    rows = np.arange(40_000)
    table = hs.Table.from_array(rows).shard(comm, device=GPU)
    twin = sent(table)
    twin[comm.rank] = -1
    comm.barrier()
    rows[:2] = -1
    assert twin.local_range == table.local_range
    assert_array_equal(twin[:], rows)
    assert_array_equal(table[:], rows)


def test_a_table_that_is_sharded_over_ranks_is_sent_as_a_handle():
    run_ranks(2, _send_shards)


def test_a_table_outlives_a_sender_that_is_killed(tmp_path):
    code = """
        import multiprocessing, time
        import hopstore as hs

        def send(pipe):
            pipe.send(hs.Table.from_array([1, 2, 3]).tiered(0.7, order=[2], device=[0]))
            pipe.send(hs.Table.from_array([4], device="cuda"))
            time.sleep(100)

        if __name__ == "__main__":
            context = multiprocessing.get_context("fork")
            ours, theirs = context.Pipe()
            child = context.Process(target=send, args=[theirs])
            child.start()
            table = ours.recv()
            ours.poll(100)
            child.kill()
            child.join()
            table[0] = 7
            print(table[:].tolist())
            try:
                ours.recv()
            except OSError as error:
                print(error)
    """
    rows, error = process_support.run(tmp_path, code).splitlines()
    assert rows == "[7, 2, 3]"
    assert "to run until it is received" in error


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize(
    ("failure", "texts"),
    [
        ("no_peers", ["ValueError [Table.tiered] Expected GPUs with peer", "peer access", "[0]"]),
        ("no_sharing", ["NotImplementedError", "NotImplementedError", "pickled as a copy"]),
    ],
)
def test_gpus_that_cannot_share_say_so(tmp_path, failure, texts):
    code = """
        import pickle, warnings
        from multiprocessing.reduction import ForkingPickler
        import hopstore as hs

        warnings.simplefilter("error")
        table = hs.Table.zeros(1, "int8")
        for call in (
            lambda: table.tiered(1, device=[0, 1]),
            lambda: table.tiered(1, device=[0]).core.region.gpu_memory.map("map", 1),
            lambda: pickle.loads(ForkingPickler.dumps(table.to(0)))[:],
        ):
            try:
                print(call())
            except Exception as error:
                print(type(error).__name__, error)
    """
    out = process_support.run(tmp_path, code, env={"HOPSTORE_SIMULATOR_FAILURE": failure})
    for line, text in zip(out.splitlines(), texts, strict=True):
        assert text in line
