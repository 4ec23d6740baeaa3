"""What samplers take and give."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from hopstore.compat._torch import torch
from hopstore.compat.graphlearn_torch._lacking import refuse
from hopstore.compat.graphlearn_torch.typing import EdgeType, NodeType


class EdgeIndex(NamedTuple):
    """One hop, as PyG's first sampler gave it."""

    edge_index: torch.Tensor
    """[2, edges] The neighbours, and the nodes that were expanded."""
    e_id: torch.Tensor | None
    size: torch.Tensor
    """The nodes after the hop and before it. It stays on the host."""

    def to(self, *args: Any, **kwargs: Any) -> EdgeIndex:
        ids = None if self.e_id is None else self.e_id.to(*args, **kwargs)
        return EdgeIndex(self.edge_index.to(*args, **kwargs), ids, self.size)


@dataclass
class NodeSamplerInput:
    node: Any
    input_type: NodeType | None = None

    @classmethod
    def cast(cls, inputs: Any) -> NodeSamplerInput:
        if isinstance(inputs, NodeSamplerInput):
            return inputs
        if isinstance(inputs, Mapping):
            return cls(**inputs)
        return cls(*inputs) if isinstance(inputs, tuple) else cls(inputs)

    def __getitem__(self, index: Any) -> NodeSamplerInput:
        return NodeSamplerInput(self.node[index], self.input_type)

    def __len__(self) -> int:
        return len(self.node)

    def to(self, device: Any) -> NodeSamplerInput:
        return NodeSamplerInput(self.node.to(device), self.input_type)


@dataclass
class NeighborOutput:
    """The neighbours of each seed in turn, how many each has, and the edges' ids."""

    nbr: torch.Tensor
    nbr_num: torch.Tensor
    edge: torch.Tensor | None

    def to(self, device: Any) -> NeighborOutput:
        edge = None if self.edge is None else self.edge.to(device)
        return NeighborOutput(self.nbr.to(device), self.nbr_num.to(device), edge)


@dataclass
class SamplerOutput:
    """`row` is each edge's neighbour and `col` the node that was expanded, as positions in `node`.

    `batch` is the distinct seeds, with which `node` starts.
    """

    node: torch.Tensor
    row: torch.Tensor
    col: torch.Tensor
    edge: torch.Tensor | None = None
    batch: torch.Tensor | None = None
    num_sampled_nodes: list[int] | None = None
    num_sampled_edges: list[int] | None = None
    device: torch.device | None = None
    metadata: Any = None


@dataclass
class HeteroSamplerOutput:
    """The same by type. Those of which nothing was sampled are left out."""

    node: dict[NodeType, torch.Tensor]
    row: dict[EdgeType, torch.Tensor]
    col: dict[EdgeType, torch.Tensor]
    edge: dict[EdgeType, torch.Tensor] | None = None
    batch: dict[NodeType, torch.Tensor] | None = None
    num_sampled_nodes: dict[NodeType, torch.Tensor] | None = None
    num_sampled_edges: dict[EdgeType, torch.Tensor] | None = None
    edge_types: list[EdgeType] | None = None
    input_type: NodeType | None = None
    device: torch.device | None = None
    metadata: Any = None

    def get_edge_index(self) -> dict[EdgeType, torch.Tensor]:
        """Return [row; col] by type, which is empty for the rest of `edge_types`."""
        return self._with_empty(
            {key: torch.stack([r, self.col[key]]) for key, r in self.row.items()}
        )

    def _with_empty(self, ends: dict[EdgeType, torch.Tensor]) -> dict[EdgeType, torch.Tensor]:
        absent = [key for key in self.edge_types or () if key not in ends]
        return ends | {
            k: torch.empty((2, 0), dtype=torch.int64, device=self.device) for k in absent
        }


class BaseSampler:
    """What a loader's `neighbor_sampler` offers."""

    def sample_from_nodes(self, inputs: Any, **kwargs: Any) -> SamplerOutput | HeteroSamplerOutput:
        raise NotImplementedError(
            f"[sample_from_nodes] Expected {type(self).__name__} to define it."
        )

    def sample_from_edges(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("sample_from_edges")

    def subgraph(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("subgraph")

    def sample_prob(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("sample_prob")
