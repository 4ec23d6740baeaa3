"""`hopstore train` on typed graphs, and on features that stay on disk."""

import json

import numpy as np
import pytest
import torch
from dataset_support import run
from rank_support import run_ranks
from train_support import films, one_torch_thread, result_of, saved  # noqa: F401

import hopstore as hs
from hopstore.training import scaler
from hopstore.training.batches import Batches, Seeds
from hopstore.training.inputs import Inputs
from hopstore.training.model import Sage
from hopstore.training.options import Options
from hopstore.training.placement import place
from hopstore.training.scores import count, scores
from hopstore.training.task import read_task
from hopstore.training.team import Team

CPU = torch.device("cpu")
BRIEFLY = "--epochs", 1, "--fanout", "2,2", "--device", "cpu"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return saved(films(), tmp_path_factory.mktemp("typed"))


def plain_logits(model, reach, batch, xs):
    """Every node at every layer, one at a time."""
    for layer, conv in enumerate(model.net.convs):
        types = range(model.num_types(layer))
        outs = [[conv[f"lin_r{i or ''}"](row) for row in xs[i]] for i in types]
        for j, (edges, index) in enumerate(zip(reach.edges, batch.edge_index, strict=True)):
            for node in range(len(outs[edges.dst]) if edges.dst in types else 0):
                lin = conv[f"lin_l{j or ''}"]
                rows = [xs[edges.src][src] for src, dst in index.T.tolist() if dst == node]
                mean = torch.stack(rows).mean(0) if rows else torch.zeros(lin.in_features)
                outs[edges.dst][node] = outs[edges.dst][node] + lin(mean)
        xs = [[row.relu() for row in out] for out in outs]
    return torch.stack(outs[0][: len(batch.positions)])


@pytest.mark.parametrize("fanouts", [[2], [2, 2], [1, 2, -1]])
def test_batches_are_the_datasets_and_logits_those_of_a_plain_loop(tmp_path, fanouts):
    data = films()  # Actors' features are shifted, and a movie's mean over no directors is still 0.
    task = read_task(hs.open(saved(data, tmp_path)), 0, len(fanouts))
    reach, names = task.reach, [nodes.name for nodes in task.reach.nodes]
    assert names == ["movie", "actor", "studio", "ghost", "agent"][: 4 + (len(fanouts) > 1)]
    kinds = [key for name in names for key in data.edge_types if key[2] == name]
    model = Sage(reach, embedding_dim=32, hidden=4, outputs=3, dropout=0)
    inputs = Inputs(place(reach, "cpu"), Options(fanouts, 1, 3, 4, 0.01, 0), None)
    assert inputs.scalers[1].shift.all()
    for batch in Batches(reach, fanouts, 3, 0, CPU, Team()).epoch(Seeds(np.r_[50, 1, 2, 77]), 0):
        inputs.complete(batch)
        xs = {i: each.weight[batch.nodes[i]] for i, each in inputs.embeddings.items()}
        for i, each in inputs.scalers.items():
            xs[i] = (data[names[i]].x[batch.nodes[i]].flatten(1).float() - each.shift) / each.scale
        for key, index in zip(kinds, batch.edge_index, strict=False):
            src, dst = (batch.nodes[names.index(name)] for name in key[::2])
            sampled = set(zip(src[index[0]].tolist(), dst[index[1]].tolist(), strict=True))
            assert sampled <= set(map(tuple, data[key].edge_index.T.tolist()))
        (logits,) = model(batch)
        torch.testing.assert_close(logits, plain_logits(model, reach, batch, xs), rtol=0, atol=1e-4)
        # This raises for a parameter that the step does not use.
        torch.autograd.grad(logits.sum(), list(model.parameters()))


def test_it_learns_from_another_type_and_says_what_types_lack(path, device):
    outcome = run("train", path, "--epochs", 15, "--lr", 0.03, "--device", device, "--json")
    assert outcome.status == 0, outcome.err
    result = json.loads(outcome.out)
    assert min(result["test_accuracy"], result["test_macro_f1"]) > 0.9
    for text in (
        "The nodes of 'studio' have no features",
        "No path of up to 2 edges leads from 'review' to 'movie'",
        "72 train, 24 val, 24 test nodes of 'movie'",
    ):
        assert text in outcome.err


def test_the_target_may_have_no_features_and_node_type_picks_it(tmp_path):
    data = films()
    data["movie"].num_nodes, data["actor"].y = 120, torch.arange(30) % 2
    del data["movie"].x
    path = saved(data, tmp_path)
    outcome = run("train", path, *BRIEFLY, "--node-type", "actor")
    assert (outcome.status, "6 test nodes of 'actor'" in outcome.err) == (0, True)
    outcome = run("train", path, "--epochs", 8, "--node-type", "movie", "--device", "cpu")
    assert "The nodes of 'movie', 'studio' have no features" in outcome.err
    assert outcome.out.splitlines()[-2:] == ["test macro F1  1.0000", "test accuracy  1.0000"]


