"""A batch's way through Python, in two parts, of which a worker process may do the first."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from hopstore import _core
from hopstore.pyg.making import BatchMaking
from hopstore.pyg.progress import Job
from hopstore.pyg.seeding import fixed_draws
from hopstore.pyg.source import Source


@dataclass
class Result:
    value: Any
    is_batch: bool  # Or else it is a sample.
    sample_seconds: float
    gather_seconds: float = 0.0


def run_job(loader: BatchMaking, job: Job, source: Source | None) -> Result:
    """Sample, and with a `source` make the whole batch."""
    (positions, seed), start = job, time.perf_counter()
    if loader._has_own_steps:
        with fixed_draws(seed):
            value = loader.collate_fn(positions.tolist())
        return Result(value, loader._filters_early, time.perf_counter() - start)
    result = Result(loader._sample(positions, seed), False, time.perf_counter() - start)
    if source is not None:
        # So that a random transform does not depend on which worker has the job.
        with fixed_draws(_core.batch_seed(seed, 1, 0)):
            result.value, result.is_batch = finish_job(loader, source, result), True
    return result


def finish_job(loader: BatchMaking, source: Source, result: Result) -> Any:
    """Return the batch."""
    if result.is_batch:
        return result.value
    if loader._has_own_steps:
        return loader.filter_fn(result.value)
    start = time.perf_counter()
    batch = loader._filter(source, result.value)
    result.gather_seconds = time.perf_counter() - start
    return loader._transformed(source, batch)
