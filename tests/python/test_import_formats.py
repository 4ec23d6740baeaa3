"""Random graphs written as Parquet, Arrow, NumPy and JSON, and how files are found and opened."""

import gzip
import io
import json
import os
import pickle
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from dataset_support import edge_list, imported, refusal, require

require("pyarrow")

import pyarrow as pa  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402
from formats_support import TABLES, npy, npz, saved, small_batches  # noqa: E402, F401

from hopstore.io.dataset import open_dataset  # noqa: E402
from hopstore.io.sheets.opening import expand  # noqa: E402

ARRAYS = {
    "npy": npy,
    "npy in Fortran order": lambda a: npy(np.asfortranarray(a)),
    "big-endian npy": lambda a: npy(a.astype(a.dtype.newbyteorder(">"))),
    "gzipped npy": lambda a: gzip.compress(npy(a)),
    "npz": lambda a: npz(a=a),
    "deflated npz in Fortran order": lambda a: saved(np.savez_compressed, np.asfortranarray(a)),
}


def _table(array):
    return pa.table({f"c{i}": column for i, column in enumerate(array.T)})


FORMATS = ARRAYS | {name: lambda a, write=write: write(_table(a)) for name, write in TABLES.items()}


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("name", TABLES)
def test_a_random_graph_in_tables_is_read_back(tmp_path, name):
    for seed in range(2):
        rng = np.random.default_rng([seed, len(name)])
        n, m = rng.integers(5, 40, size=2)
        ids = [f"n{i}" if seed else 2**60 + int(i) for i in rng.permutation(n)]
        x = rng.normal(size=(n, 5)).astype(np.float32)
        labels = rng.choice(["a", "b", "c"], n).tolist()
        ends = [[ids[i] for i in rng.integers(n, size=m)] for _ in range(2)]
        weights, times = rng.integers(1, 9, m) / 4, rng.integers(10**9, size=m)
        kind = [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float32(), 3)]
        nodes = {
            "id": ids,
            "f0": x[:, 0],
            "list": pa.array(x[:, 1:4].tolist(), kind[(seed + len(name)) % 3]),
            "f4": x[:, 4],
            "label": pa.array(labels).dictionary_encode(),
        }
        edges = {"t": pa.array(times, pa.timestamp("ms")), "dst": ends[1], "w": weights}
        edges["src"] = pa.array(ends[0]).dictionary_encode()

        dataset, _ = imported(
            tmp_path,
            *("--label", "label", "--weight", "w", "--time", "t"),
            edges=TABLES[name](pa.table(edges)),
            nodes=TABLES[name](pa.table(nodes)),
        )

        assert dataset.ids.tolist() == ids
        assert dataset.x.whole().tolist() == x.tolist()
        assert [dataset.classes[i] for i in dataset.y.whole()] == labels
        assert edge_list(dataset) == list(zip(*ends, strict=True))
        assert dataset.weight.whole().tolist() == weights.tolist()
        assert dataset.time.whole().tolist() == (1000 * times).tolist()


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("name", ARRAYS)
def test_a_random_graph_in_arrays_is_read_back(tmp_path, name):
    rng = np.random.default_rng(len(name))
    for row_shape, dtype in [((), "f8"), ((3,), "f2"), ((2, 3, 4), "i2")]:
        n, m = rng.integers(5, 40, size=2)
        x, ends = rng.integers(99, size=(n, *row_shape)).astype(dtype), rng.integers(n, size=(m, 2))

        edges = ARRAYS[name](ends if row_shape else ends.T.astype(np.uint8))
        dataset, _ = imported(tmp_path, edges=edges, features=ARRAYS[name](x))

        assert edge_list(dataset) == list(map(tuple, ends.tolist()))
        assert dataset.x.whole().tolist() == (x if row_shape else x[:, None]).tolist()


@pytest.mark.parametrize("name", FORMATS)
def test_files_of_3_0_and_4_rows_give_7_in_the_order_given(tmp_path, name):
    ends, x = np.array([[i, (3 * i) % 7] for i in range(7)]), np.arange(21.0).reshape(7, 3) + 0.5
    flags = []
    for flag, array in (("--edges", ends), ("--features", x)):
        for stem, rows in (("z", slice(3)), ("a", slice(0)), ("m", slice(3, 7))):
            (path := tmp_path / f"{stem}{flag}").write_bytes(FORMATS[name](array[rows]))
            flags += [flag, path]

    dataset, outcome = imported(tmp_path, *flags)

    assert edge_list(dataset) == list(map(tuple, ends.tolist()))
    assert dataset.x.whole().tolist() == x.tolist()
    assert outcome.err.count("It adds no rows") == 2


