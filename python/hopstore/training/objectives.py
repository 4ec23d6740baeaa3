"""What training minimises and how it is scored, for classes of nodes and for links."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from hopstore import _arrays, _core
from hopstore.training import scores
from hopstore.training.batches import Batch, Seeds
from hopstore.training.links import LinkTask
from hopstore.training.task import Task
from hopstore.training.team import Team, joined

Scores = dict[str, float | None]

Evaluate = Callable[[Seeds], Iterator[tuple[Batch, list[Tensor]]]]
"""Yields this rank's batches of some seeds, each with the model's outputs. Collective."""

_LABEL_SMOOTHING = 0.1
_TRAINING_NEGATIVES = 1
_BLOCK_LINKS = 1024


class Objective(Protocol):
    seeds: Seeds  # To train on.
    outputs: int  # The model's, for each node.
    dropout: float
    weight_decay: float
    metric: str  # The score that picks the best epoch.

    def loss(self, batch: Batch, outputs: list[Tensor]) -> Tensor:
        """Return the mean over a batch that has seeds."""

    def score(self, part: str, evaluate: Evaluate, team: Team) -> Scores:
        """Return the scores of "val" or "test", which are the same on all ranks. Collective."""


def objective_of(task: Task | LinkTask, hidden: int) -> Objective:
    return _Linking(task, hidden) if isinstance(task, LinkTask) else _Classifying(task)


class _Classifying:
    dropout = 0.5
    weight_decay = 5e-4
    metric = "accuracy"

    def __init__(self, task: Task) -> None:
        self._task, self.outputs = task, task.num_classes
        self.seeds = Seeds(task.rows["train"], y=task.y)

    def loss(self, batch: Batch, outputs: list[Tensor]) -> Tensor:
        return functional.cross_entropy(outputs[0], batch.y, label_smoothing=_LABEL_SMOOTHING)

    def score(self, part: str, evaluate: Evaluate, team: Team) -> Scores:
        counts = np.zeros((3, self.outputs), np.int64)
        for batch, (logits,) in evaluate(Seeds(self._task.rows[part], y=self._task.y)):
            given = logits.argmax(1).cpu().numpy()
            counts += scores.count(given, batch.y.cpu().numpy(), self.outputs)
        found = scores.scores(team.totals(counts))
        return {"accuracy": found.accuracy, "macro_f1": found.macro_f1}


class _Linking:
    """A link's score is the dot product of its ends' outputs."""

    dropout = 0.0
    weight_decay = 0.0
    metric = "auc"

    def __init__(self, task: LinkTask, hidden: int) -> None:
        self._task, self.outputs, edges = task, hidden, task.reach.edges
        src, dst = task.ends
        # Uniform negatives would teach little but the degrees.
        weights = _arrays.to_core("train", "degrees", task.degrees[1].astype(np.float64))
        links = _core.LinkOptions(
            src=_core.LinkEnd(src, None, None),
            dst=_core.LinkEnd(dst, weights, None),
            negatives=_core.Negatives.triplet,
            amount=_TRAINING_NEGATIVES,
            avoided=[],
            hidden=[j for j, each in enumerate(edges) if (each.src, each.dst) == (src, dst)],
            hidden_reversed=[
                j for j, each in enumerate(edges) if (each.dst, each.src) == (src, dst)
            ],
        )
        self.seeds = Seeds(task.train[0], destinations=task.train[1], links=links)

    def loss(self, batch: Batch, outputs: list[Tensor]) -> Tensor:
        # Unlike that of indexing, the gradient of index_select is summed in a fixed order.
        src, dst = (
            outputs[i].index_select(0, at)
            for i, at in zip(self._task.ends, batch.links, strict=True)
        )
        logits = (src * dst.view(-1, *src.shape)).sum(-1)
        return -(
            functional.logsigmoid(logits[0]).mean() + functional.logsigmoid(-logits[1:]).mean()
        )

    def score(self, part: str, evaluate: Evaluate, team: Team) -> Scores:
        links, (of_sources, of_destinations) = self._task.held_out[part], self._task.degrees
        (src, at_src), (dst, at_dst) = (
            self._outputs_of(rows, i, evaluate, team)
            for i, rows in zip(self._task.ends, (links.sources, links.candidates), strict=True)
        )
        given = np.empty(links.candidates.shape, np.float32)
        for start in range(0, len(given), _BLOCK_LINKS):
            block = slice(start, start + _BLOCK_LINKS)
            given[block] = (src[at_src[block], None] * dst[at_dst[block]]).sum(-1)
        baseline = of_sources[links.sources, None] * of_destinations[links.candidates].astype(float)
        found = {
            "auc": scores.auc(given),
            "mrr": scores.mrr(given),
            "baseline_auc": scores.auc(baseline),
            "baseline_mrr": scores.mrr(baseline),
        }
        return team.of_first(found)  # Hosts may round differently, and must take the same turns.

    def _outputs_of(
        self, rows: NDArray[np.int64], position: int, evaluate: Evaluate, team: Team
    ) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
        """Return the outputs of the distinct `rows`, and where each of `rows` is among them."""
        distinct, places = np.unique(rows, return_inverse=True)
        at, own = [np.empty(0, np.int64)], [torch.empty(0, self.outputs)]
        for batch, outputs in evaluate(Seeds(distinct, position)):
            at.append(batch.positions)
            own.append(outputs[position].cpu())
        found = np.empty((len(distinct), self.outputs), np.float32)
        found[joined(team.comm, np.concatenate(at))] = joined(team.comm, torch.cat(own).numpy())
        return found, places.reshape(rows.shape)
