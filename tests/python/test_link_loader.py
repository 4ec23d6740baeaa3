"""What a batch of links holds."""

import copy
import math

import backends
import numpy as np
import pytest
import torch
from link_support import (
    COUNTS,
    FOLLOWS,
    KINDS,
    RATED,
    RATES,
    as_pairs,
    contents,
    ends,
    global_pairs,
    graph,
    loader,
    negatives_of,
    one_batch,
    store,
)
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NegativeSampling
from torch_geometric.transforms import RandomLinkSplit

from hopstore.pyg import LinkNeighborLoader

PAIRS = torch.tensor([[7, 2, 7, 11, 0], [3, 9, 3, 2, 0]])
TIMES = torch.tensor([40, 5, 9, 89, 20])
NEGATIVES = [None, ("binary", 1), ("binary", 0.3), ("binary", 1.5), ("triplet", 1), ("triplet", 3)]

each_kind = pytest.mark.parametrize("link_type", KINDS.values(), ids=KINDS)


def edge_types(data):
    return data.edge_types if isinstance(data, HeteroData) else [None]


def seeds_of(batch, link_type):
    """The sources and then the destinations, as (node type, node, link), with negatives last."""
    positives = as_pairs(PAIRS)
    pairs = positives + negatives_of(batch, link_type)
    sources = pairs if "edge_label_index" in store(batch, link_type) else positives
    src, dst = ends(link_type)
    return [(src, pair[0], i % 5) for i, pair in enumerate(sources)] + [
        (dst, pair[1], i % 5) for i, pair in enumerate(pairs)
    ]


def grown(data, roots, hops, is_early=lambda edge_type, edge: True):
    """All (node type, node) within `hops` of `roots`, and the (edge type, edge) that lead there."""
    lists = {key: as_pairs(store(data, key).edge_index) for key in edge_types(data)}
    nodes, frontier, edges = set(roots), set(roots), []
    for _ in range(hops):
        found = set()
        for key, pairs in lists.items():
            src_type, dst_type = ends(key)
            for edge, (src, dst) in enumerate(pairs):
                if (dst_type, dst) in frontier and is_early(key, edge):
                    edges.append((key, edge))
                    found.add((src_type, src))
        frontier = found - nodes
        nodes |= found
    return nodes, edges


def assert_cut_from(data, batch):
    for key in edge_types(data):
        own, whole = store(batch, key), store(data, key)
        assert global_pairs(batch, key, "edge_index") == as_pairs(whole.edge_index[:, own.e_id])
        assert torch.equal(own.edge_attr, own.e_id)
        for end in ends(key):
            assert torch.equal(store(batch, end).x, store(data, end).x[store(batch, end).n_id])


def assert_links_are_named(batch, link_type, negatives):
    mode, amount = negatives or (None, 0)
    extra, links = math.ceil(5 * amount), store(batch, link_type)
    assert links.input_id.tolist() == [0, 1, 2, 3, 4]
    assert all("batch_size" not in own for own in batch.stores)
    if mode == "triplet":
        src, dst = (store(batch, end) for end in ends(link_type))
        assert as_pairs([src.n_id[src.src_index], dst.n_id[dst.dst_pos_index]]) == as_pairs(PAIRS)
        assert dst.dst_neg_index.shape == ((5,) if amount == 1 else (5, amount))
        assert not {"edge_label_index", "edge_label", "edge_label_time"} & set(links.keys())
        return
    assert links.edge_label_index.shape == (2, 5 + extra)
    assert global_pairs(batch, link_type)[:5] == as_pairs(PAIRS)
    if mode is None:
        assert "edge_label" not in links
    else:
        assert links.edge_label.dtype == torch.float32
        assert links.edge_label.tolist() == [1] * 5 + [0] * extra


@each_kind
@pytest.mark.parametrize("negatives", NEGATIVES, ids=str)
def test_seeds_are_sorted_and_distinct_and_share_a_subgraph(link_type, negatives):
    data = graph(link_type)
    batch = one_batch(data, link_type, [-1, -1], PAIRS, neg_sampling=negatives)

    assert_links_are_named(batch, link_type, negatives)
    assert_cut_from(data, batch)
    roots = {(key, node) for key, node, _ in seeds_of(batch, link_type)}
    nodes, edges = grown(data, roots, 2)
    for key in [None] if link_type is None else data.node_types:
        own, seeds = store(batch, key), sorted(node for k, node in roots if k == key)
        assert own.n_id[: own.num_sampled_nodes[0]].tolist() == seeds
        assert sorted(own.n_id.tolist()) == sorted(node for k, node in nodes if k == key)
        assert "batch" not in own and "seed_time" not in own
    for key in edge_types(data):
        assert sorted(store(batch, key).e_id.tolist()) == sorted(e for k, e in edges if k == key)


