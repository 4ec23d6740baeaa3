"""The core's WholeGraph calls, against plain Python."""

import itertools
import math

import numpy as np
import pytest
from backends import GPU, numpy_dtype, to_gpu, to_numpy
from numpy.testing import assert_allclose, assert_array_equal
from rank_support import SIZES, run_ranks

import hopstore as hs
from hopstore import _arrays, _core, _gpu

OP = "call"
CONTINUOUS, CHUNKED, DISTRIBUTED, HIERARCHY = TYPES = 1, 2, 3, 4
DEVICE, HOST = LOCATIONS = 1, 2
FLOATS = "float16", "bfloat16", "float32", "float64"
INTEGERS = "int8", "int16", "int32", "int64"


def draws(seed, stream):
    """PCG32, with the first `stream` draws left out."""
    a, c = 6364136223846793005, 2 * stream + 1
    # The sum of a^0 to a^(stream - 1).
    series = (pow(a, stream, (a - 1) << 64) - 1) // (a - 1)
    x = (pow(a, stream, 1 << 64) * (a * (seed + c) + c) + c * series) % 2**64
    while True:
        word, turn = (((x >> 18) ^ x) >> 27) % 2**32, x >> 59
        yield (word >> turn | word << (32 - turn)) % 2**32
        x = (a * x + c) % 2**64


def integers(seed, stream):
    return (draw % 2**31 for draw in draws(seed, stream))


def exponentials(seed, stream):
    bits = draws(seed, stream)
    for first, low, high in zip(bits, bits, bits, strict=True):
        u = float(np.float32(-0.5 - (first >> 8) / 2**25))
        zeros = 64 - (high << 32 | low).bit_length()
        yield np.float32(math.log1p(u / 2**zeros) / math.log(2))


def in_turn(values, seed, center, lanes):
    return map(next, itertools.cycle([values(seed, center * lanes + k) for k in range(lanes)]))


def picks(seed, center, degree, count, weights):
    if count <= 0 or degree <= count:
        return list(range(degree))
    if weights is not None:
        logs = in_turn(exponentials, seed, center, 128 if count <= 256 else 256)
        with np.errstate(divide="ignore", over="ignore"):
            keys = [next(logs) * (np.float32(1) / np.float32(abs(w))) for w in weights]
        return sorted(range(degree), key=lambda t: (weights[t] == 0, -keys[t]))[:count]
    if count > 1024:
        slots = list(range(count))
        for t, draw in zip(range(count, degree), in_turn(integers, seed, center, 32), strict=False):
            if draw % (t + 1) < count:
                slots[draw % (t + 1)] = t
        return slots
    lanes = 32 if count <= 96 else 64 if count <= 192 else 128 if count <= 384 else 256
    cells, chosen = list(range(degree)), []
    for draw in itertools.islice(in_turn(integers, seed, center, lanes), count):
        chosen.append(cells[draw % len(cells)])
        cells[draw % len(cells)] = cells[-1]
        cells.pop()
    return chosen


class Calls:
    """The core's calls on NumPy arrays, which go to a backend and come back."""

    def __init__(self, place, device):
        self.place, self.device = place, device
        self.stream = _gpu.stream_for(-1, self.tensor(np.zeros(1)))

    def tensor(self, values):
        return np.asarray(values) if self.device == "cpu" else to_gpu(values)

    def array(self, values):
        return _arrays.to_core(OP, "array", self.tensor(values))

    def table(self, values):
        return None if values is None else hs.Table.from_array(values, device=self.place).core

    def back(self, array):
        assert (array.gpu < 0) == (self.device == "cpu")
        return to_numpy((_arrays.to_numpy if array.gpu < 0 else _arrays.to_torch)(array))

    def sample(self, row_ptr, columns, centers, count, weights=None, seed=42, extras=True):
        found = _core.wholegraph_sample(
            OP,
            row_ptr=self.table(row_ptr),
            columns=self.table(columns),
            weights=self.table(weights),
            centers=self.array(centers),
            max_count=count,
            seed=seed,
            with_centers=extras,
            with_edges=extras,
            stream=self.stream,
        )
        return [self.back(array) for array in found]

    def unique(self, targets, neighbors):
        arrays = self.array(targets), self.array(neighbors)
        return [self.back(a) for a in _core.wholegraph_append_unique(OP, *arrays, self.stream)]

    def loops(self, row_ptr, columns, *outputs):
        outputs = [self.tensor(output) for output in outputs]
        arrays = [self.array(row_ptr), self.array(columns)]
        arrays += [_arrays.to_core(OP, "out", output) for output in outputs]
        _core.wholegraph_add_self_loops(OP, *arrays, self.stream)
        return [to_numpy(output) for output in outputs]

    def gather(self, table, ids, dtype):
        return self.back(_core.wholegraph_gather(OP, table, self.array(ids), dtype, self.stream))

    def scatter(self, table, ids, rows, memory=None):
        memory = memory or _core.WholeMemory(alone().core, CONTINUOUS, HOST)
        memory.scatter(OP, table, self.array(ids), self.array(rows), self.stream)


