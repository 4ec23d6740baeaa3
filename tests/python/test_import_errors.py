"""Bad or ambiguous input stops the import with one message that says where and why."""

import gzip
import re

import pytest
from dataset_support import contents, run, run_import, write_random
from test_import_text import COMPRESSORS

blocks = pytest.importorskip("hopstore.io.sheets.text.blocks", reason="pyarrow is not installed")

MANY = "".join(f"{i},{i + 1}\n" for i in range(1000))


def assert_refused(folder, outcome, message):
    assert (outcome.status, outcome.out) == (2, "")
    assert re.fullmatch(rf"error: \[import\] .*{message}.*\n", outcome.err), outcome.err
    assert {path.suffix for path in folder.iterdir()} <= {".txt"}


BAD_EDGES = [
    ("", "got an empty file"),
    ("\n \n", "got an empty file"),
    ("#a,b\n#c,d\n", "only comments.*--no-comments"),
    ("src,dst\n", "only the header"),
    ("1\n2\n", "at least 2 columns"),
    ("1,2\n3\n4,5\n", "line 2, column 1: Expected 2 comma-separated fields.*got 1"),
    ("# note\n\n" + MANY + "1,2,3\n", "line 1003, column 2: Expected 2 .*got 3"),
    ('a,b,c\n1,2,"x\ny"\n3,,z\n', r"line 4, column 1 \('b'\): .*an empty field"),
    (MANY + '1,"2\n3,4\n', "line 1001: .*no closing quote"),
    (MANY + '1,"2\n3,4"\n', "line 1001, column 1: Expected a node id on one line"),
    ('1,2\n"3"4,5\n', "line 2: Expected quotes around whole fields"),
    ("ann,bob\ncy,dan\n", "line 1: .*--header or --no-header"),
    ("1,x\n2,3\n4,5\n", "line 1: .*--header or --no-header"),
    ("a,b\n#c,a\nb,a\n", "line 2: .*--no-comments"),
    ("1,2\n#N/A,3\n", "line 2: .*--no-comments"),
    ("a,b;c\nb,a;c\n", "--delimiter comma or --delimiter semicolon"),
    ("src,dst\n1,2\n3,4\nsrc,dst\n5,6\n", "line 4, .*header is repeated"),
    (b"1,2\n3,\x00\x01\n", "line 2: .*binary"),
    (MANY + "1", "line 1001, column 1: .*incomplete"),
    (MANY + "1,", "line 1001, column 1: .*incomplete"),
    ("0 1 1\n1 0 0\n1 0 0\n", "like an adjacency matrix.*--src 0 --dst 1"),
    ("0.0 1.0 1.0\n" * 3, "like an adjacency matrix"),
    ("0,1,2\n" + "0,1,1\n" * 3, "like an adjacency matrix"),
    ("(1, 2)\n(2, 3)\n", "tuples in brackets"),
    ("src,dst\n#a,#b\n", "only the header .* and comments.*--no-comments"),
    ("0 .5 0 2 0\n" * 5, "like an adjacency matrix"),
    ("0,1,2,3,4,5\n1,2,3,4,5,0\n", "like an edge a column"),
    ('"src","dst"\n"a","b",1\n"b","c",2\n', "line 2, column 2: Expected 2 "),
    # A row that lacks fields, or a header that does, is no title.
    ("7\nsrc,dst\n1,2\n", "line 2, column 1: .*--skip"),
    ("ann\nbob,cy\ncy,dan\n", "line 2, column 1: .*--skip"),
    ("ann\nhead,tail\ntail,ann\n", "line 2, column 1: .*--skip"),
    ("ann\n1,2\n2,3\n", "line 2, column 1: .*--skip"),
    ("p q\n1 10 20\n2 20 30\n", "line 2, column 2: .*--skip"),
    ("cat,dog\nhead,tail\nant,bee\n", "line 1: Expected one header.*--skip 1 .*--skip 0"),
    ("My graph,\nwho,whom\nann,bob\n", "line 1: Expected one header.*--skip 1"),
    ("ann bob 0,5\nbob cy 1,5\n", "--delimiter comma or --delimiter whitespace"),
    ("1,2,,\n" * 100 + "1,2\n3\n", "line 102, column 1"),
    ("% asym unweighted\n1 2\n1 2 3 4 5\n", "line 3, .*2 to 4 fields"),
    (b"1,z\xc3\xb6e\n" + MANY.encode() + b"z\xf6e,3\n", "line 1002: .*line 1 .*--encoding"),
    (b"1,z\xf6e\n" + MANY.encode() + b"z\xc3\xb6e,3\n", "line 1: .*line 1002 .*--encoding"),
    ("1,2\n3,4\n".encode("utf-16")[:-1], "line 2: .*incomplete"),
    ("1,2\n3,\ud800,4\n".encode("utf-16", "surrogatepass"), "line 2: Expected UTF-16-LE"),
]


