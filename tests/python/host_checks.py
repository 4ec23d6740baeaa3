"""What must hold across hosts on any engine. Each check runs on every rank.

As a program it makes them all, for launchers that start one: host_checks.py FOLDER SEED...
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch_geometric.data import Data, HeteroData
from typed_support import plain

import hopstore as hs
from hopstore.pyg import LinkNeighborLoader, NeighborLoader


def partitions(comm, rows, seed):
    """The default, a random one, and one with all rows on the last rank."""
    cuts = np.sort(np.random.default_rng(seed).integers(rows + 1, size=comm.size - 1))
    return None, np.diff([0, *cuts, rows]).tolist(), [0] * (comm.size - 1) + [rows]


def check_gathers(comm):
    own = np.random.default_rng(comm.rank)
    shapes = [(300, 7), (5,), (2000, 2, 3), (1, 100), (9, 0)]
    for seed, (shape, dtype) in enumerate(zip(shapes, ["f4", "i8", "u1", "f2", "f4"], strict=True)):
        rows = np.random.default_rng(seed).integers(200, size=shape).astype(dtype)
        for partition in partitions(comm, len(rows), seed):
            table = hs.Table.from_array(rows).shard(comm, partition)
            assert table.spans_hosts and table.shape == shape
            assert_array_equal(table.local(), rows[table.local_range])
            ids = own.integers(len(rows), size=own.choice([0, 1, 50, 5000]))
            assert_array_equal(table[ids], rows[ids], strict=True)
    rows = np.arange(1200.0).reshape(200, 6)
    table, ids = hs.Table.from_array(rows).shard(comm), own.integers(100, size=77)
    assert_array_equal(table.gather(torch.from_numpy(ids), dtype="int32"), rows[ids].astype("i4"))
    out = np.zeros((6, 77), np.float32).T
    assert_array_equal(table.gather(ids, out=out), rows[ids])
    view = table.view(slice(60, 180), slice(1, 4)).view(slice(10, None))
    assert_array_equal(view[ids], rows[70:, 1:4][ids])
    assert_array_equal(view.local(), rows[70:180, 1:4][view.local_range])
    assert_array_equal(table.shard(comm, partitions(comm, 200, 0)[1])[:], rows)
    pieces = [np.full((rank * 3, 2), rank) for rank in range(comm.size)]
    assert_array_equal(hs.Table.from_shards(pieces[comm.rank], comm)[:], np.concatenate(pieces))


def check_large_gathers(comm):
    """Rows this wide arrive in several steps, and the ranks differ in how many."""
    own = np.random.default_rng(comm.rank)
    rows = np.add.outer(np.arange(90, dtype="i4") << 20, np.arange(3 << 17, dtype="i4"))
    table = hs.Table.from_array(rows).shard(comm)
    for cached in (0, 9):
        table.cache_remote(cached * (rows[0].nbytes + 12), np.arange(0, 90, 5))
        count = 90 >> comm.rank
        for ids in own.permutation(90)[:count], own.integers(90, size=count), np.arange(count):
            assert np.array_equal(table[ids], rows[ids])


def scatter_like(comm, table, expected, seed):
    """Each rank writes rows of its own, and `expected` follows with a plain loop."""
    for rank in range(comm.size):
        rng = np.random.default_rng([seed, rank])
        ids = rng.integers(len(table), size=rng.choice([0, 3, 400]))
        rows = rng.integers(1000, size=(len(ids), *table.shape[1:]))
        for i, row in zip(ids, rows, strict=True):
            expected[i] = row
        if rank == comm.rank:
            mine = ids, rows
    table.scatter(*mine)


def check_scatters_and_caches(comm):
    for seed, partition in enumerate(partitions(comm, 500, 1)):
        expected = np.zeros((500, 3), np.int32)
        table = hs.Table.zeros(expected.shape, "int32", comm=comm, partition=partition)
        scatter_like(comm, table, expected, seed)
        assert_array_equal(table[:], expected)

        owners = np.repeat(comm.hosts, table.partition)
        order = np.random.default_rng(comm.host).permutation(500)
        hot = order[owners[order] != comm.host][:100]
        table.cache_remote(100 * (12 + 12) + 23, order)
        assert table.cached_remote_rows == len(hot)
        before = comm.traffic()
        assert_array_equal(table[hot], expected[hot])
        after = comm.traffic()
        assert after["remote_rows"] - before["remote_rows"] == len(hot)
        assert after["bytes_sent"] - before["bytes_sent"] <= 3 * 256 * comm.size  # No ids or rows.
        assert not table.local().flags.writeable

        for step in range(3):
            scatter_like(comm, table, expected, 10 * seed + step)
            assert_array_equal(table[:], expected)
        scatter_like(comm, table.view(slice(100, 450), slice(1, 2)), expected[100:450, 1:2], 7)
        assert_array_equal(table[:], expected)


def assert_same_sample(found, expected):
    for name in ("nodes", "edge_index", "edge_ids", "batch", "nodes_per_hop", "edges_per_hop"):
        assert_array_equal(getattr(found, name), getattr(expected, name), err_msg=name)


def check_samples(comm):
    own = np.random.default_rng(comm.rank)
    for seed, (nodes, count) in enumerate([(400, 9000), (3, 40), (50, 0)]):
        rng = np.random.default_rng(seed)
        src, dst = rng.integers(nodes, size=count), (nodes * rng.random(count) ** 3).astype(int)
        weight, time = rng.choice([0, 1e-30, 1, 3], count), rng.integers(-9, 9, count)
        whole = hs.Graph.from_edges(src, dst, nodes, weight, time)
        mine = np.array_split(np.arange(count), comm.size)[comm.rank]
        layouts = partitions(comm, nodes, seed)
        bare = hs.Graph.from_edges(src, dst, nodes).shard(comm, layouts[2])
        graphs = [
            whole.shard(comm),
            hs.Graph.from_edges(
                src[mine], dst[mine], nodes, weight[mine], time[mine], None, comm, layouts[1]
            ),
            bare.with_times(time).with_weights(hs.Table.from_array(weight).shard(comm)),
        ]
        ways = [{}, {"replace": True}, {"weighted": True}, {"disjoint": True}]
        ways += [{"weighted": True, "replace": True}, {"seed_time": 0}]
        ways += [{"seed_time": 0, "strategy": "last"}]
        for graph, way in itertools.product(graphs, ways):
            seeds = own.integers(nodes, size=own.choice([0, 1, 30]))
            fanouts = own.choice([-1, 0, 2, 5, 20, 70], 2).tolist()  # Each rank has its own.
            options = {**way, "seed": int(own.integers(99))}
            if "seed_time" in way:
                options["seed_time"] = own.integers(-9, 9, len(seeds))
            found = graph.sample(seeds, fanouts, **options)
            assert_same_sample(found, whole.sample(seeds, fanouts, **options))
        for graph in graphs:
            graph.validate()
        assert_array_equal(graphs[1].to_edges(), [src, dst])


def write_datasets(folder):
    """Typed and plain, with times on edges and on nodes."""
    rng, counts = np.random.default_rng(0), {"a": 30, "b": 21, "c": 2}
    sizes = {
        ("a", "to", "b"): 150,
        ("b", "rev_to", "a"): 120,
        ("c", "by", "b"): 1,
        ("a", "by", "a"): 0,
    }
    for seed in range(4):
        data = HeteroData() if seed < 2 else Data()
        nodes = [(data[key], n) for key, n in counts.items()] if seed < 2 else [(data, 30)]
        edges = [(data[k], k, n) for k, n in sizes.items()] if seed < 2 else [(data, "a a", 150)]
        for store, count in nodes:
            store.x = torch.arange(count).float()[:, None]
        for store, key, count in edges:
            ends = [rng.integers(counts[end], size=count) for end in key[::2]]
            store.edge_index, store.edge_attr = torch.tensor(np.array(ends)), torch.arange(count)
            store.edge_weight = torch.tensor(rng.choice([0, 1e-30, 1, 3], count)).float()
        for store, *_, count in nodes if seed % 2 else edges:
            store.time = torch.tensor(rng.integers(-5, 5, count)) * 2**40
        hs.save(data, Path(folder, f"{seed}.hop"))


def _ways_to_load(dataset):
    typed = dataset.is_typed
    key = max(dataset.edge_types, key=lambda each: dataset[each].num_edges)
    named = (lambda kind, value: (kind, value)) if typed else (lambda _, value: value)
    count = dataset[key[2]].num_nodes
    nodes = {"input_nodes": named(key[2], torch.arange(count))}
    times = torch.arange(count) % 9 * 2**40 - 2**42
    ends = torch.from_numpy(dataset[key].graph.to_edges())[:, :20]
    links = {"edge_label_index": named(key, ends)}
    by_time = {"time_attr": "time", "input_time": times}
    for options in [
        {},
        {"replace": True, "disjoint": True},
        {"weight_attr": "edge_weight"},
        {"subgraph_type": "induced"},
        by_time,
        {**by_time, "temporal_strategy": "last"},
    ]:
        yield NeighborLoader, {**nodes, **options}
    for options in [
        {"neg_sampling": "binary", "exclude_targets": True, "weight_attr": "edge_weight"},
        {"neg_sampling": "binary", "strict_negatives": True, "exclude_targets": True},
        {"neg_sampling": "triplet", "strict_negatives": True},
        {"exclude_targets": True, "subgraph_type": "induced"},
        {"time_attr": "time", "edge_label_time": torch.full((ends.size(1),), 2**44)},
    ]:
        yield LinkNeighborLoader, {**links, **options}


def _epoch(kind, dataset, comm, options):
    loader = kind(dataset, [3, 2], batch_size=4, shuffle=True, seed=1, comm=comm, **options)
    return [plain(batch) for batch in loader]


def check_loaders(comm, folder, seeds=range(4)):
    for seed in seeds:
        path = Path(folder, f"{seed}.hop")
        whole = hs.open(path)
        sharded = hs.open(path, comm=comm, remote_cache=[None, 300][seed % 2])
        for kind, options in _ways_to_load(whole):
            assert _epoch(kind, sharded, comm, options) == _epoch(kind, whole, comm, options), (
                options
            )
        on_hosts = hs.open(path, comm=comm, topology="host")
        assert not any(on_hosts[key].graph.spans_hosts for key in whole.edge_types)
        for kind, options in list(_ways_to_load(whole))[2::2]:
            assert _epoch(kind, on_hosts, comm, options) == _epoch(kind, whole, comm, options), (
                options
            )


def check_communicator(comm):
    parts = [bytes([comm.rank, rank]) * (1000 * rank) for rank in range(comm.size)]
    wanted = [bytes([rank, comm.rank]) * (1000 * comm.rank) for rank in range(comm.size)]
    assert comm.all_to_all(parts) == wanted
    assert comm.split(comm.host).engine is None
    backwards = comm.split(0, -comm.rank)
    assert (backwards.rank, backwards.engine) == (comm.size - 1 - comm.rank, comm.engine)
    assert backwards.all_gather(b"%d" % comm.rank) == [b"%d" % r for r in range(comm.size)][::-1]
    pair = comm.split(0 if comm.rank in (0, comm.size - 1) else None)
    assert pair is None or pair.all_gather(b"x") == [b"x", b"x"]
    with pytest.raises(FileNotFoundError, match="part 1"), comm.together("load"):
        if comm.rank == 1:
            raise FileNotFoundError("part 1")
    comm.barrier()


def check_all(comm, folder, seeds=range(4)):
    check_communicator(comm)
    check_gathers(comm)
    check_scatters_and_caches(comm)
    check_samples(comm)
    check_loaders(comm, folder, seeds)
    return comm.engine, comm.hosts


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(*check_all(hs.init(), sys.argv[1], map(int, sys.argv[2:])))