def alone():
    return hs.Communicator(hs.Communicator.unique_id(), 0, 1)


@pytest.fixture
def calls(backend):
    return Calls(backend.place, backend.device)


def assert_equal(got, expected, dtype):
    assert got.dtype == numpy_dtype(dtype)
    assert_array_equal(got, expected, strict=False)
    assert got.shape == np.shape(expected)


def random(seed, stream, dtype, count=3):
    out = np.zeros(2 * count, dtype)[::2]
    _core.wholegraph_random(OP, seed, stream, _arrays.to_core(OP, "out", out))
    return out.tolist()


def test_random_numbers_are_the_known_ones():
    assert random(42, 0, "int32") == [565663470, 1096742736, 357083581]
    assert random(42, 54, "int32") == [361257055, 1510115443, 1723134838]
    assert random(42, 0, "int64", 1) == [4710474183811225326]
    assert random(42, 54, "int64", 1) == [6485896443378292831]
    assert_allclose(random(42, 0, "float32"), [-1.2037407, -1.3407638, -0.8022240], rtol=1e-6)
    assert_allclose(random(42, 54, "float32"), [-0.7274463, -0.04842734, -0.03560914], rtol=1e-6)
    for seed, stream in [(0, 1), (2**64 - 1, 2**40 + 3), (7, 2**64 - 1)]:
        for dtype, values in [("int32", integers), ("float32", exponentials)]:
            expected = list(itertools.islice(values(seed, stream), 2000))
            assert random(seed, stream, dtype, 2000) == expected
    assert random(1, 2, "int64", 0) == []
    for dtype in ("int16", "float64"):
        with pytest.raises(TypeError, match=f"got {dtype}"):
            random(1, 2, dtype)


def assert_samples(calls, degrees, centers, count, weights=None, seed=42):
    row_ptr = np.cumsum([0, *degrees])
    # Any value is a column, and neither dtype follows the other.
    narrow = count % 2 == 0
    columns = (np.arange(row_ptr[-1]) - 3) * (1 if narrow else 2**33)
    columns, centers = (
        columns.astype("i4" if narrow else "i8"),
        np.array(centers, "i8" if narrow else "i4"),
    )
    chosen = []
    for i, node in enumerate(centers):
        own = None if weights is None else weights[row_ptr[node] : row_ptr[node + 1]]
        chosen.append([row_ptr[node] + t for t in picks(seed, i, degrees[node], count, own)])
    edges = np.array([edge for own in chosen for edge in own], "int64")
    found = calls.sample(row_ptr, columns, centers, count, weights, seed)
    assert_equal(found[0], np.cumsum([0, *map(len, chosen)]), "int32")
    assert_equal(found[1], columns[edges], columns.dtype.name)
    assert_equal(found[2], [i for i, own in enumerate(chosen) for _ in own], "int32")
    assert_equal(found[3], edges, "int64")


