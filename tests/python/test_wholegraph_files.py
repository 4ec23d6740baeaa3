"""pylibwholegraph's tensors from lists of binary and Parquet files."""

import numpy as np
import pytest
import torch
from rank_support import SIZES, run_ranks

from hopstore.compat.pylibwholegraph import torch as wgth
from hopstore.compat.pylibwholegraph.torch import tensor as helpers
from hopstore.io.parquet_nulls import null_counts

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

X = np.arange(60, dtype=np.float32).reshape(20, 3)


def write(path, content, **options):
    if path.suffix == ".bin":
        content.tofile(path)
    else:
        columns = content if isinstance(content, dict) else dict(zip("abc", content.T, strict=True))
        pq.write_table(pa.table(columns), path, **{"row_group_size": 3, **options})
    return path


def create(comm, files, dtype=torch.float32, *args, kind=("distributed", "cpu"), **options):
    return wgth.create_wholememory_tensor_from_filelist(comm, *kind, files, dtype, *args, **options)


def rows_of(tensor):
    return tensor.gather(torch.arange(tensor.shape[0])).cpu()


def assert_holds(tensor, expected):
    torch.testing.assert_close(rows_of(tensor), torch.as_tensor(expected), rtol=0, atol=0)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for suffix in ("bin", "parquet"):
        for i, part in enumerate(np.split(X, [7, 7])):
            write(tmp_path / f"{i}.{suffix}", part)
    write(tmp_path / "one.PQ", {"a": X[:, 0]})
    write(tmp_path / "text.parquet", {"s": ["x", "y"], "i": [1, 2], "l": [[1], [2]]})
    write(tmp_path / "none.parquet", {})
    write(tmp_path / "null.parquet", {"a": pa.array([*range(10), None], pa.float32())})
    write(tmp_path / "moved.parquet", {"c": X[:, 0], "y": X[:, 0], "z": X[:, 0]})
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "0.parquet").read_bytes()[:-9])
    return tmp_path


PARQUET = {"file_format": "parquet"}
REFUSALS = [
    ("at least one file", [], {"last_dim_size": 3}),
    ("one path or a list", [7], {"last_dim_size": 3}),
    ("gone.bin", ["0.bin", "gone.bin"], {"last_dim_size": 3}),
    ("gone.parquet", "gone.parquet", PARQUET),
    ("regular file", ".", {"last_dim_size": 3}),
    ("regular file", ".", PARQUET),
    ("must be one of", "x.pt", {"file_format": "pytorch"}),
    ("must be one of", "0.bin", {"file_format": None}),
    ("same format", ["0.bin", "one.PQ"], {"file_format": "auto"}),
    (r"\.pt files are not supported", "x.pt", {"file_format": "auto"}),
    (r"\.pth files are not supported", "x.PTH", PARQUET),
    (r"\.npy files are not supported", "x.npy", {}),
    ("last_dim_size to be 0 or more", "0.bin", {"last_dim_size": -1}),
    ("last_dim_size to be an integer", "0.bin", {"last_dim_size": 1.5}),
    ("last_dim_strides", "0.bin", {"last_dim_size": 3, "last_dim_strides": 2}),
    ("last_dim_size is required.*last_dim_size=0", "gone.bin", {}),
    ("0.bin is incomplete", "0.bin", {"last_dim_size": 2}),
    ("cut.parquet is incomplete", "cut.parquet", PARQUET),
    ("Expected a Parquet file", "0.bin", PARQUET),
    ("scalar numeric columns, got 's'", "text.parquet", PARQUET),
    ("scalar numeric columns, got 'l'", "text.parquet", {**PARQUET, "columns": "l"}),
    ("no columns", "none.parquet", PARQUET),
    (r"expected shape \(N, 2\)", "0.parquet", {**PARQUET, "last_dim_size": 2}),
    (r"expected shape \(N,\)", "0.parquet", {**PARQUET, "last_dim_size": 0}),
    (r"one.PQ has 1 columns.*\(N, 3\)", ["0.parquet", "one.PQ"], PARQUET),
    ("same column names, or else the same order", ["0.parquet", "moved.parquet"], PARQUET),
    ("null.parquet.*a null in column 'a', row 10", "null.parquet", PARQUET),
    (
        "do not match requested dtype",
        "text.parquet",
        {**PARQUET, "columns": "i", "fail_on_dtype_mismatch": True},
    ),
    ("expected_entry_count is 8", "0.bin", {"last_dim_size": 3, "expected_entry_count": 8}),
    ("expected_entry_count is 0", "0.parquet", {**PARQUET, "expected_entry_count": 0}),
    (r"expected_shape is \(21,\)", "0.bin", {"last_dim_size": 3, "expected_shape": [21]}),
    (r"expected_shape is \(20, 2\)", "one.PQ", {**PARQUET, "expected_shape": (20, 2)}),
    (r"expected_shape is \(7, 3, 1\)", "0.parquet", {**PARQUET, "expected_shape": (7, 3, 1)}),
    ("does not contain column 'b'", ["0.parquet", "one.PQ"], {**PARQUET, "columns": "b"}),
    ("at least one", "0.parquet", {**PARQUET, "columns": []}),
    ("duplicate", "0.parquet", {**PARQUET, "columns": ["a", "b", "a"]}),
    ("only supported for Parquet", "0.bin", {"last_dim_size": 3, "columns": "a"}),
    ("uint8", "0.bin", {"last_dim_size": 3, "dtype": torch.uint8}),
]


