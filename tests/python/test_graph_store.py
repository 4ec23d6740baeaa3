"""GraphStore by itself and on ranks, against the arrays that were put."""

import copy
import pickle

import numpy as np
import pytest
import torch
from rank_support import run_ranks
from store_support import EDGE, LAYOUTS, in_layout, on_few_ranks, own_rows
from torch_geometric import EdgeIndex
from torch_geometric.data import EdgeAttr

from hopstore.pyg import FeatureStore, GraphStore, LinkNeighborLoader, NeighborLoader

EDGES = torch.tensor([[3, 1, 2, 4, 0, 2, 2, 0, 5, 5, 1], [1, 0, 0, 3, 2, 1, 1, 0, 3, 1, 2]])
WRITES = ("author", "writes", "paper")


def lists(pair):
    return [part.tolist() for part in pair]


def sources_of(node, data, **options):
    batch = next(iter(NeighborLoader(data, [-1], [node], **options)))
    return sorted(batch.n_id[batch.edge_index[0]].tolist())


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_gives_back_what_was_put_and_converts_it(layout, dtype, device):
    store, (pair, order) = GraphStore(device=device), in_layout(EDGES, layout, (7, 5))
    assert store.put_edge_index([p.to(dtype) for p in pair], WRITES, layout, size=(7, 5)) is True

    assert store.get_all_edge_attrs() == [EdgeAttr(WRITES, layout, size=(7, 5))]
    assert lists(store[WRITES, layout]) == lists(pair)
    assert {part.dtype for part in store[WRITES, layout]} == {dtype}
    assert store.graph(WRITES).device == device
    for other in LAYOUTS:
        row, col, _ = (part[WRITES] for part in getattr(store, other)(store=True))
        assert lists(store[WRITES, other]) == lists((row, col))
        side = {"csr": 0, "csc": 1}.get(other)
        ends = [
            torch.repeat_interleave(p.diff()) if i == side else p for i, p in enumerate((row, col))
        ]
        assert sorted(zip(*lists(ends), strict=True)) == sorted(map(tuple, EDGES.T.tolist()))
    assert store.graph(WRITES).to_edges().tolist() == EDGES[:, order].tolist()  # The ids stay.


def test_it_takes_edges_in_any_container_and_copies_them():
    forms = [EDGES.clone(), EDGES.numpy().astype("u1"), EDGES.tolist(), EdgeIndex(EDGES)]
    forms += [(EDGES[0].int(), EDGES[1]), EDGES.T.contiguous().T]
    store = GraphStore()
    for form in forms:
        store[None, "coo"] = form
        if form is forms[0]:
            form.zero_()
        assert lists(store[None, "coo"]) == EDGES.tolist()
    for form in (torch.empty(2, 0), ([], []), np.empty((0, 1))):
        store[None, "coo"] = form
        assert lists(store[None, "coo"]) == [[], []] and store.csc()[1].tolist() == [0]


def test_counts_that_are_not_given_come_from_all_edges_of_a_node_type():
    store = GraphStore()
    store[WRITES, "coo"] = [[1], [2]]
    store[EDGE, "coo"] = [[6], [0]]
    store[("paper", "by", "author"), "csc"] = [0], [0, 1]
    assert [attr.size for attr in store.get_all_edge_attrs()] == [(2, 7), (7, 7), (7, 1)]


def test_a_put_is_applied_to_new_loaders_and_to_the_next_epoch():
    data = FeatureStore(), GraphStore()
    data[1][None, "coo"] = [[0], [1]]
    old = NeighborLoader(data, [-1], [1])
    assert sources_of(1, data) == [0]
    data[1].csc(store=True)

    data[1][None, "coo"] = [[0, 2], [1, 1]]

    assert sources_of(1, data) == [0, 2] and next(iter(old)).n_id.tolist() == [1, 0, 2]
    assert data[1].csc()[0].tolist() == [0, 2]
    data[1][None, "csr"] = [0, 0, 0, 1], [1]
    assert sources_of(1, data) == [2]
    assert [data[1].remove_edge_index(None, "csr") for _ in range(2)] == [True, False]
    assert sources_of(1, data) == [0, 2]
    del data[1][None, "coo"]
    with pytest.raises(ValueError, match="got an empty one"):
        iter(old)
    for read in (lambda: data[1][None, "coo"], data[1].graph):
        with pytest.raises(KeyError):
            read()


BAD_PUTS = [
    (EDGES[0], {}, ValueError, r"pair of 1-D arrays, got shape \[11\]"),
    (torch.tensor(2), {}, ValueError, "pair of 1-D arrays"),
    ({0: [1], 1: [1]}, {}, ValueError, "got dict"),
    (EDGES[:, None], {}, ValueError, "1-D arrays in edge_index of"),
    (([0, 1], [0]), {}, ValueError, "got 2 and 1"),
    (EDGES.float(), {}, TypeError, "integers, got float32"),
    (EDGES * 1j, {}, TypeError, "complex"),
    (-EDGES, {}, IndexError, "cites"),
    (EDGES, {"size": (5, 5)}, IndexError, "cites.*got 5"),
    (EDGES, {"size": 6}, ValueError, "pair of node counts"),
    (EDGES, {"size": (6, -1)}, ValueError, "0 or more"),
    (EDGES, {"size": (6.0, 6)}, TypeError, "size"),
    (EDGES, {"is_sorted": True}, ValueError, "is_sorted"),
    (EDGES, {"edge_type": "cites"}, TypeError, "three strings"),
    (EDGES, {"edge_type": None}, ValueError, "a type, or none"),
    (([0, 2, 1], [0]), {"layout": "csr"}, ValueError, "never fall"),
    (([0], [0, 2]), {"layout": "csc"}, ValueError, r"edges \(1\)"),
    (([0], [0, 1]), {"layout": "csc", "size": (2, 2)}, ValueError, r"nodes \(2\), got 2"),
]


