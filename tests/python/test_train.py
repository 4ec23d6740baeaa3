"""`hopstore train`, `bench` and `doctor`."""

import re

import numpy as np
import pytest
import simulated
import torch
from dataset_support import run
from torch_geometric.nn import GraphSAGE
from train_support import one_torch_thread, result_of  # noqa: F401

import hopstore as hs
from hopstore import synthetic
from hopstore.io.writer import write_dataset
from hopstore.training.batches import Batches, Seeds
from hopstore.training.loop import Options, Trainer
from hopstore.training.model import Sage
from hopstore.training.optimizer import Adam
from hopstore.training.placement import place
from hopstore.training.task import read_task
from hopstore.training.team import Team

BRIEFLY = "--epochs", 1, "--fanout", 2


@pytest.fixture(scope="module")
def made():
    return synthetic.communities(2000)


@pytest.fixture
def store(tmp_path, made):
    def write(**changes):
        write_dataset(tmp_path / "d.hop", made.graph, **{"x": made.x, "y": made.y, **changes})
        return tmp_path / "d.hop"

    return write


def test_the_model_and_optimizer_equal_pygs_and_torchs(store, made):
    task, seeds, fanouts = read_task(hs.open(store()), 0, 3), np.array([4, 4, 9, 700]), [5, 3, 2]
    (batch,) = Batches(task.reach, fanouts, 4, 0, torch.device("cpu"), Team()).epoch(
        Seeds(seeds), 0
    )
    sample = made.graph.sample(torch.tensor(seeds), fanouts, seed=hs._core.batch_seed(0, 0, 0))
    x = torch.from_numpy(made.x)[sample.nodes]
    ours = Sage(task.reach, embedding_dim=1, hidden=16, outputs=8, dropout=0)
    theirs = GraphSAGE(32, 16, 3, 8)
    assert type(ours.net) is hs.nn.GraphSAGE and len(batch.x[0]) < len(x)
    theirs.load_state_dict(ours.net.state_dict())
    adam = Adam(ours.parameters(), lr=0.01, weight_decay=0.1)
    reference = torch.optim.Adam(theirs.parameters(), lr=0.01, weight_decay=0.1)
    for _ in range(3):
        (logits,), expected = ours(batch), theirs(x, sample.edge_index)[:4]
        torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
        adam.minimize(logits.square().sum())
        reference.zero_grad()
        expected.square().sum().backward()
        reference.step()


def test_a_seed_fixes_the_run_and_the_test_is_at_the_best_epoch(store):
    rows = np.arange(2000)
    # With the same nodes in both, the scores agree only if the best weights are restored.
    split = {"train": rows[:30], "val": rows[1800:], "test": rows[1800:]}
    path = store(y=np.random.default_rng(0).integers(8, size=2000), split=split)
    # A GPU's sums come in any order.
    first, second = (result_of("train", path, "--epochs", 12, "--device", "cpu") for _ in range(2))
    assert first | {"seconds": 0} == second | {"seconds": 0}
    assert first["best_epoch"] < first["epochs"] == 12
    assert first["test_accuracy"] == first["val_accuracy"]


def test_the_defaults_cope_with_no_split_missing_labels_and_odd_scales(store, made):
    years = np.random.default_rng(0).integers(1900, 2000, size=(2000, 1))
    x = np.hstack([made.x / 1000, years])
    path = store(x=x, y=np.where(np.arange(2000) < 1500, made.y, -1))
    outcome = run("train", path, "--device", "cpu")
    assert "on the CPU: 900 train, 300 val, 300 test" in outcome.err
    assert float(outcome.out.split()[-1]) > 0.75  # Its own features give a node under 0.45.


def test_without_any_features_it_learns_from_the_edges(device, store):
    flags = "--epochs", 6, "--fanout", "5,5", "--embedding-dim", 16, "--device", device
    outcome = run("train", store(x=None), *flags)
    assert "The nodes have no features, so each learns an embedding" in outcome.err
    assert float(outcome.out.split()[-1]) > 0.4  # There are 8 classes.


