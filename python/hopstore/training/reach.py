"""The types of a dataset that a model reads. A plain graph has one of each."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hopstore.graph import Graph, only
from hopstore.io.dataset import Dataset
from hopstore.io.manifest import EdgeKey
from hopstore.table import Table

ADD_REVERSE = "`reverse: true` on an edge type of the schema adds the edges the other way."

_MAX_LISTED = 20


@dataclass(frozen=True)
class Nodes:
    name: str
    count: int
    depth: int  # The fewest hops from a target to this type.
    x: Table | None

    @property
    def width(self) -> int:
        """0 without features."""
        return 0 if self.x is None else math.prod(self.x.shape[1:])


@dataclass(frozen=True)
class Edges:
    key: EdgeKey
    src: int  # Positions in `Reach.nodes`.
    dst: int
    graph: Graph


@dataclass(frozen=True)
class Reach:
    """Targets come first and types follow by depth, so those within any depth are a prefix."""

    nodes: list[Nodes]
    edges: list[Edges]  # By destination.
    hops: int

    @property
    def targets(self) -> list[str]:
        return [nodes.name for nodes in self.nodes if nodes.depth == 0]

    def row_name(self, position: int, row: int) -> str:
        """Return what a message calls a node of `nodes[position]`."""
        return f"row {row}" + (f" of {self.nodes[position].name!r}" if len(self.nodes) > 1 else "")


def reach(dataset: Dataset, targets: Sequence[str], hops: int) -> Reach:
    """Return the types that a sample of `hops` hops from `targets` can hold."""
    into = defaultdict(list)
    for key in dataset.edge_types:
        into[key[2]].append(key)
    position = {name: i for i, name in enumerate(dict.fromkeys(targets))}
    nodes, edges = [nodes_of(dataset, name, 0) for name in position], []
    for dst, each in enumerate(nodes):  # Breadth first: the list grows.
        for key in into[each.name] if each.depth < hops else []:
            if key[0] not in position:
                position[key[0]] = len(nodes)
                nodes.append(nodes_of(dataset, key[0], each.depth + 1))
            edges.append(Edges(key, position[key[0]], dst, topology(dataset[key].graph)))
    return Reach(nodes, edges, hops)


def nodes_of(dataset: Dataset, name: str, depth: int) -> Nodes:
    x = dataset[name].x
    is_empty = x is None or math.prod(x.shape) == 0
    return Nodes(name, dataset[name].num_nodes, depth, None if is_empty else x)


def topology(graph: Graph) -> Graph:
    """Edge ids, weights and times would only take room on a GPU."""
    return only(graph, "indptr", "indices")


def notes_on(dataset: Dataset, reached: Reach) -> list[str]:
    """Return what the user should know about the types that the model lacks or has to learn."""
    notes, names = [], {nodes.name for nodes in reached.nodes}
    for i, target in enumerate(reached.targets):
        if not any(edges.graph.num_edges for edges in reached.edges if edges.dst == i):
            notes.append(f"No edge leads into {target!r}, so each node has only its own row.")
    if unread := [name for name in dataset.node_types if name not in names]:
        notes.append(
            f"No path of up to {reached.hops} edges leads from {listed(unread)} to "
            f"{listed(reached.targets)}, so those nodes are not used. {ADD_REVERSE}"
        )
    if bare := [nodes.name for nodes in reached.nodes if nodes.count and not nodes.width]:
        whose = f" of {listed(bare)}" if len(dataset.node_types) > 1 else ""
        notes.append(f"The nodes{whose} have no features, so each learns an embedding.")
    return notes


def listed(names: Sequence[object]) -> str:
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(map(repr, names[:_MAX_LISTED])) + more