def test_bad_input_names_the_type_and_the_way_out(tmp_path):
    classes, nan = torch.arange(120) % 2, torch.full((30, 1), torch.nan)
    for changes, flags, texts in [
        ({("actor", "y"): classes[:30]}, [], ["got 'actor', 'movie'. Pick one with --node-type"]),
        ({}, ["--node-type", "film"], ["one of 'actor', 'movie', 'studio'", "got 'film'"]),
        ({}, ["--node-type", "actor"], ["'actor' in", "got none. --node-type takes 'movie'"]),
        ({("movie", "y"): None}, [], ["class labels, got none", "`label:`"]),
        ({("movie", "y"): classes / 2}, [], ["'movie' in", "float32 [120], which are no classes"]),
        ({("movie", "y"): classes.view(-1, 1).repeat(1, 2)}, [], ["[120, 2], which are no"]),
        (
            {("agent", "y"): classes[:6]},
            ["--node-type", "agent"],
            ["into 'agent'", "reverse: true"],
        ),
        ({("actor", "x"): nan}, [], ["finite features", "of 'actor'"]),
        ({}, ["--cache", "lots"], ["--cache", "got 'lots'"]),
    ]:
        data = films()
        for (name, key), value in changes.items():
            data[name][key] = value
        outcome = run("train", saved(data, tmp_path), *BRIEFLY, *flags)
        assert (outcome.status, outcome.out, outcome.err.count("error: ")) == (2, "", 1), outcome
        assert all(text in outcome.err for text in texts), outcome.err


def test_a_cache_changes_no_result_and_no_table_is_read_whole(tmp_path, device, monkeypatch):
    data = films(4000)
    data["movie"].x = data["movie"].x.repeat(1, 8) * 100
    for name, rows in (("train", slice(60)), ("test", slice(60, 120))):
        data["movie"][f"{name}_mask"] = torch.zeros(4000, dtype=torch.bool)
        data["movie"][f"{name}_mask"][rows] = True
    path, opened, open_dataset = saved(data, tmp_path), [], hs.io.dataset.open_dataset
    monkeypatch.setattr(scaler, "_SAMPLE_VALUES", 4000)
    monkeypatch.setattr(
        hs.io.dataset,
        "open_dataset",
        lambda *args, **options: opened.append(open_dataset(*args, **options)) or opened[-1],
    )

    def result(*flags):
        return result_of("train", path, *BRIEFLY, "--device", device, *flags) | {"seconds": 0}

    def unless_on_disk(method):
        def guarded(table, *args):
            assert table.cache_stats is None
            return method(table, *args)

        return guarded

    expected = result()
    for name in ("whole", "to"):
        monkeypatch.setattr(hs.Table, name, unless_on_disk(getattr(hs.Table, name)))
    for size in ("0", "32KiB"):
        assert result("--cache", size) == expected
        stats = opened[-1]["movie"].x.cache_stats
        assert 0 < stats.hits + stats.misses < 1000


def test_scaling_in_blocks_equals_numpys(monkeypatch):
    monkeypatch.setattr(scaler, "_BLOCK_VALUES", 21)
    x = np.random.default_rng(0).normal([1e6, 0, 0], [50, 1, 1e-3], (100, 3)).astype(np.float32)
    scaled, exact = torch.tensor(x), x.astype(np.float64)
    scaler.scaler_for(hs.Table.from_array(x), CPU).scale_rows(scaled)
    shift, scale = [exact[:, 0].mean(), 0, 0], [exact[:, 0].std(), 1, abs(exact[:, 2]).max()]
    np.testing.assert_allclose(scaled, (exact - shift) / scale, atol=1e-3)


def test_macro_f1_is_the_mean_over_the_classes_that_occur():
    # F1 is 4/5 for the class 0, 2/4 for 1 and 0 for 3, which is only given. 2 does not occur.
    given, true = np.array([0, 0, 1, 1, 3]), np.array([0, 0, 0, 1, 1])
    found = scores(count(given[:2], true[:2], 4) + count(given[2:], true[2:], 4))
    assert (found.accuracy, found.macro_f1) == pytest.approx((3 / 5, (4 / 5 + 2 / 4) / 3))


def other_targets(comm, path):
    return run("train", path, *BRIEFLY, "--node-type", ["movie", "actor"][comm.rank])


def test_ranks_must_agree_on_the_target(tmp_path):
    data = films()
    data["actor"].y = torch.arange(30) % 2
    first, second = run_ranks(2, other_targets, saved(data, tmp_path))
    assert (first.status, second.status, "same node type" in first.err) == (2, 2, True)


def test_train_nodes_that_are_also_scored_get_a_note(tmp_path):
    data = films(12)
    data["movie"].train_mask, data["movie"].test_mask = torch.arange(12) < 8, torch.arange(12) > 4
    outcome = run("train", saved(data, tmp_path), "--epochs", 1, "--device", "cpu")
    assert outcome.status == 0
    assert "3 test nodes are also train nodes" in outcome.err
    assert "val nodes are also" not in outcome.err