def test_a_broken_row_is_named_also_where_only_a_mean_holds_it(tmp_path):
    x, graph = np.ones((4, 2)), hs.Graph.from_edges([1, 3], [0, 0], num_nodes=4)
    x[3, 1] = np.inf
    write_dataset(tmp_path / "d.hop", graph, x=x, y=np.arange(4), split={"train": np.arange(1)})
    assert "NaN or infinity in row 3." in run("train", tmp_path / "d.hop", *BRIEFLY).err


def test_a_split_may_lack_validation_and_test_nodes(device, store):
    path = store(split={"train": np.arange(50)})
    result = result_of("train", path, "--epochs", 2, "--device", device)
    assert result["device"] == device
    assert (result["best_epoch"], result["val_accuracy"], result["test_accuracy"]) == (
        2,
        None,
        None,
    )


@pytest.mark.parametrize(
    ("changes", "flags", "text"),
    [
        ({"y": None}, [], "--label"),
        ({}, ["--node-type", "paper"], "one of 'node', got 'paper'"),
        ({"y": np.full(2000, -1)}, [], "labelled train nodes"),
        ({"y": np.full(2000, 10**12)}, [], "classes below"),
        ({"x": np.full((2000, 2), np.nan)}, [], "finite features"),
        ({}, ["--fanout", "5,x"], "--fanout"),
        ({}, ["--fanout", "0"], "--fanout"),
        ({}, ["--topology", "both"], "sharded or host, got 'both'"),
        ({}, ["--remote-cache", "lots"], "--remote-cache"),
        ({}, ["--task", "graph"], "node or link, got 'graph'"),
        ({}, ["--edge-type", "to"], "--task link with --edge-type"),
        ({}, ["--embedding-dim", "0"], "--embedding-dim"),
        ({}, ["--resume"], "--checkpoint DIR with --resume"),
        ({}, ["--checkpoint-every", "nan"], "0 or more, got nan"),
        ({}, ["--lr", "0"], "--lr"),
        ({}, ["--lr", "1e30"], "diverged"),
        ({}, ["--epochs", "0"], "--epochs"),
        ({}, ["--device", "tpu"], "got 'tpu'"),
        ({}, ["--device", "cuda:99"], "Expected a GPU"),
    ],
)
def test_bad_input_exits_with_one_message(device, store, changes, flags, text):
    outcome = run("train", store(**changes), "--device", device, *flags)
    assert (outcome.status, outcome.out) == (2, "")
    assert text in outcome.err and "Traceback" not in outcome.err


def test_without_a_gpu_the_default_is_the_cpu(store):
    if hs.num_gpus() > 0:
        pytest.skip("there is a GPU")
    assert "Training GraphSAGE on the CPU" in run("train", store(), *BRIEFLY).err


@pytest.mark.gpu
def test_a_gpu_is_the_default_and_is_named(store):
    outcome = run("train", store(), *BRIEFLY)
    assert f"Training GraphSAGE on cuda:0 ({hs._core.gpu_info(0).name})" in outcome.err
    assert (outcome.status, "too large" in outcome.err) == (0, False)


@pytest.mark.gpu
def test_a_gpu_that_torch_cannot_see_is_left_with_a_note(store, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    outcome = run("train", store(), *BRIEFLY)
    assert "The GPU is not used" in outcome.err and "on the CPU" in outcome.err
    outcome = run("train", store(), "--device", "cuda")
    assert (outcome.status, "Install a build of torch" in outcome.err) == (2, True)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("free_mib", "notes"),
    [(64, []), (18, ["features"]), (5, ["graph", "features"])],
)
def test_what_does_not_fit_stays_on_the_host(simulator, tmp_path, free_mib, notes):
    rng, nodes = np.random.default_rng(0), np.arange(20_000)
    graph = hs.Graph.from_edges(*rng.integers(20_000, size=(2, 700_000)))  # 2.8 MiB without ids
    x = np.eye(100, dtype=np.float32)[nodes % 4]  # 7.6 MiB
    split = {"train": nodes[:200], "test": nodes[200:300]}
    write_dataset(tmp_path / "d.hop", graph, x=x, y=nodes % 4, split=split)
    with simulator.room_for(free_mib << 20):
        outcome = run("train", tmp_path / "d.hop", "--fanout", 2, "--epochs", 20)
    assert re.findall(r"The (\w+) \w+ too large for the GPU", outcome.err) == notes
    assert "on cuda:0" in outcome.err
    assert float(outcome.out.split()[-1]) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("data_is_at", ["cpu", "cuda:0"])
