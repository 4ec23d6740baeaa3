"""Operations that make each block from those at the same position, or that write to it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hopstore.blocks import arrays, runners
from hopstore.blocks.arrays import Array, Form
from hopstore.blocks.forms import form_of, forms_of
from hopstore.blocks.jobs import Block, Job
from hopstore.blocks.remote import Remote


def apply(op: str, function: Callable[[Array], Any], blocks: Sequence[Block]) -> list[Block]:
    """`function` gets a copy, since it may write to it: the original may be a worker's."""
    forms_of(op, blocks)
    call = functools.partial(_on_copy, function)
    results = runners.current().run(op, [Job(call, [block]) for block in blocks], repeatable=False)
    forms_of(op, results)
    return results


def with_scalar(
    op: str, operator: Callable[[Any, Any], Any], blocks: Sequence[Block], scalar: Any
) -> list[Block]:
    if forms_of(op, blocks)[0].is_torch and isinstance(scalar, np.generic):
        scalar = scalar.item()
    call = functools.partial(_with_operand, operator, scalar)
    return runners.current().run(op, [Job(call, [block]) for block in blocks])


def combine(
    op: str, operator: Callable[[Any, Any], Any], left: Sequence[Block], right: Sequence[Block]
) -> list[Block]:
    forms_of(op, [*left, *right])
    pairs = list(zip(left, right, strict=True))
    for number, pair in enumerate(pairs):
        first, second = (form_of(block).shape for block in pair)
        if first != second:
            raise ValueError(
                f"[{op}] Expected blocks of equal shapes, got {first} and {second} as block "
                f"{number}."
            )
    return runners.current().run(op, [Job(operator, pair) for pair in pairs])


def index(op: str, blocks: Sequence[Block], key: tuple[Any, ...]) -> list[Block]:
    """The results are copies, as those on a worker have to be."""
    for form in set(forms_of(op, blocks)):
        _selected_shape(op, form, key)
    call = functools.partial(_select, key)
    return runners.current().run(op, [Job(call, [block]) for block in blocks])


def assign(op: str, blocks: Sequence[Block], key: tuple[Any, ...], value: Any) -> None:
    """Write `value` to `block[key]` in each block. A refused call writes nothing."""
    blocks = list({id(block): block for block in blocks}.values())
    forms = set(forms_of(op, blocks))
    shapes = {_selected_shape(op, form, key) for form in forms}
    values = {dtype: converted(op, value, dtype) for dtype in {form.dtype for form in forms}}
    for shape in shapes:
        _require_broadcast(op, tuple(next(iter(values.values())).shape), shape)
    here = [(b, b.at_hand() if isinstance(b, Remote) else b) for b in blocks]
    if any(isinstance(array, np.ndarray) and not array.flags.writeable for _, array in here):
        raise ValueError(f"[{op}] Expected writable blocks, got one that is read-only.")
    # Dask may run a task again, so a worker's block is replaced and never changed.
    away = [block for block, array in here if array is None]
    jobs = [Job(functools.partial(_written, key, values[b.form.dtype]), [b]) for b in away]
    for block, result in zip(away, runners.current().run(op, jobs), strict=True):
        block.become(result)
    for _, array in here:
        if array is not None:
            array[key] = values[array.dtype]


def converted(op: str, value: Any, dtype: Any) -> Array:
    try:
        return arrays.converted(value, dtype)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ValueError(
            f"[{op}] Expected a value that converts to {dtype}, got {value!r:.80}: {error}"
        ) from None


def _selected_shape(op: str, form: Form, key: tuple[Any, ...]) -> tuple[int, ...]:
    try:
        return tuple(arrays.placeholder(form)[key].shape)
    except (IndexError, TypeError, ValueError, RuntimeError) as error:
        raise IndexError(
            f"[{op}] Expected an index into a block of shape {form.shape}, got {key}: {error}"
        ) from None


def _require_broadcast(op: str, given: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    padded = (1,) * (len(given) - len(wanted)) + wanted
    if any(size not in (1, goal) for size, goal in zip(given[::-1], padded[::-1], strict=False)):
        raise ValueError(f"[{op}] Expected a value that broadcasts to {wanted}, got {given}.")


def _on_copy(function: Callable[[Array], Any], block: Array) -> Any:
    return function(arrays.copy(block))


def _with_operand(operator: Callable[[Any, Any], Any], operand: Any, block: Array) -> Any:
    return operator(block, operand)


def _select(key: tuple[Any, ...], block: Array) -> Array:
    # With an ellipsis, one element too is an array of the block's dtype.
    return arrays.copy(block[key if any(part is ... for part in key) else (*key, ...)])


def _written(key: tuple[Any, ...], value: Array, block: Array) -> Array:
    result = arrays.copy(block)
    result[key] = value
    return result
