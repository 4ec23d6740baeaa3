"""The ranks that train one model. `Team` itself is a single process."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from hopstore.comm import Communicator

_Value = TypeVar("_Value")


def joined(comm: Communicator | None, own: NDArray[Any]) -> NDArray[Any]:
    """Return all ranks' rows, in rank order. Collective."""
    if comm is None:
        return own
    parts = comm.core.all_gather(own.tobytes(), "train")
    return np.frombuffer(b"".join(parts), own.dtype).reshape(-1, *own.shape[1:])


class Team:
    rank = 0
    size = 1
    comm: Communicator | None = None

    def total(self, value: float) -> float:
        """Return the sum of all ranks' values, with the same bits on each. Collective."""
        return float(sum(joined(self.comm, np.array([value], np.float64)).tolist()))

    def totals(self, counts: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the sum of all ranks' arrays, which have one shape. Collective."""
        total: NDArray[np.int64] = joined(self.comm, counts[None]).sum(0)
        return total

    def of_first(self, value: _Value) -> _Value:
        """Return rank 0's value, which JSON can hold. Collective."""
        if self.comm is not None:
            value = json.loads(self.comm.core.all_gather(json.dumps(value).encode(), "train")[0])
        return value

    def replica(self, model: nn.Module) -> Callable[..., list[torch.Tensor]]:
        """Return what to call in place of `model` where gradients are wanted. Collective."""
        return model

    def backward(self, loss: torch.Tensor) -> None:
        """Give each parameter the gradient of the sum of all ranks' losses. Collective."""
        torch.autograd.backward(loss)