def test_the_trainer_learns_on_a_gpu_without_the_command_line(store, made, data_is_at):
    # Features that give the class away, once they are scaled.
    dataset = hs.open(store(x=np.eye(8)[made.y] * ([1e4] * 4 + [1e-4] * 4)))
    task = read_task(dataset, seed=0, hops=2)
    placed = place(task.reach, "auto")
    (nodes,), (edges,) = placed.reach.nodes, placed.reach.edges
    assert {str(placed.device), edges.graph.device, nodes.x.device} == {"cuda:0"}
    if data_is_at == "cpu":
        placed.reach = task.reach
    options = Options([2, 2], epochs=5, batch_size=256, hidden=64, lr=0.03, seed=0)
    assert Trainer(placed, task, options).fit(lambda status: None).scores["test_accuracy"] > 0.9


@pytest.mark.parametrize("has_features", [True, False])
def test_bench_reports_each_thread_count(store, made, has_features):
    hs.set_num_threads(2)
    path = store(x=made.x if has_features else None)
    flags = ["--fanout", "2", "--batch-size", 100, "--batches", 3]
    rates = result_of("bench", path, *flags)["rates"]
    assert [entry["threads"] for entry in rates] == [1, 2]
    for entry in rates:
        assert 190 < entry["edges_per_batch"] <= 200
        assert (entry["gathered_bytes_per_second"] is not None) == has_features
    assert len(run("bench", path, *flags).out.splitlines()) == 4
    assert hs.get_num_threads() == 2


def test_doctor_describes_this_process():
    hs.set_num_threads(3)
    facts = result_of("doctor")
    assert (facts["version"], facts["threads"]) == (hs.__version__, 3)
    assert facts["packages"]["numpy"] == np.__version__
    assert facts["vector_unit"] in run("doctor").out


def test_doctor_says_why_there_is_no_gpu():
    if hs.num_gpus() > 0:
        pytest.skip("there is a GPU")
    facts = result_of("doctor")["gpu"]
    assert facts["devices"] == []
    assert re.search("driver|GPU|CUDA", facts["absent_because"])
    assert facts["absent_because"] in run("doctor").out


@pytest.mark.gpu
def test_doctor_lists_the_gpus():
    facts = result_of("doctor")["gpu"]
    assert (facts["backend"], facts["absent_because"]) == (True, None)
    assert len(facts["devices"]) == torch.cuda.device_count()
    gpu = facts["devices"][0]
    assert gpu["sm"] >= 60 and gpu["total_bytes"] > 1 << 30
    assert f"cuda:0 {gpu['name']}, sm_{gpu['sm']}" in run("doctor").out


@pytest.mark.gpu
def test_a_gpu_that_another_job_has_filled_is_not_used(simulator, store):
    with simulator.room_for(0):
        outcome = run("train", store(), *BRIEFLY)
    assert outcome.status == 0
    assert "The GPU is not used" in outcome.err
    assert "on the CPU" in outcome.err


@pytest.mark.gpu
def test_a_model_that_does_not_fit_the_gpu_is_bad_input(simulator, store, monkeypatch):
    monkeypatch.setattr(simulated.cuda, "_LARGEST_BYTES", 1 << 20)
    outcome = run("train", store(), "--epochs", 1, "--hidden", 16384)
    assert outcome.status == 2
    assert "--device cpu" in outcome.err
