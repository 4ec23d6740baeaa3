"""Communicators, on real processes."""

import contextlib
import copy
import datetime
import errno
import gc
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from rank_support import SIZES, run_ranks

import hopstore as hs

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")

NOBODY = 65534
LAUNCHERS = "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"


def assert_in_step(comm):
    assert comm.all_gather(bytes([comm.rank])) == [bytes([rank]) for rank in range(comm.size)]


def shared_id(comm):
    return comm.all_gather(hs.Communicator.unique_id())[0]


def descriptors():
    gc.collect()
    return len(list(Path("/proc/self/fd").iterdir()))


def in_child(check):
    """Whether `check` returns in a forked child."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            check()
            status = 0
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


def _exchange(comm):
    rank, ranks = comm.rank, range(comm.size)
    assert rank == int(os.environ["RANK"])
    assert repr(comm) == f"Communicator(rank={rank}, size={os.environ['WORLD_SIZE']})"
    assert comm.all_gather(b"x" * rank) == [b"x" * other for other in ranks]
    assert comm.all_gather(np.full(6, rank, "u1")[::2]) == [bytes([other] * 3) for other in ranks]

    def letter(source, target):  # Larger than a socket's buffer, but for one that is empty.
        size = 0 if (source, target) == (1, 0) else 1_000_003 + source + 7 * target
        return np.random.default_rng([source, target]).bytes(size)

    assert comm.all_to_all([letter(rank, r) for r in ranks]) == [letter(r, rank) for r in ranks]
    assert comm.all_gather(letter(rank, 0)) == [letter(r, 0) for r in ranks]

    counts = hs.Table.zeros(comm.size, "int64", comm=comm).whole()
    for step in range(1, 100):
        counts[rank] = step
        comm.barrier()
        assert counts.min() == step

    halves = comm.split(rank % 2, key=-rank)
    members = [other for other in reversed(ranks) if other % 2 == rank % 2]
    assert (halves.rank, halves.timeout) == (members.index(rank), comm.timeout)
    assert halves.all_gather(bytes([rank])) == [bytes([other]) for other in members]
    assert halves.split(0).rank == halves.rank
    for none in (None, -1):
        rest = comm.split(none if rank == 0 else 5)
        assert rest is None if rank == 0 else (rest.rank, rest.size) == (rank - 1, comm.size - 1)

    unique = shared_id(comm)
    assert len(unique) == 128
    for _ in range(2):  # An id may be used again.
        with hs.Communicator(unique, comm.size - 1 - rank, comm.size) as mirror:
            assert mirror.all_gather(bytes([rank])) == [bytes([r]) for r in reversed(ranks)]
        assert not mirror.is_open
        with pytest.raises(hs.CommError, match="was closed"):
            mirror.barrier()

    before = descriptors()
    for _ in range(10):
        hs.Table.zeros(9, comm=hs.init().split(0))
    assert descriptors() == before


@pytest.mark.parametrize("size", SIZES)
def test_ranks_exchange_bytes_and_split(size):
    run_ranks(size, _exchange)


def test_a_process_without_a_launcher_is_one_rank(monkeypatch):
    for name in LAUNCHERS:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOPSTORE_TIMEOUT", "2.5")
    comm = hs.init()
    assert (comm.rank, comm.size, comm.timeout) == (0, 1, 2.5)
    assert hs.init(datetime.timedelta(minutes=1)).timeout == 60
    assert copy.copy(comm) is copy.deepcopy(comm) is comm
    assert in_child(comm.barrier)
    with pytest.raises(TypeError, match="belongs to its process"):
        pickle.dumps(comm)


def test_bad_arguments_and_variables_are_refused(monkeypatch):
    unique = hs.Communicator.unique_id()
    assert unique != hs.Communicator.unique_id()
    for arguments, error, text in [
        ((unique[1:], 0, 1), ValueError, "128 bytes, got 127"),
        ((bytes(128), 0, 1), ValueError, "that this release of hopstore made"),
        ((unique[:-1] + b"x", 0, 2), NotImplementedError, "one host"),
        (("id", 0, 1), TypeError, "bytes, got a str"),
        ((unique, 2, 2), ValueError, "got rank 2 and size 2"),
        ((unique, -1, 2), ValueError, "got rank -1"),
        ((unique, 0, 1025), ValueError, "size 1025"),
        ((unique, 0.0, 1), TypeError, "rank to be an integer"),
        ((unique, 0, 1, 0), ValueError, "positive timeout"),
        ((unique, 0, 1, float("nan")), ValueError, "positive timeout"),
        ((unique, 0, 1, "1"), TypeError, "number of seconds"),
        ((unique, 1, 3, 0.01), hs.CommError, r"0\.01 s, but ranks 0, 2 did not"),
    ]:
        with pytest.raises(error, match=text):
            hs.Communicator(*arguments)
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    for variables, error, text in [
        ({"HOPSTORE_TIMEOUT": "soon"}, ValueError, "HOPSTORE_TIMEOUT .* got 'soon'"),
        ({"RANK": "0"}, ValueError, "WORLD_SIZE to an integer, got None"),
        ({"RANK": "a", "WORLD_SIZE": "2"}, ValueError, "RANK to an integer, got 'a'"),
        ({"RANK": "1", "WORLD_SIZE": "1"}, ValueError, "got rank 1 and size 1"),
        ({"RANK": "0", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2"}, ValueError, "MASTER_ADDR"),
    ]:
        with monkeypatch.context() as patch, pytest.raises(error, match=text):
            for name, value in variables.items():
                patch.setenv(name, value)
            hs.init()


def _join_as_other_launchers(comm):
    rank, size, job = (os.environ[name] for name in ("RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"))
    for variables in (
        {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": size, "PMIX_NAMESPACE": job},
        {"PMI_RANK": rank, "PMI_SIZE": size, "MPI_LOCALNRANKS": size},
    ):
        with pytest.MonkeyPatch.context() as patch:
            for name in LAUNCHERS:
                patch.delenv(name)
            for name, value in variables.items():
                patch.setenv(name, value)
            joined = hs.init()
        assert (joined.rank, joined.size) == (comm.rank, comm.size)
        assert_in_step(joined)
    # Two jobs at once.
    os.environ.update(RANK=str(comm.rank // 2), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ["MASTER_PORT"] = str(comm.rank % 2)
    assert hs.init().all_gather(bytes([comm.rank % 2])) == [bytes([comm.rank % 2])] * 2


def test_init_reads_each_launchers_variables():
    run_ranks(4, _join_as_other_launchers)


def _assert_group_works(size):
    total = torch.ones(1)
    torch.distributed.all_reduce(total)
    assert total.item() == size


def _use_group(comm):
    for _ in range(3):
        assert_in_step(hs.init())
        _assert_group_works(comm.size)
    if comm.size == 1:
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOPSTORE_HOST_ID", f"host {comm.rank}")
        apart = hs.init()
    assert (apart.hosts, apart.engine) == ((0, 1), "gloo")
    assert_in_step(apart)
    if comm.rank == 1:
        with pytest.raises(hs.CommError, match=r"0\.05 s, but rank 0 did not"):
            hs.init(timeout=0.05)
    _assert_group_works(comm.size)
    comm.barrier()


@pytest.mark.parametrize("size", [1, 2])
def test_init_leaves_torchs_group_working(size):
    run_ranks(size, _use_group, group=True)


def _spawned(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    comm = hs.init()
    assert (comm.rank, comm.size) == (rank, 2)
    assert hs.Table.from_shards([rank + 5], comm)[[0, 1]].tolist() == [5, 6]
    _assert_group_works(2)
    comm.barrier()


def test_init_finds_a_group_that_no_launcher_made(tmp_path):
    # It is what `spawn` calls, but each new interpreter would take seconds.
    torch.multiprocessing.start_processes(_spawned, (tmp_path / "s",), 2, start_method="forkserver")


def _fail_together(comm):
    last = comm.size - 1
    culprit = comm.rank == last
    told = "" if culprit else f"failed on rank {last}: .*"
    for raised, seen in [
        (TypeError("cause"), TypeError),
        (IndexError("cause"), IndexError),
        (ValueError("cause \udc80"), ValueError),
        (MemoryError("cause"), MemoryError),
        (NotImplementedError("cause"), NotImplementedError),
        (hs.GpuError("cause"), hs.GpuError),
        (FileNotFoundError(errno.ENOENT, "cause", "a.bin"), FileNotFoundError),
        (PermissionError("cause"), PermissionError),
        (OSError("cause"), OSError),
        (KeyError("cause"), hs.CommError),
    ]:
        with pytest.raises(Exception, match=told + "cause") as caught, comm.together("step"):
            if culprit:
                raise raised
        assert caught.value is raised if culprit else type(caught.value) is seen
        assert str(caught.value).count("Errno") <= 1
        assert_in_step(comm)

    # The others are one or two blocks deeper, and in any call.
    for wait in (comm.barrier, lambda: comm.split(0), lambda: hs.Table.zeros(4, comm=comm)):
        with pytest.raises(ValueError, match=told + "early"), comm.together("outer"):
            if culprit:
                raise ValueError("early")
            with comm.together("inner"):
                wait()
        assert_in_step(comm)

    with pytest.raises(IndexError, match=told + "second"), comm.together("outer"):
        with pytest.raises(ValueError, match=told + "first"), comm.together("inner"):
            if culprit:
                raise ValueError("first")
        if culprit:
            raise IndexError("second")
    assert_in_step(comm)

    with pytest.raises(ValueError, match=told + "swallowed"), comm.together():
        if culprit:
            raise ValueError("swallowed")
        for _ in range(2):
            with contextlib.suppress(ValueError):
                comm.barrier()
    assert_in_step(comm)

    with pytest.raises(ValueError, match=f"^of {comm.rank}$"), comm.together():
        raise ValueError(f"of {comm.rank}")

    parts = [b""] * comm.size
    for call, bad, good, error, text in [
        (comm.all_gather, "text", b"", TypeError, "data to be bytes, got a str"),
        (comm.all_to_all, parts[1:], parts, ValueError, "one part per rank"),
        (comm.all_to_all, [1] * comm.size, parts, TypeError, "each part to be bytes"),
        (comm.all_to_all, None, parts, TypeError, "a list of bytes, got None"),
        (comm.split, 0.5, 0, TypeError, "color to be an integer"),
    ]:
        for block in (contextlib.nullcontext, comm.together):
            with pytest.raises(error, match=told + text), block():
                call(bad if culprit else good)
    comm.require_same("step", rows=3, name="a")
    if last > 0:
        with pytest.raises(ValueError, match=f"same rows, got 3 on rank 0 and 4 on rank {last}"):
            comm.require_same("step", name="a", rows=3 + culprit)
    assert_in_step(comm)


@pytest.mark.parametrize("size", SIZES)
def test_a_failure_on_one_rank_is_raised_on_all(size):
    run_ranks(size, _fail_together)


def _assert_broken(comm, call, text):
    for attempt in (call, comm.barrier):
        with pytest.raises(hs.CommError, match=text):
            attempt()
        assert not comm.is_open


def _fall_out_of_step(comm):
    odd = comm.rank == 2
    group = comm.split(0)
    _assert_broken(
        group,
        (lambda: group.all_gather(b"")) if odd else group.barrier,
        "all_gather on rank 2 and barrier on rank 0" if odd else "all_gather on rank 2",
    )

    group = comm.split(0)
    if odd:
        group.close()
    else:
        _assert_broken(group, group.barrier, "rank 2 closed the communicator")

    group = comm.split(0)
    with pytest.raises(SystemExit if odd else hs.CommError), group.together():
        if odd:
            raise SystemExit

    unique = shared_id(comm)
    while True:  # A busy machine may miss so short a timeout already in joining.
        group = None
        with contextlib.suppress(hs.CommError):
            group = hs.Communicator(unique, comm.rank, 3, timeout=0.2)
        if all(comm.all_gather(b"1" if group else b"")):
            break
    if not odd:
        _assert_broken(group, group.barrier, r"timeout of 0\.2 s, but ranks? (., )?2 did not")
    comm.barrier()
    if odd:
        _assert_broken(group, group.barrier, "gave up: .*2 did not")


def test_a_rank_that_is_late_leaves_or_makes_another_call_is_named():
    run_ranks(3, _fall_out_of_step)


def _disagree(comm):
    unique = shared_id(comm)
    # Rank 1 learns the cause, and does not wait for a third.
    with pytest.raises(hs.CommError, match="same size, got 2 on rank 0 and 3 on rank 1"):
        hs.Communicator(unique, comm.rank, 2 + comm.rank)

    unique = shared_id(comm)
    try:
        joined = hs.Communicator(unique, 1, 2)
    except hs.CommError as error:
        assert "got a second rank 1" in str(error)
        joined = hs.Communicator(unique, 0, 2)
    assert_in_step(joined)


def test_a_wrong_size_or_a_repeated_rank_is_refused():
    run_ranks(2, _disagree)


def sockets_of(unique):
    job = f"{int.from_bytes(unique[16:24], 'little'):x}-"
    return [line for line in Path("/proc/net/unix").read_text().splitlines() if job in line]


def _get_killed(comm, unique, has_child):
    survivors = comm.split(None if comm.rank == 1 else 0)
    group = hs.Communicator(unique, comm.rank, 3)
    assert sockets_of(unique)
    comm.barrier()
    if comm.rank == 1:
        if has_child and os.fork() == 0:
            # It outlives its parent, for as long as the others need to notice.
            deadline = time.monotonic() + 100
            while sockets_of(unique) and time.monotonic() < deadline:
                time.sleep(0.01)
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)
    text = r"rank 1 \(process \d+\) has exited or was killed"
    _assert_broken(group, lambda: group.all_gather(bytes(1 << 20)), text)
    _assert_broken(comm, lambda: hs.Table.zeros(5, comm=comm), text)
    assert_in_step(survivors)


@pytest.mark.parametrize("has_child", [False, True])
def test_a_killed_rank_is_named_and_leaves_no_socket(has_child):
    unique = hs.Communicator.unique_id()
    run_ranks(3, _get_killed, unique, has_child, killed=[1])
    assert not sockets_of(unique)


def _interrupt(comm):
    group, unique = comm.split(0), shared_id(comm)
    if comm.rank == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for wait in (group.barrier, lambda: hs.Communicator(unique, 0, 2)):
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                wait()
        group.close()
    comm.barrier()
    if comm.rank == 1:
        _assert_broken(group, group.barrier, "rank 0 (gave up|closed)")


def test_ctrl_c_ends_a_wait():
    run_ranks(2, _interrupt, timeout=250)  # Longer than the ranks are waited for.


def _share_with_children_and_threads(comm):
    def use():
        assert not comm.is_open
        with pytest.raises(hs.CommError, match="forked child"):
            comm.barrier()
        comm.close()

    assert in_child(use)
    assert_in_step(comm)
    group = comm.split(0)
    if comm.rank == 1:
        comm.barrier()
        return group.barrier()
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(group.barrier) for _ in range(2)]
        while not (done := [call for call in calls if call.done()]):
            time.sleep(0.001)
        assert "two from different threads" in str(done[0].exception())
        comm.barrier()
    assert sum(call.exception() is None for call in calls) == 1
    return None


def test_a_forked_child_or_a_second_thread_is_refused_and_does_no_harm():
    run_ranks(2, _share_with_children_and_threads)


@contextlib.contextmanager
def as_nobody():
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


def _be_two_users(comm):
    unique = shared_id(comm)
    if comm.rank == 0:
        with ThreadPoolExecutor(1) as pool:
            joining = pool.submit(hs.Communicator, unique, 0, 2)
            while not sockets_of(unique):
                time.sleep(0.001)
            with as_nobody():  # Its socket is still root's, so it is the one to refuse.
                comm.barrier()
                comm.barrier()
            comm.barrier()
            return assert_in_step(joining.result())
    comm.barrier()
    with pytest.raises(hs.CommError, match="rank 0"):
        hs.Communicator(unique, 1, 2)
    with as_nobody(), pytest.raises(hs.CommError, match=rf"{NOBODY}, got .* of another user"):
        hs.Communicator(unique, 1, 2)
    comm.barrier()
    comm.barrier()
    return assert_in_step(hs.Communicator(unique, 1, 2))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_only_the_same_user_can_join():
    run_ranks(2, _be_two_users)