def test_a_file_cut_5_bytes_short_is_called_incomplete(tmp_path):
    contents = [write(np.arange(21.0).reshape(7, 3)) for write in FORMATS.values()]
    text = json.dumps({str(i): [i, 9] for i in range(7)}).encode()
    for content in [*contents, text, gzip.compress(text)]:
        message = refusal(tmp_path, edges="0 1\n", features=content[:-5])
        assert "features.txt" in message
        assert "incomplete" in message.replace(str(tmp_path), "")
        assert not (tmp_path / "out.hop").exists()


def test_a_pipe_is_opened_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    ends = np.arange(10).reshape(5, 2)
    for name in ("npy", "npz", "Parquet", "Arrow stream"):
        writer = threading.Thread(target=pipe.write_bytes, args=[FORMATS[name](ends)], daemon=True)
        writer.start()
        assert edge_list(imported(tmp_path, "--edges", pipe)[0]) == list(map(tuple, ends.tolist()))
        writer.join()


def test_a_1_gib_feature_file_is_imported_in_256_mib(tmp_path):
    require("typer", "rich")
    rows, width = 1 << 18, 1 << 10
    marked = sorted({0, rows - 1, *np.random.default_rng(0).integers(rows, size=300).tolist()})
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (rows, width))  # Sparse.
    x[marked] = np.add.outer(marked, np.arange(width)) + 1
    (tmp_path / "edges").write_text("0 1\n")
    script = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_DATA, (256 << 20,) * 2)\n"
        "from hopstore.cli import main; sys.exit(main(sys.argv[1:]))"
    )
    flags = ["import", "out.hop", "--edges", "edges", "--features", "x.npy"]
    try:
        done = subprocess.run([sys.executable, "-c", script, *flags], cwd=tmp_path, timeout=300)
        assert done.returncode == 0
        stored = open_dataset(tmp_path / "out.hop").x.whole()
        assert stored.shape == x.shape
        np.testing.assert_array_equal(stored[marked], x[marked])
        assert np.count_nonzero(stored.view(np.uint8)) == np.count_nonzero(x[marked].view(np.uint8))
    finally:
        for path in [tmp_path / "x.npy", *tmp_path.glob("out.hop/*")]:
            path.unlink()


def _zip(name):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr(name, "0,1\n")
    return out.getvalue()


def test_other_formats_are_refused_by_name(tmp_path):
    for content, said in [
        (_zip("xl/workbook.xml"), "spreadsheet"),
        (_zip("graph/data.pkl"), "PyTorch file"),
        (_zip("edges.csv"), "['edges.csv']. Unpack"),
        (pickle.dumps([(0, 1)]), "a pickle"),
        (gzip.compress(pickle.dumps([(0, 1)])), "a pickle"),
        (b"\x89HDF\r\n\x1a\n" + bytes(40), "HDF5"),
        ('<?xml version="1.0"?>\n<graphml/>', "GraphML"),
        ("[[0, 1], [1, 2]]", "got JSON"),
        ('{"src": 0, "dst": 1}\n'.encode("utf-16"), "got JSON"),
    ]:
        assert said in refusal(tmp_path, edges=content)


def test_text_that_starts_like_another_format_is_text(tmp_path):
    for first in ("PAR1", "ARROW1", "[a]"):
        dataset, _ = imported(tmp_path, "--no-header", edges=f"{first},b\nb,c\n")
        assert edge_list(dataset) == [(first, "b"), ("b", "c")]


def test_names_expand_to_files_in_natural_order(tmp_path, monkeypatch):
    base = tmp_path / "run[1]"
    (base / "parts" / "day=1").mkdir(parents=True)
    (base / "empty").mkdir()
    parts = ["parts/day=1/a", "parts/part-2", "parts/part-10"]
    beside = ["parts/_SUCCESS", "parts/.part-2.crc", "parts/part-2.crc"]
    for name in [*parts, *beside, "e[1]", "e1", "a2.npz", "a10.npz", "t:1"]:
        (base / name).touch()
    monkeypatch.setenv("HOME", str(base))

    for name, expected in {
        "parts": parts,
        "parts/*": parts,
        "parts/part-*": parts[1:],
        "e[1]": ["e[1]"],
        "e[12]": ["e1"],
        "t:1": ["t:1"],
        "a2.npz:x": ["a2.npz:x"],
        "*.npz:x": ["a2.npz:x", "a10.npz:x"],
    }.items():
        paths = [base / each for each in expected]
        assert expand(name, base) == expand(f"~/{name}", Path("elsewhere")) == paths
    with pytest.raises(FileNotFoundError, match=r"\*\.csv: Expected at least one file to match"):
        expand("*.csv", base)
    with pytest.raises(ValueError, match="empty: Expected a folder of files"):
        expand("empty", base)


def test_a_folder_of_parquet_parts_is_one_table(tmp_path):
    pq.write_to_dataset(
        pa.table({"u": [0, 1], "v": [1, 2], "day": [9, 10]}), tmp_path / "e", ["day"]
    )
    assert edge_list(imported(tmp_path, "--edges", tmp_path / "e")[0]) == [(0, 1), (1, 2)]
