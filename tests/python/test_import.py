"""What `hopstore import` makes of good files."""

import csv
import gzip
import io
import random

import numpy as np
import pytest
from dataset_support import edge_list, imported

blocks = pytest.importorskip("hopstore.io.sheets.text.blocks", reason="pyarrow is not installed")

EDGES = [(10, 2), (2, 7), (7, 10), (10, 2)]


@pytest.mark.parametrize(
    "text",
    [
        "10,2\n2,7\n7,10\n10,2",
        "10\t2\r\n2\t7\r\n7\t10\r\n10\t2\r\n",
        "10;2\r2;7\r7;10\r10;2\r",
        "  10   2 \n2\t 7\n\n7 10\t\n \n10 2\n",
        "\ufeffsrc,dst\n10, 2\n2 ,7\n,\n7,10\n10,2\n",
        '"a","b"\n"10", "2"\n2,"7" \n7,10\n10,2\n',
        '% a "remark\n# two words\n10 2\n#3 4\n2 7\n  # more\n7 10\n10 2\n',
        "10 2\t1\n2 7\t1\n7 10\t1\n10 2\t1\n",
        "10;2;0,5\n2;7;1,5\n7;10;2,5\n10;2;3,5\n",
        "Target,Source\n2,10\n7,2\n10,7\n2,10\n",
        ",0,1\n0,10,2\n1,2,7\n2,7,10\n3,10,2\n",
        'u,v,note\n10,2,"x\n# no comment\n\n1,2"\n2,7,5" disk\n7,10,"a ""b"", c"\n10,2,\n',
        "10,2\n2,7\n7,10\n10,2\n".encode("utf-16"),
        gzip.compress(b"10,2\n2,7\n") + gzip.compress(b"7,10\n10,2\n"),
    ],
)
@pytest.mark.parametrize("block_bytes", [5, blocks.BLOCK_BYTES])
def test_every_spelling_gives_the_same_edges(tmp_path, monkeypatch, text, block_bytes):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    ds, _ = imported(tmp_path, edges=text)
    assert edge_list(ds) == EDGES
    assert ds.ids.tolist() == [10, 2, 7]


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_survive_the_trip_through_text(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", rng.choice([64, 500, 1 << 20]))
    spell = rng.choice([int, lambda i: 2**62 + i, "{:04}".format, 'é "{}", x;y'.format])
    ids = [spell(i) for i in rng.sample(range(1000), rng.randint(2, 30))]
    listed = ids[: rng.randint(1, len(ids))]
    x = [[rng.randint(-99, 99) / 4 for _ in range(3)] for _ in listed]
    labels = [rng.choice(["red", "dark blue"]) for _ in listed]
    edges = [(rng.choice(ids), rng.choice(ids)) for _ in range(rng.randint(1, 80))]
    split = {node: rng.choice(["train", "val", "test"]) for node in listed}
    undirected = rng.random() < 0.5

    def as_file(header, rows):
        text = io.StringIO()
        text.write(rng.choice(["", "\ufeff"]) + rng.choice(["", "# made up, for a test\n"]))
        csv.writer(
            text,
            delimiter=rng.choice(",\t; "),
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            lineterminator=rng.choice(["\n", "\r\n"]),
        ).writerows(rng.choice([[], [header]]) + list(rows))
        return rng.choice([bytes, gzip.compress])(text.getvalue().encode())

    rows = [[node, *row, label] for node, row, label in zip(listed, x, labels, strict=True)]
    ds, _ = imported(
        tmp_path,
        *["--label", "-1", *["--undirected"] * undirected],
        edges=as_file(["source", "target"], edges),
        nodes=as_file(["id", "f", "g", "h", "label"], rows),
        split=as_file(["id", "split"], split.items()),
    )

    order = list(dict.fromkeys(listed + [end for edge in edges for end in edge]))
    extra = len(order) - len(listed)
    assert ds.ids.tolist() == order
    if undirected:
        assert sorted(edge_list(ds)) == sorted({*edges, *((b, a) for a, b in edges)})
    else:
        assert edge_list(ds) == edges
    assert ds.x.local().tolist() == x + [[0, 0, 0]] * extra
    assert [ds.classes[y] if y >= 0 else None for y in ds.y.local()] == labels + [None] * extra
    for name, rows in ds.split.items():
        assert [order[row] for row in rows] == [node for node in listed if split[node] == name]


@pytest.mark.parametrize(
    "ids",
    [
        [-5, 2**53 + 1, 2**53],
        [2**64 - 1, 0, 2**63],
        ["7", "007", "8"],
        ["1", "0x10", "16"],
        ["0", "-0", "1.0"],
        ["-1", str(2**63), "2"],
        [str(2**64), "1", "2"],
        ["NA", "null", "nan"],
    ],
)
def test_ids_stay_as_written(tmp_path, ids):
    a, b, c = ids
    ds, _ = imported(tmp_path, edges=f"{a},{b}\n{b},{c}\n{c},{a}\n")
    assert ds.ids.tolist() == ids


def test_ids_may_turn_from_numbers_to_words_late(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 4096)
    text = "".join(f"{i},{i + 1}\n" for i in range(5000)) + "bob,3\n"

    ds, outcome = imported(tmp_path, edges=text)

    assert ds.ids.tolist() == [*map(str, range(5001)), "bob"]
    assert edge_list(ds)[-1] == ("bob", "3")
    assert "line 5001, column 0: 'bob' is not a plain integer" in outcome.err


def test_an_id_column_that_is_not_the_first_gets_a_warning(tmp_path):
    _, outcome = imported(tmp_path, edges="1 2\n", nodes="age,id\n1,5\n2,6\n")
    assert "ids are taken from column 0 ('age')" in outcome.err


def test_edges_sorted_by_destination_store_no_edge_ids(tmp_path):
    ds, _ = imported(tmp_path, edges="1 1\n2 1\n1 2\n")
    assert ds.graph.edge_ids is None
    assert edge_list(ds) == [(1, 1), (2, 1), (1, 2)]


@pytest.mark.parametrize(
    ("text", "flags", "edges"),
    [
        ("ann,bob\nbob,cy\n", [], [("ann", "bob"), ("bob", "cy")]),
        ("u1,p1\nu2,p2\n", [], [("u1", "p1"), ("u2", "p2")]),
        ("from,to\nann,bob\n", [], [("ann", "bob")]),
        ("ann,bob\ncy,dan\n", ["--no-header"], [("ann", "bob"), ("cy", "dan")]),
        ("ann,bob\ncy,dan\n", ["--header"], [("cy", "dan")]),
        ("Cited,Citing\ncy,dan\n", ["--src", "citing"], [("dan", "cy")]),
        ("9,1,2\n", ["--src", "-1", "--dst", "1"], [(2, 1)]),
        ("# a\tb\n1\t2\n", ["--src", "b", "--dst", "a"], [(2, 1)]),
        ("1|2\n", ["--delimiter", "|"], [(1, 2)]),
        ("New York\tRome\nRome\tSan Jose\n", [], [("New York", "Rome"), ("Rome", "San Jose")]),
        ("a,b\n#c,a\nb,a\n", ["--no-comments"], [("a", "b"), ("#c", "a"), ("b", "a")]),
        ("a,b\n#c,a\nb,a\n", ["--comments"], [("a", "b"), ("b", "a")]),
    ],
)
def test_headers_and_columns_by_evidence_or_flag(tmp_path, text, flags, edges):
    assert edge_list(imported(tmp_path, *flags, edges=text)[0]) == edges


NODES = "key,size,name,mass,kind\n5,1,five,.5,b\n3,2,three,-1e2,\n4,3,four,+7,a\n"


def test_numeric_columns_are_features_and_the_summary_says_so(tmp_path):
    ds, outcome = imported(tmp_path, "--label", "kind", edges="3 9\n8 5\n", nodes=NODES)

    assert ds.ids.tolist() == [5, 3, 4, 9, 8]
    assert ds.x.local().tolist() == [[1, 0.5], [2, -100], [3, 7], [0, 0], [0, 0]]
    assert (ds.y.local().tolist(), ds.classes) == ([1, -1, 0, -1, -1], ["a", "b"])
    assert "2 of 5 nodes are not in" in outcome.err
    assert (
        "nodes.txt: 3 rows, comma-separated, header on line 1\n"
        "  id: column 0 ('key')\n"
        "  features: column 1 ('size'), column 3 ('mass')\n"
        "  label: column 4 ('kind')\n"
        "  not used: column 2 ('name')\n"
    ) in outcome.out


@pytest.mark.parametrize(
    ("columns", "first_row"), [("mass,1", [0.5, 1]), (":2,-2", [5, 1, 0.5]), ("", None)]
)
def test_feature_columns_are_taken_in_the_order_given(tmp_path, columns, first_row):
    ds, _ = imported(tmp_path, "--feature-columns", columns, edges="3 5\n", nodes=NODES)
    assert (None if ds.x is None else ds.x.local()[0].tolist()) == first_row


def test_the_id_may_be_any_column(tmp_path):
    ds, _ = imported(tmp_path, "--id", "name", edges="four five\n", nodes=NODES)
    assert ds.ids.tolist() == ["five", "three", "four"]
    assert ds.x.local()[0].tolist() == [5, 1, 0.5]


@pytest.mark.parametrize(
    ("labels", "classes", "y", "warning"),
    [
        (["2", "0", "1"], ["0", "1", "2"], [2, 0, 1], ""),
        (["10", "9", "10.0"], ["9", "10"], [1, 0, 1], ""),
        (["0", "-1", "NaN"], ["0"], [0, -1, -1], "'-1' is taken as no label (2 of 3 rows)"),
        (["1", "-1", "1"], ["-1", "1"], [1, 0, 1], ""),
        (["EU", "NA", ""], ["EU", "NA"], [0, 1, -1], "'NA' is taken as a class"),
        (["dog", "Dog", "dog"], ["Dog", "dog"], [1, 0, 1], "another class than 'Dog'"),
        (["1", "2", "X"], ["1", "2", "X"], [0, 1, 2], "line 4, column 1 ('label')"),
    ],
)
def test_labels_become_classes(tmp_path, labels, classes, y, warning):
    nodes = "id,label\n" + "".join(f"{i},{label}\n" for i, label in enumerate(labels))
    ds, outcome = imported(tmp_path, "--label", "label", edges="0 1\n", nodes=nodes)
    assert (ds.classes, ds.y.local().tolist()) == (classes, y)
    assert warning in outcome.err if warning else outcome.err == ""


def test_split_columns_come_in_either_order_and_names_in_any_case(tmp_path):
    ds, _ = imported(tmp_path, edges="5 6\n7 8\n", split="Valid 7\nTRAIN 8\ntrain 5\n")
    assert {k: v.tolist() for k, v in ds.split.items()} == {"train": [3, 0], "val": [2], "test": []}
    assert ds.split["test"].dtype == np.int64
