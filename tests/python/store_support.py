"""What the tests of stores and DistTensors share."""

import os
from pathlib import Path

import backends
import numpy as np
import pytest
import torch
from rank_support import SIZES
from torch_geometric.data import GraphStore
from torch_geometric.loader import NodeLoader
from torch_geometric.sampler import BaseSampler, SamplerOutput

WHOLEGRAPH_DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
WHOLEGRAPH_DTYPES += [torch.int8, torch.int16, torch.int32, torch.int64]

on_ranks = pytest.mark.parametrize(
    ("size", "device"),
    [*((size, "cpu") for size in SIZES), pytest.param(3, backends.GPU, marks=pytest.mark.gpu)],
)
on_few_ranks = pytest.mark.parametrize(
    ("size", "device"),
    [(1, "cpu"), (2, "cpu"), (3, "cpu"), pytest.param(2, backends.GPU, marks=pytest.mark.gpu)],
)

X = np.arange(33, dtype=np.float32).reshape(11, 3)
EDGE = ("paper", "cites", "paper")
COUNTS = {1: [11], 2: [0, 11], 3: [7, 0, 4], 4: [1, 8, 2, 0]}


def own_rows(comm, whole):
    return np.split(whole, np.cumsum(COUNTS[comm.size])[:-1])[comm.rank]


LAYOUTS = ["coo", "csr", "csc"]


def in_layout(edges, layout, size):
    """The layout's pair of arrays, and the column of `edges` that each of its edges is."""
    if layout == "coo":
        return tuple(edges), torch.arange(edges.size(1))
    side = int(layout == "csc")
    order = edges[side].argsort(stable=True)
    pair = list(edges[:, order])
    pair[side] = torch.tensor([(edges[side] < i).sum() for i in range(size[side] + 1)]).to(edges)
    return tuple(pair), order


def assert_rows(tensor, expected):
    assert type(tensor) is torch.Tensor
    np.testing.assert_array_equal(backends.to_numpy(tensor), expected, strict=True)


def index_kinds():
    """Pairs of an index into 11 rows and NumPy's equal."""
    ids, mask = np.array([10, 0, 7, 3]), np.arange(11) % 3 == 1
    same = [ids, ids[::-1], ids.astype("u1"), ids.astype(">i4"), ids.tolist(), mask, mask.tolist()]
    same += [4, np.int64(10), slice(2, 9, 3), slice(-3, None), slice(None, None, -1), slice(4, 4)]
    return [
        *((index, index) for index in same),
        (torch.tensor(ids), ids),
        (torch.tensor(ids, dtype=torch.int32)[::2], ids[::2]),
        (torch.tensor(mask), mask),
        (torch.tensor(5), 5),
        (range(1, 6, 2), [1, 3, 5]),
        ([], slice(0, 0)),
    ]


def shared_bytes():
    """The size of the shared memory that this process maps or has open."""
    sizes = {}
    for line in Path("/proc/self/maps").read_text().splitlines():
        if "memfd:" in line:
            span, *_, inode = line.split()[:5]
            begin, end = (int(address, 16) for address in span.split("-"))
            sizes[int(inode)] = sizes.get(int(inode), 0) + end - begin
    for fd in list(Path("/proc/self/fd").iterdir()):
        if "memfd:" in os.path.realpath(fd):
            sizes[fd.stat().st_ino] = fd.stat().st_size
    return sum(sizes.values())


class RingSampler(BaseSampler):
    """Node i's one neighbour is i + 1."""

    sample_from_edges = None

    def sample_from_nodes(self, index):
        seeds = torch.arange(len(index.node))
        nodes = torch.cat([index.node, (index.node + 1) % 11])
        return SamplerOutput(
            nodes, seeds + len(seeds), seeds, None, metadata=(index.input_id, None)
        )


class NoEdges(GraphStore):
    _put_edge_index = _get_edge_index = _remove_edge_index = get_all_edge_attrs = None


def check_node_loader(store, **options):
    """`store` has X as "x" and the ids as "y"."""
    loader = NodeLoader(
        (store, NoEdges()), RingSampler(), torch.arange(11), batch_size=4, **options
    )
    seeds = []
    for batch in loader:
        assert_rows(batch.x, X[batch.n_id])
        assert batch.y.tolist() == batch.n_id.tolist()
        seeds += batch.n_id[: batch.batch_size].tolist()
    assert seeds == list(range(11))


def without_gpu(device="cpu"):
    """The ranks' variables, which hide any GPU from the drop-ins unless the test is for one."""
    return {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
