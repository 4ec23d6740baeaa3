"""GraphLearn-for-PyTorch's data, sampler and loader, on hopstore's tables and graphs."""

from hopstore.compat.graphlearn_torch import data, loader, sampler, typing, utils

__all__ = ["data", "loader", "sampler", "typing", "utils"]
