"""Typed graphs, and imports in little memory."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest
from dataset_support import require, run

import hopstore as hs

require("pyarrow", "yaml")


def import_schema(folder, schema, *flags):
    (folder / "graph.yaml").write_text(schema if isinstance(schema, str) else json.dumps(schema))
    return run("import", folder / "out.hop", "--schema", folder / "graph.yaml", *flags)


def stored_edges(ds, kind, keys):
    """(source id, destination id, weight, time, feature) by edge id, with 0 for what it lacks."""
    edges, every = ds[kind], np.arange(ds[kind].num_edges)
    src, dst = edges.graph.to_edges()
    tables = {"weight": edges.weight, "time": edges.time, "edge-features": edges.edge_attr}
    values = [t[every].ravel() if key in keys else 0 * every for key, t in tables.items()]
    columns = [ds[kind[0]].ids[src], ds[kind[2]].ids[dst], *values]
    return list(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize("seed", range(24))
def test_random_typed_graphs_equal_a_plain_loop(tmp_path, monkeypatch, small_blocks, seed):
    from hopstore.io.importing import importer

    rng = random.Random(seed)
    monkeypatch.setattr(importer, "_LEAST_MEMORY", 0)
    spell = {"a": int, "b": rng.choice([lambda i: 7**20 + i, "b{}".format])}
    schema, listed, order = {"edges": []}, [], {"a": {}, "b": {}}
    for number, ends in enumerate([("a", "a"), ("a", "b"), ("b", "a")]):
        keys = {key: key[0] for key in ("weight", "time", "edge-features") if rng.random() < 0.5}
        rows = [
            (
                *(spell[end](int(rng.random() ** 4 * 3000)) for end in ends),
                *(rng.randrange(50) * (key in keys) for key in ("weight", "time", "edge-features")),
            )
            for _ in range(rng.randint(1, 400))
        ]
        cut = rng.randint(0, len(rows))
        for part, some in enumerate([rows[:cut], rows[cut:]]):
            lines = [",".join(map(str, row)) + "\n" for row in [("src", "dst", *"wte"), *some]]
            (tmp_path / f"{number}-{part}.csv").write_text("".join(lines))
        for row in rows:
            for end, name in zip(ends, row, strict=False):
                order[end].setdefault(name)
        way = rng.choice(["undirected" if number == 0 else "reverse", "reverse", None])
        kind = (ends[0], f"r{number}", ends[1])
        schema["edges"].append({"type": kind, "files": f"{number}-*.csv", **keys})
        schema["edges"][-1] |= {way: True} if way else {}
        listed.append((kind, keys, way, rows))

    outcome = import_schema(tmp_path, schema, "--memory", rng.choice(["100KB", "1GiB"]))

    assert outcome.status == 0, outcome.err
    assert run("verify", tmp_path / "out.hop").status == 0
    ds = hs.open(tmp_path / "out.hop")
    assert {name: ds[name].ids.tolist() for name in order} == {k: list(v) for k, v in order.items()}
    for kind, keys, way, rows in listed:
        mirrored = [(b, a, *values) for a, b, *values in rows]
        pairs = {frozenset(row[:2]) if way == "undirected" else row[:2] for row in rows}
        assert (
            f"{' '.join(kind)}: {len(rows)} read, {len(rows) - len(pairs)} repeated" in outcome.out
        )
        if way != "undirected":
            assert stored_edges(ds, kind, keys) == rows
        elif "time" in keys:
            both = rows + [row for row in mirrored if row[0] != row[1]]
            assert sorted(stored_edges(ds, kind, keys)) == sorted(both)
        else:
            firsts = {}
            for row in (each for pair in zip(rows, mirrored, strict=True) for each in pair):
                firsts.setdefault(row[:2], row)
            assert sorted(stored_edges(ds, kind, keys)) == sorted(firsts.values())
        if way == "reverse":
            assert stored_edges(ds, (kind[2], f"rev_{kind[1]}", kind[0]), keys) == mirrored


def test_a_schema_reads_slices_and_words_as_written(tmp_path):
    (tmp_path / "no.csv").write_text("1,2,3,4\n")
    (tmp_path / "e.csv").write_text("1,5\n")
    (tmp_path / "none.csv").write_text("src,dst\n")
    schema = """
    nodes:
      no: {files: no.csv, feature_columns: 1:3, header: false}
      on:
    edges:
      - {type: [no, to, on], files: e.csv, reverse: from}
      - {type: [on, to, on], files: none.csv}
    """

    outcome = import_schema(tmp_path, schema)

    assert outcome.status == 0, outcome.err
    ds = hs.open(tmp_path / "out.hop")
    assert ds["no"].x.whole().tolist() == [[2, 3]]
    assert (ds["on", "from", "no"].num_edges, ds["on", "to", "on"].num_edges) == (1, 0)


EDGE = "{type: [a, to, b], files: e.csv"


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("", "Expected keys with values, got None"),
        ("edges: [", "graph.yaml, line 1: Expected a schema in YAML"),
        ("edges: !!python/object/apply:os.getcwd []", "Expected a schema in YAML"),
        ("nodes: {a: {}}\nnodes: {}", "line 2: Expected a schema in YAML, got: nodes twice"),
        ("edges: []", "at least one edge type"),
        ("edges: [{type: [a, b], files: e.csv}]", "edges[0]: Expected type to be"),
        ("edges: [{type: [a, to, b]}]", "Expected files, got none"),
        (f"edges: [{EDGE}, wieght: 2}}]", "got 'wieght'. Is 'weight' meant?"),
        (f"edges: [{EDGE}, undirected: maybe}}]", "undirected to be true or false, got 'maybe'"),
        (f"edges: [{EDGE}, undirected: true}}]", "undirected edges within one node type"),
        (f"edges: [{EDGE}}}, {EDGE}}}]", "each edge type once"),
        (f"nodes: {{a: }}\nedges: [{EDGE}}}]", "one of the node types ['a'], got 'b'"),
        ("edges: [{type: [a, to, b], files: [e.csv, 'e.*']}]", "e.csv twice"),
        (
            f"edges: [{EDGE}, time: 2}}, {{type: [b, to, a], files: e.csv, time: 3}}]",
            "column 2: Expected times that compare with the microseconds of",
        ),
    ],
)
def test_bad_schemas(tmp_path, schema, message):
    (tmp_path / "e.csv").write_text("1,2,3,4.5\n")
    outcome = import_schema(tmp_path, schema)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err


def test_a_schema_takes_no_flags_about_files(tmp_path):
    assert "got --src as well" in import_schema(tmp_path, "", "--src", "0").err


def test_an_import_stays_within_its_memory(tmp_path):
    """Sorting these edges in memory would take more than the limit."""
    ends = np.random.default_rng(0).integers(1 << 20, size=(100_000, 2))
    with (tmp_path / "edges.csv").open("w") as file:
        file.writelines(["".join(f"{a},{b}\n" for a, b in ends.tolist())] * 120)
    code = (
        "import sys; from hopstore.cli import main; assert main() == 0\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    flags = [
        "import",
        tmp_path / "out.hop",
        "--edges",
        tmp_path / "edges.csv",
        "--memory",
        "256MiB",
    ]

    done = subprocess.run([sys.executable, "-c", code, *flags], capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert f"12,000,000 read, {12_000_000 - len(np.unique(ends, axis=0)):,} repeated" in done.stdout
    assert int(done.stdout.split()[-1]) <= 256 << 10
