"""Loaders share graphs with weights or times, follow changes to those, and let them go."""

import gc
import weakref

import numpy as np
import pytest
import torch
from typed_support import only, star

import hopstore as hs
from hopstore.pyg import NeighborLoader, topology

# For each, an edge of a star is taken if its value, or its source's, is 1 and not if it is 0 or 2.
KINDS = {
    "weights": ({"weight_attr": "v"}, [1, 0, 1]),
    "edge times": ({"time_attr": "v", "input_time": [1]}, [1, 2, 1]),
    "node times": ({"time_attr": "v"}, [1, 1, 2, 1]),
}
each_kind = pytest.mark.parametrize(("options", "values"), KINDS.values(), ids=KINDS)


def taken(loader):
    return sorted(next(iter(loader)).e_id.tolist())


@pytest.fixture
def builds(monkeypatch):
    """Weak references to the graphs that are given weights or times."""
    made = []
    for name in ("weighted", "timed"):

        def record(*args, build=getattr(topology, name), **options):  # noqa: B008
            made.append(weakref.ref(graph := build(*args, **options)))
            return graph

        monkeypatch.setattr(topology, name, record)
    gc.collect()
    return made


@each_kind
def test_loaders_share_one_graph_and_the_last_frees_it(builds, options, values):
    data, before = star(3, v=values), (len(topology._built), len(topology._bases))
    loaders = [NeighborLoader(d, [k], [0], **options) for d, k in [(data, 3), (data.clone(), 4)]]
    assert [taken(loader) for loader in loaders * 2] == [[0, 2]] * 4
    assert len(builds) == 1
    held = [weakref.ref(value) for value in (data.v, data.edge_index)]

    del data, loaders
    gc.collect()

    assert [ref() for ref in builds + held] == [None] * 3
    assert (len(topology._built), len(topology._bases)) == before


def test_equal_numbers_as_weights_and_as_times_are_different_graphs():
    data = star(4, v=[0, 1, 2, 3])
    loaders = [
        NeighborLoader(data, [4], [0], weight_attr="v"),
        NeighborLoader(data, [4], [0], [1], time_attr="v"),
        NeighborLoader(data, [4], [0]),
    ]
    assert list(map(taken, loaders)) == [[1, 2, 3], [0, 1], [0, 1, 2, 3]]


def inference_tensor(values):
    with torch.inference_mode():
        return torch.tensor(values)


@each_kind
@pytest.mark.parametrize(
    "hold", [torch.tensor, np.array, list, inference_tensor, hs.Table.from_array]
)
def test_a_change_is_seen_at_the_next_epoch_and_frees_the_old_graph(builds, options, values, hold):
    data = star(3)
    data.v = hold(values)
    loader = NeighborLoader(data, [3], [0], **options)
    assert taken(loader) == taken(loader) == [0, 2] and len(builds) == 1

    with torch.inference_mode(hold is inference_tensor):
        data.v[len(values) - 1] = values[-2]
    assert taken(loader) == loader([0]).e_id.tolist() == [0]
    gc.collect()
    assert [ref() is None for ref in builds] == [True, False]

    data.v = hold([1] * len(values))
    assert taken(loader) == [0, 1, 2]


def test_a_seeds_own_time_is_read_again():
    data = star(3, v=[1, 1, 2, 3])
    loader = NeighborLoader(data, [3], [0], time_attr="v")
    assert taken(loader) == [0]
    data.v[0] = 2
    assert taken(loader) == [0, 1]


def test_a_bad_change_is_refused_and_a_good_one_then_taken():
    data = star(3, v=[1.0, 1, 1])
    loader = NeighborLoader(data, [3], [0], weight_attr="v")
    data.v[1] = -1
    for _ in range(2):
        with pytest.raises(ValueError, match=r"weight_attr 'v'.*got -1 for edge 1"):
            iter(loader)
    data.v[1] = 0
    assert taken(loader) == [0, 2]


def test_an_attribute_that_is_deleted_is_freed_at_once():
    data = star(3, v=[1, 0, 1], x=torch.ones(4, 2))
    loader, x = NeighborLoader(data, [3], [0], weight_attr="v"), weakref.ref(data.x)
    list(loader)
    del data.x
    gc.collect()
    assert x() is None and "x" not in next(iter(loader))


@pytest.mark.parametrize(
    "weights",
    [
        torch.tensor([True, False, True]),
        torch.tensor([1, 0, 1], dtype=torch.bfloat16),
        torch.tensor([[1.0, 0], [0, 1], [1, 0]])[:, 0],
        torch.nn.Parameter(torch.tensor([1.0, 0, 1])),
        np.array([2, 0, 1], ">f4")[::-1],
        np.broadcast_to(np.array([1, 0, 1], np.uint8), 3),
    ],
    ids=["bool", "bfloat16", "column", "parameter", "reversed", "read-only"],
)
def test_weights_may_be_any_numbers(weights):
    data = star(3)
    data.v = weights
    assert sorted(only(data, [3], [0], weight_attr="v").e_id.tolist()) == [0, 2]


def test_with_equally_many_nodes_and_edges_the_name_tells_whose_a_time_is():
    data = star(2)
    data.edge_index = torch.tensor([[2, 1, 1], [0, 0, 0]])
    data.v = data.edge_v = torch.tensor([0, 0, 5])
    assert taken(NeighborLoader(data, [3], [0], [1], time_attr="v")) == [1, 2]
    assert taken(NeighborLoader(data, [3], [0], [1], time_attr="edge_v")) == [0, 1]
    assert taken(NeighborLoader(data, [3], [0], weight_attr="v")) == [2]
