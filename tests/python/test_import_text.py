"""A text file as people really save it gives the same dataset as a clean one."""

import bz2
import gzip
import lzma
import os
import random
import threading

import pytest
from dataset_support import contents, edge_list, run, run_import

import hopstore as hs

pa = pytest.importorskip("pyarrow")
blocks = pytest.importorskip("hopstore.io.sheets.text.blocks")

COMPRESSORS = [
    gzip.compress,
    bz2.compress,
    lambda data: lzma.compress(data, preset=0),
    lambda data: pa.compress(data, "zstd", asbytes=True),
]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]
TITLES = ["Exported from the lab notebook", "Données de l'année", "Report, version 2"]


def imported(folder, *flags, **files):
    outcome = run_import(folder, *flags, **files)
    assert outcome.status == 0, (outcome.err, files)
    return hs.open(folder / "out.hop"), outcome


def quoted(field):
    return '"' + field.replace('"', '""') + '"'


def clean(header, rows):
    return "".join(",".join(quoted(str(each)) for each in row) + "\n" for row in [header, *rows])


def untidy(rng, header, rows, *, needs_header):
    """The same table, with a random choice of habits."""

    def chance(share=0.3):
        return rng.random() < share

    mark = rng.choice(",;\t ")
    has_commas, quotes_all, pads, has_gaps = mark != "," and chance(0.5), *(chance() for _ in "abc")
    end = mark * chance(0.2)

    def line(row):
        fields = [str(v).replace(".", ",") if has_commas and type(v) is float else v for v in row]
        fields = [
            quoted(v) if type(v) is str and (quotes_all or {*v} & {mark, '"'}) else str(v)
            for v in fields
        ]
        pad = " " * (pads and mark != " ")
        return mark.join(pad * rng.randint(0, 2) + each + pad for each in fields) + end

    lines = [f"sep={mark}"] * (mark in ",;" and chance(0.2))
    if needs_header or chance(0.6):
        for title in rng.sample(TITLES, rng.choice([0, 0, 1, 3])):
            padding = mark * (len(header) - 1) * chance(0.5)
            lines += [(quoted(title) if mark in title else title) + padding] + [""] * chance()
        lines.append(line(map(rng.choice([str, str.upper, str.title]), header)))
    for row in rows:
        if has_gaps and chance():
            lines.append(rng.choice(["", "  ", mark * (len(header) - 1), '# a "remark', "% more"]))
        lines.append(line(row))
    newline = rng.choice(["\n", "\r\n", "\r"])
    text = newline.join(lines) + newline * chance(0.8)
    data = text.encode(rng.choice([*ENCODINGS, *["utf-8", "cp1252"] * 3]))
    if chance(0.5):
        compress, cut = rng.choice(COMPRESSORS), rng.randint(0, len(data))
        data = compress(data[:cut]) + compress(data[cut:])
    return data


def test_any_mix_of_habits_gives_the_clean_dataset(tmp_path, monkeypatch):
    for seed in range(20):
        rng = random.Random(seed)
        spell = rng.choice([int, int, lambda i: 2**63 + i, "{:04}".format, 'é "{}", x;y'.format])
        ids = [spell(i) for i in rng.sample(range(1000), rng.randint(4, 20))]
        nodes = [[i, rng.randint(-99, 99) / 4, rng.randint(0, 9), rng.choice("aé")] for i in ids]
        edges = [
            [*rng.choices(ids, k=2), rng.randint(0, 99) / 4, rng.randint(0, 2**60)]
            for _ in range(rng.randint(3, 60))
        ]
        tables = {
            "nodes": (["id", "size", "age", "label"], nodes),
            "edges": (["source", "target", "weight", "time"], edges),
            "split": (["id", "split"], [[i, rng.choice(["train", "test"])] for i in ids]),
        }
        by_name = rng.random() < 0.5
        columns = ("label", "weight", "time") if by_name else ("-1", "2", "3")
        flags = [f"--{n}={c}" for n, c in zip(("label", "weight", "time"), columns, strict=True)]
        ds, _ = imported(tmp_path, *flags, **{role: clean(*t) for role, t in tables.items()})
        assert edge_list(ds) == [tuple(edge[:2]) for edge in edges]
        assert ds.x.local().tolist() == [node[1:3] for node in nodes]
        expected = contents(tmp_path / "out.hop")

        files = {role: untidy(rng, *t, needs_header=by_name) for role, t in tables.items()}
        with monkeypatch.context() as patch:
            patch.setattr(blocks, "BLOCK_BYTES", rng.choice([100, 400, 1 << 16]))
            patch.setattr(blocks, "TOP_BYTES", rng.choice([500, 1 << 16]))
            outcome = run_import(tmp_path, *flags, **files)
        assert outcome.status == 0, (seed, outcome.err)
        assert contents(tmp_path / "out.hop") == expected, (seed, outcome.out)


def test_titles_are_skipped_and_counted(tmp_path):
    for text, flags, count in [
        ("My graph\nsrc,dst\n1,2\n", [], 1),
        ("My graph,\n,\nMade by,me\nsrc,dst\n1,2\n", [], 3),
        ("Edges\na;b\n1;2\n", [], 1),
        ("My graph\nsrc dst\n1 2\n", [], 1),
        ("Edges of my graph\n1 2\n", [], 1),
        ('A 5" title, with "quotes\n\nsrc\tdst\n1\t2\n', [], 1),
        ("sep=|\nsrc|dst\n1|2\n", [], 1),
        ("7,7\n\n8,8\n1,2\n", ["--skip", "3"], 3),
    ]:
        ds, outcome = imported(tmp_path, *flags, edges=text)
        assert edge_list(ds) == [(1, 2)], text
        assert f"lines skipped at the top: {count}" in outcome.out, text


