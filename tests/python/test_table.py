import copy
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import process_support
import pytest
import torch
from backends import numpy_dtype, to_numpy
from numpy.testing import assert_array_equal

import hopstore as hs

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]


def random_bits(rng, shape, dtype):
    if dtype == "bool":
        return rng.random(shape) < 0.5
    kind = numpy_dtype(dtype)
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * kind.itemsize), kind).reshape(shape).copy()


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("row_shape", [(), (0,), (3,), (100,), (2, 3, 5)])
def test_every_bit_survives_a_scatter_and_a_gather(table_backend, dtype, row_shape):
    backend, rng = table_backend, np.random.default_rng(0)
    expected = random_bits(rng, (40, *row_shape), dtype)
    table = backend.table(expected)
    ids, rows = rng.integers(30, size=60), random_bits(rng, (60, *row_shape), dtype)

    table.scatter(backend.array(ids.astype(np.int32)), backend.array(rows))

    for i, row in enumerate(ids):
        expected[row : row + 1] = rows[i : i + 1]
    assert (table.shape, table.dtype, table.nbytes) == (expected.shape, dtype, expected.nbytes)
    for wanted in (rng.integers(40, size=70), ids[:0]):
        assert_same_bits(backend.to_numpy(table[backend.array(wanted)]), expected[wanted])
    assert_same_bits(table[[]], expected[:0])


def test_a_table_may_have_no_rows(table_backend):
    backend, rows = table_backend, np.zeros((0, 3), np.float32)
    table, ids = backend.table(rows), backend.array(np.arange(0))
    table.scatter(ids, backend.array(rows))
    assert_same_bits(backend.to_numpy(table[ids]), rows)
    with pytest.raises(IndexError, match=r"\[0, 0\), got 0"):
        table[backend.array([0])]


def test_an_integer_gives_a_row_and_a_slice_several(table_backend):
    table = table_backend.table(np.arange(20).reshape(10, 2))
    table[3], table[8:] = [-1, -2], [[0, 1], [2, 3]]
    assert table_backend.to_numpy(table[table_backend.array(np.array(3))]).tolist() == [-1, -2]
    assert table[9:6:-1].tolist() == [[2, 3], [0, 1], [14, 15]]


@pytest.mark.parametrize("dtype", DTYPES)
def test_torch_ids_give_tensors(backend, dtype):
    x = (torch.arange(12).reshape(4, 3) % 5).to(getattr(torch, dtype))
    ids = torch.tensor([3, 0], dtype=torch.int32, device=backend.device)
    rows = backend.table(x)[ids]
    assert (rows.dtype, rows.device) == (x.dtype, ids.device)
    assert rows.cpu().tolist() == [x[3].tolist(), x[0].tolist()]
    zeros = hs.Table.zeros((4, 3), x.dtype, backend.place)
    assert (zeros.dtype, zeros[ids].cpu().tolist()) == (dtype, [[0] * 3] * 2)


