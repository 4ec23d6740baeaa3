"""Tables that stay on disk give the rows of those in memory, within their cache's budget."""

import copy
import itertools
import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import process_support
import pytest
import torch
from loader_support import assert_same_batches

import hopstore as hs
from hopstore._disk import keep_on_disk
from hopstore.io.writer import write_dataset
from hopstore.pyg import NeighborLoader
from hopstore.table import map_file


def evict(path):
    with path.open("rb") as file:
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def mapped(path, rows, offset=24):
    path.write_bytes(bytes(offset) + rows.tobytes())
    with path.open("rb") as file:
        layout = {"offset": offset, "shape": rows.shape, "dtype": rows.dtype.name}
        return map_file(file.fileno(), name=str(path), **layout)


def on_disk(path, rows, nbytes):
    """A table of `rows` in a file that the page cache has lost."""
    [table] = keep_on_disk([mapped(path, rows)], nbytes)
    evict(path)
    return table


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.bin"


@pytest.fixture
def stored(tmp_path):
    rng = np.random.default_rng(0)
    graph = hs.Graph.from_edges(*rng.integers(500, size=(2, 5000)), 500)
    write_dataset(tmp_path / "graph.hop", graph, x=rng.random((500, 25), dtype=np.float32))
    return tmp_path / "graph.hop"


