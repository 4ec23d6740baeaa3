"""cugraph-pyg's samplers, which this release lacks."""

from hopstore.compat.cugraph_pyg._lacking import not_offered

BaseSampler = not_offered("BaseSampler")
SampleIterator = not_offered("SampleIterator")
BaseDistributedSampler = not_offered("BaseDistributedSampler")
DistributedNeighborSampler = not_offered("DistributedNeighborSampler")
