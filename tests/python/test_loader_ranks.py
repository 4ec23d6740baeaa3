"""Loaders with `comm`, and the dealing of seeds."""

import copy
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from dataset_support import write_random
from epoch_support import BUYS, SELLS, content, contents, make, positions_of, typed_data
from loader_support import assert_batch_of, assert_same_batches, fingerprint, random_data
from rank_support import SIZES, run_ranks
from torch_geometric.data import Data

import hopstore as hs
from hopstore._dealing import Dealing
from hopstore.pyg import NeighborLoader

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "train_ranks.py"


def in_turn(per_rank):
    """All ranks' batches, by their number."""
    return [batch for step in zip(*per_rank, strict=True) for batch in step]


def plain_sizes(count, batch_size, ranks, drop_last):
    steps = []
    while count >= batch_size * ranks:
        steps.append([batch_size] * ranks)
        count -= batch_size * ranks
    if count == 0 or drop_last:
        return in_turn(zip(*steps, strict=True))
    last = [0] * ranks
    if count < ranks and steps:
        count += sum(steps.pop())
        last *= 2
    for seed in range(count):
        last[seed % len(last)] += 1
    return [size for step in (*steps, last) for size in step]


def test_the_dealing_equals_a_plain_loop():
    rng = np.random.default_rng(0)
    for case in range(1500):
        size, ranks = rng.integers(1, 7, size=2).tolist()
        count, drop_last = int(rng.integers(4 * size * ranks)), case % 3 == 0
        ((_, order),) = list(Dealing(count, count + 1, True).requests(case, 2)) or [(0, [])]
        assert sorted(order) == list(range(count))
        dealings = [Dealing(count, size, True, drop_last, rank, ranks) for rank in range(ranks)]
        requests = in_turn([dealing.requests(case, 2) for dealing in dealings])
        batches = [positions for _, positions in requests]
        sizes = [len(batch) for batch in batches]

        assert sizes == plain_sizes(count, size, ranks, drop_last)
        assert [seed for batch in batches for seed in batch] == list(order[: sum(sizes)])
        assert [number for number, _ in requests] == list(range(len(sizes)))
        assert {dealing.steps * ranks for dealing in dealings} == {len(sizes)}
        assert 0 not in sizes or count < len(sizes)


def four_epochs(comm, options):
    """Only rank 0's seed and generator count."""
    rank = 0 if comm is None else comm.rank
    torch.manual_seed(rank)
    if rank > 0:
        options = {**options, "seed": [None, 99][rank % 2]}
    loader = NeighborLoader(random_data(), [3, 2], torch.arange(7, 188), comm=comm, **options)
    epochs = [list(loader), list(loader)]
    torch.manual_seed(rank)  # Without a seed, that starts over.
    epochs.append(list(loader))
    loader.set_epoch(7)
    epochs.append(list(loader))
    assert {len(epoch) for epoch in epochs} == {len(loader), len(iter(loader))}
    return [
        [(b.input_id.tolist(), *marks) for b, marks in zip(e, fingerprint(e), strict=True)]
        for e in epochs
    ]


OPTIONS = [
    {"batch_size": 20, "shuffle": True, "seed": 5},
    {"batch_size": 20, "shuffle": True},
    {"batch_size": 25, "shuffle": True, "drop_last": True},
    {"batch_size": 30},
]


def every_option(comm):
    return [four_epochs(comm, options) for options in OPTIONS]


@pytest.mark.parametrize("size", SIZES)
def test_full_batches_are_those_of_one_process(size):
    results = run_ranks(size, every_option)
    for options, alone, *shares in zip(OPTIONS, every_option(None), *results, strict=True):
        batch_size, drop_last = options["batch_size"], "drop_last" in options
        for expected, *per_rank in zip(alone, *shares, strict=True):
            batches = in_turn(per_rank)
            sizes = [len(batch[0]) for batch in batches]
            assert sizes == plain_sizes(181, batch_size, size, drop_last)
            seeds, all_seeds = ([s for b in found for s in b[0]] for found in (batches, expected))
            assert seeds == (all_seeds[: sum(sizes)] if drop_last else all_seeds)
            same = len(batches) if size == 1 else sizes.count(batch_size)
            assert batches[:same] == expected[:same]
            assert same > 0