@pytest.mark.parametrize("direct", ["1", "0"])
def test_rows_of_any_width_equal_those_in_memory(path, monkeypatch, direct):
    monkeypatch.setenv("HOPSTORE_DIRECT_IO", direct)
    rng = np.random.default_rng(0)
    for width in (1, 7, 400, 4096, 20_001, 1_200_000, 4_200_000):
        rows = np.frombuffer(rng.bytes(max(3, 1_000_000 // width) * width), np.uint8)
        rows = rows.reshape(-1, width)
        source = mapped(path, rows)
        for nbytes in (0, width - 1, rows.nbytes // 2, 1 << 30)[2 * (width > 1 << 20) :]:
            [table] = keep_on_disk([source], nbytes)
            evict(path)
            hs.set_num_threads(int(rng.integers(1, 4)))
            for count in (30, 3000, 0, 3000):
                ids = rng.integers(len(rows), size=min(count, len(rows)))
                assert np.array_equal(table[ids], rows[ids]), (width, nbytes, count)
            assert table.cache_stats.nbytes <= nbytes


@pytest.mark.parametrize("direct", ["1", "0"])
def test_more_reads_than_are_in_flight_at_once_all_arrive(path, monkeypatch, direct):
    monkeypatch.setenv("HOPSTORE_DIRECT_IO", direct)
    hs.set_num_threads(1)
    rows = counting(60_000, 100)
    table = on_disk(path, rows, 0)
    for step in (50, 3):  # Over a thousand short reads; then long ones that go round the buffer.
        ids = np.random.default_rng(0).permutation(np.arange(0, len(rows), step))
        assert np.array_equal(table[ids], rows[ids])
        evict(path)


def test_a_file_in_memory_is_read_like_any_other():
    rows, ids = counting(3000, 100), np.arange(3000)[::-70]
    with os.fdopen(os.memfd_create("rows"), "wb", buffering=0) as file:
        file.write(rows.tobytes())
        source = map_file(file.fileno(), name="rows", offset=0, shape=rows.shape, dtype="int32")
    assert np.array_equal(keep_on_disk([source], 5000)[0][ids], rows[ids])


def test_every_form_of_gather_reads_through_the_cache(path):
    rows = counting(300, 4, 3)
    table, ids = on_disk(path, rows, 4000), np.array([299, 0, 7, 7, 150])
    for _ in range(2):  # Misses, and then hits.
        out = np.zeros((3, 4, 5), np.float64).T
        assert np.array_equal(table.gather(ids, out=out), rows[ids])
        assert np.array_equal(table.gather(ids + 0, dtype="float32"), rows[ids].astype("float32"))
        assert torch.equal(table[torch.from_numpy(ids).int()], torch.from_numpy(rows[ids]))
        assert np.array_equal(table[9], rows[9])
        assert np.array_equal(table[20:30], rows[20:30])
        view = table.view(slice(100, 200), slice(1, 3)).view(slice(5, None), slice(1, 2))
        assert np.array_equal(view[[94, 0]], rows[105:200, 2:3][[94, 0]])
    stats = table.cache_stats
    assert stats.hits + stats.misses == 2 * 28
    assert view.cache_stats == stats
    with pytest.raises(IndexError, match="got 300"):
        table[[300]]


def test_tables_without_rows_or_columns_or_with_one_axis_work(path):
    for shape in ((0, 3), (5, 0), (5,)):
        rows = counting(*shape)
        table = pickle.loads(pickle.dumps(on_disk(path, rows, 1000)))
        assert np.array_equal(table[:], rows)


def test_repeats_and_neighbours_share_a_read(path):
    table = on_disk(path, counting(5000, 100), 1 << 30)
    table[[4000, 11, 10, 11, 4000, 13]]
    assert table.cache_stats[:5] == (0, 6, 2, 5 * 400, 4)
    table[[10, 4000, 4000]]
    assert table.cache_stats[:5] == (3, 6, 2, 5 * 400, 4)
    assert table.cache_stats.hit_rate == 1 / 3
    assert hs.Table.zeros(3).cache_stats is None


def test_a_cache_as_large_as_the_table_reads_each_row_once(path):
    rows = counting(70_001, 30)
    table = on_disk(path, rows, 1 << 40)
    hs.set_num_threads(1)  # Threads that meet at a row may leave it for next time.
    for _ in range(2):
        assert np.array_equal(table[:], rows)
    stats = table.cache_stats
    assert (stats.hits, stats.misses, stats.rows) == (len(rows),) * 3
    assert stats.nbytes < 1.2 * rows.nbytes


def test_hot_rows_outlast_a_stream_of_others_and_give_way_to_new_hot_ones(path):
    table = on_disk(path, counting(400_000, 2), 48_000)
    assert table.cache_stats.capacity == 2000
    order = np.random.default_rng(0).permutation(len(table))
    stream = iter(order[1000:].reshape(-1, 3000))  # Each part is more than the cache holds.

    def hit_rate_after_a_while(hot):
        for _ in range(40):
            table[hot], table[next(stream)]
        before = table.cache_stats.hits
        table[hot]
        return (table.cache_stats.hits - before) / len(hot)

    assert hit_rate_after_a_while(order[:500]) > 0.97
    assert hit_rate_after_a_while(order[500:1000]) > 0.97


def test_tables_divide_one_budget_and_a_small_one_leaves_its_rest(tmp_path):
    shapes = (10, 50), (5000, 50), (9000, 3)
    sources = [mapped(tmp_path / str(shape), counting(*shape)) for shape in shapes]
    small, wide, narrow = (table.cache_stats for table in keep_on_disk(sources, 100_000))
    assert (small.capacity, wide.capacity) == (10, narrow.capacity)
    assert 99_000 < small.nbytes + wide.nbytes + narrow.nbytes <= 100_000


def test_memory_follows_the_budget_and_not_the_table(path):
    def resident():
        return 1024 * process_support.kibibytes("/proc/self/status", "VmRSS")

    with path.open("wb+") as file:
        file.truncate(1 << 40)  # All of it is a hole.
        source = map_file(file.fileno(), name="", offset=0, shape=(1 << 34, 64), dtype="uint8")
    ids = np.random.default_rng(0).integers(1 << 34, size=(9, 2000))
    hs.set_num_threads(1)
    [table] = keep_on_disk([source], 200_000)
    table[ids[0]]
    before = resident()
    assert not any(table[some].any() for some in ids[1:])
    assert resident() - before < 12 << 20  # The mapping would have taken 64 MiB or more.


def test_writes_are_refused_and_copies_are_writable(path):
    rows = counting(50, 4)
    table = on_disk(path, rows, 1000)
    for target in (table, table.view(slice(1, 9)), table.to("cpu"), copy.copy(table)):
        with pytest.raises(ValueError, match=r"\[scatter\].*stays on disk.*without a cache"):
            target[0] = rows[1]
        for view in (target.whole(), target.local(), np.asarray(target)):
            assert not view.flags.writeable
        with pytest.raises(BufferError, match="stays on disk"):
            torch.from_dlpack(target)
    for twin in (copy.deepcopy(table), hs.Table.from_array(table)):
        twin[0] = rows[1]
        assert np.array_equal(twin[:], rows[[1, *range(1, 50)]])
    assert np.array_equal(table[:], rows)
    assert np.array_equal(table.whole(), rows)
    assert path.read_bytes()[24:] == rows.tobytes()


@pytest.mark.parametrize("direct", ["1", "0"])
def test_a_file_that_was_cut_is_an_error_that_names_it(path, monkeypatch, direct):
    monkeypatch.setenv("HOPSTORE_DIRECT_IO", direct)
    rows = counting(3000, 100)
    table = on_disk(path, rows, 0)
    os.truncate(path, 24 + 400 * 2000 - 1)
    for read in (lambda: table[::100], lambda: table[[0, 1999]], lambda: copy.deepcopy(table)):
        evict(path)
        with pytest.raises(OSError, match=r"\[gather\] .*rows.bin: Expected at least .* 800023"):
            read()
        assert np.array_equal(table[:1999:111], rows[:1999:111])


def test_threads_and_children_forked_during_their_gathers_read_right_rows(path):
    rows = counting(20_000, 50)
    table, stop = on_disk(path, rows, 40_000), threading.Event()

    def reads_right(rng):
        ids = np.concatenate([rng.integers(400, size=500), rng.integers(len(rows), size=60)])
        evict(path)
        return np.array_equal(table[ids], rows[ids])

    def keep_reading(rng):
        while not stop.is_set():
            assert reads_right(rng)

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(keep_reading, np.random.default_rng(seed)) for seed in range(2)]
        try:
            for seed in range(3):
                rng = np.random.default_rng(seed)
                assert reads_right(rng)
                child = multiprocessing.get_context("fork").Process(
                    target=lambda rng=rng: os._exit(0 if reads_right(rng) else 1)
                )
                child.start()
                child.join()
                assert child.exitcode == 0
        finally:
            stop.set()
        for reader in readers:
            reader.result()


def test_children_killed_during_their_gathers_leave_no_wrong_row(path):
    rows = np.repeat(counting(64, 1), 20_000, axis=1)  # Long, so that most time is spent in copies.
    source = mapped(path, rows)

    def churn(table):
        hs.set_num_threads(1)
        for step in itertools.count():  # The hot rows keep changing, and push each other out.
            table[np.arange(3) + step // 20 % 60]

    for number in range(8):
        [table] = keep_on_disk([source], 4 * rows[0].nbytes)
        child = multiprocessing.get_context("fork").Process(target=churn, args=[table])
        child.start()
        try:
            while child.is_alive() and table.cache_stats.hits < 300 + 17 * number:
                time.sleep(0.001)
        finally:
            child.kill()
            child.join()
        assert child.exitcode == -signal.SIGKILL
        assert np.array_equal(table[:], rows)


def test_a_spawned_child_shares_the_cache(tmp_path, stored):
    code = """
        import multiprocessing, sys
        import hopstore as hs

        def read(x, view, rows):
            assert (view[[0, 1]] == rows).all() and x.cache_stats.hits == 2
            x[[300]]

        if __name__ == "__main__":
            x = hs.open(sys.argv[1], cache="10KiB").x
            args = x, x.view(slice(7, 9), slice(2, 5)), x[[7, 8]][:, 2:5]
            child = multiprocessing.get_context("spawn").Process(target=read, args=args)
            child.start()
            child.join()
            x[[300]]
            print(child.exitcode, x.cache_stats.hits, x.cache_stats.misses)
    """
    assert process_support.run(tmp_path, code, stored).split() == ["0", "3", "3"]


def test_a_pickle_shares_the_cache_while_that_lives_and_then_has_an_empty_one(path):
    rows = counting(100, 6)
    table = on_disk(path, rows, 1000)
    table[[12]]
    handle, capacity = pickle.dumps(table.view(slice(10, 20), slice(4, 6))), table.cache_stats[5]
    assert np.array_equal(pickle.loads(handle)[2], rows[12, 4:])
    assert table.cache_stats.hits == 1
    del table
    view = pickle.loads(handle)
    assert np.array_equal(view[:], rows[10:20, 4:])
    assert (view.cache_stats.hits, view.cache_stats.capacity) == (0, capacity)


def test_batches_equal_those_from_memory(stored, device):
    options = {"num_neighbors": [3, 2], "batch_size": 100, "shuffle": True, "seed": 0}
    dataset = hs.open(stored, cache="10KiB")
    batches = list(NeighborLoader(dataset, device=device, **options))
    assert_same_batches(batches, NeighborLoader(hs.open(stored), **options), device)
    stats = dataset.x.cache_stats
    assert stats.hits > 0
    assert stats.hits + stats.misses == sum(len(batch.n_id) for batch in batches)


@pytest.mark.gpu
def test_rows_reach_a_gpu_through_the_cache(path):
    rows = counting(200, 9)
    table, ids = on_disk(path, rows, 2000), torch.tensor([199, 3, 3])
    assert np.array_equal(table[ids.cuda()].cpu(), rows[ids])
    for moved in (table.to("cuda"), table.to("pinned"), table.tiered(0.5)):
        assert np.array_equal(moved[:], rows)
    assert table.cache_stats.hits + table.cache_stats.misses == 603
