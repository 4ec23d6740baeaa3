"""Table.from_files, against the arrays that the files were written from."""

import itertools
import os
import re
import threading
from pathlib import Path

import numpy as np
import pytest
from backends import GPU, numpy_dtype, to_numpy
from rank_support import SIZES, run_ranks

import hopstore as hs
from hopstore.io import array_file
from hopstore.io.writer import write_dataset

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

from hopstore.io import parquet_file  # noqa: E402

DTYPES = [name for name in hs._core.dtypes() if name != "bfloat16"]


def numbers(shape, dtype="float32", seed=0):
    high = 2 if dtype == "bool" else 100
    return np.random.default_rng(seed).integers(high, size=shape).astype(dtype)


def write_raw(path, x):
    x.tofile(path)
    return path


def write_npy(path, x, version=None):
    with path.open("wb") as file:
        np.lib.format.write_array(file, x, version)
    return path


def write_fortran(path, x):
    return write_npy(path, np.asfortranarray(x.astype(x.dtype.newbyteorder(">"))))


def write_parquet(path, x, **options):
    columns = x if isinstance(x, dict) else {f"c{i}": column for i, column in enumerate(x.T)}
    pq.write_table(pa.table(columns), path, **{"row_group_size": 7, **options})
    return path


def write_lists(path, x, kind=None):
    lists = pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])
    if kind is not None:
        lists = pa.array(x.tolist(), kind(lists.type.value_type))
    return write_parquet(path, {"x": lists})


WRITERS = [write_raw, write_npy, write_fortran, write_parquet, write_lists]


def write_parts(folder, write, x, cuts):
    """No name has a suffix, so only the content can tell the format."""
    parts = np.split(x, cuts)
    return [write(folder / f"{write.__name__}{i}", part) for i, part in enumerate(parts)]


def assert_holds(table, expected):
    np.testing.assert_array_equal(to_numpy(table), expected, strict=True)


