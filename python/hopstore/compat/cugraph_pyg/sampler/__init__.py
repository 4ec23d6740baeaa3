"""cugraph-pyg's samplers."""

from typing import TYPE_CHECKING

from hopstore.compat.cugraph_pyg import _lacking

__all__ = ["BaseDistributedSampler", "BaseSampler", "DistributedNeighborSampler", "SampleIterator"]

if TYPE_CHECKING or (_missing := _lacking.missing_dependency()) is None:
    from hopstore.compat.cugraph_pyg.sampler.distributed_sampler import (
        BaseDistributedSampler,
        DistributedNeighborSampler,
    )
    from hopstore.compat.cugraph_pyg.sampler.sampler import BaseSampler, SampleIterator
else:
    globals().update({name: _lacking.needing(_missing, name) for name in __all__})
