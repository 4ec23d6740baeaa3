"""Trains, and keeps the weights of the best validation epoch."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from hopstore.comm import traffic_report
from hopstore.training.batches import Batch, Batches, Seeds
from hopstore.training.draws import Use, seed_for
from hopstore.training.inputs import Inputs
from hopstore.training.links import LinkTask
from hopstore.training.model import Sage
from hopstore.training.objectives import Scores, objective_of
from hopstore.training.optimizer import Adam
from hopstore.training.options import Options
from hopstore.training.placement import Placed
from hopstore.training.resuming import Checkpoints, Progress
from hopstore.training.task import Task
from hopstore.training.team import Team
from hopstore.training.weights import Weights

# Unless told how many epochs to run. A small graph's epoch is a single step, and its validation
# score is too noisy to stop on, so a run is measured in steps too.
_MIN_STEPS = 100
_MAX_EPOCHS = 20
_PATIENCE = 5


@dataclass
class Status:
    epoch: int  # From 1.
    step: int
    total_steps: int
    loss: float
    best_score: float | None


@dataclass
class Result:
    scores: Scores  # Such as "test_accuracy". None where the split has nothing to score.
    best_epoch: int
    epochs: int
    seconds: float


class Trainer:
    def __init__(
        self, placed: Placed, task: Task | LinkTask, options: Options, team: Team | None = None
    ) -> None:
        self._team = team = team or Team()
        self._options, self._objective = options, objective_of(task, options.hidden)
        torch.manual_seed(options.seed)
        self.model = Sage(
            placed.reach,
            embedding_dim=options.embedding_dim,
            hidden=options.hidden,
            outputs=self._objective.outputs,
            dropout=self._objective.dropout,
        ).to(placed.device)
        self._replica = team.replica(self.model)
        self._inputs = Inputs(placed, options, team.comm)
        optimizer = Adam(self.model.parameters(), options.lr, self._objective.weight_decay)
        self.weights = Weights(self.model, self._inputs, optimizer, team)
        unfused = [i for i, each in self._inputs.scalers.items() if not each.commutes_with_means]
        self._batches = Batches(
            placed.reach,
            options.fanout,
            options.batch_size,
            options.seed,
            placed.device,
            team,
            unfused,
        )

    def fit(
        self, report: Callable[[Status], None], checkpoints: Checkpoints | None = None
    ) -> Result:
        """Train, calling `report` after each step, and leave the weights at their best epoch."""
        start, metric = time.perf_counter(), self._objective.metric
        steps = self._batches.count(self._objective.seeds)
        min_epochs = self._options.epochs or math.ceil(_MIN_STEPS / steps)
        epochs = self._options.epochs or max(_MAX_EPOCHS, min_epochs)
        now = Progress() if checkpoints is None else checkpoints.resume(self.weights)

        def goes_on() -> bool:
            return now.epochs < min(epochs, max(min_epochs, now.best_epoch + _PATIENCE))

        while not now.is_finished:
            for loss in self._steps(now):
                step = now.epochs * steps + now.steps
                report(Status(now.epochs + 1, step, epochs * steps, loss, now.best_score))
                if checkpoints is not None:
                    checkpoints.save_if_due(self.weights, now)
            now.epochs, now.steps, now.seeds = now.epochs + 1, 0, 0
            score = self.score("val")[metric]
            if score is None or now.best_score is None or score > now.best_score:
                now.best_score, now.best_epoch = score, now.epochs
                self.weights.keep_as_best()
            now.is_finished = not goes_on()
            if checkpoints is not None:
                checkpoints.save_if_due(self.weights, now)

        self.weights.return_to_best()
        scores = {f"test_{name}": score for name, score in self.score("test").items()}
        scores[f"val_{metric}"] = now.best_score
        return Result(scores, now.best_epoch, now.epochs, time.perf_counter() - start)

    def traffic(self) -> dict[str, float]:
        """Return what all ranks' batches have moved between hosts so far. Collective."""
        stats = self._batches.stats
        own = np.array([stats.bytes_sent, stats.remote_rows, stats.cached_rows], np.int64)
        return traffic_report(*self._team.totals(own).tolist())

    @torch.no_grad()
    def score(self, part: str) -> Scores:
        """Score on sampled neighbourhoods, the same ones at each call."""

        def evaluate(seeds: Seeds) -> Iterator[tuple[Batch, list[torch.Tensor]]]:
            for batch in self._batches.epoch(seeds, 0):
                self._inputs.complete(batch)
                yield batch, self._outputs(self.model, batch)

        self.model.eval()
        return self._objective.score(part, evaluate, self._team)

    def _steps(self, now: Progress) -> Iterator[float]:
        """Train for the rest of the epoch, and yield each step's loss once `now` has counted it."""
        self.model.train()
        team, seeds, epoch = self._team, self._objective.seeds, now.epochs + 1
        for batch in self._batches.epoch(seeds, epoch, taken=now.seeds, steps=now.steps):
            # With masks that depend on the step alone, a checkpoint needs no generator's state.
            number = epoch << 32 | now.steps * team.size + team.rank
            torch.manual_seed(seed_for(self._options.seed, Use.DROPOUT, number))
            loss, total = self._loss(batch)
            self.weights.minimize(loss)
            now.steps, now.seeds = now.steps + 1, now.seeds + total
            yield team.total(loss.item())

    def _loss(self, batch: Batch) -> tuple[torch.Tensor, int]:
        """Return this rank's part of the mean loss over all ranks' seeds, and their number."""
        self._inputs.complete(batch)
        # The ranks meet here before the forward pass, in which torch may run a collective.
        total = int(self._team.total(len(batch.positions)))
        outputs = self._outputs(self._replica, batch)
        if len(batch.positions) == 0:
            return torch.cat(outputs).sum(), total  # The mean of nothing is NaN.
        return len(batch.positions) / total * self._objective.loss(batch, outputs), total

    def _outputs(
        self, model: Callable[..., list[torch.Tensor]], batch: Batch
    ) -> list[torch.Tensor]:
        outputs = model(batch)
        if all(each.isfinite().all() for each in outputs):
            return outputs
        if (row := self._inputs.broken_row(batch)) is not None:
            raise ValueError(f"[train] Expected finite features, got NaN or infinity in {row}.")
        raise ValueError(f"[train] The model diverged at --lr {self._options.lr}. Lower it.")
