"""The loaders as DataLoaders: samplers of positions and of neighbours, hooks, and copies."""

import copy
import inspect
import pickle

import numpy as np
import pytest
import torch
from epoch_support import (
    BUYS,
    KINDS,
    SELLS,
    OneEdgeEach,
    content,
    contents,
    data_of,
    make,
    plain_data,
    positions_of,
)
from loader_support import random_data
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import ImbalancedSampler, ZipLoader

from hopstore.pyg import FeatureStore, GraphStore, NeighborLoader, NeighborSampler

UNORDERED = {"in_order": False} if "in_order" in inspect.signature(DataLoader).parameters else {}


@pytest.mark.parametrize("kind", ["nodes", "typed links"])
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 1},
        {"batch_size": 4, "drop_last": True},
        {"batch_size": 4, "sampler": ImbalancedSampler(torch.arange(14) // 12)},
        {"batch_size": 2, "sampler": DistributedSampler(range(14), 3, 1), "drop_last": True},
        {"batch_size": 3, "sampler": torch.tensor([5, 5, 0, 13])},
        {"batch_sampler": [[3], torch.tensor([1, 0]), (2, 2), range(4, 7)]},
        {"batch_size": 5, "num_workers": 2, "persistent_workers": True, "prefetch_factor": 1},
        {"batch_size": 5, "num_workers": 1, "multiprocessing_context": "spawn", "timeout": 60},
        {"batch_size": 5, "worker_init_fn": abs, "pin_memory_device": "", **UNORDERED},
    ],
)
def test_batches_have_the_positions_that_torchs_loader_gives(kind, options):
    ordering = ("batch_size", "drop_last", "sampler", "batch_sampler")
    plain = DataLoader(range(14), **{k: v for k, v in options.items() if k in ordering})
    loader = make(kind, **options, dataset=None, collate_fn=print)
    torch.manual_seed(0)
    expected = [[batch.tolist() for batch in plain] for _ in range(2)]
    torch.manual_seed(0)
    assert [positions_of(loader) for _ in range(2)] == expected
    assert (len(loader), loader.dataset) == (len(plain), range(14))
    assert repr(loader) == f"{type(loader).__name__}()"


def test_a_seed_also_fixes_what_a_sampler_draws_from_torch():
    runs, state = [], torch.get_rng_state()
    for seed in (0, 0, 1):
        loader = make("nodes", sampler=RandomSampler(range(14)), seed=seed)
        runs.append([positions_of(loader), positions_of(loader)])
    assert runs[0] == runs[1] != runs[2]
    assert runs[0][0] != runs[0][1]
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("kind", ["nodes", "links"])
def test_bad_arguments_are_refused_when_the_loader_is_made(kind):
    for options, error, text in [
        ({"batch_size": None}, ValueError, "batch_size"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"shuffle": True, "sampler": [0]}, ValueError, "shuffle"),
        ({"num_workers": -1}, ValueError, "num_workers"),
        ({"seed": 0, "generator": torch.Generator()}, ValueError, "seed or generator"),
        ({"generator": 3}, TypeError, "generator to be a torch.Generator, got a int"),
        ({"neighbor_sampler": [2]}, TypeError, "neighbor_sampler to be a BaseSampler"),
        ({"transform": [abs]}, TypeError, "transform to be callable, got a list"),
        ({"worker_init_fn": 1}, TypeError, "worker_init_fn to be callable"),
        ({"batchsize": 2}, TypeError, "batchsize"),
    ]:
        with pytest.raises(error, match=text):
            make(kind, **options)


class Counting(NeighborSampler):
    calls = 0

    def sample_from_nodes(self, index):
        self.calls += 1
        return super().sample_from_nodes(index)

    def sample_from_edges(self, index, neg_sampling=None):
        self.calls += 1
        return super().sample_from_edges(index, neg_sampling)


@pytest.mark.parametrize("kind", [*KINDS, "typed timed links", "timed nodes"])
def test_our_sampler_and_a_subclass_of_it_stand_for_the_loaders_options(kind, device):
    data, options = data_of(kind), {"time_attr": "time"} if "timed" in kind else {}
    expected = contents(make(kind, data, num_neighbors=[3], replace=True, shuffle=True, seed=4))
    for of_class in (NeighborSampler, Counting):
        sampler = of_class(data, [3], replace=True, seed=4, device=device, **options)
        loader = make(kind, data, neighbor_sampler=sampler, shuffle=True, device=device)
        assert contents(loader) == expected
    assert sampler.calls == 4