def reduce_at_each_batch(comm):
    data = random_data(5000, 5000)
    seeds = torch.arange(4097)
    loader = NeighborLoader(data, [2], seeds, batch_size=1024, shuffle=True, comm=comm)
    batches, seen = [], 0
    for batch in loader:
        batches.append(batch.n_id[: batch.batch_size].tolist())
        count = torch.tensor(batch.batch_size)
        torch.distributed.all_reduce(count)
        seen += int(count)
    assert (len(batches), seen) == (len(loader), 4097)
    return batches


def test_4097_seeds_give_4_ranks_equally_many_batches_and_no_empty_one():
    batches = in_turn(run_ranks(4, reduce_at_each_batch, group=True))
    assert [len(batch) for batch in batches] == [513] + [512] * 7
    assert sorted(seed for batch in batches for seed in batch) == list(range(4097))


def run_example(comm):
    accuracy = runpy.run_path(EXAMPLE)["main"]()
    ranks = torch.ones(())
    torch.distributed.all_reduce(ranks)
    return accuracy, int(ranks)


@pytest.mark.parametrize("size", [1, 2])
def test_one_script_trains_after_torchs_group_has_started_and_the_group_still_works(size):
    ((accuracy, ranks),) = set(run_ranks(size, run_example, group=True))
    assert accuracy > 0.9 and ranks == size


def too_few_seeds(comm, device):
    data = random_data(names=[str(node) for node in range(200)])
    data.learned = torch.ones(200, 3, requires_grad=True)
    for options in ({}, {"transform_sampler_output": copy.copy}, {"input_id": [70, 80]}):
        loader = NeighborLoader(data, [3, 2], [9, 4], comm=comm, device=device, **options)
        (batch,) = loader
        assert_batch_of(data, batch.detach())
        assert batch.n_id[: batch.batch_size].tolist() == [9, 4][comm.rank : comm.rank + 1]
        if comm.rank == 2:
            assert (batch.x.shape, batch.edge_index.shape) == ((0, 5), (2, 0))
            assert (batch.learned.shape, batch.names, len(batch.input_id)) == ((0, 3), [], 0)
            assert (batch.num_sampled_nodes, batch.num_sampled_edges) == ([0, 0, 0], [0, 0])
            assert str(batch.x.device) == device
    for seeds, options in (([], {}), ([9, 4], {"drop_last": True})):
        loader = NeighborLoader(data, [3], seeds, comm=comm, device=device, **options)
        assert (len(loader), list(loader)) == (0, [])


def test_a_rank_without_seeds_gets_an_empty_batch(device):
    run_ranks(3, too_few_seeds, device)


def load_shards(comm, path, device):
    options = {"batch_size": 7, "shuffle": True, "seed": 1, "comm": comm}

    def assert_same(sharded, plain):
        actual = NeighborLoader(sharded, [3, 2], device=device, **options)
        assert_same_batches(actual, NeighborLoader(plain, [3, 2], **options), device)

    data = random_data()
    x = hs.Table.from_array(data.x).shard(comm, [0] * (comm.size - 1) + [200], device)
    edge_attr = hs.Table.from_array(data.edge_attr).shard(comm, device=device)
    assert_same(Data(**{**data.to_dict(), "x": x, "edge_attr": edge_attr}), data)

    stored, sharded = hs.open(path), hs.open(path, comm=comm)
    assert len(sharded.x.partition) == comm.size
    assert_same(sharded, stored)
    sharded.graph, sharded.x = (
        part.shard(comm, device=device) for part in (stored.graph, stored.x)
    )
    assert_same(sharded, stored)