def test_a_late_latin_1_byte_is_read_and_the_guess_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "TOP_BYTES", 64)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 64)
    text = "1,2\n" * 100 + "Zoë,€\n"

    ds, outcome = imported(tmp_path, edges=text.encode("cp1252"))

    assert edge_list(ds)[-1] == ("Zoë", "€")
    assert "Windows-1252 (a guess)" in outcome.out
    assert "line 101: the text is not UTF-8" in outcome.err


def test_a_named_encoding_is_no_guess(tmp_path):
    for name, word in [("cp1251", "Оля"), ("shift_jis", "表"), ("utf-16", "é"), ("latin-1", "Ã©")]:
        text = f"src|dst\n{word}|b\n".encode(name)
        ds, outcome = imported(tmp_path, "--encoding", name, edges=text)
        assert (edge_list(ds), outcome.err) == ([(word, "b")], "")


def test_decimal_marks_by_evidence_or_flag(tmp_path):
    for rows, flag, values in [
        ("1;1,234\n2;0,5", None, [1.234, 0.5]),
        ("n1;0,5\nn2;1,5", None, [0.5, 1.5]),
        ("n1;p q;0,5\nn2;r;1,5", None, [0.5, 1.5]),
        ("1\t-1,5e1\n2\t3", None, [-15, 3]),
        ('1,"2,5"\n2,3', None, [2.5, 3]),
        ("1\t1.234\n2\t3", None, [1.234, 3]),
        ("1;1,234\n2;3", "comma", [1.234, 3]),
        ("1;1,234\n2;1,000,000.5", "point", [1234, 1000000.5]),
        ("1;1.234\n2;1.234,5", "comma", [1234, 1234.5]),
        ("1 0,5\n2 1,5", "comma", [0.5, 1.5]),
    ]:
        flags = ["--nodes-decimal", flag] if flag else []
        ds, _ = imported(tmp_path, "--dtype", "float64", *flags, edges="1 2\n", nodes=rows)
        assert ds.x.local()[:2, 0].tolist() == values, rows


def test_features_may_be_a_bare_table(tmp_path):
    for text, flags, x in [
        ("0.5\n1.5\n", [], [[0.5], [1.5]]),
        ("size\n0.5\n1.5\n\n", [], [[0.5], [1.5]]),
        ("0,5\n1,5\n", ["--features-decimal", "comma"], [[0.5], [1.5]]),
        ("-0,5\n1,5\n", [], [[-0.5], [1.5]]),
        ("0,5;1\n1,5;2\n", [], [[0.5, 1], [1.5, 2]]),
        ("# f g\n5.0e-01 1.0e+00\n1.5e+00 2.0e+00\n", [], [[0.5, 1], [1.5, 2]]),
        ("0,1\n0.5,1.0\n1.5,2.0\n", ["--features-header"], [[0.5, 1], [1.5, 2]]),
    ]:
        ds, outcome = imported(tmp_path, *flags, edges="0 1\n", features=text)
        assert (ds.x.local().tolist(), outcome.err) == (x, ""), text
    _, outcome = imported(tmp_path, edges="0 1\n", features="0.5\n\n1.5\n")
    assert "line 2: a blank row is skipped" in outcome.err


def test_konect_and_snap_layouts(tmp_path):
    text = "% sym positive\n% 3 3 3\n1 2\t5 100 \n2\t3 1\n3 1\n"
    ds, outcome = imported(tmp_path, edges=text)
    assert edge_list(ds) == [(1, 2), (2, 3), (3, 1)]
    assert "--undirected" in outcome.err
    assert "line 5, column 2" in run_import(tmp_path, "--weight", "2", edges=text).err
    assert "bipartite" in run_import(tmp_path, edges="% bip unweighted\n1 1\n").err
    assert imported(tmp_path, edges="% asym unweighted\n% 1 2 2\n1 2\n")[1].err == ""

    for text in ("% asym unweighted\n% 2 2 2\n1 2\n", "# Nodes: 2 Edges: 2\n# From\tTo\n1\t2\n"):
        assert "count 2 edges, but it has 1 rows" in imported(tmp_path, edges=text)[1].err


def test_linqs_ids_may_be_numbers_and_words(tmp_path):
    nodes, edges = "ann97data\t0\t1\tAI\n100157\t1\t0\tDB\n", "100157\tann97data\n" * 2
    ds, _ = imported(tmp_path, "--label", "-1", edges=edges, nodes=nodes)
    assert (ds.ids.tolist(), ds.classes) == (["ann97data", "100157"], ["AI", "DB"])
    assert ds.x.local().tolist() == [[0, 1], [1, 0]]


def test_ids_turn_from_numbers_to_words_a_million_rows_in(tmp_path):
    text = "".join(f"{i},{i + 1}\n" for i in range(100)) * 10_000 + f"007,bob\n7,{2**53 + 1}\n"

    ds, outcome = imported(tmp_path, edges=text)

    assert ds.ids.tolist() == [*map(str, range(101)), "007", "bob", str(2**53 + 1)]
    assert ds.num_edges == 1_000_002
    assert "line 1000001, column 0: '007' is not a plain integer" in outcome.err


def test_a_compressed_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    data = COMPRESSORS[-1]("src,dst\n1,2\n".encode("utf-16"))
    writer = threading.Thread(target=pipe.write_bytes, args=[data], daemon=True)
    writer.start()

    outcome = run("import", tmp_path / "out.hop", "--edges", pipe)

    assert "1 rows, zstd, UTF-16-LE, comma-separated" in outcome.out, outcome.err
    assert edge_list(hs.open(tmp_path / "out.hop")) == [(1, 2)]