@pytest.mark.parametrize("kind", KINDS)
def test_a_foreign_samplers_output_becomes_the_batch(kind):
    data = data_of(kind)
    loader = make(kind, data, neighbor_sampler=OneEdgeEach(data), seed=0)
    state, batches = torch.get_rng_state(), list(loader)
    assert torch.equal(torch.get_rng_state(), state)
    for batch, positions in zip(batches, torch.arange(14).split(4), strict=True):
        own, edges = (batch["user"], batch[BUYS]) if "typed" in kind else (batch, batch)
        local = list(range(len(positions)))
        assert torch.equal(own.n_id, positions + 3 * ("nodes" in kind))
        assert torch.equal(own.x, data.node_stores[0].x[own.n_id])
        assert edges.edge_index.tolist() == [local, local[::-1]]
        assert torch.equal(edges.edge_attr, edges.e_id)
        if "links" in kind:
            assert torch.equal(edges.edge_label, positions % 3 + 1)
            assert edges.edge_label_index.tolist() == [local, local]
        else:
            assert own.batch_size == len(positions)
        if "typed" in kind:
            assert (batch[SELLS].edge_index.shape, len(batch[SELLS].edge_attr)) == ((2, 0), 0)
    assert len({tuple(batch.edge_stores[0].e_id.tolist()) for batch in batches}) == 4
    assert contents(loader) != contents(batches)

    permuting = make(kind, data, neighbor_sampler=OneEdgeEach(data, permutes=True), seed=0)
    assert contents(permuting) == contents(batches)
    stats = permuting.stats()
    assert stats["batches"] == 4 and min(stats["sample"], stats["gather"]) > 0


def test_a_sampler_of_the_wrong_kind_of_graph_is_named():
    with pytest.raises(TypeError, match="give a HeteroSamplerOutput, got a SamplerOutput"):
        list(make("typed nodes", neighbor_sampler=OneEdgeEach(plain_data())))


@pytest.mark.parametrize("kind", ["nodes", "links"])
@pytest.mark.parametrize("sampler", [None, OneEdgeEach(plain_data())])
def test_the_hooks_run_around_the_fetch_once_for_each_batch(kind, sampler):
    data, events = plain_data(), []

    def shift(out):
        events.append("sample")
        out.node = (out.node + 1) % 40
        return out

    def transform(batch):
        events.append("batch")
        return batch.n_id.tolist(), batch.y.tolist(), batch.input_id.tolist()

    options = {"neighbor_sampler": sampler, "seed": 0}
    expected = [transform(batch) for batch in make(kind, data, **options)]
    expected = [([(n + 1) % 40 for n in ids],) * 2 + (seeds,) for ids, _, seeds in expected]
    for early in (None, False):
        events.clear()
        hooks = {"transform_sampler_output": shift, "transform": transform}
        loader = make(kind, data, filter_per_worker=early, **hooks, **options)
        assert list(loader) == expected
        ids, rows, seeds = loader([0, 5])
        assert (ids, seeds) == (rows, [0, 5])
        assert events == ["sample", "batch"] * 5


@pytest.mark.parametrize("early", [True, False])
def test_epochs_call_a_subclasses_collate_fn_and_filter_fn(early):
    class Marking(NeighborLoader):
        def collate_fn(self, index):
            return super().collate_fn(index[::-1])

        def filter_fn(self, out):
            return super().filter_fn(out), "filtered"

    data, order = plain_data(), [[2, 1, 0], [5, 4, 3]]
    expected = contents(NeighborLoader(data, [2], range(6), batch_sampler=order, seed=0))
    for count in (0, 1):
        options = {"num_workers": count, "filter_per_worker": early}
        loader = Marking(data, [2], range(6), batch_size=3, seed=0, **options)
        assert [(content(b), mark) for b, mark in loader] == [(b, "filtered") for b in expected]


@pytest.mark.parametrize("kind", ["nodes", "typed links"])
def test_custom_cls_is_the_class_of_batches_from_stores(kind):
    data, features, graphs = data_of(kind), FeatureStore(), GraphStore()
    for store in data.node_stores:
        features.put_tensor(store.x, group_name=store._key, attr_name="x", index=None)
    for store in data.edge_stores:
        size = store.size()
        graphs.put_edge_index(tuple(store.edge_index), store._key, layout="coo", size=size)
    custom = type("Custom", (HeteroData if "typed" in kind else Data,), {})
    for sampler in (None, OneEdgeEach(data)):
        loader = make(kind, (features, graphs), custom_cls=custom, neighbor_sampler=sampler)
        assert {type(batch) for batch in (*loader, loader([0]))} == {custom}
    with pytest.warns(UserWarning, match="custom_cls has no effect") as caught:
        make(kind, custom_cls=custom)
    assert caught[0].filename.endswith("epoch_support.py")