@each_kind
@pytest.mark.parametrize("negatives", [None, ("binary", 1.5), ("triplet", 2)], ids=str)
@pytest.mark.parametrize("time_attr", [None, "born", "when"])
def test_each_end_grows_its_own_subgraph_within_its_links_time(link_type, negatives, time_attr):
    data = graph(link_type)
    timing = {"time_attr": time_attr, "edge_label_time": TIMES} if time_attr else {"disjoint": True}
    batch = one_batch(data, link_type, [-1, -1], PAIRS, neg_sampling=negatives, **timing)

    assert_links_are_named(batch, link_type, negatives)
    assert_cut_from(data, batch)
    seeds = seeds_of(batch, link_type)
    for key in set(ends(link_type)):
        own, wanted = store(batch, key), [(node, link) for k, node, link in seeds if k == key]
        assert as_pairs([own.n_id, own.batch])[: own.num_sampled_nodes[0]] == wanted

    times = {}
    for key in edge_types(data):
        born = store(data, ends(key)[0]).born[store(data, key).edge_index[0]]
        times[key] = (born if time_attr == "born" else store(data, key).when).tolist()
    wanted = []
    for node_type, node, link in seeds:
        limit = int(TIMES[link]) if time_attr else math.inf
        _, edges = grown(data, [(node_type, node)], 2, lambda k, e, t=limit: times[k][e] <= t)
        wanted += [(key, edge, link) for key, edge in edges]
    for key in edge_types(data):
        own = store(batch, key)
        src, dst = (store(batch, end).batch[own.edge_index[i]] for i, end in enumerate(ends(key)))
        assert torch.equal(src, dst)
        assert sorted(as_pairs([own.e_id, dst])) == sorted((e, i) for k, e, i in wanted if k == key)


@each_kind
def test_disjoint_pairs_are_numbered_in_order_and_take_their_links_time(link_type):
    options = {"time_attr": "when", "edge_label_time": TIMES, "neg_sampling": ("binary", 1.5)}
    batch = one_batch(graph(link_type), link_type, [2], PAIRS, **options)

    links, (src, dst) = store(batch, link_type), ends(link_type)
    start = 13 if src == dst else 0
    assert links.edge_label_index.tolist() == [list(range(13)), list(range(start, start + 13))]
    assert links.edge_label_time.tolist() == [TIMES[i % 5] for i in range(13)]
    for end, index in zip((src, dst), links.edge_label_index, strict=True):
        assert store(batch, end).batch[index].tolist() == [i % 5 for i in range(13)]


@each_kind
def test_disjoint_triplets_follow_the_last_destination(link_type):
    options = {"time_attr": "when", "edge_label_time": TIMES, "neg_sampling": ("triplet", 3)}
    batch = one_batch(graph(link_type), link_type, [2], PAIRS, **options)

    src, dst = (store(batch, end) for end in ends(link_type))
    start = 5 if src is dst else 0
    assert src.src_index.tolist() == [0, 1, 2, 3, 4]
    assert dst.dst_pos_index.tolist() == [start + i for i in range(5)]
    assert dst.dst_neg_index.tolist() == [
        [start + 5 + j * 5 + i for j in range(3)] for i in range(5)
    ]
    assert src.seed_time.tolist() == dst.seed_time.tolist() == TIMES.tolist()


def test_a_link_twice_in_a_batch_has_the_edges_of_each_time():
    data = Data(
        edge_index=torch.tensor([[1, 2, 3], [0, 0, 0]]),
        when=torch.tensor([10, 20, 30]) + 2**40,
        num_nodes=5,
    )
    data.edge_index = data.edge_index.int()
    options = {"time_attr": "when", "edge_label_time": torch.tensor([10, 30, 20]) + 2**40}
    for strategy, fanout, wanted in [
        ("uniform", -1, [(0, 0), (1, 0), (1, 1), (1, 2), (2, 0), (2, 1)]),
        ("last", 1, [(0, 0), (1, 2), (2, 1)]),
    ]:
        pairs = [[4, 4, 4], [0, 0, 0]]
        batch = one_batch(data, None, [fanout], pairs, temporal_strategy=strategy, **options)
        assert sorted(as_pairs([batch.batch[batch.edge_index[1]], batch.e_id])) == wanted


