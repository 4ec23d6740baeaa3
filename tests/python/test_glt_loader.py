"""GraphLearn's loader, against plain loops."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from glt_sampling_support import (
    COUNTS,
    TYPES,
    check_layers,
    check_sample,
    device_of,
    each_place,
    random_dataset,
    refused,
    sent,
)
from process_support import loader_threads
from test_loader_epochs import eventually

from hopstore import _core
from hopstore.compat import graphlearn_torch as glt
from hopstore.compat.graphlearn_torch.loader import NeighborLoader

pytest.importorskip("torch_geometric")

FANOUTS = [2, 3]


class OwnSampler(glt.sampler.NeighborSampler):
    calls = 0

    def sample_from_nodes(self, inputs):
        self.calls += 1
        return super().sample_from_nodes(inputs)


def ring(count=10):
    dataset = glt.data.Dataset()
    edges = torch.stack([torch.arange(count).repeat(3), torch.arange(3 * count) * 7 // 3 % count])
    dataset.build(edges, torch.arange(count)[:, None], label=torch.arange(count), graph_mode="CPU")
    return dataset


def random_rows(rng, counts):
    """Returns by type the values by id, and as stored: in order, permuted, or with gaps."""
    values, stored, maps = {}, {}, {}
    for key, count in counts.items():
        values[key] = stored[key] = torch.from_numpy(rng.random((count, 2)))
        if kind := rng.integers(3):
            maps[key] = torch.from_numpy(rng.permutation(count * kind)[:count])
            stored[key] = (
                torch.zeros(count * kind, 2).double().index_copy(0, maps[key], values[key])
            )
    return values, ((stored[None], maps.get(None)) if None in counts else (stored, maps))


def as_output(batch, typed):
    """Returns a batch's fields as a sampler gives them, and its stores."""
    if not typed:
        row, col = batch.edge_index
        names = "node", "edge", "batch", "num_sampled_nodes", "num_sampled_edges"
        out = SimpleNamespace(row=row, col=col, **{name: batch[name] for name in names})
        return out, {None: batch}, {None: batch}
    edges = {key: store for key, store in batch.edge_items() if store.edge_index.numel()}
    for key in set(batch.edge_types) - set(edges):
        assert key in TYPES and batch[key].edge_index.shape == (2, 0)
        assert batch.num_sampled_edges[key].tolist() == [0] * len(FANOUTS)
    assert set(batch.edge_types) >= set(TYPES)
    out = SimpleNamespace(
        node=batch.node_dict,
        batch=batch.batch_dict,
        row={key: store.edge_index[0] for key, store in edges.items()},
        col={key: store.edge_index[1] for key, store in edges.items()},
        edge={key: store.edge for key, store in edges.items()},
        num_sampled_nodes=batch.num_sampled_nodes,
        num_sampled_edges={key: batch.num_sampled_edges[key] for key in edges},
    )
    return out, dict(batch.node_items()), edges


@each_place
@pytest.mark.parametrize("typed", [False, True])
def test_batches_hold_their_samples_and_the_rows_of_those(mode, typed):
    rng, device = np.random.default_rng(typed), device_of(mode)
    for case in range(24 if mode == "CPU" else 4):
        edge_dir, seed_type = ("out", "in")[case % 2], "iu"[case % 3 % 2] if typed else None
        dataset, edges = random_dataset(rng, typed, edge_dir, mode)
        counts = COUNTS if typed else {None: COUNTS["i"]}
        x, stored = random_rows(rng, counts)
        dataset.init_node_features(*stored, split_ratio=0.5, with_gpu=mode != "CPU")
        rows = {key: max((e[2] + 1 for e in own), default=0) for key, own in edges.items()}
        edge_attr, stored = random_rows(rng, rows)
        dataset.init_edge_features(*stored, with_gpu=mode != "CPU")
        y = {key: torch.from_numpy(rng.integers(9, size=n + case % 2)) for key, n in counts.items()}
        dataset.init_node_labels(y if typed else y[None])
        seeds = rng.integers(counts[seed_type], size=10).tolist()
        own = None
        if case % 4 == 3:
            own = OwnSampler(dataset.graph, FANOUTS, with_edge=True, edge_dir=edge_dir)
        loader = NeighborLoader(
            dataset, FANOUTS, (seed_type, seeds), own, 4, with_edge=True, device=device, seed=case
        )

        for start, batch in zip(range(0, 10, 4), loader, strict=True):
            out, nodes, links = as_output(batch, typed)
            fanouts, wanted = dict.fromkeys(edges, FANOUTS), seeds[start : start + 4]
            check_sample(out, edges, edge_dir, wanted, seed_type, fanouts)
            assert nodes[seed_type].batch_size == len(set(wanted))
            for key, store in nodes.items():
                assert torch.equal(store.x, x[key][store.node.cpu()].to(device))
                assert store.num_nodes == len(store.node) and ("y" in store) == (key == seed_type)
            store = nodes[seed_type]
            assert torch.equal(store.y, y[seed_type][store.node.cpu()].to(device))
            for key, store in links.items():
                etype = glt.typing.reverse_edge_type(key) if typed and edge_dir == "out" else key
                assert torch.equal(store.edge_attr, edge_attr[etype][store.edge.cpu()].to(device))
        assert own is None or own.calls == 3


