"""Neighbour sampling."""

from hopstore.compat.graphlearn_torch._lacking import lacking
from hopstore.compat.graphlearn_torch.sampler.base import (
    BaseSampler,
    EdgeIndex,
    HeteroSamplerOutput,
    NeighborOutput,
    NodeSamplerInput,
    SamplerOutput,
)
from hopstore.compat.graphlearn_torch.sampler.neighbor_sampler import NeighborSampler

EdgeSamplerInput = lacking("EdgeSamplerInput")
NegativeSampling = lacking("NegativeSampling")
RandomNegativeSampler = lacking("RandomNegativeSampler")

__all__ = [
    "BaseSampler",
    "EdgeIndex",
    "EdgeSamplerInput",
    "HeteroSamplerOutput",
    "NegativeSampling",
    "NeighborOutput",
    "NeighborSampler",
    "NodeSamplerInput",
    "RandomNegativeSampler",
    "SamplerOutput",
]
