"""Batches on a GPU equal the CPU's, wherever their data is."""

import copy
import gc
import itertools

import numpy as np
import pytest
import simulated
import torch
from backends import DEVICE, GPU, OF_TABLES, to_gpu
from dataset_support import write_random
from gpu_support import copy_late, each_graph_for_gpu, each_table_for_gpu, late, stall
from loader_support import (
    assert_batch_of,
    assert_same_batches,
    devices_of,
    loader_on,
    on_cpu,
    random_data,
)
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import hopstore as hs
from hopstore.pyg import NeighborLoader

pytestmark = pytest.mark.gpu

OPTIONS = {"num_neighbors": [3, 2], "batch_size": 48, "shuffle": True, "seed": 0}


def on_gpu(data, **options):
    return NeighborLoader(data, device="cuda", **OPTIONS, **options)


def reference(data):
    return NeighborLoader(data, **OPTIONS)


@each_table_for_gpu
@pytest.mark.parametrize("holder", ["tensor", "table"])
@pytest.mark.parametrize("edges_at", ["cpu", "pinned", GPU])
def test_each_place_of_edges_and_features_gives_the_cpus_batches(backend, holder, edges_at):
    data = random_data()
    data.edge_index = data.edge_index.to(torch.int32 if holder == "table" else torch.int64)
    placed = copy.copy(data)
    placed.x, placed.edge_attr = map(getattr(backend, holder), (data.x, data.edge_attr))
    edges = data.edge_index
    placed.edge_index = edges.pin_memory() if edges_at == "pinned" else edges.to(edges_at)
    ours, theirs = on_gpu(placed), reference(data)

    assert_same_batches([*ours, ours([9, 4])], [*theirs, theirs([9, 4])], GPU)
    assert ours.node_sampler.read().edges[None].graph.device == edges_at


@pytest.fixture
def dataset(tmp_path):
    write_random(tmp_path / "d.hop", num_nodes=200, with_ids=False)
    return hs.open(tmp_path / "d.hop")


@each_table_for_gpu
@pytest.mark.parametrize("graph_at", ["cpu", "pinned", GPU])
def test_each_place_of_a_datasets_parts_gives_the_cpus_batches(dataset, backend, graph_at):
    placed = copy.copy(dataset)
    placed.graph, placed.x = dataset.graph.to(graph_at), backend.table(dataset.x.local())
    ours, theirs = on_gpu(placed), reference(dataset)
    assert_same_batches([*ours, ours([9, 4])], [*theirs, theirs([9, 4])], GPU)


def test_a_dataset_whose_graph_is_on_a_gpu_gives_batches_there_unless_told(dataset):
    expected = list(reference(dataset))
    dataset.graph = dataset.graph.to("cuda")
    assert_same_batches(reference(dataset), expected, GPU)
    assert_same_batches(NeighborLoader(dataset, device="cpu", **OPTIONS), expected, "cpu")


@pytest.mark.parametrize(
    "moved", [["x"], ["edge_index"], ["x", "y", "edge_index", "edge_attr"]], ids=" ".join
)
def test_without_a_device_each_attribute_stays_where_it_is_as_in_pyg(moved):
    data = random_data()
    ours, theirs = reference(copy.copy(data).to(GPU, *moved)), reference(data)
    batches = [*ours, ours([9, 4])]
    for batch in batches:
        assert {k for k, v in batch if torch.is_tensor(v) and v.is_cuda} == set(moved)
    assert_same_batches(map(on_cpu, batches), [*theirs, theirs([9, 4])], "cpu")


def test_without_a_device_a_table_on_a_gpu_gives_rows_there(dataset):
    expected = list(reference(dataset))
    dataset.x = dataset.x.tiered(0.5)
    batches = list(reference(dataset))
    assert all(batch.x.is_cuda and batch.n_id.is_cpu for batch in batches)
    assert_same_batches(map(on_cpu, batches), expected, "cpu")


def test_pin_memory_pins_only_batches_that_stay_on_the_host():
    data = random_data()
    batches = list(NeighborLoader(data, pin_memory=True, **OPTIONS))
    assert all(batch.x.is_pinned() and batch.edge_index.is_pinned() for batch in batches)
    assert_same_batches(on_gpu(data, pin_memory=True), batches, GPU)


@each_table_for_gpu
def test_a_table_may_have_its_nodes_along_another_axis(backend):
    data = random_data(pair_index=torch.arange(600).reshape(3, 200))
    expected = list(reference(data))
    data.pair_index = hs.Table.from_array(data.pair_index, device=backend.place)
    assert_same_batches(on_gpu(data), expected, GPU)


