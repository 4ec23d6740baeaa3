"""Weights, times, edge features and `--features`, from text."""

import os
import threading
from datetime import datetime, timezone

import numpy as np
import pytest
from dataset_support import imported, refusal, require, run

import hopstore as hs

require("pyarrow")


def microseconds(*parts):
    return round(datetime(*parts, tzinfo=timezone.utc).timestamp() * 1e6)


def with_column(values):
    return "src,dst,v\n" + "".join(f"{i},0,{value}\n" for i, value in enumerate(values))


@pytest.mark.parametrize(
    ("values", "flags", "times", "unit"),
    [
        (["5", "-3", str(2**62 + 1)], [], [5, -3, 2**62 + 1], None),
        (["2019.0", "2020.00", "+7"], [], [2019, 2020, 7], None),
        (["1289241911.72836", "2", "-.5"], [], [1289241911728360, 2_000_000, -500_000], "us"),
        (["3", "1.5"], ["--time-unit", "ms"], [3000, 1500], "us"),
        (["1999"], ["--time-unit", "ns"], [1], "us"),
        (["2020-02-29", "1969-12-31"], [], [microseconds(2020, 2, 29), -86_400_000_000], "us"),
        (
            ["2020-01-01T02:00:00+02:00", "2020/1/1 0:00", "2020-01-01 00:00:00.1234569Z"],
            [],
            [microseconds(2020, 1, 1) + late for late in (0, 0, 123456)],
            "us",
        ),
        (["01/02/2020"], ["--time-format", "%d/%m/%Y"], [microseconds(2020, 2, 1)], "us"),
        (["2024.10"], ["--time-format", "%Y.%m"], [microseconds(2024, 10, 1)], "us"),
        (["20200201"], ["--time-format", "%Y%m%d"], [microseconds(2020, 2, 1)], "us"),
    ],
)
def test_times(tmp_path, values, flags, times, unit):
    ds, _ = imported(tmp_path, "--time", "v", *flags, edges=with_column(values))
    assert (ds.time[np.arange(len(times))].tolist(), ds.time_unit) == (times, unit)
    assert ds.graph.times.whole().tolist() == sorted(times)


def test_a_late_fraction_makes_all_times_seconds_or_stops_a_pipe(tmp_path, small_blocks):
    text = with_column([*range(3000), 0.25])

    ds, _ = imported(tmp_path, "--time", "v", edges=text)
    assert ds.time[np.arange(3001)].tolist() == [*range(0, 3 * 10**9, 10**6), 250_000]

    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_text, args=[text])
    writer.start()
    outcome = run("import", tmp_path / "other.hop", "--edges", pipe, "--time", "v")
    writer.join()
    assert outcome.status == 2
    assert "line 3002, column 2 ('v')" in outcome.err and "--time-unit s" in outcome.err


@pytest.mark.parametrize(
    ("flags", "values", "message"),
    [
        (["--time", "v"], ["1", "soon"], "line 3, column 2 ('v'): Expected a number"),
        (["--time", "v"], ["1", ""], "line 3, column 2 ('v'): Expected a number"),
        (["--time", "v"], ["2020-01-01", "5"], "line 3, column 2 ('v'): Expected times that"),
        (["--time", "v"], ["2021-02-29"], "got '2021-02-29'"),
        (["--time", "v"], ["01/02/2020"], "--time-format"),
        (["--time", "v", "--time-format", "%d/%m/%Y"], ["30/02/2020"], "a date like"),
        (["--time", "v"], [str(2**63)], "a time that is an int64"),
        (["--time", "v"], ["1700000000000000.5"], "microseconds fit 64 bits"),
        (["--time", "v", "--time-unit", "h"], ["1"], "--time-unit to be in"),
        (["--time-unit", "s"], ["1"], "--time along with"),
        (["--time", "when"], ["1"], "['src', 'dst', 'v'], got 'when'"),
        (["--weight", "v"], ["1", "-2"], "line 3, column 2 ('v'): Expected a finite weight"),
        (["--weight", "v"], ["inf"], "a finite weight"),
        (["--weight", "v"], ["1", "heavy"], "line 3, column 2 ('v'): Expected a number"),
        (["--edge-features", "v", "--dtype", "float16"], ["1", "7e4"], "line 3, column 2 ('v')"),
        (["--edge-features", "v", "--dtype", "bfloat16"], ["nan"], "bfloat16 can hold"),
        (["--dtype", "int8"], ["1"], "--dtype to be in"),
        (["--memory", "lots"], ["1"], "--memory to be a size"),
        (
            ["--num-nodes", "2"],
            ["1"] * 3,
            "line 4, column 0 ('src'): Expected a row number in [0, 2)",
        ),
        (["--num-nodes", str(10**15)], ["1"], "at most 4,294,967,295 nodes"),
    ],
)
def test_bad_values(tmp_path, flags, values, message):
    assert message in refusal(tmp_path, *flags, edges=with_column(values))


