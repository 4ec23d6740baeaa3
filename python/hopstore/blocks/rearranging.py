"""Operations that move samples between blocks."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Sequence
from typing import Any

from hopstore.blocks import arrays, rows, runners
from hopstore.blocks.arrays import Array, Form
from hopstore.blocks.forms import forms_of
from hopstore.blocks.jobs import Block, Job
from hopstore.blocks.mixing import Mixing


def shuffle(op: str, lists: Sequence[Sequence[Block]], seed: int) -> list[list[Block]]:
    """Permute alike the samples of lists whose blocks have equal lengths, which they keep."""
    forms = [forms_of(op, blocks) for blocks in lists]
    lengths = [[form.shape[axis_of(op, 0, form)] for form in each] for each in forms]
    filled = [number for number, length in enumerate(lengths[0]) if length]
    if not filled:
        return [list(blocks) for blocks in lists]
    for each in forms:
        require_alike(op, [each[number] for number in filled], 0)
    mixing = Mixing([lengths[0][number] for number in filled], seed)
    results = []
    for blocks in lists:
        result = _in_one_dtype(op, blocks)
        mixed = runners.current().mix(op, [result[number] for number in filled], mixing)
        for number, block in zip(filled, mixed, strict=True):
            result[number] = block
        results.append(result)
    return results


def rechunk(op: str, grid: Sequence[Sequence[Block]], size: int, axis: int) -> list[Block]:
    """Join each row along `axis` and cut it into runs of `size`, as many in each row."""
    blocks = iter(_in_one_dtype(op, [block for row in grid for block in row]))
    lines = []
    for row in grid:
        given = list(itertools.islice(blocks, len(row)))
        sized = [(b, form.shape[axis_of(op, axis, form)]) for b, form in _with_forms(op, given)]
        filled = [(block, length) for block, length in sized if length] or sized[:1]
        parts, lengths = zip(*filled, strict=True)
        forms = forms_of(op, parts)
        along = axis_of(op, axis, forms[0])
        require_alike(op, forms, along)
        lines.append((parts, [0, *itertools.accumulate(lengths)], along))
    longest = max(max(starts[-1] for _, starts, _ in lines), 1)
    jobs = [
        _run_of(op, parts, starts, along, begin, begin + size)
        for parts, starts, along in lines
        for begin in range(0, longest, size)
    ]
    return runners.current().run(op, jobs)


def concatenate(op: str, lists: Sequence[Sequence[Block]], axis: int) -> list[Block]:
    """Join the blocks at each position along `axis`, in the dtype of the first."""
    jobs = []
    for blocks in zip(*lists, strict=True):
        forms = forms_of(op, blocks)
        along = axis_of(op, axis, forms[0])
        require_alike(op, forms, along)
        jobs.append(Job(functools.partial(_concatenate, along), blocks))
    return runners.current().run(op, jobs)


def axis_of(op: str, axis: int, form: Form) -> int:
    if not -len(form.shape) <= axis < len(form.shape):
        raise ValueError(f"[{op}] Expected blocks with an axis {axis}, got the shape {form.shape}.")
    return axis % len(form.shape)


def _with_forms(op: str, blocks: Sequence[Block]) -> list[tuple[Block, Form]]:
    return list(zip(blocks, forms_of(op, blocks), strict=True))


def _run_of(
    op: str, blocks: Sequence[Block], starts: Sequence[int], axis: int, begin: int, end: int
) -> Job:
    """Return the job for [begin, end) of the joined blocks. Beyond their end it is empty."""
    first = min(bisect.bisect_right(starts, begin), len(blocks)) - 1
    last = min(bisect.bisect_left(starts, end), len(blocks))
    runs = [slice(max(begin - start, 0), end - start) for start in starts[first:last]]
    return Job(functools.partial(rows.join, op, axis, runs), blocks[first:last])


def require_alike(op: str, forms: Sequence[Form], axis: int) -> None:
    def rest(form: Form) -> Any:
        return len(form.shape), form.shape[:axis], form.shape[axis + 1 :]

    for form in forms:
        if rest(form) != rest(forms[0]):
            raise ValueError(
                f"[{op}] Expected blocks that differ only along axis {axis}, got the shapes "
                f"{forms[0].shape} and {form.shape}."
            )


def _in_one_dtype(op: str, blocks: Sequence[Block]) -> list[Block]:
    """Promote as joining them would. Files may differ in dtype."""
    pairs = _with_forms(op, blocks)
    dtype = arrays.common_dtype(op, [form for _, form in pairs])
    convert = functools.partial(arrays.converted, dtype=dtype)
    jobs = [Job(convert, [block]) for block, form in pairs if form.dtype != dtype]
    made = iter(runners.current().run(op, jobs) if jobs else ())
    return [block if form.dtype == dtype else next(made) for block, form in pairs]


def _concatenate(axis: int, *blocks: Array) -> Array:
    return arrays.concatenate(blocks, axis)