@each_table_for_gpu
@pytest.mark.parametrize("ids_at", ["cpu", GPU])
def test_a_scatter_in_mid_epoch_reaches_the_next_batch(backend, ids_at):
    data = random_data()
    x, data.x = data.x, backend.table(data.x)
    for batch in on_gpu(data):
        assert torch.equal(batch.x.cpu(), x[batch.n_id.cpu()])
        x += 1
        data.x.scatter(torch.arange(200, device=ids_at), x)


@each_graph_for_gpu
def test_a_write_in_mid_epoch_reaches_the_next_batch(backend):
    loader = loader_on(backend, random_data(), **OPTIONS)
    for batch in loader:
        assert_batch_of(loader.data, batch)
        loader.data.x += 1


@pytest.mark.parametrize("holder", [lambda x: x, lambda x: hs.Table.from_array(x, copy=False)])
def test_a_batch_follows_writes_that_are_still_queued(side_stream, holder):
    data = random_data()
    x = data.x.cuda()
    placed, versions = copy.copy(data), [x + step for step in range(5)]
    placed.x = holder(x)
    epoch, batches = iter(on_gpu(placed)), []
    torch.cuda.synchronize()
    for version in versions:
        copy_late(x, version)
        batches.append(next(epoch))
    for step, batch in enumerate(batches):
        assert torch.equal(batch.x.cpu(), (data.x + step)[batch.n_id.cpu()])


def test_a_loader_waits_for_its_edges_and_seeds(side_stream):
    data, seeds = random_data(60, 200), np.arange(10, 60)
    expected = list(NeighborLoader(data, input_nodes=seeds, **OPTIONS))
    [data.edge_index] = late(data.edge_index.numpy())
    assert_same_batches(on_gpu(data, input_nodes=seeds), expected, GPU)
    assert_same_batches(on_gpu(data, input_nodes=late(seeds)[0]), expected, GPU)


@each_table_for_gpu
@pytest.mark.parametrize("num_streams", [1, 3])
def test_a_batch_belongs_to_the_stream_that_took_it(backend, num_streams):
    data = random_data()
    placed = copy.copy(data)
    placed.x, placed.edge_index = backend.table(data.x), data.edge_index.cuda()
    epoch, taken = iter(on_gpu(placed, num_workers=1, prefetch_factor=1)), []
    streams = itertools.cycle([torch.cuda.Stream() for _ in range(num_streams)])
    for stream in itertools.islice(streams, len(epoch)):
        with torch.cuda.stream(stream):
            stall()  # The loader runs ahead meanwhile, and must not reuse what is yet to be copied.
            taken.append((stream, next(epoch)))
    del epoch, placed
    for (stream, batch), expected in reversed(list(zip(taken, reference(data), strict=True))):
        with torch.cuda.stream(stream):
            assert_same_batches([batch], [expected], GPU)


@each_graph_for_gpu
def test_a_batch_may_be_dropped_while_its_stream_still_reads_it(side_stream, backend):
    data, copies = random_data(), []
    loader = loader_on(backend, data, **OPTIONS)
    for batch in loader:
        stall()
        copies.append(batch.clone())
    assert_same_batches(copies, reference(data), GPU)


@each_graph_for_gpu
def test_leaving_early_keeps_the_batch_and_the_next_epoch_right(backend):
    data = random_data()
    ours, theirs = loader_on(backend, data, **OPTIONS), reference(data)
    stall()
    firsts = [[next(iter(loader)) for _ in range(3)] for loader in (ours, theirs)]
    assert_same_batches(*firsts, GPU)
    assert_same_batches(ours, theirs, GPU)


def test_a_batch_comes_from_torchs_allocator_and_its_copy_is_timed():
    loader = on_gpu(random_data())
    gc.collect()
    before = torch.cuda.memory_allocated()
    batch = next(iter(loader))
    held = sum(value.nbytes for _, value in batch if torch.is_tensor(value))
    assert torch.cuda.memory_allocated() - before >= held
    del batch
    assert torch.cuda.memory_allocated() == before
    assert loader.stats()["copy"] > 0


def test_an_epoch_leaves_nothing_behind_and_the_default_stream_alone(simulator, side_stream):
    names = "device_bytes", "streams", "events", "default_stream_work"
    for backend in OF_TABLES[1:]:
        data = random_data()
        data.x, data.edge_index = backend.table(data.x), data.edge_index.cuda()
        loader = on_gpu(data)
        gc.collect()
        torch.cuda.synchronize()
        before = [simulator.counter(name) for name in names]
        next(iter(loader)), list(loader)
        torch.cuda.synchronize()
        assert [simulator.counter(name) for name in names] == before


