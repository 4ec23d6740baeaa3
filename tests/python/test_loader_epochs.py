"""Which batches come, in which order, and what happens when things change or stop."""

import copy
import os
import pickle
import signal
import time
from multiprocessing.reduction import ForkingPickler

import numpy as np
import process_support
import pytest
import torch
from backends import HOST
from dataset_support import write_random
from loader_support import assert_batch_of, fingerprint, loader_on, random_data
from process_support import loader_threads

import hopstore as hs
from hopstore.pyg import NeighborLoader


def shuffled(data=None, backend=HOST, **options):
    data = random_data() if data is None else data
    return loader_on(backend, data, [3, 2], batch_size=16, shuffle=True, **options)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def test_a_seed_and_an_epoch_fix_the_batches_on_any_threads(backend):
    loader = shuffled(seed=1)
    epochs = [fingerprint(loader) for _ in range(3)]
    assert epochs[0] != epochs[1] != epochs[2]
    assert fingerprint(shuffled(seed=2)) != epochs[0]
    for options in ({"num_workers": 1}, {"num_workers": 8, "prefetch_factor": 1}):
        other = shuffled(seed=1, backend=backend, persistent_workers=True, **options)
        other.set_epoch(1)
        assert [fingerprint(other), fingerprint(other)] == epochs[1:]


def test_batches_of_the_same_seeds_differ():
    batches = fingerprint(NeighborLoader(random_data(), [3, 3], input_nodes=[7, 7], seed=0))
    assert batches[0] != batches[1]


def test_torchs_seed_repeats_a_run():
    loader, runs = shuffled(), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        runs.append([fingerprint(loader), fingerprint(loader)])
    assert runs[0] == runs[1] != runs[2]
    assert runs[0][0] != runs[0][1]
    loader.set_epoch(1)
    assert fingerprint(loader) == runs[2][1]
    torch.manual_seed(1)
    resumed = shuffled()
    resumed.set_epoch(1)
    assert fingerprint(resumed) == runs[2][1]
    own = [fingerprint(shuffled(generator=torch.Generator().manual_seed(3))) for _ in range(2)]
    assert own[0] == own[1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch_size": 2}, [[10, 11], [12, 13], [14]]),
        ({"batch_size": 2, "drop_last": True}, [[10, 11], [12, 13]]),
        ({"batch_size": 9, "drop_last": True}, []),
        ({"batch_size": 2, "sampler": [4, 4, 0]}, [[14, 14], [10]]),
        ({"batch_sampler": [[3], [], [1, 0]]}, [[13], [], [11, 10]]),
    ],
)
def test_torchs_batching_options(backend, options, expected):
    loader = loader_on(backend, random_data(), [2], input_nodes=range(10, 15), **options)
    assert [batch.n_id[: batch.batch_size].tolist() for batch in loader] == expected
    assert len(loader) == len(iter(loader)) == len(expected)


def test_a_bad_position_is_an_error_in_its_place():
    batches = []
    with pytest.raises(IndexError, match=r"sampler's positions in \[0, 200\), got -1"):
        batches.extend(NeighborLoader(random_data(), [2], sampler=[*range(6), -1, 7]))
    assert len(batches) == 6
    with pytest.raises(IndexError, match="got 200"):
        shuffled()([200])


def test_loaders_borrow_the_features_and_share_the_graph():
    data = random_data()
    sources = [shuffled(d).node_sampler.read() for d in (data, data, copy.copy(data))]
    assert len({id(source.edges[None].graph) for source in sources}) == 1
    assert sources[2].nodes[None].attributes[0].table.local().ctypes.data == data.x.data_ptr()


def test_each_epoch_sees_the_data_as_it_is(backend):
    data = random_data()
    data.edge_index %= 150
    loader = shuffled(data, backend)
    data = loader.data
    del loader.data.x
    loader.data.z = -data.y
    for batch in loader:
        assert "x" not in batch
        assert torch.equal(batch.z, -batch.n_id)

    data.x = torch.rand(200, 2)
    data.edge_index[0] = 3
    assert_batch_of(data, next(iter(loader)))
    data.edge_index = data.edge_index.flip(0)
    assert_batch_of(data, next(iter(loader)))
    loader.data = random_data(300, 50)
    assert_batch_of(loader.data, next(iter(loader)))


