"""`hopstore train` on several ranks."""

import json
import os
import signal
import weakref
from unittest import mock

import numpy as np
import pytest
import torch
from dataset_support import require, run
from rank_support import run_ranks
from train_support import (  # noqa: F401
    assert_one_message,
    fail_at_call,
    films,
    no_room,
    one_torch_thread,
    saved,
    with_a_nan,
)

import hopstore as hs
from hopstore import synthetic
from hopstore.io.writer import write_dataset
from hopstore.training import loop, objectives, parallel
from hopstore.training.model import Sage
from hopstore.training.placement import place
from hopstore.training.task import read_task
from hopstore.training.team import Team

require("typer", "rich")

BRIEFLY = "--epochs", 2, "--fanout", 2, "--device", "cpu"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    made, rows = synthetic.communities(400), np.arange(400)
    path = tmp_path_factory.mktemp("ranks") / "d.hop"
    split = {"train": rows[:41], "val": rows[50:52], "test": rows[200:]}
    write_dataset(path, made.graph, x=made.x, y=made.y, split=split)
    return path


def command(comm, *args):
    """Also checks that torch's group ends where that is safe: after its model has."""
    models, left = weakref.WeakSet(), []
    ddp = torch.nn.parallel.DistributedDataParallel
    register, destroy = ddp.register_comm_hook, torch.distributed.destroy_process_group
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ddp, "register_comm_hook", lambda *a: (models.add(a[0]), register(*a)))
        patch.setattr(
            torch.distributed, "destroy_process_group", lambda: (left.extend(models), destroy())
        )
        outcome = run("train", *args)
    assert not left and not torch.distributed.is_initialized()
    return outcome


def result_of(outcomes):
    first, *others = outcomes
    assert first.status == 0, first.err
    assert others == [(0, "", "")] * len(others)
    return json.loads(first.out)


def fit(path, team):
    """With all neighbours and no dropout, only the dealing can tell the ranks from one process."""
    dataset, runs = hs.open(path), []
    task = read_task(dataset, seed=0, hops=2)
    # Steps of 24 and 17 seeds, and steps of 2 seeds in all, which leave ranks without any.
    for rows in (task.rows["train"][:41], task.rows["train"][:2]):
        task.rows["train"], losses = rows, []
        options = loop.Options([-1, -1], epochs=3, batch_size=24, hidden=8, lr=0.01, seed=0)
        with mock.patch.object(objectives._Classifying, "dropout", 0):
            trainer = loop.Trainer(place(task.reach, "cpu"), task, options, team)
        result = trainer.fit(lambda status, losses=losses: losses.append(status.loss))
        weights = torch.nn.utils.parameters_to_vector(trainer.model.parameters()).tolist()
        for each in trainer.weights.inputs.embeddings.values():
            weights += each.weight[:].flatten().tolist()
        runs.append([*losses, *weights, *result.scores.values()])
    return runs


def fit_together(comm, path):
    with parallel.joined(comm, "gloo") as team:
        runs = fit(path, team)
    torch.distributed.barrier()  # The group was there before, and so it stays.
    return runs


@pytest.mark.parametrize(("size", "is_typed"), [(2, False), (3, True), (4, False)])
def test_ranks_take_the_steps_of_one_process(path, tmp_path, size, is_typed):
    path = saved(films(), tmp_path) if is_typed else path
    first, *others = run_ranks(size, fit_together, path, group=True)
    assert others == [first] * (size - 1)
    for actual, expected in zip(first, fit(path, Team()), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def bad_input(comm, path, other_path):
    """Returns what each case printed. Only the last rank's input is bad."""
    outcomes, is_last = [], comm.rank == comm.size - 1
    for args, text in [
        ((path.parent / "absent.hop",), "absent.hop"),
        ((other_path,), "same dataset"),
        ((path, "--epochs", 0), "--epochs"),
        ((path, "--colour"), "--colour"),
        ((path, "--fanout", "5,x"), "--fanout"),
        ((path, "--device", "tpu"), "got 'tpu'"),
        ((path, "--seed", 1), "same seed, got 0 on rank 0 and 1"),
    ]:
        outcomes.append((command(comm, *BRIEFLY, *(args if is_last else (path,))), text))
    outcomes.append((command(comm, *BRIEFLY, other_path), "finite features"))
    # The others are then about to enter each of torch's collectives.
    for where in [
        (Sage, "__init__", 1),
        (Sage, "forward", 1),
        (loop.Trainer, "_loss", 2),
        (torch.autograd, "backward", 2),
        (loop.Batches, "epoch", 3),
    ]:
        undo = fail_at_call(*where, no_room) if is_last else lambda: None
        outcomes.append((command(comm, *BRIEFLY, path), "rank 2: No room."))
        undo()
    return outcomes


def test_bad_input_on_one_rank_ends_all_with_one_message(path, tmp_path):
    assert_one_message(run_ranks(3, bad_input, path, with_a_nan(tmp_path)))


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def lose_a_rank(comm, path, inside_torch):
    if comm.rank == 0:
        where = (torch.distributed, "all_reduce") if inside_torch else (Sage, "forward")
        fail_at_call(*where, 2, die)
    return command(comm, path, *BRIEFLY)


@pytest.mark.parametrize("inside_torch", [False, True])
def test_the_others_name_a_rank_that_is_killed(path, inside_torch):
    for outcome in run_ranks(3, lose_a_rank, path, inside_torch, killed=[0])[1:]:
        assert outcome.status == 1
        assert "rank 0 (process" in outcome.err


def chosen_place(comm, path, device):
    placed = place(read_task(hs.open(path), seed=0, hops=1).reach, device, comm)
    (nodes,), (edges,) = placed.reach.nodes, placed.reach.edges
    assert {edges.graph.device, nodes.x.device} == {str(placed.device)}
    assert placed.device.index == torch.cuda.current_device()
    return placed.device.index, placed.backend


def with_nccl(comm, path):
    torch.distributed.is_nccl_available = lambda: True
    return [chosen_place(comm, path, device) for device in ("auto", "cuda:0")]


@pytest.mark.gpu
@pytest.mark.parametrize("size", [2, 3])
def test_nccl_is_chosen_only_where_each_rank_has_its_own_gpu(path, size):
    gpus = hs.num_gpus()
    backend = "nccl" if gpus >= size else "gloo"
    expected = [[(rank % gpus, backend), (0, "gloo")] for rank in range(size)]
    assert run_ranks(size, with_nccl, path) == expected


def one_gpu_fails(comm, path):
    if comm.rank == 1:
        torch.cuda.is_available = lambda: False
    return command(comm, path, "--epochs", 1, "--json")


@pytest.mark.gpu
def test_all_ranks_take_the_cpu_if_one_has_no_gpu(path):
    outcomes = run_ranks(2, one_gpu_fails, path)
    assert result_of(outcomes)["device"] == "cpu"
    assert "The GPU is not used" in outcomes[0].err and "rank 1" in outcomes[0].err


@pytest.mark.gpu
def test_ranks_learn_on_gpus(tmp_path):
    # Features that give the class away. The last rank's last batch is empty.
    made, rows = synthetic.communities(400), np.arange(400)
    split = {"train": rows[:200], "val": rows[200:250], "test": rows[300:]}
    write_dataset(tmp_path / "d.hop", made.graph, x=np.eye(8)[made.y], y=made.y, split=split)
    flags = "--fanout", 2, "--epochs", 1, "--batch-size", 3, "--lr", 0.02, "--json"
    result = result_of(run_ranks(3, command, tmp_path / "d.hop", *flags))
    assert result["device"] == "cuda:0" and result["test_accuracy"] > 0.9
