"""Node batches equal PyG's wherever nothing is random."""

import graphs
import pytest
import torch
from comparing import assert_same_batch, assert_same_batches, node_loaders, ours, pyg, store_of
from torch_geometric.sampler import NumNeighbors
from torch_geometric.utils import bipartite_subgraph, subgraph

TIMES = ["node_time", "edge_time"]


@pytest.mark.parametrize(
    "options",
    [{}, {"disjoint": True}, {"replace": True}, {"weight_attr": "edge_weight"}],
    ids=["default", "disjoint", "replace", "weighted"],
)
def test_whole_neighbourhoods(name, typed, options):
    data = graphs.load(name, typed)
    seeds, _ = graphs.some_nodes(data, 70)
    assert_same_batches(
        *node_loaders(data, [-1, -1], seeds, batch_size=32, is_sorted=True, **options)
    )


def test_an_epoch_over_every_node_and_edge(name, typed):
    data = graphs.load(name, typed)
    for seeds in data.node_types if typed else [None]:
        assert_same_batches(*node_loaders(data, [-1], seeds, batch_size=4096, is_sorted=True))


@pytest.mark.parametrize("fanouts", [[], [0], [0, -1], [-1, 0, -1], [10**4, -1, -1]], ids=str)
def test_fanouts_that_leave_no_choice(name, typed, fanouts):
    data = graphs.load(name, typed)
    seeds, _ = graphs.some_nodes(data, 8)
    got, expected = node_loaders(data, fanouts, seeds, batch_size=8, is_sorted=True)
    assert_same_batch(next(iter(got)), next(iter(expected)))


@pytest.mark.parametrize("disjoint", [False, True])
def test_fanouts_by_type(name, disjoint):
    data = graphs.load(name, typed=True)
    seeds, _ = graphs.some_nodes(data, 20)
    lists = [[-1, 0, -1], [0, -1, 0], [-1, -1, 0], [0, 0, -1]]
    whole = dict(zip(data.edge_types, lists, strict=True))
    for fanouts in (whole, NumNeighbors({data.edge_types[0]: [0, 0]}, default=[-1, -1])):
        assert_same_batches(
            *node_loaders(data, fanouts, seeds, batch_size=16, is_sorted=True, disjoint=disjoint)
        )


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize(("strategy", "fanouts"), [("uniform", [-1, -1]), ("last", [3, 2, 2])])
@pytest.mark.parametrize("attr", TIMES)
def test_by_time(name, typed, attr, strategy, fanouts, is_sorted):
    data = graphs.load(name, typed, attr if is_sorted else "shuffled")
    seeds, _ = graphs.some_nodes(data, 70)
    options = {"time_attr": attr, "temporal_strategy": strategy, "is_sorted": is_sorted}
    times = graphs.some_times(data, attr, 70)
    assert_same_batches(*node_loaders(data, fanouts, seeds, times, batch_size=32, **options))


def test_an_edge_at_the_very_time_of_its_seed(name, typed):
    data = graphs.load(name, typed, "shuffled")
    edges = data.edge_stores[0]
    seeds, times = edges.edge_index[1, :200], edges.edge_time[:200]
    seeds = (edges._key[2], seeds) if typed else seeds
    options = {"time_attr": "edge_time", "temporal_strategy": "last"}
    assert_same_batches(*node_loaders(data, [1, 1], seeds, times, batch_size=128, **options))


def test_seeds_have_their_own_time_by_default(name, typed):
    data = graphs.load(name, typed, "node_time")
    seeds, _ = graphs.some_nodes(data, 70)
    assert_same_batches(*node_loaders(data, [-1, -1], seeds, time_attr="node_time", batch_size=32))


@pytest.mark.parametrize("attr", [*TIMES, "edge_weight"])
def test_a_type_without_the_attribute(name, attr):
    data = graphs.load(name, True, attr if attr in TIMES else "destination")
    del (data.node_stores if attr == "node_time" else data.edge_stores)[1][attr]
    seeds, _ = graphs.some_nodes(data, 40)
    options = {"weight_attr": attr}
    if attr in TIMES:
        options = {"time_attr": attr, "input_time": graphs.some_times(data, attr, 40)}
    assert_same_batches(
        *node_loaders(data, [-1, -1], seeds, batch_size=32, is_sorted=True, **options)
    )


def test_a_mask_with_times_and_a_shuffle(name, typed):
    data = graphs.load(name, typed, "edge_time")
    nodes = data.node_stores[0]
    seeds = (nodes._key, nodes.mask) if typed else nodes.mask
    count = int(nodes.mask.sum())
    options = {"time_attr": "edge_time", "sampler": torch.randperm(count).tolist()}
    times = graphs.some_times(data, "edge_time", count)
    assert_same_batches(*node_loaders(data, [-1], seeds, times, batch_size=100, **options))


