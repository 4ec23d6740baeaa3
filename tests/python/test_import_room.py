"""An import takes the room that its files call for, beside the dataset, and fails whole without."""

import gzip
import os
import resource
import tempfile
from contextlib import contextmanager

import numpy as np
import pytest
from dataset_support import contents, imported, refusal, require, run

require("pyarrow")

import pyarrow as pa  # noqa: E402
from formats_support import TABLES, npy, npz, small_batches  # noqa: E402, F401

PATTERN = "%%MatrixMarket matrix coordinate pattern general\n"
MEMORY = ["--memory", "1GiB"]  # Asking what is free makes a memfd, which the limit would stop.
MOST = 2**32 - 1
X = np.arange(200.0).reshape(20, 10)
TABLE = pa.table({f"f{i}": X[:, i] + 0.5 for i in range(10)})
THROUGH_SCRATCH = [
    gzip.compress(npy(X + 0.5)),
    npz(x=np.asfortranarray(X + 0.5)),
    TABLES["Parquet"](TABLE),
    TABLES["lz4 Arrow file"](TABLE),
    "%%MatrixMarket matrix array real general\n20 10\n" + "".join(f"{v + 0.5}\n" for v in X.T.flat),
]


@contextmanager
def files_of_at_most(size):
    """Writes beyond `size` then fail, like those to a full disk. Python ignores the signal."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"edges": f"{PATTERN}{MOST} {MOST} 1\n{MOST} 1\n"}, f"pass --num-nodes {MOST}"),
        ({"edges": npz(row=[0], col=[1], data=[1], shape=[MOST] * 2)}, "at most 67,108,864 nodes"),
        ({"features": f"{PATTERN}{MOST} 1 1\n1 1\n"}, "at most 67,108,864 nodes"),
        ({"features": f"{PATTERN}10000 4000000 1\n1 1\n"}, "10,000 x 4,000,000 for 1"),
        ({"edges": f"{PATTERN}999 999 0\n", "features": '{"0": [4000000]}'}, "stored dense"),
    ],
)
def test_a_tiny_file_that_declares_much_is_refused_before_anything_is_written(
    tmp_path, files, message
):
    with files_of_at_most(1 << 16):
        assert message in refusal(tmp_path, *MEMORY, **{"edges": "0 1\n", **files})


def test_nodes_without_edges_are_stored_if_rows_or_the_user_vouch_for_them(tmp_path, monkeypatch):
    monkeypatch.setattr("hopstore.io.importing.nodes.FREE_NODES", 10)
    edges = f"{PATTERN}2000 2000 1\n1 2\n"
    assert "got 2,000 for 1" in refusal(tmp_path, edges=edges)
    assert imported(tmp_path, "--num-nodes", "2000", edges=edges)[0].num_nodes == 2000
    assert imported(tmp_path, edges=f"{PATTERN}2000 2000 2\n1 2\n2 3\n")[0].num_nodes == 2000


@pytest.mark.usefixtures("small_batches")
def test_scratch_files_are_beside_the_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    for features in THROUGH_SCRATCH:
        ds, _ = imported(tmp_path, edges="0 1\n", features=features)
        np.testing.assert_array_equal(ds.x.whole(), X + 0.5)
        with files_of_at_most(1000):
            flags = ["--edges", tmp_path / "edges.txt", "--features", tmp_path / "features.txt"]
            assert "room to unpack it beside the dataset" in refusal(tmp_path, *MEMORY, *flags)


def test_a_full_disk_at_any_stage_leaves_the_old_dataset(tmp_path):
    def spelled(count, line):
        return "".join(line.format(i) for i in range(count))

    names = [os.urandom(60).hex() for _ in range(40)]
    stages = [  # In each, another file is the first to pass the limit.
        ([], {"edges": "0 1\n" * 300}),
        (["--edge-features", "2:"], {"edges": ("0 1" + " 5" * 100 + "\n") * 9}),
        (["--num-nodes", "300"], {}),
        (["--label", "y"], {"nodes": "id,y\n" + spelled(3000, "{},a\n")}),
        ([], {"features": npy(np.ones((300, 2)))}),
        ([], {"features": "id,f\n" + spelled(300, "{},1\n")}),
        ([], {"features": '{"0": [1, 999], "1": []}'}),
        (["--no-header"], {"edges": "".join(f"{name} 1\n" for name in names)}),
        (["--label", "y"], {"nodes": "id,y\n" + "".join(f"{n[:9]},{n}\n" for n in names)}),
    ]
    out = tmp_path / "out.hop"
    imported(tmp_path, edges="5 6\n")
    before = contents(out)
    for flags, files in stages:
        for role, content in {"edges": "0 1\n", **files}.items():
            path = tmp_path / f"{role}.txt"
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
            flags = [*flags, f"--{role}", path]
        with files_of_at_most(2000):
            outcome = run("import", out, *MEMORY, *flags)

        assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1), outcome
        assert f"{out}: Could not write the dataset" in outcome.err
        assert "File too large" in outcome.err
        assert contents(out) == before
        assert {path.suffix for path in tmp_path.iterdir()} == {".txt", ".hop"}
