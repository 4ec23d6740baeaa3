"""What the ranks of test_mpi.py run: mpi_programs.py FUNCTION ARGUMENT...

Only those that need torch import it, which takes each rank seconds.
"""

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np

import hopstore as hs


class OwnMpi:
    """A program's own calls, on MPI's world."""

    def __init__(self):
        self.library = ctypes.CDLL(hs._core.find_engines()[0].path)
        if hasattr(self.library, "ompi_mpi_comm_world"):
            names = "ompi_mpi_comm_world", "ompi_mpi_int", "ompi_mpi_op_sum"
            handles = [ctypes.byref(ctypes.c_char.in_dll(self.library, name)) for name in names]
        else:
            handles = [0x44000000, 0x4C000405, 0x58000003]
        self.world, self.int, self.add = handles

    def sum(self, value):
        own, total = ctypes.c_int(value), ctypes.c_int()
        buffers = ctypes.byref(own), ctypes.byref(total)
        assert self.library.MPI_Allreduce(*buffers, 1, self.int, self.add, self.world) == 0
        return total.value


@contextlib.contextmanager
def raises(kind, text):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def _with_id(comm, members, timeout=None):
    unique = comm.all_gather(hs.Communicator.unique_id())[-1]
    if comm.rank not in members:
        return None
    return hs.Communicator(unique, members.index(comm.rank), len(members), timeout)


def equal_one_process(folder):
    import host_checks
    import torch

    from hopstore.pyg import NeighborLoader

    torch.set_num_threads(1)
    comm = hs.init()
    assert host_checks.check_all(comm, folder, [2]) == ("mpi", (0, 1, 2, 3))
    for members, seed in ([3, 0, 2], 3), ([2, 1], 0):
        if part := _with_id(comm, members):
            assert host_checks.check_all(part, folder, [seed])[0] == "mpi"
            assert part.num_hosts == len(members)

    # Each rank has one batch more than the last, and all add up after every step.
    mpi, dataset = OwnMpi(), hs.open(Path(folder, "2.hop"), comm=comm)
    batches = iter(NeighborLoader(dataset, [3, 2], torch.arange(2 * comm.rank), batch_size=2))
    for step in range(comm.size):
        batch = next(batches, None)
        assert batch is None or torch.equal(batch.x[:, 0].long(), batch.n_id)
        assert mpi.sum(batch is not None) == comm.size - 1 - step

    # The others exit in mid-epoch, and still answer rank 0 before their MPI ends.
    equal_one_process.batches = iter(NeighborLoader(dataset, [3], torch.arange(30).repeat(3)))
    if comm.rank == 0:
        assert len(list(equal_one_process.batches)) == 90


def beside_the_programs_mpi(*paths):
    mpi = OwnMpi()
    mpi.library.MPI_Init(None, None)
    comm = hs.init()
    assert (comm.engine, comm.hosts) == ("mpi", (0, 0, 1))

    rows = np.random.default_rng(0).integers(256, size=(3000, 50), dtype=np.uint8)
    assert np.array_equal(hs.Table.from_array(rows).shard(comm)[::-1], rows[::-1])
    parts = [rows.tobytes() * (70 * rank) + b"." for rank in range(3)]  # Up to three pieces.
    assert comm.all_gather(parts[comm.rank]) == parts
    assert _with_id(comm, [0, 1] if comm.rank < 2 else [2]).engine is None

    with raises(
        hs.CommError, f"same dataset, got {paths[0]!r} on rank 0 and {paths[1]!r} on rank 2"
    ):
        hs.open(paths[comm.host], comm=comm)

    unique = comm.all_gather(hs.Communicator.unique_id())[0]
    for shift in range(3):  # An id can be used again.
        again = hs.Communicator(unique, (comm.rank + shift) % 3, 3)
        assert again.all_gather(bytes([comm.rank]))[shift] == b"\0"
    with raises(hs.CommError, "got a second rank 1"):
        hs.Communicator(unique, min(comm.rank, 1), 3)
    with raises(ValueError, "as MPI has processes (3), got 4"):
        hs.Communicator(unique, comm.rank, 4)
    if comm.rank < 2:
        with raises(hs.CommError, "rank 0 did not"):
            hs.Communicator(hs._core.named_unique_id("no rank 0"), comm.rank + 1, 3, 0.05)

    own = comm.split(0)
    table = hs.Table.zeros(9, comm=own)
    with raises(hs.CommError, "open the dataset without comm"):
        table[[8]] if comm.rank == 0 else own.barrier()

    own = comm.split(0)
    if comm.rank == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with raises(KeyboardInterrupt, ""):
            own.barrier()
    assert mpi.sum(1) == 3
    if comm.rank > 0:
        with raises(hs.CommError, "gave up"):
            own.barrier()
            own.barrier()

    mpi.library.MPI_Finalize()
    with raises(hs.CommError, "after MPI_Finalize"):
        comm.barrier()


def on_one_host():
    comm = hs.init()
    assert (comm.size, comm.engine) == (2, None)
    assert _with_id(comm, [1, 0]).rank == 1 - comm.rank
    assert "libmpi" not in Path("/proc/self/maps").read_text()


def read_alone():
    mpi = OwnMpi()
    comm = _with_id(hs.init(), [0, 1], timeout=1)
    table = hs.Table.zeros(9, comm=comm)
    table[[8]] if comm.rank == 0 else mpi.sum(1)


def lose_a_rank(how):
    comm = hs.init()
    table = hs.Table.zeros(9, comm=comm)
    if comm.rank == 1:
        os.write(1, b"rank 1 goes\n")
        os.kill(os.getpid(), signal.SIGKILL) if how == "killed" else sys.exit(0)
    table[[8]]
    os.write(1, b"got rows\n")
    time.sleep(600)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    os.write(1, b"passed\n")
