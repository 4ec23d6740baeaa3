"""`hopstore predict`. The oracle is PyG's forward pass over the whole graph."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import process_support
import pytest
import torch
from dataset_support import require, run, write_random
from rank_support import run_ranks
from torch_geometric.nn import GraphSAGE, SAGEConv
from train_support import (  # noqa: F401
    fail_at_call,
    films,
    no_room,
    one_torch_thread,
    result_of,
    saved,
)

import hopstore as hs
from hopstore.inference import layers, means
from hopstore.io import ids as stored_ids
from hopstore.io.writer import write_dataset
from hopstore.training.weights import Weights

require("typer", "rich", "pyarrow")

FIXTURES = Path(__file__).parents[1] / "fixtures"
BRIEFLY = "--epochs", 2, "--hidden", 6, "--embedding-dim", 4, "--device", "cpu"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(layers, "BLOCK_VALUES", 400)
    monkeypatch.setattr(means, "_PIECE_EDGES", 7)
    monkeypatch.setattr(stored_ids, "_BATCH", 16)


def trained(path, *flags):
    result_of("train", path, *BRIEFLY, *flags, "--checkpoint", path.with_suffix(".model"))
    return hs.open_checkpoint(path.with_suffix(".model"))


def predicted(path, model, out, *flags):
    import pyarrow.parquet as pq

    result = result_of("predict", path, "--checkpoint", model, "--out", out, *flags)
    if out.suffix == ".npy":
        records = np.load(out)
        columns = {name: records[name].tolist() for name in records.dtype.names}
    else:
        columns = pq.read_table(out).to_pydict()
    assert (result["columns"], result["rows"]) == (list(columns), len(columns["id"]))
    return columns


def tensors(checkpoint, prefix):
    arrays = checkpoint.arrays.items()
    return {k.removeprefix(prefix): torch.tensor(v) for k, v in arrays if k.startswith(prefix)}


def first_rows(checkpoint, position, x):
    if f"shift{position}" not in checkpoint.arrays:
        return torch.tensor(checkpoint.table(f"embedding{position}")[:])
    shift, scale = (torch.tensor(checkpoint.arrays[f"{k}{position}"]) for k in ("shift", "scale"))
    return (torch.as_tensor(x).flatten(1).float() - shift) / scale


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.detach(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("suffix", [".parquet", ".npy"])
@pytest.mark.parametrize("has_features", [True, False])
def test_a_plain_graph_gets_pygs_outputs_under_its_ids(tmp_path, suffix, has_features):
    rng, path, out = np.random.default_rng(0), tmp_path / "d.hop", tmp_path / f"out{suffix}"
    edges = rng.integers([[60], [50]], size=(2, 300))  # Ten nodes have no edges,
    edges[1, :100] = 20  # and one is a hub.
    x = rng.normal([1990, 0, 0], [20, 1, 0.01], (60, 3)) if has_features else None
    ids = [f"né{i * 7}" for i in range(60)] if has_features else 2**63 + np.arange(60, dtype="u8")
    names = ["ant", "bee", "cicada"] if has_features else None
    graph = hs.Graph.from_edges(*edges, num_nodes=60)
    write_dataset(path, graph, x=x, y=np.arange(60) % 3, classes=names, ids=ids)
    checkpoint = trained(path, "--fanout", "2,2,2")

    rows, index = first_rows(checkpoint, 0, x), torch.tensor(edges)
    model, hidden = GraphSAGE(rows.size(1), 6, 3, 3), []
    model.load_state_dict(tensors(checkpoint, "model."))
    model.convs[-1].register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0]))
    chances, classes = model(rows, index).softmax(1).max(1)
    columns = predicted(path, checkpoint.path, out)
    assert columns["id"] == list(ids)
    assert columns["class"] == [(names or range(3))[each] for each in classes.tolist()]
    assert_close(columns["probability"], chances)
    assert_close(predicted(path, checkpoint.path, out, "--embeddings")["embedding"], hidden[0])
    assert sorted(each.name for each in tmp_path.iterdir()) == ["d.hop", "d.model", out.name]


@pytest.mark.parametrize("offset", [2e7, 30], ids=["dates", "scaled after the means"])
def test_large_columns_keep_their_digits_in_a_hubs_mean(tmp_path, monkeypatch, offset):
    monkeypatch.undo()
    rng, path = np.random.default_rng(0), tmp_path / "d.hop"
    x, edges = rng.normal([offset, 0], [10, 1], (300, 2)), rng.integers(300, size=(2, 20_000))
    edges[1, :17_000], x = 0, x.astype(np.float32)
    write_dataset(path, hs.Graph.from_edges(*edges), x=x, y=np.arange(300) % 3)
    checkpoint, model = trained(path), GraphSAGE(2, 6, 2, 3).double()
    model.load_state_dict(tensors(checkpoint, "model."))
    hidden = model.convs[0](first_rows(checkpoint, 0, x).double(), torch.tensor(edges)).relu()
    columns = predicted(path, checkpoint.path, tmp_path / "out.npy", "--embeddings")
    assert_close(columns["embedding"], hidden)


def pygs_typed_outputs(checkpoint, data):
    described = checkpoint.meta["model"]
    names = [nodes["name"] for nodes in described["nodes"]]
    xs = {name: first_rows(checkpoint, i, data[name].get("x")) for i, name in enumerate(names)}
    for layer in range(described["layers"]):
        weights, outs = tensors(checkpoint, f"model.convs.{layer}."), {}
        for i, name in enumerate(names):
            if (own := weights.get(f"lin_r{i or ''}.weight")) is not None:
                outs[name] = xs[name] @ own.T
        for j, key in enumerate(map(tuple, described["edges"])):
            if key[2] in outs:
                conv = SAGEConv(xs[key[0]].size(1), outs[key[2]].size(1), root_weight=False)
                conv.lin_l.load_state_dict(
                    {k: weights[f"lin_l{j or ''}.{k}"] for k in ("weight", "bias")}
                )
                outs[key[2]] = outs[key[2]] + conv((xs[key[0]], xs[key[2]]), data[key].edge_index)
        xs = {name: rows.relu() for name, rows in outs.items()}
    return outs


def test_a_typed_graph_gets_pygs_classes_and_a_link_model_its_embeddings(tmp_path):
    data, out = films(), tmp_path / "out.npy"
    path = saved(data, tmp_path)
    checkpoint = trained(path, "--fanout", "2,2,2")
    chances, classes = pygs_typed_outputs(checkpoint, data)["movie"].softmax(1).max(1)
    columns = predicted(path, checkpoint.path, out)
    assert (columns["id"], columns["class"]) == (list(range(120)), classes.tolist())
    assert_close(columns["probability"], chances)

    checkpoint = trained(path, "--task", "link", "--edge-type", "acts_in")
    for name, expected in pygs_typed_outputs(checkpoint, data).items():
        assert_close(
            predicted(path, checkpoint.path, out, "--node-type", name)["embedding"], expected
        )
    outcome = run("predict", path, "--checkpoint", checkpoint.path, "--out", out)
    assert (outcome.status, "'actor', 'movie', got none" in outcome.err) == (2, True)


def test_a_checkpoint_of_version_1_gives_the_classes_that_it_gave(tmp_path):
    """Never write this fixture again: later releases must go on reading it."""
    folder = FIXTURES / "train_v1"
    columns = predicted(folder / "dataset", folder / "checkpoint", tmp_path / "out.parquet")
    expected = json.loads((folder / "predicted.json").read_text())
    assert columns == expected | {"probability": pytest.approx(expected["probability"], abs=1e-5)}


def test_bad_input_exits_with_one_message_and_leaves_the_old_file(tmp_path, monkeypatch):
    path, out = tmp_path / "d.hop", tmp_path / "results" / "out.npy"
    made = write_random(path)
    graph, model = hs.open(path).graph, trained(path, "--fanout", 2).path

    def variant(name, **arrays):
        write_dataset(tmp_path / name, graph, **arrays)
        return tmp_path / name

    def refusal(dataset, checkpoint, *flags):
        outcome = run("predict", dataset, "--checkpoint", checkpoint, "--out", out, *flags)
        assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1), outcome
        assert [each.read_bytes() for each in out.parent.iterdir()] == [before]
        return outcome.err

    # Features alone fit any nodes, and the classes keep the model's names.
    columns = predicted(variant("new.hop", x=made["x"]), model, out)
    assert columns["id"] == list(range(50)) and set(columns["class"]) <= set("abc")
    before, broken = out.read_bytes(), made["x"].copy()
    broken[44, 2] = np.nan
    learned = trained(variant("bare.hop", y=made["y"], ids=made["ids"])).path
    damaged = shutil.copytree(model, tmp_path / "damaged") / "array0.ckpt.npy"
    damaged.write_bytes(damaged.read_bytes()[:-1])
    hs.save_checkpoint(tmp_path / "later", {}, meta={"hopstore_train": 2})
    undo = fail_at_call(Weights, "minimize", 2, no_room)
    flags = "--batch-size", 1, "--checkpoint-every", 0, "--checkpoint", tmp_path / "early"
    run("train", path, *BRIEFLY, *flags)
    undo()
    for args, text in [
        ((path, tmp_path / "absent"), "absent"),
        ((path, path), "checkpoint"),
        ((path, damaged.parent), "array0.ckpt.npy"),
        ((path, tmp_path / "later"), "got version 2"),
        ((path, tmp_path / "early"), "got one in its first"),
        ((path, model, "--out", tmp_path / "out.csv"), ".parquet or .npy"),
        ((path, model, "--out", path / "nodes0.x.npy"), "outside"),
        ((path, model, "--embeddings"), "hidden layer"),
        ((path, model, "--node-type", "paper"), "got 'paper'"),
        ((saved(films(), tmp_path), model), "node type 'node'"),
        ((variant("wide.hop", x=np.ones((50, 4))), model), "3 features, as in training, got 4"),
        ((variant("nan.hop", x=broken), model), "NaN or infinity in row 44"),
        ((variant("moved.hop", ids=made["ids"][::-1]), learned), "other ids or another order"),
    ]:
        assert text in refusal(*args)

    def disk_is_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(layers.Layers, "rows", disk_is_full)
    assert f"{out}: Could not write it: No space left" in refusal(path, model)


def killed_while_writing(comm, *args):
    layers.BLOCK_VALUES = 30
    fail_at_call(layers.Layers, "rows", 3, lambda: os.kill(os.getpid(), signal.SIGKILL))
    run("predict", *args)


def test_a_killed_run_leaves_no_output_and_the_next_clears_up(tmp_path):
    write_random(path := tmp_path / "d.hop")
    model, out = trained(path).path, tmp_path / "results" / "out.parquet"
    run_ranks(1, killed_while_writing, path, "--checkpoint", model, "--out", out, killed=[0])
    assert [each.name[0] for each in out.parent.iterdir()] == ["."]
    predicted(path, model, out)
    assert list(out.parent.iterdir()) == [out]


MEASURED = """
    import sys, threading, time
    from pathlib import Path
    import hopstore.inference.predict
    from hopstore.cli import main

    def taken():  # Pages of files are the kernel's to drop.
        lines = Path("/proc/self/status").read_text().splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith(("RssAn", "RssSh")))

    def watch():
        while True:
            sizes.append(taken())
            time.sleep(0.005)

    sizes = [taken()]
    threading.Thread(target=watch, daemon=True).start()
    assert main(["predict", *sys.argv[1:]]) == 0
    print((max(sizes) - sizes[0]) >> 10)
"""


def test_memory_grows_with_neither_the_nodes_nor_a_hubs_edges(tmp_path):
    count, small = 600_000, tmp_path / "small.hop"  # A hidden layer has 293 MiB.
    write_random(small, with_ids=False)
    model = trained(small, "--hidden", 128).path
    sources = np.arange(5 * count) % count  # A row for each edge into the hub would take 1.1 GiB.
    graph = hs.Graph.from_edges(sources, np.r_[np.zeros(4 * count, int), np.arange(count)])
    write_dataset(tmp_path / "d.hop", graph, x=np.ones((count, 3), np.float32))
    flags = "--checkpoint", model, "--out", tmp_path / "out.npy"
    grown = process_support.run(tmp_path, MEASURED, tmp_path / "d.hop", *flags).split()[-1]
    assert int(grown) < 100
    chances = np.load(tmp_path / "out.npy")["probability"]
    np.testing.assert_allclose(chances, np.full(count, chances[1]), atol=1e-4)
