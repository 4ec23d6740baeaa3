"""ds-tensors, and as much of the ds-array as it takes to make one."""

from hopstore.compat.dislib.data import tensor
from hopstore.compat.dislib.data.array import array

__all__ = ["array", "tensor"]
