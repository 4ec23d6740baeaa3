"""Runs jobs on the workers of a Dask client."""

from __future__ import annotations

import functools
import itertools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from hopstore.blocks import arrays, parcels, remote, rows, waiting
from hopstore.blocks.arrays import Array, Form
from hopstore.blocks.jobs import Block, Job, T
from hopstore.blocks.mixing import Mixing
from hopstore.blocks.remote import Remote

# Dask lets no idle worker steal a task of this name, which would cost more to move than to run.
_UNMOVED = "split-shuffle"
_UNKNOWN = Form((), None)  # Of the steps within a shuffle, which only other tasks read.


class Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client

    def run(self, op: str, jobs: Sequence[Job], *, repeatable: bool = True) -> list[Block]:
        inputs = iter(self._place(op, [block for job in jobs for block in job.blocks]))
        placed = [
            Job(job.function, list(itertools.islice(inputs, len(job.blocks)))) for job in jobs
        ]
        is_source = jobs and not any(job.blocks for job in jobs)
        teams = [[worker] for worker in self._workers(op)] if is_source else []
        made = self._submit(op, op, placed, teams, repeatable=repeatable)
        return self._finish(op, made)

    def ask(self, op: str, questions: Sequence[Callable[[], T]]) -> list[T]:
        recipes = [parcels.Recipe(op, question, ()) for question in questions]
        futures = self._client.map(parcels.answer, recipes, key=_keys(op, len(recipes)))
        answers: list[T] = waiting.wait(op, self._client, lambda: self._client.gather(futures))
        return answers

    def keep(self, op: str, arrays: Sequence[Array]) -> list[Block]:
        if not arrays:
            return []
        packed = [parcels.pack(array) for array in arrays]
        if self._client.scheduler.address.startswith("inproc"):
            _detach(packed)
        self._workers(op)
        futures = waiting.wait(op, self._client, lambda: self._client.scatter(packed, hash=False))
        pairs = zip(futures, packed, strict=True)
        return [Remote(self._client, future, parcel.form, None) for future, parcel in pairs]

    def mix(self, op: str, blocks: Sequence[Block], mixing: Mixing) -> list[Block]:
        return self._finish(op, self._exchange(op, self._place(op, blocks), mixing))

    def _exchange(self, op: str, blocks: list[Remote], mixing: Mixing) -> list[Remote]:
        """The steps are released on return, so that Dask frees each as soon as it is used."""
        groups, workers = range(len(mixing.groups)), self._workers(op)

        def reorder(order: Callable[[int], Any], inputs: list[list[Remote]]) -> list[Remote]:
            jobs = [Job(functools.partial(_reorder, op, order, g), inputs[g]) for g in groups]
            return self._submit(op, _UNMOVED, jobs, [[worker] for worker in workers])

        def cut(wholes: list[Remote], lengths: list[list[int]]) -> list[Remote]:
            jobs = [
                Job(functools.partial(_cut, begin, end), [whole])
                for whole, each in zip(wholes, lengths, strict=True)
                for begin, end in itertools.pairwise([0, *itertools.accumulate(each)])
            ]
            # Without a team, Dask spreads many tasks of few inputs, and copies those to all.
            return self._submit(op, _UNMOVED, jobs, [workers])

        dealt = reorder(mixing.leaving, [blocks[group] for group in mixing.groups])
        pieces = cut(dealt, mixing.counts.tolist())
        received = reorder(mixing.arriving, [pieces[group :: len(groups)] for group in groups])
        return cut(received, mixing.lengths)

    def _place(self, op: str, blocks: Sequence[Block]) -> list[Remote]:
        """Send over the blocks that are elsewhere, for this operation alone: they may change."""
        distinct = {id(block): block for block in blocks}
        absent = {
            key: block
            for key, block in distinct.items()
            if not (isinstance(block, Remote) and block.is_on(self._client))
        }
        sent = self.keep(op, remote.arrays_of(op, list(absent.values())))
        distinct.update(zip(absent, sent, strict=True))
        return [distinct[id(block)] for block in blocks]

    def _workers(self, op: str) -> list[str]:
        async def addresses() -> list[str]:
            while not (found := await self._client.nthreads()):
                await self._client.wait_for_workers(1)
            return sorted(found)

        return waiting.wait(op, self._client, addresses)

    def _submit(
        self,
        op: str,
        name: str,
        jobs: Sequence[Job],
        teams: Sequence[list[str]],
        *,
        repeatable: bool = True,
    ) -> list[Remote]:
        """Each team of workers is offered an equal run of the jobs, which follow their data."""
        places = [{"workers": team, "allow_other_workers": True} for team in teams] or [{}]
        futures = []
        for k, place in enumerate(places):
            share = jobs[len(jobs) * k // len(places) : len(jobs) * (k + 1) // len(places)]
            recipes = [
                parcels.Recipe(op, job.function, [block.stamp for block in job.blocks], repeatable)
                for job in share
            ]
            inputs = [[block.future for block in job.blocks] for job in share]
            if share:
                keys = _keys(name, len(share))
                futures += self._client.map(parcels.make, recipes, inputs, key=keys, **place)
        return [Remote(self._client, future, _UNKNOWN, None) for future in futures]

    def _finish(self, op: str, blocks: list[Remote]) -> list[Block]:
        """Wait for the blocks, and learn their forms."""
        if blocks:
            made, keys = [block.future for block in blocks], _keys(_UNMOVED, len(blocks))
            asked = self._client.map(parcels.describe, made, key=keys)
            answers = waiting.wait(op, self._client, lambda: self._client.gather(asked))
            for block, (form, stamp) in zip(blocks, answers, strict=True):
                block.form, block.stamp = form, stamp
        return list(blocks)


def _keys(name: str, count: int) -> list[tuple[str, int]]:
    group = f"{name}-{uuid.uuid4().hex}"
    return [(group, number) for number in range(count)]


def _detach(packed: Sequence[parcels.Parcel]) -> None:
    """Workers that are threads of this process would otherwise share the caller's memory."""
    for parcel in packed:
        parcel.contents = arrays.copy(parcel.contents)


def _reorder(op: str, order: Callable[[int], Any], group: int, *blocks: Array) -> Array:
    ids = order(group)
    return rows.Rows(op, blocks).take(ids, [len(ids)])[0]


def _cut(begin: int, end: int, block: Array) -> Array:
    return block[begin:end]  # Nothing writes to a worker's block, so a view is as good as a copy.
