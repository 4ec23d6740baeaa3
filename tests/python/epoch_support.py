"""Loaders of every kind over small graphs, and samplers that are not ours."""

import torch
from loader_support import random_data
from torch_geometric.data import HeteroData
from torch_geometric.sampler import BaseSampler, HeteroSamplerOutput, SamplerOutput

from hopstore.pyg import LinkNeighborLoader, NeighborLoader

SEEDS = 14
BUYS, SELLS = ("user", "buys", "item"), ("item", "rev_buys", "user")
KINDS = ["nodes", "links", "typed nodes", "typed links"]


def plain_data():
    return random_data(40, 300, time=torch.arange(300) * 7 % 100)


def typed_data():
    generator, data = torch.Generator().manual_seed(0), HeteroData()
    for name, count in (("user", 20), ("item", 30)):
        data[name].x = torch.rand(count, 2, generator=generator)
    ends = torch.stack([torch.randint(count, (150,), generator=generator) for count in (20, 30)])
    for key, index in ((BUYS, ends), (SELLS, ends.flip(0))):
        data[key].update({"edge_index": index, "edge_attr": torch.arange(150)})
        data[key].time = torch.arange(150) * 7 % 100
    return data


def data_of(kind):
    return typed_data() if "typed" in kind else plain_data()


def make(kind, data=None, **options):
    """A loader of 14 seeds, in batches of 4. `kind` may also say "timed"."""
    ids = torch.arange(SEEDS)
    data = data_of(kind) if data is None else data
    given = {"num_neighbors": [2, 2]} | ({} if "batch_sampler" in options else {"batch_size": 4})
    if "timed" in kind:
        name = "edge_label_time" if "links" in kind else "input_time"
        given |= {"time_attr": "time", name: 30 + 5 * ids}
    if "nodes" in kind:
        given["input_nodes"] = ("user", ids + 3) if "typed" in kind else ids + 3
        return NeighborLoader(data, **given | options)
    pairs = torch.stack([ids, 2 * ids + 1])
    given["edge_label_index"] = (BUYS, pairs) if "typed" in kind else pairs
    given |= {"edge_label": ids % 3, "neg_sampling": "binary"}
    return LinkNeighborLoader(data, **given | options)


def content(batch):
    """All that a batch holds, as values that compare and pickle."""
    return [
        {key: value.tolist() if torch.is_tensor(value) else value for key, value in store.items()}
        for store in batch.stores
    ]


def contents(batches):
    return [content(batch) for batch in batches]


def positions_of(batches):
    return [next(s["input_id"] for s in b.stores if "input_id" in s).tolist() for b in batches]


class OneEdgeEach(BaseSampler):
    """Gives each seed one edge of the first type, which torch draws, whatever its destination.

    With `permutes`, edges are numbered backwards, which `edge_permutation` undoes.
    """

    def __init__(self, data, permutes=False):
        self.is_typed = isinstance(data, HeteroData)
        self.count = len(data.edge_stores[0].edge_attr)
        self.permutes = permutes

    @property
    def edge_permutation(self):
        order = torch.arange(self.count).flip(0)
        return None if not self.permutes else {BUYS: order} if self.is_typed else order

    def sample_from_nodes(self, index):
        return self._output(index.node, (index.input_id, index.time))

    def sample_from_edges(self, index, neg_sampling=None):
        local = torch.arange(len(index.row)).expand(2, -1)
        return self._output(index.row, (index.input_id, local, index.label, index.time))

    def _output(self, nodes, metadata):
        local, edges = torch.arange(len(nodes)), torch.randint(self.count, (len(nodes),))
        edges = self.count - 1 - edges if self.permutes else edges
        if not self.is_typed:
            return SamplerOutput(nodes, local, local.flip(0), edges, metadata=metadata)
        node = {"user": nodes, "item": nodes + 1}
        row, col, edge = ({BUYS: value} for value in (local, local.flip(0), edges))
        return HeteroSamplerOutput(node, row, col, edge, metadata=metadata)
