"""Trains, and keeps the weights of the best validation epoch."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from hopstore import _core
from hopstore.comm import traffic_report
from hopstore.training.batches import Batch, Batches
from hopstore.training.model import Sage
from hopstore.training.optimizer import Adam
from hopstore.training.placement import Placed
from hopstore.training.scaler import Scaler
from hopstore.training.scores import Scores, count, scores
from hopstore.training.task import Task
from hopstore.training.team import Team

_DROPOUT = 0.5
_WEIGHT_DECAY = 5e-4
_LABEL_SMOOTHING = 0.1

# Unless told how many epochs to run. A small graph's epoch is a single step, and its validation
# score is too noisy to stop on, so a run is measured in steps too.
_MIN_STEPS = 100
_MAX_EPOCHS = 20
_PATIENCE = 5


@dataclass
class Options:
    fanouts: list[int]
    epochs: int | None  # None stops once validation no longer improves.
    batch_size: int  # Of all ranks together, so that a run has the same steps on any number.
    hidden: int
    lr: float
    seed: int


@dataclass
class Status:
    epoch: int  # From 1.
    step: int
    total_steps: int
    loss: float
    best_val_accuracy: float | None


@dataclass
class Result:
    test_accuracy: float | None  # None where the split has no such nodes.
    test_macro_f1: float | None
    val_accuracy: float | None
    best_epoch: int
    epochs: int
    seconds: float


class Trainer:
    def __init__(
        self, placed: Placed, task: Task, options: Options, team: Team | None = None
    ) -> None:
        torch.manual_seed(options.seed)
        self.model = Sage(task.reach, options.hidden, task.num_classes, _DROPOUT).to(placed.device)
        self._team = team = team or Team()
        self._replica = team.replica(self.model)
        if team.rank > 0:  # For dropout masks of its own.
            torch.manual_seed(_core.batch_seed(options.seed, 0, team.rank))
        self._task = task
        self._options = options
        self._scalers = {
            i: Scaler(nodes.x, placed.device)
            for i, nodes in enumerate(placed.reach.nodes)
            if nodes.x is not None
        }
        self._batches = Batches(
            placed.reach,
            task.y,
            options.fanouts,
            options.batch_size,
            options.seed,
            placed.device,
            team,
        )

    def fit(self, report: Callable[[Status], None]) -> Result:
        """Train, calling `report` after each step, and leave `model` at its best epoch."""
        start = time.perf_counter()
        rows = self._task.rows
        steps = self._batches.count(rows["train"])
        min_epochs = self._options.epochs or math.ceil(_MIN_STEPS / steps)
        epochs = self._options.epochs or max(_MAX_EPOCHS, min_epochs)
        optimizer = Adam(self.model.parameters(), self._options.lr, _WEIGHT_DECAY)

        status = Status(0, 0, epochs * steps, math.nan, None)
        best_epoch, best_weights = 0, self.model.state_dict()
        while status.epoch < min(epochs, max(min_epochs, best_epoch + _PATIENCE)):
            status.epoch += 1
            self.model.train()
            for batch in self._batches.epoch(rows["train"], status.epoch, shuffle=True):
                loss = self._loss(batch)
                optimizer.minimize(loss, self._team.backward)
                status.step, status.loss = status.step + 1, self._team.total(loss.item())
                report(status)
            accuracy, best = self.score(rows["val"]).accuracy, status.best_val_accuracy
            if accuracy is None or best is None or accuracy > best:
                status.best_val_accuracy, best_epoch = accuracy, status.epoch
                best_weights = copy.deepcopy(self.model.state_dict())

        self.model.load_state_dict(best_weights)
        test = self.score(rows["test"])
        return Result(
            test_accuracy=test.accuracy,
            test_macro_f1=test.macro_f1,
            val_accuracy=status.best_val_accuracy,
            best_epoch=best_epoch,
            epochs=status.epoch,
            seconds=time.perf_counter() - start,
        )

    def traffic(self) -> dict[str, float]:
        """Return what all ranks' batches have moved between hosts so far. Collective."""
        stats = self._batches.stats
        own = np.array([stats.bytes_sent, stats.remote_rows, stats.cached_rows], np.int64)
        return traffic_report(*self._team.totals(own).tolist())

    @torch.no_grad()
    def score(self, rows: NDArray[np.int64]) -> Scores:
        """Score on sampled neighbourhoods, the same ones at each call."""
        self.model.eval()
        counts = np.zeros((3, self._task.num_classes), np.int64)
        for batch in self._batches.epoch(rows, 0, shuffle=False):
            given = self._logits(self.model, batch).argmax(1)
            counts += count(given.cpu().numpy(), batch.y.cpu().numpy(), self._task.num_classes)
        return scores(self._team.totals(counts))

    def _loss(self, batch: Batch) -> torch.Tensor:
        """Return this rank's part of the mean loss over all ranks' seeds."""
        # The ranks meet here before the forward pass, in which torch may run a collective.
        share = len(batch.y) / self._team.total(len(batch.y))
        logits = self._logits(self._replica, batch)
        if share == 0:
            return logits.sum()  # The mean of nothing is NaN.
        loss = torch.nn.functional.cross_entropy(logits, batch.y, label_smoothing=_LABEL_SMOOTHING)
        return share * loss

    def _logits(self, model: Callable[..., torch.Tensor], batch: Batch) -> torch.Tensor:
        for i, x in batch.x.items():
            self._scalers[i](x)
        logits = model(batch)
        if logits.isfinite().all():
            return logits
        types = self._task.reach.nodes
        for i, x in batch.x.items():
            if len(broken := batch.nodes[i][~x.isfinite().all(1)]) > 0:
                row = f"row {int(broken[0])}" + (f" of {types[i].name!r}" if len(types) > 1 else "")
                raise ValueError(f"[train] Expected finite features, got NaN or infinity in {row}.")
        raise ValueError(f"[train] The model diverged at --lr {self._options.lr}. Lower it.")
