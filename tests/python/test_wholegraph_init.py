"""Starting and ending a job, and its communicators."""

import argparse
import os
import signal
import socket
from pathlib import Path

import pytest
import simulated
import torch
import torch.distributed as dist
from rank_support import run_ranks
from wholegraph_support import hiding_gpus, holding, refuses, run

import hopstore as hs
import hopstore.compat.pylibwholegraph.binding.wholememory_binding as wmb
import hopstore.compat.pylibwholegraph.torch as wg


def _master(device="cpu"):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), **hiding_gpus(device)}


def _members(group, world):
    return [part[0] for part in group.native.all_gather(bytes([world.get_rank()]))]


def _communicators(world, device):
    rank = world.get_rank()
    assert wg.get_global_communicator() is wg.get_local_node_communicator() is world
    alone = wg.get_local_device_communicator()
    assert alone.get_size() == 1 and wg.get_local_device_communicator() is alone
    assert world.distributed_backend == "nccl" and world.get_clique_info()[0] is False
    refuses(NotImplementedError, wg.get_global_communicator, "nvshmem")
    refuses(ValueError, wg.get_global_communicator, "mpi")
    refuses(RuntimeError, wg.get_local_mnnvl_communicator)

    assert _members(wg.create_group_communicator(), world) == [0, 1, 2, 3]
    assert _members(wg.create_group_communicator(2), world) == [[0, 1], [2, 3]][rank // 2]
    assert _members(wg.create_group_communicator(2, 2), world) == [[0, 2], [1, 3]][rank % 2]
    refuses(AssertionError, wg.create_group_communicator, 3)
    refuses(ValueError, wg.create_group_communicator, 2 if rank else 4).match("group_size")
    refuses(TypeError, wg.split_communicator, world, None if rank == 2 else 0).match("color")

    group = wg.split_communicator(world, -1 if rank == 1 else 7, -rank)
    assert (group is None) == (rank == 1)
    if group is not None:
        assert _members(group, world) == [3, 2, 0]
        tensor = holding(group, [1, 2, 3], location="cpu")
        assert tensor.get_comm().wmb_comm is group.wmb_comm
        group.destroy()
        assert group.wmb_comm is None
        refuses(ValueError, tensor.gather, [0])
        refuses(ValueError, group.barrier)
    wg.destroy_communicator(group)

    wg.destroy_communicator(world)
    assert wg.get_global_communicator().get_size() == 4


def test_communicators():
    run(4, "cpu", _communicators)


def _gloo_threads():
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    return sum("gloo" in name for name in names)


def _rounds(comm, rounds, device):
    rank, size = comm.rank, comm.size
    torch.set_num_threads(2)
    for i in range(rounds):
        world, node = wg.init_torch_env_and_create_wm_comm(rank, size, rank, size)
        assert world is node and (world.get_rank(), world.get_size()) == (rank, size)
        if i == 0:
            assert torch.get_num_threads() == (2 if device == "cpu" else 1)
            total = torch.ones(1, device=device)
            dist.all_reduce(total)
            assert total.item() == size
        # Only gloo's worker is left holding this tensor, and it needs the GIL to drop it.
        dist.all_reduce(torch.ones(4, device=device))
        held = dist.group.WORLD if i % 2 else None  # As a DistributedDataParallel model does.
        wg.finalize()
        del held
        assert world.wmb_comm is None and not dist.is_initialized()
        if i % 2:
            comm.barrier()  # Rank 0's store went only with the group.
    assert _gloo_threads() == 0


def test_many_rounds_of_init_a_collective_and_finalize():
    run_ranks(2, _rounds, 20, "cpu", env=_master())


@pytest.mark.gpu
@pytest.mark.parametrize("size", [1, 2])
def test_init_selects_a_gpu_that_ranks_may_share(size):
    if simulated.FOLDER:
        pytest.skip("needs a real GPU for torch's collectives")
    run_ranks(size, _rounds, 2, "cuda", env=_master("cuda"))


def _running_group(comm):
    rank, group = comm.rank, id(dist.group.WORLD)
    refuses(ValueError, wg.init_torch_env, 0, 2, rank, 2).match("got 0 of 2")
    refuses(ValueError, wg.init_torch_env, rank, 2, rank, 2, ["info", "loud"][rank])
    for _ in range(2):
        world, _ = wg.init_torch_env_and_create_wm_comm(rank, 2, rank, 2)
        refuses(RuntimeError, wg.init, rank, 2, rank, 2)
        world.barrier()
        wmb.finalize()
        assert id(dist.group.WORLD) == group
    wg.finalize()
    wg.finalize()

    del os.environ["RANK"], os.environ["WORLD_SIZE"]
    for finalize in (wmb.finalize, wg.finalize):
        wg.init(rank, 2, rank, 0)
        refuses(ValueError, wg.get_global_communicator).match("the 2 ranks")
        finalize()
        assert wg.get_global_communicator() is wg.get_local_device_communicator()
        finalize()


def test_a_running_group_is_reused_and_without_one_a_rank_is_alone():
    run_ranks(2, _running_group, group=True, env=hiding_gpus())


def _out_of_step(comm, other):
    world = wg.get_global_communicator()
    group = wg.create_group_communicator()
    if comm.rank == 1 and other == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    if comm.rank == 1:
        with pytest.raises(RuntimeError):
            group.barrier() if other == "waits" else dist.all_reduce(torch.ones(1))
    if other == "dies":
        refuses(hs.CommError, wg.finalize).match("rank 1")
    else:
        wg.finalize()
    assert not dist.is_initialized() and world.wmb_comm is None


@pytest.mark.parametrize("other", ["dies", "waits", "reduces"])
def test_finalize_ends_whatever_another_rank_does(other):
    killed = [1] if other == "dies" else []
    run_ranks(2, _out_of_step, other, group=True, killed=killed, env=hiding_gpus())


def _launch(*arguments, main=None):
    wg.add_distributed_launch_options(parser := argparse.ArgumentParser())
    wg.distributed_launch(parser.parse_args(arguments), main or (lambda: None))
    return wg.get_rank(), wg.get_world_size(), wg.get_local_rank(), wg.get_local_size()


def _agents(comm):
    rank, calls = comm.rank, []
    assert _launch("--launch-agent=pytorch", main=lambda: calls.append(1)) == (rank, 2, rank, 2)
    assert calls == [1]
    refuses(AssertionError, _launch, "--launch-agent=spawn", "--rank=2")
    refuses(AssertionError, _launch, "--launch-agent=slurm")
    for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"):
        del os.environ[name]
    refuses(ValueError, _launch, "--launch-agent=pytorch").match("RANK")
    os.environ.update(OMPI_COMM_WORLD_RANK=str(rank), OMPI_COMM_WORLD_SIZE="2")
    assert _launch("--master-port=7") == (rank, 2, rank, 2)
    assert (os.environ["RANK"], os.environ["MASTER_PORT"]) == (str(rank), "7")

    spawn = torch.multiprocessing.start_processes  # Forked, since an interpreter costs seconds.
    torch.multiprocessing.spawn = lambda *args: spawn(*args, start_method="fork")
    reader, writer = os.pipe()

    def report():
        os.write(writer, bytes([10 * wg.get_world_size() + wg.get_local_rank()]))

    _launch("--launch-agent=spawn", "--world-size=1", "--local-size=3", main=report)
    assert sorted(os.read(reader, 9)) == [30, 31, 32]


def test_distributed_launch_under_each_agent():
    run_ranks(2, _agents)
