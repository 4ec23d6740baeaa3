"""How one source is sampled, and how the core's samples of it become PyG's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from hopstore import _arrays, _core
from hopstore.pyg.source import EdgeKey, Source

Output: TypeAlias = SamplerOutput | HeteroSamplerOutput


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
        dtype = self.source.index_dtype

        def index(array: _core.Array) -> Any:
            return _arrays.to_torch(array).to(dtype)

        nodes = dict(zip(self.source.nodes, sample.nodes, strict=True))
        edges = dict(zip(self.source.edges, sample.edges, strict=True))
        indices = {key: index(own.ends) for key, own in edges.items()}
        trees = {
            key: index(batch) for key, own in nodes.items() if (batch := own.batch) is not None
        }
        fields: dict[str, dict[Any, Any]] = {
            "node": {key: index(own.ids) for key, own in nodes.items()},
            "row": {key: ends[0] for key, ends in indices.items()},
            "col": {key: ends[1] for key, ends in indices.items()},
            "edge": {
                key: None if key in self.without_ids else _arrays.to_torch(own.ids)
                for key, own in edges.items()
            },
        }
        if trees:
            fields["batch"] = trees
        if self.counts_hops:
            fields["num_sampled_nodes"] = {key: own.per_hop for key, own in nodes.items()}
            fields["num_sampled_edges"] = {key: own.per_hop for key, own in edges.items()}
        if self.source.is_typed:
            return HeteroSamplerOutput(**fields, metadata=metadata), indices
        return SamplerOutput(
            **{name: own[None] for name, own in fields.items()}, metadata=metadata
        ), indices