def random_view(rng, shape, dtype):
    """An array with its axes in any order, and with gaps and reversals."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 2, -1, -3], len(shape))
    base = rng.integers(100, size=[shape[a] * abs(s) for a, s in zip(order, steps, strict=True)])
    view = base.astype(dtype)[tuple(slice(None, None, step) for step in steps)]
    return view.transpose(np.argsort(order))


@pytest.mark.parametrize("seed", range(60))
def test_any_strides_and_dtypes_equal_numpy(table_backend, seed):
    backend, rng = table_backend, np.random.default_rng(seed)
    row_shape = tuple(rng.integers(1, 10, size=rng.integers(4)))
    dtypes = rng.choice(["int8", "uint16", "int64", "float16", "float32", "float64"], 3)
    x = random_view(rng, (100, *row_shape), dtypes[0])
    ids = random_view(rng, (25,), rng.choice(["int32", "int64", "uint8"]))
    rows, out = (random_view(rng, (25, *row_shape), dtype) for dtype in dtypes[1:])
    expected, x, out = x.copy(), backend.array(x), backend.array(out)
    borrows = seed % 2 == 0 and backend.place == backend.device and not backend.is_tiered
    table = hs.Table.from_array(x, copy=False) if borrows else backend.table(x)

    assert table.gather(backend.array(ids), out=out) is out
    table.scatter(backend.array(ids), backend.array(rows))

    assert_array_equal(to_numpy(out), expected[ids])
    for i, row in enumerate(ids):
        expected[row] = rows[i]
    assert_array_equal(to_numpy(table), expected)
    assert np.array_equal(to_numpy(x), expected) == borrows


@pytest.mark.parametrize(("width", "before", "after"), [(1024, 0, 0), (769, 0, 0), (4000, 3, 10)])
def test_a_gather_too_large_for_the_cache_writes_its_rows_and_nothing_else(width, before, after):
    rng = np.random.default_rng(width)
    rows, ids = rng.integers(256, size=(99, width), dtype="u1"), rng.integers(99, size=45_000)
    ids = ids[: (33 << 20) // width]
    out = np.zeros((len(ids), before + width + after), "u1")
    hs.Table.from_array(rows).gather(ids, out=out[:, before : before + width])
    assert np.array_equal(out, np.pad(rows[ids], [(0, 0), (before, after)]))


def test_fields_of_records_and_foreign_byte_orders_are_read_right():
    records = np.zeros(5, dtype=[("flag", "u1"), ("value", "f8"), ("id", "i4")])
    records["value"], records["id"] = np.arange(5) / 2, [4, 0, 4, 1, 2]
    table = hs.Table.from_array(records["value"], copy=False)
    assert table[records["id"]].tolist() == [2, 0, 2, 0.5, 1]
    big = np.arange(5, dtype=">i4")
    assert hs.Table.from_array(big)[big[::-1]].tolist() == [4, 3, 2, 1, 0]
    with pytest.raises(ValueError, match="byte order"):
        hs.Table.from_array(big, copy=False)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", DTYPES)
def test_conversion_equals_astype(table_backend, source):
    pytest.importorskip("ml_dtypes")
    backend, rng = table_backend, np.random.default_rng(0)
    x = random_bits(rng, (300, 36), source)  # Whole packets for a GPU, and a tail for a CPU.
    if source in FLOATS:
        x[::2] = rng.normal(size=(150, 36)) * 10.0 ** rng.integers(-9, 6, size=(150, 36))
    table, on_host, ids = backend.table(x), hs.Table.from_array(x), np.arange(300)
    for target in DTYPES:
        rows = backend.to_numpy(table.gather(backend.array(ids), dtype=target))
        assert rows.dtype.name == target
        if source in FLOATS and target in INTEGERS:  # NumPy leaves the rest undefined.
            exact = x.astype(np.float64)
            fits = (exact > np.iinfo(target).min - 1) & (exact < np.iinfo(target).max)
            assert_array_equal(rows[fits], exact[fits].astype(target))
            assert_array_equal(rows, on_host.gather(ids, dtype=target))
        elif "bfloat16" in (source, target) and source != target:
            wide = x.astype(np.float32).astype(rows.dtype)
            assert_array_equal(rows.astype(np.float64), wide.astype(np.float64))
        else:
            assert_array_equal(rows.astype(np.float64), x.astype(rows.dtype).astype(np.float64))


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_the_last_of_repeated_ids_wins(table_backend, threads):
    hs.set_num_threads(threads)
    ids = np.random.default_rng(0).integers(5000, size=300_000)
    expected = np.zeros(5000, np.int64)
    table = table_backend.table(expected)
    table.scatter(table_backend.array(ids), table_backend.array(np.arange(len(ids))))
    np.maximum.at(expected, ids, np.arange(len(ids)))
    assert_array_equal(to_numpy(table), expected)


@pytest.mark.parametrize(
    ("ids", "rows", "error", "text"),
    [
        ([0, 5], np.ones((2, 2)), IndexError, r"\[scatter\].*\[0, 5\), got 5 at position 1"),
        ([0, -1], np.ones((2, 2)), IndexError, "got -1"),
        (np.array([0, 2**64 - 1], "u8"), np.ones((2, 2)), IndexError, "got 18446744073709551615"),
        ([0, 1], np.ones((3, 2)), ValueError, r"shape \(2, 2\), got \(3, 2\)"),
        ([0, 1], np.ones((2, 3)), ValueError, r"got \(2, 3\)"),
        ([[0, 1]], np.ones((2, 2)), ValueError, "ids to be 1-D"),
        ([0.0, 1.0], np.ones((2, 2)), TypeError, "integers, got float64"),
        ([True, False], np.ones((2, 2)), TypeError, "integers, got bool"),
        ([0, 1], [[1, 1], [1, 1.5]], ValueError, "int8 can hold, got 1.5 in row 1"),
        ([0, 1], [[1, 1], [1, 300]], ValueError, "got 300"),
        ([0, 1], [[1, 1], [1, np.nan]], ValueError, "got nan"),
    ],
)
def test_a_refused_scatter_writes_nothing(table_backend, ids, rows, error, text):
    table = table_backend.table(np.zeros((5, 2), np.int8))
    with pytest.raises(error, match=text):
        table.scatter(table_backend.array(ids), table_backend.array(rows))
    assert not to_numpy(table).any()


@pytest.mark.parametrize(
    ("rows", "error", "text"),
    [
        (np.ones((2, 2), complex), TypeError, "rows.*got complex128"),
        ([[1, 1], [1]], ValueError, "rows to be an array"),
        (torch.ones(2, 2, device="meta"), ValueError, "on the CPU"),
        (torch.ones(2, 2).to_sparse(), TypeError, "dense"),
    ],
)
def test_what_is_no_plain_array_is_refused(rows, error, text):
    with pytest.raises(error, match=text):
        hs.Table.zeros((5, 2)).scatter([0, 1], rows)


@pytest.mark.parametrize("stray", [50, -1, 2**40, -(2**63)])
def test_an_id_out_of_range_is_named_and_the_next_gather_works(table_backend, stray):
    backend, ids = table_backend, np.arange(3000) % 50
    table = backend.table(np.arange(50))
    with pytest.raises(IndexError, match=rf"\[gather\].*\[0, 50\), got {stray} at position 3000"):
        table.gather(backend.array([*ids, stray, 51]))
    assert_array_equal(backend.to_numpy(table[backend.array(ids)]), ids)


def test_a_refused_gather_leaves_out_alone(table_backend):
    array, device = table_backend.array, table_backend.device
    table, out = table_backend.table(np.zeros((50, 4), "f4")), array(np.ones((2, 4), "f4"))
    with pytest.raises(IndexError, match=r"\[gather\].*\[0, 50\).*got 50"):
        table.gather(array([3, 50]), out=out)
    with pytest.raises(ValueError, match=r"\(1, 4\), got \(2, 4\)"):
        table.gather(array([3]), out=out)
    with pytest.raises(TypeError, match="float16, got float32"):
        table.gather(array([3, 4]), out=out, dtype="float16")
    expanded = torch.ones(4, device=device).expand(2, 4)
    for unfit in (np.broadcast_to(np.ones(4), (2, 4)), expanded, out.tolist()):
        with pytest.raises(ValueError, match="Expected out"):
            table.gather(array([3, 4]), out=unfit)
    assert out.all()


@pytest.mark.parametrize(
    ("make", "error", "text"),
    [
        (lambda: hs.Table.from_array(np.zeros(2, complex)), TypeError, "complex128"),
        (lambda: hs.Table.from_array(np.array(["a"])), TypeError, "got str"),
        (lambda: hs.Table.from_array(np.zeros(2, np.longdouble)), TypeError, "float128"),
        (lambda: hs.Table.from_array(np.float32(1)), ValueError, "one dimension"),
        (lambda: hs.Table.from_array(np.ma.array([1], mask=[1])), ValueError, "masked"),
        (lambda: hs.Table.from_array([1], copy=False), ValueError, "copied"),
        (lambda: hs.Table.zeros((2,), "float8"), TypeError, "got float8"),
        (lambda: hs.Table.zeros((-1, 2)), ValueError, r"\(-1, 2\)"),
        (lambda: hs.Table.zeros((2**40, 2**40)), ValueError, r"2\^62"),
        (lambda: hs.Table.zeros((2**70,)), ValueError, "64 bits"),
        (lambda: hs.Table.zeros((2.5,)), TypeError, "2.5"),
        (lambda: hs.Table.zeros((2**40, 8)), MemoryError, r"35184372088832 .* \d+ are free.*file"),
        (lambda: hs.Table.zeros(2, device="gpu"), ValueError, "'cuda:N', got 'gpu'"),
        (lambda: hs.Table.zeros(2, device="cuda:-1"), ValueError, "got 'cuda:-1'"),
        (lambda: hs.Table.zeros(2, device=torch.device("meta")), ValueError, "got 'meta'"),
        (lambda: hs.Table.zeros(2).to(0.0), TypeError, "an index or a torch.device, got 0.0"),
        (lambda: hs.Table.zeros(2, comm=object()), TypeError, "comm to come from hopstore.init"),
        (lambda: hs.Table.zeros(2, partition=[2]), ValueError, "comm to be set"),
    ],
)
def test_bad_tables_are_refused_at_creation(make, error, text):
    with pytest.raises(error, match=text):
        make()


def test_a_read_only_array_stays_so():
    x = np.arange(3)
    x.flags.writeable = False
    table = hs.Table.from_array(x, copy=False)
    with pytest.raises(ValueError, match="read-only"):
        table.scatter([0], [7])
    assert not table.local().flags.writeable


def test_arrays_outlive_their_table_and_only_views_change(backend):
    table, ids = backend.table(np.ones((3000, 100))), backend.array(np.arange(3000))
    rows, view, tensor = table[ids], table.local(), torch.from_dlpack(table)
    table[5] = np.zeros(100)
    del table
    gc.collect()
    hs.Table.zeros((3000, 100), "float64", backend.place)[ids]
    assert (rows.sum(), view.sum(), tensor.sum()) == (300_000, 299_900, 299_900)


def test_a_borrowed_tensor_is_followed_when_torch_moves_it():
    x = torch.ones(100_000, 4)
    table = hs.Table.from_array(x, copy=False)
    x.share_memory_()
    x[7] = 2
    table.scatter([8], [[3] * 4])
    assert (table[7].tolist(), x[8].tolist()) == ([2] * 4, [3] * 4)


def test_borrowed_memory_moves_to_huge_pages_only_where_that_takes_no_more(tmp_path):
    if not hs._core.system_info().shared_huge_pages:
        pytest.skip("this system collapses no huge pages")
    code = """
        import mmap, os
        import numpy as np
        import hopstore as hs

        def huge_mib():
            text = open("/proc/self/smaps_rollup").read()
            return int(text.split("AnonHugePages:")[1].split()[0]) >> 10

        def gained():
            before = huge_mib()
            assert hs.Table.from_array(x, copy=False)[ids].min() == 1
            return huge_mib() - before

        hs.set_pool_limit(0)
        x = np.frombuffer(mmap.mmap(-1, 128 << 20, flags=mmap.MAP_PRIVATE), "u1").reshape(-1, 1024)
        ids = np.arange(len(x)) // 2
        x[: len(x) // 2] = 1  # The other half has no pages.
        if huge_mib() > 32:
            print("always", flush=True)
        elif os.fork() == 0:
            print(gained(), flush=True)
            os._exit(0)
        else:
            os.wait()
            x[: len(x) // 2] = 1
            print(gained())
    """
    results = process_support.run(tmp_path, code).split()
    if results == ["always"]:
        pytest.skip("this system gives all memory huge pages")
    assert int(results[0]) < 8  # The child shares the parent's pages.
    assert 32 <= int(results[1]) < 72


def test_autograd_learns_of_a_scatter_into_a_borrowed_tensor(device):
    x = torch.ones(3, requires_grad=True, device=device)
    loss = (x * x).sum()
    hs.Table.from_array(x, copy=False).scatter([0], [2.0])
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_other_libraries_cross_by_dlpack():
    class Foreign:
        def __init__(self, array):
            self.array, self.dtype = array, array.dtype

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __array_namespace__(self):
            return Foreign

        @staticmethod
        def from_dlpack(other):
            return Foreign(np.from_dlpack(other))

    rows = hs.Table.from_array(Foreign(np.arange(5.0)))[Foreign(np.array([4, 1]))]
    assert rows.array.tolist() == [4, 1]


def test_only_a_deep_copy_has_its_own_rows(table_backend):
    table = table_backend.table(np.arange(5))
    shallow, deep = copy.copy(table), copy.deepcopy(table)
    table[:] = [7] * 5
    assert (list(shallow), list(deep)) == ([7] * 5, [0, 1, 2, 3, 4])
    assert (deep.device, deep.rows_on_gpu) == (table.device, table.rows_on_gpu)


def test_threads_gather_at_once(table_backend):
    def gather(ids):
        return table_backend.to_numpy(table[table_backend.array(ids)])

    table = table_backend.table(np.arange(200_000))
    requests = np.random.default_rng(0).integers(200_000, size=(24, 50_000))
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(gather, requests)), requests)
