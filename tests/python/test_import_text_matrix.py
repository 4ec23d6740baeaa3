"""Matrix Market files give what SciPy reads from them."""

import gzip
import io
import re

import numpy as np
import pytest
from dataset_support import edge_list, run_import

import hopstore as hs

scipy_io = pytest.importorskip("scipy.io")
sparse = pytest.importorskip("scipy.sparse")
blocks = pytest.importorskip("hopstore.io.sheets.text.blocks", reason="pyarrow is not installed")
matrix_market = pytest.importorskip("hopstore.io.sheets.matrix_market")

SYMMETRIES = {"general": 0, "symmetric": 1, "skew-symmetric": -1}
REAL = "%%MatrixMarket matrix coordinate real general\n"
ARRAY = "%%MatrixMarket matrix array real general\n"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "TOP_BYTES", 64)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 128)
    monkeypatch.setattr(matrix_market, "BATCH_BYTES", 160)
    monkeypatch.setattr(matrix_market, "_STRIPE_BYTES", 320)


def written(rng, field, symmetry, *, is_dense):
    """A random matrix as SciPy writes it, and as it reads that back."""
    sign = SYMMETRIES[symmetry]
    values = rng.integers(1, 99, size=(9, 9)) * (rng.random((9, 9)) < 0.4)
    values[4, :] = values[:, 4] = 0
    if sign:
        values = np.tril(values, -(sign < 0)) + sign * np.tril(values, -1).T
    values = values / 4 if field == "real" else values
    file = io.BytesIO()
    matrix = values if is_dense else sparse.coo_matrix(values)
    scipy_io.mmwrite(file, matrix, comment="made up", field=field, symmetry=symmetry)
    return file.getvalue(), scipy_io.mmread(io.BytesIO(file.getvalue()))


def test_entries_are_edges(tmp_path):
    rng = np.random.default_rng(0)
    for field in ("real", "integer", "pattern"):
        for symmetry in list(SYMMETRIES)[: 2 if field == "pattern" else 3]:
            text, matrix = written(rng, field, symmetry, is_dense=False)
            text = gzip.compress(text.replace(b"\n", b"\r\n")) if field == "real" else text
            flags = [] if field == "pattern" else ["--edge-features", "2"]

            outcome = run_import(tmp_path, *flags, edges=text)

            assert (outcome.status, outcome.err) == (0, "")
            ds = hs.open(tmp_path / "out.hop")
            values = ds.edge_attr.local()[:, 0].tolist() if flags else [1] * ds.num_edges
            expected = zip(zip(matrix.row, matrix.col, strict=True), matrix.data, strict=True)
            assert sorted(zip(edge_list(ds), values, strict=True)) == sorted(expected)
            assert ds.num_nodes == 9


def test_sparse_and_dense_matrices_are_features(tmp_path):
    rng = np.random.default_rng(1)
    for is_dense, field in [(True, "real"), (True, "integer"), (False, "real")]:
        for symmetry in SYMMETRIES:
            text, matrix = written(rng, field, symmetry, is_dense=is_dense)
            outcome = run_import(tmp_path, edges="0 1\n", features=text)
            assert (outcome.status, outcome.err) == (0, "")
            x = hs.open(tmp_path / "out.hop").x.local()
            np.testing.assert_array_equal(x, matrix if is_dense else matrix.toarray())
    run_import(tmp_path, edges="0 1\n", features=ARRAY + "3 2\n1\n2\n3\n4\n5\n6\n")
    assert hs.open(tmp_path / "out.hop").x.local().tolist() == [[1, 4], [2, 5], [3, 6]]


def test_untidy_and_empty_matrices(tmp_path):
    top = "\ufeff%%matrixmarket MATRIX Coordinate Real Symmetric\n" + "% remark\n\n" * 20
    outcome = run_import(tmp_path, edges=top + " 3  3\t2\n02 +1 .5\n\n% more\n2 3 1e0")
    assert edge_list(hs.open(tmp_path / "out.hop")) == [(1, 0), (0, 1), (1, 2), (2, 1)]
    assert "both sides of its diagonal" in outcome.err
    assert "may be incomplete" in outcome.err

    assert "5 nodes, 0 edges" in run_import(tmp_path, edges=REAL + "5 5 0\n").out


def test_bad_matrices(tmp_path):
    many = "1 1 1\n" * 50
    for role, text, message in [
        ("edges", f"{REAL}2 2 51\n{many}", "line 52: Expected 51 entries.*got 50.*incomplete"),
        ("edges", f"{REAL}2 2 49\n{many}", "line 52: Expected 49 entries.*got more"),
        ("edges", f"{REAL}2 2 51\n{many}1 3 1\n", "line 53, column 1: .*from 1 to 2, got '3'"),
        ("edges", f"{REAL}2 2 1\n0 1 1\n", "line 3, column 0: .*from 1 to 2, got '0'"),
        ("edges", f"{REAL}2 2 1\n1.5 1 1\n", "line 3, column 0: .*got '1.5'"),
        ("edges", f"{REAL}2 2 1\n1 {2**63} 1\n", "line 3, column 1: .*from 1 to 2"),
        ("edges", f"{REAL}2 2 1\n1 1 one\n", "line 3, column 2: Expected a number"),
        ("edges", f"{REAL}2 2 51\n{many}1 1", "line 53, column 2: .*incomplete"),
        ("edges", f"{REAL}2 2 {10**15}\n1 1 1\n", "incomplete"),
        ("edges", f"{REAL}{10**15} {10**15} 1\n1 1 1\n", "line 2: .*at most 4,294,967,295 rows"),
        ("edges", f"{REAL}2 2\n", "line 2: Expected the numbers of rows, columns and entries"),
        ("edges", REAL, "incomplete"),
        ("edges", REAL.replace("real", "complex") + "1 1 1\n1 1 1 1\n", "complex"),
        ("edges", REAL.replace("real", "integer") + "1 1 1\n1 1 .5\n", "an integer"),
        ("edges", REAL.replace("general", "symmetric") + "1 2 0\n", "to be square"),
        ("edges", "%%MatrixMarket matrix coordinate\n3 3 1\n1 2 1\n", "line 1: .*first line"),
        ("edges", f"{ARRAY}1 2\n1\n2\n", "coordinate format"),
        ("features", f"{ARRAY}{2**32 - 1} {2**22}\n1\n", "got 1: the file is incomplete"),
        ("features", f"{ARRAY}1 {10**9}\n1\n", "at most 4,194,304 columns"),
    ]:
        outcome = run_import(tmp_path, **{"edges": "0 1\n", role: text})
        assert outcome.status == 2, text
        assert re.fullmatch(rf"error: .*{role}\.txt.*{message}.*\n", outcome.err), outcome.err


def test_a_symmetric_matrix_is_mirrored_once_when_undirected(tmp_path):
    text = REAL.replace("general", "symmetric") + "3 3 2\n2 1 7\n3 3 8\n"
    for flags in ([], ["--time", "2"]):
        outcome = run_import(tmp_path, "--undirected", *flags, edges=text)
        assert sorted(edge_list(hs.open(tmp_path / "out.hop"))) == [(0, 1), (1, 0), (2, 2)]
        assert "2 read, 0 repeated" in outcome.out
