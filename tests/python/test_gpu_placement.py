"""Where tables, graphs and results are, and moving them."""

import copy
import gc
import pickle
import warnings
from itertools import product

import numpy as np
import pytest
import torch
from backends import DEVICE, GPU, OF_TABLES, to_gpu, to_numpy
from gpu_support import each_graph_for_gpu, each_table_for_gpu
from numpy.testing import assert_array_equal

import hopstore as hs

pytestmark = pytest.mark.gpu

PLACES = ["cpu", "pinned", GPU]
X = np.arange(500, dtype=np.float32).reshape(100, 5)  # Rows of 20 bytes.
EDGES = np.random.default_rng(0).integers(100, size=(2, 900))

each_table = pytest.mark.parametrize("backend", OF_TABLES, ids=lambda backend: backend.name)


@each_table
@pytest.mark.parametrize("target", PLACES)
def test_to_copies_a_table_unless_all_of_it_is_there(backend, target):
    table = backend.table(X)
    moved = table.to(target)
    assert (moved.device, moved.rows_on_gpu) == (target, 100 * (target == GPU))
    assert (moved is table) == (backend.place == target and not backend.is_tiered)
    assert_array_equal(to_numpy(moved.local()), X)
    moved[0] = np.full(5, -1)
    assert (table[0][0] == -1) == (moved is table)


@pytest.mark.parametrize(("source", "target"), list(product(PLACES, PLACES)))
def test_to_copies_a_graph_unless_it_is_there(source, target):
    on_host = hs.Graph.from_edges(*EDGES)
    graph = on_host.to(source)
    moved = graph.to(target)
    assert (moved.device, moved is graph) == (target, source == target)
    for name in ("indptr", "indices", "edge_ids"):
        assert_array_equal(to_numpy(getattr(moved, name)), getattr(on_host, name))
    assert_array_equal(moved.sample([3], [4, 4]).edge_ids, on_host.sample([3], [4, 4]).edge_ids)


def test_data_stays_where_it_is_by_default_and_cuda_is_the_current_gpu():
    assert hs.Table.from_array(to_gpu(X)).device == GPU
    assert hs.Graph.from_edges(*to_gpu(EDGES)).device == GPU
    assert hs.Graph.from_csc(to_gpu([0, 1]), to_gpu([0])).device == GPU
    for name in ("cuda", torch.device("cuda"), torch.device(GPU)):
        assert hs.Table.zeros(2, device=name).device == GPU


def test_a_repr_gives_the_place():
    table = hs.Table.from_array(X)
    assert repr(table.to("pinned")) == "Table(shape=(100, 5), dtype=float32, device=pinned)"
    assert repr(table.tiered(0.25)).endswith("device=cuda:0, rows_on_gpu=25)")
    assert repr(DEVICE.graph(*EDGES)) == "Graph(num_nodes=100, num_edges=900, device=cuda:0)"


def test_a_tensor_on_a_gpu_is_borrowed_and_kept_alive():
    x = to_gpu(X)
    table = hs.Table.from_array(x[:, 1:3], copy=False)
    x[7] = -1
    table[8] = [-2, -2]
    assert (table[7].tolist(), x[8].tolist()) == ([-1, -1], [40, -2, -2, 43, 44])
    assert table.local().data_ptr() == x.data_ptr() + 4
    del x
    torch.zeros(100, 5, device=GPU)
    assert table[9].tolist() == [46, 47]


def test_a_pinned_tensor_is_borrowed_and_a_gpu_sees_its_writes():
    x = torch.tensor(X).pin_memory()
    table = hs.Table.from_array(x, copy=False, device="pinned")
    x[7] = -1
    table.scatter(to_gpu([8]), torch.zeros(1, 5, device=GPU))
    assert (table.device, x[8].tolist()) == ("pinned", [0] * 5)
    assert table[to_gpu([7])].tolist() == [[-1] * 5]


def test_borrowing_moves_nothing():
    for x, place, text in [
        (X, "pinned", "pinned memory, got memory on cpu that is not"),
        (X, GPU, "on cuda:0, got one on cpu"),
        (to_gpu(X), "cpu", "on cpu, got one on cuda:0"),
        (to_gpu(X), "pinned", "on pinned, got one on cuda:0"),
    ]:
        with pytest.raises(ValueError, match=text):
            hs.Table.from_array(x, copy=False, device=place)


def test_the_view_of_a_table_on_a_gpu_is_a_tensor():
    table = DEVICE.table(X)
    view = table.local()
    view[3] = -1
    assert (str(view.device), table[3].tolist()) == (GPU, [-1] * 5)
    assert torch.from_dlpack(table).data_ptr() == view.data_ptr()
    assert isinstance(table.to("pinned").local(), np.ndarray)
    with pytest.raises(TypeError, match=r"got one on cuda:0.*to\('cpu'\)"):
        np.asarray(table)
    with pytest.raises(ValueError, match="no single view"):
        table.tiered(0.5).local()


