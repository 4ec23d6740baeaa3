"""Chooses what `hopstore predict` computes, and writes it under the original ids."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hopstore.inference import formats, layers
from hopstore.inference.formats import Columns
from hopstore.io import staging
from hopstore.io.array_file import cut
from hopstore.io.checkpoints.checkpoint import Checkpoint
from hopstore.io.dataset import Dataset
from hopstore.io.sets import NodeSet
from hopstore.training.reach import listed
from hopstore.training.saved_model import meta_of, read_model

_OP = "predict"


@dataclass(frozen=True)
class Written:
    node_type: str
    rows: int
    columns: list[str]


class Prediction:
    """Making it checks the model against the dataset."""

    def __init__(
        self, dataset: Dataset, checkpoint: Checkpoint, node_type: str | None, *, embeddings: bool
    ) -> None:
        meta = meta_of(_OP, checkpoint)
        progress, is_link = meta["progress"], meta["options"]["task"] == "link"
        if progress["best_epoch"] == 0:
            raise ValueError(
                f"[{_OP}] {checkpoint.path}: Expected a run that has ended an epoch, got one in "
                "its first. Go on with `hopstore train --resume`."
            )
        self.notes = []
        if not progress["is_finished"]:
            self.notes.append(
                f"The run in {checkpoint.path} has not finished. Its best epoch so far is "
                f"{progress['best_epoch']}."
            )
        self._saved = read_model(_OP, checkpoint, dataset)
        reach = self._saved.model.reach
        self._position = _target(reach.targets, node_type)
        self._nodes: NodeSet = dataset[reach.targets[self._position]]
        self._as_embeddings = embeddings or is_link
        self._layers = reach.hops - (embeddings and not is_link)
        if self._layers == 0:
            raise ValueError(
                f"[{_OP}] Expected a classifier with a hidden layer for --embeddings, got one of a "
                "single layer. Train it with two or more hops in --fanout."
            )
        names = self._saved.classes
        self._names = None if names is None else np.array(names, object)

    def write(self, path: Path, report: Callable[[int, int], None]) -> Written:
        """`path` ends in .parquet or .npy. It is replaced by the whole result, or not at all."""
        model = layers.Layers(self._saved, self._position, self._layers, report)
        empty = self._columns(next(self._nodes._id_batches()), torch.empty(0, model.width))
        try:
            with staging.staged_file(path) as staged, staged.open("xb") as file:
                model.run_hidden(staged.parent)
                blocks = self._blocks(model)
                if path.suffix.lower() == ".npy":
                    formats.write_npy(file, empty, blocks, self._nodes.num_nodes, self._lengths())
                else:
                    formats.write_parquet(file, empty, blocks)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:  # The system's message names a hidden folder, or no file.
            if error.errno is None:
                raise
            why = os.strerror(error.errno)
            if error.errno == errno.ENOSPC:
                why += ". The hidden layers are kept beside it too"
            raise OSError(error.errno, f"[{_OP}] {path}: Could not write it: {why}.") from None
        return Written(self._nodes.type, self._nodes.num_nodes, list(empty))

    def _blocks(self, model: layers.Layers) -> Iterator[Columns]:
        first, step = 0, max(1, layers.BLOCK_VALUES // model.width)
        for ids in self._nodes._id_batches():
            for part in cut(range(len(ids)), step):
                outputs = model.rows(range(first + part.start, first + part.stop))
                yield self._columns(ids[part.start : part.stop], outputs)
            first += len(ids)

    def _columns(self, ids: NDArray[Any], outputs: torch.Tensor) -> Columns:
        if self._as_embeddings:
            return {"id": ids, "embedding": outputs.numpy()}
        numbers = outputs.argmax(1).numpy()
        return {
            "id": ids,
            "class": numbers if self._names is None else self._names[numbers],
            "probability": outputs.softmax(1).amax(1).numpy(),
        }

    def _lengths(self) -> dict[str, int]:
        strings = (ids for ids in self._nodes._id_batches() if ids.dtype == object)
        return {
            "id": max((max(map(len, ids), default=0) for ids in strings), default=0),
            "class": max(map(len, self._saved.classes or []), default=0),
        }


def _target(targets: list[str], wanted: str | None) -> int:
    if wanted in targets or (wanted is None and len(targets) == 1):
        return 0 if wanted is None else targets.index(wanted)
    raise ValueError(
        f"[{_OP}] Expected --node-type to be one that the model was trained for, "
        f"{listed(targets)}, got {'none' if wanted is None else repr(wanted)}."
    )