def test_unweighted_samples_follow_the_stream(calls):
    _, columns = calls.sample([0, 100], np.arange(100), [0, 0], 5, extras=False)
    assert columns.tolist() == [70, 92, 68, 27, 7, 56, 60, 61, 34, 62]
    for count in (1, 96, 97, 192, 193, 384, 385, 1024, 1025):
        degrees = [count + 1, 0, count, 2 * count + 5]
        assert_samples(calls, degrees, [3, 1, 0, 2, 3], count, seed=2**64 - count)
    for count in (0, -1, -40, 2**31 - 1):
        assert_samples(calls, [3, 0, 50], [2, 1, 0, 2], count)
    assert_samples(calls, [5, 9], [0, 1] * 1500, 3)  # Several blocks of work.


def test_weighted_samples_follow_the_stream(calls):
    rng = np.random.default_rng(0)
    for count, dtype in [(1, "f4"), (10, "f8"), (256, "f4"), (257, "f8"), (1025, "f4"), (0, "f4")]:
        degrees = [count + 1, 0, count, count + 300]
        assert_samples(calls, degrees, [3, 1, 0, 2], count, rng.random(sum(degrees)).astype(dtype))
    # Zeros fill the count, the lowest first, and after weights too small for a float.
    weights = np.array([0, 1e-300, 2, -0.0, np.inf, 1e-44, 0, 1e300])
    for count in range(1, 9):
        assert_samples(calls, [8], [0, 0], count, weights)


def test_a_bad_weight_is_refused_if_it_enters_a_draw(calls):
    for bad in (-1.0, -1e-300, np.nan):
        graph = [0, 3, 6], np.arange(6)
        weights = np.array([1, 1, 1, 1, bad, bad])
        with pytest.raises(ValueError, match=f"0 or more, got {bad:g} at edge 4"):
            calls.sample(*graph, [0, 1], 2, weights)
        assert calls.sample(*graph, [1], 3, weights)[1].tolist() == [3, 4, 5]
        assert len(calls.sample(*graph, [0], 2, weights)[1]) == 2


def test_samples_may_be_empty_and_refuse_bad_graphs(calls):
    for degrees, centers in [([], []), ([2], []), ([0, 0], [1, 0])]:
        assert_samples(calls, degrees, centers, 2)
        assert_samples(calls, degrees, centers, 2, np.ones(sum(degrees)))
    good = {"row_ptr": [0, 2, 3], "columns": [1, 0, 1], "centers": [0, 1], "count": 1}
    for change, error, text in [
        ({"centers": [2]}, IndexError, r"\[0, 2\).*got 2"),
        ({"centers": [-1]}, IndexError, "got -1"),
        ({"centers": [[0]]}, ValueError, "1-D"),
        ({"centers": np.zeros(1, "int16")}, TypeError, "int32 or int64, got int16"),
        ({"row_ptr": np.array([0, 2, 3], "int32")}, RuntimeError, "int64, got int32"),
        ({"row_ptr": np.zeros(0, "int64")}, ValueError, "with an entry"),
        ({"row_ptr": [0, 2, 4]}, ValueError, "indptr"),
        ({"row_ptr": [0, 3, 2]}, ValueError, "indptr"),
        ({"row_ptr": [-1, 2, 3]}, ValueError, "indptr"),
        ({"columns": [1.0, 0.0, 1.0]}, TypeError, "got float64"),
        ({"weights": [1.0, 1.0]}, ValueError, r"one weight per edge \(3\)"),
        ({"weights": [1, 1, 1]}, TypeError, "float32 or float64, got int64"),
    ]:
        with pytest.raises(error, match=text):
            calls.sample(**(good | change))


def test_a_sample_of_too_many_edges_is_refused(calls):
    with pytest.raises(ValueError, match=r"fewer than 2\^31 edges in a sample, got 2147483648"):
        calls.sample([0, 2**16], np.zeros(2**16, "int32"), np.zeros(2**15, "int32"), -1)


