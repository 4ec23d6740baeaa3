"""Ids written as floats, row numbers from 0 or 1, and the nodes that a mask or a list means."""

import os
import threading

import numpy as np
import pytest
from dataset_support import edge_list, imported, refusal, require, run

require("pyarrow")

from formats_support import npy, npz, saved  # noqa: E402

RING = "%%MatrixMarket matrix coordinate pattern general\n3 3 3\n1 2\n2 3\n3 1\n"
X = npy(np.array([[0.5], [1.5], [2.5]]))


def train_ids(dataset):
    return dataset.ids[dataset.split["train"]].tolist()


@pytest.mark.parametrize(
    "edges",
    [
        "7.0,100000.0\n100000.0,3.0\n",  # pandas, from columns that had a NaN.
        "7,100000.0\n100000,3.0\n",
        "7,1e+05\n1e+05,3\n",  # R.
        saved(np.savetxt, [[7, 100_000], [100_000, 3]]),
    ],
)
def test_ids_written_as_floats_are_the_integers_of_the_other_files(tmp_path, edges):
    ds, outcome = imported(tmp_path, edges=edges, nodes="id\n3\n7\n100000\n", split="7.0,train\n")
    assert (ds.ids.tolist(), train_ids(ds)) == ([3, 7, 100_000], [7])
    assert edge_list(ds) == [(7, 100_000), (100_000, 3)]
    assert "are taken as the integers that they equal" in outcome.err


@pytest.mark.parametrize("other", ["1", "1.5", "one", "1e5", "9007199254740993.0"])
def test_floats_beside_other_spellings_stay_as_written(tmp_path, other):
    ds, _ = imported(tmp_path, edges=f"1.0,2.0\n{other},2.0\n")
    assert ds.ids.tolist() == ["1.0", "2.0", other]


@pytest.mark.parametrize("spellings", [("1.0", "1"), ("1", "1.0")])
def test_a_change_of_spelling_is_seen_between_two_blocks(tmp_path, small_blocks, spellings):
    lines = [f"{each},".ljust(7, "5") + "\n" for each in spellings]
    ds, _ = imported(tmp_path, edges=lines[0] * 512 + lines[1] * 512)
    assert [source for source, _ in edge_list(ds)] == [e for e in spellings for _ in range(512)]


def test_a_late_word_among_floats_starts_again_or_stops_a_pipe(tmp_path, small_blocks):
    text = "1.0,2.0\n" * 600 + "two,1.0\n"
    assert imported(tmp_path, edges=text)[0].ids.tolist() == ["1.0", "2.0", "two"]

    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_text, args=[text])
    writer.start()
    outcome = run("import", tmp_path / "other.hop", "--edges", pipe)
    writer.join()
    assert outcome.status == 2
    assert "line 601, column 0" in outcome.err and "save the pipe to a file" in outcome.err


def test_row_numbers_may_count_from_one(tmp_path):
    files = {"edges": "1 3\n3 2\n", "features": X, "split": "3,train\n"}
    assert "[0, 3), got '3'" in (said := refusal(tmp_path, **files))
    assert "--first-id 1" in said

    ds, outcome = imported(tmp_path, "--first-id", "1", **files)

    assert (edge_list(ds), train_ids(ds), outcome.err) == ([(1, 3), (3, 2)], [3], "")
    assert ds.x[ds.rows([3, 1])].tolist() == [[2.5], [0.5]]
    assert "nodes: 3, whose ids are row numbers from 1" in outcome.out
    assert "[1, 4), got '0'" in refusal(tmp_path, "--first-id", "1", edges="0 1\n", features=X)
    assert "0 or 1, got 2" in refusal(tmp_path, "--first-id", "2", **files)
    assert "--first-id is not used" in imported(tmp_path, "--first-id", "1", edges="1 2\n")[1].err


@pytest.mark.parametrize(
    ("split", "flags", "row", "warns"),
    [
        ("2,train\n", [], 2, True),
        ("2,train\n0,test\n", [], 2, False),
        ("2,train\n", ["--first-id", "0"], 2, False),
        ("2,train\n", ["--first-id", "1"], 1, False),
    ],
)
def test_ids_beside_matrix_market_may_count_like_it(tmp_path, split, flags, row, warns):
    ds, outcome = imported(tmp_path, *flags, edges=RING, split=split)
    assert ds.split["train"].tolist() == [row]
    assert "--first-id 1" in outcome.err if warns else outcome.err == ""


