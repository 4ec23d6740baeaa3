"""GraphLearn-for-PyTorch's data, sampler and loader, on hopstore's tables and graphs."""

from hopstore.compat.graphlearn_torch import (
    channel,
    data,
    distributed,
    loader,
    partition,
    py_graphlearn_torch,
    sampler,
    typing,
    utils,
)

__all__ = [
    "channel",
    "data",
    "distributed",
    "loader",
    "partition",
    "py_graphlearn_torch",
    "sampler",
    "typing",
    "utils",
]