def test_append_unique_keeps_first_appearances_of_any_value(device):
    calls, rng = Calls(device, device), np.random.default_rng(0)
    for dtype in ("int32", "int64"):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        for targets, neighbors in [
            ([], []),
            ([3, 3], []),
            ([], [5, 2, 5]),
            ([4, 1, 4], [1, 9, 4, 0, 9]),
            ([-1, high, -1], [low, -1, 0, high, low]),
            ([high >> 2], [0, high >> 2, 7, 0]),
            (rng.integers(9000, size=500), rng.integers(9000, size=20_000)),
            (rng.integers(900, size=500) << 20, rng.integers(2000, size=9000) << 20),
        ]:
            targets, neighbors = np.array(targets, dtype), np.array(neighbors, dtype)
            known = set(targets.tolist())
            nodes = [*targets, *(v for v in dict.fromkeys(neighbors.tolist()) if v not in known)]
            first = {node: i for i, node in reversed(list(enumerate(nodes)))}
            got = calls.unique(targets, neighbors)
            assert_equal(got[0], nodes, dtype)
            assert_equal(got[1], [first[node] for node in neighbors], "int32")
    with pytest.raises(RuntimeError, match="int64, got int32"):
        calls.unique([1], np.ones(1, "int32"))
    with pytest.raises(ValueError, match="1-D"):
        calls.unique([1], [[1]])


def test_self_loops_come_first(device):
    calls, rng = Calls(device, device), np.random.default_rng(0)
    for dtype, degrees in itertools.product(
        ("int32", "int64"), ([], [0, 0], [2, 0, 1], rng.integers(4, size=9000))
    ):
        row_ptr = np.cumsum([0, *degrees]).astype(dtype)
        columns = rng.integers(-1, 3, size=row_ptr[-1]).astype(dtype)
        lists = [[i, *columns[row_ptr[i] : row_ptr[i + 1]]] for i in range(len(degrees))]
        outputs = np.zeros_like(row_ptr), np.zeros(2 * sum(map(len, lists)), dtype)[::2]
        got = calls.loops(row_ptr, columns, *outputs)
        assert_equal(got[0], np.cumsum([0, *map(len, lists)]), dtype)
        assert_equal(got[1], [node for own in lists for node in own], dtype)
    for row_ptr, lengths, text in [
        ([0, 1, 2], (3, 3), "outputs of 3 and 4 entries"),
        ([0, 1, 2], (2, 4), "outputs of 3 and 4 entries"),
        ([1, 1, 2], (3, 4), "got 1 at position 0"),
        ([0, 3, 2], (3, 4), "got 2 at position 2"),
        ([0, -1, 2], (3, 4), "got -1 at position 1"),
        ([0, 1, 1], (3, 4), "rises from 0 to 2, got 1"),
        ([0, 1, 3], (3, 4), "rises from 0 to 2, got 3"),
        (np.zeros(0, "int64"), (0, 1), "with an entry"),
    ]:
        with pytest.raises(ValueError, match=text):
            calls.loops(row_ptr, [1, 0], *(np.zeros(length, "int64") for length in lengths))


def converted(values, dtype):
    with np.errstate(over="ignore"):
        if {values.dtype.name, dtype} & {"float16", "bfloat16"}:
            values = values.astype("float32")
        return values.astype(numpy_dtype(dtype))


def test_gather_and_scatter_convert_and_skip_negative_indices(calls):
    # The first two are halfway cases only once they are floats.
    floats = np.array([[1 + 2**-11 + 2**-30, 1 + 2**-8 + 2**-30], [1e30, -1e-7], [0.1, -7e4]])
    whole = np.array([[2**40 + 129, -129], [2**15, -1], [2**31, 5]])
    for dtypes, values in [(FLOATS, floats), (INTEGERS, whole)]:
        for source, target in itertools.product(dtypes, repeat=2):
            x = converted(values, source)
            y, table = converted(x, target), calls.table(x)
            assert_equal(calls.gather(table, [2, 0, 1], target), y[[2, 0, 1]], target)
            got = calls.gather(table, np.array([-1, 0, -9], "int32"), target)
            assert_equal(got, [np.zeros_like(y[0]), y[0], np.zeros_like(y[0])], target)
            table = calls.table(np.ones_like(y))
            calls.scatter(table, [2, -1, 2, 0], x[[1, 1, 0, 2]])
            assert_equal(to_numpy(hs.Table(table)), [y[2], np.ones_like(y[0]), y[0]], target)