@each_kind
def test_edges_of_no_weight_are_not_sampled(link_type):
    data = graph(link_type)
    for key in edge_types(data):
        store(data, key).weight[::2] = 0
    batch = one_batch(data, link_type, [50], PAIRS, weight_attr="weight", neg_sampling="binary")

    _, edges = grown(data, [seed[:2] for seed in seeds_of(batch, link_type)], 1, lambda _, e: e % 2)
    for key in edge_types(data):
        assert sorted(store(batch, key).e_id.tolist()) == sorted(e for k, e in edges if k == key)


@each_kind
def test_subgraph_types_change_only_the_edges(link_type):
    data = graph(link_type)
    plain, induced, both = (
        one_batch(data, link_type, [2], PAIRS, neg_sampling="binary", subgraph_type=kind)
        for kind in ("directional", "induced", "bidirectional")
    )

    def edges(batch, key):
        return global_pairs(batch, key, "edge_index")

    assert global_pairs(plain, link_type) == global_pairs(induced, link_type)
    assert global_pairs(plain, link_type) == global_pairs(both, link_type)
    assert_cut_from(data, induced)
    for key in edge_types(data):
        src, dst = (set(store(plain, end).n_id.tolist()) for end in ends(key))
        among = [(s, d) for s, d in as_pairs(store(data, key).edge_index) if s in src and d in dst]
        assert sorted(edges(induced, key)) == sorted(among)
        mirror = {RATES: RATED, RATED: RATES}.get(key, key)
        mirrored = {*edges(plain, key), *(pair[::-1] for pair in edges(plain, mirror))}
        assert sorted(edges(both, key)) == sorted(mirrored)


@pytest.mark.parametrize("link_type", [None, RATES], ids=str)
@pytest.mark.parametrize("negatives", ["binary", "triplet"])
def test_an_int32_graph_changes_only_the_dtype_of_nodes_and_edges(link_type, negatives):
    wide, narrow = (
        one_batch(graph(link_type, dtype), link_type, [2, 2], neg_sampling=negatives)
        for dtype in (torch.long, torch.int32)
    )
    assert contents(narrow) == {
        key: (torch.int32, *value[1:]) if key[1] in ("n_id", "edge_index") else value
        for key, value in contents(wide).items()
    }


DTYPES = "uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64"


@pytest.mark.parametrize("dtype", DTYPES.split())
def test_labels_keep_their_dtype_and_width(dtype):
    label = torch.arange(30).view(5, 3, 2).to(getattr(torch, dtype))
    before = label.tolist()
    plain, binary = (
        loader(graph(None), None, [], PAIRS, edge_label=label, neg_sampling=negatives)([3, 1])
        for negatives in (None, ("binary", 0.5))
    )

    assert plain.edge_label.dtype == binary.edge_label.dtype == label.dtype
    assert plain.edge_label.tolist() == [before[3], before[1]]
    assert binary.edge_label.tolist() == [*(np.array(before)[[3, 1]] + 1).tolist(), [[0, 0]] * 3]
    assert label.tolist() == before


@pytest.mark.parametrize(
    ("label", "wanted", "dtype"),
    [
        ([2, 1, 1, 1, 0], [3, 2, 0, 0], torch.long),  # The 0 is in another batch.
        ([2, 1, 1, 1, 1], [2, 1, 0, 0], torch.long),
        ([0.5, 0, 1, 1, -1], [0.5, 0, 0, 0], torch.float32),
        (np.array([9.0, 9, 9, 0, 0.5])[::-1], [1.5, 1, 0, 0], torch.float64),
        (torch.tensor([True] * 5), [True, True, False, False], torch.bool),
        (torch.tensor([True, False] + [True] * 3), [2, 1, 0, 0], torch.long),
    ],
)
def test_labels_rise_only_if_the_least_of_all_is_zero(label, wanted, dtype):
    made = loader(graph(None), None, [], PAIRS, edge_label=label, neg_sampling_ratio=1)([0, 1])
    assert (made.edge_label.tolist(), made.edge_label.dtype) == (wanted, dtype)


def test_labels_carry_gradients():
    label = torch.ones(5, requires_grad=True)
    made = loader(graph(None), None, [], PAIRS, edge_label=label, neg_sampling="binary")
    made([1, 1, 4]).edge_label.sum().backward()
    assert label.grad.tolist() == [0, 2, 0, 0, 1]


