"""Runs jobs on threads of this process."""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from hopstore.blocks import arrays, remote, rows
from hopstore.blocks.arrays import Array
from hopstore.blocks.jobs import Block, Job, T
from hopstore.blocks.mixing import Mixing
from hopstore.settings import get_num_threads


class Threads:
    def run(self, op: str, jobs: Sequence[Job], *, repeatable: bool = True) -> list[Block]:
        def make(job: Job) -> Array:
            return arrays.as_block(op, job.function(*remote.arrays_of(op, job.blocks)))

        return _map(make, jobs)

    def ask(self, op: str, questions: Sequence[Callable[[], T]]) -> list[T]:
        return [question() for question in questions]

    def keep(self, op: str, arrays: Sequence[Array]) -> list[Block]:
        return list(arrays)

    def mix(self, op: str, blocks: Sequence[Block], mixing: Mixing) -> list[Block]:
        """Both stages move ids alone, so each sample is copied once."""
        samples = rows.Rows(op, remote.arrays_of(op, blocks))
        firsts = [0, *itertools.accumulate(mixing.sizes)]

        def deal(group: int) -> list[Array]:
            return rows.split(mixing.leaving(group, firsts[group]), mixing.counts[group].tolist())

        def receive(group: int) -> list[Array]:
            ids = np.concatenate([pieces[group] for pieces in dealt])
            return samples.take(mixing.arriving(group, ids), mixing.lengths[group])

        groups = range(len(mixing.groups))
        dealt = _map(deal, groups)
        return list(itertools.chain.from_iterable(_map(receive, groups)))


def _map(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """The threads are this call's own, so calls may nest, and the process may fork."""
    count = min(get_num_threads(), len(items))
    if count <= 1:
        return [function(item) for item in items]
    # The caller's np.errstate and torch.no_grad hold on them too.
    context, torch = contextvars.copy_context(), sys.modules.get("torch")
    gradients = torch is not None and torch.is_grad_enabled()

    def call(item: Any) -> T:
        with contextlib.nullcontext() if torch is None else torch.set_grad_enabled(gradients):
            return context.copy().run(function, item)

    with ThreadPoolExecutor(count, "hopstore-blocks") as pool:
        return list(pool.map(call, items))
