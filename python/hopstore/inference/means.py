"""Exact means over all incoming edges, in memory that does not grow with any node's degree."""

from __future__ import annotations

import math

import numpy as np
import torch

from hopstore.graph import Graph
from hopstore.table import Table

# A piece is summed in float32, and the pieces in float64, so rounding does not grow with it either.
_PIECE_EDGES = 1 << 13


def means_into(graph: Graph, sources: Table, rows: range) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the mean of each node's sources, or zeros, and a mask of the nodes that have any."""
    offsets = graph.indptr.whole()[rows.start : rows.stop + 1]
    indices, width = graph.indices.whole(), math.prod(sources.shape[1:])
    sums = np.zeros((len(rows), width))
    for start in range(offsets[0], offsets[-1], _PIECE_EDGES):
        stop = min(start + _PIECE_EDGES, offsets[-1])
        first, end = np.searchsorted(offsets, start, "right") - 1, np.searchsorted(offsets, stop)
        within = offsets[first : end + 1].clip(start, stop) - start
        sums[first:end] += sources.aggregate(indices[start:stop], within, "sum").reshape(-1, width)
    degrees = np.diff(offsets)
    sums /= np.maximum(degrees, 1)[:, None]
    return torch.from_numpy(sums).float(), torch.from_numpy(degrees > 0)
