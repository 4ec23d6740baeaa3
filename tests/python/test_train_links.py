"""`hopstore train --task link`."""

import json
from collections import Counter
from unittest import mock

import numpy as np
import pytest
import torch
from dataset_support import require, run
from host_support import run_hosts
from rank_support import run_ranks
from torch_geometric.data import HeteroData
from train_support import films, one_torch_thread, result_of, saved  # noqa: F401

import hopstore as hs
from hopstore.io.writer import write_dataset
from hopstore.training import scores
from hopstore.training.links import read_links
from hopstore.training.model import Sage

require("typer", "rich", "pyarrow")

BRIEFLY = "--task", "link", "--epochs", 1, "--fanout", "-1,-1", "--device", "cpu"


def pairs_of(src, dst):
    return set(zip(np.asarray(src).tolist(), np.asarray(dst).tolist(), strict=True))


def held_out(task, part):
    return pairs_of(task.held_out[part].sources, task.held_out[part].candidates[:, 0])


def plain_auc(positives, negatives):
    values, counts = np.unique(negatives, return_counts=True)
    wins = [counts[values < each].sum() + counts[values == each].sum() / 2 for each in positives]
    return np.mean(wins) / negatives.size


def test_wiki_vote_beats_the_product_of_degrees(shared_data, tmp_path):
    path, edges = tmp_path / "wiki.hop", shared_data / "wiki_vote" / "wiki-Vote.txt"
    assert run("import", path, "--edges", edges).status == 0
    flags = "--epochs", 1, "--fanout", "5,5", "--batch-size", 1024, "--device", "cpu"
    result = result_of("train", path, "--task", "link", *flags, "--checkpoint", tmp_path / "model")
    assert min(result["test_auc"], result["val_auc"]) > result["test_baseline_auc"] + 0.15
    assert result["test_mrr"] > max(1.5 * result["test_baseline_mrr"], 0.25)  # Chance has 0.17.

    dataset = hs.open(path)
    task, everything = read_links(dataset, 0, 2), pairs_of(*dataset.graph.to_edges())
    messages = task.reach.edges[0].graph.to_edges()
    hidden, test = held_out(task, "val") | held_out(task, "test"), task.held_out["test"]
    assert pairs_of(*messages) == everything - hidden
    assert not hidden & pairs_of(*messages[::-1])
    sources = np.broadcast_to(test.sources[:, None], test.candidates.shape)
    assert not everything & pairs_of(sources[:, 1:].flat, test.candidates[:, 1:].flat)
    out, into = (np.bincount(end, minlength=dataset.num_nodes) for end in messages)
    product = out[sources] * into[test.candidates]
    assert result["test_baseline_auc"] == pytest.approx(plain_auc(product[:, 0], product[:, 1:]))
    assert abs(result["test_baseline_auc"] - 0.5) < 0.02

    # The same from outside: embeddings over the message graph, and negatives of this test's own.
    graph = hs.Graph.from_edges(*messages, num_nodes=dataset.num_nodes)
    write_dataset(tmp_path / "seen.hop", graph, ids=dataset.ids)
    where = "--checkpoint", tmp_path / "model", "--out", tmp_path / "h.npy"
    result_of("predict", tmp_path / "seen.hop", *where)
    h, rng = np.load(tmp_path / "h.npy")["embedding"], np.random.default_rng(0)
    src, dst = test.sources, test.candidates[:, 0]
    bins = np.floor(4 * np.log2(into + 1))
    others = np.empty_like(dst)
    for each in np.unique(bins[dst]):
        chosen = bins[dst] == each
        others[chosen] = rng.choice(np.flatnonzero(bins == each), chosen.sum())
    is_new = [pair not in everything for pair in zip(src.tolist(), others.tolist(), strict=True)]
    model = plain_auc((h[src] * h[dst]).sum(1), (h[src] * h[others]).sum(1)[is_new])
    assert model > plain_auc(out[src] * into[dst], (out[src] * into[others])[is_new]) + 0.1


def shop(*, timed):
    """Pairs repeat, within a type and in others, whose names do not say that they are reverses."""
    rng, data = np.random.default_rng(0), HeteroData()
    data["user"].num_nodes, data["item"].x = 40, torch.rand(30, 3)
    buys, knows = rng.integers([[40], [30]], size=(2, 400)), rng.integers(40, size=(2, 300))
    for key, index in {
        ("user", "buys", "item"): buys,
        ("item", "sold_to", "user"): buys[::-1],
        ("user", "views", "item"): buys[:, ::2],
        ("user", "knows", "user"): knows,
        ("user", "known_by", "user"): knows[::-1],
    }.items():
        data[key].edge_index = torch.tensor(index.copy())
        if timed and key[1] != "sold_to":
            data[key].time = torch.tensor(rng.integers(1000, size=index.shape[1]))
    return data


