"""The ranks that train one model. `Team` itself is a single process."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn


class Team:
    rank = 0
    size = 1

    def total(self, value: float) -> float:
        """Return the sum of all ranks' values, with the same bits on each. Collective."""
        return value

    def totals(self, counts: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the sum of all ranks' arrays, which have one shape. Collective."""
        return counts

    def replica(self, model: nn.Module) -> Callable[..., torch.Tensor]:
        """Return what to call in place of `model` where gradients are wanted. Collective."""
        return model

    def backward(self, loss: torch.Tensor) -> None:
        """Give each parameter the gradient of the sum of all ranks' losses. Collective."""
        torch.autograd.backward(loss)
