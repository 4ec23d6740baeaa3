"""Reads a link prediction task off a stored dataset, whose graphs lose the held-out edges."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hopstore.comm import Communicator
from hopstore.graph import Graph
from hopstore.io.dataset import Dataset
from hopstore.io.manifest import EdgeKey
from hopstore.training.draws import Use, shuffled
from hopstore.training.negatives import matched_negatives
from hopstore.training.pairs import Pairs, is_among
from hopstore.training.reach import Edges, Reach, listed, notes_on, reach, topology

_Ids = NDArray[np.int64]

_PARTS = 10  # Validation and test each take one in so many of the pairs,
_MAX_HELD_OUT = 20_000  # but no more than a score needs.


@dataclass(frozen=True)
class HeldOut:
    sources: _Ids  # [links]
    candidates: _Ids  # [links, 1 + negatives] The true destination comes first.


@dataclass
class LinkTask:
    reach: Reach  # Its graphs have no held-out edge.
    edge_type: EdgeKey
    train: tuple[_Ids, _Ids]  # The sources and destinations of distinct links.
    degrees: tuple[_Ids, _Ids]  # Of those: how many leave each source, and enter each destination.
    held_out: dict[str, HeldOut]  # "val" and "test".
    notes: list[str]

    @property
    def ends(self) -> tuple[int, int]:
        """The positions in `Reach.nodes` of the sources' and the destinations' type."""
        return 0, len(self.reach.targets) - 1

    def summary(self, *, is_typed: bool) -> str:
        sizes = {"train": len(self.train[0])} | {
            k: len(v.sources) for k, v in self.held_out.items()
        }
        kind = f" of {self.edge_type}" if is_typed else ""
        return ", ".join(f"{size:,} {name}" for name, size in sizes.items()) + f" links{kind}"


def read_links(
    dataset: Dataset,
    seed: int,
    hops: int,
    edge_type: str | None = None,
    comm: Communicator | None = None,
) -> LinkTask:
    """The links are the edges of `edge_type`, or else of the one type that is no reverse.

    With `comm` it is collective. Each rank comes to the same task, from the dataset's files.
    """
    key = _target(dataset, edge_type)
    if comm is not None:
        comm.require_same("train", **{"edge type": key})
    graph = dataset[key].graph
    pairs = Pairs(graph.num_sources, graph.num_nodes, is_one_type=key[0] == key[2])
    src, dst = _ends(graph)
    times = None if graph.times is None else graph.times.whole()
    if pairs.is_one_type:  # A self loop is no link to predict.
        wanted = src != dst
        src, dst, times = src[wanted], dst[wanted], None if times is None else times[wanted]
    known, of_edge = np.unique(pairs.keys(src, dst), return_inverse=True)
    size = min(len(known) // _PARTS, _MAX_HELD_OUT)
    if size == 0:
        raise ValueError(
            f"[train] Expected the edges {key} to join at least {_PARTS} pairs of nodes, so that "
            f"some can be held out, got {len(known)}."
        )

    order, cutoff, how = shuffled(len(known), seed, Use.SPLIT), None, "drawn at random"
    if times is not None:
        first = np.full(len(known), np.iinfo(np.int64).max)
        np.minimum.at(first, of_edge, times)
        order = order[np.argsort(first[order], kind="stable")]
        cutoff = int(first[order[-2 * size]])
        how = f"the latest, from the time {cutoff} on"
    part = np.zeros(len(known), np.int8)  # 0 for train, 1 for val and 2 for test.
    part[order[-2 * size :]], part[order[-size:]] = 1, 2
    parts = part[of_edge] == np.c_[:3]
    if times is not None:  # An early pair may have later edges too.
        parts[0] &= times <= cutoff
    train, val, test = (pairs.distinct(src[at], dst[at]) for at in parts)

    reached, hidden = reach(dataset, key[::2], hops), known[part > 0]
    left = [
        _without(each, dataset[each.key].graph, key, pairs, hidden, cutoff)
        for each in reached.edges
    ]
    reached = replace(reached, edges=left)
    notes = [*notes_on(dataset, reached), f"The held-out edges are {how}."]
    degrees = (
        np.bincount(train[0], minlength=pairs.num_sources),
        np.bincount(train[1], minlength=pairs.num_destinations),
    )
    held_out = {}
    for name, (sources, true) in (("val", val), ("test", test)):
        candidates = np.c_[true, matched_negatives(sources, true, degrees[1], pairs, known, seed)]
        scored = (candidates >= 0).all(1)
        held_out[name] = HeldOut(sources[scored], candidates[scored])
        if lost := len(scored) - np.count_nonzero(scored):
            notes.append(
                f"{lost:,} {name} links are not scored: their sources have edges to nearly all "
                "nodes, which leaves no negatives."
            )
    return LinkTask(reached, key, train, degrees, held_out, notes)


def _target(dataset: Dataset, wanted: str | None) -> EdgeKey:
    keys = dataset.edge_types
    if wanted is None:
        found = [key for key in keys if not key[1].startswith("rev_")] or keys
    else:
        found = [key for key in keys if wanted in (key[1], ",".join(key))]
    if len(found) == 1:
        return found[0]
    names = listed([",".join(key) for key in found or keys])
    if wanted is None:
        raise ValueError(
            f"[train] Expected one edge type in {dataset.path}, got {names or 'none'}. Pick one "
            "with --edge-type."
        )
    raise ValueError(f"[train] Expected --edge-type to name one of {names}, got {wanted!r}.")


def _ends(graph: Graph) -> tuple[_Ids, _Ids]:
    """Return the sources and destinations in the order of the graph's own tables."""
    bare = topology(graph)
    bare.validate()
    src, dst = bare.to_edges()
    return src, dst


def _without(
    edges: Edges, stored: Graph, key: EdgeKey, pairs: Pairs, hidden: _Ids, cutoff: int | None
) -> Edges:
    """Drop the edges that join a `hidden` pair either way, and those later than `cutoff`."""
    is_along, is_against = edges.key[::2] == key[::2], edges.key[::2] == key[::-2]
    times = None if cutoff is None else stored.times
    if not is_along and not is_against and times is None:
        return edges
    src, dst = _ends(stored)
    kept = np.ones(len(src), bool) if times is None else times.whole() <= cutoff
    if is_along or is_against:
        kept &= ~is_among(pairs.keys(src, dst) if is_along else pairs.keys(dst, src), hidden)
    graph = Graph.from_edges(src[kept], dst[kept], (stored.num_sources, stored.num_nodes))
    return replace(edges, graph=topology(graph))
