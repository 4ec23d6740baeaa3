"""The command line's contract: streams, exit statuses, `info` and `verify`."""

import io
import json
import re
import subprocess
import sys
from contextlib import redirect_stdout

import numpy as np
import pytest
from dataset_support import require, run, write_random
from stored_support import FORMAT_V1_TYPED, random_typed

import hopstore as hs
from hopstore.io import describe, scanning

require("typer", "rich", "pyarrow")


def hopstore(*args, **options):
    command = [sys.executable, "-m", "hopstore", *args]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_version():
    outcome = run("--version")
    assert outcome.status == 0
    assert re.fullmatch(r"hopstore \d+\.\d+\S*\n", outcome.out)


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from hopstore.cli import main; main(['--help']);"
        "print(sorted({'pyarrow', 'torch'} & set(sys.modules)))"
    )
    out = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert all(command in out for command in ("import", "info", "verify"))
    assert out.endswith("[]\n")


def test_help_for_train_waits_for_no_rank(monkeypatch):
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "HOPSTORE_TIMEOUT": "0.1"}.items():
        monkeypatch.setenv(name, value)
    outcome = run("train", "--help")
    assert outcome.status == 0 and "--fanout" in outcome.out


def test_an_unknown_flag_exits_2():
    outcome = run("info", "d.hop", "--colour")
    assert (outcome.status, outcome.out) == (2, "")
    assert "No such option" in outcome.err


def test_a_process_reports_bad_input_in_one_line(tmp_path):
    done = hopstore("info", tmp_path / "none.hop")
    assert (done.returncode, done.stdout) == (2, "")
    assert re.fullmatch(r"error: \[open\] .*none.hop.*\n", done.stderr)


def test_a_process_imports_from_a_pipe(tmp_path):
    done = hopstore("import", "a/b.hop", "--edges", "/dev/stdin", input="1 2\n2 3\n", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("Wrote a/b.hop: 3 nodes, 2 edges\n")
    assert hs.open(tmp_path / "a" / "b.hop").ids.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "kind",
    [
        ValueError,
        IndexError,
        KeyError,
        TypeError,
        OSError,
        MemoryError,
        NotImplementedError,
        ImportError,
        hs.GpuError,
    ],
)
def test_each_kind_of_bad_input_exits_2_with_its_message(monkeypatch, kind):
    def fail(path):
        raise kind("[open] Expected this, got that.")

    monkeypatch.setattr(describe, "describe", fail)
    assert run("info", "d.hop") == (2, "", "error: [open] Expected this, got that.\n")


def test_info_json_matches_numpy(tmp_path):
    given = write_random(tmp_path / "d.hop")
    outcome = run("info", tmp_path / "d.hop", "--json")
    facts = json.loads(outcome.out)

    assert (facts["num_nodes"], facts["num_edges"]) == (50, 400)
    for side, ends in (("in", given["dst"]), ("out", given["src"])):
        degrees = np.bincount(ends, minlength=50)
        spread = {"min": degrees.min(), "median": np.median(degrees), "max": degrees.max()}
        assert facts["degrees"][side] == {**spread, "mean": 8}
    assert facts["tables"]["x"]["shape"] == [50, 3]
    assert facts["bytes"] == sum(p.stat().st_size for p in (tmp_path / "d.hop").glob("*0.*"))
    assert facts["classes"] == ["a", "b", "c"]
    assert facts["class_sizes"] == [int((given["y"] == i).sum()) for i in range(3)]
    assert facts["splits"] == {"train": 10, "val": 5, "test": 5}


def test_info_and_verify_print_to_standard_output(tmp_path):
    write_random(tmp_path / "d.hop")
    info, verify = run("info", tmp_path / "d.hop"), run("verify", tmp_path / "d.hop")

    assert (info.status, info.err, verify.status, verify.err) == (0, "", 0, "")
    assert "edges       400\n" in info.out
    assert "train 10, val 5, test 5" in info.out
    assert "OK" in verify.out


def test_info_counts_each_type_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "_CHUNK", 7)
    monkeypatch.setattr(describe, "_CHUNK", 5)
    data = random_typed(0)
    hs.save(data, tmp_path / "d.hop", time_unit="s")
    facts = json.loads(run("info", tmp_path / "d.hop", "--json").out)

    def check(degrees, own):
        for side, values in own.items():
            spread = {"min": values.min(), "median": np.median(values), "max": values.max()}
            assert degrees[side] == {**spread, "mean": values.mean()}
            counts = [((b["min"] <= values) & (values <= b["max"])).sum() for b in degrees["bins"]]
            assert [each[side] for each in degrees["bins"]] == counts
            assert sum(counts) == len(values)

    totals = {s: {t: np.zeros(n) for t, n in data.num_nodes_dict.items()} for s in ("out", "in")}
    for found, (key, store) in zip(facts["edge_types"], data.edge_items(), strict=True):
        own = {}
        for side, end, ids in zip(totals, key[::2], store.edge_index.numpy(), strict=True):
            own[side] = np.bincount(ids, minlength=data[end].num_nodes)
            totals[side][end] += own[side]
        assert (found["type"], found["num_edges"]) == (list(key), store.num_edges)
        check(found["degrees"], own)
        for name, attr in (("weight", "edge_weight"), ("time", "time")):
            values = store.get(attr)
            ends = None if values is None else {"min": values.min(), "max": values.max()}
            assert found[name] == ends
    every = {side: np.concatenate(list(by_type.values())) for side, by_type in totals.items()}
    check(facts["degrees"], every)
    assert facts["degrees"]["isolated"] == (every["in"] + every["out"] == 0).sum()
    assert (facts["num_nodes"], facts["num_edges"]) == (data.num_nodes, data.num_edges)
    assert facts["node_types"][1]["num_labelled"] == (~data["item"].y.isnan().all(1)).sum()


def test_info_draws_degrees_in_what_the_terminal_can_show():
    from hopstore.cli import main

    for encoding, bar in (("utf-8", "█"), ("ascii", "#"), ("cp437", "#")):
        with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding)) as out:
            assert main(["info", str(FORMAT_V1_TYPED)]) == 0
        out.seek(0)
        text = out.read()
        assert re.search(rf"\n +2-3  \d {bar}+\S* +\d {bar}", text)
        assert "\\u" not in text
    assert "user rates item: 4 edges" in text
    assert "weights     0 to 2.5" in text
    assert "10 to 86400 s (1970-01-01 00:00:10 to 1970-01-02 00:00:00 UTC)" in text


def test_bench_measures_one_type_of_a_typed_dataset_or_says_what_to_do():
    facts = json.loads(run("bench", FORMAT_V1_TYPED, "--batches", 1, "--json").out)
    assert (facts["edge_type"], facts["num_edges"]) == (["user", "follows", "user"], 2)

    for name in ("rates", "user,rates,item"):
        outcome = run("bench", FORMAT_V1_TYPED, "--edge-type", name)
        assert outcome.status == 2 and "Pass --edge-type user,follows,user" in outcome.err
