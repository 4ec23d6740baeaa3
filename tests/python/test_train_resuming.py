"""`hopstore train --checkpoint` and `--resume`. The oracle is a run that was never broken."""

import json
import os
import random
import shutil
import signal
import threading
import time
from collections import Counter
from unittest import mock

import pytest
from dataset_support import contents, require, run
from host_support import run_hosts
from rank_support import run_ranks
from train_support import fail_at_call, films, no_room, one_torch_thread, saved  # noqa: F401

import hopstore as hs
from hopstore.training import loop
from hopstore.training.model import Sage
from hopstore.training.weights import Weights

require("typer", "rich")

FLAGS = "--epochs", 3, "--fanout", "2,2", "--hidden", 8, "--device", "cpu", "--json"
NODES = *FLAGS, "--batch-size", 23  # 4 steps, of which the last has 3 seeds.
LINKS = *FLAGS, "--batch-size", 48, "--task", "link", "--edge-type", "acts_in"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Movies learn embeddings, and actors have features that are scaled."""
    data = films()
    data["movie"].num_nodes = 120
    del data["movie"].x, data["ghost"], data["haunts"], data["directs"], data["agent"]
    del data["represents"]
    return saved(data, tmp_path_factory.mktemp("resuming"))


def train(comm, path, folder, flags, fails_at=None):
    """Returns the outcome, and all that the last step left. A failing run saves each step."""
    last, minimize = {}, Weights.minimize

    def recording(weights, loss):
        minimize(weights, loss)
        tensors = weights.model.state_dict() | weights.optimizer.state()
        last.update({name: each.cpu().numpy().tobytes() for name, each in tensors.items()})
        for i, embedding in weights.inputs.embeddings.items():
            last.update({(i, k): t[:].tobytes() for k, t in embedding.tables().items()})

    with mock.patch.object(Weights, "minimize", recording):
        if fails_at is not None:
            fail_at_call(Weights, "minimize", fails_at, no_room)
        often = () if fails_at is None else ("--checkpoint-every", 0)
        return run("train", path, *flags, "--checkpoint", folder, "--resume", *often), last


def scores_of(outcome):
    assert outcome.status == 0, outcome.err
    result = json.loads(outcome.out or "{}")
    return {key: value for key, value in result.items() if key.startswith(("test", "val", "best"))}


def broken_and_unbroken(comm, path, folder, flags, failures):
    whole, expected = train(comm, path, folder / "whole", flags)
    for step in failures:
        assert train(comm, path, folder / "broken", flags, step)[0].status == 2
    resumed, last = train(comm, path, folder / "broken", flags)
    assert scores_of(resumed) == scores_of(whole)
    assert last == expected and len(last) > 20
    assert contents(folder / "broken") == contents(folder / "whole")
    return resumed.err


@pytest.mark.parametrize("flags", [NODES, LINKS], ids=["nodes", "links"])
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(path, tmp_path, flags, device):
    if device != "cpu" and "HOPSTORE_SIMULATE" not in os.environ:
        pytest.skip("torch's kernels on a real GPU may not repeat a run to the last bit")
    flags = *flags, "--device", device
    said = broken_and_unbroken(None, path, tmp_path, flags, failures=[3, 3, 2])
    assert "after 1 steps of epoch 2" in said
    before = contents(tmp_path / "broken")
    again, stepped = train(None, path, tmp_path / "broken", flags)
    assert "has finished" in again.err and not stepped and contents(tmp_path / "broken") == before
    assert scores_of(again) == scores_of(run("train", path, *flags))


def test_so_it_has_on_three_ranks_of_two_hosts(path, tmp_path):
    run_hosts((0, 0, 1), broken_and_unbroken, path, tmp_path, NODES, [3])


def killed(comm, path, folder, seconds):
    """The last rank's clock starts after one step is saved, and it takes at most two more."""
    if comm.rank == comm.size - 1:
        timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGKILL))
        minimize, calls = Weights.minimize, iter([None, timer.start, None, lambda: time.sleep(60)])

        def hooked(*arguments):
            if hook := next(calls):
                hook()
            minimize(*arguments)

        Weights.minimize = hooked
    flags = *NODES, "--checkpoint", folder, "--resume", "--checkpoint-every", 0
    assert run("train", path, *flags).status != 0