@pytest.mark.parametrize(
    ("arguments", "hot"),
    [
        ({"share": 0}, 0),
        ({"share": 0.3}, 30),
        ({"share": 1}, 100),
        ({"nbytes": 0}, 0),
        ({"nbytes": 219}, 10),
        ({"nbytes": 1 << 50}, 100),
        ({"nbytes": 800, "order": [5]}, 0),
        ({"nbytes": 800 + 219, "order": range(99, -1, -1)}, 10),
        ({"share": 0.5, "order": []}, 50),
        ({"share": 1, "order": torch.tensor([99, 4], dtype=torch.int32)}, 100),
    ],
)
@pytest.mark.parametrize("source", ["cpu", GPU])
def test_tiers_have_the_size_asked_for_and_ids_keep_their_meaning(source, arguments, hot):
    table = hs.Table.from_array(X, device=source).tiered(**arguments)
    assert (table.device, table.rows_on_gpu, table.shape) == (GPU, hot, X.shape)
    assert_array_equal(to_numpy(table[to_gpu(np.arange(100))]), X)
    assert_array_equal(to_numpy(table.tiered(0.2, order=to_gpu([7, 1]))), X)


def test_the_first_rows_of_an_order_are_the_hot_ones():
    table = hs.Table.from_array(X).tiered(0.03, order=[50, 9])
    first_part = table.core.region
    hot = hs.Table(hs._core.Table.in_region(first_part, 0, (3, 5), "float32", ()))
    assert hot.device == GPU
    assert_array_equal(to_numpy(hot), X[[50, 9, 0]])


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({}, ValueError, "either share or nbytes"),
        ({"share": 0.5, "nbytes": 100}, ValueError, "got 0.5 and 100"),
        ({"share": 1.5}, ValueError, r"\[0, 1\], got 1.5"),
        ({"share": float("nan")}, ValueError, "got nan"),
        ({"share": 0.5, "device": "pinned"}, ValueError, "a GPU, got pinned"),
        ({"share": "half"}, TypeError, "got 'half'"),
        ({"nbytes": -1}, ValueError, "got -1"),
        ({"nbytes": 1e3}, TypeError, "nbytes to be an integer"),
        ({"nbytes": 799, "order": [0]}, ValueError, "at least 800 bytes, for the map"),
        ({"share": 0.5, "order": [3, 100]}, IndexError, r"order in \[0, 100\), got 100"),
        ({"share": 0.5, "order": [3, 4, 3]}, ValueError, "got 3 twice"),
        ({"share": 0.5, "order": [0.5]}, TypeError, "order to hold integers"),
        ({"share": 0.5, "device": "cpu"}, ValueError, "Expected a GPU"),
    ],
)
def test_bad_tiers_are_refused(arguments, error, text):
    with pytest.raises(error, match=rf"\[Table.tiered\].*{text}"):
        hs.Table.from_array(X).tiered(**arguments)


@each_table
@pytest.mark.parametrize(("ids_at", "rows_at"), list(product(["cpu", GPU], repeat=2)))
def test_each_argument_may_be_anywhere(backend, ids_at, rows_at):
    table, ids = backend.table(X), torch.tensor([99, 0, 42], device=ids_at)
    out = torch.zeros(3, 5, dtype=torch.float64, device=rows_at)
    table.gather(ids, out=out)
    table.scatter(ids, out + 1)
    rows = table[ids]
    assert rows.device == ids.device
    assert_array_equal(to_numpy(rows), X[[99, 0, 42]] + 1)


def test_a_table_may_be_gathered_into_and_scattered_from_itself():
    table, ids = DEVICE.table(X), to_gpu(np.arange(100)[::-1])
    table.gather(ids, out=table.local())
    assert_array_equal(to_numpy(table), X[::-1])
    table.scatter(ids, table.local())
    assert_array_equal(to_numpy(table), X)


def bytes_torch_gave(make):
    gc.collect()
    before = torch.cuda.memory_allocated()
    result = make()
    held = torch.cuda.memory_allocated() - before
    del result
    assert torch.cuda.memory_allocated() == before
    return held


@each_table_for_gpu
def test_rows_come_from_torchs_allocator(backend):
    table, ids = backend.table(X), to_gpu(np.arange(1024) % 100)
    assert bytes_torch_gave(lambda: table[ids]) == 1024 * 20


@each_graph_for_gpu
def test_a_sample_comes_from_torchs_allocator(backend):
    graph, seeds = backend.graph(np.arange(64), np.arange(64)), to_gpu(np.arange(64))
    assert bytes_torch_gave(lambda: graph.sample(seeds, [1])) == 4 * 64 * 8


