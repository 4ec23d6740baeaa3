"""How one source is sampled, and how the core's samples of it become PyG's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput
from torch_geometric.sampler.base import SubgraphType

from hopstore import _arrays, _core, _gpu
from hopstore.graph import Graph
from hopstore.pyg import edge_types
from hopstore.pyg.source import EdgeKey, NodeKey, Source, ends_of

Output: TypeAlias = SamplerOutput | HeteroSamplerOutput


@dataclass(frozen=True)
class Recipe:
    """All that decides the core's sampler, but for its arrays. The lists number the types."""

    node_types: list[NodeKey]
    counts: list[int]
    edge_types: list[EdgeKey]
    fanouts: list[list[int]]
    num_hops: int
    seed_type: NodeKey
    subgraph_type: SubgraphType
    replace: bool
    weighted: bool
    disjoint: bool
    last: bool

    def sampler(
        self, op: str, graphs: Mapping[EdgeKey, Graph], links: _core.LinkOptions | None, gpu: int
    ) -> tuple[_core.Sampler, frozenset[EdgeKey]]:
        """Return it, and the edge types whose ids are lost when they are mirrored."""
        known, number = self.edge_types, self.node_types.index
        is_mirrored = self.subgraph_type == SubgraphType.bidirectional
        steps = edge_types.mirrors(op, known) if is_mirrored else []
        core = _core.Sampler.typed(
            op,
            self.counts,
            [
                _core.EdgeType(graphs[key].core, fanouts, *map(number, ends_of(key)))
                for key, fanouts in zip(known, self.fanouts, strict=True)
            ],
            num_hops=self.num_hops,
            replace=self.replace,
            weighted=self.weighted,
            disjoint=self.disjoint,
            last=self.last,
            induced=self.subgraph_type == SubgraphType.induced,
            mirrors=[_core.Mirror(*step) for step in steps],
            seed_type=0 if links else number(self.seed_type),
            links=links,
            stream=_gpu.stream_for(gpu),
        )
        changed = {known[own] for own, _, _ in steps}
        changed |= {known[other] for _, other, mutual in steps if mutual}
        return core, frozenset(changed - {None})


@dataclass(frozen=True)
class Plan:
    source: Source
    core: _core.Sampler
    counts_hops: bool  # Whether the edges are still those of the hops.
    without_ids: frozenset[EdgeKey]  # The types that are mirrored, in a typed graph.
    seed_times: torch.Tensor | None  # Of all nodes of the seeds' type, if time is theirs.

    def output(
        self, sample: _core.TypedSample, metadata: tuple[Any, ...]
    ) -> tuple[Output, dict[EdgeKey, torch.Tensor]]:
        """Return PyG's form of a sample, and each type's [2, edges] that `row` and `col` view."""
        source, dtype = self.source, self.source.index_dtype

        def index(array: _core.Array) -> Any:
            tensor = _arrays.to_torch(array)
            if tensor.dtype == dtype or not tensor.is_cpu:
                return tensor.to(dtype)
            # torch would wake its thread pool, which then spins on the cores that gather.
            return torch.from_numpy(tensor.numpy().astype(_arrays.dtype_name(dtype)))

        node, batch, node_hops = {}, {}, {}
        for node_type, nodes in zip(source.nodes, sample.nodes, strict=True):
            node[node_type], node_hops[node_type] = index(nodes.ids), nodes.per_hop
            if (trees := nodes.batch) is not None:
                batch[node_type] = index(trees)
        indices, row, col, edge, edge_hops = {}, {}, {}, {}, {}
        for key, edges in zip(source.edges, sample.edges, strict=True):
            indices[key], edge_hops[key] = index(edges.ends), edges.per_hop
            row[key], col[key] = indices[key][0], indices[key][1]
            edge[key] = None if key in self.without_ids else _arrays.to_torch(edges.ids)
        fields: dict[str, Any] = {"node": node, "row": row, "col": col, "edge": edge}
        if batch:
            fields["batch"] = batch
        if self.counts_hops:
            fields.update(num_sampled_nodes=node_hops, num_sampled_edges=edge_hops)
        if source.is_typed:
            return HeteroSamplerOutput(**fields, metadata=metadata), indices
        plain = {name: by_type[None] for name, by_type in fields.items()}
        return SamplerOutput(**plain, metadata=metadata), indices