@pytest.mark.parametrize("disjoint", [False, True])
def test_int32_ids(name, typed, disjoint):
    data = graphs.load(name, typed)
    for store in data.edge_stores:
        store.edge_index = store.edge_index.int()
    seeds, _ = graphs.some_nodes(data, 40)
    assert_same_batches(
        *node_loaders(data, [-1, -1], seeds, batch_size=32, is_sorted=True, disjoint=disjoint)
    )


def test_the_ids_and_the_batch_vector_of_the_input(name, typed):
    data = graphs.load(name, typed)
    for store in data.node_stores:
        store.n_id, store.batch = -torch.arange(store.num_nodes), torch.zeros(store.num_nodes)
    for store in data.edge_stores:
        store.e_id = -torch.arange(store.num_edges)
    seeds, _ = graphs.some_nodes(data, 40)
    options = {"input_id": torch.arange(40) + 100, "drop_last": True, "is_sorted": True}
    assert_same_batches(*node_loaders(data, [-1], seeds, batch_size=32, **options))


def test_shuffled_edges_give_the_same_nodes_and_edges_at_each_hop(name, typed):
    def hops(batch):
        nodes = [s.n_id.split(s.num_sampled_nodes) for s in batch.node_stores]
        edges = [s.e_id.split(s.num_sampled_edges) for s in batch.edge_stores]
        return [[sorted(hop.tolist()) for hop in ids] for ids in nodes + edges]

    data = graphs.load(name, typed, "shuffled")
    seeds, _ = graphs.some_nodes(data, 40)
    for got, expected in zip(*node_loaders(data, [-1, -1], seeds, batch_size=32), strict=True):
        assert hops(got) == hops(expected)


@pytest.mark.parametrize("disjoint", [False, True])
def test_bidirectional_with_types(name, disjoint):
    data = graphs.load(name, typed=True)
    seeds, _ = graphs.some_nodes(data, 40)
    options = {"subgraph_type": "bidirectional", "is_sorted": True, "disjoint": disjoint}
    assert_same_batches(*node_loaders(data, [-1, -1], seeds, batch_size=32, **options))


@pytest.mark.parametrize("disjoint", [False, True])
def test_bidirectional_without_types(name, disjoint):
    data = graphs.load(name, typed=False)
    seeds, _ = graphs.some_nodes(data, 32)
    options = {"batch_size": 32, "is_sorted": True, "disjoint": disjoint}
    [got], [expected] = node_loaders(
        data, [-1, -1], seeds, subgraph_type="bidirectional", **options
    )
    [sampled] = pyg.NeighborLoader(data, [-1, -1], seeds, **options)

    # Where it merges edges, PyG keeps the id of any, even of one that runs the other way.
    edge_attrs = ["edge_attr", "edge_time", "edge_weight"]
    assert_same_batch(got, expected, but=["e_id", *edge_attrs])
    ids = {}
    for pair, e_id in zip(sampled.edge_index.T.tolist(), sampled.e_id.tolist(), strict=True):
        ids.setdefault(tuple(pair), []).append(e_id)
    for (src, dst), e_id in zip(got.edge_index.T.tolist(), got.e_id.tolist(), strict=True):
        assert e_id in (ids.get((src, dst)) or ids[dst, src])
    for attr in edge_attrs:
        assert torch.equal(got[attr], data[attr][got.e_id])


@pytest.mark.parametrize("fanouts", [[-1], [3, 2]], ids=str)
def test_induced_is_the_subgraph_of_its_nodes(name, typed, fanouts):
    """pyg-lib has no induced batches, so PyG's utilities stand in."""
    data = graphs.load(name, typed, "shuffled")
    seeds, _ = graphs.some_nodes(data, 64)
    [batch] = ours.NeighborLoader(data, fanouts, seeds, batch_size=64, subgraph_type="induced")
    for edges in data.edge_stores:
        index, ids = edges.edge_index, torch.arange(edges.num_edges)
        if typed:
            ends = batch[edges._key[0]].n_id, batch[edges._key[2]].n_id
            index, ids = bipartite_subgraph(ends, index, ids, True, edges.size())
        else:
            index, ids = subgraph(batch.n_id, index, ids, True, data.num_nodes)
        got = store_of(batch, edges._key)
        order = got.e_id.argsort()
        assert torch.equal(got.e_id[order], ids)
        assert torch.equal(got.edge_index[:, order], index)
        assert torch.equal(got.edge_attr[order], edges.edge_attr[ids])
        assert "num_sampled_edges" not in got
    if fanouts == [-1]:
        [plain] = pyg.NeighborLoader(data, fanouts, seeds, batch_size=64)
        for own, other in zip(batch.node_stores, plain.node_stores, strict=True):
            assert sorted(own.n_id.tolist()) == sorted(other.n_id.tolist())


