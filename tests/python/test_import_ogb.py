"""OGB's raw folders, written here as its own code writes and reads them."""

import gzip
import pickle

import numpy as np
import pytest
from dataset_support import edge_list, imported, refusal, require

require("pyarrow")

from formats_support import small_batches  # noqa: E402, F401

pytestmark = pytest.mark.usefixtures("small_batches")

SPLIT = {"train": [4, 0, 2], "valid": [1], "test": [5, 3]}
WRITES, CITES = ("author", "writes", "paper"), ("paper", "cites", "paper")


def write(root, files):
    """A dict becomes a .npz, and anything else a .csv.gz as pandas writes it."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            np.savez_compressed(root / name, **content)
            continue
        rows = [np.atleast_1d(row).tolist() for row in content]
        lines = [",".join("" if v != v else str(v) for v in row) or '""' for row in rows]
        text = "".join(f"{line}\n" for line in lines)
        (root / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode()))
    return root


def plain(**changes):
    files = {
        "raw/edge": [[0, 1], [2, 1], [1, 0]],
        "raw/num-node-list": [6],
        "raw/num-edge-list": [3],
    }
    return files | {f"raw/{name}": content for name, content in changes.items()}


def pairs(edges):
    """(source, destination) by edge id."""
    graph = edges.graph
    ends = np.repeat(np.arange(graph.num_nodes), np.diff(graph.indptr.local()))
    found = np.stack([graph.indices.local(), ends], axis=1)
    return (found if graph.edge_ids is None else found[np.argsort(graph.edge_ids.local())]).tolist()


def splits(nodes):
    return [np.asarray(nodes.split[name]).tolist() for name in ("train", "val", "test")]


@pytest.mark.parametrize("is_binary", [False, True])
def test_a_random_graph_is_read_back(tmp_path, is_binary):
    rng = np.random.default_rng(is_binary)
    n, m = 23, 41
    ends, x, attr = rng.integers(n - 1, size=(m, 2)), rng.normal(size=(n, 3)), rng.random((m, 2))
    x, attr = x.astype(np.float32), attr.astype(np.float32)
    y = np.resize([2.0, np.nan, 0, 1], (n, 1))
    own = {"node_year": rng.integers(2020, size=(n, 1)), "edge_year": rng.integers(99, size=(m, 1))}
    own |= {"edge_weight": rng.integers(1, 9, (m, 1)), "node_species": np.ones((n, 1))}
    if is_binary:
        own |= {"edge_index": ends.T.copy(), "node_feat": x, "edge_feat": attr}
        files = {"data": own | {"num_nodes_list": [n], "num_edges_list": [m]}}
        files["node-label"] = {"node_label": y}
    else:
        files = own | {"edge": ends, "node-feat": x, "edge-feat": attr, "node-label": y}
        files |= {"num-node-list": [n], "num-edge-list": [m]}
    write(tmp_path / "data/raw", files)
    write(tmp_path / "data/split/time", SPLIT)

    for folder in ("data", "data/raw"):
        dataset, outcome = imported(tmp_path, "--ogb", tmp_path / folder)

        assert dataset.num_nodes == n
        assert edge_list(dataset) == list(map(tuple, ends.tolist()))
        assert dataset.x.whole().tolist() == x.tolist()
        assert dataset.edge_attr.whole().tolist() == attr.tolist()
        assert dataset.y.whole().tolist() == np.nan_to_num(y, nan=-1).ravel().tolist()
        assert dataset.node_time.whole().tolist() == own["node_year"].ravel().tolist()
        assert dataset.time.whole().tolist() == own["edge_year"].ravel().tolist()
        assert dataset.weight.whole().tolist() == own["edge_weight"].ravel().tolist()
        assert splits(dataset) == list(SPLIT.values())
        assert "not used: " in outcome.err
        assert "node_species" in outcome.err


@pytest.mark.parametrize("is_binary", [False, True])
def test_a_typed_graph_gets_reverse_types_when_undirected(tmp_path, is_binary):
    edges = {WRITES: [[0, 5], [1, 2]], CITES: [[0, 1], [4, 3], [2, 3]]}
    names = {"___".join(kind): np.array(ends) for kind, ends in edges.items()}
    x, y, years = np.arange(12.0).reshape(6, 2), [1, 0, 1, 2, 2, 0], list(range(2010, 2016))
    if is_binary:
        files = {
            "num_nodes_dict": {"author": [3], "paper": [6]},
            "num_edges_dict": {name: [len(ends)] for name, ends in names.items()},
            "edge_index_dict": {name: ends.T for name, ends in names.items()},
            "node_feat": {"paper": x},
            "node_year": {"paper": years},
            "node-label": {"paper": y},
        }
    else:
        files = {
            "num-node-dict": [["author", "paper"], [3, 6]],
            "triplet-type-list": list(edges),
            "nodetype-has-label": [["author", "paper"], [False, True]],
            "node-feat/paper/node-feat": x,
            "node-feat/paper/node_year": years,
            "node-label/paper/node-label": y,
        }
        for name, ends in names.items():
            files |= {
                f"relations/{name}/edge": ends,
                f"relations/{name}/num-edge-list": [len(ends)],
            }
    write(tmp_path / "mag/raw", files)
    write(tmp_path / "mag/split/time/paper", SPLIT)

    dataset, outcome = imported(tmp_path, "--ogb", tmp_path / "mag")
    assert {kind: pairs(dataset[kind]) for kind in dataset.edge_types} == edges
    assert outcome.err == ""
    paper = dataset["paper"]
    assert (dataset["author"].num_nodes, dataset["author"].split) == (3, {})
    assert [each.whole().tolist() for each in (paper.x, paper.y, paper.time)] == [
        x.tolist(),
        y,
        years,
    ]
    assert splits(paper) == list(SPLIT.values())

    dataset, _ = imported(tmp_path, "--ogb", tmp_path / "mag", "--undirected")
    assert pairs(dataset["paper", "rev_writes", "author"]) == [[5, 0], [2, 1]]
    assert sorted(pairs(dataset[CITES])) == sorted(edges[CITES] + [e[::-1] for e in edges[CITES]])


def test_several_or_fractional_labels_are_targets(tmp_path):
    several = np.array([[0, 1], [1, np.nan], [np.nan, np.nan]] * 2)
    for y in (several, np.array([[1], [2], [np.nan], [4], [5], [5.5]])):
        root = write(tmp_path / "data", plain(**{"node-label": y}))
        dataset, _ = imported(tmp_path, "--ogb", root)
        assert dataset.classes is None
        np.testing.assert_array_equal(dataset.y.whole(), y)


def test_a_link_dataset_is_imported_without_its_pickled_split(tmp_path):
    root = write(tmp_path / "ogbl_ddi", plain())
    (root / "split/target").mkdir(parents=True)
    (root / "split/target/train.pt").write_bytes(pickle.dumps({}))

    dataset, outcome = imported(tmp_path, "--ogb", root)

    assert (dataset.num_nodes, dataset.num_edges, dataset.split) == (6, 3, {})
    assert "PyTorch pickles" in outcome.err
    assert "--undirected adds" in outcome.err


def test_one_of_several_splits_must_be_named(tmp_path):
    root = write(tmp_path / "data", plain())
    write(root / "split/time", SPLIT)
    write(root / "split/random", {"train": [0], "valid": [], "test": [2]})

    for flags in ([], ["--ogb-split", "other"]):
        assert "--ogb-split to be one of ['random', 'time']" in refusal(
            tmp_path, "--ogb", root, *flags
        )
    assert splits(imported(tmp_path, "--ogb", root, "--ogb-split", "random")[0]) == [[0], [], [2]]


def test_files_must_agree_with_the_declared_counts(tmp_path):
    for i, (changes, said) in enumerate(
        [
            ({"num-edge-list": [4]}, "edge.csv.gz: Expected the 4 rows of"),
            ({"num-edge-list": [2]}, "num-edge-list.csv.gz, got 3"),
            ({"num-edge-list": [0]}, "num-edge-list.csv.gz, got 3"),
            ({"edge": []}, "edge.csv.gz: Expected the 3 rows of"),
            ({"edge_year": [1, 2]}, "edge_year.csv.gz: Expected the 3 rows"),
            ({"edge-feat": [1, 2, 3, 4]}, "edge-feat.csv.gz: Expected the 3 rows"),
            ({"edge_year": [1, 2, "x"]}, "line 3, column 2 ('edge_year.csv.gz')"),
            ({"node-feat": [[0.5, 1]] * 5}, "node-feat.csv.gz: Expected the 6 rows"),
            ({"node-label": [0] * 7}, "node-label.csv.gz: Expected the 6 rows"),
            ({"num-node-list": [2]}, "line 2, column 0: Expected a row number in [0, 2)"),
            ({"num-node-list": [10**15]}, "at most 4,294,967,295 nodes"),
            ({"num-node-list": [3, 3]}, "graph property prediction"),
        ]
    ):
        assert said in refusal(tmp_path, "--ogb", write(tmp_path / str(i), plain(**changes)))
    assert "Expected an OGB dataset" in refusal(
        tmp_path, "--ogb", write(tmp_path / "x", {"a": [1]})
    )
    assert "no such folder" in refusal(tmp_path, "--ogb", tmp_path / "missing")
