"""Each of upstream's ways of sampling as one call of the core's typed sampler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from hopstore import _arrays, _core, _gpu
from hopstore._numpy import np
from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch import _devices
from hopstore.compat.graphlearn_torch.data._handler import GraphHandler
from hopstore.compat.graphlearn_torch.sampler.base import EdgeIndex

if TYPE_CHECKING:
    from numpy.typing import NDArray

Ids: TypeAlias = "NDArray[np.int64]"

OP = "NeighborSampler"


class Step(NamedTuple):
    """An edge type, which leads from the nodes of one type to neighbours of another."""

    graph: GraphHandler
    fanouts: tuple[int, ...]
    expanded: Any
    found: Any
    is_loops: bool = False  # Whether each node finds just itself, instead.


@dataclass(frozen=True)
class Way:
    """All that decides the core's sampler, but for how many nodes it has of each type."""

    steps: tuple[Step, ...]
    seed_type: Any
    gpu: int
    with_edge: bool
    with_weight: bool

    def extents(self) -> dict[Any, int]:
        """Return for each node type the least id from which on no node has or ends an edge."""
        extents = {self.seed_type: 0}
        for step in self.steps:
            sides = step.graph.get_row_count(), step.graph.column_extent
            for node_type, extent in zip((step.expanded, step.found), sides, strict=True):
                extents[node_type] = max(extents.get(node_type, 0), extent)
        if self.is_layered:
            return dict.fromkeys(extents, max(extents.values()))
        return extents

    @property
    def is_layered(self) -> bool:
        return any(step.is_loops for step in self.steps)


def layered(graph: GraphHandler, fanouts: Sequence[int]) -> tuple[Step, ...]:
    """Return the steps of hops that each expand all nodes so far, and not only the new ones.

    The nodes after each hop are a type of their own, which first takes over those of the last.
    """
    hops = len(fanouts)
    return tuple(
        Step(graph, (-1 if is_loops else fanout,) * hops, hop, hop + 1, is_loops)
        for hop, fanout in enumerate(fanouts)
        for is_loops in (True, False)
    )


def distinct(ids: Ids) -> Ids:
    """Return the ids without repeats, in the order in which they first appear."""
    first = np.unique(ids, return_index=True)[1]
    return ids if len(first) == len(ids) else ids[np.sort(first)]


def counts_for(way: Way, seeds: Ids) -> dict[Any, int]:
    """Return numbers of nodes with which a plan can sample from any of `seeds`."""
    counts = way.extents()
    if strays := int(np.count_nonzero(seeds >= counts[way.seed_type])):
        for node_type in counts if way.is_layered else [way.seed_type]:
            counts[node_type] += 1 << strays.bit_length()  # Rounded up, so plans are used again.
    return counts


class Plan:
    """The core's sampler for a way, and the reading of its samples.

    A seed may be any number, while the core has `counts` nodes. So where one is beyond those, nodes
    that have no edges stand in for all seeds that are beyond the graph.
    """

    def __init__(self, way: Way, counts: Mapping[Any, int]) -> None:
        self.way = way
        self.counts = dict(counts)
        self.node_types = list(counts)
        self.device = _devices.torch_device(way.gpu)
        self._extent = way.extents()[way.seed_type]
        self.core = _core.Sampler.typed(
            OP,
            list(counts.values()),
            [self._edge_type(step) for step in way.steps],
            num_hops=len(way.steps[0].fanouts) if way.steps else 0,
            replace=False,
            weighted=way.with_weight,
            disjoint=False,
            last=False,
            induced=False,
            mirrors=[],
            seed_type=self.node_types.index(way.seed_type),
            links=None,
            stream=_gpu.stream_for(way.gpu),
        )

    def _edge_type(self, step: Step) -> _core.EdgeType:
        way, sizes = self.way, (self.counts[step.expanded], self.counts[step.found])
        if step.is_loops:
            graph = step.graph.loops(way.gpu, sizes[0])
        else:
            graph = step.graph.native(way.gpu, *sizes, ids=way.with_edge, weights=way.with_weight)
        ends = map(self.node_types.index, (step.found, step.expanded))
        return _core.EdgeType(graph.core, step.fanouts, *ends)

    def _has_strays(self, seeds: Ids) -> bool:
        return bool(seeds.max(initial=-1) >= self.counts[self.way.seed_type])

    def stand_ins(self, seeds: Ids) -> Ids:
        if not self._has_strays(seeds):
            return seeds
        is_stray = seeds >= self._extent
        return np.where(is_stray, self._extent - 1 + np.cumsum(is_stray), seeds)

    @_gpu.retry_when_full
    def sample(self, seeds: Ids, seed: int) -> _core.TypedSample:
        nodes = torch.from_numpy(self.stand_ins(seeds)).to(self.device)
        stream = _gpu.stream_for(self.way.gpu, nodes)
        return self.core.sample(_core.Seeds(_arrays.to_core(OP, "seeds", nodes)), seed, stream)

    def seeds_first(self, nodes: _core.SampledNodes, seeds: Ids) -> torch.Tensor:
        """Return the ids of nodes that start with the seeds."""
        ids: torch.Tensor = _arrays.to_torch(nodes.ids)
        if self._has_strays(seeds):
            ids[: len(seeds)] = torch.from_numpy(seeds).to(self.device)
        return ids

    def edge_ids(self, step: Step, edges: _core.SampledEdges) -> torch.Tensor | None:
        if not self.way.with_edge:
            return None
        ids: torch.Tensor = _arrays.to_torch(edges.ids)
        if not step.graph.has_plain_ids:
            ids = step.graph.table("edge_ids", self.way.gpu).gather(ids)
        return ids

    def layers(
        self, sample: _core.TypedSample, seeds: Ids
    ) -> tuple[int, torch.Tensor, list[EdgeIndex]]:
        """Read a sample of `layered` steps."""
        nodes, adjs = sample.nodes, []
        for step, edges in list(zip(self.way.steps, sample.edges, strict=True))[1::2]:
            size = torch.tensor([nodes[side].ids.shape[0] for side in (step.found, step.expanded)])
            adjs.append(EdgeIndex(_arrays.to_torch(edges.ends), self.edge_ids(step, edges), size))
        return len(seeds), self.seeds_first(nodes[-1], seeds), adjs[::-1]