def joined_pairs(key, target, src, dst):
    """The pairs of the target's two types that these edges of the type `key` join."""
    along = pairs_of(src, dst) if key[::2] == target[::2] else set()
    return along | (pairs_of(dst, src) if key[::2] == target[::-2] else set())


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("relation", ["buys", "knows"])
def test_no_batch_has_a_held_out_edge_or_one_of_its_own_targets(tmp_path, relation, timed):
    data, forward, seen = shop(timed=timed), Sage.forward, Counter()
    path = saved(data, tmp_path)
    task = read_links(hs.open(path), 0, 2, relation)
    target, val, test = task.edge_type, held_out(task, "val"), held_out(task, "test")
    stored, train = data[target].edge_index.numpy(), pairs_of(*task.train)
    loops = {(i, i) for i in range(40 * (relation == "knows"))}
    parts, links = [*train, *val, *test], pairs_of(*stored) - loops
    assert len(parts) == len(set(parts)) and set(parts) <= links
    if not timed:
        assert set(parts) == links
    else:
        first = {}
        for edge in data[target].time.argsort(descending=True).tolist():
            for pair in joined_pairs(target, target, *stored[:, [edge]]):
                first[pair] = int(data[target].time[edge])
        early, middle, late = ([first[pair] for pair in part] for part in (train, val, test))
        assert max(early) <= min(middle) and max(middle) <= min(late)
        # All that is left out is the later reverses of training links.
        assert pairs_of(*stored[:, data[target].time <= min(middle)]) - loops <= set(parts)
        assert all(pair[::-1] in train for pair in links - set(parts))
        for edges in task.reach.edges:
            if "time" in (store := data[edges.key]):
                in_time = pairs_of(*store.edge_index[:, store.time <= min(middle)])
                assert pairs_of(*edges.graph.to_edges()) <= in_time

    def checking(model, batch):
        own = set()
        if batch.links:
            src, dst = (batch.nodes[i][at] for i, at in zip(task.ends, batch.links, strict=True))
            own = pairs_of(src, dst[: len(src)])
            seen.update(own)
        for edges, index in zip(model.reach.edges, batch.edge_index, strict=True):
            ends = batch.nodes[edges.src][index[0]], batch.nodes[edges.dst][index[1]]
            assert not joined_pairs(edges.key, target, *ends) & (own | val | test)
        assert any(index.numel() for index in batch.edge_index)
        return forward(model, batch)

    with mock.patch.object(Sage, "forward", checking):
        result_of("train", path, *BRIEFLY, "--edge-type", ",".join(target), "--batch-size", 64)
    assert seen == Counter(train)


def test_ties_count_half_in_both_scores():
    given = np.array([[3, 1, 2], [2, 2, 5]])
    assert scores.auc(given) == (3 + 1 + 2 / 2) / 8
    assert scores.mrr(given) == pytest.approx((1 + (1 / 2 + 1 / 3) / 2) / 2)


def test_links_that_can_have_no_negatives_are_not_scored(tmp_path, device):
    write_dataset(tmp_path / "d.hop", hs.Graph.from_edges(*np.triu_indices(8, 1)))
    outcome = run("train", tmp_path / "d.hop", *BRIEFLY, "--device", device)
    assert "2 test links are not scored" in outcome.err
    assert outcome.out.splitlines()[-1] == "test AUC       no test links"


def test_bad_input_names_the_way_out(tmp_path):
    path = saved(films(), tmp_path)
    for flags, text in [
        ([], "Pick one with --edge-type"),
        (["--edge-type", "likes"], "one of 'agent,represents,actor', "),
        (
            ["--edge-type", "gets"],
            "at least 10 pairs of nodes, so that some can be held out, got 2",
        ),
        (["--node-type", "movie"], "--task node with --node-type"),
    ]:
        outcome = run("train", path, *BRIEFLY, *flags)
        assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1), outcome
        assert text in outcome.err


def on_rank(comm, path, *flags):
    return run("train", path, *BRIEFLY, "--edge-type", "buys", "--json", *flags)


def test_hosts_score_as_ranks_on_one_host_do(tmp_path):
    path = saved(shop(timed=True), tmp_path)
    flags = "--batch-size", 96, "--epochs", 2
    results = []
    for first, *others in (
        run_ranks(2, on_rank, path, *flags),
        run_hosts((0, 1), on_rank, path, *flags),
    ):
        assert (first.status, others) == (0, [(0, "", "")]), first.err
        results.append(json.loads(first.out))
    assert [each["hosts"] for each in results] == [1, 2]
    for key in ("test_auc", "test_mrr", "val_auc", "test_baseline_auc"):
        assert results[0][key] == pytest.approx(results[1][key], abs=0.01)


@pytest.mark.gpu
def test_ranks_learn_links_and_embeddings_on_gpus(tmp_path):
    path = saved(shop(timed=False), tmp_path)
    expected = json.loads(run_ranks(2, on_rank, path)[0].out)
    flags = "--device", "cuda:0", "--checkpoint", tmp_path / "model"
    for first, _ in (run_ranks(2, on_rank, path, *flags), run_hosts((0, 1), on_rank, path, *flags)):
        assert first.status == 0, first.err
        assert json.loads(first.out)["test_auc"] == pytest.approx(expected["test_auc"], abs=0.02)