@each_kind
def test_an_epoch_has_each_link_once_with_its_label_time_and_id(link_type):
    data = graph(link_type)
    edges = store(data, link_type)
    options = {"edge_label": edges.weight, "edge_label_time": edges.when, "time_attr": "when"}
    options |= {"input_id": torch.arange(100, 190), "neg_sampling": ("binary", 0.25)}
    made = loader(data, link_type, [2], batch_size=40, shuffle=True, **options)

    seen = []
    for batch, count in zip(made, (40, 40, 10), strict=True):
        links = store(batch, link_type)
        ids = links.input_id - 100
        assert global_pairs(batch, link_type)[:count] == as_pairs(edges.edge_index[:, ids])
        assert links.edge_label.tolist() == edges.weight[ids].tolist() + [0] * math.ceil(count / 4)
        assert torch.equal(links.edge_label_time[:count], edges.when[ids])
        seen += ids.tolist()
    assert len(made) == 3
    assert seen != sorted(seen) == list(range(90))


@pytest.mark.parametrize("link_type", [None, RATED], ids=str)
def test_threads_and_hooks_do_not_change_the_batches(link_type):
    options = {"neg_sampling": ("triplet", 2), "exclude_targets": True, "strict_negatives": True}
    first, *others = (
        list(
            map(contents, loader(graph(link_type), link_type, [2], batch_size=30, **options, **how))
        )
        for how in ({"num_workers": 1}, {"num_workers": 3}, {"transform_sampler_output": copy.copy})
    )
    assert others == [first, first]


@each_kind
@pytest.mark.parametrize("filter_per_worker", [None, False])
def test_a_call_makes_the_batch_of_those_positions(link_type, filter_per_worker):
    data = graph(link_type)
    called = loader(data, link_type, [-1], filter_per_worker=filter_per_worker)([0, 5])
    (iterated,) = loader(data, link_type, [-1], sampler=[0, 5])

    assert store(called, link_type).input_id.tolist() == [0, 5]
    assert global_pairs(called, link_type) == as_pairs(store(data, link_type).edge_index[:, [0, 5]])
    assert contents(called) == contents(iterated)


@pytest.mark.parametrize("link_type", [None, RATED], ids=str)
@pytest.mark.parametrize(
    "negatives", [None, ("binary", 1.5), ("triplet", 1), ("triplet", 2)], ids=str
)
def test_a_batch_of_no_links_has_every_attribute_with_no_rows(link_type, negatives):
    options = {"time_attr": "born", "edge_label_time": TIMES, "neg_sampling": negatives}
    options |= {"exclude_targets": True, "strict_negatives": True}
    made = loader(
        graph(link_type), link_type, [2], PAIRS, batch_sampler=[[1], []], batch_size=1, **options
    )
    full, empty = map(contents, made)

    assert contents(made([])) == empty
    assert full.keys() == empty.keys()
    for key, value in empty.items():
        if isinstance(value, tuple):
            dim = -1 if key[1] in ("edge_index", "edge_label_index") else 0
            shape = list(full[key][1])
            shape[dim] = 0
            assert (value[0], list(value[1])) == (full[key][0], shape), key


@pytest.mark.parametrize("negatives", [None, "binary", "triplet"])
def test_the_datas_own_link_attributes_are_replaced_or_removed(negatives):
    data = graph(None)
    data.update({"edge_label_index": data.edge_index, "edge_label_time": data.when})
    if negatives != "triplet":
        data.edge_label = data.weight
    batch, wanted = (
        one_batch(own, None, [2], PAIRS, neg_sampling=negatives) for own in (data, graph(None))
    )
    assert contents(batch) == contents(wanted)
    assert data.edge_label_index is data.edge_index


@pytest.mark.parametrize("link_type", [None, RATES], ids=str)
def test_the_parts_of_a_random_link_split_are_loaded(link_type):
    torch.manual_seed(0)
    data = graph(link_type)
    types = {}
    if link_type is not None:
        data[RATED].edge_index = data[RATES].edge_index.flip(0)
        types = {"edge_types": RATES, "rev_edge_types": RATED}
    split = RandomLinkSplit(disjoint_train_ratio=0.5, add_negative_train_samples=False, **types)

    for part, amount in zip(split(data), (2, 0, 0), strict=True):
        links = store(part, link_type)
        options = {"edge_label": links.edge_label, "neg_sampling_ratio": amount}
        batch = one_batch(part, link_type, [-1], links.edge_label_index, **options)
        count, own = len(links.edge_label), store(batch, link_type)
        assert global_pairs(batch, link_type)[:count] == as_pairs(links.edge_label_index)
        assert own.edge_label.tolist() == links.edge_label.tolist() + [0] * (amount * count)
        assert torch.equal(own.edge_attr, links.edge_attr[own.e_id])


