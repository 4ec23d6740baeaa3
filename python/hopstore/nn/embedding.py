"""A learned row for each id, in a table that ranks share."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from hopstore import _arrays, _checks, _core, _gpu, _optimizers
from hopstore.comm import Communicator, allocating, comm_or_alone
from hopstore.nn.buffers import empty
from hopstore.table import Table

_OP = "Embedding"
_STEP = "Embedding.step"

_serials = itertools.count()


class Embedding(nn.Module):
    """Looks rows up like `torch.nn.Embedding`, and trains them with an optimizer of its own.

    `backward` collects the gradients of each look-up, and `step` applies them. The rows are no
    parameters: torch's optimizers, DistributedDataParallel, `to` and `state_dict` pass over them.

    `optimizer` is "sgd", "adagrad", "rmsprop" or "adam", and `options` are its `weight_decay`,
    `epsilon`, `alpha`, `beta1`, `beta2` and `adam_w`. A row's first values have the standard
    deviation `std`, and depend on the row and on `seed` alone, which by default comes from torch.

    With `comm` the rows are sharded, and making it and `step` are collective. Across hosts, so is
    each look-up.

    Attributes:
        weight: The table of rows.
        state: The optimizer's tables by name.
        lr: The learning rate, which may be set between steps.
    """

    def __init__(
        self,
        num_rows: int,
        dim: int,
        optimizer: str = "adam",
        lr: float = 0.01,
        comm: Communicator | None = None,
        *,
        dtype: Any = "float32",
        device: Any = "cpu",
        partition: Sequence[int] | None = None,
        seed: int | None = None,
        std: float = 1.0,
        **options: float,
    ) -> None:
        super().__init__()
        self.comm, self.optimizer, self._options = comm, optimizer, options
        self._pending: list[tuple[Tensor, Tensor]] = []
        self._learns = True
        ranks = comm_or_alone(_OP, comm)
        with ranks.together(_OP):
            shape = _checks.integer(_OP, "num_rows", num_rows), _checks.integer(_OP, "dim", dim)
            if shape[0] < 0 or shape[1] < 1:
                raise ValueError(f"[{_OP}] Expected num_rows >= 0 and dim >= 1, got {shape}.")
            if (name := _arrays.dtype_name(dtype)) not in ("float32", "float16", "bfloat16"):
                raise TypeError(f"[{_OP}] Expected float32, float16 or bfloat16, got {name}.")
            rule = _optimizers.options_of(_OP, optimizer, options)
            self.lr, scale = _size(_OP, "lr", lr), _size(_OP, "std", std)
            own = (
                int(torch.randint(2**63 - 1, ()))
                if seed is None
                else _checks.seed(_OP, "seed", seed)
            )
            first = ranks.core.all_gather(b"%d %d" % (own, next(_serials)), _OP)[0]
            drawn, self._serial = map(int, first.split())

            self.weight = Table.zeros(shape, name, device, comm, partition)
            core, stream = self.weight.core, _gpu.stream_for(self.weight.core.placement.gpu)
            tables = allocating(_OP, comm, lambda: _core.make_state(ranks.core, core, rule, stream))
            layouts = _core.state_layouts(rule.kind, shape[1])
            self.state = {each.name: Table(t) for each, t in zip(layouts, tables, strict=True)}
            key = drawn if seed is None else own
            _core.fill_random(
                ranks.core, core, is_uniform=False, scale=scale, seed=key, stream=stream
            )

    @property
    def num_rows(self) -> int:
        return self.weight.shape[0]

    @property
    def dim(self) -> int:
        return self.weight.shape[1]

    def forward(self, ids: Any, dtype: torch.dtype | None = None) -> Tensor:
        """Return the rows of `ids`, which has any shape, on its device, as `dtype` or as stored."""
        with self.weight._checking(_OP):
            if not isinstance(ids, Tensor):
                given = _arrays.checked_ids(_OP, "ids", ids, self.num_rows)
                ids = _arrays.to_torch(given)
            if dtype is not None and not getattr(dtype, "is_floating_point", False):
                raise TypeError(f"[{_OP}] Expected dtype to be one of torch's floats, got {dtype}.")
        flat = ids.reshape(-1)
        if self._learns and torch.is_grad_enabled():
            # autograd calls a function only if one of its inputs wants a gradient.
            rows: Tensor = _Lookup.apply(torch.empty(0, requires_grad=True), self, flat, dtype)
        else:
            rows = self.weight.gather(flat, dtype=dtype)
        return rows if ids.dim() == 1 else rows.view(*ids.shape, self.dim)

    def step(self, lr: float | None = None) -> None:
        """Update each row that has gradients once, with their sum over all ranks, and drop them.

        A rank may have none. If it raises for an argument, no row changes and they are kept.
        """
        ranks = comm_or_alone(_STEP, self.comm)
        with ranks.together(_STEP):
            rate = _size(_STEP, "lr", self.lr if lr is None else lr)
            ranks.require_same(_STEP, **{"embedding and lr": (self._serial, rate)})
            core = self.weight.core
            stream = _gpu.stream_for(core.placement.gpu, *self.gradients())
            gradients = [
                (_arrays.to_core(_STEP, "ids", ids), _arrays.to_core(_STEP, "gradients", rows))
                for ids, rows in self._pending
            ]
            rule = _optimizers.options_of(_STEP, self.optimizer, self._options)
            state = [table.core for table in self.state.values()]
            _core.apply_gradients(ranks.core, core, rule, state, gradients, rate, stream)
        self._pending.clear()
        self.weight._note_scatter()

    def gradients(self) -> list[Tensor]:
        """Return this rank's for the next step, one for each look-up, to be changed in place."""
        return [rows for _, rows in self._pending]

    def requires_grad_(self, requires_grad: bool = True) -> Embedding:
        """Say whether later look-ups get gradients."""
        self._learns = bool(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients without a step."""
        self._pending.clear()

    def tables(self) -> dict[str, Table]:
        """Return all that a checkpoint holds of it: "weight", and the state."""
        return {"weight": self.weight, **self.state}

    def save(self, path: str | os.PathLike[str], ids: Any = None) -> None:
        """Write a checkpoint of the rows and the optimizer's state. Collective with `comm`.

        `ids` is the Dataset or NodeSet whose nodes the rows are. See `hopstore.save_checkpoint`.
        """
        from hopstore.io.checkpoints.save import save_checkpoint

        save_checkpoint(path, {"embedding": self}, ids=None if ids is None else {"embedding": ids})

    def load(self, path: str | os.PathLike[str], ids: Any = None) -> None:
        """Read what `save` wrote on any number of ranks, and drop the gradients. Collective too."""
        from hopstore.io.checkpoints.load import load_checkpoint

        load_checkpoint(path, {"embedding": self}, ids=None if ids is None else {"embedding": ids})

    def extra_repr(self) -> str:
        sizes = f"{self.num_rows}, {self.dim}, optimizer={self.optimizer!r}, lr={self.lr}"
        return f"{sizes}, dtype={self.weight.dtype}, device={self.weight.device}"


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, _: Tensor, owner: Embedding, ids: Tensor, dtype: Any) -> Tensor:
        ctx.owner, ctx.ids = owner, ids.clone()
        rows: Tensor = owner.weight.gather(ctx.ids, dtype=dtype)
        return rows

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradients: Tensor) -> tuple[None, None, None, None]:
        # A copy, since autograd may make the same memory a parameter's gradient, which changes.
        ctx.owner._pending.append((ctx.ids, empty(len(gradients), gradients).copy_(gradients)))
        return None, None, None, None


def _size(op: str, name: str, value: Any) -> float:
    number = _checks.real(op, name, value)
    if not 0 <= number < math.inf:
        raise ValueError(f"[{op}] Expected {name} to be finite and 0 or more, got {number}.")
    return number