@pytest.mark.parametrize(("early", "count"), [(True, 0), (False, 0), (None, 2), (False, 1)])
def test_pygs_zip_loader_takes_both_loaders(early, count):
    data, options = plain_data(), {"num_neighbors": [-1], "transform": content}
    parts = [make("nodes", data, **options), make("links", data, neg_sampling=None, **options)]
    expected = list(zip(*parts, strict=True))
    zipped = ZipLoader(parts, filter_per_worker=early, batch_size=4, num_workers=count)
    assert [tuple(pair) for pair in zipped] == expected
    assert zipped([4, 5, 6, 7]) == expected[1]


@pytest.mark.parametrize("kind", ["timed nodes", "typed timed links"])
@pytest.mark.parametrize("own_sampler", [False, True])
def test_a_copy_goes_on_with_the_next_epoch_and_is_independent(kind, own_sampler):
    data = data_of(kind)
    sampler = NeighborSampler(data, [2], time_attr="time") if own_sampler else None
    loader = make(kind, data, shuffle=True, neighbor_sampler=sampler)
    running = iter(loader)
    next(running)
    twins = pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)
    assert contents(twins[0]) == contents(twins[1]) == contents(loader)
    for twin in twins:
        twin.data.node_stores[0].x.zero_()
        assert not twin.collate_fn([0]).node_stores[0].x.any()
    assert next(running).node_stores[0].x.any()


def made_again(loader, **changes):
    """What PyTorch Lightning does to put in its own sampler."""
    names = {*inspect.signature(type(loader)).parameters, *inspect.signature(DataLoader).parameters}
    arguments = {name: value for name, value in vars(loader).items() if name in names}
    return type(loader)(**arguments | {"shuffle": False, "batch_sampler": None} | changes)


@pytest.mark.parametrize("kind", ["timed nodes", "timed links", "typed timed links"])
def test_a_loader_can_be_made_again_from_its_attributes(kind):
    options = {"replace": True, "transform": content, "num_workers": 1, "seed": 3}
    if "links" in kind:
        options |= {"neg_sampling_ratio": 0.5, "exclude_targets": True}
    loader, sampler = make(kind, **options), DistributedSampler(range(14), 2, 1)
    again = made_again(loader, sampler=sampler)
    assert list(again) == list(make(kind, sampler=sampler, **options))
    assert type(iter(again)) is type(iter(loader))
    loader = make(kind, batch_sampler=[[0]], **options)
    assert len(made_again(loader, sampler=None, batch_sampler=[[0], [1]])) == 2


def test_the_arguments_win_over_what_a_subclass_has_set_before():
    class Wrapping(NeighborLoader):
        def __init__(self, data, transform):
            self.data, self.transform, self.seed = plain_data(), transform, "its own"
            super().__init__(data, [1], [0], transform=lambda batch: [transform(batch)])

    data = plain_data()
    loader = Wrapping(data, lambda batch: batch.batch_size)
    assert list(loader) == [[1]] and loader.data is data and loader.seed == "its own"


def test_the_data_of_a_loaders_own_sampler_is_the_loaders():
    loader, other = make("nodes", seed=0), plain_data()
    other.x = other.x + 1
    loader.node_sampler.data = other
    assert loader.data is other and contents(loader) == contents(make("nodes", other, seed=0))


CHANGES = {
    "replaced": lambda data: data.update({"x": data.x + 1}),
    "written": lambda data: data.x.add_(1),
    "written unseen": lambda data: data.x.numpy().fill(3),
    "moved": lambda data: data.x.share_memory_().add_(1),
    "retyped": lambda data: setattr(data.x, "data", data.x.view(torch.int32)),
    "added": lambda data: data.update({"z": data.y + 1}),
    "deleted": lambda data: data.pop("y"),
    "rewired": lambda data: data.edge_index[0].fill_(7),
    "grown": lambda data: data.names.append("last"),
    "reshaped": lambda data: data.pos.resize((200, 2), refcheck=False),
    "private": lambda data: setattr(data, "_mark", 1),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_call_sees_what_changed_since_the_last(change):
    data = random_data(names=["some"] * 199, pos=np.arange(400.0))
    loader, seeds = NeighborLoader(data, [-1]), torch.tensor([3, 9])
    for _ in range(3):
        loader(seeds)
    CHANGES[change](data)
    ours, fresh = loader(seeds), NeighborLoader(data, [-1])(seeds)
    np.testing.assert_equal(*({k: np.asarray(v) for k, v in b} for b in (ours, fresh)))
    assert ours.x.dtype == data.x.dtype and hasattr(ours, "_mark") == (change == "private")