@each_place
def test_layers_and_bare_batches_from_any_seeds(mode):
    rng = np.random.default_rng(2)
    for edge_dir in ["out", "in"] * (5 if mode == "CPU" else 1):
        dataset, edges = random_dataset(rng, False, edge_dir, mode)
        seeds = rng.choice([*range(20), 2**50], 9).tolist()
        parts = [seeds[:5], seeds[5:]]
        options = {"batch_size": 5, "with_edge": True, "seed": 0}
        layers = NeighborLoader(dataset, FANOUTS, seeds, as_pyg_v1=True, **options)
        for part, triple in zip(parts, layers, strict=True):
            check_layers(triple, edges[None], edge_dir, part, FANOUTS)
            assert triple[1].device == triple[2][0].edge_index.device == device_of(mode)
        for part, batch in zip(
            parts, NeighborLoader(dataset, FANOUTS, seeds, **options), strict=True
        ):
            check_sample(as_output(batch, False)[0], edges, edge_dir, part, None, {None: FANOUTS})
            assert batch.x is batch.y is batch.edge_attr is None
            assert batch.num_nodes == len(batch.node)


@pytest.mark.gpu
def test_the_graph_the_features_and_the_labels_each_have_their_device():
    for mode, with_gpu, device in itertools.product(["CPU", "CUDA"], [False, True], ["cpu", 0]):
        dataset = glt.data.Dataset(node_labels=torch.arange(3))
        dataset.init_graph(([0, 1], [1, 2]), graph_mode=mode)
        dataset.init_node_features(torch.arange(3), with_gpu=with_gpu)
        (batch,) = NeighborLoader(dataset, [1], [1], device=device)
        assert batch.x.tolist() == batch.y.tolist() == batch.node.tolist() == [1, 2]
        on_gpu = batch.node.is_cuda, batch.x.is_cuda, batch.y.is_cuda
        assert on_gpu == (mode == "CUDA" and device == 0, with_gpu, device == 0)


def test_seeds_are_batched_as_a_data_loader_does():
    dataset, seeds = ring(), torch.arange(9, 0, -1)
    for options in [
        {"batch_size": 4},
        {"batch_size": 4, "shuffle": True, "drop_last": True},
        {"batch_size": 2, "sampler": [5, 0, 3]},
        {"batch_sampler": [[1], [8, 2, 4]]},
        {"batch_size": 5, "collate_fn": lambda items: torch.stack(items) - 1},
    ]:
        plain = torch.utils.data.DataLoader(seeds, **options)
        loader = NeighborLoader(dataset, [2], seeds, num_workers=2, pin_memory=True, **options)
        torch.manual_seed(0)
        wanted = [[batch.tolist() for batch in plain] for _ in range(2)]
        torch.manual_seed(0)
        assert [[batch.batch.tolist() for batch in loader] for _ in range(2)] == wanted
        assert len(loader) == len(plain)
    assert [b.batch.tolist() for b in NeighborLoader(dataset, [2], seeds > 7)] == [[0], [1]]
    assert list(NeighborLoader(dataset, [2], seeds[:0], shuffle=True)) == []
    older = NeighborLoader(dataset, [2], seeds, None, 9, False, False, False, "random", "cpu", True)
    assert next(iter(older))[0] == 9