@pytest.mark.parametrize("attr", [None, *TIMES])
def test_our_sampler_under_pygs_loader(name, typed, attr):
    data = graphs.load(name, typed, attr or "destination")
    seeds, _ = graphs.some_nodes(data, 40)
    sampling = {"num_neighbors": [-1, -1], "time_attr": attr, "is_sorted": True}
    times = graphs.some_times(data, attr, 40) if attr == "edge_time" else None
    loading = {"input_nodes": seeds, "input_time": times, "batch_size": 32}
    assert_same_batches(
        pyg.NodeLoader(data, ours.NeighborSampler(data, **sampling), **loading),
        pyg.NeighborLoader(data, **sampling, **loading),
    )


def test_pygs_sampler_under_our_loader(name, typed):
    data = graphs.load(name, typed, "shuffled")
    seeds, _ = graphs.some_nodes(data, 40)
    expected = pyg.NeighborLoader(data, [-1, -1], seeds, batch_size=32)
    sampler = expected.node_sampler
    got = ours.NeighborLoader(data, [-1, -1], seeds, batch_size=32, neighbor_sampler=sampler)
    assert_same_batches(got, expected)


@pytest.mark.filterwarnings("ignore:.*(stays directional|Cannot convert)")
@pytest.mark.parametrize(
    "relations",
    [
        ["even a even", "even rev_a even"],
        ["odd a even", "odd b even", "even c odd"],
        ["odd rev_a even", "even b odd"],
        ["even rev_a odd", "odd a even", "even rev_b even"],
        ["odd a even"],
    ],
    ids=", ".join,
)
def test_which_types_mirror_each_other(relations):
    data = graphs.load("wiki_vote", typed=True)
    stores = {key[::2]: data[key] for key in data.edge_types}
    for key in data.edge_types:
        del data[key]
    for number, relation in enumerate(relations):
        key = tuple(relation.split())
        data[key].edge_index = stores[key[::2]].edge_index[:, number::5].contiguous()
        data[key].edge_attr = stores[key[::2]].edge_attr[number::5]
    seeds, _ = graphs.some_nodes(data, 40)
    options = {"subgraph_type": "bidirectional", "is_sorted": True, "batch_size": 32}
    assert_same_batches(*node_loaders(data, [-1, -1], seeds, **options))


def test_types_without_edges_or_out_of_reach():
    data = graphs.load("imdb", typed=True)
    data["studio"].x, data["country"].num_nodes = torch.ones(5, 2), 3
    data["studio", "made", "movie"].edge_index = torch.empty(2, 0, dtype=torch.long)
    data["country", "has", "studio"].edge_index = torch.tensor([[2, 0], [1, 4]])
    seeds, _ = graphs.some_nodes(data, 40)
    for disjoint in (False, True):
        assert_same_batches(
            *node_loaders(data, [-1, -1], seeds, batch_size=32, is_sorted=True, disjoint=disjoint)
        )


def test_attributes_of_other_shapes(typed):
    data = graphs.load("netscience", typed)
    data.nodes_of_the_graph = torch.arange(data.num_nodes + 1)
    for store in data.node_stores:
        store.pair_index = torch.rand(3, store.num_nodes)
        store.strided = torch.rand(4, store.num_nodes).T
        store.hollow, store.scalar = torch.empty(store.num_nodes, 0), torch.tensor(7)
    for store in data.edge_stores:
        store.other_index = torch.randint(9, (2, store.num_edges))
        store.edge_array, store.settings = store.edge_time.numpy(), {"a": 1}
    seeds, _ = graphs.some_nodes(data, 40)
    assert_same_batches(*node_loaders(data, [-1, -1], seeds, batch_size=32, is_sorted=True))


@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 2}, {"num_workers": 1, "filter_per_worker": True}],
    ids=["default", "threads", "processes"],
)
def test_hooks_and_workers(typed, options):
    def halve_the_seeds(out):
        out.metadata = (out.metadata[0][::2], *out.metadata[1:])
        return out

    def count(batch):
        batch.total = batch.num_edges
        return batch

    data = graphs.load("netscience", typed)
    seeds, _ = graphs.some_nodes(data, 40)
    options = {"transform": count, "transform_sampler_output": halve_the_seeds, **options}
    got, expected = node_loaders(data, [-1, -1], seeds, batch_size=32, is_sorted=True, **options)
    assert_same_batches(got, expected)
    assert_same_batch(got([7, 0, 5]), expected([7, 0, 5]))
