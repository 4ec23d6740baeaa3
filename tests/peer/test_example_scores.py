"""Each example scores as well with our loader as with PyG's."""

import importlib.util
from pathlib import Path

import graphs
import numpy as np
import pytest
from comparing import ours, pyg
from scipy.stats import t

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
SEEDS = 8


@pytest.mark.parametrize(
    ("script", "name", "loader", "floor"),
    [
        ("imdb_node_classes", "imdb", "NeighborLoader", 0.5),
        ("bitcoin_link_prediction", "bitcoin_otc", "LinkNeighborLoader", 0.9),
    ],
)
def test_scores_are_within_noise(capsys, script, name, loader, floor):
    spec = importlib.util.spec_from_file_location(script, EXAMPLES / f"{script}.py")
    example = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)
    assert getattr(example, loader) is getattr(ours, loader)
    data = example.read_graph(graphs.FOLDER / name)

    runs = []
    for library in (ours, pyg):
        setattr(example, loader, getattr(library, loader))
        runs.append([example.train_and_test(data, seed) for seed in range(SEEDS)])

    for metric in runs[0][0]:
        got, expected = (np.array([run[metric] for run in own]) for own in runs)
        spreads = got.std(ddof=1), expected.std(ddof=1)
        noise = t.ppf(0.995, 2 * SEEDS - 2) * np.hypot(*spreads) / SEEDS**0.5
        with capsys.disabled():
            print(
                f"\n{name} {metric}: hopstore {got.mean():.4f} ± {spreads[0]:.4f}, "
                f"PyG {expected.mean():.4f} ± {spreads[1]:.4f}, allowed gap {noise:.4f}"
            )
        assert got.mean() > floor
        assert abs(got.mean() - expected.mean()) < noise < 0.04
