"""Shared by the link loader's tests."""

import torch
from torch_geometric.data import Data, HeteroData

from hopstore.pyg import LinkNeighborLoader

RATES = ("user", "rates", "item")
RATED = ("item", "rev_rates", "user")
FOLLOWS = ("user", "follows", "user")
COUNTS = {None: 30, "user": 12, "item": 20}

# The links' type: none, to a later node type, to an earlier one, and within one.
KINDS = {"plain": None, "forward": RATES, "backward": RATED, "within": FOLLOWS}


def graph(link_type, dtype=torch.long):
    """Has parallel edges. Nodes have `x` and `born`; edges `edge_attr`, `weight` and `when`."""
    generator = torch.Generator().manual_seed(0)
    data = Data() if link_type is None else HeteroData()
    for key in [None] if link_type is None else ["user", "item"]:
        store(data, key)["x"] = torch.rand(COUNTS[key], 3, generator=generator)
        store(data, key)["born"] = torch.randperm(COUNTS[key], generator=generator)
    for key in [None] if link_type is None else [RATES, RATED, FOLLOWS]:
        edges = store(data, key)
        rows = [torch.randint(COUNTS[end], (90,), generator=generator) for end in ends(key)]
        edges["edge_index"] = torch.stack(rows).to(dtype)
        edges["edge_attr"] = torch.arange(90)
        edges["weight"] = torch.rand(90, generator=generator)
        edges["when"] = torch.randperm(90, generator=generator)
    return data


def ends(edge_type):
    return (None, None) if edge_type is None else edge_type[::2]


def store(data, key):
    return data if key is None else data[key]


def loader(data, link_type, fanouts, pairs=None, **options):
    """A seeded loader that has all its links in one batch, unless told otherwise."""
    links = pairs if link_type is None else (link_type, pairs)
    return LinkNeighborLoader(data, fanouts, links, **{"batch_size": 10**6, "seed": 0, **options})


def one_batch(*args, **options):
    (batch,) = loader(*args, **options)
    return batch


def as_pairs(rows):
    """A row may be PyG's `Index`, which has no `tolist` before PyG 2.7."""
    return list(zip(*(getattr(row, "_data", row).tolist() for row in rows), strict=True))


def global_pairs(batch, edge_type, name="edge_label_index"):
    """The (source, destination) of each column of an attribute, by global id."""
    index = store(batch, edge_type)[name]
    return as_pairs(store(batch, end).n_id[index[i]] for i, end in enumerate(ends(edge_type)))


def negatives_of(batch, link_type):
    """The (source, destination) of each negative. Number `j` belongs to link `j % links`."""
    links = store(batch, link_type)
    if "edge_label_index" in links:
        return global_pairs(batch, link_type)[len(links.input_id) :]
    src, dst = (store(batch, end) for end in ends(link_type))
    columns = dst.dst_neg_index.view(len(links.input_id), -1).T
    return as_pairs([src.n_id[src.src_index].repeat(len(columns)), dst.n_id[columns.flatten()]])


def contents(batch, without=()):
    """All of a batch as plain values, to be compared with ==."""
    return {
        (getattr(own, "_key", None), key): (
            (value.dtype, value.shape, value.tolist()) if torch.is_tensor(value) else value
        )
        for own in batch.stores
        for key, value in own.items()
        if key not in without
    }