@pytest.mark.parametrize("block_bytes", [2048, blocks.BLOCK_BYTES])
def test_bad_edges(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(blocks, "TOP_BYTES", min(block_bytes, blocks.TOP_BYTES))
    for text, message in BAD_EDGES:
        assert_refused(tmp_path, run_import(tmp_path, edges=text), rf"edges\.txt.*{message}")


def test_cut_and_damaged_streams(tmp_path):
    for compress in COMPRESSORS:
        whole = compress(MANY.encode())
        for data, message in [
            (whole[:-5], "incomplete"),
            (whole + whole[:20], "incomplete"),
            (whole + b"?" + whole[1:], "damaged"),
        ]:
            assert_refused(tmp_path, run_import(tmp_path, edges=data), rf"edges\.txt.*{message}")
    wrong_checksum = gzip.compress(MANY.encode())[:-8] + bytes(8)
    assert_refused(tmp_path, run_import(tmp_path, edges=wrong_checksum), "damaged")


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("id,f\n1,2\n2,oops\n3,4\n", [], r"line 3, column 1 \('f'\): Expected a number.*'oops'"),
        ("id,f\n1,2\n2,\n", [], "line 3, column 1 .*an empty field"),
        ("id,f\n1,NA\n2,NA\n3,4\n", [], "line 2, column 1 .*'NA'"),
        ("id,f\n1,2\n2,nan\n", [], "line 3, column 1 .*finite"),
        ("id,f\n1,2\n2,1e39\n", [], "line 3, column 1 .*finite"),
        ("id;f\n1;1,234\n2;5\n", [], "line 2, column 1 .*'1,234'.*--nodes-decimal"),
        ("id;f\n1;5\n2;1.234\n", [], "line 3, column 1 .*'1.234'.*--nodes-decimal"),
        ("id;f\n1;0,5\n2;1.234,5\n", [], "line 3, column 1 .*'1.234,5'.*--nodes-decimal"),
        ("id;f;g\n1;0.5;0,5\n", [], "line 2, column 2 .*'0,5'.*--nodes-decimal"),
        ("id;f\n1;0.5\n", ["--nodes-decimal", "comma"], "line 2, .*decimal comma, got '0.5'"),
        ("id,name,y\n1,Al,x\n2,Bo, Jr,\n3,Cy,z\n", [], "line 3, column 3: Expected 3"),
        ("1,5,6,\n2,6,\n3,5,6,\n4,5,6,\n", [], "line 2, column 3: Expected 3"),
        (b"1,z\xf6e\n", ["--nodes-encoding", "utf8"], "line 1: Expected UTF-8"),
        ("1,2\n", ["--nodes-skip", "5"], "none after --nodes-skip 5"),
        ("id,f\n1,a\n2,b\n", ["--feature-columns", "f"], "line 2, column 1 .*'a'"),
        ("1,5\n2,5\n\n1,6\n", [], "line 4, column 0: .*once, got '1'.*from line 1"),
        ("id,f\n1,2\n", ["--label", "kind"], r"line 1: .*--label .*\['id', 'f'\], got 'kind'"),
        ("1,2\n", ["--label", "kind"], "has no header, got 'kind'"),
        ("1,2\n", ["--label", "2"], r"\[-2, 2\), got '2'"),
        ("1,2\n", ["--feature-columns", "1:9"], "slice its 2 columns"),
        ("1,2\n", ["--label", "0"], "column 0 for both"),
        ("id,y\n1,1\n2,0.5\n", ["--label", "y"], "line 3, column 1 .*a class"),
        ("id,f,y\n1,a,\n2,b,\n", ["--label", "-1"], "a label on at least one row"),
        ("gene,0,1,2\nabc,5,6,7\n", [], "--nodes-header or --no-nodes-header"),
        ("ann,x\nbob,y\n", [], "--nodes-header or --no-nodes-header"),
    ],
)
def test_bad_nodes(tmp_path, text, flags, message):
    outcome = run_import(tmp_path, *flags, edges="1 2\n", nodes=text)
    assert_refused(tmp_path, outcome, rf"nodes\.txt.*{message}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,split\n1,train\n9,test\n", "line 3, column 0 .*id of a node, got '9'"),
        ("9,train\n1,test\n", "line 1, column 0: .*got '9'"),
        ("01,train\n", "got '01'"),
        ("1,train\n2,tset\n", "line 2, column 1: .*train, val or test, got 'tset'"),
        ("1,trian\n2,test\n", "line 1, column 1: .*got 'trian'"),
        ("1,train\n2,val\n1,test\n", "line 3, column 0: .*once.*from line 1"),
    ],
)
def test_bad_split(tmp_path, text, message):
    outcome = run_import(tmp_path, edges="1 2\n", split=text)
    assert_refused(tmp_path, outcome, rf"split\.txt.*{message}")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--label", "1"], "--nodes along with --label"),
        (["--src", "1", "--dst", "-1"], "--src and --dst to differ"),
        (["--delimiter", "colon"], "--delimiter to be comma"),
        (["--encoding", "base64"], "--encoding to be an encoding"),
    ],
)
def test_bad_flags(tmp_path, flags, message):
    assert_refused(tmp_path, run_import(tmp_path, *flags, edges="1 2\n"), message)