def test_rows_read_ahead_of_a_write_are_read_again(tmp_path):
    data = random_data()
    for step, batch in enumerate(shuffled(data)):
        assert_batch_of(data, batch)
        time.sleep(0.01)
        data.x += step

    write_random(tmp_path / "d.hop", num_nodes=200)
    ds = hs.open(tmp_path / "d.hop")
    for batch in shuffled(ds):
        assert torch.equal(batch.x, ds.x[batch.n_id])
        time.sleep(0.01)
        ds.x[:] = ds.x[:] + 1


@pytest.mark.parametrize("view", [lambda table: table, hs.Table.local, torch.from_dlpack])
def test_a_scatter_reaches_batches_through_any_view_of_the_table(view):
    data = random_data()
    table = hs.Table.from_array(data.x)
    data.x = view(table)
    for batch in shuffled(data):
        assert torch.equal(batch.x, table[batch.n_id])
        time.sleep(0.01)
        table[:] = table[:] + 1


def test_a_scatter_reaches_batches_after_its_table_is_dropped():
    data = random_data()
    data.x = rows = data.x.numpy()
    for batch in shuffled(data):
        assert torch.equal(batch.x, torch.from_numpy(rows[batch.n_id]))
        time.sleep(0.01)
        hs.Table.from_array(rows, copy=False)[:] = rows + 1


def test_a_new_loader_sees_edges_that_changed_behind_torchs_back():
    data = random_data()
    old = shuffled(data)
    data.edge_index.numpy()[0] = data.edge_index.numpy()[0, ::-1].copy()
    new = shuffled(data)
    for loader in (new, old):
        assert_batch_of(data, next(iter(loader)))


@pytest.mark.parametrize("share", [torch.Tensor.share_memory_, ForkingPickler.dumps])
def test_torch_may_move_a_tensor_to_shared_memory_in_mid_epoch(share):
    data = random_data(200_000, 2_000_000)
    data.x = torch.rand(200_000, 64)  # Large enough to be unmapped when it is freed.
    options = {"input_nodes": range(8192), "batch_size": 512, "seed": 0}
    epoch = iter(NeighborLoader(data, [10, 10], **options))
    batches = [next(epoch)]
    with pytest.raises(RuntimeError, match="not resizable"):
        data.y.untyped_storage().resize_(1 << 30)

    share(data.x)

    batches.extend(epoch)
    assert data.x.is_shared()
    assert fingerprint(batches) == fingerprint(NeighborLoader(data, [10, 10], **options))
    for batch in batches:
        assert_batch_of(data, batch)


def test_two_epochs_may_run_side_by_side(backend):
    loader, reference = shuffled(seed=0, backend=backend), shuffled(seed=0)
    pairs = list(zip(loader, loader, strict=True))
    for epoch in zip(*pairs, strict=True):
        assert fingerprint(epoch) == fingerprint(reference)


def test_a_loader_survives_pickling_and_copying(backend):
    loader = shuffled(seed=0, backend=backend)
    twins = pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)
    assert fingerprint(twins[0]) == fingerprint(twins[1]) == fingerprint(loader)


def test_stats_add_up_over_epochs():
    loader = shuffled()
    list(loader), list(loader)
    stats = loader.stats()
    assert (stats.pop("batches"), stats.pop("copy")) == (26, 0)
    assert [stats.pop(key) for key in ("bytes_sent", "remote_rows", "cache_hit_rate")] == [0, 0, 0]
    assert stats.keys() == {"sample", "gather", "wait"}
    assert all(seconds > 0 for seconds in stats.values())


def test_only_a_few_batches_are_made_ahead():
    asked = []

    def positions():
        for position in range(200):
            asked.append(position)
            yield [position]

    options = {"batch_sampler": positions(), "num_workers": 2, "prefetch_factor": 3}
    epoch = iter(NeighborLoader(random_data(), [2], **options))
    next(epoch)
    assert len(asked) == 1 + 2 * 3


def test_threads_end_however_the_epoch_does(backend):
    def fail(batch):
        raise KeyError("from the transform")

    loader = shuffled(num_workers=2, backend=backend)
    for _ in loader:
        assert eventually(lambda: len(loader_threads()) == 2)
        break
    assert eventually(lambda: not loader_threads())
    for end in (list, lambda epoch: epoch.close()):
        epoch = iter(loader)
        end(epoch)
        assert eventually(lambda: not loader_threads())
        assert list(epoch) == []
    with pytest.raises(KeyError, match="from the transform") as caught:
        list(shuffled(transform=fail, backend=backend))
    assert eventually(lambda: not loader_threads()), caught


