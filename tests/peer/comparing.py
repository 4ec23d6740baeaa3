"""What it means for two batches to be the same."""

import torch
from torch_geometric import loader as pyg
from torch_geometric.data import Data

import hopstore.pyg as ours


def store_of(batch, key):
    return batch._store if isinstance(batch, Data) else batch[key]


def assert_same_batch(got, expected, but=()):
    """Every store and attribute, with its class, dtype and shape. `but` exempts only values."""
    assert type(got) is type(expected)
    assert [store._key for store in got.stores] == [store._key for store in expected.stores]
    for own, other in zip(got.stores, expected.stores, strict=True):
        assert sorted(own) == sorted(other), own._key
        for attr, value in other.items():
            where = f"{attr} of {own._key}"
            assert type(own[attr]) is type(value), where
            if isinstance(value, torch.Tensor):
                assert (own[attr].dtype, own[attr].shape) == (value.dtype, value.shape), where
                assert attr in but or torch.equal(own[attr], value), where
            else:
                assert own[attr] == value, where


def assert_same_batches(got, expected):
    assert len(got) == len(expected)
    edges = 0
    for own, other in zip(got, expected, strict=True):
        assert_same_batch(own, other)
        edges += own.num_edges
    assert edges > 0, "The case compares no edges."


def node_loaders(*args, **options):
    """Return ours and PyG's."""
    return ours.NeighborLoader(*args, **options), pyg.NeighborLoader(*args, **options)


def link_loaders(*args, **options):
    return ours.LinkNeighborLoader(*args, **options), pyg.LinkNeighborLoader(*args, **options)