@pytest.mark.parametrize(
    ("weights", "dtype"),
    [([0.5, 0, 3], "float32"), ([1e-50, 1], "float64"), ([2**24 + 1], "float64")],
)
def test_weights_are_as_wide_as_they_need(tmp_path, weights, dtype):
    ds, _ = imported(tmp_path, "--weight", "v", edges=with_column(weights))
    assert (ds.weight[np.arange(len(weights))].tolist(), ds.weight.dtype) == (weights, dtype)


def test_a_leading_time_is_not_taken_for_an_end(tmp_path):
    ds, _ = imported(tmp_path, "--time", "0", edges="100 1 2\n")
    assert ds.ids.tolist() == [1, 2]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_dtype_rounds_features_to_nearest(tmp_path, dtype):
    import torch

    x = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
    nodes = "".join(f"{i},{','.join(map(repr, row))}\n" for i, row in enumerate(x.tolist()))
    ds, _ = imported(tmp_path, "--dtype", dtype, edges="0 20\n", nodes=nodes)

    expected = torch.cat([torch.from_numpy(x), torch.zeros(1, 3)]).to(getattr(torch, dtype))
    assert ds.x.dtype == dtype
    assert torch.equal(ds.x[torch.arange(21)], expected)


def test_bare_features_make_ids_row_numbers(tmp_path):
    ds, outcome = imported(tmp_path, edges="2 0\n", features="0.5 1\n1.5 2\n2.5 3\n4.5 4\n")
    assert ds.graph.to_edges().tolist() == [[2], [0]]
    assert ds.x.whole()[:, 1].tolist() == [1, 2, 3, 4]
    assert "nodes: 4, whose ids are row numbers" in outcome.out


def test_bare_features_follow_the_node_file(tmp_path):
    nodes = "id,age,label\nb,5,x\na,6,y\n"
    ds, _ = imported(
        tmp_path, "--label", "label", edges="a c\n", nodes=nodes, features="1.5\n2.5\n"
    )
    assert (ds.ids.tolist(), ds.x.whole().tolist()) == (["b", "a", "c"], [[1.5], [2.5], [0]])


def test_features_with_ids_find_their_nodes(tmp_path):
    features = "f,node_id,g\n1,9,2\n3,5,4\n5,7,6\n"
    ds, outcome = imported(tmp_path, edges="5 6\n6 9\n", features=features)
    assert ds.ids.tolist() == [5, 6, 9, 7]
    assert ds.x.whole().tolist() == [[3, 4], [0, 0], [1, 2], [5, 6]]
    assert "1 of 4 nodes get zero features" in outcome.err
    assert "1 ids are in no other file, first 7" in outcome.err


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"features": "2.0,0.5\n0.0,1.5\n1.0,2.5\n"}, "--features-id COL"),
        ({"features": "2,0.5\n0,1.5\n1,2.5\n"}, "--features-id COL"),
        (
            {"features": "id,f\n1,2\n0,2\n1,3\n"},
            "line 4, column 0 ('id'): Expected each node id once",
        ),
        ({"features": "0.5\n"}, "line 1, column 1: Expected a row number in [0, 1), got '1'"),
        ({"features": "0.5\n", "nodes": "0\n1\n"}, "each of the 2 listed nodes, got 1"),
        ({"features": "0.5,1\n0.5,x\n"}, "line 2, column 1: Expected a number"),
    ],
)
def test_bad_features(tmp_path, files, message):
    assert message in refusal(tmp_path, edges="0 1\n", **files)