def test_a_node_file_is_in_the_order_of_a_matrix(tmp_path):
    for ids in ([0, 1, 2], [1, 2, 3], [30, 10, 20], [1, -1, 0], ["b", "a", "c"]):
        ds, outcome = imported(tmp_path, edges=RING, nodes="id\n" + "\n".join(map(str, ids)))
        assert (edge_list(ds), outcome.err) == (list(zip(ids, ids[1:] + ids[:1], strict=True)), "")
    for nodes in (
        "id\n1\n3\n2\n",
        "id\n1.0\n3.0\n2.0\n",
        saved(np.savetxt, [1, 3, 2], header="id"),
    ):
        assert "line 3, column 0 ('id'): Expected the id 2" in refusal(
            tmp_path, edges=RING, nodes=nodes
        )


def test_a_node_file_follows_declared_row_numbers(tmp_path):
    flags = ["--num-nodes", "3", "--first-id", "1"]
    ds, outcome = imported(tmp_path, *flags, edges="1 3\n", nodes="id,f\n1,5\n2,6\n")
    assert ds.x.whole().tolist() == [[5], [6], [0]]
    assert "1 of 3 nodes are not in" in outcome.err and "first 3" in outcome.err
    said = refusal(tmp_path, *flags, edges="1 3\n", nodes="id,f\n2,5\n1,6\n")
    assert "line 2, column 0 ('id'): Expected the id 1" in said


def masked(mask):
    return npz(train_mask=np.array(mask, bool))


@pytest.mark.parametrize(
    ("files", "mask", "ids"),
    [
        ({"edges": "2 1\n1 0\n"}, [1, 0, 0], [0]),
        ({"edges": "2 1\n1 3\n"}, [0, 1, 0, 0], [1]),
        ({"edges": "1 2\n", "nodes": "id\n1\n2\n3\n"}, [0, 1, 0], [2]),
        ({"edges": "1 0\n", "nodes": "id\n1\n0\n9\n"}, [1, 0, 0], [1]),
        ({"edges": "a b\nb a\n", "nodes": "id\nb\na\n"}, [0, 1], ["a"]),
        ({"edges": RING}, [0, 0, 1], [2]),
    ],
)
def test_a_mask_goes_by_row_or_else_by_id(tmp_path, files, mask, ids):
    ds, outcome = imported(tmp_path, **files, split=masked(mask))
    assert (train_ids(ds), outcome.err) == (ids, "")


@pytest.mark.parametrize(
    ("files", "mask", "message"),
    [
        ({"edges": RING}, [0, 1], "a mask of 3 nodes, got one of 2"),
        ({"edges": RING}, [0, 0, 0, 1], "a mask of 3 nodes, got one of 4"),
        ({"edges": "1 2\n2 3\n"}, [0, 1, 0], "each id from 0 to the largest"),
        ({"edges": "1 4\n"}, [0, 1, 0, 0], "each id from 0 to the largest"),
        ({"edges": "0 1\n", "nodes": "id\n0\n2\n1\n"}, [0, 1, 0], "by row or by id"),
    ],
)
def test_a_mask_that_may_mean_other_nodes_is_refused(tmp_path, files, mask, message):
    assert message in refusal(tmp_path, **files, split=masked(mask))


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        ("train.txt", "ann\n12\n", ["ann", "12"]),
        ("train.txt", "paper\n12\n", ["12"]),
        ("train.txt", "id\nbob\n", ["bob"]),
        ("train_mask.txt", "mask\nFalse\nTrue\nFalse\n", ["12"]),
        ("train_mask.txt", "True\nFalse\nFalse\n", ["ann"]),
    ],
)
def test_the_first_line_of_a_list_is_a_header_only_if_it_is_no_node(tmp_path, name, text, ids):
    (tmp_path / name).write_text(text)
    files = {"edges": "ann 12\n12 ann\n", "nodes": "id\nann\n12\nbob\n"}
    assert train_ids(imported(tmp_path, "--split", tmp_path / name, **files)[0]) == ids