def test_gather_and_scatter_honour_views_and_refuse_bad_arguments(calls):
    x = np.arange(20, dtype="float32").reshape(5, 4)
    table = calls.table(x)
    view = _core.wholegraph_sub_table(OP, table, [2, -1], [-1, 3])
    view = _core.wholegraph_sub_table(OP, view, [1, 1], [3, -1])
    assert_equal(calls.gather(view, [1, 0], "float32"), x[[4, 3], 1:3], "float32")
    calls.scatter(view, [1], [[-1.0, -2.0]])
    x[4, 1:3] = -1, -2
    for starts, ends in [([1, 0], [1, 4]), ([5, 0], [-1, -1]), ([0, 0], [6, 4]), ([-2, 0], [1, 1])]:
        with pytest.raises(ValueError, match="a range that is not empty"):
            _core.wholegraph_sub_table(OP, table, starts, ends)

    column, none = calls.table(np.zeros(3, "int32")), np.zeros(0, "int64")
    calls.scatter(column, [0], [5])
    calls.scatter(column, [2], [[6]])
    calls.scatter(column, none, none)
    assert calls.gather(column, [2, 1, 0], "int64").tolist() == [6, 0, 5]
    assert calls.gather(table, none, "float16").shape == (0, 4)
    for ids, rows, error, text in [
        ([0, -1, 5], np.ones((3, 4)), IndexError, "got 5"),
        ([0], np.ones((1, 3)), ValueError, r"\(5, 4\) and \(1, 3\)"),
        ([0], np.ones((2, 4)), RuntimeError, r"one row per index \(1\), got 2"),
        ([[0]], np.ones((1, 4)), ValueError, "1-D"),
        (np.zeros(1, "int16"), np.ones((1, 4)), RuntimeError, "got int16"),
        (none, np.ones((0, 4), "int32"), RuntimeError, "floats on both sides"),
    ]:
        with pytest.raises(error, match=text):
            calls.scatter(table, ids, rows)
    with pytest.raises(IndexError, match="got 5"):
        calls.gather(table, [-1, 5], "float32")
    assert_array_equal(to_numpy(hs.Table(table)), x)


def test_the_rows_for_allocation_callbacks_count_up(device):
    calls = Calls(device, device)
    for dtype in FLOATS + INTEGERS:
        row = np.array([0, 100, -3]).astype(numpy_dtype(dtype))
        got = _core.wholegraph_test_rows(OP, calls.array(row), 3000, calls.stream)
        assert_equal(_arrays.to_numpy(got), np.arange(3000).astype(row.dtype)[:, None] + row, dtype)
    with pytest.raises(ValueError, match="-1"):
        _core.wholegraph_test_rows(OP, calls.array(row), -1, calls.stream)


def _use_each_memory(comm, calls, gpu):
    x = np.arange(1.0, 11).reshape(5, 2)
    for kind, location in itertools.product(TYPES, LOCATIONS):
        memory = _core.WholeMemory(comm.core, kind, location)
        assert memory.supports(gpu) or hs.num_gpus() > 1
        assert memory.scatters_together == (kind in (DISTRIBUTED, HIERARCHY))
        assert memory.offers_chunks == (kind in (CONTINUOUS, CHUNKED))
        assert memory.offers_whole == (kind == CONTINUOUS or (kind, location) == (CHUNKED, HOST))
        table = memory.allocate(OP, gpu, [5, 2], "float32", None, calls.stream)
        assert hs.Table(table).partition == [(5,), (3, 2), (2, 2, 1), (2, 2, 1, 0)][comm.size - 1]
        assert table.placement.name == ("cpu" if gpu < 0 else "pinned" if location == HOST else GPU)
        ids = np.arange(5)[comm.rank :: comm.size]
        calls.scatter(table, ids, x[ids], memory)
        if not memory.scatters_together:
            comm.barrier()
        assert_array_equal(calls.gather(table, [4, 3, 2, 1, 0], "float64"), x[::-1])

    last = comm.rank == comm.size - 1
    with pytest.raises(IndexError, match="got 5"):
        calls.scatter(table, [5 if last else -1], x[:1], memory)
    for partition, text in [([0] * (comm.size - 1) + [9], "every rank a row|sums"), ([4], "sums")]:
        with pytest.raises(ValueError, match=text):
            memory.allocate(OP, gpu, [5], "int8", partition if last else None, calls.stream)
    for kind, location in [(0, HOST), (CHUNKED, 0), (5, HOST)]:
        memory = _core.WholeMemory(comm.core, kind, location)
        assert not memory.supports(gpu)
        with pytest.raises(NotImplementedError, match="memory type of 1 to 4"):
            memory.allocate(OP, gpu, [5], "int8", None, calls.stream)