def test_a_missing_file(tmp_path):
    outcome = run("import", tmp_path / "out.hop", "--edges", tmp_path / "none.csv")
    assert_refused(tmp_path, outcome, r"none\.csv: .*No such file")


def test_an_endless_line_is_refused_early(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 18)
    monkeypatch.setattr(blocks, "MAX_ROW_BYTES", 1 << 20)
    outcome = run_import(tmp_path, edges="1 2\n" + "3" * (2 << 20))
    assert_refused(tmp_path, outcome, "line 2: Expected a line of at most 1 MiB")


def test_limits_on_columns_and_on_comments_above_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "TOP_BYTES", 64)
    monkeypatch.setattr("hopstore.io.sheets.text.top.MAX_COLUMNS", 10)
    monkeypatch.setattr("hopstore.io.sheets.text.top.MAX_COMMENT_BYTES", 100)
    assert_refused(tmp_path, run_import(tmp_path, edges="1," * 10 + "1\n"), "at most 10 columns")
    assert_refused(tmp_path, run_import(tmp_path, edges="# a\n" * 99 + "1 2\n"), "comments.*--skip")


def test_bare_features_that_may_lose_or_gain_a_row(tmp_path):
    for text, flags, message in [
        ("0,1\n0.5,1.0\n1.5,2.0\n", [], "line 1: .*--features-header"),
        ("0,1,2\n0,1,1\n1,0,0\n", [], "line 1: .*--features-header"),
        ("0.5\n#N/A\n1.5\n", [], "line 2: .*--no-comments"),
        ('0.5\n""\n1.5\n', ["--features-delimiter", ","], "line 2, column 0: .*an empty field"),
    ]:
        outcome = run_import(tmp_path, *flags, edges="0 1\n", features=text)
        assert_refused(tmp_path, outcome, rf"features\.txt.*{message}")


def test_a_failed_import_leaves_the_old_dataset(tmp_path):
    write_random(tmp_path / "out.hop")
    before = contents(tmp_path / "out.hop")

    assert run_import(tmp_path, edges="1 2\n", split="3 train\n").status == 2

    assert contents(tmp_path / "out.hop") == before