def test_a_bad_put_says_why_and_changes_nothing():
    store = GraphStore()
    store[EDGE, "coo"] = EDGES
    for edges, options, kind, text in BAD_PUTS:
        with pytest.raises(kind, match=rf"\[put_edge_index\].*{text}"):
            store.put_edge_index(edges, **{"edge_type": EDGE, "layout": "coo", **options})
        assert len(store.get_all_edge_attrs()) == 1 and lists(store[EDGE, "coo"]) == EDGES.tolist()


def test_copies_share_memory_but_not_keys():
    store = GraphStore()
    store[EDGE, "coo"] = EDGES
    for twin in copy.copy(store), pickle.loads(pickle.dumps(store)):
        twin[EDGE, "csr"] = [0, 1], [0]
        twin[WRITES, "coo"] = EDGES
        assert lists(twin[EDGE, "coo"]) == EDGES.tolist()
        assert len(store.get_all_edge_attrs()) == 1


def _fill(comm, device, own):
    data = features, graphs = FeatureStore(comm, device), GraphStore(comm, device)
    edges = own(EDGES.T.numpy()).T
    graphs[EDGE, "coo"] = edges.astype("i4") if edges.size else torch.empty(2, 0)
    graphs[WRITES, "coo"] = [[1], [0]] if comm is None or comm.rank == comm.size - 1 else [[], []]
    graphs[("paper", "in", "venue"), "coo", True, (11, 2)] = [[], []]
    features["paper", "x"] = own(np.arange(11.0))
    for name in ("weight", "time"):
        features[EDGE, name] = own(np.arange(11) % 4 * (1.0 if name == "weight" else 1))
    return data


def _batches(data):
    options = {"batch_size": 4, "seed": 1, "device": "cpu"}
    loaders = [
        NeighborLoader(data, [2, 1], "paper", weight_attr="weight", **options),
        NeighborLoader(data, [2, 1], "paper", torch.arange(11), time_attr="time", **options),
        LinkNeighborLoader(data, [1], EDGE, neg_sampling="binary", exclude_targets=True, **options),
    ]
    return [
        [{k: torch.as_tensor(v).tolist() for k, v in store.items()} for store in batch.stores]
        for loader in loaders
        for batch in loader
    ]


def _joins(comm, device):
    data = features, graphs = _fill(comm, device, lambda whole: own_rows(comm, whole))
    alone = _fill(None, "cpu", lambda whole: whole)
    assert lists(graphs[EDGE, "coo"]) == EDGES.tolist()
    assert [graphs[a][0].dtype for a in graphs.get_all_edge_attrs()] == [torch.int32] + [
        torch.long
    ] * 2
    assert graphs.get_all_edge_attrs() == alone[1].get_all_edge_attrs()
    assert _batches(data) == _batches(alone)

    loader = NeighborLoader(data, [1], ("paper", [0] * 48), weight_attr="weight", comm=comm)
    assert len({batch[EDGE].e_id.item() for batch in loader}) > 1
    features[EDGE, "weight", [1, 7] * (comm.rank == 0)] = [0.0, 0.0] * (comm.rank == 0)
    assert {batch[EDGE].e_id.item() for batch in loader} == {2}
    if device == "cpu":
        received = pickle.loads(pickle.dumps(graphs))
        assert lists(received[EDGE, "coo"]) == EDGES.tolist()
        with pytest.raises(ValueError, match="can only be read"):
            received[EDGE, "coo"] = EDGES


@on_few_ranks
def test_the_edges_of_ranks_join_and_sample_as_in_one_process(size, device):
    run_ranks(size, _joins, device)


def _refuses(comm):
    store, good = GraphStore(comm), {"edge_type": EDGE, "layout": "coo"}
    store.put_edge_index([[comm.rank]] * 2, **good, is_sorted=True)
    differing = [
        (EDGES, {"edge_type": WRITES}, ValueError, "edge_type"),
        (EDGES, {"size": (6, 6)}, ValueError, "size"),
        (([0, 1], [0]), {"layout": "csr"}, ValueError, "'coo' on ranks"),
        (EDGES, {"layout": "flat"}, ValueError, "flat"),
    ]
    for edges, options, kind, text in BAD_PUTS[:8] + differing:
        with pytest.raises(kind, match=text):
            is_last = comm.rank == comm.size - 1
            store.put_edge_index(edges if is_last else EDGES, **good | (options if is_last else {}))
    with pytest.raises(ValueError, match="is_sorted"):  # Each rank's are, but not all together.
        store.put_edge_index([[0], [2 - comm.rank]], **good, is_sorted=True)
    assert lists(store[EDGE, "coo"]) == [[0, 1, 2]] * 2


def test_a_put_that_is_wrong_on_one_rank_fails_on_all():
    run_ranks(3, _refuses)
