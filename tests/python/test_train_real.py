"""The real graphs import as shipped, and then train."""

import json

import pytest
from dataset_support import run
from host_support import run_hosts
from train_support import one_torch_thread, result_of  # noqa: F401

IMDB = """
nodes:
  movie: {files: "imdb/imdb_movies_*", FEATURES, label: genre, split: imdb/gtn_split.csv}
  actor: {files: imdb/imdb_actors.parquet.gzip, FEATURES}
  director: {files: imdb/imdb_directors.parquet.gzip, FEATURES}
edges:
  - {type: [actor, acts_in, movie], files: imdb/imdb_acted_in.parquet.gzip, ENDS}
  - {type: [director, directs, movie], files: imdb/imdb_directed_in.parquet.gzip, ENDS}
"""


def imported(path, *flags):
    outcome = run("import", path, *flags)
    assert outcome.status == 0, outcome.err
    return path


@pytest.fixture(scope="module")
def cora(shared_data, tmp_path_factory):
    folder = shared_data / "cora"
    files = ["--edges", folder / "cora.cites", "--nodes", folder / "cora.content.gz"]
    flags = ["--undirected", "--label", "-1", "--split", folder / "planetoid_split.csv"]
    return imported(tmp_path_factory.mktemp("cora") / "cora.hop", *files, *flags)


@pytest.fixture(scope="module")
def cora_accuracy(cora):
    return result_of("train", cora, "--device", "cpu")["test_accuracy"]


def test_cora_reaches_its_published_accuracy(cora, cora_accuracy):
    info = result_of("info", cora)
    assert (info["num_nodes"], info["num_edges"]) == (2708, 10556)
    assert cora_accuracy >= 0.79


def train_on_rank(comm, path):
    return run("train", path, "--device", "cpu", "--json")


def test_cora_on_two_hosts_comes_close_to_one_process(cora, cora_accuracy):
    """So do two ranks on one host, which other tests show to get the same batches and scores."""
    first, second = run_hosts((0, 1), train_on_rank, cora)
    assert (first.status, second) == (0, (0, "", "")), first.err
    result = json.loads(first.out)
    assert result["hosts"] == 2 and result["test_accuracy"] > 0.78
    assert abs(result["test_accuracy"] - cora_accuracy) <= 0.02


def test_facebook_trains_from_half_precision_features(shared_data, tmp_path):
    folder = shared_data / "facebook_page_page"
    path = imported(
        tmp_path / "facebook.hop",
        *("--edges", folder / "facebook_edges.csv", "--undirected"),
        *("--nodes", folder / "facebook_target.csv", "--label", "page_type"),
        *("--features", folder / "facebook.json", "--dtype", "float16"),
    )
    flags = "--epochs", 1, "--fanout", 2, "--device", "cpu"
    assert result_of("train", path, *flags)["test_accuracy"] > 0.8  # The largest class has 0.31.


def test_imdb_trains_on_three_node_types(shared_data, tmp_path):
    (tmp_path / "imdb").symlink_to(shared_data / "imdb")
    schema = IMDB.replace("FEATURES", "id: nodeId, feature-columns: [plot_keywords]")
    schema = schema.replace("ENDS", "src: sourceNodeId, dst: targetNodeId, reverse: true")
    (tmp_path / "imdb.yaml").write_text(schema)
    path = imported(tmp_path / "imdb.hop", "--schema", tmp_path / "imdb.yaml")
    result = result_of("train", path, "--epochs", 8, "--device", "cpu")
    # Always the largest class has 0.23, and a guess at random about 0.3.
    assert result["test_macro_f1"] > 0.45
