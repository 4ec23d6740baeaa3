"""The shapes and dtypes of blocks, wherever they are."""

from __future__ import annotations

from collections.abc import Sequence

from hopstore.blocks import arrays
from hopstore.blocks.arrays import Form
from hopstore.blocks.jobs import Block
from hopstore.blocks.remote import Remote


def is_block(value: object) -> bool:
    return isinstance(value, Remote) or arrays.is_array(value)


def form_of(block: Block) -> Form:
    return block.form if isinstance(block, Remote) else arrays.form_of(block)


def forms_of(op: str, blocks: Sequence[Block]) -> list[Form]:
    """Check that there are blocks, and that all are arrays of one library."""
    if not blocks:
        raise ValueError(f"[{op}] Expected at least one block, got none.")
    for number, block in enumerate(blocks):
        if not is_block(block):
            raise TypeError(
                f"[{op}] Expected NumPy arrays or torch tensors, got a {type(block).__name__} as "
                f"block {number}."
            )
    forms = [form_of(block) for block in blocks]
    if len({form.is_torch for form in forms}) > 1:
        raise TypeError(f"[{op}] Expected blocks of one kind, got both NumPy's and torch's.")
    return forms


def count_samples(blocks: Sequence[Block]) -> int:
    return sum(form_of(block).samples for block in blocks if is_block(block))