@pytest.mark.parametrize("size", [1, 3])
def test_sharded_data_gives_the_same_batches(size, device, tmp_path):
    write_random(tmp_path / "d.hop", with_ids=False)
    run_ranks(size, load_shards, tmp_path / "d.hop", device)


def disagree(comm):
    data = random_data()
    for change, error, text in [
        ({"input_nodes": [1, 3, 2]}, ValueError, "same input_nodes.* on rank 1"),
        ({"input_nodes": [1, 2]}, ValueError, "3 seeds.* on rank 0 and 2 seeds"),
        ({"batch_size": 2}, ValueError, "same batch_size, got 1 on rank 0 and 2 on rank 1"),
        ({"shuffle": True}, ValueError, "same shuffle"),
        ({"drop_last": True}, ValueError, "same drop_last"),
        ({"replace": True}, ValueError, "same replace"),
        ({"num_neighbors": [3]}, ValueError, "same num_neighbors"),
        ({"data": random_data(201)}, ValueError, "same graph.*201 nodes"),
        ({"data": random_data(200, 9)}, ValueError, "same graph.* 9 edges"),
        ({"sampler": [0]}, ValueError, "no sampler with comm"),
        ({"batch_sampler": [[0]]}, ValueError, "no batch_sampler with comm"),
        ({"input_nodes": [1, 2, 200]}, IndexError, "got 200"),
        ({"data": None}, TypeError, "got NoneType"),
        ({"disjoint": True}, ValueError, "same disjoint"),
        ({"fuse": "max"}, ValueError, "fuse"),
    ]:
        arguments = {"data": data, "num_neighbors": [2], "input_nodes": [1, 2, 3]}
        with pytest.raises(error, match=text):
            NeighborLoader(**arguments | (change if comm.rank == 1 else {}), comm=comm)

    loader = NeighborLoader(data, [2], comm=comm)
    if comm.rank == 1:
        data.edge_attr = torch.zeros(3)
    with pytest.raises(ValueError, match="edge_attr to have one row per edge"):
        iter(loader)
    comm.barrier()


def test_a_wrong_argument_on_one_rank_fails_on_all():
    run_ranks(3, disagree)
    with pytest.raises(TypeError, match="Expected comm to come from"):
        NeighborLoader(random_data(), [2], comm=object())


def leave_early(comm):
    options = {"batch_size": 10, "shuffle": True, "comm": comm}
    drawn = NeighborLoader(random_data(), [2], **options)
    seeded = NeighborLoader(random_data(), [2], seed=3, **options)
    for _ in drawn:
        if comm.rank == 0:
            break
    seeds = [seed for batch in drawn for seed in batch.input_id.tolist()]

    if comm.rank == 0:
        return seeds
    with pytest.raises(hs.CommError, match="rank 0"):
        iter(drawn)
    # With a seed, nothing more is asked of the other ranks.
    twin = pickle.loads(pickle.dumps(seeded))
    assert fingerprint(twin) == fingerprint(seeded) and len(twin) == 10
    return seeds


def test_a_rank_that_leaves_hangs_nobody():
    first, second = run_ranks(2, leave_early)
    assert sorted(first + second) == list(range(200))


WAYS = [
    ("typed nodes", {"disjoint": True}),
    ("timed nodes", {"temporal_strategy": "last", "seed": 1}),
    ("links", {"exclude_targets": True, "strict_negatives": True}),
    ("typed timed links", {"neg_sampling": ("triplet", 2), "edge_label": None, "seed": 1}),
]


def every_way(comm):
    torch.manual_seed(0 if comm is None else comm.rank)
    epochs = [list(make(kind, batch_size=2, shuffle=True, comm=comm, **own)) for kind, own in WAYS]
    if comm is not None:
        (batch,) = make("typed timed links", **two_links(), comm=comm)
        links = batch[BUYS]
        count = 2 * (comm.rank < 2)
        assert links.edge_label_index.shape == (2, count)
        assert len(links.edge_label) == len(links.edge_label_time) == count
    return [list(zip(positions_of(epoch), contents(epoch), strict=True)) for epoch in epochs]


