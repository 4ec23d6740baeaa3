"""Brings feature columns whose values are far from 1 in size near to it."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch

from hopstore.table import Table

_SAMPLE_VALUES = 1 << 24  # How many of a table's values the scaler looks at,
_BLOCK_VALUES = 1 << 18  # and how many at a time, since memory may be short.
_MOST_SHIFT = 4


class Scaler:
    """Takes `shift` from each column, and divides it by `scale`. It works in place."""

    def __init__(self, shift: torch.Tensor, scale: torch.Tensor) -> None:
        self.shift, self.scale = shift, scale
        self._is_needed = bool((shift != 0).any() | (scale != 1).any())

    @property
    def commutes_with_means(self) -> bool:
        """Whether means may be taken first. A column of dates would lose its last digits."""
        return bool((self.shift.abs() <= _MOST_SHIFT * self.scale).all())

    def scale_rows(self, x: torch.Tensor) -> None:
        if self._is_needed:
            x.sub_(self.shift).div_(self.scale)

    def scale_means(self, means: torch.Tensor, with_edges: torch.Tensor) -> None:
        """Make means of rows those of scaled rows. Those not at the index `with_edges` stay 0."""
        if self._is_needed:
            is_empty = torch.ones(len(means), 1, dtype=torch.bool, device=means.device)
            is_empty[with_edges] = False
            self.scale_rows(means)
            means.masked_fill_(is_empty, 0)


def scaler_for(table: Table, device: torch.device) -> Scaler:
    """Large columns, such as years or sums, are standardised.

    Small ones, such as PageRank, are divided by their largest value, since standardising would blow
    up the rare entries of a sparse column.
    """
    size = torch.zeros(math.prod(table.shape[1:]))
    for block in _sample(table):
        size = size.maximum(block.abs_().amax(0))
    large, small = size > 10, (size > 0) & (size < 0.1)
    shift, scale = torch.zeros_like(size), size.where(small, 1)
    if large.any():
        spread, mean = _std_mean(block[:, large].double() for block in _sample(table))
        shift[large], scale[large] = mean.float(), spread.clamp(min=1).float()
    return Scaler(shift.to(device), scale.to(device))


def _sample(table: Table) -> Iterator[torch.Tensor]:
    """Yield evenly spaced rows, in blocks."""
    width = math.prod(table.shape[1:])
    picks = torch.arange(0, len(table), math.ceil(len(table) * width / _SAMPLE_VALUES))
    for rows in torch.split(picks, math.ceil(_BLOCK_VALUES / width)):
        yield table.gather(rows, dtype="float32").reshape(-1, width).nan_to_num_(0, 0, 0)


def _std_mean(blocks: Iterator[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """Of each column, by the pairwise update of Chan, Golub and LeVeque (1979)."""
    count, mean, squares = 0, torch.zeros(()), torch.zeros(())
    for block in blocks:
        own_variance, own_mean = torch.var_mean(block, 0, correction=0)
        gap, share = own_mean - mean, len(block) / (count + len(block))
        squares = squares + own_variance * len(block) + gap.square() * (count * share)
        count, mean = count + len(block), mean + gap * share
    return (squares / count).sqrt(), mean
