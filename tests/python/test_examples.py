"""The examples on real graphs learn, and the one on links sees nothing that it should not."""

import runpy
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("pyarrow")
pytest.importorskip("torch_geometric")

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
IMDB = str(EXAMPLES / "imdb_node_classes.py")
BITCOIN = str(EXAMPLES / "bitcoin_link_prediction.py")


@pytest.fixture
def scores(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(script, run_name="__main__")
        lines = (line.split(": ") for line in capsys.readouterr().out.splitlines())
        return {name: float(score) for name, score in lines}

    return run


def test_imdb_beats_guessing(shared_data, scores):
    got = scores(IMDB, shared_data / "imdb")
    # A uniform guess gets 0.31 and 0.33, and always the largest class 0.23 and 0.54.
    assert got["test macro F1"] > 0.5
    assert got["test accuracy"] > 0.45


def test_bitcoin_beats_guessing(shared_data, scores):
    assert scores(BITCOIN, shared_data / "bitcoin_otc")["test AUC"] > 0.9


def test_bitcoin_batches_hold_only_earlier_ratings(shared_data):
    example = runpy.run_path(BITCOIN)
    data = example["read_graph"](shared_data / "bitcoin_otc")
    ratings = torch.arange(0, 35_592, 35)
    assert data.time[:35_592].diff().min() >= 0  # So a split by position is one by time.
    for batch in example["make_loader"](data, ratings, shuffle=True):
        link = batch.batch[batch.edge_index[1]]
        own = ratings[batch.input_id[link]]
        assert batch.num_edges > 0
        assert (batch.e_id % 35_592 < own).all()


def test_the_auc_counts_pairs():
    auc = runpy.run_path(BITCOIN)["auc"]
    positive, negative = [3.0, 1.0, 2.0, 2.0], [2.0, 0.0, 1.0]
    wins = sum((p > n) + (p == n) / 2 for p in positive for n in negative)
    assert auc(torch.tensor(positive), torch.tensor(negative)) == pytest.approx(wins / 12)
