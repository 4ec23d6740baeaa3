"""Random graphs with types, weights and times, and the rules of sampling as plain loops."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

from hopstore.pyg import NeighborLoader


def stores_of(data):
    """The stores of the nodes and of the edges by type, which is None in a `Data`."""
    if isinstance(data, HeteroData):
        return dict(data.node_items()), dict(data.edge_items())
    return {None: data._store}, {None: data._store}


def ends_of(key):
    return (None, None) if key is None else key[::2]


def random_graph(rng, is_typed=True, dtype=torch.long):
    """Rows of `x` and `edge_attr` hold their ids. The first types always have times and weights."""
    data = HeteroData() if is_typed else Data()
    counts = {key: int(rng.integers(1, 25)) for key in (["a", "b", "c"] if is_typed else [None])}
    keys = [None]
    if is_typed:
        keys = [(s, r, d) for s in "abc" for r in ("to", "rev_to", "by") for d in "abc"]
        keys = [keys[i] for i in rng.permutation(len(keys))[: rng.integers(1, 10)]]
    for key, count in counts.items():
        store = data[key] if is_typed else data
        store.x = torch.arange(count).float()[:, None]
        if key in ("a", None) or rng.random() < 0.6:
            store.born = torch.tensor(rng.integers(-5, 5, count)) * 2**40
    for key in keys:
        store, count = data[key] if is_typed else data, int(rng.choice([0, 30, 60, 150]))
        ends = [rng.integers(counts[end], size=count) for end in ends_of(key)]
        store.edge_index = torch.tensor(np.array(ends), dtype=dtype)
        store.edge_attr = torch.arange(count)
        if key == keys[0] or rng.random() < 0.6:
            store.stamp = torch.tensor(rng.integers(-5, 5, count)) * 2**40
            store.weight = torch.tensor(rng.choice([0, 1e-30, 1, 3, 1e30], count)).float()
    return data


def star(degree, **attributes):
    """Edge i runs from node i + 1 to node 0."""
    edge_index = torch.stack([torch.arange(1, degree + 1), torch.zeros(degree, dtype=torch.long)])
    values = {key: torch.as_tensor(value) for key, value in attributes.items()}
    return Data(edge_index=edge_index, num_nodes=degree + 1, **values)


def only(data, num_neighbors, seeds, *args, **options):
    """The one batch of all the seeds."""
    count = len(seeds[1] if isinstance(seeds, tuple) else seeds)
    options = {"seed": 0, "batch_size": count, **options}
    (batch,) = NeighborLoader(data, num_neighbors, seeds, *args, **options)
    return batch


def placed(backend, data):
    data = copy.copy(data)
    if backend.place != "cpu":
        data.apply(backend.tensor)
    return data


def plain(batch):
    """All that a batch holds, as values that compare equal only if it is the same."""
    return [
        {k: (v.dtype, v.shape, v.tolist()) if torch.is_tensor(v) else v for k, v in store.items()}
        for store in batch.stores
    ]


@dataclass
class Rules:
    data: Data | HeteroData
    num_neighbors: list | dict
    replace: bool = False
    disjoint: bool = False
    temporal_strategy: str = "uniform"
    time_attr: str | None = None
    weight_attr: str | None = None

    def check(self, batch, seed_type, seeds, seed_times):
        """Replays the batch's picks, which must be allowed and then give the same batch."""
        (node_stores, edge_stores), is_disjoint = stores_of(batch), self.disjoint or self.time_attr
        fanouts = self.num_neighbors
        fanouts = fanouts if isinstance(fanouts, dict) else dict.fromkeys(edge_stores, fanouts)
        picks = {key: iter(store.e_id.tolist()) for key, store in edge_stores.items()}
        nodes = {key: [] for key in node_stores}  # Pairs of a tree and an id.
        nodes[seed_type] = [(i if is_disjoint else 0, seed) for i, seed in enumerate(seeds)]
        node_hops = {key: [len(found)] for key, found in nodes.items()}
        edges, edge_hops = {key: [] for key in picks}, {key: [] for key in picks}
        for hop in range(len(next(iter(fanouts.values())))):
            known = {key: len(found) for key, found in nodes.items()}
            for key, store in stores_of(self.data)[1].items():
                (src, dst), sources = ends_of(key), store.edge_index[0].tolist()
                before = len(edges[key])
                for row in range(known[dst] - node_hops[dst][-1], known[dst]):
                    tree, node = nodes[dst][row]
                    limit = seed_times[tree] if self.time_attr else None
                    for edge in self._take(key, node, limit, fanouts[key][hop], picks[key]):
                        if (tree, sources[edge]) not in nodes[src]:
                            nodes[src].append((tree, sources[edge]))
                        edges[key].append([nodes[src].index((tree, sources[edge])), row])
                edge_hops[key].append(len(edges[key]) - before)
            for key, found in nodes.items():
                node_hops[key].append(len(found) - known[key])
        for key, store in node_stores.items():
            assert store.n_id.tolist() == store.x[:, 0].tolist() == [i for _, i in nodes[key]]
            assert store.num_sampled_nodes == node_hops[key]
            trees = store.batch.tolist() if "batch" in store else None
            assert trees == ([tree for tree, _ in nodes[key]] if is_disjoint else None)
        for key, store in edge_stores.items():
            assert store.edge_index.T.tolist() == edges[key]
            assert store.num_sampled_edges == edge_hops[key]
            assert store.edge_attr.tolist() == store.e_id.tolist()

    def _take(self, key, node, limit, fanout, picks):
        node_stores, edge_stores = stores_of(self.data)
        store, sources = edge_stores[key], node_stores[ends_of(key)[0]]
        allowed = np.flatnonzero(store.edge_index[1].numpy() == node).tolist()
        times = None
        if self.time_attr == "stamp" and "stamp" in store:
            times = store.stamp.numpy()
        if self.time_attr == "born" and "born" in sources:
            times = sources.born.numpy()[store.edge_index[0].numpy()]
        if times is not None:
            allowed = sorted((e for e in allowed if times[e] <= limit), key=times.__getitem__)
            if self.temporal_strategy == "last" and fanout > 0:
                allowed = allowed[-fanout:]  # Of equal times, the later columns are later.
        if self.weight_attr in store and fanout >= 0:
            allowed = [edge for edge in allowed if store[self.weight_attr].numpy()[edge] > 0]
        repeats = self.replace and fanout >= 0 and allowed
        count = len(allowed) if fanout < 0 else fanout if repeats else min(fanout, len(allowed))
        chosen = [next(picks) for _ in range(count)]
        assert set(chosen) <= set(allowed)
        assert repeats or len(set(chosen)) == count
        return chosen