def two_links():
    ids = torch.arange(2)
    return {"edge_label_index": (BUYS, ids.expand(2, 2)), "edge_label": ids, "edge_label_time": ids}


def test_typed_timed_and_link_batches_are_those_of_one_process():
    for expected, *per_rank in zip(every_way(None), *run_ranks(3, every_way), strict=True):
        batches = in_turn(per_rank)
        assert [len(positions) for positions, _ in batches] == [2] * 5 + [1] * 4
        assert batches[:5] == expected[:5]
        assert [s for own, _ in batches for s in own] == [s for own, _ in expected for s in own]


def disagree_on_links(comm):
    ids, fewer = torch.arange(14), typed_data()
    del fewer[SELLS]
    pairs = torch.stack([ids, ids])
    common = {"edge_label_index": (BUYS, pairs), "num_neighbors": {BUYS: [1], SELLS: [2]}}
    for change, name in [
        ({"edge_label_index": (BUYS, pairs.flip(1))}, "edge_label_index"),
        ({"edge_label_index": (SELLS, pairs)}, "edge_type"),
        ({"edge_label": ids % 2}, "edge_label"),
        ({"edge_label_time": ids}, "seed times"),
        ({"neg_sampling": ("binary", 2)}, "neg_sampling"),
        ({"neg_sampling": {"mode": "binary", "dst_weight": torch.ones(30)}}, "dst_weight"),
        ({"strict_negatives": True}, "strict_negatives"),
        ({"temporal_strategy": "last"}, "temporal_strategy"),
        ({"num_neighbors": {BUYS: [2], SELLS: [1]}}, "num_neighbors"),
        ({"data": fewer, "num_neighbors": [1]}, "graph"),
    ]:
        with pytest.raises(ValueError, match=f"same {name}, .* on rank 1"):
            make("typed timed links", **common | (change if comm.rank else {}), comm=comm)
    with pytest.raises(ValueError, match="same seed times"):
        make("timed nodes", input_time=ids + comm.rank, comm=comm)
    order = [BUYS, SELLS][:: 1 - 2 * comm.rank]
    make("typed nodes", num_neighbors={key: [1] for key in order}, comm=comm)


def test_ranks_that_differ_in_links_labels_times_or_types_all_raise():
    run_ranks(2, disagree_on_links)


def resume(comm):
    for options in ({"seed": comm.rank}, {}):
        torch.manual_seed(comm.rank)
        options |= {"batch_size": 2, "shuffle": True, "comm": comm}
        loader = make("links", **options)
        states, expected = [loader.state_dict()], []
        for batch in loader:
            expected.append(content(batch))
            states.append(loader.state_dict())
        following = contents(loader)
        torch.manual_seed(7)
        resumed = make("links", **options)
        for done, own in enumerate(states):
            for state in (own, pickle.loads(comm.all_gather(pickle.dumps(own))[0])):
                resumed.load_state_dict(state)
                assert (contents(resumed), contents(resumed)) == (expected[done:], following)

    with pytest.raises(ValueError, match=r"same ranks \(1\), got 2"):
        make("links", **options | {"comm": None}).load_state_dict(states[1])
    if comm.rank == 0:
        resumed.load_state_dict(states[1])
    with pytest.raises(ValueError, match="same loaded state, got one within epoch 0 on rank 0"):
        iter(resumed)

    options |= {"num_workers": 1, "worker_init_fn": abs, "multiprocessing_context": "fork"}
    processes = make("links", **options)
    processes.load_state_dict(states[1])
    assert contents(processes) == expected[1:]


def test_ranks_resume_from_their_own_states_or_from_rank_zeros():
    run_ranks(2, resume)