def test_every_rule_is_checked_before_the_communicator_is_touched(folder):
    for text, files, options in REFUSALS:
        with pytest.raises(ValueError, match=text):
            create(None, files, **options)


def test_formats_go_by_name_alias_or_extension():
    names = {"BINARY": "binary", "bin": "binary", "raw": "binary", "Pq": "parquet"}
    for name, expected in {**names, "auto": "binary"}.items():
        assert helpers._resolve_file_format(["x.dat", "y"], name) == expected
    assert helpers._resolve_file_format(["x.Parquet", "y.pq"], "auto") == "parquet"
    with pytest.warns(UserWarning, match="x.parquet is read as raw bytes"):
        assert helpers._resolve_file_format(["x.parquet"], "binary") == "binary"


def test_shapes_follow_the_width_the_columns_or_the_expected_shape(folder):
    def shape(files, *args, **options):
        return helpers._resolve_filelist_shape(files, "auto", torch.float32, *args, **options)

    assert shape(["0.bin", "1.bin", "2.bin"], 3) == (20, 3)
    assert shape("0.bin", 0) == shape("0.bin", None, [21]) == (21,)
    assert shape(folder / "0.bin", None, (3, 7)) == (3, 7)
    assert shape(["2.parquet", "1.parquet"], None) == shape("2.parquet", 3) == (13, 3)
    assert shape("one.PQ", None) == shape("one.PQ", 0) == (20,)
    assert shape("one.PQ", 1) == shape("one.PQ", None, (20, 1)) == (20, 1)
    assert shape(["0.parquet", "one.PQ"], None, columns="a") == (27,)
    assert helpers._get_filelist_entry_count(["0.parquet"] * 2, "parquet", torch.float32, 3) == 14


def test_batches_hold_the_rows_asked_for(folder):
    def batches(*args, **options):
        return list(helpers._iter_parquet_tensors(*args, **options))

    some = batches("2.parquet", torch.bfloat16, 2, 2, 2, 10, columns=["c", "a"])
    assert torch.equal(torch.cat(some), torch.from_numpy(X[9:17, [2, 0]]).bfloat16())
    assert batches("2.parquet", torch.float32, 2, 3, row_start=13) == []
    long = write(folder / "long.parquet", {"a": np.arange(70_000)}, row_group_size=None)
    parts = batches(long, torch.int32, 1, 0, row_start=1)
    assert [len(part) for part in parts] == [65_536, 4_463]
    assert torch.equal(torch.cat(parts), torch.arange(1, 70_000))
    with pytest.raises(ValueError, match=r"expected shape \(N, 4\)"):
        batches("2.parquet", torch.float32, 2, 4)


def test_null_counts_are_those_that_pyarrow_reports(folder):
    rng = np.random.default_rng(0)
    columns = {str(i): pa.array(np.ones(4000), mask=rng.random(4000) < i / 17) for i in range(17)}
    columns.update(text=["é" * 200] * 4000, pair=[{"a": 1, "b": None}] * 4000)
    for chosen in (True, ["3", "text"]):
        path = write(folder / "x.parquet", columns, row_group_size=250, write_statistics=chosen)
        groups = pq.read_metadata(path).to_dict()["row_groups"]
        known = [[chunk["statistics"] for chunk in group["columns"]] for group in groups]
        with path.open("rb") as file:
            assert null_counts(file) == [[s and s["null_count"] for s in each] for each in known]


