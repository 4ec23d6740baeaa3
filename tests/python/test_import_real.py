"""Public data sets, as shipped, against their known counts."""

import gzip
import json
from decimal import Decimal

import numpy as np
import pytest
from dataset_support import edge_list, run

import hopstore as hs


def imported(folder, *flags):
    outcome = run("import", folder / "out.hop", *flags)
    assert outcome.status == 0, outcome.err
    assert run("verify", folder / "out.hop").status == 0
    return hs.open(folder / "out.hop"), outcome


def class_sizes(ds):
    return dict(zip(ds.classes, np.bincount(ds.y.local()).tolist(), strict=True))


def test_cora(tmp_path, shared_data):
    cora = shared_data / "cora"
    ds, outcome = imported(
        tmp_path,
        *["--edges", cora / "cora.cites", "--undirected", "--nodes", cora / "cora.content.gz"],
        *["--label", "-1", "--split", cora / "planetoid_split.csv"],
    )

    assert outcome.err == ""
    assert (ds.num_nodes, ds.num_edges, ds.x.shape) == (2708, 10_556, (2708, 1433))
    assert sorted(class_sizes(ds).values()) == [180, 217, 298, 351, 418, 426, 818]
    assert [len(rows) for rows in ds.split.values()] == [140, 500, 1000]
    assert np.bincount(ds.y[ds.split["train"]]).tolist() == [20] * 7
    rows = [
        line.split()
        for line in gzip.decompress((cora / "cora.content.gz").read_bytes()).decode().splitlines()
    ]
    assert ds.ids.tolist() == [int(row[0]) for row in rows]
    np.testing.assert_array_equal(ds.x.local(), [[v == "1" for v in row[1:-1]] for row in rows])
    assert [ds.classes[y] for y in ds.y.local()] == [row[-1] for row in rows]


def test_facebook_page_page(tmp_path, shared_data):
    folder = shared_data / "facebook_page_page"
    ds, outcome = imported(
        tmp_path,
        *["--edges", folder / "facebook_edges.csv", "--undirected"],
        *["--nodes", folder / "facebook_target.csv", "--label", "page_type"],
        *["--features", folder / "facebook.json", "--dtype", "float16"],
    )

    assert (ds.num_nodes, ds.num_edges) == (22_470, 341_825)
    assert ds.ids.tolist() == list(range(22_470))
    sizes = {"company": 6495, "government": 6880, "politician": 5768, "tvshow": 3327}
    assert class_sizes(ds) == sizes
    assert "171,002 read, 0 repeated (merged), 179 self loops" in outcome.out
    listed = json.loads((folder / "facebook.json").read_text())
    entries = [node * 4714 + index for node in range(22_470) for index in sorted(listed[str(node)])]
    assert (ds.x.shape, len(entries)) == ((22_470, 4714), 314_583)
    assert np.flatnonzero(ds.x.whole().view(np.uint16)).tolist() == entries
    assert (ds.x.whole().ravel()[entries] == 1).all()


def test_imdb(tmp_path, shared_data):
    folder = shared_data / "imdb"
    people = {"actor": "acted_in", "director": "directed_in"}
    ends = {"src": "sourceNodeId", "dst": "targetNodeId", "reverse": True}
    movies = {"files": "imdb_movies_*", "id": "nodeId", "label": "genre", "split": "gtn_split.csv"}
    schema = {
        "nodes": {"movie": movies, **{k: {"files": f"imdb_{k}s.parquet.gzip"} for k in people}},
        "edges": [
            {"type": [person, name, "movie"], "files": f"imdb_{name}.parquet.gzip", **ends}
            for person, name in people.items()
        ],
    }
    for file in folder.iterdir():
        (tmp_path / file.name).symlink_to(file)
    (tmp_path / "graph.yaml").write_text(json.dumps(schema))

    ds, outcome = imported(tmp_path, "--schema", tmp_path / "graph.yaml")

    assert outcome.err == ""
    features = [ds[name].x.whole() for name in ("movie", "actor", "director")]
    assert [x.shape for x in features] == [(4661, 1256), (5841, 1256), (2270, 1256)]
    assert [np.count_nonzero(~x.any(axis=1)) for x in features] == [122, 120, 49]
    assert [ds[kind].num_edges for kind in ds.edge_types] == [13_983] * 2 + [4661] * 2
    assert np.bincount(ds["movie"].y.whole() + 1).tolist() == [1722, 543, 924, 1472]
    assert [len(rows) for rows in ds["movie"].split.values()] == [300, 300, 2339]
    assert np.bincount(ds["movie"].y[ds["movie"].split["train"]]).tolist() == [100] * 3


def test_bitcoin_otc(tmp_path, shared_data):
    file = shared_data / "bitcoin_otc" / "soc-sign-bitcoinotc.csv.gz"
    ds, _ = imported(tmp_path, "--edges", file, "--edge-features", "2", "--time", "3")

    rows = [line.split(",") for line in gzip.decompress(file.read_bytes()).decode().splitlines()]
    assert (ds.num_nodes, ds.num_edges, ds.time_unit) == (5881, 35_592, "us")
    assert edge_list(ds) == [(int(row[0]), int(row[1])) for row in rows]
    assert ds.time[np.arange(35_592)].tolist() == [round(Decimal(row[3]) * 10**6) for row in rows]
    ratings = ds.edge_attr.whole()
    assert ((ratings > 0).sum(), (ratings < 0).sum(), ratings.sum()) == (32_029, 3563, 36_020)
    assert imported(tmp_path, "--edges", file, "--undirected")[0].num_edges == 2 * 21_492


def test_wiki_vote(tmp_path, shared_data):
    file = shared_data / "wiki_vote" / "wiki-Vote.txt"
    ds, _ = imported(tmp_path, "--edges", file)

    rows = [line.split() for line in file.read_text().splitlines() if line[0] != "#"]
    assert (ds.num_nodes, ds.num_edges) == (7115, 103_689)
    assert edge_list(ds) == [(int(a), int(b)) for a, b in rows]
    assert imported(tmp_path, "--edges", file, "--undirected")[0].num_edges == 2 * 100_762


def test_netscience(tmp_path, shared_data):
    ds, outcome = imported(tmp_path, "--edges", shared_data / "netscience" / "netscience.mtx")

    assert (ds.num_nodes, ds.num_edges, outcome.err) == (1589, 5484, "")
    assert np.count_nonzero(np.diff(ds.graph.indptr.whole()) == 0) == 128
    assert ds.graph.weights.whole().sum(dtype=float) == pytest.approx(2 * 1189.9997, abs=1e-3)