def refused(text, paths, error=ValueError, **options):
    with pytest.raises(error, match=r"\[Table.from_files\].*" + text):
        hs.Table.from_files(paths, **options)


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes small files take many tiles, batches and bands, on several threads."""
    hs.set_num_threads(3)
    monkeypatch.setattr(array_file, "_TILE_BYTES", 256)
    monkeypatch.setattr(array_file, "_RUN_BYTES", 32)
    monkeypatch.setattr(parquet_file, "_BATCH_ROWS", 10)
    monkeypatch.setattr(parquet_file, "_BATCH_BYTES", 64)
    monkeypatch.setattr(parquet_file, "_MAX_BAND", 2)


@pytest.mark.parametrize("write", WRITERS)
def test_files_are_joined_in_order_in_every_dtype(tmp_path, write, device):
    for dtype in DTYPES:
        x = numbers((23, 3), dtype)
        paths = write_parts(tmp_path, write, x, [0, 9, 9, 10, 23])
        options = {"dtype": dtype, "width": 3} if write is write_raw else {}

        table = hs.Table.from_files(paths, device=device, **options)

        assert table.device == device
        assert_holds(table, x)


def test_formats_mix_and_convert_in_many_pieces(tmp_path, small_pieces, device):
    x = numbers((61, 5), "int16")
    npy, fortran, scalars, lists = (write(tmp_path / write.__name__, x) for write in WRITERS[1:])
    ragged = [write_lists(tmp_path / kind.__name__, x, kind) for kind in (pa.list_, pa.large_list)]
    for dtype in ("int16", "float16", "bfloat16", "int64", "uint8"):
        expected = x.astype(numpy_dtype(dtype))
        raw = write_raw(tmp_path / "raw", expected)
        for paths in ([raw, npy, scalars, raw, raw, fortran, scalars], [lists, *ragged]):
            table = hs.Table.from_files(paths, dtype, 5, device)
            assert_holds(table, np.tile(expected, (len(paths), 1)))


@pytest.mark.parametrize("shape", [(40,), (40, 1), (1, 90), (9, 70), (21, 2, 9, 3), (3, 4, 80)])
def test_npy_of_any_order_byte_order_and_row_shape(tmp_path, small_pieces, shape, device):
    x = numbers(shape, "int32")
    for order, dtype, version in zip(
        "CFCF", ["<i4", "<i4", ">i4", ">i4"], [1, 2, 3, 1], strict=True
    ):
        path = write_npy(tmp_path / "x", np.array(x, dtype, order=order), (version, 0))
        assert_holds(hs.Table.from_files(path, device=device), x)


def test_bfloat16_in_npy_needs_its_name(tmp_path):
    x = numbers((5, 2)).astype(numpy_dtype("bfloat16"))
    for order in "CF":
        path = write_npy(tmp_path / "x", np.array(x, order=order))
        assert_holds(hs.Table.from_files(path, "bfloat16"), x)
    refused("If these are bfloat16", path)


def test_a_stored_dataset_s_bfloat16_keeps_its_bits(tmp_path):
    x = numbers((5, 2)).astype(numpy_dtype("bfloat16"))
    write_dataset(tmp_path / "d", hs.Graph.from_edges([0], [4]), x=hs.Table.from_array(x))
    assert_holds(hs.Table.from_files(tmp_path / "d" / "nodes0.x.npy", "bfloat16"), x)


@pytest.mark.parametrize("write", WRITERS)
def test_width_chooses_the_shape_of_single_values_and_checks_others(tmp_path, write):
    x = numbers((6, 1))
    one, three = write(tmp_path / "one", x), write(tmp_path / "three", numbers((5, 3)))

    assert_holds(hs.Table.from_files(one, "float32", 0), x[:, 0])
    assert_holds(hs.Table.from_files(str(one), "float32", 1), x)
    refused("three", three, dtype="float32", width=2)


@pytest.mark.parametrize("write", WRITERS)
def test_files_without_rows_make_an_empty_table(tmp_path, write):
    x = numbers((0, 3), "int16")
    options = {"dtype": "int16", "width": 3} if write is write_raw else {}
    assert_holds(hs.Table.from_files([write(tmp_path / "x", x)] * 2, **options), x)


def test_an_empty_parquet_file_may_have_any_columns(tmp_path):
    x = numbers((4, 2))
    empty = write_parquet(tmp_path / "empty", {"other": pa.nulls(0)})
    for write in (write_parquet, write_npy):
        assert_holds(hs.Table.from_files([empty, write(tmp_path / "x", x)]), x)


def test_parquet_columns_go_by_name(tmp_path):
    a, b = [1, 2], [3, 4]
    first = write_parquet(tmp_path / "1", {"a": a, "a.b": b, "__index_level_0__": [8, 9]})
    second = write_parquet(tmp_path / "2", {"a.b": b, "a": a})
    third = write_parquet(tmp_path / "3", {"s": ["x", None], "a": a, "a.b": b, "v": [a, b]})

    assert_holds(hs.Table.from_files([first, second]), np.array([a * 2, b * 2]).T)
    assert_holds(
        hs.Table.from_files([third, first], columns=["a.b", "a"]), np.array([b * 2, a * 2]).T
    )
    assert_holds(hs.Table.from_files(third, columns="a"), np.array(a))
    assert_holds(hs.Table.from_files(third, columns="v"), np.array([a, b]))
    refused("same columns in .*1 and .*3, got 's', 'v' in only one", [first, third])
    refused("scalar numeric columns, got 's' of string", third)
    refused("scalar numeric columns, got 'v' of list", third, columns=["a", "v"])
    refused("2 does not contain column 'v'", [third, second], columns="v")
    twice = tmp_path / "twice"
    pq.write_table(pa.table([a, b], names=["a", "a"]), twice)
    refused("one column 'a', got 2", twice)


def test_each_parquet_column_is_cast_by_itself(tmp_path):
    big = 2**62 + 1
    path = write_parquet(tmp_path / "x", {"id": [big, -big], "f": [2.0, 3.0], "b": [True, False]})
    small = write_parquet(tmp_path / "y", {"i": np.int32([2**24 + 1]), "f": np.float32([0.5])})

    assert_holds(hs.Table.from_files(path, "int64"), np.array([[big, 2, 1], [-big, 3, 0]]))
    assert_holds(hs.Table.from_files(small), np.array([[2**24 + 1, 0.5]]))
    refused("Expected dtype to be set", path)


@pytest.mark.parametrize("write", WRITERS[1:])
@pytest.mark.parametrize("value", [0.5, np.nan, 300.0, -1.0])
def test_a_value_that_an_integer_table_cannot_hold_is_named(tmp_path, small_pieces, write, value):
    x = numbers((40, 5))
    x[33, 3] = value
    column = {write_parquet: "column 'c3', ", write_lists: "column 'x', "}.get(write, "")
    text = f"bad: Expected values that a table of uint8 can hold, got {value} in {column}row 33."
    refused(text, [write(tmp_path / "good", x[:9]), write(tmp_path / "bad", x)], dtype="uint8")


def test_the_first_null_or_ragged_list_is_named(tmp_path, small_pieces):
    good = [[1.0, 2.0]] * 17
    cases = {
        "a null in column 'b', row 17": {"a": [0] * 40, "b": [1] * 17 + [None] * 23},
        "a null in column 'f', row 9": {"f": [True] * 9 + [None]},
        "a null in column 'x', row 0": {"x": [None, *good]},
        "a null in column 'x', row 17": {"x": [*good, None]},
        "a null in column 'x', row 18": {"x": [*good, [1.0, 2.0], [1.0, None]]},
        "lists of 1 or more values, got 0 in column 'x', row 0": {"x": [[], *good]},
        "lists of 2 values, like the first, got 1 in column 'x', row 17": {
            "x": [*good, [1.0], [1.0, 2.0, 3.0]]
        },
    }
    for text, columns in cases.items():
        refused(f"bad: .*{text}", write_parquet(tmp_path / "bad", columns))
    assert not [each for each in threading.enumerate() if each.name == "hopstore-files"]


@pytest.mark.parametrize(("write", "suffix"), [(write_npy, ".npy"), (write_parquet, ".parquet")])
def test_a_file_cut_anywhere_is_incomplete(tmp_path, write, suffix):
    whole = write(tmp_path / "whole", numbers((4, 1), "uint8"))
    content = whole.read_bytes()
    for size in [*range(14), *range(14, len(content), 23), len(content) - 1]:
        cut = tmp_path / ("cut" if size >= 6 else f"cut{suffix}")
        cut.write_bytes(content[:size])
        refused(f"{cut} is incomplete", [whole, cut], dtype="uint8", width=1)


def test_a_raw_file_that_ends_within_a_row_is_incomplete(tmp_path):
    refused("x is incomplete", write_raw(tmp_path / "x", numbers(7)), dtype="float32", width=2)


def test_raw_values_may_spell_parquet(tmp_path):
    x = np.frombuffer(b"PAR1 and so on", np.uint8)
    assert_holds(hs.Table.from_files(write_raw(tmp_path / "x", x), "uint8", 0), x)


def test_a_damaged_page_is_named(tmp_path):
    path = write_parquet(tmp_path / "x", numbers((7, 1)), write_page_checksum=True)
    content = bytearray(path.read_bytes())
    chunk = pq.read_metadata(path).row_group(0).column(0)
    content[chunk.data_page_offset - 1] ^= 1
    path.write_bytes(content)
    refused("x is incomplete or damaged", path)


def test_bad_files_and_arguments_are_refused(tmp_path):
    raw, good = (
        write_raw(tmp_path / "raw", numbers(6)),
        write_npy(tmp_path / "npy", numbers((3, 2))),
    )
    os.mkfifo(tmp_path / "pipe")
    np.savez(tmp_path / "x.npz", numbers(3))
    (tmp_path / "x.csv").write_text("1,2\n3,4\n")
    (tmp_path / "long").write_bytes(good.read_bytes() * 2)
    (tmp_path / "header").write_bytes(good.read_bytes().replace(b"'shape': (", b"'shape': ["))

    refused("missing: No such file", tmp_path / "missing", FileNotFoundError)
    refused("regular file", tmp_path)
    refused("regular file", tmp_path / "pipe")
    refused("got a .npz file", tmp_path / "x.npz", dtype="uint8", width=0)
    refused("got a .csv file", tmp_path / "x.csv", dtype="float32", width=2)
    refused("long goes on after its array", tmp_path / "long")
    refused("header: Expected a .npy header", tmp_path / "header")
    refused("got object", write_npy(tmp_path / "x", np.array([{}, None])))
    refused("got complex64", write_npy(tmp_path / "x", numbers(2, "complex64")))
    refused(r"shape \[N\]", write_npy(tmp_path / "x", np.array(1.0)))
    refused(
        r"shape \(2,\), like .*npy, got \(3,\)", [good, write_npy(tmp_path / "x", numbers((1, 3)))]
    )
    refused("Expected dtype and width", raw, dtype="float32")
    refused("Expected dtype and width", raw, width=2)
    refused("width of 0 or more", raw, dtype="float32", width=-1)
    refused(r"under 2\^63 bytes", raw, dtype="float32", width=2**62)
    refused("Expected Parquet, since columns", good, columns="a")
    refused("at least one file", [])
    refused("without NUL", f"{good}\0")
    refused("Expected comm to be set", good, partition=[3])
    refused("got complex64", good, TypeError, dtype="complex64")
    refused("one path or a list, got 3", [good, 3], TypeError)
    refused("got a set", {good}, TypeError)


def _load_on_ranks(comm, x, lists, device):
    uneven = {1: [30], 2: [0, 30], 3: [11, 0, 19], 4: [1, 27, 2, 0]}[comm.size]
    for paths, partition in itertools.product(lists, [None, uneven]):
        table = hs.Table.from_files(paths, "float32", 3, device, comm, partition)
        assert table.partition == tuple(partition or hs._core.even_partition(30, comm.size))
        np.testing.assert_array_equal(table[np.arange(30)], x)


@pytest.mark.parametrize("size", SIZES)
def test_ranks_load_one_table(tmp_path, size, device):
    x = numbers((30, 3))
    lists = [write_parts(tmp_path, write, x, [4, 4, 25]) for write in WRITERS]
    run_ranks(size, _load_on_ranks, x, lists, device)


@pytest.mark.gpu
def test_a_pinned_table_is_read_by_the_gpu(tmp_path):
    import torch

    x = numbers((30, 3))
    table = hs.Table.from_files(write_parquet(tmp_path / "x", x), device="pinned")
    assert table.device == "pinned"
    assert_holds(table[torch.arange(30).to(GPU)], x)


def _proc(file, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self", file).read_text())[1])


def _share_read(comm, paths):
    shares = []
    for path in paths * 2:  # The first time round, modules are read too.
        before = _proc("io", "rchar")
        hs.Table.from_files(path, "float32", 4, comm=comm)
        shares.append((_proc("io", "rchar") - before) / path.stat().st_size)
    return shares[len(paths) :]


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="the kernel does not count reads")
def test_each_rank_reads_only_its_rows(tmp_path):
    x = np.random.default_rng(0).random((1 << 18, 4), np.float32)
    paths = [write(tmp_path / write.__name__, x) for write in WRITERS[:3]]
    paths.append(write_parquet(tmp_path / "pq", x, row_group_size=1 << 15, use_dictionary=False))

    for shares in run_ranks(4, _share_read, paths):
        assert all(0.24 < share < 0.33 for share in shares), shares


def _memory_beyond_table(comm, warm_up, path):
    hs.set_num_threads(4)
    hs.Table.from_files(warm_up)
    before = _proc("status", "VmRSS")
    table = hs.Table.from_files(path)
    assert (table.local()[-1] == table.local()[0]).all()
    return (_proc("status", "VmHWM") - before) * 1024 - table.nbytes


def test_a_wide_parquet_file_is_read_in_bounded_memory(tmp_path):
    column = np.resize(np.random.default_rng(0).random(1000), 130_001)  # A page of 1 MiB.
    options = {"row_group_size": None, "use_dictionary": False, "write_statistics": False}
    if int(pa.__version__.split(".")[0]) >= 23:
        options["max_rows_per_page"] = len(column)
    path = write_parquet(tmp_path / "x", {f"c{i}": column for i in range(120)}, **options)
    warm_up = write_parquet(tmp_path / "small", numbers((3, 2)))

    assert run_ranks(1, _memory_beyond_table, warm_up, path)[0] < 80 << 20


def _fail_on_one_rank(comm, folder):
    def load(ours, on_last, **options):
        path = folder / (on_last if comm.rank == comm.size - 1 else ours)
        return hs.Table.from_files(path, comm=comm, **options)

    with pytest.raises(FileNotFoundError, match="missing"):
        load("a", "missing")
    with pytest.raises(ValueError, match="cut is incomplete"):
        load("a", "cut")
    with pytest.raises(ValueError, match=r"same files, got .*/a with 6 rows .*/b with 6 rows"):
        load("a", "b")
    with pytest.raises(ValueError, match=r"same columns.*c0.*c1"):
        load("a", "a", columns=f"c{comm.rank % 2}")
    with pytest.raises(ValueError, match=r"same dtype.*float32.*int8"):
        load("a", "a", dtype="int8" if comm.rank else "float32")
    with pytest.raises(TypeError, match="width to be an integer"):
        load("a", "a", width="2" if comm.rank == 1 else 2)
    with pytest.raises(
        ValueError, match="null: Expected a number, got a null in column 'v', row 5"
    ):
        load("null", "null")
    return load("a", "link").whole().copy()


def test_a_fault_on_one_rank_fails_all_and_leaves_them_in_step(tmp_path):
    x = numbers((6, 2))
    (tmp_path / "link").symlink_to(write_parquet(tmp_path / "a", x))
    (tmp_path / "cut").write_bytes(write_parquet(tmp_path / "b", x).read_bytes()[:-1])
    write_parquet(tmp_path / "null", {"v": [1, 2, 3, 4, 5, None]})

    for rows in run_ranks(3, _fail_on_one_rank, tmp_path):
        np.testing.assert_array_equal(rows, x)