@pytest.mark.parametrize("ranks", [1, 2])
def test_so_it_has_after_kills_at_random_moments(path, tmp_path, ranks):
    whole, expected = run_ranks(ranks, train, path, tmp_path / "whole", NODES)[0]
    delays = [random.uniform(0, 0.06) for _ in range(3)]
    for seconds in delays:
        run_ranks(ranks, killed, path, tmp_path / "broken", seconds, killed=[ranks - 1])
    resumed, last = run_ranks(ranks, train, path, tmp_path / "broken", NODES)[0]
    assert "Resuming" in resumed.err and scores_of(resumed) == scores_of(whole), delays
    assert last == expected and contents(tmp_path / "broken") == contents(tmp_path / "whole"), (
        delays
    )


def test_a_place_that_cannot_take_a_checkpoint_is_refused_before_any_step(
    path, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for folder, text in (".", "the working directory"), ("/proc/run", "/proc"):
        outcome, last = train(None, path, folder, NODES)
        assert (outcome.status, last) == (2, {}) and text in outcome.err


def seeds_trained_on(comm, path, folder, fails_at):
    seeds, forward = [], Sage.forward

    def recording(model, batch):
        seeds.append(batch.positions.tolist() if model.training else [])
        return forward(model, batch)

    with mock.patch.object(Sage, "forward", recording):
        outcome, last = train(comm, path, folder, NODES, fails_at)
    return outcome, last, [seed for each in seeds[: fails_at and fails_at - 1] for seed in each]


def test_other_ranks_go_on_with_the_rows_and_the_seeds_that_are_left(path, tmp_path):
    before = run_ranks(2, seeds_trained_on, path, tmp_path / "run", 3)
    rows = hs.open_checkpoint(tmp_path / "run").table("latest.embedding0")
    assert rows[:].tobytes() == before[0][1][0, "weight"]
    outcome, _, seeds = seeds_trained_on(None, path, tmp_path / "run", None)
    assert "after 2 steps of epoch 1" in outcome.err and json.loads(outcome.out)["epochs"] == 3
    assert Counter(before[0][2] + before[1][2] + seeds) == Counter(3 * list(range(72)))


def test_the_final_checkpoint_has_the_best_epochs_weights_and_no_others(path, tmp_path):
    with mock.patch.object(loop.Trainer, "score") as score:
        score.side_effect = [{"accuracy": each} for each in (0.9, 0.5, 0.4, 0, 0.9, 0)]
        _, last = train(None, path, tmp_path / "three", NODES)
        _, at_best = train(None, path, tmp_path / "one", (*NODES, "--epochs", 1))
    final = hs.open_checkpoint(tmp_path / "three")
    assert list(final.tables) == ["embedding0", "embedding2"]
    assert final.table("embedding0")[:].tobytes() == at_best[0, "weight"] != last[0, "weight"]
    for name, array in final.arrays.items():
        assert name in ("shift1", "scale1") or array.tobytes() == at_best["net" + name[5:]]


def test_what_is_not_this_run_is_refused_by_name_and_left_alone(path, tmp_path):
    folder, other = tmp_path / "run", films()
    train(None, path, folder, NODES, fails_at=2)
    before = contents(folder)
    hs.save_checkpoint(tmp_path / "foreign", {}, meta=[1])
    damaged = shutil.copytree(folder, tmp_path / "damaged") / "table0.ckpt.npy"
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"!")
    for dataset, flags, text in [
        (path, ["--hidden", 9], "Expected --hidden 8, as its run began with, got --hidden 9"),
        (path, ["--fanout", 2], "--fanout 2,2, as"),
        (path, ["--task", "link", "--edge-type", "casts"], "--task node, as"),
        (saved(other, tmp_path), [], "which differs in the"),
        (path, ["--checkpoint", tmp_path / "foreign"], "got another program's"),
        (path, ["--checkpoint", damaged.parent], "table0.ckpt.npy: Expected checksum"),
        (path, ["--checkpoint", path], "It is left as it is"),
    ]:
        outcome = run("train", dataset, *NODES, "--checkpoint", folder, "--resume", *flags)
        assert (outcome.status, outcome.out, outcome.err.count("error: ")) == (2, "", 1), outcome
        assert text in outcome.err
    assert "Add --resume" in run("train", path, *NODES, "--checkpoint", folder).err
    assert contents(folder) == before