def test_targets_and_node_times(tmp_path):
    nodes = "id,f,a,b,year\n1,9,0.5,,2001\n2,8,1,2,1999\n"
    flags = ["--targets", "a,b", "--node-time", "year"]

    ds, _ = imported(tmp_path, *flags, edges="1 2\n", nodes=nodes)

    np.testing.assert_array_equal(ds.y.whole(), [[0.5, np.nan], [1, 2]])
    assert (ds.x.whole().tolist(), ds.node_time.whole().tolist()) == ([[9], [8]], [2001, 1999])
    assert "got none for 3" in refusal(tmp_path, *flags, edges="1 3\n", nodes=nodes)


def test_a_split_may_be_a_column_of_the_node_file(tmp_path):
    nodes = "id,f,set\n7,1,test\n8,2,\n9,3,train\n"
    ds, _ = imported(tmp_path, edges="7 8\n", nodes=nodes, split=nodes)
    assert [rows.tolist() for rows in ds.split.values()] == [[2], [], [0]]


def test_files_of_3_0_and_4_rows_give_7_in_their_order(tmp_path):
    for name, rows in (("p2", range(3)), ("p9", []), ("p10", range(3, 7))):
        (tmp_path / f"{name}.e").write_text("".join(f"{i},0\n" for i in rows))
        (tmp_path / f"{name}.x").write_text("f,g\n" + "".join(f"{i}.5,1\n" for i in rows))
    listed = [tmp_path / f"{name}.e" for name in ("p2", "p9", "p10")]

    outcome = run("import", "--features", tmp_path / "*.x", "--edges", *listed, tmp_path / "g.hop")

    assert outcome.status == 0, outcome.err
    ds = hs.open(tmp_path / "g.hop")
    assert ds.graph.to_edges()[0].tolist() == list(range(7))
    assert ds.x.whole()[:, 0].tolist() == [i + 0.5 for i in range(7)]


def test_several_node_files_are_matched_by_name(tmp_path):
    def attempt(second):
        (tmp_path / "1.n").write_text("id,f,g,kind\n1,2,3,cat\n")
        (tmp_path / "2.n").write_text(second)
        (tmp_path / "edges").write_text("1 4\n")
        flags = ["--edges", tmp_path / "edges", "--nodes", tmp_path / "*.n", "--label", "kind"]
        return run("import", tmp_path / "out.hop", *flags)

    assert "1 nodes without a label" in attempt("G,id,f\n6,4,5\n").out
    ds = hs.open(tmp_path / "out.hop")
    assert (ds.x.whole().tolist(), ds.y.whole().tolist()) == ([[2, 3], [5, 6]], [0, -1])
    assert "['f', 'g'], got ['f', 'h']" in attempt("id,f,h\n4,5,6\n").err
    assert f"repeated from {tmp_path / '1.n'}, line 2" in attempt("id,f,g\n1,5,6\n").err


def test_only_some_node_files_need_have_targets(tmp_path):
    for name, text in enumerate(["id,f\n1,5\n", "id,f,price\n2,6,.5\n", "id,f,Prize\n3,7,x\n"]):
        (tmp_path / f"{name}.n").write_text(text)
    flags = ["--nodes", tmp_path / "*.n", "--feature-columns", "f", "--targets"]

    ds, outcome = imported(tmp_path, *flags, "price", edges="1 2\n")

    np.testing.assert_array_equal(ds.y.whole(), [[np.nan], [0.5], [np.nan]])
    assert outcome.out.count("no column 'price': 1 nodes without a label") == 2
    assert "it has column 2 ('Prize') but no column 'price'" in outcome.err
    assert "got 'cost'" in refusal(tmp_path, *flags, "cost", edges="1 2\n")
    assert "got 'cost'" in refusal(tmp_path, *flags, "price,cost", edges="1 2\n")