@each_table
def test_a_table_on_a_gpu_pickles_as_a_copy_and_any_other_as_a_handle(backend):
    table = backend.table(X)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        twin = pickle.loads(pickle.dumps(table))
    is_copy = backend.place == GPU
    assert any("pickled as a copy" in str(warning.message) for warning in caught) == is_copy
    assert (twin.device, twin.rows_on_gpu) == (table.device, table.rows_on_gpu)
    assert_array_equal(to_numpy(twin[to_gpu(np.arange(100))]), X)
    table[0] = np.full(5, -1)
    assert twin[0][0] == (0 if is_copy else -1)


@pytest.mark.filterwarnings("ignore:.*pickled as a copy")
@pytest.mark.parametrize("place", ["pinned", GPU])
def test_a_copy_of_a_graph_keeps_its_place(place):
    graph = hs.Graph.from_edges(*EDGES, device=place)
    expected = graph.sample([3], [4, 4]).edge_ids
    for twin in (pickle.loads(pickle.dumps(graph)), copy.deepcopy(graph)):
        assert twin.device == place
        assert_array_equal(to_numpy(twin.sample(to_gpu([3]), [4, 4]).edge_ids), expected)


def test_dropping_everything_gives_all_memory_back(simulator):
    names = "device_bytes", "device_blocks", "streams", "events"
    before = [simulator.counter(name) for name in names]
    for backend in OF_TABLES:
        backend.table(X)[backend.graph(*EDGES).sample(backend.array([3]), [4, 4]).nodes]
    torch.cuda.synchronize()
    assert [simulator.counter(name) for name in names] == before


@pytest.mark.usefixtures("two_gpus")
class TestTwoGpus:
    def test_data_moves_between_them_and_the_current_one_stays(self):
        table, graph = DEVICE.table(X).to("cuda:1"), DEVICE.graph(*EDGES).to("cuda:1")
        nodes = graph.sample(torch.tensor([3], device="cuda:1"), [4, 4]).nodes
        rows = table[nodes]
        assert {table.device, graph.device, str(rows.device)} == {"cuda:1"}
        assert_array_equal(to_numpy(rows), X[to_numpy(nodes)])
        assert_array_equal(to_numpy(hs.Table.from_array(rows, device=GPU)), to_numpy(rows))
        assert torch.cuda.current_device() == 0

    def test_cuda_is_torchs_current_one(self):
        with torch.cuda.device(1):
            assert hs.Table.zeros(2, device="cuda").device == "cuda:1"
            assert hs.Table.zeros(2).tiered(0.5).device == "cuda:1"

    def test_each_reads_pinned_memory(self):
        table = hs.Table.from_array(X, device="pinned")
        for device in (GPU, "cuda:1"):
            rows = table[torch.tensor([4], device=device)]
            assert (str(rows.device), rows.tolist()) == (device, X[[4]].tolist())

    @pytest.mark.parametrize("copies", [True, False])
    def test_a_table_on_the_other_one_has_a_view(self, copies):
        view = hs.Table.from_array(torch.tensor(X, device="cuda:1"), copy=copies).local()
        assert (str(view.device), view.tolist()) == ("cuda:1", X.tolist())

    def test_one_call_uses_one(self):
        here, there = to_gpu([0]), torch.tensor([0], device="cuda:1")
        for call in (
            lambda: DEVICE.table(X)[there],
            lambda: hs.Table.zeros(1, "int64").scatter(here, there),
            lambda: hs.Table.zeros(1, "int64").gather(here, out=there),
            lambda: hs.Graph.from_edges(here, there),
            lambda: DEVICE.graph(*EDGES).sample(there, [2]),
        ):
            with pytest.raises(ValueError, match=r"on one \w+, got cuda:0 and cuda:1"):
                call()


def test_a_gpu_may_be_named_by_its_index():
    assert hs.Table.zeros(2, device=0).device == "cuda:0"


def test_a_graph_of_tiered_tables_moves_to_the_gpu_whole():
    graph = hs.Graph.from_edges([0, 1, 2, 3], [1, 1, 2, 3])
    tiered = hs.Graph.from_tables(graph.indptr.tiered(0.5), graph.indices.tiered(0.5))
    assert tiered.to("cuda").indices.rows_on_gpu == 4


@pytest.mark.usefixtures("two_gpus")
def test_a_table_on_one_gpu_is_tiered_on_another():
    rows = np.arange(10.0)
    tiered = hs.Table.from_array(rows, device=0).tiered(0.5, device=1)
    assert tiered.device == "cuda:1"
    np.testing.assert_array_equal(tiered[:], rows)
