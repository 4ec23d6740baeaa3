"""The program of test_dislib_dask.py: ds-tensors on two worker processes, over loopback."""

import copy
import gc
import logging
import os
import signal
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import dask
import numpy as np
from distributed import Client, LocalCluster

from hopstore.blocks import waiting
from hopstore.compat import dislib as ds
from hopstore.compat.dislib.data import tensor as dt


def _held(client):
    """The bytes of blocks on each worker."""

    def count(dask_worker):
        return sum(
            value.contents.nbytes
            for value in dask_worker.data.values()
            if hasattr(value, "contents")
        )

    return client.run(count)


def _until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def _values(x):
    return np.array([row[:] for row in x.tensors])


def data_stays_on_the_workers(client, folder):
    whole = np.arange(2**22.0).reshape(-1, 8)
    for number, part in enumerate(np.split(whole, 2)):
        np.save(folder / f"{number}.npy", part)
    dt.shuffle(dt.load_dataset(1, folder)[:, :, :2])  # Imports take memory too.
    tracemalloc.start()
    x = dt.shuffle(dt.load_dataset(2, folder) * 2, random_state=0)
    assert tracemalloc.get_traced_memory()[1] < whole.nbytes / 10
    total = sum(block.sum() for row in x.tensors for block in row)
    gc.collect()
    assert total == 2 * whole.sum() and tracemalloc.get_traced_memory()[0] < whole.nbytes / 10
    tracemalloc.stop()
    _until(lambda: set(_held(client).values()) == {whole.nbytes // 2})
    places = x.apply_to_tensors(lambda _: os.getpid())
    assert set(_values(places).ravel()) == set(client.run(os.getpid).values())
    del x, places
    gc.collect()
    _until(lambda: sum(_held(client).values()) == 0)
    assert not any(client.run(lambda: "torch" in sys.modules).values())


def many_blocks():
    return _values(dt.shuffle(ds.from_array(np.arange(400), (4, 5)), random_state=1))


def a_fetched_block_is_the_block(support):
    for kind in support.KINDS:
        grid = [[np.zeros(4), np.zeros(4)]]
        x = support.wrap(kind, grid)
        shared, view = x[0], x.tensors[0][0][2:]
        x[0, :, 3] = 1
        view[0] = 2
        assert view.tolist() == [2, 1]
        del view
        grid = [[np.array([0, 0, 2.0, 1]), np.array([0, 0, 0, 1.0])]]
        for same in (shared * 1, copy.deepcopy(x)):
            support.assert_holds(same, kind, grid)
        shared.collect()[0][1][0] = grid[0][1][0] = 3
        support.assert_holds(x * 1, kind, grid)


def only_the_current_client_is_used(cluster):
    def where():
        x = ds.random_tensors("np", (1, 1, 1))
        return _values(x.apply_to_tensors(lambda _: os.getpid())).item()

    with Client(cluster, set_as_default=False) as client:
        assert where() == os.getpid()
        with client.as_current():
            assert where() in client.run(os.getpid).values()


def errors_reach_the_caller(support, folder):
    x = ds.random_tensors("np", (1, 2, 3))
    support.refuses(ZeroDivisionError, "division", x.apply_to_tensors, lambda _: 1 / 0)
    support.refuses(FileNotFoundError, "absent", dt.load_dataset, 1, folder / "absent")
    if (child := os.fork()) == 0:
        try:
            support.refuses(RuntimeError, "forked", x.collect)
            os._exit(int(_values(ds.from_array(np.ones((1, 2, 1))) * 2).sum()))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 4


def a_worker_is_killed(client, folder):
    for name in ("same", "changed", "disguised"):
        (folder / name).mkdir()
        np.save(folder / name / "a.npy", np.arange(8.0))
    random, assigned = ds.random_tensors("np", (2, 2, 3)), ds.random_tensors("np", (2, 2, 3))
    scaled, value = assigned * 2, np.array([5.0, 6.0])
    assigned[:, :, 1:] = value
    value[:] = 0
    impure = random.apply_to_tensors(lambda block: block + np.random.rand())
    survivors = {
        "random": random,
        "assigned": assigned,
        "made before an assignment": scaled,
        "pure": random.apply_to_tensors(np.sqrt),
        "shuffled": dt.shuffle(random),
        "loaded": dt.load_dataset(4, folder / "same"),
    }
    doomed = {
        "impure": impure,
        "made of impure": impure * 2,
        "changed": dt.load_dataset(4, folder / "changed"),
        "disguised": dt.load_dataset(4, folder / "disguised"),
        "sent": ds.from_array(np.arange(12).reshape(2, 2, 3)),
        "made of sent": ds.from_array(np.arange(12).reshape(2, 2, 3)) * 2,
    }
    before = {name: _values(x) for name, x in (survivors | doomed).items()}
    status = (folder / "disguised/a.npy").stat()
    np.save(folder / "changed/a.npy", -np.ones(12))
    np.save(folder / "disguised/a.npy", -np.ones(8))
    os.utime(folder / "disguised/a.npy", ns=(status.st_atime_ns, status.st_mtime_ns))

    victim = min(client.run(os.getpid).values())

    def fatal(block):
        if os.getpid() == victim:
            os.kill(victim, signal.SIGKILL)
        return -block

    assert (_values(random.apply_to_tensors(fatal)) == -before["random"]).all()
    assert victim not in client.run(os.getpid).values()
    for name, x in survivors.items():
        assert (_values(x) == before[name]).all(), name
    errors = []
    for name, x in doomed.items():
        for i, j in np.ndindex(x.shape):
            for use in (lambda one: one, lambda one: one * 1):
                try:
                    assert (_values(use(x[i, j])) == before[name][i, j]).all(), name
                except RuntimeError as error:
                    errors.append(str(error))
    for text in ("came out different", "has changed since", "cannot be made again"):
        assert any(text in error for error in errors), text


def main(folder):
    dask.config.set(
        {
            "temporary-directory": str(folder),
            "distributed.scheduler.work-stealing": False,  # So both workers are sure to get blocks.
            "distributed.worker.profile.enabled": False,
            "distributed.admin.tick.interval": "500ms",
            "distributed.admin.system-monitor.interval": "10s",
            "distributed.worker.memory.monitor-interval": "10s",
        }
    )
    import dislib_support as support  # The workers import this file, and need no torch for it.

    def properties():
        cases = [(c, seed) for c in support.PROPERTIES for seed in range(2)]
        return [c(np.random.default_rng(s), support.KINDS[s % 2], scratch()) for c, s in cases]

    def scratch():
        return Path(tempfile.mkdtemp(dir=folder))

    in_process, order = properties(), many_blocks()
    early = ds.from_array(np.ones((1, 2, 3)))
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )
    only_the_current_client_is_used(cluster)
    with cluster, Client(cluster) as client:
        data_stays_on_the_workers(client, scratch())
        assert properties() == in_process and (many_blocks() == order).all()
        for whole in support.any_dtype(few=True):
            support.assert_any_dtype_moves(whole)
        a_fetched_block_is_the_block(support)
        errors_reach_the_caller(support, folder)
        collected, abandoned = early * 2, early * 3
        collected.collect()
        a_worker_is_killed(client, folder)

        stranded = ds.random_tensors("np", (1, 1, 1))
        cluster.scale(0)
        _until(lambda: not client.nthreads())
        waiting.PATIENCE = 0.1
        support.refuses(RuntimeError, "Expected a Dask worker", stranded.collect)
    assert (_values(early + collected) == 3).all()
    support.refuses(RuntimeError, "client has closed", abandoned.__mul__, 2)
    support.refuses(RuntimeError, "client has closed", abandoned.collect)
    print("done")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