@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_negatives_between_users_and_items_stay_in_their_types(mode):
    data = HeteroData(user={"num_nodes": 3}, item={"num_nodes": 50})
    data[RATES].edge_index = torch.stack([torch.arange(50) % 3, torch.arange(50)])
    batch = one_batch(data, RATES, [2], neg_sampling=(mode, 5))

    users, items = zip(*negatives_of(batch, RATES), strict=True)
    assert len(users) == 250 and set(users) == {0, 1, 2}
    assert set(items) <= set(range(50)) and len(set(items)) > 40
    assert mode == "binary" or list(users) == data[RATES].edge_index[0].tolist() * 5


@pytest.mark.parametrize("name", [RATES, ["user", "rates", "item"], ("user", "item"), None])
def test_links_are_scored_in_a_graph_without_any_edges(name):
    data = (
        HeteroData(user={"num_nodes": 12}, item={"num_nodes": 20}) if name else Data(num_nodes=20)
    )
    link_type = name and ("user", "rates" if len(name) == 3 else "to", "item")
    pairs = PAIRS[:, 1:]
    options = {"neg_sampling": "binary", "exclude_targets": True, "strict_negatives": True}
    (batch,) = LinkNeighborLoader(data, [2, 2], (name, pairs), batch_size=4, **options)

    assert global_pairs(batch, link_type)[:4] == as_pairs(pairs)
    assert all(own.edge_index.shape == (2, 0) for own in batch.stores if "edge_index" in own)
    assert not name or data.edge_types == []


def test_a_type_may_have_links_and_no_edges():
    data, buys = graph(RATES), ("user", "buys", "item")
    data[buys].edge_label_index = PAIRS
    batch = one_batch(data, buys, [-1], PAIRS)

    assert global_pairs(batch, buys) == as_pairs(PAIRS)
    assert (batch[buys].edge_index.shape, batch[buys].edge_index.dtype) == ((2, 0), torch.long)
    assert torch.equal(batch[FOLLOWS].e_id, one_batch(data, RATES, [-1], PAIRS)[FOLLOWS].e_id)


def on_backend(backend, data):
    placed = copy.copy(data)
    for own in placed.stores:
        for key, value in list(own.items()):
            own[key] = backend.tensor(value)
    return placed


WAYS = {
    "binary": {"neg_sampling": ("binary", 0.7), "edge_label": torch.arange(90)},
    "strict": {"neg_sampling": ("triplet", 2), "strict_negatives": True, "exclude_targets": True},
    "weights": {"weight_attr": "weight", "exclude_targets": True, "subgraph_type": "induced"},
    "mirrored": {"replace": True, "exclude_targets": True, "subgraph_type": "bidirectional"},
    "times": {
        "neg_sampling": ("binary", 1.5),
        "time_attr": "born",
        "edge_label_time": torch.arange(90),
        "exclude_targets": True,
    },
}


@pytest.mark.gpu
@pytest.mark.parametrize("link_type", [None, RATED], ids=["plain", "typed"])
@pytest.mark.parametrize(
    ("backend", "way"),
    [
        (b, way)
        for b in backends.OF_GRAPHS[1:]
        for way in WAYS
        if b is backends.DEVICE or way == "times"
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_gpu_gives_the_cpus_batches(backend, link_type, way):
    data, options = graph(link_type), {"sampler": range(7), "batch_size": 4, **WAYS[way]}
    wanted = loader(data, link_type, [2, 2], **options)
    made = loader(on_backend(backend, data), link_type, [2, 2], device=backend.device, **options)

    batches = [*made, made([8, 3])]
    assert list(map(contents, batches)) == list(map(contents, [*wanted, wanted([8, 3])]))
    values = [value for batch in batches for own in batch.stores for value in own.values()]
    assert {str(value.device) for value in values if torch.is_tensor(value)} == {backend.device}


@pytest.mark.gpu
def test_links_labels_times_and_weights_may_be_on_a_gpu():
    def batch_from(device):
        pairs, times, weights = (t.to(device) for t in (PAIRS, TIMES, torch.arange(COUNTS[None])))
        options = {"edge_label": times, "edge_label_time": times, "time_attr": "when"}
        negatives = NegativeSampling("binary", 2, weights, weights)
        return one_batch(graph(None), None, [2], pairs, neg_sampling=negatives, **options)

    batch = batch_from("cuda:0")
    assert contents(batch) == contents(batch_from("cpu"))
    assert batch.edge_label.is_cpu