def _use_files(comm, calls, gpu, folder):
    rank, size = comm.rank, comm.size
    memory = _core.WholeMemory(comm.core, DISTRIBUTED, DEVICE)
    x = np.arange(1, 47, dtype="int16").reshape(23, 2)
    paths = [str(folder / name) for name in "abc"]

    def load(table, paths=paths, block=0):
        memory.load(OP, table, paths, block, calls.stream)
        rows = to_numpy(hs.Table(table))
        comm.barrier()
        return rows

    def zeros(rows, width=2):
        return memory.allocate(OP, gpu, [rows, width], "int16", None, calls.stream)

    for block in (1, 2, 5):
        share = 23 // (size * block) * block + min(23 % (size * block), block)
        expected = np.zeros((size * share, 2))
        for row in range(23):
            turn, owner = divmod(row // block, size)
            expected[owner * share + turn * block + row % block] = x[row]
        assert_array_equal(load(zeros(size * share), block=block), expected)
        with pytest.raises(ValueError, match=f"a table of {size * share} rows"):
            load(zeros(size * share - 1), block=block)

    # The rest of the table keeps its values, and a view stores its own rows alone.
    table, expected = zeros(30, 4), np.zeros((30, 4))
    view = _core.wholegraph_sub_table(OP, table, [2, 1], [27, 3])
    load(view)
    expected[2:25, 1:3] = x
    assert_array_equal(to_numpy(hs.Table(table)), expected)
    parts = [str(folder / f"part{other}") for other in range(size)]
    for stored, rows in [(view, expected[2:27, 1:3]), (zeros(1), np.zeros((1, 2)))]:
        memory.store(OP, stored, parts[rank], calls.stream)
        assert_array_equal(
            np.fromfile(parts[rank], "int16").reshape(-1, 2), rows[hs.Table(stored).local_range]
        )
        assert_array_equal(load(zeros(len(rows)), parts), rows)

    table, last = zeros(24), rank == size - 1
    for bad, block, text in [
        ([str(folder / "none")], 0, "none.*No such file"),
        ([str(folder / "odd")], 0, "odd is incomplete"),
        ([str(folder)], 0, "a regular file"),
        (paths * 2, 0, "at most the table's 24 rows, got 46"),
        (paths, -1, "round_robin_size in"),
        (paths, 25, "round_robin_size in"),
        *[(paths[::-1], 0, "the same files")] * (size > 1),
    ]:
        with pytest.raises(ValueError, match=text):
            load(table, *((bad, block) if last else ()))
    assert not load(table, []).any()
    for path, error, text in [
        (str(folder / "none" / "part"), FileNotFoundError, "none/part"),
        (str(folder), IsADirectoryError, "open"),
        *[(parts[0], ValueError, "a file for each rank")] * (size > 1),
    ]:
        with pytest.raises(error, match=text):
            memory.store(OP, table, path if last else parts[rank], calls.stream)


def _share_memory(comm, device, folder):
    calls, gpu = Calls(device, device), -1 if device == "cpu" else 0
    _use_each_memory(comm, calls, gpu)
    _use_files(comm, calls, gpu, folder)


@pytest.mark.parametrize(
    ("size", "device"),
    [*((size, "cpu") for size in SIZES), pytest.param(3, GPU, marks=pytest.mark.gpu)],
)
def test_ranks_allocate_scatter_load_and_store(size, device, tmp_path):
    rows = np.split(np.arange(1, 47, dtype="int16"), [18, 18])
    for name, values in zip("abc", rows, strict=True):
        values.tofile(tmp_path / name)
    (tmp_path / "odd").write_bytes(bytes(7))
    run_ranks(size, _share_memory, device, tmp_path)
    assert not list(tmp_path.glob("*.tmp"))
