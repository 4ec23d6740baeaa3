"""Adam, through torch's function. Its class imports the compiler, which takes seconds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import cast

import torch
from torch.optim.adam import adam

# Decay takes an unused weight down to subnormal numbers, which double the time of a CPU's step.
_NEGLIGIBLE = 1e-15


class Adam:
    def __init__(self, parameters: Iterable[torch.Tensor], lr: float, weight_decay: float) -> None:
        self._parameters = list(parameters)
        self._lr = lr
        self._weight_decay = weight_decay
        self._means = [torch.zeros_like(p) for p in self._parameters]
        self._squares = [torch.zeros_like(p) for p in self._parameters]
        self._steps = [torch.zeros(()) for _ in self._parameters]

    def state(self) -> dict[str, torch.Tensor]:
        """Return the tensors that a step updates in place, apart from the parameters."""
        kinds = {"mean": self._means, "square": self._squares, "step": self._steps}
        return {f"{kind}{i}": each for kind, all_ in kinds.items() for i, each in enumerate(all_)}

    def minimize(
        self, loss: torch.Tensor, backward: Callable[[torch.Tensor], None] = torch.autograd.backward
    ) -> None:
        """Take one step down the gradient that `backward(loss)` gives the parameters."""
        backward(loss)
        gradients = [cast(torch.Tensor, p.grad) for p in self._parameters]
        for parameter in self._parameters:
            parameter.grad = None
        with torch.no_grad():
            adam(
                self._parameters,
                gradients,
                self._means,
                self._squares,
                [],
                self._steps,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self._lr,
                weight_decay=self._weight_decay,
                eps=1e-8,
                maximize=False,
            )
            for parameter in self._parameters:
                parameter.masked_fill_(parameter.abs() < _NEGLIGIBLE, 0)