def test_batches_ahead_take_at_most_an_eighth_of_the_free_memory(simulator):
    asked = []

    def positions():
        for position in range(100):
            asked.append(position)
            yield [position]

    data = Data(x=torch.zeros(100, 1 << 16))  # A batch has 256 KiB.
    options = {"batch_sampler": positions(), "num_workers": 2, "prefetch_factor": 20}
    with simulator.room_for(8 * 900 << 10):
        next(iter(NeighborLoader(data, [2], device="cuda", **options)))
    assert len(asked) == 1 + 3


def test_a_batch_that_does_not_fit_raises_in_the_training_loop():
    data = Data(x=hs.Table.zeros((1, 1 << 20), "uint8", GPU))
    seeds = to_gpu(np.zeros(1 << 20, np.int64))
    loader = NeighborLoader(data, [], input_nodes=seeds, batch_size=len(seeds), device="cuda")
    with pytest.raises(MemoryError, match=rf"Wanted {1 << 40} bytes on cuda:0"):
        next(iter(loader))
    assert loader([0]).x.shape == (1, 1 << 20)


@each_graph_for_gpu
def test_a_batch_that_fits_at_the_second_try_is_the_same(backend, monkeypatch):
    def full_once(*args, **kwargs):
        monkeypatch.undo()
        raise torch.cuda.OutOfMemoryError

    data, empty = random_data(), torch.empty
    epoch = iter(loader_on(backend, data, **OPTIONS))
    batches = [next(epoch)]
    monkeypatch.setattr(torch, "empty", full_once)
    batches.extend(epoch)
    assert torch.empty is empty
    assert_same_batches(batches, reference(data), GPU)


def test_bad_ids_on_a_gpu_are_named():
    data = random_data().cuda()
    with pytest.raises(IndexError, match=r"input_nodes in \[0, 200\), got 200"):
        on_gpu(data, input_nodes=to_gpu([1, 200]))
    data.edge_index[1, 7] = 200
    with pytest.raises(IndexError, match=r"edge_index\[1\] in \[0, 200\), got 200 at position 7"):
        on_gpu(data)


def test_pygs_model_takes_the_batches():
    data = random_data()
    model = GraphSAGE(5, 8, num_layers=2).eval()
    expected = model(data.x, data.edge_index)[:64]
    batch = next(iter(loader_on(DEVICE, data, [-1, -1], batch_size=64)))
    logits = model.to(GPU)(batch.x, batch.edge_index)[:64]
    torch.testing.assert_close(logits.cpu(), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("backend", OF_TABLES[1:], ids=lambda backend: backend.name)
def test_batches_for_one_gpu_may_come_from_another(two_gpus, backend):
    data = random_data()
    placed = copy.copy(data).cuda()
    placed.x = backend.table(data.x)
    batches = list(NeighborLoader(placed, device="cuda:1", **OPTIONS))
    assert_same_batches(batches, reference(data), "cuda:1")
    assert (devices_of(next(iter(on_gpu(placed)))), torch.cuda.current_device()) == ({GPU}, 0)


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_a_device_moves_nested_tensors_and_leaves_other_values_as_they_are(device):
    data = random_data()
    data.names, data.nested = ("a", ("b", "c")), {"pair": (torch.ones(1), "label")}
    batch = next(iter(NeighborLoader(data, device=device, **OPTIONS)))
    assert batch.names == ("a", ("b", "c"))
    assert type(batch.nested["pair"]) is tuple
    assert batch.nested["pair"][0].device == torch.device(device)


def test_moving_a_data_moves_its_tables():
    data = Data(x=hs.Table.zeros((3, 2)))
    assert data.to("cuda").x.device == GPU


def test_batches_that_are_copied_from_a_gpu_to_the_host_are_pinned_on_request(dataset):
    dataset.graph = dataset.graph.to(GPU)
    batch = next(iter(NeighborLoader(dataset, device="cpu", pin_memory=True, **OPTIONS)))
    assert batch.x.is_pinned()


def test_torch_finding_the_gpu_full_is_a_memory_error(simulator, monkeypatch):
    data = random_data()
    data.x = to_gpu(torch.zeros(data.num_nodes, 4096))
    monkeypatch.setattr(simulated.cuda, "_LARGEST_BYTES", 1 << 16)
    with pytest.raises(MemoryError, match="batch_size"):
        next(iter(on_gpu(data)))