def test_a_seed_fixes_all_epochs_whatever_the_threads():
    dataset = ring(40)

    def epochs(send=lambda loader: loader, **options):
        loader = send(NeighborLoader(dataset, [1, 1], np.arange(40), None, 8, True, **options))
        return [[batch.node.tolist() for batch in loader] for _ in range(2)]

    first = epochs(seed=1, num_workers=1)
    assert epochs(seed=1, num_workers=3) == first != epochs(seed=2) and first[0] != first[1]
    if hasattr(torch.Generator, "__setstate__"):  # torch 2.3 cannot pickle one.
        assert epochs(sent, seed=1) == first
    torch.manual_seed(0)
    first = epochs()
    torch.manual_seed(0)
    assert epochs() == first != epochs()


def test_rows_are_gathered_ahead_by_threads_that_end_with_the_epoch():
    dataset = ring(40)
    dataset.init_node_features(torch.arange(40)[:, None], sort_func=glt.data.sort_by_in_degree)
    dataset.init_edge_features(torch.arange(120))
    before = set(loader_threads())
    epoch = iter(NeighborLoader(dataset, [2], torch.arange(40), with_edge=True, device="cpu"))
    assert eventually(lambda: set(loader_threads()) - before)  # A thread names itself.
    dataset.node_labels.share_memory_()  # torch frees the memory that the threads were reading.
    for batch in itertools.islice(epoch, 20):
        assert batch.x[:, 0].tolist() == batch.y.tolist() == batch.node.tolist()
        assert torch.equal(batch.edge_attr, batch.edge)
    if not torch.cuda.is_available():
        assert epoch._pipeline.wait(10_000)
        made = epoch._pipeline.next(_core.Stream())
        assert (len(made.node_rows), len(made.edge_rows)) == (2, 1)
    del epoch
    assert eventually(lambda: set(loader_threads()) <= before)


@each_place
def test_an_epoch_sees_earlier_writes_to_the_map_of_ids(mode):
    dataset = glt.data.Dataset()
    dataset.init_graph(([0, 1], [1, 2]), graph_mode=mode)
    dataset.init_node_features(torch.arange(3), [0, 1, 2], with_gpu=mode != "CPU")
    loader, feature = NeighborLoader(dataset, [1, 1], [0]), dataset.node_features
    for rows in [0, 1, 2], [2, 0, 1], [1, 1, 0]:
        feature.id2index.copy_(torch.tensor(rows))
        assert next(iter(loader)).x.tolist() == feature[[0, 1, 2]].tolist() == rows


def test_a_node_without_a_row_is_an_error_and_never_another_row():
    for rows, seed in itertools.product(range(8, 16), [10, 15, 99]):
        dataset = ring()
        dataset.node_labels = None
        for name, value in [
            ("node_features", glt.data.Feature(torch.arange(rows), with_gpu=False)),
            ("node_labels", np.arange(rows)),
        ]:
            dataset.node_features, dataset[name] = None, None
            dataset[name] = value
            loader = NeighborLoader(dataset, [1], [seed])
            if seed < rows:
                assert next(iter(loader))["x" if name == "node_features" else "y"].tolist() == [
                    seed
                ]
            else:
                with pytest.raises(IndexError, match=f"got {seed}"):
                    next(iter(loader))


def test_bad_arguments_are_named():
    typed = random_dataset(np.random.default_rng(3), True, "out", "CPU")[0]
    for data, seeds, options, text in [
        ("cora", [0], {}, "got str"),
        (glt.data.Dataset(), [0], {}, "a graph"),
        (typed, [0], {}, "got None"),
        (typed, ("i", [0]), {"as_pyg_v1": True}, "homogeneous"),
        (ring(), [0.5], {}, "0.5"),
        (ring(), [0], {"num_workers": -1}, "num_workers.*-1"),
        (ring(), [0], {"device": "tpu"}, "'tpu'"),
        (ring(), [0], {"neighbor_sampler": 3}, "got int"),
    ]:
        with refused(text):
            NeighborLoader(data, [1], seeds, **options)
    with pytest.raises(IndexError, match=r"input_nodes.*-1"):
        NeighborLoader(ring(), [1], [-1])
    with pytest.raises(TypeError, match="shufle"):
        NeighborLoader(ring(), [1], [0], shufle=True)
