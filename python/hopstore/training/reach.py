"""The types of a dataset that a model reads. A plain graph has one of each."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

from hopstore.graph import Graph, only
from hopstore.io.dataset import Dataset
from hopstore.table import Table


@dataclass(frozen=True)
class Nodes:
    name: str
    count: int
    depth: int  # The fewest hops from the target to this type.
    x: Table | None

    @property
    def width(self) -> int:
        """0 without features."""
        return 0 if self.x is None else math.prod(self.x.shape[1:])


@dataclass(frozen=True)
class Edges:
    src: int  # Positions in `Reach.nodes`.
    dst: int
    graph: Graph


@dataclass(frozen=True)
class Reach:
    """The target comes first and types follow by depth, so those within any depth are a prefix."""

    nodes: list[Nodes]
    edges: list[Edges]  # By destination.
    hops: int


def reach(dataset: Dataset, target: str, hops: int) -> Reach:
    """Return the types that a sample of `hops` hops from `target` can hold."""
    into = defaultdict(list)
    for key in dataset.edge_types:
        into[key[2]].append(key)
    nodes, edges, position = [_nodes(dataset, target, 0)], [], {target: 0}
    for dst, each in enumerate(nodes):  # Breadth first: the list grows.
        for key in into[each.name] if each.depth < hops else []:
            if key[0] not in position:
                position[key[0]] = len(nodes)
                nodes.append(_nodes(dataset, key[0], each.depth + 1))
            # Edge ids, weights and times would only take room on a GPU.
            graph = only(dataset[key].graph, "indptr", "indices")
            edges.append(Edges(position[key[0]], dst, graph))
    return Reach(nodes, edges, hops)


def _nodes(dataset: Dataset, name: str, depth: int) -> Nodes:
    x = dataset[name].x
    is_empty = x is None or math.prod(x.shape) == 0
    return Nodes(name, dataset[name].num_nodes, depth, None if is_empty else x)
