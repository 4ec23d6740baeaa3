"""Random graphs for the GraphLearn drop-in, and plain loops that say what a sample may be."""

import io
import pickle
from collections import Counter, defaultdict
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

from hopstore.compat import graphlearn_torch as glt

TYPES = [("u", "buys", "i"), ("i", "near", "i"), ("i", "rev_likes", "u"), ("t", "tags", "i")]
COUNTS = {"u": 9, "i": 14, "t": 4}

# Each test runs on the host, and in the modes for a GPU on one.
each_place = pytest.mark.parametrize(
    "mode", ["CPU", *(pytest.param(m, marks=pytest.mark.gpu) for m in ("ZERO_COPY", "CUDA"))]
)


def device_of(mode):
    return torch.device("cpu" if mode == "CPU" else "cuda:0")


def refused(match):
    return pytest.raises(glt._errors.ArgumentError, match=match)


def sent(value):
    """What another process would receive."""
    return pickle.load(io.BytesIO(ForkingPickler.dumps(value)))


def random_edges(rng, sources, destinations, most=50):
    """Returns (source, destination, id) triples. The ids are in order, shuffled, or far apart."""
    count, kind = int(rng.integers(most)), rng.integers(3)
    ids = range(count) if kind == 0 else (rng.permutation(count) * (1, 3)[kind - 1]).tolist()
    ends = (rng.integers(rng.integers(1, n + 1), size=count) for n in (sources, destinations))
    return list(zip(*(side.tolist() for side in ends), ids, strict=True))


def random_dataset(rng, typed, edge_dir, mode):
    """Returns it, and its edges by type, which is None for a homogeneous graph."""
    if typed:
        edges = {key: random_edges(rng, COUNTS[key[0]], COUNTS[key[2]]) for key in TYPES}
    else:
        edges = {None: random_edges(rng, COUNTS["i"], COUNTS["i"])}
    arrays = {k: torch.tensor(e, dtype=torch.int64).view(-1, 3).T for k, e in edges.items()}
    ends, ids = ({k: array[part] for k, array in arrays.items()} for part in (slice(2), 2))
    dataset = glt.data.Dataset(edge_dir=edge_dir)
    dataset.init_graph(*((ends, ids) if typed else (ends[None], ids[None])), graph_mode=mode)
    return dataset, edges


def stored_rows(edges, edge_dir):
    """Returns each node's (neighbour, id) pairs in stored order."""
    rows = defaultdict(list)
    for source, destination, number in edges:
        own, other = (source, destination) if edge_dir == "out" else (destination, source)
        rows[own].append((other, number))
    return defaultdict(list, {n: sorted(row, key=lambda pair: pair[0]) for n, row in rows.items()})


def check_row(taken, row, fanout):
    if fanout < 0 or len(row) <= fanout:
        assert taken == row
    else:
        assert len(taken) == fanout and not Counter(taken) - Counter(row)


def check_hop(edges, expanded, found, first, rows, fanout):
    """Takes a hop's (row, col, id) triples off `edges`, and appends its new nodes to `found`."""
    for position, node in enumerate(expanded, start=first):
        count = len(rows[node]) if fanout < 0 else min(fanout, len(rows[node]))
        own, edges[:count] = edges[:count], []
        assert [col for _, col, _ in own] == [position] * count
        check_row([(neighbour, number) for neighbour, _, number in own], rows[node], fanout)
        for neighbour, _, _ in own:
            if neighbour not in found:
                found.append(neighbour)


def listed(node, row, col, ids):
    """Returns edges as `check_hop` takes them."""
    assert {array.dtype for array in (node, row, col, ids)} == {torch.int64}
    return list(zip(node[row].tolist(), col.tolist(), ids.tolist(), strict=True))


def check_sample(out, edges, edge_dir, seeds, seed_type, fanouts):
    """`out` has the fields of a sampler's output, with edge ids. `fanouts` is by edge type."""
    got = vars(out)
    if None in edges:
        got = {name: {None: value} for name, value in got.items()}
    filed = {k: k and (glt.typing.reverse_edge_type(k) if edge_dir == "out" else k) for k in edges}
    left = {
        key: listed(got["node"][key and key[0]], got["row"][key], got["col"][key], got["edge"][key])
        for key in got["row"]
    }
    nodes = {key: [] for key in ([None] if None in edges else COUNTS)}
    nodes[seed_type] += dict.fromkeys(seeds)
    assert {k: v.tolist() for k, v in got["batch"].items()} == {seed_type: nodes[seed_type]}
    starts = dict.fromkeys(nodes, 0)
    node_counts, edge_counts = {k: [len(v)] for k, v in nodes.items()}, defaultdict(list)
    for hop in range(len(next(iter(fanouts.values())))):
        ends = {key: len(found) for key, found in nodes.items()}
        for etype, key in filed.items():
            found, _, own = key or (None, None, None)
            rest, rows = left.get(key, []), stored_rows(edges[etype], edge_dir)
            before, frontier = len(rest), nodes[own][starts[own] : ends[own]]
            check_hop(rest, frontier, nodes[found], starts[own], rows, fanouts[etype][hop])
            edge_counts[key].append(before - len(rest))
        for key, found in nodes.items():
            node_counts[key].append(len(found) - ends[key])
        starts = ends
    assert not any(left.values())
    kept = [key for key, found in nodes.items() if found or key == seed_type]
    assert {k: v.tolist() for k, v in got["node"].items()} == {k: nodes[k] for k in kept}
    counted = {
        name: {k: torch.as_tensor(v).tolist() for k, v in got[f"num_sampled_{name}"].items()}
        for name in ("nodes", "edges")
    }
    assert counted["nodes"] == {key: node_counts[key] for key in kept}
    with_edges = [key for key in filed.values() if key is None or any(edge_counts[key])]
    assert counted["edges"] == {key: edge_counts[key] for key in with_edges}
    assert list(got["row"]) == with_edges


def check_layers(triple, edges, edge_dir, seeds, fanouts):
    batch_size, n_id, adjs = triple
    nodes, rows = list(dict.fromkeys(seeds)), stored_rows(edges, edge_dir)
    assert batch_size == len(nodes)
    for fanout, (edge_index, e_id, size) in zip(fanouts, reversed(adjs), strict=True):
        left, before = listed(n_id, *edge_index, e_id), list(nodes)
        check_hop(left, before, nodes, 0, rows, fanout)
        assert not left
        assert size.dtype == torch.int64 and size.tolist() == [len(nodes), len(before)]
    assert n_id.tolist() == nodes
