"""The choices that decide a run's weights."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Options:
    """Each is named as its flag is."""

    fanout: list[int]
    epochs: int | None  # None stops once validation no longer improves.
    batch_size: int  # Of all ranks together, so that a run has the same steps on any number.
    hidden: int
    lr: float
    seed: int
    embedding_dim: int = 32
    task: str = "node"