def test_a_threads_failure_reaches_the_training_loop(backend, tmp_path):
    write_random(tmp_path / "d.hop", num_nodes=200, with_ids=False)
    ds = hs.open(tmp_path / "d.hop")
    np.asarray(ds.graph.indices.core.whole())[-1] = 10**6
    ds.graph = ds.graph.to(backend.place)
    batches = []
    with pytest.raises(ValueError, match=r"damaged.*1000000"):
        batches.extend(NeighborLoader(ds, [-1], batch_size=20, device=backend.device))
    assert len(batches) == 9
    assert eventually(lambda: not loader_threads())


def test_threads_keep_to_their_cores():
    core = max(os.sched_getaffinity(0))
    loader = shuffled(num_workers=1)
    with loader.enable_cpu_affinity([core]):
        epoch = iter(loader)
    next(epoch)
    assert [os.sched_getaffinity(thread) for thread in loader_threads()] == [{core}]
    with pytest.raises(ValueError, match="num_workers=0"), shuffled().enable_cpu_affinity():
        pass


def test_a_timeout_raises():
    data = random_data(20_000, 200_000)
    loader = NeighborLoader(data, [10**6], batch_size=20, replace=True, timeout=1e-4)
    with pytest.raises(TimeoutError, match=r"timeout=0\.0001"):
        next(iter(loader))


def test_pinning_without_a_gpu_warns(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="pin_memory"):
        assert len(list(shuffled(pin_memory=True))) == 13


def test_fork_ctrl_c_and_exit_are_clean_in_mid_epoch(tmp_path):
    code = """
        import itertools, os, signal, sys, threading, warnings
        warnings.simplefilter("ignore")
        import torch
        from torch_geometric.data import Data
        from hopstore.pyg import NeighborLoader

        signal.signal(signal.SIGINT, signal.default_int_handler)
        torch.set_num_threads(1)
        data = Data(x=torch.rand(50_000, 64), edge_index=torch.randint(50_000, (2, 1_000_000)))
        loader = NeighborLoader(data, [10, 10], batch_size=512)
        held = iter(loader)
        next(held)
        if (child := os.fork()) == 0:
            try:
                next(held)
            except RuntimeError as error:
                sys.exit(0 if "fork" in str(error) and next(iter(loader)).batch_size == 512 else 1)
            sys.exit(1)
        assert os.waitpid(child, 0)[1] == 0

        def train():
            while True:
                for batch in loader:
                    pass

        threading.Thread(target=train, daemon=True).start()
        try:
            print("training", flush=True)
            train()
        except KeyboardInterrupt:
            print(next(held).batch_size)
    """
    with process_support.start(tmp_path, code) as process:
        try:
            assert process.stdout.readline() == "training\n", process.stderr.read()
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60) == ("512\n", "")
            assert process.returncode == 0
        finally:
            process.kill()


def test_a_daemon_thread_in_a_loader_never_aborts_the_exit(tmp_path):
    # Unguarded, one exit in three aborts. Each child is another exit, without another import.
    code = """
        import atexit, gc, os, queue, threading, time, warnings
        warnings.simplefilter("ignore")
        batches = queue.SimpleQueue()
        # It is registered first, so it runs last, and it still needs the thread.
        atexit.register(lambda: [batches.get(timeout=30) for _ in range(batches.qsize() + 3)])
        import torch
        from torch_geometric.data import Data
        from hopstore.pyg import NeighborLoader

        torch.set_num_threads(1)
        data = Data(x=torch.rand(50_000, 64), edge_index=torch.randint(50_000, (2, 1_000_000)))
        loader = NeighborLoader(data, [10, 10], batch_size=512)
        gc.freeze()
        statuses = []
        while len(statuses) < 15 and (child := os.fork()) != 0:
            statuses.append(os.waitpid(child, 0)[1])
        if child != 0:
            print(set(statuses), flush=True)
            os._exit(0)

        def train():
            while True:
                for batch in loader:
                    batches.put(batch.batch_size)

        threading.Thread(target=train, daemon=True).start()
        time.sleep(0.05)
    """
    assert process_support.run(tmp_path, code) == "{0}\n"
