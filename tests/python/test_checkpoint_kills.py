"""A save that is killed leaves the previous checkpoint whole, or else the new one."""

import itertools
import multiprocessing
import os
import signal
import sys

import numpy as np
import pytest
from checkpoint_support import X, names, rows_of, use_small_blocks
from host_support import run_hosts
from numpy.testing import assert_array_equal
from rank_support import run_ranks

import hopstore as hs
from hopstore.io import staging
from hopstore.io.checkpoints.save import save_checkpoint

_CHANGES = {"mkdir", "flock", "write", "truncate", "pwrite", "fsync", "rename", "unlink", "rmdir"}


def _die_at(point):
    """The points are before each change to the disk, and around each step that ranks share."""
    points = itertools.count()

    def profile(frame, event, called):
        is_change = event == "c_call" and called.__name__ in _CHANGES
        is_step = event == "call" and frame.f_code.co_name in ("together", "joined", "_exchange")
        if (is_change or is_step) and next(points) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(profile)


def _save(comm, path, value, victim=None, point=None):
    hs.set_num_threads(1)
    use_small_blocks()
    table = hs.Table.from_array(X + value).shard(comm)
    if comm.rank == victim:
        _die_at(point)
    try:
        save_checkpoint(path, {"t": table}, comm=comm, arrays={"a": np.array(value)}, meta=value)
    except hs.CommError:
        assert victim not in (None, comm.rank)
    finally:
        sys.setprofile(None)


def _saved_value(path):
    checkpoint = hs.open_checkpoint(path)
    assert_array_equal(rows_of(checkpoint.table("t")), X + checkpoint.meta)
    assert checkpoint.arrays == {"a": checkpoint.meta}
    return checkpoint.meta


def _rank(unique_id, rank, size, *args):
    _save(hs.Communicator(unique_id, rank, size, timeout=30), *args)


def _kill_at_each_point(alone, path, size, victim, can_exchange):
    if not can_exchange:
        staging._exchange = lambda first, second: False
    fork, outcomes = multiprocessing.get_context("fork"), []
    for point in itertools.count():
        _save(alone, path, 0)
        assert names(path.parent) == [path.name]  # It has swept up.
        unique_id = hs.Communicator.unique_id()
        ranks = [
            fork.Process(target=_rank, args=(unique_id, rank, size, path, 1, victim, point))
            for rank in range(size)
        ]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
        outcomes.append(_saved_value(path))
        statuses = [rank.exitcode for rank in ranks]
        assert statuses.pop(victim) in (0, -signal.SIGKILL)
        assert not any(statuses)
        if ranks[victim].exitcode == 0:
            break
    return outcomes


@pytest.mark.parametrize(
    ("size", "victim", "can_exchange"), [(1, 0, False), (2, 0, True), (2, 1, True)]
)
def test_a_kill_at_any_point_leaves_a_whole_checkpoint(tmp_path, size, victim, can_exchange):
    [outcomes] = run_ranks(1, _kill_at_each_point, tmp_path / "c", size, victim, can_exchange)

    assert outcomes.count(0) >= (15 if victim == 0 else 5)
    assert outcomes[-1] == 1


@pytest.mark.parametrize(("victim", "point"), [(0, 11), (1, 3)])
def test_a_kill_on_either_host_leaves_the_previous_checkpoint(tmp_path, victim, point):
    path = tmp_path / "c"
    old = {"tables": {"t": hs.Table.from_array(X)}, "arrays": {"a": np.array(0)}, "meta": 0}
    save_checkpoint(path, **old)

    run_hosts([0, 1], _save, path, 1, victim, point, killed=[victim], timeout=20)

    assert _saved_value(path) == 0
    assert len(names(tmp_path)) == (2 if victim == 0 else 1)
    save_checkpoint(path, **old)
    assert names(tmp_path) == ["c"]
