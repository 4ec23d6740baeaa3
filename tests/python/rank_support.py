"""Runs a function on real ranks.

They are forked from a server that has imported torch and started no CUDA, so each costs
milliseconds and may use a GPU.
"""

import gc
import multiprocessing.forkserver
import os
import tempfile
import traceback
from multiprocessing.connection import wait
from unittest import mock

import hopstore as hs

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "pytest",
        "numpy.testing",
        "pyarrow.parquet",
        "hopstore.pyg",
        "torch.distributed",
        "ml_dtypes",
        "numpy.random",
    ]
)

SIZES = [1, 2, 3, 4]


def start_server():
    # Importing PyG may ask torch for a GPU, which otherwise spoils CUDA for the server's children.
    with mock.patch.dict(os.environ, PYTORCH_NVML_BASED_CUDA_CHECK="1"):
        multiprocessing.forkserver.ensure_running()


def _rank_main(pipe, environment, rank, size, work, args, store, prepare):
    gc.freeze()  # Or a collection walks, and so copies, all of torch.
    os.environ.clear()
    os.environ.update(environment, RANK=str(rank), LOCAL_RANK=str(rank))
    try:
        import torch

        torch.set_num_threads(1)
        if prepare is not None:
            prepare(rank)
        if store is not None:
            torch.distributed.init_process_group(
                "gloo", f"file://{store}", rank=rank, world_size=size
            )
        comm = hs.init()
        pipe.send((True, work(comm, *args)))
    except BaseException:
        pipe.send((False, traceback.format_exc()))


def run_ranks(size, work, *args, group=False, timeout=60, killed=(), env=None, prepare=None):
    """Returns each rank's `work(comm, *args)`, and None for the `killed`, which must die in it.

    The ranks have torchrun's variables, and with `group` also a gloo group. `timeout` is their
    communicators'. `work` is a function at the top of a module, and so is `prepare(rank)`, which
    runs before the ranks meet.
    """
    start_server()
    with tempfile.TemporaryDirectory() as folder:
        environment = {
            **os.environ,
            "WORLD_SIZE": str(size),
            "LOCAL_WORLD_SIZE": str(size),
            "TORCHELASTIC_RUN_ID": folder,
            "HOPSTORE_TIMEOUT": str(timeout),
            "GLOO_SOCKET_IFNAME": "lo",
            **(env or {}),
        }
        store = f"{folder}/store" if group else None
        ranks = {}
        for rank in range(size):
            ours, theirs = CONTEXT.Pipe(duplex=False)
            arguments = theirs, environment, rank, size, work, args, store, prepare
            ranks[ours] = CONTEXT.Process(target=_rank_main, args=arguments)
            ranks[ours].start()
            theirs.close()
        try:
            outcomes = [_outcome(pipe, process) for pipe, process in ranks.items()]
        finally:
            for process in ranks.values():
                process.kill()
                process.join()
    faults = [
        f"Rank {rank}: {value}"
        for rank, (passed, value) in enumerate(outcomes)
        if passed is not (None if rank in killed else True)
    ]
    assert not faults, "\n".join(faults)
    return [value if passed else None for passed, value in outcomes]


def _outcome(pipe, process):
    if not wait([pipe, process.sentinel], 200):
        return False, "It hangs."
    try:
        if pipe.poll():
            return pipe.recv()
    except EOFError:
        process.join(10)
    return None, f"It ended with status {process.exitcode}."
