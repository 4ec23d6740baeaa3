"""How training is timed, whoever does it."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
import workload
from timing import Trial
from torch import Tensor

STEPS = 6  # Of an epoch.
LR = 0.01


def stepping(
    model: torch.nn.Module,
    loader: Iterable[Any],
    forward: Callable[[Any], tuple[Tensor, Tensor]],
    check: Callable[[Any], None],
) -> Trial:
    """Seconds a step, by the wall clock from `iter()` on. `forward` gives logits and labels."""
    optimizer = torch.optim.Adam(model.parameters(), LR)

    def trial(_: np.random.Generator) -> dict[str, float]:
        before = [parameter.detach().clone() for parameter in model.parameters()]
        start, steps = time.perf_counter(), 0
        for batch in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(*forward(batch))
            torch.autograd.backward(loss)
            optimizer.step()
            steps += 1
        seconds = time.perf_counter() - start
        check(batch)
        moved = (not torch.equal(*pair) for pair in zip(before, model.parameters(), strict=True))
        workload.require(loss.isfinite() and all(moved), "a finite loss and new parameters")
        return {"value": seconds / steps}

    return trial


@torch.no_grad()
def check_logits(model: Any, batch: Any) -> None:
    """Check a batch, which may be fused, and a few seeds' logits against their definition."""
    (src, dst), x = batch.edge_index.numpy(), workload.mapped("x")
    ids = batch.n_id.numpy()
    workload.check_edges(ids[src], ids[dst], ids[: batch.batch_size])
    workload.check_rows("y", ids, batch.y)
    starts = np.searchsorted(dst, np.arange(len(ids) + 1, dtype=dst.dtype))

    def hidden(layer: int, node: int) -> Tensor:
        if layer == 0:
            return torch.tensor(x[ids[node]])
        conv, own = model.convs[layer - 1], hidden(layer - 1, node)
        others = [hidden(layer - 1, other) for other in src[starts[node] : starts[node + 1]]]
        out: Tensor = conv.lin_l(sum(others, 0 * own) / max(len(others), 1)) + conv.lin_r(own)
        return out.relu() if layer < len(model.convs) else out

    seeds = [0, batch.batch_size // 2, batch.batch_size - 1]
    wanted = torch.stack([hidden(len(model.convs), seed) for seed in seeds])
    workload.require(torch.allclose(model(batch)[seeds], wanted, atol=1e-4), "the seeds' logits")


def embedding_steps(table: Callable[[Tensor], Tensor], step: Callable[[], None]) -> Trial:
    """Milliseconds for a look-up of random ids, its backward pass and a step of Adam."""
    rows, dim = workload.EMBEDDING
    gradients = torch.rand(workload.EMBEDDING_IDS, dim) + 1

    def trial(rng: np.random.Generator) -> dict[str, float]:
        ids = torch.from_numpy(rng.integers(rows, size=workload.EMBEDDING_IDS))
        probes = torch.cat([ids[::500], torch.from_numpy(rng.integers(rows, size=1000))])
        with torch.no_grad():
            before = table(probes)
        start = time.perf_counter()
        found = table(ids)
        torch.autograd.backward(found, gradients)
        step()
        seconds = time.perf_counter() - start
        with torch.no_grad():
            falls = before - table(probes)
        # Positive gradients lower a value by about the learning rate, and the others stay.
        is_right = torch.where(
            torch.isin(probes, ids)[:, None], (falls - LR).abs() < LR, falls == 0
        )
        workload.require(torch.equal(found[::500], before[:1000]), "the rows")
        workload.require(is_right.all(), "a step for the rows of the ids alone")
        return {"value": 1e3 * seconds}

    return trial
