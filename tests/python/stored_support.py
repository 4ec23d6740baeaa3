"""Shared by the tests of datasets with types, weights and times."""

from pathlib import Path

import numpy as np
import pytest

FORMAT_V1_TYPED = Path(__file__).parents[1] / "fixtures" / "format_v1_typed"

RATES, FOLLOWS, RATED = (
    ("user", "rates", "item"),
    ("user", "follows", "user"),
    ("item", "rev_rates", "user"),
)


def random_typed(seed, node_times=False):
    """A HeteroData under the names that `to_pyg` gives. Many times are equal."""
    import torch

    data = pytest.importorskip("torch_geometric.data").HeteroData()
    rng, sizes = np.random.default_rng(seed), {"user": 23, "item": 11}

    def integers(*args, **options):
        return torch.from_numpy(rng.integers(*args, **options))

    for name, count in sizes.items():
        data[name].num_nodes = count
        data[name].x = torch.from_numpy(rng.normal(size=(count, 3))).float()
    data["user"].y = integers(-1, 3, size=23)
    data["item"].y = torch.where(integers(2, size=(11, 2)) > 0, 1.5, torch.nan)
    kinds = integers(4, size=23)
    for kind, name in enumerate(("train", "val", "test")):
        data["user"][f"{name}_mask"] = kinds == kind
    if node_times:
        data["user"].time = integers(5, size=23)
    for key, count in ((RATES, 90), (FOLLOWS, 60), (RATED, 40)):
        data[key].edge_index = torch.stack([integers(sizes[end], size=count) for end in key[::2]])
        if key != RATED:
            data[key].edge_weight = integers(4, size=count) / 2
        if key != FOLLOWS:
            data[key]["edge_time" if node_times else "time"] = integers(5, size=count)
    data[RATES].edge_attr = integers(100, size=(90, 2), dtype=np.int16)
    return data


def plain(data, without=()):
    """A PyG object's values by type and name, in a form that compares with ==."""

    def value_of(value):
        if not hasattr(value, "dtype"):
            return value
        return str(value.dtype), list(value.shape), repr(value.tolist())

    return {
        (store._key, name): value_of(value)
        for store in data.stores
        for name, value in store.items()
        if not name.endswith(without)
    }


def everything(ds):
    """All that a dataset serves, with samples by weight and by time."""
    seen = {"unit": ds.time_unit}
    for name in ds.node_types:
        own = ds[name]
        tables = [None if table is None else table[:] for table in (own.x, own.y, own.time)]
        seen[name] = [*tables, own.classes, own.ids.tolist(), {**own.split}]
    for key in ds.edge_types:
        own, graph = ds[key], ds[key].graph
        seen[key] = [None if t is None else t[:] for t in (own.edge_attr, own.weight, own.time)]
        seen[key].append(graph.to_edges())
        if key[0] == key[2]:
            seeds = np.arange(graph.num_nodes)
            if own.weight is not None:
                seen[key].append(graph.sample(seeds, [1], weighted=True).edge_ids)
            if own.time is not None:
                seen[key].append(graph.sample(seeds, [1], seed_time=seeds).edge_ids)
    return seen
