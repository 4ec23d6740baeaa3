"""Saves a run as it goes, and takes it up again."""

from __future__ import annotations

import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from hopstore.comm import Communicator
from hopstore.io import staging
from hopstore.io.checkpoints.checkpoint import open_checkpoint
from hopstore.io.checkpoints.load import load_checkpoint
from hopstore.io.checkpoints.manifest import CHECKPOINT
from hopstore.io.checkpoints.save import save_checkpoint
from hopstore.io.checkpoints.verify import is_checkpoint
from hopstore.io.dataset import Dataset
from hopstore.training import saved_model
from hopstore.training.links import LinkTask
from hopstore.training.options import Options
from hopstore.training.task import Task
from hopstore.training.weights import Weights

_OP = "train"
_WORK_PER_SAVE = 20  # At an epoch's end it saves if that takes at most a twentieth of the time.


@dataclass
class Progress:
    epochs: int = 0  # That have ended.
    steps: int = 0  # Of the next one,
    seeds: int = 0  # and how many of its seeds those took, on all ranks together.
    best_epoch: int = 0
    best_score: float | None = None
    is_finished: bool = False


@dataclass(frozen=True)
class Saving:
    path: Path
    resume: bool
    seconds: float  # Between saves, at most.


class Checkpoints:
    """Making it checks what is at the path. That and each call are collective."""

    def __init__(
        self,
        saving: Saving,
        dataset: Dataset,
        task: Task | LinkTask,
        options: Options,
        comm: Communicator,
    ) -> None:
        self._saving, self._comm = saving, comm
        self._classes = task.classes if isinstance(task, Task) else None
        types = enumerate(task.reach.nodes)
        self._ids = {i: dataset[nodes.name] for i, nodes in types if nodes.x is None}
        target = {"node_type": task.reach.targets[0]}
        if isinstance(task, LinkTask):
            target = {"edge_type": ",".join(task.edge_type)}
        self._run = {"options": asdict(options) | target, "dataset": _contents(dataset)}
        self._saved_at, self._cost = time.monotonic(), 0.0

        staging.check_target(saving.path, CHECKPOINT)
        if comm.rank == 0:
            staging.try_staging(saving.path, CHECKPOINT)
        is_there = is_checkpoint(saving.path)
        comm.require_same(_OP, **{"answer to whether --checkpoint holds one": is_there})
        self._found = self._look(dataset) if is_there else None

    @property
    def notes(self) -> list[str]:
        path, found = self._saving.path, self._found
        if not self._saving.resume:
            return [] if found is None else [f"The model in {path} will be replaced."]
        if found is None:
            return [f"{path} holds no checkpoint yet, so the run starts at the beginning."]
        if found.is_finished:
            return [f"The run in {path} has finished, so it is only tested."]
        return [f"Resuming {path} after {found.steps:,} steps of epoch {found.epochs + 1}."]

    def resume(self, weights: Weights) -> Progress:
        """Fill `weights` if there is a run to go on with, and return how far it came."""
        now = self._found
        if now is None or not self._saving.resume:
            return Progress()
        tables, ids = self._tables(weights, now)
        loaded = load_checkpoint(self._saving.path, tables, comm=self._comm, ids=ids)
        saved_model.fill(_OP, loaded, _tensors(weights, now))
        self._saved_at = time.monotonic()
        return Progress(**loaded.meta["progress"])

    def save_if_due(self, weights: Weights, now: Progress) -> None:
        start = time.monotonic()
        wait = self._saving.seconds
        if now.steps == 0:
            wait = min(wait, _WORK_PER_SAVE * self._cost)
        is_due = now.is_finished or start - self._saved_at >= wait
        if not self._comm.core.all_gather(b"1" * is_due, _OP)[0]:  # Rank 0's clock decides.
            return
        tables, ids = self._tables(weights, now)
        arrays = {name: each.cpu().numpy() for name, each in _tensors(weights, now).items()}
        meta = saved_model.model_meta(weights.model, self._classes) | self._run
        meta["progress"] = asdict(now)
        save_checkpoint(
            self._saving.path, tables, comm=self._comm, ids=ids, arrays=arrays, meta=meta
        )
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - start

    def _tables(self, weights: Weights, now: Progress) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return them by name, and their nodes."""
        tables: dict[str, Any] = {}
        ids = {}
        for i, embedding in weights.inputs.embeddings.items():
            name = saved_model.table_name(i)
            tables[name], ids[name] = weights.best_rows[i], self._ids[i]
            if not now.is_finished:
                tables[f"latest.{name}"] = embedding
        return tables, ids

    def _look(self, dataset: Dataset) -> Progress:
        path = self._saving.path
        meta = saved_model.meta_of(_OP, open_checkpoint(path))
        found = Progress(**meta["progress"])
        if self._saving.resume:
            _require_same_dataset(path, meta["dataset"], self._run["dataset"], dataset.path)
            _require_same_options(path, meta["options"], self._run["options"])
        elif not found.is_finished:
            raise FileExistsError(
                f"[{_OP}] {path}: Expected no unfinished run there, got one in epoch "
                f"{found.epochs + 1}. Add --resume to go on with it, or remove it."
            )
        return found


def _tensors(weights: Weights, now: Progress) -> dict[str, torch.Tensor]:
    tensors = saved_model.model_tensors(weights)
    if not now.is_finished:
        tensors |= {f"latest.{name}": t for name, t in weights.model.net.state_dict().items()}
        tensors |= {f"adam.{name}": t for name, t in weights.optimizer.state().items()}
    return tensors


def _contents(dataset: Dataset) -> dict[str, str]:
    """Return the checksum of each array, under a name for messages."""
    types = [(repr(each.name), each.arrays) for each in dataset.manifest.node_types]
    types += [(repr(each.key), each.arrays) for each in dataset.manifest.edge_types]
    return {f"{role} of {name}": e.crc32 for name, arrays in types for role, e in arrays.items()}


def _require_same_dataset(path: Path, saved: dict[str, Any], own: dict[str, Any], of: Path) -> None:
    for name in saved | own:
        if saved.get(name) != own.get(name):
            raise ValueError(
                f"[{_OP}] {path}: Expected the dataset that its run began with, got {of}, which "
                f"differs in the {name}."
            )


def _require_same_options(path: Path, saved: dict[str, Any], own: dict[str, Any]) -> None:
    for name, value in own.items():
        if saved.get(name) != value:
            raise ValueError(
                f"[{_OP}] {path}: Expected {_flag(name, saved.get(name))}, as its run began with, "
                f"got {_flag(name, value)}."
            )


def _flag(name: str, value: Any) -> str:
    flag = "--" + name.replace("_", "-")
    text = ",".join(map(str, value)) if isinstance(value, list) else value
    return f"no {flag}" if value is None else f"{flag} {text}"
