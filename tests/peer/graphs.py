"""The six real graphs as `Data` and as `HeteroData`, read without hopstore.

What a graph lacks is made up, so that each has features, distinct times and weights. imdb has its
own types, and in the others a node's type is the parity of its id.
"""

import copy
import functools
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch_geometric.data import Data, HeteroData

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "data"


def _numbered(pairs):
    ids, index = np.unique(pairs, return_inverse=True)
    return Data(edge_index=torch.from_numpy(index.reshape(-1, 2).T.copy()), num_nodes=len(ids))


def _cora(folder):
    rows = np.loadtxt(folder / "cora.content.gz", dtype="S24")
    rows = rows[rows[:, 0].astype(int).argsort()]
    data = _numbered(np.loadtxt(folder / "cora.cites", dtype=int)[:, ::-1])
    data.x = torch.from_numpy(rows[:, 1:-1] == b"1").float()
    data.y = torch.from_numpy(np.unique(rows[:, -1], return_inverse=True)[1])
    return data


def _facebook_page_page(folder):
    pairs = np.loadtxt(folder / "facebook_edges.csv", dtype=int, delimiter=",", skiprows=1)
    data = _numbered(np.concatenate([pairs, pairs[:, ::-1]]))  # Self loops become parallel.
    words = json.loads((folder / "facebook.json").read_text())
    data.x = torch.tensor([[*words[str(i)], *[-1] * 31][:31] for i in range(len(words))]).short()
    return data


def _imdb(folder):
    def read(parts, columns):
        paths = [folder / f"imdb_{part}.parquet.gzip" for part in parts]
        return pa.concat_tables([pq.read_table(path, columns=columns) for path in paths])

    parts = ["movies_with_genre", "movies_without_genre", "directors", "actors"]
    nodes = read(parts, ["nodeId", "plot_keywords"]).sort_by("nodeId")
    edges = read(["directed_in", "acted_in"], ["sourceNodeId", "targetNodeId"])
    index = torch.tensor(np.stack([column.to_numpy() for column in edges.columns]))
    x = torch.from_numpy(np.stack(nodes["plot_keywords"].to_numpy()) > 0)
    return Data(x=x, edge_index=torch.cat([index, index.flip(0)], dim=1))


def _bitcoin_otc(folder):
    rows = np.loadtxt(folder / "soc-sign-bitcoinotc.csv.gz", delimiter=",")
    data = _numbered(rows[:, :2].astype(int))
    data.edge_weight = torch.from_numpy(rows[:, 2]).abs().float()
    data.edge_time = torch.from_numpy(rows[:, 3] * 1e6).long()
    return data


def _wiki_vote(folder):
    return _numbered(np.loadtxt(folder / "wiki-Vote.txt", dtype=int))


def _netscience(folder):
    rows = torch.from_numpy(np.loadtxt(folder / "netscience.mtx", comments="%"))
    index = rows[1:, :2].long().T - 1
    return Data(
        edge_index=torch.cat([index, index.flip(0)], dim=1),
        edge_weight=rows[1:, 2].repeat(2),
        num_nodes=int(rows[0, 0]),
    )


_READERS = {
    read.__name__[1:]: read
    for read in (_cora, _facebook_page_page, _imdb, _bitcoin_otc, _wiki_vote, _netscience)
}
NAMES = list(_READERS)


@functools.cache
def _plain(name):
    data = _READERS[name](FOLDER / name)
    random = torch.Generator().manual_seed(0)
    nodes, edges = data.num_nodes, data.num_edges
    made_up = {
        "x": torch.randn(nodes, 3, generator=random).bfloat16(),
        "mask": torch.rand(nodes, generator=random) < 0.02,
        "node_time": (torch.randperm(nodes, generator=random) - nodes // 2) * 2**33,
        "edge_attr": torch.randn(edges, 2, 2, generator=random).half(),
        "edge_time": torch.randperm(edges, generator=random) - edges // 2,
        "edge_weight": torch.rand(edges, generator=random) + 0.01,
    }
    return data.update({key: value for key, value in made_up.items() if key not in data})


def _with_types(name, plain):
    ids = torch.arange(plain.num_nodes)
    if name == "imdb":
        names = ["movie", "director", "actor"]
        kinds = torch.bucketize(ids, torch.tensor([4661, 6931]), right=True)
        relations = [(2, "acted_in", 0), (1, "directed", 0), (0, "rev_acted_in", 2), (0, "by", 1)]
    else:
        names, kinds = ["even", "odd"], ids % 2
        relations = [(1, "to", 0), (0, "to", 0), (0, "rev_to", 1), (1, "to", 1)]
    data, rows = HeteroData(), torch.empty_like(ids)
    for kind, key in enumerate(names):
        chosen = kinds == kind
        rows[chosen] = torch.arange(int(chosen.sum()))
        for attr in plain.node_attrs():
            data[key][attr] = plain[attr][chosen]
    src, dst = kinds[plain.edge_index]
    for src_kind, relation, dst_kind in relations:
        store = data[names[src_kind], relation, names[dst_kind]]
        chosen = (src == src_kind) & (dst == dst_kind)
        store.edge_index = rows[plain.edge_index[:, chosen]]
        for attr in ("edge_attr", "edge_time", "edge_weight"):
            store[attr] = plain[attr][chosen]
    return data


def _in_order(data, order):
    edges = data.edge_index
    permutation = torch.randperm(data.num_edges, generator=torch.Generator().manual_seed(1))
    keys = {"node_time": data.node_time[edges[0]], "edge_time": data.edge_time}
    if order in keys:
        permutation = keys[order].argsort(stable=True)
    if order != "shuffled":
        permutation = permutation[edges[1, permutation].argsort(stable=True)]
    return data.edge_subgraph(permutation)


@functools.cache
def _load(name, typed, order):
    data = _in_order(_plain(name), order)
    data = _with_types(name, data) if typed else data
    for store in data.node_stores:
        store.array = np.arange(store.num_nodes, dtype=np.int16)
    data.title, data.scale = name, torch.tensor([1.5, 2.5])
    return data


def load(name, typed, order="destination"):
    """The edges are "shuffled", sorted by "destination", or by that and then the named time."""
    return copy.copy(_load(name, typed, order))


def some_nodes(data, count):
    """Return `input_nodes` and their store. None repeats, since PyG mislabels such batches."""
    store = data.node_stores[0]
    ids = torch.randperm(store.num_nodes)[:count]
    return (ids if isinstance(data, Data) else (store._key, ids)), store


def some_links(data, count, number=0):
    """Return `edge_label_index`, with edges of the type that has this number, and their store."""
    store = data.edge_stores[number]
    pairs = store.edge_index[:, torch.randint(store.num_edges, (count,))]
    return (pairs if isinstance(data, Data) else (store._key, pairs)), store


def some_times(data, attr, count):
    """Return times that nodes or edges have, so that the bound itself is met."""
    times = torch.cat([store[attr] for store in data.stores if attr in store])
    return times[torch.randint(len(times), (count,))]