@pytest.mark.filterwarnings("ignore:.*do not match requested dtype")
def test_a_damaged_footer_is_an_error_or_harmless(folder):
    content = write(folder / "x.parquet", {"a": X[:3, 0]}, store_schema=False).read_bytes()
    refused = 0
    for at in range(len(content) - 8 - int.from_bytes(content[-8:-4], "little"), len(content)):
        (folder / "x.parquet").write_bytes(
            content[:at] + bytes([content[at] ^ 2]) + content[at + 1 :]
        )
        try:
            helpers._resolve_filelist_shape("x.parquet", "parquet", torch.float32, None)
        except ValueError as error:
            assert "x.parquet" in str(error)
            refused += 1
    assert refused > 20


def _load(_, folder, location):
    comm = wgth.get_global_communicator()
    size = comm.get_size()
    partition = [20 - size + 1] + [1] * (size - 1)
    for kind in ("continuous", "chunked", "distributed"):
        for suffix in ("bin", "parquet"):
            files = [folder / f"{i}.{suffix}" for i in range(3)]
            options = {"kind": (kind, location), "file_format": "auto"}
            assert_holds(create(comm, files, torch.float32, 3, **options), X)
            padded = create(comm, files, torch.float32, 3, 5, partition, **options)
            assert padded.stride() == (5, 1)
            assert padded.get_local_tensor()[0].shape == (partition[comm.get_rank()], 3)
            assert_holds(padded, X)

    options = {"kind": ("chunked", location), **PARQUET}
    assert_holds(create(comm, folder / "one.PQ", **options), X[:, 0])
    assert_holds(create(comm, folder / "one.PQ", expected_shape=(20, 1), **options), X[:, :1])
    renamed = [folder / f"{name}.parquet" for name in ("0", "swapped", "renamed")]
    assert_holds(create(comm, renamed, **options), X)

    mixed = [folder / "mixed.parquet"] * 2
    for dtype in (torch.int64, torch.int8, torch.bfloat16):
        with pytest.warns(UserWarning, match="do not match requested dtype") as caught:
            cast = create(comm, mixed, dtype, columns=["f", "id", "b"], **options)
        assert [each.filename for each in caught] == [__file__]
        columns = [torch.tensor(MIXED[name] * 2).to(dtype) for name in ("f", "id", "b")]
        assert_holds(cast, torch.stack(columns, 1))


MIXED = {"id": [2**62 + 1, -300], "s": ["x", None], "f": [2.75, -1.5], "b": [True, False]}


@pytest.mark.parametrize("location", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("size", SIZES)
def test_ranks_load_every_type_and_cast_each_column_like_torch(folder, size, location):
    write(folder / "mixed.parquet", MIXED)
    write(folder / "swapped.parquet", dict(zip("cba", X[7:12, ::-1].T, strict=True)))
    write(folder / "renamed.parquet", dict(zip("ayz", X[12:].T, strict=True)))
    run_ranks(size, _load, folder, location, group=True)


def _refill(_, folder):
    comm = wgth.get_global_communicator()
    tensor = wgth.create_wholememory_tensor(comm, "continuous", "cpu", [20, 3], torch.float32, None)
    files = [folder / f"{i}.parquet" for i in range(3)]
    last = comm.get_rank() == 2
    for text, paths in {
        "tensor's 20 rows, got 7": files[:1],
        r"expected shape \(N, 3\)": [folder / "one.PQ"],
        "a null in column 'c', row 19": [folder / "counted.parquet"],
        "a null in column 'b', row 19": [folder / "uncounted.parquet"],
        "gone": [folder / "gone"] if last else files,
        "same files": files[::-1] if last else files,
    }.items():
        with pytest.raises(ValueError, match=text):
            tensor.from_filelist(paths, file_format="parquet")
        assert_holds(tensor, np.zeros_like(X))
    with pytest.raises(ValueError, match="round_robin_size"):
        tensor.from_filelist(files, 2, "parquet")
    with pytest.raises(ValueError, match="gone"):
        create(comm, [folder / "gone"] if last else files, **PARQUET)

    tensor.get_sub_tensor([5, 1], [-1, 2]).from_filelist([folder / "part.parquet"], 0, "auto")
    expected = np.zeros_like(X)
    expected[5:, 1] = X[:15, 0]
    assert_holds(tensor, expected)
    comm.barrier()
    tensor.from_filelist(files, file_format="parquet")
    assert_holds(tensor, X)


def test_a_refused_load_writes_nothing_and_fails_on_every_rank(folder):
    null = pa.array([*range(19), None], pa.float32())
    write(folder / "counted.parquet", {"a": X[:, 0], "b": X[:, 0], "c": null})
    uncounted = {"a": X[:, 0], "b": null, "c": X[:, 0]}
    write(folder / "uncounted.parquet", uncounted, write_statistics=False)
    write(folder / "part.parquet", {"a": X[:15, 0]})
    run_ranks(3, _refill, folder, group=True)
