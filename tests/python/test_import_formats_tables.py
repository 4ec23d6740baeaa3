"""Parquet and Arrow: their column types, pandas' index, damage and memory."""

import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from dataset_support import edge_list, imported, refusal, require

require("pyarrow")

import pyarrow as pa  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402
from formats_support import TABLES, read, small_batches  # noqa: E402, F401
from pyarrow import feather  # noqa: E402

_IS_RECENT = int(pa.__version__.split(".")[0]) >= 21


@pytest.mark.usefixtures("small_batches")
def test_columns_of_every_type_keep_their_values(tmp_path):
    words, lists = ["a", None, "a long word, not inlined"] * 7, [[1, 2], None, [3]] * 7
    columns = {
        "a.b": pa.array([True, None, False] * 7),
        "words": pa.array(words, pa.large_string()),
        "dictionary": pa.array(words).dictionary_encode(),
        "lists": pa.array(lists),
        "nested": pa.array([[each, each] for each in lists]),
        "struct": pa.array([{"x": i} for i in range(21)]),
        "date": pa.array(range(21), pa.int32()).cast(pa.date32()),
        "nothing": pa.nulls(21),
    }
    if _IS_RECENT:
        columns["views"] = pa.array(words, pa.string_view())
    for name, write in TABLES.items():
        table = pa.table(columns)
        if "Arrow" in name and _IS_RECENT:
            table = table.append_column("list views", pa.array(lists, pa.list_view(pa.int8())))
            tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(42).reshape(21, 2))
            table = table.append_column("tensors", tensors)
        assert read(tmp_path, write(table)) == table.to_pydict(), name


def test_columns_may_share_a_name(tmp_path):
    table = pa.table([[0, 1], [0.5, 0.5], [2, 3]], ["id", "w", "id"])
    for name in ("Parquet", "Arrow file"):
        dataset, _ = imported(tmp_path, "--src", "2", "--dst", "0", edges=TABLES[name](table))
        assert edge_list(dataset) == [(2, 0), (3, 1)]


def test_the_index_of_pandas_is_the_id_or_is_left_out(tmp_path):
    require("pandas")
    import pandas as pd

    frame = pd.DataFrame({"paper": [30, 10, 70], "f": [0.5, 1.5, 2.5]})
    edges = pd.DataFrame({"a": [10, 30, 10], "b": [70, 10, 30]}, index=[5, 2, 9])
    for nodes, flags, ids in [
        (frame.set_index("paper"), [], [30, 10, 70]),
        (frame.set_axis([4, 9, 2]), [], [30, 10, 70]),
        (frame[["f"]].set_axis([30, 10, 70]), [], [30, 10, 70]),
        (frame[["f"]].set_axis(pd.RangeIndex(10, 70, 20, name="key")), [], [10, 30, 50, 70]),
        (
            frame.set_axis([10, 70, 30]),
            ["--id", "__index_level_0__", "--feature-columns", "f"],
            [10, 70, 30],
        ),
    ]:
        files = {"nodes": nodes.to_parquet(), "edges": edges.to_parquet()}
        dataset, _ = imported(tmp_path, *flags, **files)
        assert dataset.ids.tolist() == ids
        assert dataset.x.whole()[:3].tolist() == [[0.5], [1.5], [2.5]]
        assert edge_list(dataset) == [(10, 70), (30, 10), (10, 30)]


def test_a_bad_value_is_named_by_row_and_column(tmp_path):
    nodes = pa.table({"id": [0, 1, 2, 3, 4], "x": [[1.0, 2.0]] * 4 + [[3.0]]})
    edges = pa.table({"src": [0, 1, 2, 3, None], "dst": range(5)})
    for name in ("Parquet in groups", "gzipped zstd Arrow stream"):
        message = refusal(tmp_path, edges="0 1\n", nodes=TABLES[name](nodes))
        assert "nodes.txt, row 4, column 1 ('x'): Expected a list of 2 values" in message
        message = refusal(tmp_path, edges=TABLES[name](edges))
        assert "edges.txt, row 4, column 0 ('src'): Expected a node id, got a null" in message


@pytest.mark.usefixtures("small_batches")
def test_a_damaged_file_gives_rows_or_a_message_that_names_it(tmp_path):
    rng = np.random.default_rng(0)
    words = pa.array(["ab", "c", "def"] * 4)
    table = pa.table({"id": words, "d": words.dictionary_encode(), "x": [[0.5, 1.5]] * 12})
    for name in ("Parquet", "Arrow file", "lz4 Arrow file", "Arrow stream"):
        whole, messages = TABLES[name](table), []
        for at in rng.integers(8, len(whole), size=60):
            content = bytearray(whole)
            content[at] ^= 1 << rng.integers(8)
            try:
                read(tmp_path, bytes(content))
            except ValueError as error:
                messages.append(str(error))
        assert messages
        assert all(each.startswith(f"[import] {tmp_path}/file") for each in messages), messages


def test_two_arrow_streams_in_one_file_are_refused(tmp_path):
    content = TABLES["Arrow stream"](pa.table({"src": [0], "dst": [1]}))
    assert "goes on after its Arrow stream" in refusal(tmp_path, edges=2 * content)


_MEASURE = """
import sys
from pathlib import Path
from hopstore.io.sheets.opening import open_sheet
from hopstore.io.sheets.sheet import ReadOptions, Wanted

def kib(name):
    return int(Path("/proc/self/status").read_text().split(name)[1].split()[0])

for path in map(Path, sys.argv[1:]):
    Path("/proc/self/clear_refs").write_text("5")
    before, sheet = kib("VmRSS:"), open_sheet(path, ReadOptions("features"))
    sheet.peek()
    count = sum(map(len, sheet.batches(Wanted(block=range(sheet.columns.width)))))
    print(count, (kib("VmHWM:") - before) >> 10)
"""


def test_a_huge_row_group_or_batch_is_not_held_whole(tmp_path, monkeypatch):
    column = np.zeros(130_000)  # A page of 1 MiB.
    table = pa.table({f"c{i}": column for i in range(128)})
    options = {"use_dictionary": False, "write_statistics": False}
    with suppress(TypeError):
        pq.write_table(table[:1], tmp_path / "a", max_rows_per_page=len(column))
        options["max_rows_per_page"] = len(column)
    pq.write_table(table, tmp_path / "a", compression="zstd", **options)
    feather.write_feather(table, tmp_path / "b", chunksize=len(column))
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")

    command = [sys.executable, "-c", _MEASURE, tmp_path / "a", tmp_path / "b"]
    found = np.array(subprocess.check_output(command, timeout=120).split(), int).reshape(2, 2)

    assert found[:, 0].tolist() == [len(column)] * 2
    assert found[:, 1].max() < 70, found
